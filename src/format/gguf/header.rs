//! The start of a GGUF file: its metadata, and where its tensors lie.

use std::collections::BTreeMap;

use super::value::{Cursor, HeaderError, Value};
use crate::format::{Blocks, Encoding};

pub const MAGIC: &[u8] = b"GGUF";
/// The largest real headers, with their vocabularies, have about 16 MB.
pub const LARGEST_HEADER: usize = 128 << 20;
const MAX_ENTRIES: usize = 1 << 16;
const MAX_DIMENSIONS: u32 = 4;
const USUAL_ALIGNMENT: usize = 32;

#[derive(Debug)]
pub struct Header {
    bytes: Vec<u8>,
    /// Where in `bytes` each key's value is.
    metadata: BTreeMap<String, usize>,
    pub tensors: BTreeMap<String, TensorInfo>,
}

#[derive(Debug, Clone)]
pub struct TensorInfo {
    /// The outermost dimension comes first, as in other formats. The file stores them the other way
    /// round.
    pub shape: Vec<usize>,
    kind: u32,
    /// The offset from the start of the file.
    pub offset: usize,
}

impl Header {
    /// Parses the header from `start`, which need only be a prefix of the file.
    pub fn parse(start: &[u8]) -> Result<Self, HeaderError> {
        Self::read(&start[..start.len().min(LARGEST_HEADER)]).map_err(|error| match error {
            HeaderError::Short if start.len() >= LARGEST_HEADER => invalid("has a damaged header; download it again"),
            error => error,
        })
    }

    fn read(start: &[u8]) -> Result<Self, HeaderError> {
        let mut cursor = Cursor(start);
        if cursor.word()?.to_le_bytes() != MAGIC {
            return Err(invalid("is not a GGUF file"));
        }
        match cursor.word()? {
            2 | 3 => {}
            version if version.swap_bytes() < 256 => return Err(invalid("is big-endian, which is not supported")),
            version => return Err(invalid(format!("is GGUF version {version}, but only 2 and 3 are supported"))),
        }
        let tensor_count = cursor.size()?;
        let key_count = cursor.size()?;
        if tensor_count.max(key_count) > MAX_ENTRIES {
            return Err(invalid(format!("claims {tensor_count} tensors and {key_count} keys; download it again")));
        }
        let mut metadata = BTreeMap::new();
        let mut tensors = BTreeMap::new();
        for _ in 0..key_count {
            let key = cursor.string()?;
            let at = start.len() - cursor.0.len();
            cursor.tagged()?;
            insert(&mut metadata, key, at)?;
        }
        for _ in 0..tensor_count {
            let name = cursor.string()?;
            let dimensions = cursor.word()?;
            if dimensions > MAX_DIMENSIONS {
                return Err(invalid(format!("has a tensor of {dimensions} dimensions; download it again")));
            }
            let mut shape = (0..dimensions).map(|_| cursor.size()).collect::<Result<Vec<_>, _>>()?;
            // To ggml, every tensor has four dimensions, of which those that are not given are 1.
            while shape.len() > 1 && shape.last() == Some(&1) {
                shape.pop();
            }
            shape.reverse();
            insert(&mut tensors, name, TensorInfo { shape, kind: cursor.word()?, offset: cursor.size()? })?;
        }
        let mut header = Self { bytes: start[..start.len() - cursor.0.len()].to_vec(), metadata, tensors };
        let alignment = match header.get("general.alignment") {
            Value::Absent => USUAL_ALIGNMENT,
            value => {
                let alignment = value.integer::<u32>().filter(|alignment| alignment.is_power_of_two());
                alignment.ok_or_else(|| invalid("gives an alignment that is not a power of two"))? as usize
            }
        };
        let data = header.bytes.len().next_multiple_of(alignment);
        if let Some((name, _)) = header.tensors.iter().find(|(_, tensor)| !tensor.offset.is_multiple_of(alignment)) {
            return Err(invalid(format!("has {name:?} at a place that is not aligned; download it again")));
        }
        for tensor in header.tensors.values_mut() {
            tensor.offset = tensor.offset.saturating_add(data);
        }
        Ok(header)
    }

    pub fn get(&self, key: &str) -> Value<'_> {
        self.metadata.get(key).and_then(|&at| Cursor(&self.bytes[at..]).tagged().ok()).unwrap_or_default()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.metadata.keys().map(String::as_str)
    }

    /// Fails if a tensor has an unsupported type, and names that type.
    pub fn check_types(&self) -> Result<(), String> {
        self.tensors.values().try_for_each(|tensor| tensor.encoding().map(drop))
    }

    /// The name of its mix of tensor types, such as `Q4_K_M`.
    pub fn file_type(&self) -> Option<&'static str> {
        const NAMES: &str = "F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K \
                             - - Q2_K_S - - - IQ4_NL - - - - IQ4_XS - BF16";
        NAMES.split(' ').nth(self.get("general.file_type").integer()?).filter(|&name| name != "-")
    }
}

impl TensorInfo {
    /// Where it ends, if its type is known and its shape is whole blocks.
    pub(super) fn end(&self) -> Option<usize> {
        let encoding = self.encoding().ok()?;
        let (&columns, outer) = self.shape.split_last()?;
        let bytes = outer.iter().fold(encoding.bytes(columns)?, |bytes, &size| bytes.saturating_mul(size));
        Some(bytes.saturating_add(self.offset))
    }

    pub fn encoding(&self) -> Result<Encoding, String> {
        use Blocks::*;
        const NAMES: &str = "- - - - Q4_2 Q4_3 - - - Q8_1 - - - - - Q8_K IQ2_XXS IQ2_XS IQ3_XXS IQ1_S - IQ3_S IQ2_S - I8 I16 I32 \
                             I64 F64 IQ1_M - Q4_0_4_4 Q4_0_4_8 Q4_0_8_8 TQ1_0 TQ2_0 - - - MXFP4 NVFP4";
        Ok(Encoding::Blocks(match self.kind {
            0 => return Ok(Encoding::F32),
            1 => return Ok(Encoding::F16),
            30 => return Ok(Encoding::Bf16),
            2 => Q4_0,
            3 => Q4_1,
            6 => Q5_0,
            7 => Q5_1,
            8 => Q8_0,
            10 => Q2_K,
            11 => Q3_K,
            12 => Q4_K,
            13 => Q5_K,
            14 => Q6_K,
            20 => IQ4_NL,
            23 => IQ4_XS,
            kind => {
                let name = NAMES.split(' ').nth(kind as usize).filter(|&name| name != "-");
                let name = name.map_or(format!("number {kind}"), String::from);
                return Err(format!("has tensors of type {name}, which is not supported; take a Q4_K_M or Q8_0 file"));
            }
        }))
    }
}

fn invalid(problem: impl Into<String>) -> HeaderError {
    HeaderError::Invalid(problem.into())
}

fn insert<T>(entries: &mut BTreeMap<String, T>, name: &[u8], entry: T) -> Result<(), HeaderError> {
    // The format allows tensors 64 bytes of name, and keys 65,535.
    let name = str::from_utf8(name).ok().filter(|name| name.len() <= usize::from(u16::MAX));
    let name = name.ok_or_else(|| invalid("has a damaged name in its header; download it again"))?;
    match entries.insert(name.into(), entry) {
        Some(_) => Err(invalid(format!("names {name:?} twice"))),
        None => Ok(()),
    }
}
