//! A message: who said it, and a list of typed parts.
//!
//! Chat templates, OpenAI's protocol and transcripts know a message as one text, its *content*. That is made from the
//! parts on the way out, and [parsed](Message::parse) into them once on the way in.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Attachment;
use super::reply::{Delta, ReplyFormat, ReplyParser};

/// Stands between a file and its neighbours in the content.
const FILE_GAP: &str = "\n\n";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "FlatMessage", into = "FlatMessage")]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    /// The user's words, or the model's answer.
    Text {
        text: String,
    },
    /// The model's thinking.
    Reasoning {
        text: String,
    },
    /// What the chat format puts around another part, such as `<think>`, exactly as the model wrote it. Only the
    /// content has it, so that the model reads back the tokens that it wrote.
    Delimiter {
        text: String,
    },
    File(Attachment),
}

/// A message as a role and one text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FlatMessage {
    pub role: Role,
    pub content: String,
}

/// All of a reply's thinking.
#[derive(Debug, PartialEq)]
pub struct Reasoning<'a> {
    pub text: Cow<'a, str>,
    /// Whether the model has gone on to something else.
    pub is_closed: bool,
}

impl Part {
    /// Its text, unless it is a file.
    pub fn inline_text(&self) -> Option<&str> {
        match self {
            Self::Text { text } | Self::Reasoning { text } | Self::Delimiter { text } => Some(text),
            Self::File(_) => None,
        }
    }
}

impl From<Delta> for Part {
    fn from(delta: Delta) -> Self {
        match delta {
            Delta::Text(text) => Self::Text { text },
            Delta::Reasoning(text) => Self::Reasoning { text },
            Delta::Delimiter(text) => Self::Delimiter { text },
        }
    }
}

impl Message {
    /// A message of plain text.
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        let mut message = Self { role, parts: Vec::new() };
        message.push(Part::Text { text: text.into() });
        message
    }

    /// The user's files stand before their words, so that the model can read them while those are typed.
    pub fn from_user(files: impl IntoIterator<Item = Attachment>, words: impl Into<String>) -> Self {
        let mut message = Self { role: Role::User, parts: files.into_iter().map(Part::File).collect() };
        message.push(Part::Text { text: words.into() });
        message
    }

    /// The message whose [`Self::content`] is exactly `content`, with a reply's thinking and a user's files as parts.
    pub fn parse(role: Role, content: &str) -> Self {
        let mut message = Self::new(role, "");
        match role {
            Role::System => return Self::new(role, content),
            Role::Assistant => message.extend(ReplyParser::parse(ReplyFormat::ThinkTags, content)),
            Role::User => {
                let mut rest = content;
                while let Some((before, file, after)) = Attachment::find_in(rest) {
                    message.push(Part::Text { text: before.strip_suffix(FILE_GAP).unwrap_or(before).into() });
                    message.push(Part::File(file));
                    rest = after.strip_prefix(FILE_GAP).unwrap_or(after);
                }
                message.push(Part::Text { text: rest.into() });
            }
        }
        // Text that only looks like an attached file stays text.
        if message.content() == content { message } else { Self::new(role, content) }
    }

    /// Adds a part, or lengthens the last one if that is of the same kind.
    pub fn push(&mut self, part: Part) {
        match (self.parts.last_mut(), part) {
            (_, part) if part.inline_text() == Some("") => {}
            (Some(Part::Text { text }), Part::Text { text: more })
            | (Some(Part::Reasoning { text }), Part::Reasoning { text: more })
            | (Some(Part::Delimiter { text }), Part::Delimiter { text: more }) => text.push_str(&more),
            (_, part) => self.parts.push(part),
        }
    }

    pub fn extend(&mut self, deltas: impl IntoIterator<Item = Delta>) {
        for delta in deltas {
            self.push(delta.into());
        }
    }

    /// Adds another message's parts, after a blank line.
    pub fn append(&mut self, other: &Self) {
        let is_inline = |part: Option<&Part>| part.is_some_and(|part| part.inline_text().is_some());
        if is_inline(self.parts.last()) && is_inline(other.parts.first()) {
            self.push(Part::Text { text: "\n\n".into() });
        }
        for part in &other.parts {
            self.push(part.clone());
        }
    }

    /// A reply without the last `bytes` of its content.
    pub fn without_last(&self, mut bytes: usize) -> Self {
        let mut message = self.clone();
        while let Some(Part::Text { text } | Part::Reasoning { text } | Part::Delimiter { text }) =
            message.parts.last_mut()
        {
            if bytes < text.len() {
                text.truncate(text.floor_char_boundary(text.len() - bytes));
                break;
            }
            bytes -= text.len();
            message.parts.pop();
        }
        message
    }

    /// All of it as one text, which is how a model reads it.
    pub fn content(&self) -> Cow<'_, str> {
        self.spelled(|part| match part {
            Part::File(file) => Some(file.to_string().into()),
            part => part.inline_text().map(Cow::from),
        })
    }

    /// The texts that `spell` gives the parts, in order, with a blank line on each side of a file's place.
    pub fn spelled<'a>(&'a self, spell: impl Fn(&'a Part) -> Option<Cow<'a, str>>) -> Cow<'a, str> {
        let mut whole = Cow::from("");
        let mut needs_gap = false;
        for part in &self.parts {
            let is_file = matches!(part, Part::File(_));
            needs_gap |= is_file;
            let Some(text) = spell(part) else { continue };
            if needs_gap && !whole.is_empty() {
                whole += FILE_GAP;
            }
            whole += text;
            needs_gap = is_file;
        }
        whole
    }

    /// The user's own words, or the model's answer.
    pub fn text(&self) -> Cow<'_, str> {
        self.spelled(|part| if let Part::Text { text } = part { Some(text.into()) } else { None })
    }

    pub fn reasoning(&self) -> Option<Reasoning<'_>> {
        let last = self.parts.iter().rposition(|part| matches!(part, Part::Reasoning { .. }))?;
        let text = self.spelled(|part| if let Part::Reasoning { text } = part { Some(text.into()) } else { None });
        Some(Reasoning { text, is_closed: last + 1 < self.parts.len() })
    }

    pub fn files(&self) -> impl Iterator<Item = &Attachment> {
        self.parts.iter().filter_map(|part| if let Part::File(file) = part { Some(file) } else { None })
    }

    /// Whether it has no file, and no words or answer but white space.
    pub fn is_blank(&self) -> bool {
        self.files().next().is_none() && self.text().trim().is_empty()
    }

    /// The bytes of all its parts. A reply only grows, so this tells its versions apart.
    pub fn size(&self) -> usize {
        let inline = self.parts.iter().filter_map(Part::inline_text).map(str::len);
        inline.chain(self.files().map(|file| file.text.len())).sum()
    }
}

impl FlatMessage {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into() }
    }
}

impl From<&Message> for FlatMessage {
    fn from(message: &Message) -> Self {
        Self::new(message.role, message.content())
    }
}

impl From<Message> for FlatMessage {
    fn from(message: Message) -> Self {
        (&message).into()
    }
}

impl From<FlatMessage> for Message {
    fn from(message: FlatMessage) -> Self {
        Self::parse(message.role, &message.content)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_precedes_the_words_in_a_fence_that_it_cannot_close() {
        let file = Attachment::new("a\nb.md", "```\ncode\n```\n");
        let message = Message::from_user([file.clone()], "Why?");
        assert_eq!(message.content(), "Attached file: a b.md\n````\n```\ncode\n```\n````\n\nWhy?");
        let between = Message::parse(Role::User, &format!("See\n\n{file}\n\nWhy?"));
        assert_eq!((&*between.text(), between.files().collect::<Vec<_>>()), ("See\n\nWhy?", vec![&file]));
    }

    #[test]
    fn a_reply_is_cut_across_its_parts() {
        let reply = Message::parse(Role::Assistant, "<think>漢</think>ab");
        let cut = [0, 2, 3, 10, 13, 99].map(|bytes| reply.without_last(bytes).content().into_owned());
        assert_eq!(cut, ["<think>漢</think>ab", "<think>漢</think>", "<think>漢</think", "<think>漢", "<think>", ""]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_message_parses_into_the_parts_that_made_its_content(
            words in "(a|漢|\n|```|x Attached file: ){0,6}",
            files in prop::collection::vec(("[a \n漢]{0,3}", "(a|\n|`|```|Attached file: b\n){0,8}"), 0..3),
        ) {
            let message = Message::from_user(files.iter().map(|(name, text)| Attachment::new(name, text)), words);
            prop_assert_eq!(Message::parse(Role::User, &message.content()), message);
        }

        #[test]
        fn parsing_loses_nothing(content in "(a|\n|```\n|\n```|Attached file: b\n|<think>|</think>| ){0,12}") {
            for role in [Role::User, Role::Assistant] {
                prop_assert_eq!(Message::parse(role, &content).content().into_owned(), &*content);
            }
        }
    }
}
