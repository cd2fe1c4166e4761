//! What only Ollama's native API reports: a model's defaults, its context, and the turns that it drops.
//!
//! A proxy may forward only `/v1`, so a reply must work even if every request here fails.

use serde_json::{Map, Value, json};

use super::Endpoint;
use super::http::Lines;
use crate::generate::SamplingOverrides;
use crate::hub::{ModelDefaults, Modelfile};
use crate::service::context::in_view;
use crate::task::Cancel;
use crate::text::{Message, Role};

pub struct Ollama {
    endpoint: Endpoint,
    model: String,
    /// False once the server has ignored `_debug_render_only`, which asks for the rendered prompt instead of a reply.
    renders: bool,
}

/// What Ollama says of one of its models.
#[derive(Default)]
pub struct Description {
    pub defaults: ModelDefaults,
    pub context: Option<usize>,
    pub cannot_think: bool,
}

impl Ollama {
    /// `None` if the native API is unreachable.
    pub fn connect(endpoint: &Endpoint, model: &str, cancel: &Cancel) -> Option<Self> {
        let ollama = Self { endpoint: endpoint.clone(), model: model.into(), renders: true };
        ollama.call("ps", None, cancel)?.get("models")?;
        Some(ollama)
    }

    fn call(&self, path: &str, body: Option<&Value>, cancel: &Cancel) -> Option<Value> {
        let url = self.endpoint.ollama_url(path)?;
        Lines::request(&self.endpoint, url, body, cancel).and_then(Lines::json).ok()
    }

    pub fn describe(&self, cancel: &Cancel) -> Option<Description> {
        let shown = self.call("show", Some(&json!({"model": self.model})), cancel)?;
        let modelfile = Modelfile::from_parameters(&parameters(shown["parameters"].as_str().unwrap_or_default()));
        // A request overrides only these. Ollama applies the rest of the Modelfile itself.
        let own = modelfile.defaults;
        let sampling = SamplingOverrides { top_k: None, min_p: None, repeat_penalty: None, ..own.sampling };
        Some(Description {
            defaults: ModelDefaults { seed: own.seed, max_tokens: own.max_tokens, ..sampling.into() },
            context: modelfile.context,
            cannot_think: shown["capabilities"].as_array().is_some_and(|all| !all.contains(&json!("thinking"))),
        })
    }

    /// The model's context length, if the model is loaded.
    pub fn context(&self, cancel: &Cancel) -> Option<usize> {
        let running = self.call("ps", None, cancel)?;
        let is_ours = |name: &str| {
            name.eq_ignore_ascii_case(&self.model) || name.eq_ignore_ascii_case(&format!("{}:latest", self.model))
        };
        let entry = running["models"].as_array()?.iter().find(|entry| entry["name"].as_str().is_some_and(is_ours))?;
        serde_json::from_value(entry["context_length"].clone()).ok().filter(|&context| context > 0)
    }

    /// How many of the oldest messages, the system prompt aside, Ollama leaves out of the prompt.
    ///
    /// Removing those messages leaves the rendered prompt unchanged, so a binary search finds their number.
    pub fn dropped(&mut self, messages: &[Message], think: Option<bool>, cancel: &Cancel) -> Option<usize> {
        let turns = messages.iter().skip_while(|message| message.role == Role::System).count();
        if turns < 2 || !self.renders {
            return None;
        }
        let render = |dropped: usize| {
            let mut body = self.trial(&in_view(messages, dropped), think);
            body["_debug_render_only"] = true.into();
            Some(self.call("chat", Some(&body), cancel)?["_debug_info"]["rendered_template"].take())
        };
        let prompt = render(0)?;
        if !prompt.is_string() {
            self.renders = false;
            return None;
        }
        // Most conversations fit, and one more request shows that.
        if render(1)? != prompt {
            return Some(0);
        }
        let more: Vec<_> = (2..turns).collect();
        Some(1 + more.partition_point(|&dropped| render(dropped).as_ref() == Some(&prompt)))
    }

    /// Counts the prompt's tokens after a stream was closed before its usage arrived. This is cheap, because Ollama
    /// still has the prompt in its KV cache.
    pub fn prompt_tokens(&self, messages: &[Message], think: Option<bool>, cancel: &Cancel) -> Option<usize> {
        let mut answer = self.call("chat", Some(&self.trial(messages, think)), cancel)?;
        serde_json::from_value::<u32>(answer["prompt_eval_count"].take()).ok().map(|count| count as usize)
    }

    /// A request with the prompt of the real one, and a reply of one token.
    fn trial(&self, messages: &[Message], think: Option<bool>) -> Value {
        json!({
            "model": self.model,
            "messages": messages,
            "think": think.filter(|think| !think),
            "stream": false,
            "options": {"num_predict": 1},
        })
    }
}

/// The numbers among the lines of `NAME VALUE` that `/api/show` gives.
fn parameters(lines: &str) -> Map<String, Value> {
    let parameter = |line: &str| {
        let (name, value) = line.split_once(' ')?;
        let number: f64 = value.trim().parse().ok()?;
        // Go writes large whole numbers with an exponent.
        let value = if number.fract() == 0.0 { json!(number as i64) } else { json!(number) };
        Some((name.into(), value))
    };
    lines.lines().filter_map(parameter).collect()
}
