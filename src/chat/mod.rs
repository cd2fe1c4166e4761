//! Conversations: their tree, what of it fits a context, their history, and transcripts.

mod age;
pub mod attachment;
mod caches;
pub mod context;
mod conversation;
mod id;
pub mod markup;
mod reply;
pub mod store;
pub mod transcript;

pub use age::age;
pub use caches::Caches;
pub use conversation::{Conversation, Node};
pub use id::Id;
pub use reply::{Ending, Reply, ReplyToken, SamplingChange};

pub use crate::text::thinking;
