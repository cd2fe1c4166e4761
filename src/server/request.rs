//! What a client asks for. A field that would change the reply is honoured or refused, never passed over.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use crate::generate::{Sampling, SamplingOverrides};
use crate::text::reply::think_tags;
use crate::text::{Message, Role, TokenId};

const MAX_TOP_LOGPROBS: usize = 10;
/// Over all of a request's prompts. LangChain sends them in batches of 20.
const MAX_CHOICES: usize = 32;
const MAX_LOGIT_BIAS: f32 = 100.0;
const MAX_STOPS: usize = 32;
const MAX_STOP_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Chat,
    Text,
}

pub enum Input {
    Chat {
        messages: Vec<Message>,
        /// The text of a last message from the assistant, which the reply continues. It is not among `messages`.
        assistant_prefix: String,
        think: Option<bool>,
    },
    Text(String),
}

pub struct CompletionRequest {
    pub model: Option<String>,
    /// There is at least one.
    pub inputs: Vec<Input>,
    pub logit_bias: Vec<(TokenId, f32)>,
    pub sampling: SamplingOverrides,
    pub seed: Option<u64>,
    pub max_tokens: Option<usize>,
    pub stop: Option<Vec<String>>,
    pub form: Form,
}

/// How the reply is to be sent.
#[derive(Clone, Copy)]
pub struct Form {
    pub kind: Kind,
    /// For each input.
    pub choices: usize,
    pub streams: bool,
    pub streams_usage: bool,
    /// With this many of the likeliest tokens.
    pub logprobs: Option<usize>,
}

impl CompletionRequest {
    pub fn parse(kind: Kind, body: &[u8]) -> Result<Self, ApiError> {
        let fields = serde_json::from_slice(body);
        let mut fields =
            Fields(fields.map_err(|error| ApiError::invalid(format!("the body is no JSON object: {error}")))?);
        if let Some((name, _)) = fields.0.iter().find(|(name, value)| !is_harmless(name, value)) {
            return Err(ApiError::unsupported(name));
        }
        let inputs = match kind {
            Kind::Chat => vec![fields.chat()?],
            Kind::Text => fields.prompts()?,
        };
        let stream_options: Map<_, _> = fields.take("stream_options")?.unwrap_or_default();
        let form = Form {
            kind,
            choices: fields.choices(inputs.len())?,
            streams: fields.take("stream")?.unwrap_or(false),
            streams_usage: Fields(stream_options).take("include_usage")?.unwrap_or(false),
            logprobs: fields.logprobs(kind)?,
        };
        let max_tokens = fields.limit("max_completion_tokens")?.or(fields.limit("max_tokens")?);
        let model = fields.0.get("model").and_then(Value::as_str).map(String::from);
        Ok(Self {
            model,
            inputs,
            logit_bias: fields.logit_bias()?,
            sampling: fields.sampling()?,
            seed: fields.seed()?,
            max_tokens,
            stop: fields.stop()?,
            form,
        })
    }
}

/// False for a field that we lack, unless its value asks for nothing.
fn is_harmless(name: &str, value: &Value) -> bool {
    let is_empty = is_empty(value);
    value.is_null()
        || match name {
            "typical_p" => value.as_f64() == Some(1.0),
            "min_tokens" | "mirostat" => value.as_f64() == Some(0.0),
            "tool_choice" | "function_call" => value == "none" || value == "auto",
            "response_format" => is_empty || value["type"] == "text",
            "modalities" => *value == json!(["text"]),
            "tools" | "functions" | "echo" | "suffix" | "audio" | "grammar" | "json_schema" | "structured_outputs"
            | "ignore_eos" | "stop_token_ids" | "chat_template" => is_empty,
            "web_search_options" => false,
            _ => is_empty || !name.starts_with("guided_"),
        }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || [json!([]), json!({}), json!(""), json!(false)].contains(value)
}

struct Fields(Map<String, Value>);

impl Fields {
    /// `null` counts as absent.
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .map_err(|error| ApiError::field(name, format!("is not valid: {error}")))
    }

    /// As [`Self::take`], for a field that clients switch off with any empty value.
    fn take_unless_empty<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        if self.0.get(name).is_none_or(is_empty) { Ok(None) } else { self.take(name) }
    }

    /// Clients whose sliders hold floats write 40 as `40.0`.
    fn whole_number(&mut self, name: &str) -> Result<Option<isize>, ApiError> {
        match self.take::<f64>(name)? {
            Some(number) if number.fract() != 0.0 => Err(ApiError::field(name, "must be a whole number")),
            number => Ok(number.map(|number| number as isize)),
        }
    }

    /// A string, or a list of them.
    fn texts(&mut self, name: &str) -> Result<Option<Vec<String>>, ApiError> {
        if self.0.get(name).is_some_and(Value::is_string) {
            return Ok(self.take(name)?.map(|text| vec![text]));
        }
        self.take(name)
    }

    fn prompts(&mut self) -> Result<Vec<Input>, ApiError> {
        match self.texts("prompt") {
            Ok(Some(texts)) if (1..=MAX_CHOICES).contains(&texts.len()) => {
                Ok(texts.into_iter().map(Input::Text).collect())
            }
            _ => Err(ApiError::field("prompt", format!("must be a string, or a list of 1 to {MAX_CHOICES} strings"))),
        }
    }

    fn chat(&mut self) -> Result<Input, ApiError> {
        let values: Vec<Value> = self.take("messages")?.unwrap_or_default();
        let Some(last) = values.last() else {
            return Err(ApiError::field("messages", "must hold at least one message"));
        };
        let messages = values.iter().enumerate().map(|(index, value)| message(&format!("messages[{index}]"), value));
        let mut messages = messages.collect::<Result<Vec<_>, _>>()?;
        let continues = self.continues(last["role"] == "assistant")?;
        let assistant_prefix = match messages.pop_if(|_| continues) {
            Some(message) => {
                think_tags::unfinished(last["reasoning_content"].as_str().unwrap_or_default(), &message.content())
            }
            None => String::new(),
        };
        Ok(Input::Chat { messages, assistant_prefix, think: self.think()? })
    }

    /// Whether the reply continues the last message. As in llama-server, the assistant's needs neither of vLLM's switches.
    fn continues(&mut self, is_assistants: bool) -> Result<bool, ApiError> {
        const CONTINUE: &str = "continue_final_message";
        const NEW_TURN: &str = "add_generation_prompt";
        let only_assistants =
            |name| Err(ApiError::field(name, "asks to continue the last message, which must be the assistant's"));
        match (self.take(CONTINUE)?, self.take(NEW_TURN)?) {
            (Some(true), Some(true)) => Err(ApiError::field(CONTINUE, format!("and `{NEW_TURN}` cannot both be true"))),
            (Some(false), Some(false)) => {
                Err(ApiError::field(CONTINUE, format!("and `{NEW_TURN}` cannot both be false")))
            }
            (Some(false), _) | (_, Some(true)) => Ok(false),
            (Some(true), _) if !is_assistants => only_assistants(CONTINUE),
            (_, Some(false)) if !is_assistants => only_assistants(NEW_TURN),
            _ => Ok(is_assistants),
        }
    }

    /// Templates have a switch and no levels, so any effort but `none` turns thinking on.
    fn think(&mut self) -> Result<Option<bool>, ApiError> {
        let effort: Option<String> = self.take_unless_empty("reasoning_effort")?;
        let mut arguments = Fields(self.take("chat_template_kwargs")?.unwrap_or_default());
        let think = arguments.take("enable_thinking")?.or(effort.map(|effort| effort != "none"));
        let other = arguments.0.keys().next();
        other.map_or(Ok(think), |name| Err(ApiError::unsupported(&format!("chat_template_kwargs.{name}"))))
    }

    fn choices(&mut self, prompts: usize) -> Result<usize, ApiError> {
        let choices = self.whole_number("n")?.unwrap_or(1);
        if !(1..=(MAX_CHOICES / prompts).cast_signed()).contains(&choices) {
            return Err(ApiError::field(
                "n",
                format!("must be at least 1, and ask for {MAX_CHOICES} choices at most in all"),
            ));
        }
        // Up to `n`, it leaves nothing to choose from.
        if self.whole_number("best_of")? > Some(choices) {
            return Err(ApiError::unsupported("best_of"));
        }
        Ok(choices.cast_unsigned())
    }

    fn logit_bias(&mut self) -> Result<Vec<(TokenId, f32)>, ApiError> {
        let biases: Map<_, _> = self.take_unless_empty("logit_bias")?.unwrap_or_default();
        let entry = |(id, bias): (&String, &Value)| {
            let bias = bias.as_f64().map(|bias| bias as f32).filter(|bias| bias.abs() <= MAX_LOGIT_BIAS);
            id.parse().ok().zip(bias)
        };
        biases.iter().map(entry).collect::<Option<_>>().ok_or_else(|| {
            ApiError::field(
                "logit_bias",
                format!("must map token ids to numbers from -{MAX_LOGIT_BIAS} to {MAX_LOGIT_BIAS}"),
            )
        })
    }

    fn sampling(&mut self) -> Result<SamplingOverrides, ApiError> {
        let sampling = SamplingOverrides {
            temperature: self.take("temperature")?,
            top_p: self.take("top_p")?,
            // To vLLM, -1 means off.
            top_k: self.whole_number("top_k")?.map(|k| k.try_into().unwrap_or(0)),
            min_p: self.take("min_p")?,
            repeat_penalty: self.take("repeat_penalty")?.or(self.take("repetition_penalty")?),
            presence_penalty: self.take("presence_penalty")?,
            frequency_penalty: self.take("frequency_penalty")?,
        };
        match sampling.over(Sampling::default()).validate() {
            Ok(()) => Ok(sampling),
            Err(error) => Err(ApiError::invalid(&error).about(&error.setting.replace('-', "_"))),
        }
    }

    /// To llama-server, -1 means a fresh one.
    fn seed(&mut self) -> Result<Option<u64>, ApiError> {
        match self.0.get("seed").and_then(Value::as_i64) {
            Some(-1) => Ok(None),
            Some(seed) => Ok(Some(seed.cast_unsigned())),
            None => self.take("seed"),
        }
    }

    fn limit(&mut self, name: &str) -> Result<Option<usize>, ApiError> {
        match self.whole_number(name)? {
            None | Some(-1) => Ok(None),
            Some(limit @ 1..) => Ok(Some(limit.cast_unsigned())),
            Some(_) => Err(ApiError::field(name, "must be at least 1")),
        }
    }

    fn stop(&mut self) -> Result<Option<Vec<String>>, ApiError> {
        match self.texts("stop")? {
            Some(stops) if stops.len() > MAX_STOPS || stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) => {
                Err(ApiError::field("stop", format!("may hold {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes at most")))
            }
            stops => Ok(stops),
        }
    }

    fn logprobs(&mut self, kind: Kind) -> Result<Option<usize>, ApiError> {
        let name = if kind == Kind::Chat { "top_logprobs" } else { "logprobs" };
        let count = self.take_unless_empty::<usize>(name)?;
        if count > Some(MAX_TOP_LOGPROBS) {
            return Err(ApiError::field(name, format!("may be {MAX_TOP_LOGPROBS} at most")));
        }
        if kind == Kind::Text {
            return Ok(count);
        }
        match self.take("logprobs")? {
            Some(true) => Ok(count.or(Some(0))),
            _ if count > Some(0) => Err(ApiError::field(name, "needs `logprobs` to be true")),
            _ => Ok(None),
        }
    }
}

fn message(path: &str, message: &Value) -> Result<Message, ApiError> {
    let role = match message["role"].as_str() {
        Some("system" | "developer") => Role::System,
        Some("user") => Role::User,
        Some("assistant") => Role::Assistant,
        _ => return Err(ApiError::field(&format!("{path}.role"), "must be system, developer, user or assistant")),
    };
    let is_given = |name: &&str| !message[name].is_null() && message[name] != json!([]);
    if let Some(name) = ["tool_calls", "function_call", "audio"].into_iter().find(is_given) {
        return Err(ApiError::unsupported(&format!("{path}.{name}")));
    }
    let path = format!("{path}.content");
    let text_of = |part: &Value| match (part["type"].as_str(), part["text"].as_str()) {
        (Some("text"), Some(text)) => Ok(text.to_owned()),
        _ => Err(ApiError::field(&path, format!("has a part of type {} with no text; send only text", part["type"]))),
    };
    let content = match &message["content"] {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text_of).collect::<Result<Vec<_>, _>>()?.join("\n"),
        Value::Null if role == Role::Assistant => String::new(),
        _ => return Err(ApiError::field(&path, "must be a string, or a list of text parts")),
    };
    Ok(if role == Role::Assistant { Message::parse(role, &content) } else { Message::new(role, content) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NAMES: &str = "messages|prompt|role|content|type|text|stop|seed|max_tokens|top_k|top_p|logprobs|top_logprobs|\
                         stream|stream_options|chat_template_kwargs|response_format|n|best_of|logit_bias|7|continue_final_message|\
                         add_generation_prompt|reasoning_effort|model";

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            "user|text|".prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 16, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((NAMES, inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_value_in_any_field_is_sound_or_refused_with_a_name(name in NAMES, value in values(), chats: bool) {
            let mut body = json!({"messages": [{"role": "user", "content": "?"}], "prompt": "?"});
            body[name] = value;
            match CompletionRequest::parse(if chats { Kind::Chat } else { Kind::Text }, body.to_string().as_bytes()) {
                Ok(completion) => {
                    prop_assert!(completion.max_tokens != Some(0) && completion.form.logprobs <= Some(MAX_TOP_LOGPROBS));
                    prop_assert!((1..=MAX_CHOICES).contains(&(completion.inputs.len() * completion.form.choices)));
                }
                Err(error) => prop_assert!(error.body()["error"]["param"].is_string()),
            }
        }
    }
}
