//! The mouse. It only does what keys can also do.

use ratatui::layout::Position;

use crate::config::parse;
use crate::tui::action::{self, Handled};
use crate::tui::dialog::Response;
use crate::tui::input::{Gesture, Input};
use crate::tui::state::{Focus, State, Tone};
use crate::tui::widget::regions::{Regions, Target};

const ROWS_A_NOTCH: isize = 3;

#[derive(Default)]
pub struct Mouse {
    /// Whether mouse capture is off, so that the terminal can select text.
    pub is_off: bool,
    /// The clickable regions of the latest frame.
    pub regions: Regions,
    /// The position and target of the latest click. A drag applies to that target wherever the pointer moves.
    held: Option<(Position, Target)>,
}

impl State {
    pub fn toggle_mouse(&mut self, given: Option<&str>) -> Handled {
        self.mouse.is_off = !action::argument("mouse", given, parse::switch)?.unwrap_or(self.mouse.is_off);
        let text = match self.mouse.is_off {
            true => "The mouse is the terminal's, to select text with. /mouse takes it back.",
            false => "The mouse scrolls and clicks. Hold Shift to select text.",
        };
        self.notify(Tone::Plain, text);
        Ok(())
    }

    pub fn point(&mut self, gesture: Gesture, at: Position) -> Handled {
        match gesture {
            Gesture::Wheel(step) => return self.turn_wheel(step),
            Gesture::Click => self.mouse.held = self.mouse.regions.at(at).map(|target| (at, target)),
            Gesture::Drag => {}
        }
        let Some((start, target)) = self.mouse.held.clone() else { return Ok(()) };
        match target {
            // A drag of only one cell is an imprecise click, so it gets no hint.
            Target::Message(_) if start.x.abs_diff(at.x) + start.y.abs_diff(at.y) > 1 => {
                self.notify(Tone::Plain, "Hold Shift to select text, or leave the mouse to the terminal with /mouse.");
            }
            Target::Slider { knob, track } if start.x >= track.x && start.x < track.right() => {
                return self.slide(knob, f32::from(at.x.saturating_sub(track.x)) / f32::from(track.width - 1));
            }
            _ if gesture == Gesture::Drag => {}
            Target::Hint(name) => return self.follow_hint(name),
            Target::Message(code) if code.code.is_some() && self.transcript.selection() == Some(code) => {
                return self.copy(None);
            }
            Target::Message(selection) => self.select_in_place(selection),
            Target::Branch { depth, step } => self.step_branch(depth, step),
            Target::Text(corner) => {
                if self.dialogs.is_empty() {
                    self.set_focus(Focus::Draft);
                }
                let inside = Position::new(at.x.saturating_sub(corner.x), at.y.saturating_sub(corner.y));
                return self.route(&Input::Mouse(gesture, inside));
            }
            Target::Slider { knob, .. } => {
                self.knob = knob;
                self.set_focus(Focus::Panel);
            }
            Target::Item(0) => return self.route(&Input::Key("Enter".into())),
            Target::Item(below) => return (0..below.abs()).try_for_each(|_| self.route(&arrow(below))),
        }
        Ok(())
    }

    /// Offers the wheel to the top dialog as the keys `WheelUp` and `WheelDown`, and falls back to the arrow keys.
    fn turn_wheel(&mut self, step: isize) -> Handled {
        let Some(dialog) = self.dialogs.last_mut() else {
            self.transcript.scroll_rows(step * ROWS_A_NOTCH);
            return Ok(());
        };
        match dialog.input(&Input::Key(format!("Wheel{}", arrow(step).key()))) {
            Response::Pass => (0..ROWS_A_NOTCH).try_for_each(|_| self.route(&arrow(step))),
            _ => Ok(()),
        }
    }

    fn follow_hint(&mut self, name: String) -> Handled {
        match action::parse(&name) {
            Some((command, _)) => self.run(action::named(command)?, None),
            None if !name.is_ascii() => Ok(()),
            None => self.route(&if name.len() == 1 { Input::Text(name) } else { Input::Key(name) }),
        }
    }
}

fn arrow(step: isize) -> Input {
    Input::Key(if step < 0 { "Up" } else { "Down" }.into())
}
