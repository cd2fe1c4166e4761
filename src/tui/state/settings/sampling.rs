//! The knobs, the seed and the switch for thinking.
//!
//! A change of a knob reaches a running reply before its next token, unless an endpoint writes it.

use crate::config::{ReplySettings, parse};
use crate::generate::{Sampling, SamplingOverrides};
use crate::service::Setting;
use crate::tui::action::{self, Handled, Parser};
use crate::tui::input::Input;
use crate::tui::state::{Effect, State, Tone};

const STEP: f32 = 0.05;
/// What top-k steps through. Steps of one would take too long to get anywhere.
const TOP_K_STEPS: [usize; 13] = [0, 1, 2, 3, 5, 10, 20, 30, 40, 60, 100, 200, 500];

/// One slider of the panel.
pub struct Knob {
    pub label: &'static str,
    pub setting: Setting,
    pub value: fn(&Sampling) -> f32,
    /// Where the slider stands for a value, from 0 to 1. The keys may go further.
    pub position: fn(f32) -> f32,
    /// The value that turns it off. A knob without one is always shown.
    pub off: Option<f32>,
    pub decimals: usize,
    set: fn(&mut State, Option<&str>) -> Handled,
}

pub static KNOBS: [Knob; 7] = [
    knob("temperature", Setting::Temperature, |now| now.temperature, |value| value / 2.0, None, State::temperature),
    knob("top-p", Setting::TopP, |now| now.top_p, |value| value, None, State::top_p),
    Knob {
        decimals: 0,
        ..knob("top-k", Setting::TopK, |now| now.top_k as f32, top_k_position, Some(0.0), State::top_k)
    },
    knob("min-p", Setting::MinP, |now| now.min_p, |value| value, Some(0.0), State::min_p),
    knob(
        "repeat",
        Setting::RepeatPenalty,
        |now| now.repeat_penalty,
        |value| value - 1.0,
        Some(1.0),
        State::repeat_penalty,
    ),
    knob(
        "presence",
        Setting::PresencePenalty,
        |now| now.presence_penalty,
        |value| value / 2.0,
        Some(0.0),
        State::presence_penalty,
    ),
    knob(
        "frequency",
        Setting::FrequencyPenalty,
        |now| now.frequency_penalty,
        |value| value / 2.0,
        Some(0.0),
        State::frequency_penalty,
    ),
];

const fn knob(
    label: &'static str,
    setting: Setting,
    value: fn(&Sampling) -> f32,
    position: fn(f32) -> f32,
    off: Option<f32>,
    set: fn(&mut State, Option<&str>) -> Handled,
) -> Knob {
    Knob { label, setting, value, position, off, decimals: 2, set }
}

fn top_k_position(value: f32) -> f32 {
    TOP_K_STEPS.partition_point(|&step| (step as f32) < value) as f32 / (TOP_K_STEPS.len() - 1) as f32
}

impl Knob {
    pub fn is_off(&self, sampling: &Sampling) -> bool {
        self.off == Some((self.value)(sampling))
    }

    /// Formats the value with the knob's usual decimals, or with more if the value needs them.
    pub fn text(&self, sampling: &Sampling) -> String {
        let value = (self.value)(sampling);
        match format!("{value:.0$}", self.decimals) {
            _ if self.is_off(sampling) => "off".into(),
            text if text.parse() == Ok(value) => text,
            _ => value.to_string(),
        }
    }
}

impl State {
    /// The settings for the model, with the chosen preset over them.
    pub fn reply_settings(&self) -> ReplySettings {
        match &self.preset {
            Some(preset) => preset.layer.over(self.settings.clone()),
            None => self.settings.clone(),
        }
    }

    /// The sampling before any knob was turned.
    pub(super) fn base_sampling(&self) -> Sampling {
        match &self.preset {
            Some(preset) => preset.layer.sampling.over(self.settings.sampling),
            None => self.settings.sampling,
        }
    }

    pub fn sampling(&self) -> Sampling {
        self.changed_sampling.over(self.base_sampling())
    }

    pub fn has_sampling_overrides(&self) -> bool {
        self.sampling() != self.base_sampling()
    }

    pub fn fixed_seed(&self) -> Option<u64> {
        self.changed_seed.unwrap_or_else(|| self.reply_settings().seed)
    }

    pub fn temperature(&mut self, given: Option<&str>) -> Handled {
        let value = step_or_parse("temperature", self.sampling().temperature, given, parse::temperature)?;
        self.changed_sampling.temperature = Some(value);
        self.on_sampling_changed()
    }

    pub fn top_p(&mut self, given: Option<&str>) -> Handled {
        self.changed_sampling.top_p = Some(step_or_parse("top-p", self.sampling().top_p, given, parse::probability)?);
        self.on_sampling_changed()
    }

    pub fn top_k(&mut self, given: Option<&str>) -> Handled {
        let current = self.sampling().top_k;
        let mut steps = TOP_K_STEPS.into_iter();
        self.changed_sampling.top_k = Some(match given {
            Some("+") => steps.find(|&step| step > current).unwrap_or(current),
            Some("-") => steps.rfind(|&step| step < current).unwrap_or(current),
            _ => parse_value("top-k", current, given, parse::top_k)?,
        });
        self.on_sampling_changed()
    }

    pub fn min_p(&mut self, given: Option<&str>) -> Handled {
        self.changed_sampling.min_p = Some(step_or_parse("min-p", self.sampling().min_p, given, parse::probability)?);
        self.on_sampling_changed()
    }

    pub fn repeat_penalty(&mut self, given: Option<&str>) -> Handled {
        let value = step_or_parse("repeat-penalty", self.sampling().repeat_penalty, given, parse::repeat_penalty)?;
        self.changed_sampling.repeat_penalty = Some(value);
        self.on_sampling_changed()
    }

    pub fn presence_penalty(&mut self, given: Option<&str>) -> Handled {
        let value = step_or_parse("presence-penalty", self.sampling().presence_penalty, given, parse::penalty)?;
        self.changed_sampling.presence_penalty = Some(value);
        self.on_sampling_changed()
    }

    pub fn frequency_penalty(&mut self, given: Option<&str>) -> Handled {
        let value = step_or_parse("frequency-penalty", self.sampling().frequency_penalty, given, parse::penalty)?;
        self.changed_sampling.frequency_penalty = Some(value);
        self.on_sampling_changed()
    }

    pub fn seed(&mut self, given: Option<&str>) -> Handled {
        self.changed_seed = Some(action::argument("seed", given, parse::seed)?);
        let text = self.fixed_seed().map_or("a fresh seed".into(), |seed| format!("seed {seed}"));
        self.notify(Tone::Success, format!("Each new reply gets {text}."));
        Ok(())
    }

    /// Handles a key while the panel, or the status line that replaces it, has the focus.
    pub fn panel_input(&mut self, input: &Input) -> Option<Handled> {
        let Knob { set, value, .. } = KNOBS[self.knob];
        match input.key() {
            "Up" => self.knob = (self.knob + KNOBS.len() - 1) % KNOBS.len(),
            "Down" => self.knob = (self.knob + 1) % KNOBS.len(),
            "Left" => return Some(set(self, Some("-"))),
            "Right" => return Some(set(self, Some("+"))),
            "Backspace" | "Delete" => return Some(set(self, Some(&value(&self.base_sampling()).to_string()))),
            _ => return None,
        }
        Some(Ok(()))
    }

    /// Sets a knob to the step that stands nearest to `position` on its slider.
    pub fn slide(&mut self, index: usize, position: f32) -> Handled {
        let knob = &KNOBS[index];
        let steps: Vec<f32> = match knob.decimals {
            0 => TOP_K_STEPS.map(|step| step as f32).into(),
            _ => (0..=40_u8).map(|step| f32::from(step) / STEP.recip()).collect(),
        };
        let distance = |value: &f32| ((knob.position)(*value) - position.min(1.0)).abs();
        let nearest = steps.into_iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
        self.knob = index;
        (knob.set)(self, nearest.map(|value| value.to_string()).as_deref())
    }

    /// Overrides only the values that differ, so that the others keep following the model's settings.
    pub(in crate::tui::state) fn override_sampling(&mut self, sampling: Sampling) {
        self.changed_sampling = SamplingOverrides::between(self.base_sampling(), sampling);
    }

    pub(super) fn on_sampling_changed(&mut self) -> Handled {
        self.reopened_sampling = None;
        self.notify_remote_sampling();
        if let Some(turn) = &self.turn {
            self.effects.push(Effect::SetSampling(turn.job, self.sampling()));
        }
        Ok(())
    }

    /// Whether the model should think first. `None` leaves that to the chat template.
    pub fn thinks(&self) -> Option<bool> {
        self.changed_think.or(self.reply_settings().think)
    }

    pub fn think(&mut self, given: Option<&str>) -> Handled {
        let given = action::argument("think", given, parse::switch)?;
        let model = self.ready_model()?;
        let usual = model.thinks.ok_or_else(|| format!("{} has no switch for thinking.", model.name))?;
        let think = given.unwrap_or(!self.thinks().unwrap_or(usual));
        self.changed_think = Some(think);
        self.notify(Tone::Success, format!("Thinking is {} from the next reply.", if think { "on" } else { "off" }));
        self.measure();
        Ok(())
    }
}

fn parse_value<T: std::fmt::Display>(
    name: &str,
    current: T,
    given: Option<&str>,
    parse: Parser<T>,
) -> Result<T, String> {
    action::argument(name, given, parse)?.ok_or_else(|| format!("{name} is {current}; add a number to change it."))
}

/// As [`parse_value`], and `+` and `-` step by 0.05, stopping at the end of the range.
fn step_or_parse(name: &str, current: f32, given: Option<&str>, parse: Parser<f32>) -> Result<f32, String> {
    let direction = match given {
        Some("+") => 1.0,
        Some("-") => -1.0,
        _ => return parse_value(name, current, given, parse),
    };
    // Rounded, so that steps up and down return to the very same number.
    let next = ((current + direction * STEP) * 1000.0).round() / 1000.0;
    let end_of_range = next.trunc();
    let value = [next, end_of_range].into_iter().find(|value| parse(&value.to_string()).is_ok()).unwrap_or(current);
    // Adding zero turns -0 into 0.
    Ok(value + 0.0)
}
