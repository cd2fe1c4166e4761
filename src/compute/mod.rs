//! The operations that a transformer is made of, and the devices that run them. Knows no model.

mod backend;
pub mod cpu;
pub mod exact;
#[cfg(feature = "gpu")]
pub mod gpu;
mod memory;
pub mod packed;
mod shape;
#[cfg(test)]
mod tests;

pub use backend::{
    Activation, AttentionParams, Backend, CACHE_BLOCK, CACHE_PAGE, CacheGroup, CachePosition, Demand, DeviceFault,
    Excerpt, Input, Output, ROW_BLOCK, Rotation, Step,
};
pub use memory::Arena;
pub use shape::{Heads, Pairing};
