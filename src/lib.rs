//! A terminal chat with a language-model engine of its own.
//!
//! Each module imports only from those listed before it, and the front ends never import each other's internals.

pub mod limits;

pub mod task;

pub mod http;

pub mod files;

pub mod spelling;

pub mod id;

pub mod format;

pub mod text;

pub mod compute;

pub mod model;

pub mod generate;

pub mod hub;

pub mod service;

pub mod chat;

pub mod config;

pub mod tui;

#[cfg(feature = "server")]
pub mod server;

pub mod cli;
