//! Formulas in Unicode: on one line within a sentence, or on several rows by themselves.

mod inline;
mod picture;
mod scripts;
mod spacing;
mod stacked;
#[cfg(test)]
mod tests;

pub use inline::inline;
pub use stacked::stacked;
