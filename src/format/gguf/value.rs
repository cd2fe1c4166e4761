//! The values of GGUF metadata, read in place.

/// Far more than any real file nests its arrays.
const MAX_DEPTH: usize = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    /// The input ends inside the header, so reading more of the file may help.
    #[error("ends in the middle of its header; download it again")]
    Short,
    #[error("{0}")]
    Invalid(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Value<'a> {
    /// The value of a missing key.
    #[default]
    Absent,
    Integer(i128),
    Float(f64),
    Flag(bool),
    /// This should be UTF-8, but in some vocabularies it is not.
    Text(&'a [u8]),
    Array(Array<'a>),
}

/// An array whose elements are decoded on demand by [`Value::array`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Array<'a> {
    kind: u32,
    left: usize,
    elements: Cursor<'a>,
}

impl<'a> Value<'a> {
    pub fn integer<T: TryFrom<i128>>(self) -> Option<T> {
        if let Self::Integer(integer) = self { integer.try_into().ok() } else { None }
    }

    pub fn float(self) -> Option<f32> {
        match self {
            Self::Float(float) => Some(float as f32),
            Self::Integer(integer) => Some(integer as f32),
            _ => None,
        }
    }

    pub fn flag(self) -> Option<bool> {
        if let Self::Flag(flag) = self { Some(flag) } else { None }
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Text(bytes) = self { Some(bytes) } else { None }
    }

    pub fn text(self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub fn array(self) -> Option<impl ExactSizeIterator<Item = Self>> {
        let Self::Array(Array { kind, left, mut elements }) = self else { return None };
        // Parsing the header checked every element, so this cannot fail.
        Some((0..left).map(move |_| elements.value(kind, 0).unwrap_or_default()))
    }
}

/// The bytes that are still to be read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], HeaderError> {
        self.0.split_off(..length).ok_or(HeaderError::Short)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], HeaderError> {
        self.take(N).map(bytemuck::pod_read_unaligned)
    }

    pub fn word(&mut self) -> Result<u32, HeaderError> {
        self.fixed().map(u32::from_le_bytes)
    }

    pub fn size(&mut self) -> Result<usize, HeaderError> {
        Ok(u64::from_le_bytes(self.fixed()?).try_into().unwrap_or(usize::MAX))
    }

    pub fn string(&mut self) -> Result<&'a [u8], HeaderError> {
        let length = self.size()?;
        self.take(length)
    }

    /// A value that is preceded by its kind.
    pub fn tagged(&mut self) -> Result<Value<'a>, HeaderError> {
        let kind = self.word()?;
        self.value(kind, 0)
    }

    fn value(&mut self, kind: u32, depth: usize) -> Result<Value<'a>, HeaderError> {
        Ok(match kind {
            0 => Value::Integer(u8::from_le_bytes(self.fixed()?).into()),
            1 => Value::Integer(i8::from_le_bytes(self.fixed()?).into()),
            2 => Value::Integer(u16::from_le_bytes(self.fixed()?).into()),
            3 => Value::Integer(i16::from_le_bytes(self.fixed()?).into()),
            4 => Value::Integer(u32::from_le_bytes(self.fixed()?).into()),
            5 => Value::Integer(i32::from_le_bytes(self.fixed()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.fixed()?).into()),
            7 => Value::Flag(self.fixed()? != [0]),
            STRING => Value::Text(self.string()?),
            ARRAY if depth < MAX_DEPTH => {
                let array = Array { kind: self.word()?, left: self.size()?, elements: *self };
                // Each element takes at least one byte, so a false count runs into the end of the
                // input.
                (0..array.left).try_for_each(|_| self.value(array.kind, depth + 1).map(drop))?;
                Value::Array(array)
            }
            ARRAY => return Err(HeaderError::Invalid(format!("nests arrays more than {MAX_DEPTH} deep"))),
            10 => Value::Integer(u64::from_le_bytes(self.fixed()?).into()),
            11 => Value::Integer(i64::from_le_bytes(self.fixed()?).into()),
            12 => Value::Float(f64::from_le_bytes(self.fixed()?)),
            _ => {
                return Err(HeaderError::Invalid(format!("has a value of the unknown kind {kind}; download it again")));
            }
        })
    }
}
