//! What an empty conversation shows.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::text::{Line, Text};

use crate::service::ModelInfo;
use crate::tui::action::shortcut;
use crate::tui::state::State;
use crate::tui::theme::Theme;
use crate::tui::widget::wrap;

const WORDMARK: [&str; 4] = [
    "█ █                ▄   ▄      ",
    "█ █ ▀▀▄ █▀▄▀▄ ▀▀▄ ▀█▀ ▀█▀ █  █",
    "█ █ ▄▀█ █ █ █ ▄▀█  █   █  ▀▄▄█",
    "▀ ▀ ▀▀▀ ▀ ▀ ▀ ▀▀▀   ▀   ▀  ▄▄▀",
];
/// The rows that the system prompt above may take.
const CLEARANCE: usize = 4;

pub fn draw(frame: &mut Frame, area: Rect, state: &State, theme: &Theme) {
    let words = match (&state.loading, &state.model) {
        (Some(_), _) => "Getting the model ready. You can start typing.".into(),
        (None, None) => format!("No model is loaded. {} chooses one.", shortcut("model")),
        (None, Some(ModelInfo { name, remote: Some(remote), .. })) => {
            format!("{name} is ready at {}. What you send goes there; drafts stay here.", remote.host)
        }
        (None, Some(model)) if model.chats => format!("{} is ready, on this machine.", model.name),
        (None, Some(model)) => format!("{} does not chat: it continues whatever you begin.", model.name),
    };
    let mut lines = wrap::lines(&words, area.width.into(), theme.muted);
    let clearance = if state.conversation.system.is_empty() { 0 } else { 2 * CLEARANCE };
    if usize::from(area.width) >= wrap::width(WORDMARK[0]) && usize::from(area.height) > WORDMARK.len() + 2 + clearance
    {
        lines.splice(..0, WORDMARK.map(|row| Line::styled(row, theme.accent)).into_iter().chain([Line::default()]));
    }
    if usize::from(area.height) >= lines.len() + clearance {
        let middle = area.centered_vertically(Constraint::Length(lines.len() as u16));
        frame.render_widget(Text::from(lines).centered(), middle);
    }
}
