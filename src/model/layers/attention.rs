//! Causal grouped-query attention with RoPE, over a KV cache.

use super::{Buffers, Norms, Pass, RmsNorm};
use crate::compute::{AttentionParams, Backend, Input, Output, Rotation, Step};
use crate::model::AttentionSpec;
use crate::model::weights::{Convert, Role};

#[derive(Clone)]
pub struct Attention<Matrix, Vector> {
    pub spec: AttentionSpec,
    /// `[queries + keys + values, dim]`
    pub qkv: Matrix,
    pub qkv_bias: Option<Vector>,
    /// `[head size]`, for the queries and for the keys.
    pub qk_norm: Option<[RmsNorm<Vector>; 2]>,
    /// `[dim, queries]`
    pub output: Matrix,
}

impl<Matrix, Vector> Attention<Matrix, Vector> {
    pub fn forward<B: Backend<Matrix = Matrix, Vector = Vector>>(&self, pass: &mut Pass<B>, norms: &Norms<Vector>) {
        self.store_keys_and_values(pass, &norms.pre);
        pass.drop_finished_rows();
        if !pass.is_empty() {
            self.attend(pass, norms.post.as_ref());
        }
    }

    /// Leaves the rotated queries in the pass's `projected` buffer.
    fn store_keys_and_values<B>(&self, pass: &mut Pass<B>, norm: &RmsNorm<Vector>)
    where
        B: Backend<Matrix = Matrix, Vector = Vector>,
    {
        let Buffers { residual, projected: qkv, rope_cos_sin, .. } = &mut *pass.buffers;
        pass.backend.project(norm.of(&residual.x), &self.qkv, Output::Replace(qkv));
        if let Some(bias) = &self.qkv_bias {
            pass.backend.apply(qkv, Step::Bias(bias));
        }
        if let Some([query_norm, key_norm]) = &self.qk_norm {
            pass.backend.apply(qkv, query_norm.in_place(0..self.spec.heads.output_width()));
            pass.backend.apply(qkv, key_norm.in_place(self.spec.heads.key_columns()));
        }
        let rope = self.spec.rope.map(|rope| Rotation { pairing: pass.pairing, cos_sin: &rope_cos_sin[rope] });
        let mut caches = Vec::from_iter(pass.sequences.iter_mut().map(|state| state.layers[pass.layer].kv_cache_mut()));
        pass.backend.store(qkv, rope, &pass.positions, &mut caches);
    }

    fn attend<B>(&self, pass: &mut Pass<B>, post_norm: Option<&RmsNorm<Vector>>)
    where
        B: Backend<Matrix = Matrix, Vector = Vector>,
    {
        let Buffers { residual, projected: qkv, mixed, .. } = &mut *pass.buffers;
        let caches = Vec::from_iter(pass.sequences.iter().map(|state| state.layers[pass.layer].kv_cache()));
        let params = AttentionParams { window: self.spec.window, scale: self.spec.scale };
        pass.backend.attend(qkv, &pass.positions, &caches, params, mixed);
        residual.add(pass.backend, Input::Plain(mixed), &self.output, post_norm);
    }

    pub fn convert<C: Convert<Matrix, Vector>>(self, to: &mut C) -> Result<Attention<C::Matrix, C::Vector>, C::Error> {
        Ok(Attention {
            spec: self.spec,
            qkv: to.matrix(self.qkv, Role::Sensitive)?,
            qkv_bias: self.qkv_bias.map(|bias| to.vector(bias)).transpose()?,
            qk_norm: self.qk_norm.map(|[query, key]| Ok([query.convert(to)?, key.convert(to)?])).transpose()?,
            output: to.matrix(self.output, Role::Plain)?,
        })
    }
}
