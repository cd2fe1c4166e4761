//! What a model is, how it is loaded, and its forward pass.

mod engine;
mod language;
mod load;
mod options;
mod packed_file;
mod runner;
mod source;
mod spec;
mod transformer;
mod weights;

pub use engine::{Engine, EngineInfo, PassError, Row, SequenceId};
pub use language::{Language, LanguageError, Recommended};
pub use options::{Device, EngineOptions, Quant};
pub use source::{LoadError, Source};
pub use spec::Spec;
