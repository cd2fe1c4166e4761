//! What a client asks for. A field that would change the reply is honoured or refused, never passed over.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use crate::generate::{Sampling, SamplingOverrides};
use crate::text::{Message, Role};

const MAX_TOP_LOGPROBS: usize = 10;
const MAX_STOPS: usize = 32;
const MAX_STOP_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Chat,
    Text,
}

pub enum Input {
    /// There is at least one message.
    Chat {
        messages: Vec<Message>,
        think: Option<bool>,
    },
    Text(String),
}

pub struct Wish {
    pub input: Input,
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
    pub streams: bool,
    pub streams_usage: bool,
    /// With this many of the likeliest tokens.
    pub logprobs: Option<usize>,
}

impl Wish {
    pub fn parse(kind: Kind, body: &[u8]) -> Result<Self, ApiError> {
        let fields = serde_json::from_slice(body);
        let mut fields =
            Fields(fields.map_err(|error| ApiError::invalid(format!("the body is no JSON object: {error}")))?);
        if let Some((name, _)) = fields.0.iter().find(|(name, value)| !is_harmless(name, value)) {
            return Err(ApiError::unsupported(name));
        }
        let input = match kind {
            Kind::Chat => Input::Chat { messages: fields.messages()?, think: fields.think()? },
            Kind::Text => match fields.texts("prompt")?.map(<[String; 1]>::try_from) {
                Some(Ok([text])) => Input::Text(text),
                _ => return Err(ApiError::field("prompt", "must be one string; send a request for each prompt")),
            },
        };
        let stream_options: Map<_, _> = fields.take("stream_options")?.unwrap_or_default();
        let form = Form {
            kind,
            streams: fields.take("stream")?.unwrap_or(false),
            streams_usage: Fields(stream_options).take("include_usage")?.unwrap_or(false),
            logprobs: fields.logprobs(kind)?,
        };
        let max_tokens = fields.limit("max_completion_tokens")?.or(fields.limit("max_tokens")?);
        Ok(Self { input, sampling: fields.sampling()?, seed: fields.seed()?, max_tokens, stop: fields.stop()?, form })
    }
}

/// False for a field that we lack, unless its value asks for nothing.
fn is_harmless(name: &str, value: &Value) -> bool {
    let is_empty = [json!([]), json!({}), json!(""), json!(false)].contains(value);
    value.is_null()
        || match name {
            "n" | "best_of" | "typical_p" => value.as_f64() == Some(1.0),
            "min_tokens" | "mirostat" => value.as_f64() == Some(0.0),
            "tool_choice" | "function_call" => value == "none" || value == "auto",
            "response_format" => is_empty || value["type"] == "text",
            "modalities" => *value == json!(["text"]),
            "add_generation_prompt" => value == true,
            "tools"
            | "functions"
            | "logit_bias"
            | "echo"
            | "suffix"
            | "audio"
            | "store"
            | "reasoning_effort"
            | "grammar"
            | "json_schema"
            | "structured_outputs"
            | "ignore_eos"
            | "stop_token_ids"
            | "chat_template"
            | "continue_final_message" => is_empty,
            "web_search_options" => false,
            _ => is_empty || !name.starts_with("guided_"),
        }
}

struct Fields(Map<String, Value>);

impl Fields {
    /// `null` counts as absent.
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .map_err(|error| ApiError::field(name, format!("is not valid: {error}")))
    }

    /// A string, or a list of them.
    fn texts(&mut self, name: &str) -> Result<Option<Vec<String>>, ApiError> {
        if self.0.get(name).is_some_and(Value::is_string) {
            return Ok(self.take(name)?.map(|text| vec![text]));
        }
        self.take(name)
    }

    fn messages(&mut self) -> Result<Vec<Message>, ApiError> {
        let messages: Vec<Value> = self.take("messages")?.unwrap_or_default();
        if messages.is_empty() {
            return Err(ApiError::field("messages", "must hold at least one message"));
        }
        messages.iter().enumerate().map(|(index, value)| message(&format!("messages[{index}]"), value)).collect()
    }

    fn think(&mut self) -> Result<Option<bool>, ApiError> {
        let mut arguments = Fields(self.take("chat_template_kwargs")?.unwrap_or_default());
        let think = arguments.take("enable_thinking")?;
        let other = arguments.0.keys().next();
        other.map_or(Ok(think), |name| Err(ApiError::unsupported(&format!("chat_template_kwargs.{name}"))))
    }

    fn sampling(&mut self) -> Result<SamplingOverrides, ApiError> {
        let sampling = SamplingOverrides {
            temperature: self.take("temperature")?,
            top_p: self.take("top_p")?,
            // To vLLM, -1 means off.
            top_k: self.take::<isize>("top_k")?.map(|k| k.try_into().unwrap_or(0)),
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
        match self.take::<isize>(name)? {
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
        let count = self.take::<usize>(name)?;
        if count > Some(MAX_TOP_LOGPROBS) {
            return Err(ApiError::field(name, format!("may be {MAX_TOP_LOGPROBS} at most")));
        }
        match (kind, self.take("logprobs")?) {
            (Kind::Text, _) => Ok(count),
            (Kind::Chat, Some(true)) => Ok(count.or(Some(0))),
            (Kind::Chat, _) if count > Some(0) => Err(ApiError::field(name, "needs `logprobs` to be true")),
            (Kind::Chat, _) => Ok(None),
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
    Ok(Message::new(role, content))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NAMES: &str = "messages|prompt|role|content|type|text|stop|seed|max_tokens|top_k|top_p|logprobs|top_logprobs|\
                         stream|stream_options|chat_template_kwargs|response_format|n";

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
            match Wish::parse(if chats { Kind::Chat } else { Kind::Text }, body.to_string().as_bytes()) {
                Ok(wish) => prop_assert!(wish.max_tokens != Some(0) && wish.form.logprobs <= Some(MAX_TOP_LOGPROBS)),
                Err(error) => prop_assert!(error.body()["error"]["param"].is_string()),
            }
        }
    }
}
