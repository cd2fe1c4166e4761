//! What the `SYSTEM`, `PARAMETER` and `MESSAGE` lines of an Ollama model's Modelfile say.

use serde_json::{Map, Value};

use crate::generate::{Sampling, SamplingOverrides};
use crate::hub::{ModelDefaults, ModelName, catalog};
use crate::model::ChatTokenizer;
use crate::text::{Message, printable};

/// These only control how Ollama uses the machine and its context, so they are ignored without a
/// warning.
const RUNNER_PARAMETERS: [&str; 11] = [
    "f16_kv",
    "low_vram",
    "main_gpu",
    "num_batch",
    "num_gpu",
    "num_gqa",
    "num_keep",
    "num_thread",
    "numa",
    "use_mlock",
    "use_mmap",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Modelfile {
    pub defaults: ModelDefaults,
    pub context: Option<usize>,
    /// Turns that come before every conversation.
    pub examples: Vec<Message>,
    /// The parameters that have no counterpart here, or a value out of its range.
    unapplied: Vec<String>,
}

impl Modelfile {
    /// The names and their meanings are those of `Options` in Ollama's `api/types.go`.
    pub fn from_parameters(parameters: &Map<String, Value>) -> Self {
        let mut modelfile = Self::default();
        for (name, value) in parameters {
            if modelfile.apply(name, value).is_none() && !RUNNER_PARAMETERS.contains(&name.as_str()) {
                modelfile.unapplied.push(format!("{name} {value}"));
            }
        }
        modelfile
    }

    fn apply(&mut self, name: &str, value: &Value) -> Option<()> {
        // To Ollama, a count below 1 sets no limit, and a negative seed asks for a fresh one.
        let count = value.as_u64().and_then(|count| usize::try_from(count).ok()).filter(|&count| count > 0);
        match name {
            "num_ctx" => self.context = count,
            "num_predict" => self.defaults.max_tokens = count,
            "seed" => self.defaults.seed = value.as_u64(),
            "stop" => self.defaults.stop = serde_json::from_value(value.clone()).ok()?,
            "top_k" => self.defaults.sampling.top_k = Some(count.unwrap_or(0)),
            _ => self.defaults.sampling = with_setting(self.defaults.sampling, name, value.as_f64()? as f32)?,
        }
        Some(())
    }

    /// Returns the Modelfile's defaults, with gaps in the sampling filled from the catalog or the
    /// model's own files.
    pub fn defaults_for(&self, name: &ModelName, chat_tokenizer: &ChatTokenizer) -> ModelDefaults {
        let sampling = self.defaults.sampling.or(catalog::sampling_for(&name.id(), chat_tokenizer));
        ModelDefaults { sampling, ..self.defaults.clone() }
    }

    /// Adds the example turns to `chat_tokenizer`, and the stop strings that spell control tokens.
    /// Those tokens decode to no text here, so they must be matched by id.
    pub fn shape(&self, chat_tokenizer: ChatTokenizer) -> ChatTokenizer {
        chat_tokenizer.with_examples(self.examples.clone()).ending_at(&self.defaults.stop)
    }

    /// Names the parameters that are not applied, if there are any.
    pub fn warning(&self) -> Option<String> {
        let list = self.unapplied.join(", ");
        (!list.is_empty()).then(|| format!("these parameters of the Modelfile do not apply here: {}", printable(&list)))
    }
}

fn with_setting(mut sampling: SamplingOverrides, name: &str, value: f32) -> Option<SamplingOverrides> {
    let setting = match name {
        "temperature" => &mut sampling.temperature,
        "top_p" => &mut sampling.top_p,
        "min_p" => &mut sampling.min_p,
        "repeat_penalty" => &mut sampling.repeat_penalty,
        "presence_penalty" => &mut sampling.presence_penalty,
        "frequency_penalty" => &mut sampling.frequency_penalty,
        _ => return None,
    };
    *setting = Some(value);
    sampling.over(Sampling::default()).validate().is_ok().then_some(sampling)
}
