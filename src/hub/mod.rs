//! The catalog, the models on this machine, and downloads.

mod cache;
pub mod catalog;
mod client;
mod download;
mod environment;
mod error;
mod gguf_download;
mod held;
mod inventory;
mod listing;
mod machine;
mod name;
mod neighbours;
mod ollama;
mod redirect;
mod removal;
mod retries;
mod tag;
mod transfer;

pub use download::Need;
pub use environment::Hub;
pub use error::HubError;
pub use held::Keeper;
pub use inventory::{Listed, bytes_on_disk};
pub use machine::Machine;
pub use name::{ModelName, NameError, Repository};
pub use neighbours::Neighbours;
pub use removal::Removal;
pub use tag::Tag;
