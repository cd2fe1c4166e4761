//! Conversations: their tree, what of it fits a context, and transcripts.

pub mod context;
mod conversation;
mod id;
pub mod markup;
mod reply;
pub mod thinking;
pub mod transcript;

pub use conversation::{Conversation, Node};
pub use id::Id;
pub use reply::{Ending, Reply, ReplyToken, SamplingChange};
