//! Keeps messages plain text on their way through a template.
//!
//! A template cuts, trims and joins messages as it likes, so their places in its output are unknown. Instead, each
//! character of a message that could open a control token gets a mark before it. The output is then split at the
//! unmarked control tokens, and each run between them is encoded whole and without its marks, as transformers would.

use std::collections::HashSet;

use crate::text::control::THINKING_TAGS;
use crate::text::{FlatMessage, Role, TokenId, TokenizeError, Tokenizer};

/// The private-use planes.
const MARKS: std::ops::RangeInclusive<char> = '\u{F0000}'..='\u{10FFFF}';

pub(super) struct Escaper<'a> {
    tokenizer: &'a Tokenizer,
    /// A character that no message holds.
    mark: char,
}

impl<'a> Escaper<'a> {
    pub fn new(tokenizer: &'a Tokenizer, messages: &[FlatMessage]) -> Result<Self, TokenizeError> {
        let used: HashSet<char> =
            messages.iter().flat_map(|m| m.content.chars()).filter(|c| MARKS.contains(c)).collect();
        let mark = MARKS.rev().find(|c| !used.contains(c));
        let mark = mark.ok_or_else(|| TokenizeError::Encode("it holds every private-use character".into()))?;
        Ok(Self { tokenizer, mark })
    }

    pub fn escape(&self, FlatMessage { role, content }: &FlatMessage) -> FlatMessage {
        let own = |rest: &str| *role == Role::Assistant && THINKING_TAGS.iter().any(|tag| rest.starts_with(tag));
        let mut escaped = String::with_capacity(content.len());
        for (at, c) in content.char_indices() {
            if self.tokenizer.controls().may_start_with(c) && !own(&content[at..]) {
                escaped.push(self.mark);
            }
            escaped.push(c);
        }
        FlatMessage::new(*role, escaped)
    }

    /// The ids of what a template made of escaped messages.
    pub fn encode(&self, rendered: &str) -> Result<Vec<TokenId>, TokenizeError> {
        let mut ids = Vec::new();
        let mut run = String::new();
        let mut rest = rendered;
        let mut marked = false;
        while let Some(c) = rest.chars().next() {
            if !marked
                && self.tokenizer.controls().may_start_with(c)
                && let Some(control) = self.tokenizer.controls().leading(rest)
            {
                let (trims_before, trims_after) = control.trims;
                let text = if trims_before { run.trim_end() } else { &run };
                ids.extend(self.tokenizer.encode_run(text, ids.is_empty())?);
                ids.push(control.id);
                run.clear();
                rest = &rest[control.spelling.len()..];
                rest = if trims_after { rest.trim_start() } else { rest };
                continue;
            }
            marked = c == self.mark;
            if !marked {
                run.push(c);
            }
            rest = &rest[c.len_utf8()..];
        }
        ids.extend(self.tokenizer.encode_run(&run, ids.is_empty())?);
        Ok(ids)
    }
}
