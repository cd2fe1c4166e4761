//! Conversations: their tree, what of it fits a context, their history, and transcripts.

mod age;
mod conversation;
pub mod markup;
mod reply;
pub mod store;
pub mod transcript;

pub use crate::id::Id;
pub use age::age;
pub use conversation::{Conversation, Node};
pub use reply::{Ending, Reply, ReplyToken, SamplingChange};
