//! What else the model might have said.

use crate::text::TokenId;

#[derive(Debug, Clone, PartialEq)]
pub struct Rival {
    pub id: TokenId,
    pub text: String,
    /// At temperature 1, after the repeat penalty.
    pub log_probability: f32,
}

/// Enough of one position's distribution to redraw it under other settings, without the model.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rivals {
    /// The likeliest tokens, best first, and the drawn one wherever it ranked.
    pub top: Vec<Rival>,
    /// All other tokens, in bins of (mean log-probability, count).
    pub rest: Vec<(f32, u32)>,
}
