//! Where llamatty keeps its own files.

use std::path::{Path, PathBuf};

use directories::ProjectDirs;

use super::ConfigError;
use crate::files::expand_home;

/// None of these need exist.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Folders {
    pub config_file: PathBuf,
    pub data: PathBuf,
    /// Everything in this folder can be rebuilt.
    pub cache: PathBuf,
}

impl Folders {
    /// Under `LLAMATTY_HOME`, or else where the platform keeps such files.
    pub fn find() -> Result<Self, ConfigError> {
        if let Some(home) = std::env::var_os("LLAMATTY_HOME").filter(|home| !home.is_empty()) {
            return Ok(Self::under(&expand_home(home)));
        }
        let folders = ProjectDirs::from("", "", "llamatty").ok_or(ConfigError::NoHome)?;
        Ok(Self {
            config_file: folders.config_dir().join("config.toml"),
            data: folders.data_local_dir().into(),
            cache: folders.cache_dir().into(),
        })
    }

    pub fn under(home: &Path) -> Self {
        Self { config_file: home.join("config.toml"), data: home.join("data"), cache: home.join("cache") }
    }

    /// The user's own themes.
    pub fn themes(&self) -> PathBuf {
        self.config_file.with_file_name("themes")
    }

    pub fn history(&self) -> PathBuf {
        self.data.join("history.db")
    }

    /// The user's presets for the system prompt.
    pub fn prompts(&self) -> PathBuf {
        self.config_file.with_file_name("prompts")
    }

    /// The saved KV caches of long conversations.
    pub fn conversation_caches(&self) -> PathBuf {
        self.cache.join("conversations")
    }

    /// The measured speed of this machine's memory.
    pub fn bandwidth(&self) -> PathBuf {
        self.cache.join("bandwidth")
    }

    /// The saved results of testing and timing this machine's GPUs.
    pub fn gpu_notes(&self) -> PathBuf {
        self.cache.join("gpu")
    }

    /// Weights that are already packed for the kernels.
    pub fn packed(&self) -> PathBuf {
        self.cache.join("packed")
    }
}
