//! Text to token ids and back: tokenizers, chat templates and streaming decode.

mod message;
mod printable;

pub use message::{Message, Role};
pub use printable::printable;

pub type TokenId = u32;
