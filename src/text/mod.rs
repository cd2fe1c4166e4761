//! Text to token ids and back: tokenizers, chat templates and streaming decode.

mod message;

pub use message::{Message, Role};

pub type TokenId = u32;
