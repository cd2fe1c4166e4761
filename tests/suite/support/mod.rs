//! What the tests share.

pub mod hub;
pub mod models;
pub mod outside;
pub mod program;
pub mod reciter;
#[cfg(unix)]
pub mod terminal;
pub mod vocabularies;
