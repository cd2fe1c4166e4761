//! Identifiers of conversations and messages.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An id is random rather than sequential, so that two processes can add to one stored conversation
/// without coordinating.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id(pub u64);

impl Id {
    /// Returns the first eight hex digits, which are enough to be unique in a history of any likely
    /// size.
    pub fn short(self) -> String {
        format!("{:08x}", self.0 >> 32)
    }
}

impl std::str::FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16 && !text.starts_with('+'));
        number.map(Self).ok_or("an id must be 16 hexadecimal digits")
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// An id is serialized as a string, because many JSON readers round 64-bit numbers.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
