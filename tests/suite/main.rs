//! Tests of the whole program.

pub mod support;

mod context;
mod generate;
mod language;
mod sampling;
