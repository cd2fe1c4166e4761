//! Named sets of reply settings: those built in, and the `[presets.NAME]` sections of `config.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::{ConfigFile, Layer, ReplySettings, Settings};
use crate::generate::SamplingOverrides;

static BUILT_IN: LazyLock<BTreeMap<String, Layer>> = LazyLock::new(|| {
    let file = ConfigFile::parse("presets.toml".as_ref(), include_str!("../../assets/presets.toml"));
    file.expect("the built-in presets parse").presets
});

#[derive(Debug, Clone, PartialEq)]
pub struct Preset {
    pub name: String,
    pub is_built_in: bool,
    pub layer: Layer,
}

impl Preset {
    /// Returns the built-in presets in order of rising temperature.
    pub fn built_in() -> Vec<Self> {
        let mut presets = Self::all_of(&BUILT_IN, true);
        let heat = |preset: &Self| preset.layer.sampling.temperature.unwrap_or(f32::MIN);
        presets.sort_by(|a, b| heat(a).total_cmp(&heat(b)));
        presets
    }

    fn all_of(sections: &BTreeMap<String, Layer>, is_built_in: bool) -> Vec<Self> {
        sections.iter().map(|(name, layer)| Self { name: name.clone(), is_built_in, layer: layer.clone() }).collect()
    }
}

impl Layer {
    /// Returns `base`, overridden by whatever this layer sets.
    pub fn over(&self, base: ReplySettings) -> ReplySettings {
        ReplySettings {
            sampling: self.sampling.over(base.sampling),
            seed: self.seed.or(base.seed),
            max_tokens: self.max_tokens.unwrap_or(base.max_tokens),
            system: self.system.clone().or(base.system).filter(|system| !system.is_empty()),
            stop: self.stop.clone().unwrap_or(base.stop),
            think: self.think.or(base.think),
        }
    }
}

impl Settings {
    /// Returns the user's presets, then the built-in ones that they do not replace.
    pub fn presets(&self) -> Vec<Preset> {
        let own = &self.file.presets;
        let built_in = Preset::built_in().into_iter().filter(|preset| !own.contains_key(&preset.name));
        Preset::all_of(own, false).into_iter().chain(built_in).collect()
    }

    /// Returns the sampling settings from flags and variables, including the presets that they
    /// name. These override the settings of a resumed conversation.
    pub fn flag_sampling(&self) -> SamplingOverrides {
        let with_preset = |layer: &Layer| {
            let preset = layer.preset.as_ref().and_then(|name| self.preset(name));
            layer.sampling.or(preset.map(|preset| preset.sampling).unwrap_or_default())
        };
        with_preset(&self.flags.layer).or(with_preset(&self.variables))
    }

    pub(super) fn preset(&self, name: &str) -> Option<&Layer> {
        self.file.presets.get(name).or_else(|| BUILT_IN.get(name))
    }
}
