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
    Activation, Backend, CACHE_BLOCK, Demand, DeviceFault, Excerpt, Input, Output, Place, ROW_BLOCK, Reach, Rotation,
    Step,
};
pub use memory::Arena;
pub use shape::{Heads, Pairing};
