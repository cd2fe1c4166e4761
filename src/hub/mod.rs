//! The catalog, the models on this machine, and downloads.

pub mod catalog;
mod name;

pub use name::{ModelName, NameError, Repository};
