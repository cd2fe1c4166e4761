//! The settings from a single source.

use super::{ConfigError, parse};
use crate::generate::SamplingOverrides;
use crate::model::{Device, Quant};
use crate::service::Speculation;

/// The flags, the environment, or one section of the config file. `None` leaves a setting to the next source.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layer {
    pub model: Option<String>,
    pub theme: Option<String>,
    pub background: Option<super::Background>,
    pub template: Option<String>,
    pub quant: Option<Quant>,
    pub draft: Option<Speculation>,
    pub device: Option<Device>,
    pub threads: Option<usize>,
    pub context: Option<usize>,
    pub preset: Option<String>,
    pub sampling: SamplingOverrides,
    pub seed: Option<u64>,
    pub max_tokens: Option<usize>,
    pub system: Option<String>,
    pub stop: Option<Vec<String>>,
    pub think: Option<bool>,
    pub history: Option<bool>,
    pub history_cache: Option<u64>,
    pub read_ahead: Option<bool>,
    pub mouse: Option<bool>,
    pub endpoint_timeout: Option<u64>,
}

/// The kinds of section. Each allows fewer settings than the one before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Section {
    Top,
    Model,
    Preset,
}

pub(super) struct Key {
    pub name: &'static str,
    /// The narrowest section that may hold it.
    pub narrowest: Section,
    pub set: Setter,
}

type Setter = fn(&mut Layer, &str) -> Result<(), String>;

const fn key(name: &'static str, narrowest: Section, set: Setter) -> Key {
    Key { name, narrowest, set }
}

fn put<T>(slot: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    *slot = Some(value?);
    Ok(())
}

/// Every setting, by its name in the config file. Its variable is that name in capitals after `LLAMATTY_`.
pub(super) static KEYS: &[Key] = {
    use Section::{Model, Preset, Top};
    &[
        key("model", Top, |to, text| put(&mut to.model, parse::not_empty(text))),
        key("theme", Top, |to, text| put(&mut to.theme, parse::not_empty(text))),
        key("background", Top, |to, text| put(&mut to.background, parse::choice(text))),
        key("history", Top, |to, text| put(&mut to.history, parse::switch(text))),
        key("history_cache", Top, |to, text| put(&mut to.history_cache, parse::bytes(text))),
        key("read_ahead", Top, |to, text| put(&mut to.read_ahead, parse::switch(text))),
        key("mouse", Top, |to, text| put(&mut to.mouse, parse::switch(text))),
        key("endpoint_timeout", Top, |to, text| put(&mut to.endpoint_timeout, parse::seconds(text))),
        key("template", Model, |to, text| put(&mut to.template, parse::not_empty(text))),
        key("quant", Model, |to, text| put(&mut to.quant, parse::choice(text))),
        key("draft", Model, |to, text| put(&mut to.draft, parse::draft(text))),
        key("device", Model, |to, text| put(&mut to.device, parse::choice(text))),
        key("threads", Model, |to, text| put(&mut to.threads, parse::threads(text))),
        key("context", Model, |to, text| put(&mut to.context, parse::tokens(text))),
        key("preset", Model, |to, text| put(&mut to.preset, parse::not_empty(text))),
        key("temperature", Preset, |to, text| put(&mut to.sampling.temperature, parse::temperature(text))),
        key("top_p", Preset, |to, text| put(&mut to.sampling.top_p, parse::probability(text))),
        key("top_k", Preset, |to, text| put(&mut to.sampling.top_k, parse::top_k(text))),
        key("min_p", Preset, |to, text| put(&mut to.sampling.min_p, parse::probability(text))),
        key("repeat_penalty", Preset, |to, text| put(&mut to.sampling.repeat_penalty, parse::repeat_penalty(text))),
        key("presence_penalty", Preset, |to, text| put(&mut to.sampling.presence_penalty, parse::penalty(text))),
        key("frequency_penalty", Preset, |to, text| put(&mut to.sampling.frequency_penalty, parse::penalty(text))),
        key("seed", Preset, |to, text| put(&mut to.seed, parse::seed(text))),
        key("max_tokens", Preset, |to, text| put(&mut to.max_tokens, parse::tokens(text))),
        key("system", Preset, |to, text| put(&mut to.system, Ok(text.into()))),
        key("stop", Preset, |to, text| parse::not_empty(text).map(|stop| to.stop.get_or_insert_default().push(stop))),
        key("think", Preset, |to, text| put(&mut to.think, parse::switch(text))),
    ]
};

impl Layer {
    /// An empty variable counts as unset.
    pub(super) fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self, ConfigError> {
        let mut layer = Self::default();
        for key in KEYS {
            let name = format!("LLAMATTY_{}", key.name.to_uppercase());
            if let Some(value) = variable(&name).filter(|value| !value.is_empty()) {
                (key.set)(&mut layer, &value).map_err(|expected| ConfigError::Variable { name, value, expected })?;
            }
        }
        Ok(layer)
    }
}
