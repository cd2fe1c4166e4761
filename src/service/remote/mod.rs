//! A client for remote engines that use OpenAI's chat API. The user's text is sent only to generate a reply.

mod answer;
mod content;
mod dialect;
mod endpoint;
mod fault;
mod http;
mod negotiation;
mod ollama;
mod request;
mod setting;
mod stream;

use std::time::Instant;

use answer::Answer;
use dialect::Dialect;
pub use endpoint::{Endpoint, RemoteId};
use fault::{Fault, Refusal};
use http::Lines;
use negotiation::{Accepted, negotiate};
use ollama::Ollama;
use request::{ChatRequest, RequestOption};
use serde_json::Value;
pub use setting::{Setting, Unavailable};

use super::{Event, Fit, Job, JobContext, ModelInfo, Outcome, RemoteInfo, ReplyRequest};
use crate::generate::{Finish, StopFilter};
use crate::hub::ModelDefaults;
use crate::service::context::in_view;
use crate::text::Message;
use crate::text::reply::ReplyFormat;

const MAX_MODELS: usize = 1000;
const MAX_NAME_BYTES: usize = 512;
/// A word takes at least a token, so a prompt with this many more words than tokens has been truncated.
const TRUNCATION_MARGIN_WORDS: usize = 100;

pub(super) struct Remote {
    endpoint: Endpoint,
    model: String,
    /// The ids of all the models that the endpoint lists.
    models: Vec<String>,
    dialect: Dialect,
    ollama: Option<Ollama>,
    /// The context length in tokens, or 0 while it is unknown.
    context: usize,
    can_think: bool,
    defaults: ModelDefaults,
    unavailable: Vec<Unavailable>,
    /// The unavailable settings that the user has been told of.
    warned_about: Vec<Unavailable>,
    /// Whether old turns were reported as dropped from the latest prompt.
    has_dropped: bool,
}

impl Remote {
    /// Asks for the list of models, and reports the chosen one as loaded.
    pub fn open(endpoint: &Endpoint, model: Option<&str>, job_context: &JobContext) -> Result<Self, Outcome> {
        let named = model.or(endpoint.model.as_deref());
        let list =
            match Lines::request(endpoint, endpoint.url("models"), None, &job_context.cancel).and_then(Lines::json) {
                Err(Fault::Refused(Refusal { status: 404 | 405, .. })) if named.is_some() => Value::Null,
                list => list.map_err(|fault| fault.outcome(endpoint))?,
            };
        let is_name = |id: &&str| (1..MAX_NAME_BYTES).contains(&id.len()) && !id.contains(char::is_control);
        let entries = list["data"].as_array().into_iter().flatten();
        let listed: Vec<_> = entries.filter_map(|entry| Some((entry["id"].as_str().filter(is_name)?, entry))).collect();
        let model = named.or(listed.first().map(|(id, _)| *id)).ok_or_else(|| Fault::NoModels.outcome(endpoint))?;
        let entry = listed.iter().find(|(id, _)| *id == model).or(listed.first()).map_or(&Value::Null, |it| it.1);
        let dialect = Dialect::of(entry);
        let ollama =
            if dialect == Dialect::Ollama { Ollama::connect(endpoint, model, &job_context.cancel) } else { None };
        let description = ollama.as_ref().and_then(|ollama| ollama.describe(&job_context.cancel)).unwrap_or_default();
        job_context.cancel.check().map_err(|_| Outcome::Stopped)?;
        let context = entry["max_model_len"].as_u64().or(entry["meta"]["n_ctx"].as_u64());
        let context = context.and_then(|tokens| u32::try_from(tokens).ok()).map(|tokens| tokens as usize);
        let remote = Self {
            endpoint: endpoint.clone(),
            model: model.into(),
            models: listed.iter().take(MAX_MODELS).map(|(id, _)| id.to_string()).collect(),
            dialect,
            ollama,
            context: context.or(description.context).unwrap_or(0),
            can_think: !description.cannot_think,
            defaults: description.defaults,
            unavailable: dialect.ignores().iter().map(|&setting| Unavailable { setting, value: None }).collect(),
            warned_about: Vec::new(),
            has_dropped: false,
        };
        job_context.report(Event::Loaded(remote.info()));
        Ok(remote)
    }

    fn name(&self) -> &str {
        self.model.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or(&self.model)
    }

    fn info(&self) -> ModelInfo {
        let has_switch = self.can_think && !self.unavailable.iter().any(|known| known.setting == Setting::Think);
        ModelInfo {
            id: self.endpoint.id(Some(&self.model)),
            name: self.name().into(),
            weights: "remote".into(),
            device: self.endpoint.host.clone(),
            context: self.context,
            context_limit: self.context,
            chats: true,
            thinks: has_switch.then_some(true),
            recommended: self.defaults.clone(),
            remote: Some(RemoteInfo {
                endpoint: self.endpoint.name.clone(),
                host: self.endpoint.host.clone(),
                models: self.models.clone(),
                unavailable: self.unavailable.clone(),
            }),
        }
    }

    fn reply(&mut self, request: &ReplyRequest, job_context: &JobContext) -> Result<Finish, Fault> {
        let start = Instant::now();
        let chat = ChatRequest::new(request, &self.model, self.dialect);
        let dropped =
            self.ollama.as_mut().and_then(|it| it.dropped(&chat.messages, request.think, &job_context.cancel));
        let dropped = dropped.unwrap_or(0);
        let left_out = chat.options.iter().filter(|option| self.lacks(option)).map(|option| option.setting).collect();
        let send = |body: &Value| Answer::request(&self.endpoint, body, request.sampling, &job_context.cancel);
        let Accepted { mut answer, refused } = negotiate(&chat, left_out, send)?;
        self.learn(&chat, &refused, job_context);
        if dropped > 0 || self.has_dropped {
            job_context.report(Event::Fitted(Fit { prompt_tokens: 0, dropped }));
        }
        self.has_dropped = dropped > 0;

        let (finish, reply_tokens) = relay(&mut answer, request, job_context, start)?;
        let counted = answer.stream.prompt_tokens;
        // The server stops writing when the connection closes.
        drop(answer);
        let view = in_view(&chat.messages, dropped);
        let counted =
            counted.or_else(|| self.ollama.as_ref()?.prompt_tokens(&view, request.think, &job_context.cancel));
        if let Some(prompt_tokens) = counted {
            job_context.report(Event::Fitted(Fit { prompt_tokens, dropped }));
            if let Some(warning) = self.truncation_warning(&view, prompt_tokens, reply_tokens) {
                job_context.report(Event::Warning(warning));
            }
        }
        Ok(finish)
    }

    fn lacks(&self, option: &RequestOption) -> bool {
        self.unavailable.iter().any(|known| known.covers(option.setting, option.value))
    }

    /// Records the settings that the server refused, and warns once about each one that the user wanted.
    fn learn(&mut self, chat: &ChatRequest, refused: &[Setting], job_context: &JobContext) {
        let before = self.info();
        let mut new_warnings = Vec::new();
        for option in &chat.options {
            let unavailable = Unavailable { setting: option.setting, value: option.value };
            if refused.contains(&option.setting) {
                self.unavailable.push(unavailable);
            }
            if option.is_wanted && self.lacks(option) && !self.warned_about.contains(&unavailable) {
                self.warned_about.push(unavailable);
                new_warnings.push(option.setting.name());
            }
        }
        if let Some(context) = self.ollama.as_ref().and_then(|ollama| ollama.context(&job_context.cancel)) {
            self.context = context;
        }
        if self.info() != before {
            job_context.report(Event::Updated(self.info()));
        }
        if !new_warnings.is_empty() {
            new_warnings.reverse();
            let host = &self.endpoint.host;
            let model = self.name();
            let settings = new_warnings.join(", ");
            job_context.report(Event::Warning(format!("these settings do not apply to {model} at {host}: {settings}")));
        }
    }

    /// A warning, if the token counts show that the server truncated `messages`.
    fn truncation_warning(&self, messages: &[Message], prompt_tokens: usize, reply_tokens: usize) -> Option<String> {
        let words: usize = messages.iter().map(|message| message.content().split_whitespace().count()).sum();
        if self.ollama.is_some() && self.context > 0 && prompt_tokens + reply_tokens > self.context {
            Some(format!(
                "the prompt and the reply outgrew Ollama's context of {} tokens, so it dropped their start; raise the \
                 model's num_ctx",
                self.context
            ))
        } else if prompt_tokens > 0 && words > prompt_tokens + TRUNCATION_MARGIN_WORDS {
            Some(format!(
                "the server counted only {prompt_tokens} tokens in {words} words, so it seems to have dropped some; \
                 raise its context"
            ))
        } else {
            None
        }
    }
}

/// Reports an answer's tokens, up to a stop string or the limit. Returns its ending, and how many tokens came.
fn relay(
    answer: &mut Answer,
    request: &ReplyRequest,
    job_context: &JobContext,
    start: Instant,
) -> Result<(Finish, usize), Fault> {
    let report = |filter: &mut StopFilter| {
        while let Some(token) = filter.pop() {
            job_context.report(Event::Token { token, elapsed: start.elapsed() });
        }
    };
    let mut filter = StopFilter::new(ReplyFormat::ThinkTags, &request.stop, "");
    let mut count = 0;
    let ending = loop {
        let token = match answer.next() {
            Ok(Some(_)) if count == request.max_tokens => break Ok(Finish::Length),
            Ok(Some(token)) => token,
            Ok(None) => break Ok(answer.stream.finish.unwrap_or(Finish::Stop)),
            Err(fault) => break Err(fault),
        };
        count += 1;
        if filter.push(token) {
            break Ok(Finish::Stop);
        }
        report(&mut filter);
    };
    let has_stopped = filter.close();
    report(&mut filter);
    Ok((if has_stopped { Finish::Stop } else { ending? }, count))
}

impl Remote {
    /// Replies run one at a time, since each may teach the next what the endpoint accepts.
    pub fn run(&mut self, job: Job, job_context: &JobContext) -> Outcome {
        match job {
            Job::Reply(request) if request.is_raw || !request.logit_bias.is_empty() => {
                Outcome::Refused("only a local model takes a raw prompt or a logit bias".into())
            }
            Job::Reply(request) if request.assistant_prefix.is_empty() => {
                self.reply(&request, job_context).map_or_else(|fault| fault.outcome(&self.endpoint), Outcome::Replied)
            }
            Job::Reply(_) => Outcome::Refused("an endpoint cannot go on from the middle of a reply".into()),
            // The conversation has changed, so the last report of dropped turns is out of date.
            Job::Measure { .. } if std::mem::take(&mut self.has_dropped) => {
                job_context.report(Event::Fitted(Fit::default()));
                Outcome::Done
            }
            // Counting tokens or prefilling would send the endpoint text that the user has not sent yet.
            _ => Outcome::Done,
        }
    }
}
