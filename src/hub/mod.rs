//! The catalog, the models on this machine, and downloads. The entry point is [`Hub::source`].

mod blob;
mod cache;
pub mod catalog;
mod defaults;
mod download;
mod environment;
mod error;
mod local;
mod machine;
mod name;
mod paths;
mod source;
mod tag;

pub use defaults::ModelDefaults;
pub use environment::{Hub, Token, TokenOrigin};
pub use error::HubError;
pub use local::gguf::Owner;
pub use local::inventory::{Listed, bytes_on_disk};
pub use local::modelfile::Modelfile;
pub use local::neighbours::Neighbours;
pub use local::removal::Removal;
pub use machine::Machine;
pub use name::{ModelName, NameError, Repository};
pub use source::Need;
pub use tag::Tag;
