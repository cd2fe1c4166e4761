//! Turns the text of a reply's tokens into typed deltas, once. Nothing after this looks for tags.
//!
//! Each way of marking the parts of a reply is a [`ReplyFormat`], with a file of its own beside this one.

pub mod think_tags;

use std::collections::VecDeque;

use self::think_tags::ThinkTags;

/// No delimiter is this long, so more text than this never waits to be told apart from one.
const MAX_UNDECIDED_BYTES: usize = 4096;

/// A piece of a reply, which lengthens the [`Part`](super::Part) of the same name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delta {
    Text(String),
    Reasoning(String),
    Delimiter(String),
}

impl Delta {
    pub fn text(&self) -> &str {
        let (Self::Text(text) | Self::Reasoning(text) | Self::Delimiter(text)) = self;
        text
    }

    /// Keeps the first `length` bytes, and returns the rest.
    fn split_off(&mut self, length: usize) -> Self {
        match self {
            Self::Text(text) => Self::Text(text.split_off(length)),
            Self::Reasoning(text) => Self::Reasoning(text.split_off(length)),
            Self::Delimiter(text) => Self::Delimiter(text.split_off(length)),
        }
    }
}

/// How a model marks the parts of its replies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyFormat {
    /// All of it is the answer.
    Plain,
    ThinkTags,
}

impl ReplyFormat {
    fn lexer(self) -> Box<dyn Lexer> {
        match self {
            Self::Plain => Box::new(Plain),
            Self::ThinkTags => Box::new(ThinkTags::default()),
        }
    }
}

/// One format's rules.
trait Lexer: Send {
    /// Takes the start of `text`, which is not empty, as a delta that is not empty either. It gives `None` if only
    /// more text can tell what that is, which it must not do when `is_final`.
    fn next(&mut self, text: &str, is_final: bool) -> Option<Delta>;
}

struct Plain;

impl Lexer for Plain {
    fn next(&mut self, text: &str, _: bool) -> Option<Delta> {
        Some(Delta::Text(text.into()))
    }
}

/// Takes a reply in pieces, such as tokens. It gives each back once and in order, with the deltas that spell it.
pub struct ReplyParser<Piece> {
    lexer: Box<dyn Lexer>,
    /// The pieces that have not been given back, with their lengths in bytes.
    held: VecDeque<(Piece, usize)>,
    /// The start of their text.
    decided: VecDeque<Delta>,
    /// The rest of it.
    undecided: String,
}

impl<Piece> ReplyParser<Piece> {
    pub fn new(format: ReplyFormat) -> Self {
        Self { lexer: format.lexer(), held: VecDeque::new(), decided: VecDeque::new(), undecided: String::new() }
    }

    pub fn push(&mut self, piece: Piece, text: &str) {
        self.held.push_back((piece, text.len()));
        self.undecided.push_str(text);
        self.lex(false);
        if self.undecided.len() > MAX_UNDECIDED_BYTES {
            self.flush();
        }
    }

    /// Decides all that has come, as when the reply has ended.
    pub fn flush(&mut self) {
        self.lex(true);
    }

    fn lex(&mut self, is_final: bool) {
        while !self.undecided.is_empty()
            && let Some(delta) = self.lexer.next(&self.undecided, is_final)
        {
            self.undecided.drain(..delta.text().len());
            self.decided.push_back(delta);
        }
    }

    /// The next piece, once all of its text is decided.
    pub fn pop(&mut self) -> Option<(Piece, Vec<Delta>)> {
        let decided: usize = self.decided.iter().map(|delta| delta.text().len()).sum();
        let (piece, mut length) = self.held.pop_front_if(|(_, length)| *length <= decided)?;
        let mut deltas = Vec::new();
        while length > 0
            && let Some(mut delta) = self.decided.pop_front()
        {
            if delta.text().len() > length {
                self.decided.push_front(delta.split_off(length));
            }
            length -= delta.text().len();
            deltas.push(delta);
        }
        Some((piece, deltas))
    }
}

impl ReplyParser<()> {
    /// The deltas of a whole reply.
    pub fn parse(format: ReplyFormat, reply: &str) -> Vec<Delta> {
        let mut parser = Self::new(format);
        parser.push((), reply);
        parser.flush();
        parser.decided.into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::{Message, Role};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_piece_comes_back_whole_and_the_parts_are_the_same_however_a_reply_is_cut(
            reply in "\n?(<think>)?(<think>|</think>|</th|<|\n| |a|漢){0,8}",
            step in 1..12_usize,
        ) {
            let mut parser = ReplyParser::new(ReplyFormat::ThinkTags);
            let pieces: Vec<String> = reply.chars().collect::<Vec<_>>().chunks(step).map(String::from_iter).collect();
            let mut returned = Vec::new();
            for piece in &pieces {
                parser.push(piece, piece);
                returned.extend(std::iter::from_fn(|| parser.pop()));
            }
            parser.flush();
            returned.extend(std::iter::from_fn(|| parser.pop()));

            prop_assert!(returned.iter().map(|(piece, _)| *piece).eq(&pieces));
            let mut message = Message::new(Role::Assistant, "");
            for (piece, deltas) in returned {
                prop_assert_eq!(&deltas.iter().map(Delta::text).collect::<String>(), piece);
                message.extend(deltas);
            }
            prop_assert_eq!(&message, &Message::parse(Role::Assistant, &reply));

            // The rule, said of the whole text.
            let (thinking, answer) = match reply.trim_start().strip_prefix("<think>") {
                Some(rest) => rest.split_once("</think>").map_or((rest, ""), |(a, b)| (a, b.trim_start())),
                None => ("", &*reply),
            };
            prop_assert_eq!(message.text(), answer);
            let reasoning = message.reasoning().map(|reasoning| reasoning.text).unwrap_or_default();
            prop_assert_eq!(reasoning.trim_end(), thinking.trim());
        }
    }
}
