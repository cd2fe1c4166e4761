//! A text file that goes with a message.
//!
//! A model reads it as a line that names it and a Markdown code block that holds it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const LABEL: &str = "Attached file: ";

/// Clones share the text.
#[derive(Debug, Clone, Eq, Serialize, Deserialize)]
#[serde(from = "Fields", into = "Fields")]
pub struct Attachment {
    pub name: String,
    pub text: Arc<str>,
    digest: String,
}

#[derive(Serialize, Deserialize)]
struct Fields {
    name: String,
    text: String,
}

impl Attachment {
    /// For one file, and for piped text: far more than any context holds.
    pub const MAX_BYTES: u64 = 1 << 20;

    pub fn new(name: &str, text: &str) -> Self {
        let text = text.trim_end_matches('\n');
        Self { name: name.replace(char::is_control, " "), text: text.into(), digest: digest(text) }
    }

    /// The [`digest`] of its text.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The line that names it.
    pub fn label(&self) -> String {
        format!("{LABEL}{}", self.name)
    }

    /// Finds the first file that is written out in `content`. Returns the text before it, the file, and the text after.
    pub(super) fn find_in(content: &str) -> Option<(&str, Self, &str)> {
        let begins_line = |&(at, _): &(usize, &str)| at == 0 || content[..at].ends_with('\n');
        let (at, name, fence, body) = content.match_indices(LABEL).filter(begins_line).find_map(|(at, _)| {
            let (name, rest) = content[at + LABEL.len()..].split_once('\n')?;
            let (fence, body) = rest.split_once('\n')?;
            (fence.len() >= 3 && fence.bytes().all(|byte| byte == b'`')).then_some((at, name, fence, body))
        })?;
        let (text, after) = body.split_once(&format!("\n{fence}"))?;
        Some((&content[..at], Self::new(name, text), after))
    }
}

impl PartialEq for Attachment {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.digest == other.digest
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n{}", self.label(), fenced(&self.text))
    }
}

impl From<Fields> for Attachment {
    fn from(Fields { name, text }: Fields) -> Self {
        Self::new(&name, &text)
    }
}

impl From<Attachment> for Fields {
    fn from(file: Attachment) -> Self {
        Self { name: file.name, text: file.text.to_string() }
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `text` in a Markdown code block that it cannot close.
pub fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{text}\n{fence}")
}
