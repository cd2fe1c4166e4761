//! RMSNorm: `x / sqrt(mean(x²) + epsilon) * gain`.

use std::ops::Range;

use crate::compute::{Input, Step};
use crate::model::weights::Convert;

#[derive(Clone)]
pub struct RmsNorm<Vector> {
    pub gain: Vector,
    pub epsilon: f32,
}

impl<Vector> RmsNorm<Vector> {
    /// The normalized `rows`, as the input of a projection.
    pub fn of<'a, Buffer>(&'a self, rows: &'a Buffer) -> Input<'a, Buffer, Vector> {
        Input::Normed { rows, gain: &self.gain, epsilon: self.epsilon }
    }

    /// The step that normalizes these `columns` in place. If they are several heads, each is normalized alone.
    pub fn in_place<Buffer>(&self, columns: Range<usize>) -> Step<'_, Buffer, Vector> {
        Step::Norm { gain: &self.gain, columns, epsilon: self.epsilon }
    }

    pub fn convert<Matrix, C: Convert<Matrix, Vector>>(self, to: &mut C) -> Result<RmsNorm<C::Vector>, C::Error> {
        Ok(RmsNorm { gain: to.vector(self.gain)?, epsilon: self.epsilon })
    }
}
