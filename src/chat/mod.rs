//! Conversations: their tree, the life of a turn, their history, and transcripts.

mod age;
mod conversation;
pub mod markup;
mod reply;
pub mod store;
pub mod transcript;
mod turn;

pub use crate::id::Id;
pub use age::age;
pub use conversation::{Conversation, Node};
pub use reply::{Ending, Reply, ReplyToken, SamplingChange};
pub use turn::{Origin, Turn, TurnState};
