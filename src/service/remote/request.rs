//! The body of a chat request. docs/remote.md lists its fields.

use serde_json::{Value, json};

use super::dialect::Dialect;
use super::setting::Setting;
use crate::service::ReplyRequest;
use crate::service::context::in_view;
use crate::text::{Message, Role};

const TOP_LOGPROBS: usize = 10;

/// A request, from which any setting can be left out.
pub struct ChatRequest {
    model: String,
    pub messages: Vec<Message>,
    /// In the order of [`Setting`].
    pub options: Vec<RequestOption>,
}

/// The fields that carry one setting.
pub struct RequestOption {
    pub setting: Setting,
    /// For a number that the user can change. A server that refuses one value may take another.
    pub value: Option<f32>,
    /// Whether to warn the user if it is left out.
    pub is_wanted: bool,
    fields: Value,
}

impl RequestOption {
    fn new(setting: Setting, fields: Value) -> Self {
        Self { setting, value: None, is_wanted: false, fields }
    }

    fn wanted(setting: Setting, fields: Value) -> Self {
        Self { is_wanted: true, ..Self::new(setting, fields) }
    }

    /// A sampling parameter, which has no effect while its value equals `off`.
    fn parameter(setting: Setting, fields: Value, value: f32, off: f32) -> Self {
        Self { setting, value: Some(value), is_wanted: value != off, fields }
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.fields.get(name).is_some()
    }
}

impl ChatRequest {
    pub fn new(request: &ReplyRequest, model: &str, dialect: Dialect) -> Self {
        // Servers store the seed as a signed 64-bit integer.
        let seed = request.seed & i64::MAX.cast_unsigned();
        let limit = |setting, field: &str| RequestOption {
            value: Some(request.max_tokens as f32),
            ..RequestOption::new(setting, json!({field: request.max_tokens}))
        };
        let mut options = vec![
            RequestOption::new(Setting::Stream, json!({"stream": true})),
            RequestOption::new(Setting::Logprobs, json!({"logprobs": true, "top_logprobs": TOP_LOGPROBS})),
            RequestOption::wanted(Setting::Seed, json!({"seed": seed})),
            usage(request, dialect),
            limit(Setting::MaxTokens, "max_tokens"),
            limit(Setting::MaxCompletionTokens, "max_completion_tokens"),
        ];
        options.extend(sampling_options(request, dialect));
        options.extend(thinking_switch(request, dialect));
        // Other servers would also match stop strings in the reasoning. We look for the stop strings ourselves in any
        // case.
        if dialect == Dialect::Llamatty && !request.stop.is_empty() {
            options.push(RequestOption::new(Setting::Stop, json!({"stop": request.stop})));
        }
        options.sort_by_key(|option| option.setting);
        Self { model: model.into(), messages: request.messages.iter().map(without_thinking).collect(), options }
    }

    /// The options that go in a request without those `left_out`.
    pub fn sent<'a>(&'a self, left_out: &'a [Setting]) -> impl Iterator<Item = &'a RequestOption> {
        self.options.iter().filter(|option| match option.setting {
            setting if left_out.contains(&setting) => false,
            // Fewer servers know the newer name, so it only stands in for the older.
            Setting::MaxCompletionTokens => left_out.contains(&Setting::MaxTokens),
            Setting::Usage => !left_out.contains(&Setting::Stream),
            _ => true,
        })
    }

    pub fn body(&self, left_out: &[Setting]) -> Value {
        let mut body = json!({"model": self.model, "messages": in_view(&self.messages, 0)});
        for (name, value) in self.sent(left_out).filter_map(|option| option.fields.as_object()).flatten() {
            body[name] = value.clone();
        }
        body
    }
}

/// Usage normally comes in a stream's last chunk. A stop string closes the stream before that, so with stop strings we
/// ask for usage in every chunk.
fn usage(request: &ReplyRequest, dialect: Dialect) -> RequestOption {
    let mut fields = json!({"stream_options": {"include_usage": true}});
    match dialect {
        _ if request.stop.is_empty() => {}
        Dialect::Vllm => fields["stream_options"]["continuous_usage_stats"] = true.into(),
        Dialect::LlamaCpp => fields["timings_per_token"] = true.into(),
        _ => {}
    }
    RequestOption::new(Setting::Usage, fields)
}

fn sampling_options(request: &ReplyRequest, dialect: Dialect) -> Vec<RequestOption> {
    let sampling = request.sampling;
    let parameter = |setting, field: &str, value, off| {
        RequestOption::parameter(setting, json!({field: decimal(value)}), value, off)
    };
    let top_k = match (sampling.top_k, dialect) {
        (0, Dialect::Vllm | Dialect::Llamatty) => json!(-1),
        (top_k, _) => json!(top_k),
    };
    let repeat_field = if dialect == Dialect::LlamaCpp { "repeat_penalty" } else { "repetition_penalty" };
    let mut options = vec![
        RequestOption::parameter(Setting::TopK, json!({"top_k": top_k}), sampling.top_k as f32, 0.0),
        parameter(Setting::MinP, "min_p", sampling.min_p, 0.0),
        parameter(Setting::RepeatPenalty, repeat_field, sampling.repeat_penalty, 1.0),
        parameter(Setting::PresencePenalty, "presence_penalty", sampling.presence_penalty, 0.0),
        parameter(Setting::FrequencyPenalty, "frequency_penalty", sampling.frequency_penalty, 0.0),
    ];
    // A known server is sent even the parameters that are off, or it would use its own defaults. An unknown server
    // might refuse them.
    options.retain(|option| option.is_wanted || dialect != Dialect::Other);
    options.push(parameter(Setting::Temperature, "temperature", sampling.temperature, 1.0));
    // vLLM and SGLang refuse 0.
    let top_p = json!({"top_p": decimal(sampling.top_p.max(1e-6))});
    options.push(RequestOption::parameter(Setting::TopP, top_p, sampling.top_p, 1.0));
    options
}

fn thinking_switch(request: &ReplyRequest, dialect: Dialect) -> Option<RequestOption> {
    let fields = match (dialect, request.think?) {
        // In Ollama, a model that can think does so unless it is told not to.
        (Dialect::Ollama, true) => return None,
        (Dialect::Ollama, false) => json!({"reasoning_effort": "none"}),
        (_, think) => json!({"chat_template_kwargs": {"enable_thinking": think}}),
    };
    Some(RequestOption::wanted(Setting::Think, fields))
}

/// 0.7, and not the 0.699999988 that widening gives.
fn decimal(number: f32) -> Value {
    number.to_string().parse::<f64>().ok().into()
}

/// Servers expect earlier replies without their reasoning.
fn without_thinking(message: &Message) -> Message {
    match message.role {
        Role::Assistant => Message::new(message.role, message.text()),
        _ => message.clone(),
    }
}
