//! One of a request's replies, from the engine's tokens to OpenAI's shapes.

use std::task::{Context, Poll};

use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

use super::error::ApiError;
use super::request::{Form, Kind};
use super::sink::{Ending, Event};
use crate::generate::{Finish, Token, TokenLogprob};
use crate::model::ChatTokenizer;
use crate::text::Tokenizer;
use crate::text::reply::Delta;

/// OpenAI's stand-in for a chance of nought, which JSON cannot spell.
const LEAST_LOGPROB: f32 = -9999.0;

pub struct Choice {
    pub index: usize,
    form: Form,
    events: Receiver<Event>,
    pub tokens: usize,
    pub ending: Option<Ending>,
    /// What has come of the thinking and of the answer, and has not been sent.
    reasoning: String,
    content: String,
    /// The tokens whose log-probabilities are yet to be sent, with their offsets in characters.
    unsent: Vec<(usize, Token)>,
    characters: usize,
}

impl Choice {
    pub fn new(index: usize, form: Form, events: Receiver<Event>) -> Self {
        Self {
            index,
            form,
            events,
            tokens: 0,
            ending: None,
            reasoning: String::new(),
            content: String::new(),
            unsent: Vec::new(),
            characters: 0,
        }
    }

    /// Takes in the next token, or the ending. After that it is never ready again.
    pub fn poll_advance(
        &mut self,
        context: &mut Context,
        chat_tokenizer: &ChatTokenizer,
    ) -> Poll<Result<(), ApiError>> {
        if self.ending.is_some() {
            return Poll::Pending;
        }
        self.events.poll_recv(context).map(|event| {
            match event.ok_or_else(ApiError::stopping)? {
                Event::Token(token) => self.push(token, chat_tokenizer),
                Event::Ended(ending) => self.ending = Some(ending?),
            }
            Ok(())
        })
    }

    fn push(&mut self, mut token: Token, chat_tokenizer: &ChatTokenizer) {
        // A chat model's reply loses the space that SentencePiece puts first, but a text that goes on needs it.
        if self.tokens == 0 && self.form.kind == Kind::Text && chat_tokenizer.chats() {
            let is_bare = chat_tokenizer.tokenizer().bytes(token.id).strip_prefix(b" ") == Some(token.text.as_bytes());
            if is_bare {
                token.text.insert(0, ' ');
                self.content.push(' ');
            }
        }
        self.tokens += 1;
        for delta in &token.deltas {
            match delta {
                Delta::Text(text) => self.content += text,
                Delta::Reasoning(text) => self.reasoning += text,
                Delta::Delimiter(_) => {}
            }
        }
        let offset = self.characters;
        self.characters += token.text.chars().count();
        if self.form.logprobs.is_some() {
            self.unsent.push((offset, token));
        }
    }

    /// All that has not been sent yet, if there is anything.
    pub fn take_unsent(&mut self, tokenizer: &Tokenizer) -> Option<Value> {
        let finish = self.ending.as_ref().map(|ending| ending.finish);
        let thought = std::mem::take(&mut self.reasoning);
        let content = std::mem::take(&mut self.content);
        if thought.is_empty() && content.is_empty() && self.unsent.is_empty() && finish.is_none() {
            return None;
        }

        let (name, mut said) = match self.form.kind {
            Kind::Text => ("text", json!(content)),
            Kind::Chat if !self.form.streams => ("message", json!({"role": "assistant", "content": content})),
            Kind::Chat => ("delta", if content.is_empty() { json!({}) } else { json!({"content": content}) }),
        };
        if !thought.is_empty() {
            said["reasoning_content"] = json!(thought);
        }
        let reason = finish.map(|finish| if finish == Finish::Stop { "stop" } else { "length" });
        let logprobs = self.form.logprobs.map(|count| self.logprobs(count, tokenizer));
        self.unsent.clear();
        Some(json!({"index": self.index, name: said, "logprobs": logprobs, "finish_reason": reason}))
    }

    fn logprobs(&self, count: usize, tokenizer: &Tokenizer) -> Value {
        let logprob = |alternative: &TokenLogprob| alternative.logprob.max(LEAST_LOGPROB);
        let own = |token: &Token| {
            token.logprobs.top.iter().find(|alternative| alternative.id == token.id).map_or(LEAST_LOGPROB, logprob)
        };
        let each =
            |describe: &dyn Fn(&Token) -> Value| Value::from_iter(self.unsent.iter().map(|(_, token)| describe(token)));
        if self.form.kind == Kind::Text {
            let pair = |alternative: &TokenLogprob| (alternative.text.clone(), logprob(alternative));
            return json!({
                "tokens": each(&|token| json!(token.text)),
                "token_logprobs": each(&|token| json!(own(token))),
                "top_logprobs": each(&|token| token.logprobs.top.iter().take(count).map(pair).collect()),
                "text_offset": Value::from_iter(self.unsent.iter().map(|(offset, _)| *offset)),
            });
        }
        let entry =
            |id, logprob: f32| json!({"token": tokenizer.label(id), "logprob": logprob, "bytes": tokenizer.bytes(id)});
        let content = each(&|token| {
            let mut drawn = entry(token.id, own(token));
            drawn["top_logprobs"] = token
                .logprobs
                .top
                .iter()
                .take(count)
                .map(|alternative| entry(alternative.id, logprob(alternative)))
                .collect();
            drawn
        });
        json!({"content": content})
    }
}
