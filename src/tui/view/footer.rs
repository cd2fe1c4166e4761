//! The bottom line: the keys that matter right now.

use ratatui::text::Line;

use super::parts;
use crate::tui::action::{self, shortcut, shortcuts};
use crate::tui::state::State;
use crate::tui::theme::Theme;

pub fn line(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    if let Some(dialog) = state.dialogs.last() {
        return parts::hints(dialog.hints(), width, theme);
    }
    if let Some(hints) = state.focus_hints() {
        return parts::hints(hints, width, theme);
    }
    if let Some(hints) = command_hints(state) {
        return parts::hints(hints, width, theme);
    }

    let knobs = [(shortcuts("temperature"), "temperature"), (shortcuts("top-p"), "top-p")];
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

/// While a command is being typed.
fn command_hints(state: &State) -> Option<Vec<(String, &'static str)>> {
    let (name, _) = action::parse(state.draft.text())?;
    let mut hints: Vec<_> = if state.completion.offers.is_empty() {
        action::named(name).ok().map(|action| (action.usage(), action.help)).into_iter().collect()
    } else {
        let run = (!state.completion.enter_completes()).then(|| (shortcut("send"), "run"));
        [("Tab".into(), "complete"), ("↑↓".into(), "choose")].into_iter().chain(run).collect()
    };
    hints.extend(state.set_aside.as_ref().map(|_| ("Esc".into(), "back to your draft")));
    (!hints.is_empty()).then_some(hints)
}
