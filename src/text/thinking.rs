//! Tells a reasoning model's thinking from its answer, as the reply streams.

use super::THINKING_TAGS;

const OPEN: &str = THINKING_TAGS[0];
const CLOSE: &str = THINKING_TAGS[1];

#[derive(Debug, PartialEq)]
pub struct Thought<'a> {
    pub text: &'a str,
    pub is_closed: bool,
}

/// The thinking and the answer of a whole reply, by the rule of [`ThinkingFilter`].
pub fn split(reply: &str) -> (Option<Thought<'_>>, &str) {
    let Some(rest) = reply.trim_start().strip_prefix(OPEN) else { return (None, reply) };
    let (text, answer) = rest.split_once(CLOSE).unwrap_or((rest, ""));
    (Some(Thought { text: text.trim(), is_closed: text.len() < rest.len() }), answer.trim_start())
}

/// A reply that is still being written, without an end that may become the tag that opens or closes its thinking.
pub fn without_half_a_tag(reply: &str) -> &str {
    match (split(reply).0, reply.rfind('<')) {
        (None, _) if OPEN.starts_with(reply.trim_start()) => "",
        (Some(Thought { is_closed: false, .. }), Some(at)) if CLOSE.starts_with(&reply[at..]) => &reply[..at],
        _ => reply,
    }
}

/// Thinking is a `<think>` block at the very start of a reply, with the white space around it.
#[derive(Debug, Default)]
pub struct ThinkingFilter<T> {
    state: State,
    /// Pieces that may turn out to open a block.
    held: Vec<(T, String)>,
    /// The text that may be the start of the tag being looked for.
    tail: String,
}

#[derive(Debug, Default, PartialEq)]
enum State {
    #[default]
    Undecided,
    Thinking,
    AfterThinking,
    Answer,
}

impl<T> ThinkingFilter<T> {
    /// Takes one labelled piece of a reply. Every piece comes back once and in order, with only its share of the answer.
    pub fn push(&mut self, label: T, text: &str) -> Vec<(T, String)> {
        if self.state != State::Undecided {
            return vec![(label, self.answer_in(text))];
        }
        self.tail.push_str(text);
        self.tail = self.tail.trim_start().into();
        if let Some(rest) = self.tail.strip_prefix(OPEN).map(String::from) {
            (self.state, self.tail) = (State::Thinking, String::new());
            self.held.iter_mut().for_each(|(_, text)| text.clear());
            let answer = self.answer_in(&rest);
            self.held.push((label, answer));
        } else {
            self.held.push((label, text.into()));
            if OPEN.starts_with(&self.tail) {
                return Vec::new();
            }
            self.state = State::Answer;
        }
        self.release()
    }

    /// The pieces still held, for when the reply has ended.
    pub fn release(&mut self) -> Vec<(T, String)> {
        std::mem::take(&mut self.held)
    }

    fn answer_in(&mut self, text: &str) -> String {
        match self.state {
            State::Thinking => {
                self.tail.push_str(text);
                if let Some(rest) = self.tail.split_once(CLOSE).map(|(_, rest)| rest.to_owned()) {
                    self.state = State::AfterThinking;
                    return self.answer_in(&rest);
                }
                self.tail.drain(..self.tail.floor_char_boundary(self.tail.len().saturating_sub(CLOSE.len())));
                String::new()
            }
            State::AfterThinking if text.trim_start().is_empty() => String::new(),
            State::AfterThinking => {
                self.state = State::Answer;
                text.trim_start().into()
            }
            State::Undecided | State::Answer => text.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_answer_is_the_same_however_the_reply_is_cut(
            reply in "\n?(<think>)?(<think>|</think>|</th|<|\n| |a|漢){0,8}",
            step in 1..12_usize,
        ) {
            let pieces: Vec<String> = reply.chars().collect::<Vec<_>>().chunks(step).map(String::from_iter).collect();
            let mut filter = ThinkingFilter::default();
            let mut out: Vec<_> = pieces.iter().enumerate().flat_map(|(i, piece)| filter.push(i, piece)).collect();
            out.extend(filter.release());
            let (labels, text): (Vec<usize>, String) = out.into_iter().unzip();
            prop_assert_eq!(labels, Vec::from_iter(0..pieces.len()));
            prop_assert_eq!(text, split(&reply).1);
        }
    }
}
