//! Names for conversations and messages.

use std::fmt;

use serde::{Serialize, Serializer};

/// Random rather than counted, so that two programs can add to one stored conversation without agreeing first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id(pub u64);

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// As text, because many JSON readers round 64-bit numbers.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
