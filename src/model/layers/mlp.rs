//! The gated feed-forward layer: `down(activation(gate(x)) * up(x))`. With SiLU it is SwiGLU, and with GELU, GeGLU.

use super::{Buffers, Norms, Pass};
use crate::compute::{Activation, Backend, Input, Output};
use crate::model::weights::{Convert, Role};

#[derive(Clone)]
pub struct GatedMlp<Matrix> {
    pub activation: Activation,
    /// `[2 * hidden, dim]`
    pub gate_up: Matrix,
    /// `[dim, hidden]`
    pub down: Matrix,
}

impl<Matrix> GatedMlp<Matrix> {
    pub fn forward<B: Backend<Matrix = Matrix>>(&self, pass: &mut Pass<B>, norms: &Norms<B::Vector>) {
        let Buffers { residual, gate_up, .. } = &mut *pass.buffers;
        pass.backend.project(norms.pre.of(&residual.x), &self.gate_up, Output::Replace(gate_up));
        residual.add(pass.backend, Input::Gated(gate_up, self.activation), &self.down, norms.post.as_ref());
    }

    pub fn convert<Vector, C: Convert<Matrix, Vector>>(self, to: &mut C) -> Result<GatedMlp<C::Matrix>, C::Error> {
        Ok(GatedMlp {
            activation: self.activation,
            gate_up: to.matrix(self.gate_up, Role::Plain)?,
            down: to.matrix(self.down, Role::Sensitive)?,
        })
    }
}
