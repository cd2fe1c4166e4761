//! The background thread that owns the engine, and the protocol that front ends speak with it.

mod protocol;

pub use protocol::*;
