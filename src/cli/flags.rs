//! The flags that commands share. A command flattens the groups that make sense for it.

use std::path::PathBuf;

use crate::config::{ConfigError, Flags, Layer, Settings, parse};
use crate::generate::SamplingOverrides;
use crate::model::{Device, Quant};
use crate::service::Speculation;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// A name from `llamatty models list`, an owner/repo or owner/repo:Q4_K_M, a folder, a .gguf, or a llama2.c checkpoint
    #[arg(long, value_parser = parse::not_empty)]
    pub model: Option<String>,
    /// The vocabulary of a llama2.c checkpoint; it is remembered
    #[arg(short = 'z', long, value_name = "FILE")]
    pub tokenizer: Option<PathBuf>,
    /// A chat format in place of the model's own: chatml, llama2, zephyr, none, or a Jinja file
    #[arg(long, value_name = "NAME")]
    pub template: Option<String>,
    /// Read settings from this file in place of config.toml
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl ModelFlags {
    /// Returns the flags that a command must repeat to resume this chat, because they affect the
    /// prompt and the history does not store them. Each is preceded by a space.
    pub fn for_resuming(&self) -> String {
        let config = self.config.as_ref().map(|path| path.to_string_lossy());
        let flags = [("template", self.template.as_deref()), ("config", config.as_deref())];
        let spell = |(name, value): (_, Option<&str>)| Some(format!(" --{name} {}", shell_words::quote(value?)));
        flags.into_iter().filter_map(spell).collect()
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct EndpointFlag {
    /// Send the conversation to a remote engine, such as http://127.0.0.1:8000/v1, or an [endpoints.NAME] section of
    /// config.toml. --model then names one of its models
    #[arg(long, value_name = "URL|NAME")]
    pub endpoint: Option<String>,
}

impl EndpointFlag {
    /// Selects the endpoint. Returns the flag that resuming must repeat, preceded by a space and
    /// without credentials.
    pub fn apply(&self, settings: &mut Settings, resumed_model: Option<&str>) -> Result<String, ConfigError> {
        let name = self.endpoint.as_ref().map(|given| settings.start_at(given, resumed_model)).transpose()?;
        Ok(name.map(|name| format!(" --endpoint {}", shell_words::quote(&name))).unwrap_or_default())
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineFlags {
    /// How weights are quantized in memory [default: auto]
    #[arg(long)]
    pub quant: Option<Quant>,
    /// The context window, in tokens [default: the model's, up to 8192]
    #[arg(long, value_name = "N", value_parser = parse::tokens)]
    pub context: Option<usize>,
    /// Threads that run the model [default: one for each physical core]
    #[arg(long, value_name = "N", value_parser = parse::threads)]
    pub threads: Option<usize>,
    /// Where the model runs [default: auto]
    #[arg(long)]
    pub device: Option<Device>,
    /// Where speculative decoding gets its draft tokens. It changes the speed, never the reply
    /// [default: auto]
    #[arg(long, value_name = "auto|off|lookup|MODEL", value_parser = parse::draft)]
    pub draft: Option<Speculation>,
}

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Reply")]
pub struct ReplyFlags {
    /// 0 always takes the likeliest token; higher is more varied [default: 0.7]
    #[arg(short, long, value_name = "X", value_parser = parse::temperature, allow_negative_numbers = true)]
    pub temperature: Option<f32>,
    /// Keep the likeliest tokens that together reach this probability [default: 0.9]
    #[arg(short = 'p', long, value_name = "X", value_parser = parse::probability, allow_negative_numbers = true)]
    pub top_p: Option<f32>,
    /// Keep this many tokens [default: 0, off]
    #[arg(long, value_name = "N", value_parser = parse::top_k, allow_negative_numbers = true)]
    pub top_k: Option<usize>,
    /// Drop tokens less likely than this fraction of the best [default: 0, off]
    #[arg(long, value_name = "X", value_parser = parse::probability, allow_negative_numbers = true)]
    pub min_p: Option<f32>,
    /// Above 1, discourage tokens that have already appeared [default: 1, off]
    #[arg(long, value_name = "X", value_parser = parse::repeat_penalty, allow_negative_numbers = true)]
    pub repeat_penalty: Option<f32>,
    /// From -2 to 2: lower the logit of each token that is already in the reply [default: 0, off]
    #[arg(long, value_name = "X", value_parser = parse::penalty, allow_negative_numbers = true)]
    pub presence_penalty: Option<f32>,
    /// From -2 to 2: lower a token's logit for each time that it is in the reply [default: 0, off]
    #[arg(long, value_name = "X", value_parser = parse::penalty, allow_negative_numbers = true)]
    pub frequency_penalty: Option<f32>,
    /// The same seed and settings give the same reply [default: a fresh one]
    #[arg(short, long, value_name = "N", value_parser = parse::seed, allow_negative_numbers = true)]
    pub seed: Option<u64>,
    /// The most tokens in a reply [default: 4096]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse::tokens, allow_negative_numbers = true)]
    pub max_tokens: Option<usize>,
    /// The system prompt
    #[arg(short = 'y', long, value_name = "TEXT", value_parser = parse::prose, allow_hyphen_values = true)]
    pub system: Option<String>,
    /// End the answer before this text, but not the thinking; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = parse::not_empty, allow_hyphen_values = true)]
    pub stop: Option<Vec<String>>,
    /// Whether a reasoning model thinks before it answers
    #[arg(long, value_name = "on|off", value_parser = parse::switch)]
    pub think: Option<bool>,
    /// Named sampling settings: greedy, precise, balanced, creative, wild, or a [presets.NAME]
    /// section of config.toml
    #[arg(long, value_name = "NAME")]
    pub preset: Option<String>,
}

/// Joins the flags with every other source of settings. Pass `Default::default()` for a group that a command lacks.
pub fn settings(model: ModelFlags, engine: EngineFlags, reply: ReplyFlags) -> Result<Settings, ConfigError> {
    let ModelFlags { model, tokenizer, template, config } = model;
    let EngineFlags { quant, context, threads, device, draft } = engine;
    let ReplyFlags {
        temperature,
        top_p,
        top_k,
        min_p,
        repeat_penalty,
        presence_penalty,
        frequency_penalty,
        seed,
        max_tokens,
        system,
        stop,
        think,
        preset,
    } = reply;
    let sampling =
        SamplingOverrides { temperature, top_p, top_k, min_p, repeat_penalty, presence_penalty, frequency_penalty };
    let layer = Layer {
        model,
        template,
        quant,
        draft,
        device,
        threads,
        context,
        preset,
        sampling,
        seed,
        max_tokens,
        system,
        stop,
        think,
        ..Layer::default()
    };
    Settings::load(Flags { config, tokenizer, endpoint: None, layer })
}
