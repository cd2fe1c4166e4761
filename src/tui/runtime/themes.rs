//! Themes, from the environment and the disk.

use std::io;

use super::Runtime;
use super::tasks::Finished;
use crate::config::{Background, Settings};
use crate::tui::input::background;
use crate::tui::state::{Message, TaskResult, Themes};
use crate::tui::theme::{Depth, Rgb, Scheme, scheme};

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

impl Runtime {
    /// Applies the theme, colour depth and background that the settings and the environment ask
    /// for.
    pub(super) fn apply_appearance(&mut self) -> io::Result<()> {
        self.state.appearance.depth = Depth::find(variable);
        self.state.appearance.background = match self.settings.background() {
            Background::Auto => background::hinted(&variable("COLORFGBG")),
            Background::Dark => Some(Rgb::DARK),
            Background::Light => Some(Rgb::LIGHT),
        };
        self.ask_for_background()?;
        let Some(name) = self.settings.theme() else { return Ok(()) };
        let scheme = Scheme::load(name, &self.settings.folders.themes());
        self.dispatch(Message::BackgroundTask(TaskResult::Themes(scheme.map_or_else(Themes::Failed, Themes::Opened))))
    }

    pub(super) fn ask_for_background(&self) -> io::Result<()> {
        let matters = self.settings.background() == Background::Auto && self.state.appearance.depth >= Depth::Indexed;
        if matters { background::ask(&variable("TERM")) } else { Ok(()) }
    }
}

/// Chooses the theme of this name, or lists them all.
pub fn choose(name: Option<&str>, settings: &Settings) -> Finished {
    let folder = settings.folders.themes();
    let (themes, changed) = match name.map(|name| Scheme::load(name, &folder)) {
        None => {
            let all = scheme::names(&folder).into_iter().map(|name| (name.clone(), Scheme::load(&name, &folder)));
            (Themes::Listed(all.collect()), None)
        }
        Some(Ok(scheme)) => match settings.save_theme(&scheme.name) {
            Ok(changed) => (Themes::Chosen(scheme, Ok(())), Some(changed)),
            Err(error) => (Themes::Chosen(scheme, Err(error.to_string())), None),
        },
        Some(Err(problem)) => (Themes::Failed(problem), None),
    };
    (TaskResult::Themes(themes), changed)
}
