//! The sizes and conventions of attention.

/// Grouped-query attention: each key/value head serves `query / key_value` adjacent query heads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    /// The width of a row of all queries, then all keys, then all values.
    pub fn projected_width(self) -> usize {
        (self.query + 2 * self.key_value) * self.size
    }

    pub fn output_width(self) -> usize {
        self.query * self.size
    }

    /// Where the keys are in a projected row.
    pub fn key_columns(self) -> std::ops::Range<usize> {
        self.output_width()..(self.query + self.key_value) * self.size
    }
}

/// Which two channels of a head RoPE rotates together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Pairing {
    /// `2i` with `2i + 1`, as in llama2.c.
    Adjacent,
    /// The first half of the rotated channels with the second, as in transformers.
    Halves,
}
