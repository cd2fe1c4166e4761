//! The catalog, the models on this machine, and downloads.

mod cache;
pub mod catalog;
mod client;
mod download;
mod environment;
mod error;
mod inventory;
mod listing;
mod name;
mod removal;
mod transfer;

pub use download::Need;
pub use environment::Hub;
pub use error::{HubError, si};
pub use inventory::{Listed, bytes_on_disk};
pub use name::{ModelName, NameError, Repository};
pub use removal::Removal;
