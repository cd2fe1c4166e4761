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
    /// The value at which it does nothing. One that has none is always in sight.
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

    /// With its usual decimals, or as many as the value has.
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
        self.preset.iter().fold(self.settings.clone(), |settings, preset| preset.layer.over(settings))
    }

    /// The sampling before any knob was turned.
    pub(super) fn unturned(&self) -> Sampling {
        self.preset.iter().fold(self.settings.sampling, |sampling, preset| preset.layer.sampling.over(sampling))
    }

    pub fn sampling(&self) -> Sampling {
        self.changed_sampling.over(self.unturned())
    }

    pub fn is_turned(&self) -> bool {
        self.sampling() != self.unturned()
    }

    pub fn fixed_seed(&self) -> Option<u64> {
        self.changed_seed.unwrap_or_else(|| self.reply_settings().seed)
    }

    pub fn temperature(&mut self, given: Option<&str>) -> Handled {
        let value = turn("temperature", self.sampling().temperature, given, parse::temperature)?;
        self.changed_sampling.temperature = Some(value);
        self.steer()
    }

    pub fn top_p(&mut self, given: Option<&str>) -> Handled {
        self.changed_sampling.top_p = Some(turn("top-p", self.sampling().top_p, given, parse::probability)?);
        self.steer()
    }

    pub fn top_k(&mut self, given: Option<&str>) -> Handled {
        let (current, mut steps) = (self.sampling().top_k, TOP_K_STEPS.into_iter());
        self.changed_sampling.top_k = Some(match given {
            Some("+") => steps.find(|&step| step > current).unwrap_or(current),
            Some("-") => steps.rfind(|&step| step < current).unwrap_or(current),
            _ => read("top-k", current, given, parse::top_k)?,
        });
        self.steer()
    }

    pub fn min_p(&mut self, given: Option<&str>) -> Handled {
        self.changed_sampling.min_p = Some(turn("min-p", self.sampling().min_p, given, parse::probability)?);
        self.steer()
    }

    pub fn repeat_penalty(&mut self, given: Option<&str>) -> Handled {
        let value = turn("repeat-penalty", self.sampling().repeat_penalty, given, parse::repeat_penalty)?;
        self.changed_sampling.repeat_penalty = Some(value);
        self.steer()
    }

    pub fn presence_penalty(&mut self, given: Option<&str>) -> Handled {
        let value = turn("presence-penalty", self.sampling().presence_penalty, given, parse::penalty)?;
        self.changed_sampling.presence_penalty = Some(value);
        self.steer()
    }

    pub fn frequency_penalty(&mut self, given: Option<&str>) -> Handled {
        let value = turn("frequency-penalty", self.sampling().frequency_penalty, given, parse::penalty)?;
        self.changed_sampling.frequency_penalty = Some(value);
        self.steer()
    }

    pub fn seed(&mut self, given: Option<&str>) -> Handled {
        self.changed_seed = Some(action::argument("seed", given, parse::seed)?);
        let text = self.fixed_seed().map_or("a fresh seed".into(), |seed| format!("seed {seed}"));
        self.notify(Tone::Success, format!("Each new reply gets {text}."));
        Ok(())
    }

    /// The keys of the panel while it has the focus, folded or not.
    pub fn panel_input(&mut self, input: &Input) -> Option<Handled> {
        let Knob { set, value, .. } = KNOBS[self.knob];
        match input.key() {
            "Up" => self.knob = (self.knob + KNOBS.len() - 1) % KNOBS.len(),
            "Down" => self.knob = (self.knob + 1) % KNOBS.len(),
            "Left" => return Some(set(self, Some("-"))),
            "Right" => return Some(set(self, Some("+"))),
            "Backspace" | "Delete" => return Some(set(self, Some(&value(&self.unturned()).to_string()))),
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

    /// Turns only the knobs that are not there already, so that the others go on following the model.
    pub(in crate::tui::state) fn turn_knobs_to(&mut self, sampling: Sampling) {
        self.changed_sampling = SamplingOverrides::between(self.unturned(), sampling);
    }

    pub(super) fn steer(&mut self) -> Handled {
        self.reopened_sampling = None;
        self.tell_of_remote_sampling();
        self.effects.extend(self.turn.as_ref().map(|turn| Effect::SetSampling(turn.job, self.sampling())));
        Ok(())
    }

    /// `None` leaves it to the template.
    pub fn thinks(&self) -> Option<bool> {
        self.changed_think.or(self.reply_settings().think)
    }

    pub fn think(&mut self, given: Option<&str>) -> Handled {
        let (given, model) = (action::argument("think", given, parse::switch)?, self.ready_model()?);
        let usual = model.thinks.ok_or_else(|| format!("{} has no switch for thinking.", model.name))?;
        let think = given.unwrap_or(!self.thinks().unwrap_or(usual));
        self.changed_think = Some(think);
        self.notify(Tone::Success, format!("Thinking is {} from the next reply.", if think { "on" } else { "off" }));
        self.measure();
        Ok(())
    }
}

fn read<T: std::fmt::Display>(name: &str, current: T, given: Option<&str>, parse: Parser<T>) -> Result<T, String> {
    action::argument(name, given, parse)?.ok_or_else(|| format!("{name} is {current}; add a number to change it."))
}

/// As [`read`], and `+` and `-` step by 0.05, stopping at the end of the range.
fn turn(name: &str, current: f32, given: Option<&str>, parse: Parser<f32>) -> Result<f32, String> {
    let direction = match given {
        Some("+") => 1.0,
        Some("-") => -1.0,
        _ => return read(name, current, given, parse),
    };
    // Rounded, so that steps up and down return to the very same number.
    let next = ((current + direction * STEP) * 1000.0).round() / 1000.0;
    let end_of_range = next.trunc();
    let value = [next, end_of_range].into_iter().find(|value| parse(&value.to_string()).is_ok()).unwrap_or(current);
    // Adding zero turns -0 into 0.
    Ok(value + 0.0)
}
