//! Text to token ids and back: tokenizers, chat templates and streaming decode.

mod decoder;
mod error;
mod escape;
mod json;
mod message;
mod printable;
mod scored;
mod template;
mod tokenizer;

pub use decoder::{Decoder, Utf8Stream};
pub use error::TokenizeError;
pub use message::{Message, Role};
pub use printable::printable;
pub use template::Template;
pub use tokenizer::Tokenizer;

pub type TokenId = u32;
