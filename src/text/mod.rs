//! Text to token ids and back: tokenizers, chat templates and streaming decode.

pub mod attachment;
mod control;
mod decoder;
mod error;
mod message;
mod printable;
pub mod reply;
mod template;
mod tokenizer;
mod watchdog;

pub use attachment::Attachment;
pub use decoder::{Decoder, Utf8Stream};
pub use error::TokenizeError;
pub use message::{FlatMessage, Message, Part, Reasoning, Role};
pub use printable::printable;
pub use template::Template;
pub use tokenizer::Tokenizer;

pub type TokenId = u32;
