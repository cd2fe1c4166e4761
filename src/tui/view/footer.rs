//! The bottom line: the keys that matter right now.

use ratatui::text::Line;

use super::parts;
use crate::tui::action::{self, Action, shortcut};
use crate::tui::state::{Focus, State};
use crate::tui::theme::Theme;

pub fn line(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    if let Some(dialog) = state.dialogs.last() {
        return parts::hints(dialog.hints(), width, theme);
    }
    if state.focus == Focus::Panel {
        let hints = vec![("↑↓", "choose"), ("←→", "adjust"), ("Backspace", "reset"), ("Tab", "next"), ("Esc", "back")];
        return parts::hints(hints, width, theme);
    }
    let typed = action::parse(state.draft.text()).map(|(name, _)| name);
    let matches: Vec<&Action> =
        action::all().filter(|a| typed.is_some_and(|name| a.command.starts_with(name))).collect();
    match matches[..] {
        [] => {}
        [only] => return parts::hints(vec![(only.usage(), only.help)], width, theme),
        _ => return parts::hints(matches.iter().map(|a| (format!("/{}", a.command), "")).collect(), width, theme),
    }

    let both_keys = |command| action::named(command).map(Action::key_names).unwrap_or_default();
    let knobs = [(both_keys("temperature"), "temperature"), (both_keys("top-p"), "top-p")];
    let is_busy = state.turn.is_some() || state.loading.is_some();
    let mut hints = vec![if is_busy { (shortcut("stop"), "stop") } else { (shortcut("system"), "system prompt") }];
    hints.extend(knobs);
    if state.conversation.last().is_some() {
        hints.extend([(shortcut("save"), "save"), (shortcut("retry"), "retry"), (shortcut("new"), "new")]);
    }
    hints.push((shortcut("model"), "model"));
    // The way to all the others is never the one to be left out.
    let help = parts::hints(vec![(shortcut("help"), "help")], width, theme);
    let mut line = parts::hints(hints, width.saturating_sub(help.width()), theme);
    line.spans.extend(help.spans);
    line
}
