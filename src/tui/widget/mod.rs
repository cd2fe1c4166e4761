//! What the view and the dialogs draw with. None of it knows the [`State`](super::state::State).

pub mod editor;
pub mod fuzzy;
pub mod logprobs;
pub mod markdown;
pub mod parts;
pub mod regions;
pub mod transcript;
pub mod wrap;
