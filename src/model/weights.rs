//! A model's weights, in whatever form they are held.

use std::convert::Infallible;

use super::layers::{Block, RmsNorm};
use crate::compute::packed::Packed;
use crate::format::Stack;

/// Matrices are `[outputs, inputs]`.
#[derive(Clone)]
pub struct Weights<Matrix, Vector> {
    /// `[vocabulary, dim]`
    pub embedding: Matrix,
    pub blocks: Vec<Block<Matrix, Vector>>,
    pub norm: RmsNorm<Vector>,
    /// `[vocabulary, dim]`, unless it is the embedding.
    pub output: Option<Matrix>,
}

/// What a matrix does, as far as that decides how many bits it needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The embedding table or the output layer.
    Table,
    /// `qkv` and `down`, whose errors count most.
    Sensitive,
    Plain,
}

/// A change of the form in which weights are held, such as from a file's tensors to packed matrices.
pub trait Convert<Matrix, Vector> {
    type Matrix;
    type Vector;
    type Error;

    fn matrix(&mut self, matrix: Matrix, role: Role) -> Result<Self::Matrix, Self::Error>;

    fn vector(&mut self, vector: Vector) -> Result<Self::Vector, Self::Error>;
}

impl<Matrix, Vector, M, V, E, F, G> Convert<Matrix, Vector> for (F, G)
where
    F: FnMut(Matrix, Role) -> Result<M, E>,
    G: FnMut(Vector) -> Result<V, E>,
{
    type Matrix = M;
    type Vector = V;
    type Error = E;

    fn matrix(&mut self, matrix: Matrix, role: Role) -> Result<M, E> {
        self.0(matrix, role)
    }

    fn vector(&mut self, vector: Vector) -> Result<V, E> {
        self.1(vector)
    }
}

impl<Matrix, Vector> Weights<Matrix, Vector> {
    pub fn output(&self) -> &Matrix {
        self.output.as_ref().unwrap_or(&self.embedding)
    }

    /// The matrices that a pass multiplies by.
    pub fn projections(&self) -> impl Iterator<Item = &Matrix> {
        let blocks = self.blocks.iter().flat_map(|block| [block.mixer.matrices(), block.feed_forward.matrices()]);
        blocks.flatten().chain([self.output()])
    }

    /// Every matrix once, in the order of [`Self::map`].
    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.projections().chain(self.output.is_some().then_some(&self.embedding))
    }

    pub fn map<M>(self, matrix: impl FnMut(Matrix, Role) -> M) -> Weights<M, Vector> {
        self.map_all(matrix, |vector| vector)
    }

    pub fn map_all<M, V>(
        self,
        mut matrix: impl FnMut(Matrix, Role) -> M,
        mut vector: impl FnMut(Vector) -> V,
    ) -> Weights<M, V> {
        let Ok(weights) = self.try_map::<_, _, Infallible>(|m, role| Ok(matrix(m, role)), |v| Ok(vector(v)));
        weights
    }

    pub fn try_map<M, V, E>(
        self,
        matrix: impl FnMut(Matrix, Role) -> Result<M, E>,
        vector: impl FnMut(Vector) -> Result<V, E>,
    ) -> Result<Weights<M, V>, E> {
        let to = &mut (matrix, vector);
        Ok(Weights {
            blocks: self.blocks.into_iter().map(|block| block.convert(to)).collect::<Result<_, E>>()?,
            norm: self.norm.convert::<Matrix, _>(to)?,
            output: self.output.map(|output| to.0(output, Role::Table)).transpose()?,
            embedding: to.0(self.embedding, Role::Table)?,
        })
    }
}

pub type InFiles = Weights<Stack, Vec<f32>>;
pub type InMemory = Weights<Packed, Vec<f32>>;
