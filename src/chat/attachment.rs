//! Text files inside a message.
//!
//! A message is only ever text, so the model, the history and the transcripts need know nothing of files. Each is a line
//! that names it and a Markdown code block that holds it. They stand before the user's words, so that the model can
//! read them while those are typed. Stored messages may also have them after the words.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::Conversation;
use crate::files::si;

/// For one file, and for piped text: far more than any context holds.
pub const MAX_BYTES: u64 = 1 << 20;
const LABEL: &str = "Attached file: ";
/// A file within both of these is shown whole.
const SHORT_LINES: usize = 5;
const SHORT_BYTES: usize = 400;

/// Clones share the text.
#[derive(Debug, Clone, Eq)]
pub struct Attachment {
    pub name: String,
    pub text: Arc<str>,
    digest: String,
}

impl Attachment {
    pub fn new(name: &str, text: &str) -> Self {
        let text = text.trim_end_matches('\n');
        Self { name: name.replace(char::is_control, " "), text: text.into(), digest: digest(text) }
    }

    /// The [`digest`] of its text.
    pub fn digest(&self) -> &str {
        &self.digest
    }
}

impl PartialEq for Attachment {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.digest == other.digest
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A message of the user's, before it becomes one text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct UserMessage {
    pub files: Vec<Attachment>,
    pub words: String,
}

impl UserMessage {
    /// Takes apart what [`join`] gave.
    pub fn parse(message: &str) -> Self {
        Self { files: files(message).map(|(name, text)| Attachment::new(name, text)).collect(), words: words(message) }
    }

    pub fn is_blank(&self) -> bool {
        self.files.is_empty() && self.words.trim().is_empty()
    }

    pub(super) fn title(&self) -> Option<String> {
        let first_file = || Conversation::title_from(&format!("{LABEL}{}", self.files.first()?.name));
        Conversation::title_from(&self.words).or_else(first_file)
    }
}

impl fmt::Display for UserMessage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&join(&self.words, &self.files))
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{LABEL}{}\n{}", self.name, fenced(&self.text))
    }
}

/// `text` in a Markdown code block that it cannot close.
pub(super) fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{text}\n{fence}")
}

pub fn join<'a>(words: &str, files: impl IntoIterator<Item = &'a Attachment>) -> String {
    let words = (!words.is_empty()).then(|| words.to_owned());
    files.into_iter().map(Attachment::to_string).chain(words).collect::<Vec<_>>().join("\n\n")
}

/// The name and the text of each file in a message.
pub fn files(message: &str) -> impl Iterator<Item = (&str, &str)> {
    blocks(message).map(|block| (block.name, block.text))
}

/// The user's own words in a message.
pub fn words(message: &str) -> String {
    let mut words = String::new();
    let mut rest = message;
    for Block { before, after, .. } in blocks(message) {
        words += before.strip_suffix("\n\n").unwrap_or(before);
        rest = after;
    }
    if words.is_empty() && rest.len() < message.len() {
        rest = rest.strip_prefix("\n\n").unwrap_or(rest);
    }
    words + rest
}

/// The message with each long file reduced to its name and size.
pub fn folded(message: &str) -> Cow<'_, str> {
    let (mut shown, mut rest) = (String::new(), message);
    while let Some(Block { before, name, text, after }) = first_block(rest) {
        let (lines, bytes) = (text.lines().count(), text.len());
        shown += &match lines {
            ..=SHORT_LINES if bytes <= SHORT_BYTES => format!("{before}≡ {name}\n{text}"),
            ..=1 => format!("{before}≡ {name} · {}", si(bytes as u64)),
            _ => format!("{before}≡ {name} · {lines} lines · {}", si(bytes as u64)),
        };
        rest = after;
    }
    if shown.is_empty() { message.into() } else { (shown + rest).into() }
}

struct Block<'a> {
    before: &'a str,
    name: &'a str,
    text: &'a str,
    after: &'a str,
}

fn blocks(message: &str) -> impl Iterator<Item = Block<'_>> {
    std::iter::successors(first_block(message), |block| first_block(block.after))
}

fn first_block(message: &str) -> Option<Block<'_>> {
    let begins_line = |&(at, _): &(usize, &str)| at == 0 || message[..at].ends_with('\n');
    let (at, name, fence, body) = message.match_indices(LABEL).filter(begins_line).find_map(|(at, _)| {
        let (name, rest) = message[at + LABEL.len()..].split_once('\n')?;
        let (fence, body) = rest.split_once('\n')?;
        (fence.len() >= 3 && fence.bytes().all(|byte| byte == b'`')).then_some((at, name, fence, body))
    })?;
    let (text, after) = body.split_once(&format!("\n{fence}"))?;
    Some(Block { before: &message[..at], name, text, after })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_precedes_the_words_in_a_fence_that_it_cannot_close() {
        let file = Attachment::new("a\nb.md", "```\ncode\n```\n");
        assert_eq!(join("Why?", [&file]), "Attached file: a b.md\n````\n```\ncode\n```\n````\n\nWhy?");
        assert_eq!(
            UserMessage::parse(&format!("Why?\n\n{file}")),
            UserMessage { words: "Why?".into(), files: vec![file] }
        );
    }

    #[test]
    fn only_a_long_file_is_folded() {
        let files = [Attachment::new("short", "one\ntwo"), Attachment::new("long", &"123456789\n".repeat(10))];
        assert_eq!(folded(&join("See", &files)), "≡ short\none\ntwo\n\n≡ long · 10 lines · 99 B\n\nSee");
        let unclosed = "Attached file: x\n```\ntext";
        assert_eq!(folded(unclosed), unclosed);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_message_splits_into_what_was_joined(
            words in "(a|漢|\n|```|x Attached file: ){0,6}",
            files in prop::collection::vec(("[a \n漢]{0,3}", "(a|\n|`|```|Attached file: b\n){0,8}"), 0..3),
        ) {
            let files: Vec<_> = files.iter().map(|(name, text)| Attachment::new(name, text)).collect();
            prop_assert_eq!(UserMessage::parse(&join(&words, &files)), UserMessage { words, files });
        }
    }
}
