//! How many tokens a model sees at once, and what to tell a user who needs more.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContextSize {
    /// As the model was loaded.
    pub tokens: usize,
    /// The most that it was trained for.
    pub limit: usize,
}

impl ContextSize {
    /// `advice`, and then raising the context, if that could make room for `needed` tokens.
    pub fn remedy(self, needed: usize, advice: &str) -> String {
        if needed <= self.limit && self.tokens < self.limit {
            format!("{advice}, or raise --context (up to {})", self.limit)
        } else if self.tokens < self.limit {
            format!("{advice}, or choose another model, since this one's limit is {}", self.limit)
        } else {
            format!("{advice}, or choose a model with a longer context")
        }
    }

    /// What to say if the model cannot have the context that was `asked` for.
    pub fn warning(self, asked: Option<usize>) -> Option<String> {
        let asked = asked.filter(|&asked| asked > self.limit)?;
        Some(format!("this model's limit is {} tokens, so that is its context, and not {asked}", self.limit))
    }
}

impl fmt::Display for ContextSize {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} tokens", self.tokens)?;
        if self.tokens == self.limit { out.write_str(" (this model's limit)") } else { Ok(()) }
    }
}
