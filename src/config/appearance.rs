//! The settings for how the chat looks.

use super::{ConfigError, Layer, Settings};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Background {
    /// Ask the terminal.
    #[default]
    Auto,
    Dark,
    Light,
}

impl Settings {
    pub fn theme(&self) -> Option<&str> {
        self.top_layers().find_map(|layer| layer.theme.as_deref())
    }

    pub fn background(&self) -> Background {
        self.top_layers().find_map(|layer| layer.background).unwrap_or_default()
    }

    pub fn save_theme(&self, name: &str) -> Result<Self, ConfigError> {
        self.rewrite(|document, _| super::edit::set(document.as_table_mut(), "theme", name.into()))
    }

    pub(super) fn top_layers(&self) -> impl Iterator<Item = &Layer> {
        [&self.flags.layer, &self.variables, &self.file.top].into_iter()
    }
}
