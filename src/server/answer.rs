//! A request's choices as one response, whole or as a stream of chunks. Each choice is one job of the service.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::choice::Choice;
use super::error::{ApiError, json_response};
use super::model::Model;
use super::request::{CompletionRequest, Form, Kind};
use super::routes::AppState;
use super::sink::ReplySink;
use crate::service::{Job, Prompt, ReplyRequest, Service};

/// A stream that waits for a slot, or for a long prompt, sends a comment this often.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub struct Answer {
    model: Arc<Model>,
    form: Form,
    id: String,
    created: i64,
    prompt_tokens: usize,
    /// Those of one prompt lie together.
    choices: Vec<Choice>,
    /// The index of the choice that advanced last.
    latest: usize,
    service: Arc<Service>,
    /// Each waits for the choice of this index to read their prompt, and then starts from its cache.
    held: Vec<(usize, Job, ReplySink)>,
}

impl Answer {
    /// Submits the first choice of each prompt.
    pub fn start(
        AppState { service, log, .. }: AppState,
        model: Arc<Model>,
        completion: &CompletionRequest,
        prompts: &[Arc<Prompt>],
        ticket: OwnedSemaphorePermit,
    ) -> Self {
        let form = completion.form;
        let common = model.reply_request(completion);
        let ticket = Arc::new(ticket);
        let mut choices = Vec::new();
        let mut held = Vec::new();
        for prompt in prompts {
            let first = choices.len();
            for number in 0..form.choices {
                let (events, receiver) = mpsc::channel(model.loaded.info.context + 1);
                choices.push(Choice::new(first + number, form, receiver));
                let seed = common.seed.wrapping_add(number as u64);
                let job = Job::Reply(ReplyRequest { tokenized: Some(prompt.clone()), seed, ..common.clone() });
                let sink = ReplySink::new(events, ticket.clone(), log.clone(), form.logprobs.is_some());
                if number == 0 {
                    service.submit(job, sink);
                } else {
                    held.push((first, job, sink));
                }
            }
        }
        let prefix = if form.kind == Kind::Chat { "chatcmpl" } else { "cmpl" };
        Self {
            id: format!("{prefix}-{:032x}", fastrand::u128(..)),
            created: jiff::Timestamp::now().as_second(),
            prompt_tokens: prompts.iter().map(|prompt| prompt.length()).sum(),
            model,
            form,
            choices,
            latest: 0,
            service,
            held,
        }
    }

    /// Dropping this future, or the response's body, tells the service that the client has left.
    pub async fn respond(mut self) -> Result<Response, ApiError> {
        if self.form.streams {
            return Ok(self.stream());
        }
        while !self.has_ended() {
            self.advance().await?;
        }
        let tokenizer = self.model.loaded.chat_tokenizer.tokenizer();
        let choices = self.choices.iter_mut().filter_map(|choice| choice.take_unsent(tokenizer)).collect();
        Ok(json_response(StatusCode::OK, &self.envelope(choices, Some(self.usage()))))
    }

    fn stream(self) -> Response {
        let role = |choice: &Choice| {
            let delta = json!({"role": "assistant", "content": ""});
            self.chunk(json!({"index": choice.index, "delta": delta, "finish_reason": null}))
        };
        let first = if self.form.kind == Kind::Chat { self.choices.iter().map(role).collect() } else { Vec::new() };
        let rest = stream::unfold(Some(self), |answer| async {
            let mut answer = answer?;
            Some(match answer.next_chunk().await {
                Err(error) => (vec![event(&error.body())], None),
                Ok(chunk) if answer.has_ended() => ([chunk].into_iter().chain(answer.last_events()).collect(), None),
                Ok(chunk) => (vec![chunk], Some(answer)),
            })
        });
        let events = stream::iter(first).chain(rest.flat_map(stream::iter)).map(Ok::<Event, Infallible>);
        Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE).text("waiting")).into_response()
    }

    async fn next_chunk(&mut self) -> Result<Event, ApiError> {
        loop {
            self.advance().await?;
            if let Some(choice) = self.choices[self.latest].take_unsent(self.model.loaded.chat_tokenizer.tokenizer()) {
                return Ok(self.chunk(choice));
            }
        }
    }

    fn last_events(&self) -> impl Iterator<Item = Event> {
        let usage = self.form.streams_usage.then(|| event(&self.envelope(Vec::new(), Some(self.usage()))));
        usage.into_iter().chain([Event::default().data("[DONE]")])
    }

    fn has_ended(&self) -> bool {
        self.choices.iter().all(|choice| choice.ending.is_some())
    }

    /// Waits until one choice has advanced. They take turns, or the service would give one up as not being read.
    async fn advance(&mut self) -> Result<(), ApiError> {
        let count = self.choices.len();
        self.latest = poll_fn(|context| {
            for index in (1..=count).map(|step| (self.latest + step) % count) {
                if let Poll::Ready(outcome) =
                    self.choices[index].poll_advance(context, &self.model.loaded.chat_tokenizer)
                {
                    return Poll::Ready(outcome.map(|()| index));
                }
            }
            Poll::Pending
        })
        .await?;
        for (_, job, sink) in self.held.extract_if(.., |(first, ..)| *first == self.latest) {
            self.service.submit(job, sink);
        }
        Ok(())
    }

    /// As OpenAI counts it: each prompt once, and the tokens of every choice.
    fn usage(&self) -> Value {
        let tokens: usize = self.choices.iter().map(|choice| choice.tokens).sum();
        let firsts = self.choices.iter().step_by(self.form.choices);
        let cached: usize = firsts.filter_map(|choice| choice.ending.as_ref()).map(|ending| ending.cached).sum();
        json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": tokens,
            "total_tokens": self.prompt_tokens + tokens,
            "prompt_tokens_details": {"cached_tokens": cached},
        })
    }

    fn chunk(&self, choice: Value) -> Event {
        event(&self.envelope(vec![choice], None))
    }

    fn envelope(&self, choices: Vec<Value>, usage: Option<Value>) -> Value {
        let object = match self.form.kind {
            Kind::Chat if self.form.streams => "chat.completion.chunk",
            Kind::Chat => "chat.completion",
            Kind::Text => "text_completion",
        };
        let Self { id, created, .. } = self;
        let model = &self.model.name;
        json!({"id": id, "object": object, "created": created, "model": model, "choices": choices, "usage": usage})
    }
}

fn event(data: &Value) -> Event {
    Event::default().data(data.to_string())
}
