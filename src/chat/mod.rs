//! Conversations: their tree, what of it fits a context, and transcripts.

pub mod context;
pub mod thinking;
