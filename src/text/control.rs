//! Tokens that give a prompt its structure, and that plain text therefore never becomes.

use std::collections::HashMap;

use super::TokenId;
use super::reply::think_tags;

/// What a reasoning model writes around its thinking.
pub(super) const THINKING_TAGS: [&str; 2] = [think_tags::OPEN, think_tags::CLOSE];

#[derive(Debug, Clone)]
pub(super) struct Control {
    pub id: TokenId,
    pub spelling: String,
    /// False for one that is part of a reply's text, such as `<think>`.
    pub hidden: bool,
    /// Whether it strips the white space before and after it (`lstrip` and `rstrip` in
    /// `tokenizer.json`).
    pub trims: (bool, bool),
}

/// The control tokens of a vocabulary. Gemma has over 6,000, so no lookup scans them all.
#[derive(Default)]
pub(super) struct Controls {
    by_id: HashMap<TokenId, Control>,
    ids: HashMap<String, TokenId>,
    /// The distinct lengths of the spellings, in ascending order.
    lengths: Vec<usize>,
    /// The characters that they start with.
    openers: Vec<char>,
}

impl Controls {
    pub fn new(list: Vec<Control>) -> Self {
        let mut controls = Self::default();
        for mut control in list {
            let Some(opener) = control.spelling.chars().next() else { continue };
            // If the thinking tags were hidden, the reasoning would be mistaken for the answer.
            control.hidden &= !THINKING_TAGS.contains(&control.spelling.as_str());
            insert_sorted(&mut controls.openers, opener);
            insert_sorted(&mut controls.lengths, control.spelling.len());
            controls.ids.entry(control.spelling.clone()).or_insert(control.id);
            controls.by_id.insert(control.id, control);
        }
        controls
    }

    pub fn get(&self, id: TokenId) -> Option<&Control> {
        self.by_id.get(&id)
    }

    pub fn spelled(&self, spelling: &str) -> Option<&Control> {
        self.get(*self.ids.get(spelling)?)
    }

    /// Returns the longest control token that `text` starts with.
    pub fn leading(&self, text: &str) -> Option<&Control> {
        self.lengths.iter().rev().find_map(|&length| self.spelled(text.get(..length)?))
    }

    pub fn may_start_with(&self, c: char) -> bool {
        self.openers.binary_search(&c).is_ok()
    }
}

fn insert_sorted<T: Ord>(set: &mut Vec<T>, item: T) {
    if let Err(at) = set.binary_search(&item) {
        set.insert(at, item);
    }
}

/// Whether an added token is a control although its file does not say so, as with many models' role tokens.
pub(super) fn is_marker(id: TokenId, spelling: &str, template: &str) -> bool {
    let is_barred =
        [("<|", "|>"), ("<｜", "｜>")].iter().any(|(a, b)| spelling.starts_with(a) && spelling.ends_with(b));
    // With id 2, this is SentencePiece's EOS. With another id it may be an HTML tag, as in Gemma.
    let is_end = (id, spelling) == (2, "</s>");
    is_barred || is_end || (!spelling.trim().is_empty() && template.contains(spelling))
}
