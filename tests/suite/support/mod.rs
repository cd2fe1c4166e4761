//! What the tests share.

pub mod endpoint;
pub mod gguf_reciter;
pub mod gguf_vocabularies;
pub mod hub;
#[cfg(target_os = "linux")]
pub mod limits;
pub mod models;
pub mod outside;
pub mod program;
pub mod reciter;
pub mod reference;
pub mod served;
pub mod targets;
#[cfg(unix)]
pub mod terminal;
pub mod vocabularies;
pub mod watched;
