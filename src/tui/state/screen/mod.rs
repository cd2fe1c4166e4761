//! Moving about the screen, backing out of things, and leaving.

mod copy;
mod find;
mod focus;
mod mouse;
mod notice;

pub use copy::Copied;
pub use focus::{Focus, SELECTION_KEYS};
pub use mouse::Mouse;
pub use notice::{Notice, Tone};

use super::{Effect, State};
use crate::tui::action::{Handled, shortcut};
use crate::tui::dialog::Help;

impl State {
    pub fn stop(&mut self, _: Option<&str>) -> Handled {
        self.back_out();
        Ok(())
    }

    /// Handles Ctrl+C. A single press never quits, even if the reply ends just before it.
    pub fn cancel(&mut self, _: Option<&str>) -> Handled {
        let is_armed = self.quit_armed_until.take().is_some_and(|until| self.now < until);
        if self.back_out() {
            return Ok(());
        }
        if !self.draft.text().is_empty() {
            self.put_draft_away();
        } else if is_armed {
            return self.quit(None);
        } else {
            self.notify(Tone::Plain, format!("Press {} again to quit.", shortcut("cancel")));
            self.quit_armed_until = self.notice.as_ref().and_then(|notice| notice.until);
        }
        Ok(())
    }

    /// Closes or stops the topmost thing, and says whether there was one.
    fn back_out(&mut self) -> bool {
        if let Some(dialog) = self.dialogs.pop() {
            if let Some(text) = dialog.unsaved_text() {
                self.remember_abandoned_text(text);
            }
        } else if self.turn.is_some() && self.focus != Focus::Find {
            self.interrupt();
        } else if self.focus != Focus::Draft {
            self.set_focus(Focus::Draft);
        } else if self.loading.is_some() {
            self.stop_loading();
        } else {
            return false;
        }
        // With no model loaded or loading, the queued messages would never be sent.
        if self.model.is_none() && self.loading.is_none() {
            self.return_queue_to_draft(None);
        }
        true
    }

    pub fn scroll(&mut self, direction: Option<&str>) -> Handled {
        match direction {
            Some("up") => self.transcript.scroll_pages(-1),
            Some("down") => self.transcript.scroll_pages(1),
            _ => return Err("/scroll: expected up or down".into()),
        }
        Ok(())
    }

    pub fn start(&mut self, _: Option<&str>) -> Handled {
        self.transcript.show_start();
        Ok(())
    }

    pub fn end(&mut self, _: Option<&str>) -> Handled {
        self.transcript.follow_end();
        Ok(())
    }

    pub fn toggle_panel(&mut self, _: Option<&str>) -> Handled {
        self.panel_folded ^= true;
        Ok(())
    }

    pub fn help(&mut self, _: Option<&str>) -> Handled {
        self.dialogs.push(Box::new(Help::default()));
        Ok(())
    }

    pub fn redraw(&mut self, _: Option<&str>) -> Handled {
        self.effects.push(Effect::Redraw);
        Ok(())
    }

    pub fn suspend(&mut self, _: Option<&str>) -> Handled {
        self.effects.push(Effect::Suspend);
        Ok(())
    }
}
