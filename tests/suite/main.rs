//! Tests of the whole program.

pub mod support;

mod context;
mod generate;
mod hub;
mod language;
mod sampling;
mod tokenize;
mod worker;
