//! The checkpoints of llama2.c: the original one with a 28-byte header, and export versions 1 (f32) and 2 (int8).

use std::path::Path;
use std::sync::Arc;

use super::{Encoding, FileError, MappedFile, Tensor};

/// "ak42" as a little-endian number.
const MAGIC: i32 = 0x616b_3432;
const ORIGINAL_HEADER_BYTES: usize = 28;
const VERSIONED_HEADER_BYTES: usize = 256;
/// Far above any real model, and low enough that sums of products of three sizes cannot overflow.
const LARGEST_SIZE: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub dim: usize,
    pub hidden: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub vocabulary: usize,
    pub context: usize,
    /// The output layer is the embedding table.
    pub tied: bool,
    /// `None` in the original format.
    export: Option<Encoding>,
}

/// A run of tensors of one shape: one for each layer, or one in all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Embedding,
    AttentionNorm,
    Query,
    Key,
    Value,
    AttentionOutput,
    FeedForwardNorm,
    Gate,
    Down,
    Up,
    FinalNorm,
    /// Precomputed RoPE tables, which llama2.c itself no longer reads.
    RopeTables,
    Output,
}

pub struct Checkpoint {
    pub file: Arc<MappedFile>,
    pub header: Header,
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let file = MappedFile::open(path)?;
        file.refuse_pointer()?;
        let header = Header::parse(&file).map_err(|problem| file.error(problem))?;
        Ok(Self { file, header })
    }

    /// A section's tensor for `layer`, which is 0 in sections that have only one.
    pub fn tensor(&self, section: Section, layer: usize) -> Result<Tensor, FileError> {
        let (_, encoding, shape) = self.header.describe(section);
        let offset = self.header.offset(Some(section)) + layer * self.header.tensor_bytes(section);
        Tensor::at(&self.file, offset, encoding, shape).ok_or_else(|| self.file.error(format!("has no {section:?}")))
    }
}

impl Header {
    /// Reads the header of a whole file, and checks it against the file's length.
    pub fn parse(file: &[u8]) -> Result<Self, String> {
        let foreign = |why: &str| format!("is not a llama2.c checkpoint: {why}");
        let word = |offset: usize| match file.get(offset..).and_then(<[u8]>::first_chunk) {
            Some(&bytes) => Ok(i32::from_le_bytes(bytes)),
            None => Err(foreign(&format!("its {} bytes are too few for a header", file.len()))),
        };
        let versioned = word(0)? == MAGIC;
        let size = |index: usize, name: &str| {
            let value = word(4 * index + if versioned { 8 } else { 0 })?;
            let signed = name == "vocab_size" && !versioned;
            let size = value.unsigned_abs() as usize;
            let plausible = (1..=LARGEST_SIZE).contains(&size) && (value > 0 || signed);
            plausible.then_some(size).ok_or_else(|| foreign(&format!("its header gives {name} as {value}")))
        };
        let export = match versioned.then(|| word(4)).transpose()? {
            None => None,
            Some(1) => Some(Encoding::F32),
            Some(2) => Some(Encoding::Int8 { group: usize::try_from(word(37)?).unwrap_or(0) }),
            Some(version) => return Err(format!("is a version {version} checkpoint; only 0, 1 and 2 are supported")),
        };
        let header = Self {
            dim: size(0, "dim")?,
            hidden: size(1, "hidden_dim")?,
            layers: size(2, "n_layers")?,
            heads: size(3, "n_heads")?,
            kv_heads: size(4, "n_kv_heads")?,
            vocabulary: size(5, "vocab_size")?,
            context: size(6, "seq_len")?,
            tied: if versioned { word(36)? & 0xff != 0 } else { word(20)? > 0 },
            export,
        };
        if !header.dim.is_multiple_of(header.heads) || !header.heads.is_multiple_of(header.kv_heads) {
            let Self { dim, heads, kv_heads, .. } = header;
            return Err(foreign(&format!("dim {dim} cannot have {heads} heads and {kv_heads} key/value heads")));
        }
        // Every matrix has `dim` as one of its sides, so a group size that divides `dim` divides
        // them all.
        if let Some(Encoding::Int8 { group }) = export
            && !header.dim.is_multiple_of(group)
        {
            return Err(foreign(&format!("its group size {group} does not divide dim {}", header.dim)));
        }
        let actual = file.len();
        let needed = header.offset(None);
        if actual < needed {
            return Err(format!("has {actual} bytes but its header needs {needed}; download or export it again"));
        }
        Ok(header)
    }

    pub fn head_size(&self) -> usize {
        self.dim / self.heads
    }

    /// The count, encoding and shape of a section's tensors.
    fn describe(&self, section: Section) -> (usize, Encoding, [usize; 2]) {
        use Section::*;
        let &Self { dim, hidden, layers, vocabulary, .. } = self;
        let matrices = self.export.unwrap_or(Encoding::F32);
        match section {
            Embedding => (1, matrices, [vocabulary, dim]),
            AttentionNorm | FeedForwardNorm => (layers, Encoding::F32, [1, dim]),
            Query | AttentionOutput => (layers, matrices, [dim, dim]),
            Key | Value => (layers, matrices, [self.kv_heads * self.head_size(), dim]),
            Gate | Up => (layers, matrices, [hidden, dim]),
            Down => (layers, matrices, [dim, hidden]),
            FinalNorm => (1, Encoding::F32, [1, dim]),
            RopeTables => (2, Encoding::F32, [self.context, self.head_size() / 2]),
            Output => (usize::from(!self.tied), matrices, [vocabulary, dim]),
        }
    }

    fn tensor_bytes(&self, section: Section) -> usize {
        let (_, encoding, [rows, columns]) = self.describe(section);
        encoding.bytes(rows * columns).unwrap_or(usize::MAX)
    }

    /// Returns the offset at which a section starts, or for `None` the offset at which the last one
    /// ends.
    fn offset(&self, section: Option<Section>) -> usize {
        use Section::*;
        #[rustfmt::skip]
        let (start, order): (_, &[Section]) = match self.export {
            None => (ORIGINAL_HEADER_BYTES, &[
                Embedding, AttentionNorm, Query, Key, Value, AttentionOutput, FeedForwardNorm, Gate, Down, Up,
                FinalNorm, RopeTables, Output,
            ]),
            Some(_) => (VERSIONED_HEADER_BYTES, &[
                AttentionNorm, FeedForwardNorm, FinalNorm, Embedding, Query, Key, Value, AttentionOutput, Gate, Down,
                Up, Output,
            ]),
        };
        let before = order.iter().take_while(|&&other| Some(other) != section);
        before
            .map(|&other| self.describe(other).0.saturating_mul(self.tensor_bytes(other)))
            .fold(start, usize::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn file(words: &[i32], length: usize) -> Vec<u8> {
        let mut bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        bytes.resize(length, 0);
        bytes
    }

    /// The header of stories260K.bin, which has 1,056,540 bytes.
    const STORIES: [i32; 7] = [64, 172, 5, 8, 4, 512, 512];

    #[test]
    fn the_header_gives_the_length_of_the_file() {
        assert!(Header::parse(&file(&STORIES, 1_056_540)).unwrap().tied);
        let error = Header::parse(&file(&STORIES, 1_056_539)).unwrap_err();
        assert!(error.contains("has 1056539 bytes but its header needs 1056540"), "{error}");
    }

    #[test]
    fn a_negative_vocabulary_means_a_separate_output_layer() {
        let words = [64, 172, 5, 8, 4, -512, 512];
        let header = Header::parse(&file(&words, 1_056_540 + 512 * 64 * 4)).unwrap();
        assert_eq!((header.tied, header.vocabulary), (false, 512));
        assert!(Header::parse(&file(&words, 1_056_540)).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn an_accepted_header_fits_its_file(
            version in 0..3,
            sizes in prop::collection::vec(prop_oneof![8 => 1..5, 1 => Just(1 << 20), 1 => any::<i32>()], 9),
            length in 0..3000_usize,
        ) {
            let words = if version == 0 { sizes } else { [vec![MAGIC, version], sizes].concat() };
            if let Ok(header) = Header::parse(&file(&words, length)) {
                prop_assert!(header.vocabulary * header.dim + header.layers * header.dim * header.hidden <= length);
            }
        }
    }
}
