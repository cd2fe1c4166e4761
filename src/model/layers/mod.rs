//! The parts of a transformer block. Each type holds its own sizes and weights, and runs on any [`Backend`].
//!
//! A block is a mixer, which moves information between positions and so has state, and a feed-forward part, which
//! works on each position alone. `docs/architecture.md` tells how to add a kind of either.

mod attention;
mod mlp;
mod norm;
mod pass;

pub use attention::Attention;
pub use mlp::GatedMlp;
pub use norm::RmsNorm;
pub use pass::{Buffers, Pass};

use super::weights::Convert;
use crate::compute::Backend;

#[derive(Clone)]
pub struct Block<Matrix, Vector> {
    pub mixer_norms: Norms<Vector>,
    pub mixer: Mixer<Matrix, Vector>,
    pub feed_forward_norms: Norms<Vector>,
    pub feed_forward: FeedForward<Matrix>,
}

#[derive(Clone)]
pub enum Mixer<Matrix, Vector> {
    Attention(Attention<Matrix, Vector>),
}

#[derive(Clone)]
pub enum FeedForward<Matrix> {
    Dense(GatedMlp<Matrix>),
}

/// The norms around one branch of the residual stream. The branch applies them, so that a device can fuse them with
/// its projections.
#[derive(Clone)]
pub struct Norms<Vector> {
    /// For the branch's input.
    pub pre: RmsNorm<Vector>,
    /// For its output, before that is added to the residual stream.
    pub post: Option<RmsNorm<Vector>>,
}

impl<Matrix, Vector> Block<Matrix, Vector> {
    /// Adds the mixer's output to the residual stream, and then the feed-forward part's.
    pub fn forward<B: Backend<Matrix = Matrix, Vector = Vector>>(&self, pass: &mut Pass<B>) {
        match &self.mixer {
            Mixer::Attention(attention) => attention.forward(pass, &self.mixer_norms),
        }
        if pass.is_empty() {
            return;
        }
        match &self.feed_forward {
            FeedForward::Dense(mlp) => mlp.forward(pass, &self.feed_forward_norms),
        }
    }

    pub fn convert<C: Convert<Matrix, Vector>>(self, to: &mut C) -> Result<Block<C::Matrix, C::Vector>, C::Error> {
        Ok(Block {
            mixer_norms: self.mixer_norms.convert(to)?,
            mixer: match self.mixer {
                Mixer::Attention(attention) => Mixer::Attention(attention.convert(to)?),
            },
            feed_forward_norms: self.feed_forward_norms.convert(to)?,
            feed_forward: match self.feed_forward {
                FeedForward::Dense(mlp) => FeedForward::Dense(mlp.convert(to)?),
            },
        })
    }
}

impl<Matrix, Vector> Mixer<Matrix, Vector> {
    /// In the order in which a pass uses them, which is also the order in which they are converted.
    pub fn matrices(&self) -> Vec<&Matrix> {
        match self {
            Self::Attention(attention) => vec![&attention.qkv, &attention.output],
        }
    }
}

impl<Matrix> FeedForward<Matrix> {
    /// In the order in which a pass uses them, which is also the order in which they are converted.
    pub fn matrices(&self) -> Vec<&Matrix> {
        match self {
            Self::Dense(mlp) => vec![&mlp.gate_up, &mlp.down],
        }
    }
}

impl<Vector> Norms<Vector> {
    fn convert<Matrix, C: Convert<Matrix, Vector>>(self, to: &mut C) -> Result<Norms<C::Vector>, C::Error> {
        Ok(Norms { pre: self.pre.convert(to)?, post: self.post.map(|norm| norm.convert(to)).transpose()? })
    }
}
