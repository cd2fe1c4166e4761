//! Text to token ids and back: tokenizers, chat templates and streaming decode.

mod control;
mod decoder;
mod error;
mod message;
mod printable;
mod template;
pub mod thinking;
mod tokenizer;
mod watchdog;

pub use control::THINKING_TAGS;
pub use decoder::{Decoder, Utf8Stream};
pub use error::TokenizeError;
pub use message::{Message, Role};
pub use printable::printable;
pub use template::Template;
pub use tokenizer::Tokenizer;

pub type TokenId = u32;
