//! The format of DeepSeek-R1, Qwen3 and SmolLM3: thinking is a `<think>` block at the very start of a reply.
//!
//! The white space on either side of a tag belongs to the delimiter.

use super::{Delta, Lexer};

pub const OPEN: &str = "<think>";
pub const CLOSE: &str = "</think>";

/// Where in a reply the next text stands.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ThinkTags(State);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    AfterOpen,
    Thinking,
    AfterClose,
    Answer,
}

impl Lexer for ThinkTags {
    fn next(&mut self, text: &str, is_final: bool) -> Option<Delta> {
        let words = text.trim_start();
        let space = &text[..text.len() - words.len()];
        match self.0 {
            State::Start if words.starts_with(OPEN) => {
                self.0 = State::AfterOpen;
                Some(Delta::Delimiter(format!("{space}{OPEN}")))
            }
            State::Start if OPEN.starts_with(words) && !is_final => None,
            State::AfterOpen | State::AfterClose if !space.is_empty() => Some(Delta::Delimiter(space.into())),
            State::AfterOpen | State::Thinking if words.starts_with(CLOSE) => {
                self.0 = State::AfterClose;
                Some(Delta::Delimiter(format!("{space}{CLOSE}")))
            }
            State::AfterOpen | State::Thinking => {
                self.0 = State::Thinking;
                let thinking = match text.find(CLOSE) {
                    Some(end) => text[..end].trim_end(),
                    None if is_final => text,
                    None => without_half_a_close(text).trim_end(),
                };
                (!thinking.is_empty()).then(|| Delta::Reasoning(thinking.into()))
            }
            State::Start | State::AfterClose | State::Answer => {
                self.0 = State::Answer;
                Some(Delta::Text(text.into()))
            }
        }
    }
}

fn without_half_a_close(text: &str) -> &str {
    text.rfind('<').filter(|&at| CLOSE.starts_with(&text[at..])).map_or(text, |at| &text[..at])
}

/// A server may have told thinking from the answer already. Its reply gets these delimiters, so that its content is
/// like a local model's in transcripts, and for a local model that goes on with it.
impl ThinkTags {
    pub fn frame_reasoning(&mut self, text: &str) -> Vec<Delta> {
        let open = (self.0 != State::Thinking).then(|| Delta::Delimiter(OPEN.into()));
        self.0 = State::Thinking;
        open.into_iter().chain([Delta::Reasoning(text.into())]).collect()
    }

    pub fn frame_answer(&mut self, text: &str) -> Vec<Delta> {
        let words = text.trim_start();
        match self.0 {
            // White space alone does not begin the answer, since more thinking may follow it.
            State::Thinking if words.is_empty() => vec![Delta::Reasoning(text.into())],
            State::Thinking => {
                self.0 = State::Answer;
                let space = &text[..text.len() - words.len()];
                vec![Delta::Delimiter(format!("{CLOSE}{space}")), Delta::Text(words.into())]
            }
            _ => vec![Delta::Text(text.into())],
        }
    }

    /// Whether anything has been framed as reasoning.
    pub fn has_reasoned(&self) -> bool {
        self.0 != State::Start
    }
}

/// The tag with which a prompt's text ends, and the white space after it, if the prompt opens the thinking.
pub fn opened_by(prompt: &str) -> Option<&str> {
    prompt.trim_end().strip_suffix(OPEN).map(|before| &prompt[before.len()..])
}

/// What must follow a prompt that has opened the thinking, for the reply to begin with `content`.
pub fn after_opening(content: &str) -> String {
    match content.trim_start().strip_prefix(OPEN) {
        Some(thinking) => thinking.trim_start().into(),
        None if content.is_empty() => String::new(),
        // What was written as an answer must go on as one.
        None => format!("{CLOSE}\n\n{content}"),
    }
}

/// The content of an unfinished reply. As in llama-server, its thinking stays open while it has no answer.
pub fn unfinished(thinking: &str, answer: &str) -> String {
    match (thinking, answer) {
        ("", _) => answer.into(),
        (_, "") => format!("{OPEN}\n{thinking}"),
        _ => format!("{OPEN}\n{thinking}\n{CLOSE}\n\n{answer}"),
    }
}
