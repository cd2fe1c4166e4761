//! The chat screen.
//!
//! [`state`] is a machine with no I/O and no clock: a message goes in, and effects come out. [`runtime`] feeds it and
//! carries the effects out, and [`view`] draws it. [`action`] is the table of all that a user can ask for.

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
pub use runtime::{Recollection, restore_terminal, run, run_with};
