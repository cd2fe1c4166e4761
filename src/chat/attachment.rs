//! Text files inside a message.
//!
//! A message is only ever text, so the model, the history and the transcripts need know nothing of files. Each is a line
//! that names it and a Markdown code block that holds it. They stand before the user's words, so that the model can
//! read them while those are typed. Stored messages may also have them after the words.

use std::borrow::Cow;
use std::fmt;

use crate::files::si;

/// For one file, and for piped text: far more than any context holds.
pub const MAX_BYTES: u64 = 1 << 20;
const LABEL: &str = "Attached file: ";
/// A file within both of these is shown whole.
const SHORT_LINES: usize = 5;
const SHORT_BYTES: usize = 400;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    pub name: String,
    pub text: String,
}

impl Attachment {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.replace(char::is_control, " "), text: text.trim_end_matches('\n').into() }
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

/// The user's own words, and the files.
pub fn split(message: &str) -> (String, Vec<Attachment>) {
    let (mut words, mut files, mut rest) = (String::new(), Vec::new(), message);
    while let Some(Block { before, name, text, after }) = first_block(rest) {
        words += before.strip_suffix("\n\n").unwrap_or(before);
        files.push(Attachment { name: name.into(), text: text.into() });
        rest = after;
    }
    if words.is_empty() && !files.is_empty() {
        rest = rest.strip_prefix("\n\n").unwrap_or(rest);
    }
    (words + rest, files)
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
        assert_eq!(split(&format!("Why?\n\n{file}")), ("Why?".into(), vec![file]));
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
            prop_assert_eq!(split(&join(&words, &files)), (words, files));
        }
    }
}
