//! How the chat looks.

use super::State;
use crate::tui::action::Handled;

#[derive(Default)]
pub struct Appearance {
    pub thinking_open: bool,
}

impl State {
    pub fn toggle_thinking(&mut self, _: Option<&str>) -> Handled {
        self.appearance.thinking_open ^= true;
        Ok(())
    }
}
