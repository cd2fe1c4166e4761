//! Presets, and keeping what was changed on the screen in `config.toml`.

mod appearance;
mod prompts;
mod sampling;

use std::path::PathBuf;

pub use appearance::{Appearance, Themes};
pub use sampling::{KNOBS, Knob};

use super::{BackgroundTask, State, Tone};
use crate::config::{Change, Destination, Preset, ReplySettings};
use crate::generate::SamplingOverrides;
use crate::spelling::nearest;
use crate::tui::action::Handled;
use crate::tui::dialog::{DefaultsChoice, PresetPicker};

/// A change that is on disk, and what the settings say now.
#[derive(Debug)]
pub struct Configured {
    pub change: Change,
    pub file: PathBuf,
    pub presets: Vec<Preset>,
    /// The settings for the loaded model, if there is one.
    pub settings: Option<ReplySettings>,
}

impl State {
    pub fn choose_preset(&mut self, name: Option<&str>) -> Handled {
        let Some(name) = name else {
            let picker = PresetPicker::new(self.presets.clone(), self.preset.as_ref(), self.settings.sampling);
            self.dialogs.push(Box::new(picker));
            return Ok(());
        };
        let preset = self.presets.iter().find(|preset| preset.name == name).cloned().ok_or_else(|| {
            match nearest(name, self.presets.iter().map(|preset| preset.name.as_str())) {
                Some(meant) => format!("No preset is named {name}; did you mean {meant}?"),
                None => format!("No preset is named {name}; /preset alone lists them."),
            }
        })?;
        // As with a change of model, the user's own system prompt stays unless the preset brings one.
        let follows = self.conversation.system == self.reply_settings().system.unwrap_or_default();
        let takes_system = follows || preset.layer.system.is_some();
        if preset.layer.seed.is_some() {
            self.changed_seed = None;
        }
        if preset.layer.think.is_some() {
            self.changed_think = None;
        }
        self.preset = Some(preset);
        self.changed_sampling = SamplingOverrides::default();
        let system = self.reply_settings().system.unwrap_or_default();
        if takes_system && system != self.conversation.system {
            self.system(Some(&system))?;
        }
        self.notify(Tone::Success, format!("Using the preset {name}."));
        self.on_sampling_changed()
    }

    pub fn save_preset(&mut self, name: Option<&str>) -> Handled {
        let name = name.ok_or("Add a name for the present sampling, as in /save-preset mine.")?;
        let sampling = self.sampling().into();
        let task =
            BackgroundTask::Configure(Change { place: Destination::Preset(name.into()), sampling, system: None });
        if self.presets.iter().any(|preset| preset.name == name) {
            let question = format!("There is a preset named {name} already. Replace its sampling?");
            self.ask_before(question, task);
        } else {
            self.start_task(task);
        }
        Ok(())
    }

    pub fn save_defaults(&mut self, scope: Option<&str>) -> Handled {
        let place = match scope {
            None | Some("all") => Destination::Top,
            Some("model") => Destination::Model(self.ready_model()?.id.clone()),
            Some(other) => return Err(format!("/save-defaults {other}: expected model or all")),
        };
        let change =
            self.unsaved(place).ok_or("Nothing has been changed on the screen, so there is nothing to save.")?;
        match scope {
            Some(_) => self.start_task(BackgroundTask::Configure(change)),
            None => {
                let model = self.ready_model().ok().map(|model| model.name.clone());
                self.dialogs.push(Box::new(DefaultsChoice::new(change, model)));
            }
        }
        Ok(())
    }

    /// What the user has set on the screen, by a knob, a preset or the system prompt's editor.
    pub fn unsaved(&self, place: Destination) -> Option<Change> {
        let preset = self.preset.as_ref().map(|preset| preset.layer.sampling).unwrap_or_default();
        let sampling = self.changed_sampling.or(preset);
        let system = &self.conversation.system;
        let system = (system != self.settings.system.as_deref().unwrap_or_default()).then(|| system.clone());
        (sampling != SamplingOverrides::default() || system.is_some()).then_some(Change { place, sampling, system })
    }

    pub(super) fn configured(&mut self, Configured { change, file, presets, settings }: Configured) -> Handled {
        let file = file.display();
        let before = self.sampling();
        self.presets = presets;
        let whom = match &change.place {
            Destination::Preset(name) => {
                self.notify(Tone::Success, format!("Saved the preset {name} in {file}"));
                return Ok(());
            }
            Destination::Top => "all models",
            Destination::Model(_) => "this model",
        };
        let mut words = format!("Saved the defaults for {whom} in {file}");
        if let Some(settings) = settings {
            let system = settings.system.as_deref().unwrap_or_default();
            let holds = change.sampling.over(settings.sampling) == settings.sampling
                && change.system.as_ref().is_none_or(|saved| saved == system);
            self.settings = settings;
            if !holds {
                words += ", but a flag, a variable or this model's own section comes first";
            } else if self.base_sampling() == before {
                // The changes are in the settings now. Dropping the overrides lets another model use its own values.
                self.changed_sampling = SamplingOverrides::default();
            }
        }
        self.notify(Tone::Success, words);
        self.on_sampling_changed()
    }
}
