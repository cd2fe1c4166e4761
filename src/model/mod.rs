//! What a model is, how it is loaded, and its forward pass.

mod engine;
mod language;
mod options;
mod source;
mod spec;

pub use engine::{Engine, EngineInfo, PassError, Row, SequenceId};
pub use language::{Language, LanguageError, Recommended};
pub use options::{Device, EngineOptions, Quant};
pub use source::{LoadError, Source};
pub use spec::Spec;
