//! Settings. In order of precedence, they come from flags, environment variables, the model's
//! section of `config.toml`, the top of that file, the model's recommendations, and the defaults. A
//! preset ranks just below the source that names it.

mod appearance;
mod edit;
mod endpoints;
mod file;
mod folders;
mod layer;
pub mod parse;
mod presets;
pub mod prompts;
mod state;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use appearance::Background;
pub use edit::{Change, Destination};
use file::ConfigFile;
pub use file::KeyLine;
pub use folders::Folders;
pub use layer::Layer;
pub use presets::Preset;
use state::State;

use crate::files::{TextError, expand_home, read_text};
use crate::generate::DiskCache;
use crate::generate::Sampling;
use crate::hub::{ModelDefaults, ModelName, catalog};
use crate::model::EngineOptions;
use crate::service::{Endpoint, LoadRequest, RemoteId};

const MAX_FILE_BYTES: u64 = 1 << 20;
const DEFAULT_MAX_TOKENS: usize = 4096;
const DEFAULT_HISTORY_CACHE: u64 = 1_000_000_000;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Unreadable(#[from] TextError),
    #[error("{}, line {line}: {problem}", path.display())]
    File { path: PathBuf, line: usize, problem: String },
    #[error("{name} is {value:?}; {expected}")]
    Variable { name: String, value: String, expected: String },
    #[error("no preset is named {name:?}; choose from {known}, or add [presets.{name}] to {}", path.display())]
    UnknownPreset { name: String, path: PathBuf, known: String },
    #[error("--endpoint names no [endpoints.NAME] section of config.toml; {0}")]
    Endpoint(&'static str),
    #[error("cannot write {}: {cause}; nothing was changed", path.display())]
    Unwritable { path: PathBuf, cause: std::io::Error },
    #[error("cannot find your home folder; set LLAMATTY_HOME to a folder for llamatty's files")]
    NoHome,
}

/// What the command line says.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    /// The vocabulary of the checkpoint that the program starts with.
    pub tokenizer: Option<PathBuf>,
    /// An endpoint that was given by its URL rather than by name.
    pub endpoint: Option<Endpoint>,
    pub layer: Layer,
}

/// Every source of settings, checked. Most answers depend on the model, so ask again when it changes.
#[derive(Debug, Clone)]
pub struct Settings {
    pub folders: Folders,
    flags: Flags,
    variables: Layer,
    file: ConfigFile,
}

/// How one model replies.
#[derive(Debug, Clone, PartialEq)]
pub struct ReplySettings {
    pub sampling: Sampling,
    /// `None` asks for a fresh seed for each reply.
    pub seed: Option<u64>,
    pub max_tokens: usize,
    /// `None` leaves it to the template.
    pub system: Option<String>,
    pub stop: Vec<String>,
    /// `None` leaves it to the template.
    pub think: Option<bool>,
}

impl Settings {
    pub fn load(flags: Flags) -> Result<Self, ConfigError> {
        Self::load_from(flags, Folders::find()?, |name| std::env::var_os(name).map(|v| v.to_string_lossy().into()))
    }

    /// As [`Settings::load`], with given folders and environment variables.
    pub fn load_from(
        flags: Flags,
        mut folders: Folders,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let named = flags.config.clone().or(variable("LLAMATTY_CONFIG").filter(|v| !v.is_empty()).map(PathBuf::from));
        if let Some(path) = &named {
            folders.config_file = expand_home(path);
        }
        let path = &folders.config_file;
        let text = if named.is_some() || path.exists() { read_text(path, MAX_FILE_BYTES)? } else { String::new() };
        let file = ConfigFile::parse(path, &text)?;
        let settings = Self { flags, variables: Layer::from_variables(variable)?, file, folders };
        settings.check_presets()?;
        Ok(settings)
    }

    fn check_presets(&self) -> Result<(), ConfigError> {
        let ConfigFile { top, models, .. } = &self.file;
        let layers = [&self.flags.layer, &self.variables, top].into_iter().chain(models.values());
        let Some(name) = layers.filter_map(|layer| layer.preset.clone()).find(|name| self.preset(name).is_none())
        else {
            return Ok(());
        };
        let known = self.presets().into_iter().map(|preset| preset.name).collect::<Vec<_>>().join(", ");
        Err(ConfigError::UnknownPreset { name, path: self.folders.config_file.clone(), known })
    }

    pub fn named_model(&self) -> Option<&str> {
        self.top_layers().find_map(|layer| layer.model.as_deref())
    }

    /// The model for commands: the one that the settings name, or else the catalog's quick-start
    /// model.
    pub fn model(&self) -> &str {
        self.named_model().unwrap_or(&catalog::quick_start().name)
    }

    /// The model for the chat: the one that the settings name, or else the last chat's.
    pub fn chat_model(&self) -> Option<String> {
        self.named_model().map(String::from).or_else(|| State::read(&self.folders).last_model)
    }

    pub fn keeps_history(&self) -> bool {
        self.top_layers().find_map(|layer| layer.history).unwrap_or(true)
    }

    /// The disk cache for the KV caches of long conversations, or `None` if history is off.
    pub fn caches(&self) -> Option<DiskCache> {
        let limit = self.top_layers().find_map(|layer| layer.history_cache).unwrap_or(DEFAULT_HISTORY_CACHE);
        self.keeps_history().then(|| DiskCache::new(self.folders.conversation_caches(), limit))
    }

    /// Whether the chat prefills the prompt while the user types.
    pub fn reads_ahead(&self) -> bool {
        self.top_layers().find_map(|layer| layer.read_ahead).unwrap_or(true)
    }

    pub fn keys(&self) -> &[KeyLine] {
        &self.file.keys
    }

    /// Whether the chat captures the mouse.
    pub fn mouse(&self) -> bool {
        self.top_layers().find_map(|layer| layer.mouse).unwrap_or(true)
    }

    /// How to load `model`, by any of its names.
    pub fn load_request(&self, model: &str) -> LoadRequest {
        let layers = self.layers(model);
        let id = id_of(model);
        let starts_with_it = self.named_model().is_none_or(|named| id_of(named) == id);
        let named = self.flags.tokenizer.as_ref().filter(|_| starts_with_it).map(expand_home);
        let remembered = || State::read(&self.folders).tokenizers.remove(&id).filter(|path| path.exists());
        LoadRequest {
            model: model.into(),
            tokenizer: named.or_else(remembered),
            template: layers.iter().find_map(|layer| layer.template.clone()),
            engine: EngineOptions {
                quant: layers.iter().find_map(|layer| layer.quant).unwrap_or_default(),
                device: layers.iter().find_map(|layer| layer.device).unwrap_or_default(),
                threads: layers.iter().find_map(|layer| layer.threads),
                context: layers.iter().find_map(|layer| layer.context),
                cache_dir: Some(self.folders.packed()),
                gpu_notes: Some(self.folders.gpu_notes()),
            },
            draft: layers.iter().find_map(|layer| layer.draft.clone()).unwrap_or_default(),
        }
    }

    /// How `model`, by any of its names, replies.
    pub fn for_model(&self, model: &str, recommended: &ModelDefaults) -> ReplySettings {
        let base = ReplySettings {
            sampling: recommended.sampling.over(Sampling::default()),
            seed: recommended.seed,
            max_tokens: recommended.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
            system: recommended.system.clone(),
            stop: recommended.stop.clone(),
            think: None,
        };
        self.layers(model).iter().rfold(base, |settings, layer| layer.over(settings))
    }

    /// Call this once the chat has loaded a model, so that the next chat opens it. Remote models
    /// are not remembered, because an endpoint must never be contacted unless the user asks.
    pub fn remember_chat_model(&self, id: &str) {
        if RemoteId::parse(id).is_none() {
            State::update(&self.folders, |state| state.last_model = Some(id.into()));
        }
    }

    /// Call once a request has loaded, so that its checkpoint needs no `-z` next time.
    pub fn remember_tokenizer(&self, request: &LoadRequest) {
        if let Some(Ok(tokenizer)) = request.tokenizer.as_ref().map(std::path::absolute)
            && expand_home(&request.model).is_file()
        {
            State::update(&self.folders, |state| drop(state.tokenizers.insert(id_of(&request.model), tokenizer)));
        }
    }

    /// Returns the sources that apply to `model`, in order of precedence.
    fn layers(&self, model: &str) -> Vec<&Layer> {
        let named = ModelName::parse(model).ok();
        // A repository's section applies to all of its quantizations, and ranks below their own
        // sections.
        let untagged = named.as_ref().filter(|name| name.tag().is_some()).and_then(|name| name.repository());
        let untagged = untagged.map(|repository| repository.to_string());
        let own = self.file.models.iter().filter(|(name, _)| is_same_model(name, model));
        let shared = self
            .file
            .models
            .iter()
            .filter(|(name, _)| untagged.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name)));
        let sections = own.chain(shared).map(|(_, section)| section);
        let sources = [&self.flags.layer, &self.variables].into_iter().chain(sections).chain([&self.file.top]);
        let preset = |layer: &Layer| layer.preset.as_ref().and_then(|name| self.preset(name));
        sources.flat_map(|layer| [Some(layer), preset(layer)]).flatten().collect()
    }
}

fn is_same_model(one: &str, other: &str) -> bool {
    one == other || matches!((ModelName::parse(one), ModelName::parse(other)), (Ok(one), Ok(other)) if one == other)
}

/// An invalid name is returned as it is. The error is reported when the model is loaded.
fn id_of(model: &str) -> String {
    ModelName::parse(model).map_or_else(|_| model.into(), |name| name.id())
}
