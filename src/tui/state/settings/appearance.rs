//! How the chat looks.

use crate::tui::action::Handled;
use crate::tui::dialog::ThemePicker;
use crate::tui::state::{BackgroundTask, State, Tone};
use crate::tui::theme::{Depth, Rgb, Scheme, Theme};

#[derive(Default)]
pub struct Appearance {
    pub thinking_open: bool,
    pub scheme: Scheme,
    pub depth: Depth,
    /// The terminal's background colour, once it is known.
    pub background: Option<Rgb>,
}

/// The answer to a [`BackgroundTask::Theme`], or the theme that the settings name.
#[derive(Debug)]
pub enum Themes {
    /// Every theme by its name, or what is wrong with it.
    Listed(Vec<(String, Result<Scheme, String>)>),
    Opened(Scheme),
    /// The chosen theme, and whether it could be saved in the settings.
    Chosen(Scheme, Result<(), String>),
    Failed(String),
}

impl State {
    pub fn toggle_thinking(&mut self, _: Option<&str>) -> Handled {
        self.appearance.thinking_open ^= true;
        Ok(())
    }

    pub fn choose_theme(&mut self, name: Option<&str>) -> Handled {
        self.start_task(BackgroundTask::Theme(name.map(String::from)));
        Ok(())
    }

    pub fn on_themes(&mut self, themes: Themes) -> Handled {
        match themes {
            Themes::Listed(all) => self.dialogs.push(Box::new(ThemePicker::new(all, &self.appearance.scheme.name))),
            Themes::Opened(scheme) => self.appearance.scheme = scheme,
            Themes::Chosen(scheme, saved) => {
                self.appearance.scheme = scheme;
                saved.map_err(|problem| format!("The theme holds only until you quit: {problem}"))?;
                let remark = match self.appearance.depth {
                    Depth::None => " NO_COLOR hides it.",
                    Depth::Sixteen => " It shows on terminals with 256 colours or more.",
                    Depth::Indexed | Depth::True => "",
                };
                self.notify(Tone::Success, format!("Your theme is now {}.{remark}", self.appearance.scheme.name));
            }
            Themes::Failed(problem) => return Err(problem),
        }
        Ok(())
    }

    /// The colours of the next frame.
    pub fn theme(&self) -> Theme {
        let Appearance { scheme, depth, background, .. } = &self.appearance;
        Theme::new(self.dialogs.last().and_then(|dialog| dialog.scheme()).unwrap_or(scheme), *depth, *background)
    }
}
