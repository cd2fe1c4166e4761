//! The bottom line: the keys that matter right now.

use ratatui::text::Line;

use crate::text::Role;
use crate::tui::action::{self, shortcut, shortcuts};
use crate::tui::state::{Focus, SELECTION_KEYS, State};
use crate::tui::theme::Theme;
use crate::tui::widget::parts;

pub fn line(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    if let Some(dialog) = state.dialogs.last() {
        return parts::hints(dialog.hints(), width, theme);
    }
    if let Some(hints) = focus_hints(state) {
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
    // Help is always shown, since it lists every other key.
    let help = parts::hints(vec![(shortcut("help"), "help")], width, theme);
    let mut line = parts::hints(hints, width.saturating_sub(help.width()), theme);
    line.spans.extend(help.spans);
    line
}

/// Returns the hints for a command that is being typed.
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

/// Returns the hints of the focused part, most important first, if it has keys of its own.
fn focus_hints(state: &State) -> Option<Vec<(String, &'static str)>> {
    let hint = |key: &str, meaning| (key.to_owned(), meaning);
    let escape = if state.turn.is_some() { "stop" } else { "back" };
    if state.focus == Focus::Panel {
        let hints = [("↑↓", "choose"), ("←→", "adjust"), ("Backspace", "reset"), ("Tab", "next"), ("Esc", escape)];
        return Some(hints.map(|(key, meaning)| hint(key, meaning)).into());
    }
    if state.focus == Focus::Find {
        let is_empty = state.search.as_ref().is_some_and(|search| search.query.text().is_empty());
        let enter = if is_empty && !state.last_search.is_empty() { "search again" } else { "earlier" };
        return Some(vec![hint("Enter", enter), hint("↑↓", "step"), hint("Tab", "select"), hint("Esc", "close")]);
    }
    let node = state.selected().filter(|_| state.focus == Focus::Conversation)?;
    let [copy, edit, continue_reply] = SELECTION_KEYS.map(|(key, command)| hint(key, command));
    let has_branches = state.conversation.branches(node).1.len() > 1;
    let mut hints = vec![if has_branches { hint("←→", "branch") } else { hint("↑↓", "select") }];
    hints.extend([copy, edit, (shortcut("retry"), "retry")]);
    hints.extend((node.message.role == Role::Assistant).then_some((continue_reply.0, "go on")));
    hints.extend(node.reply.as_ref().map(|_| (shortcut("inspect"), "inspect")));
    hints.extend([hint("Esc", escape), hint("Shift+↑↓", "by messages")]);
    Some(hints)
}
