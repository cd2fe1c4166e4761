//! A matrix of weights inside a mapped file.

use std::ops::{BitAnd, Range};
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Blocks, MappedFile};

/// How a file stores numbers. All are little-endian.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    F32,
    F16,
    Bf16,
    /// Every code, then an f32 scale for each `group` of codes. Groups run on from one row into the next.
    Int8 {
        group: usize,
    },
    /// Each row is whole blocks.
    Blocks(Blocks),
}

impl Encoding {
    /// Bytes that `count` numbers take, unless that overflows or is not whole blocks.
    pub fn bytes(self, count: usize) -> Option<usize> {
        match self {
            Self::F32 => count.checked_mul(4),
            Self::F16 | Self::Bf16 => count.checked_mul(2),
            Self::Int8 { group } => (count / group).checked_mul(4)?.checked_add(count),
            Self::Blocks(blocks) => {
                let form = blocks.form();
                (count / form.weights).checked_mul(form.bytes).filter(|_| count.is_multiple_of(form.weights))
            }
        }
    }
}

/// A row-major matrix in a mapped file. A vector has one row.
#[derive(Debug, Clone)]
pub struct Tensor {
    file: Arc<MappedFile>,
    range: Range<usize>,
    pub encoding: Encoding,
    pub rows: usize,
    pub columns: usize,
}

impl Tensor {
    /// The tensor that starts at `offset`, if the file is long enough to hold it.
    pub fn at(file: &Arc<MappedFile>, offset: usize, encoding: Encoding, [rows, columns]: [usize; 2]) -> Option<Self> {
        let end = offset.checked_add(encoding.bytes(rows.checked_mul(columns)?)?)?;
        (end <= file.len()).then(|| Self { file: file.clone(), range: offset..end, encoding, rows, columns })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.file[self.range.clone()]
    }

    /// Returns the stored bytes of one row. For int8, these are the codes without their scales.
    ///
    /// Weights that are not finite are noted here for [`MappedFile::check`], which saves a pass through the file.
    pub fn raw_row(&self, row: usize) -> &[u8] {
        let width = if let Encoding::Int8 { .. } = self.encoding { self.columns } else { self.range.len() / self.rows };
        let raw = &self.bytes()[row * width..][..width];
        let is_finite = match self.encoding {
            Encoding::F32 => all_finite(raw, u32::from_le_bytes, f32::INFINITY.to_bits()),
            Encoding::F16 => all_finite(raw, u16::from_le_bytes, f16::INFINITY.to_bits()),
            Encoding::Bf16 => all_finite(raw, u16::from_le_bytes, bf16::INFINITY.to_bits()),
            Encoding::Int8 { group } => {
                (0..width).step_by(group).chain([width - 1]).all(|column| self.scale(row, column).is_finite())
            }
            Encoding::Blocks(blocks) => {
                let factors = blocks.common_factors();
                let infinity = f16::INFINITY.to_bits();
                let is_sound = |block: &[u8]| all_finite(&block[factors.clone()], u16::from_le_bytes, infinity);
                raw.chunks_exact(blocks.form().bytes).all(is_sound)
            }
        };
        if !is_finite {
            self.file.bad_weight.get_or_init(|| self.range.start);
        }
        raw
    }

    /// Returns the scale of the number at this row and column.
    pub fn scale(&self, row: usize, column: usize) -> f32 {
        let Encoding::Int8 { group } = self.encoding else { return 1.0 };
        let (scales, _) = self.bytes()[self.rows * self.columns..].as_chunks();
        f32::from_le_bytes(scales[(row * self.columns + column) / group])
    }

    /// Decodes one row into the start of `out`.
    pub fn read_row(&self, row: usize, out: &mut [f32]) {
        let raw = self.raw_row(row);
        let out = &mut out[..self.columns];
        match self.encoding {
            Encoding::F32 => bytemuck::cast_slice_mut(out).copy_from_slice(raw),
            Encoding::F16 => bytemuck::pod_collect_to_vec::<u8, f16>(raw).convert_to_f32_slice(out),
            Encoding::Bf16 => {
                for (value, &bytes) in out.iter_mut().zip(raw.as_chunks().0) {
                    *value = f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16);
                }
            }
            Encoding::Blocks(blocks) => blocks.decode(raw, out),
            Encoding::Int8 { .. } => {
                for (column, (value, &code)) in out.iter_mut().zip(raw).enumerate() {
                    *value = f32::from(code.cast_signed()) * self.scale(row, column);
                }
            }
        }
    }

    pub fn to_vec(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows * self.columns];
        for (row, out) in values.chunks_mut(self.columns).enumerate() {
            self.read_row(row, out);
        }
        values
    }
}

/// Both NaN and infinity have every exponent bit set. There is no early exit, so that the loop can
/// be vectorized.
#[inline]
fn all_finite<const N: usize, T>(raw: &[u8], bits: impl Fn([u8; N]) -> T, infinity: T) -> bool
where
    T: Copy + Eq + BitAnd<Output = T>,
{
    raw.as_chunks()
        .0
        .iter()
        .map(|&bytes| bits(bytes) & infinity)
        .fold(true, |all, exponent| all & (exponent != infinity))
}

/// Tensors of one width, read as one matrix: the rows of the first, then those of the second.
#[derive(Debug, Clone)]
pub struct Stack(Vec<Tensor>);

impl Stack {
    pub fn new(tensors: impl Into<Vec<Tensor>>) -> Self {
        let tensors = tensors.into();
        assert!(!tensors.is_empty() && tensors.iter().all(|tensor| tensor.columns == tensors[0].columns));
        Self(tensors)
    }

    /// Splits the stack wherever the encoding changes.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = Self> {
        self.0.chunk_by(|a, b| a.encoding == b.encoding).map(|run| Self(run.into()))
    }

    pub fn rows(&self) -> usize {
        self.0.iter().map(|tensor| tensor.rows).sum()
    }

    pub fn columns(&self) -> usize {
        self.0[0].columns
    }

    /// The encoding, if all its tensors have the same.
    pub fn encoding(&self) -> Option<Encoding> {
        let first = self.0[0].encoding;
        self.0.iter().all(|tensor| tensor.encoding == first).then_some(first)
    }

    /// Returns the tensor that holds `row`, and the row's index within that tensor.
    pub fn locate(&self, mut row: usize) -> (&Tensor, usize) {
        for tensor in &self.0 {
            match row.checked_sub(tensor.rows) {
                Some(rest) => row = rest,
                None => return (tensor, row),
            }
        }
        panic!("a row past the end of the stack")
    }

    pub fn read_row(&self, row: usize, out: &mut [f32]) {
        let (tensor, row) = self.locate(row);
        tensor.read_row(row, out);
    }

    /// Gives back the memory that reading took, so that loading never holds a model twice.
    pub fn evict(&self) {
        for tensor in &self.0 {
            tensor.file.evict(tensor.range.clone());
        }
    }
}
