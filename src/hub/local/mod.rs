//! The models on this machine, whichever program fetched them: finding, listing and removing them.

pub(super) mod gguf;
pub(super) mod inventory;
pub(super) mod modelfile;
pub(super) mod neighbours;
mod ollama;
pub(super) mod removal;
