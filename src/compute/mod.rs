//! The operations that a transformer is made of, and the devices that run them. Knows no model.

mod shape;

pub use shape::{Heads, Pairing};
