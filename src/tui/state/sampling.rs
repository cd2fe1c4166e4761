//! The knobs. A change reaches a running reply before its next token.

use super::{Effect, State, Tone};
use crate::config::parse;
use crate::generate::Sampling;
use crate::tui::action::Handled;
use crate::tui::keys::Input;

const STEP: f32 = 0.05;

impl State {
    pub fn sampling(&self) -> Sampling {
        self.changed_sampling.over(self.settings.sampling)
    }

    pub fn fixed_seed(&self) -> Option<u64> {
        self.changed_seed.unwrap_or(self.settings.seed)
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
        self.changed_sampling.top_k = Some(read("top-k", self.sampling().top_k, given, parse::top_k)?);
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

    pub fn seed(&mut self, given: Option<&str>) -> Handled {
        let seed = given.map(|text| parse::seed(text).map_err(|expected| format!("/seed {text}: {expected}")));
        self.changed_seed = Some(seed.transpose()?);
        let text = self.fixed_seed().map_or("a fresh seed".into(), |seed| format!("seed {seed}"));
        self.notify(Tone::Success, format!("Each new reply gets {text}."));
        Ok(())
    }

    /// Input while the panel has the focus. `None` leaves it to the actions and the draft.
    pub(super) fn panel_input(&mut self, input: &Input) -> Option<Handled> {
        match input.key() {
            "Left" => Some(self.temperature(Some("-"))),
            "Right" => Some(self.temperature(Some("+"))),
            _ => None,
        }
    }

    fn steer(&mut self) -> Handled {
        self.effects.extend(self.turn.as_ref().map(|turn| Effect::SetSampling(turn.job, self.sampling())));
        Ok(())
    }
}

type Parser<T> = fn(&str) -> Result<T, String>;

fn read<T: std::fmt::Display>(name: &str, current: T, given: Option<&str>, parse: Parser<T>) -> Result<T, String> {
    let text = given.ok_or_else(|| format!("{name} is {current}; add a number to change it."))?;
    parse(text).map_err(|expected| format!("/{name} {text}: {expected}"))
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
    let end_of_range = if direction > 0.0 { next.floor() } else { next.max(0.0) };
    Ok([next, end_of_range].into_iter().find(|value| parse(&value.to_string()).is_ok()).unwrap_or(current).abs())
}
