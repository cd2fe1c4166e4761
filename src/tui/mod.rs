//! The chat screen.
//!
//! [`state`] is a state machine with no I/O and no clock: a message goes in, and effects come out. [`runtime`] feeds it
//! messages and performs the effects, and [`view`] draws it. [`action`] is the table of commands and their keys.

mod action;
mod dialog;
mod input;
mod runtime;
mod state;
#[cfg(test)]
mod tests;
mod theme;
mod view;
mod widget;

pub use action::keymap::bind_keys;
pub use runtime::{HistoryOptions, restore_terminal, run, run_with};
