//! The keys of every text box. The help lists this table.

use super::Editor;

pub struct Edit {
    pub keys: &'static [&'static str],
    pub help: &'static str,
    /// Returns whether it did anything.
    pub(super) run: fn(&mut Editor) -> bool,
}

const fn edit(keys: &'static [&'static str], help: &'static str, run: fn(&mut Editor) -> bool) -> Edit {
    Edit { keys, help, run }
}

pub(super) const NEW_LINE: &[&str] = &["Shift+Enter", "Alt+Enter", "Ctrl+J"];

pub const UNDO: &[&str] = &["Ctrl+_", "Alt+Z"];
pub const REDO: &[&str] = &["Alt+Y"];

pub const EDITS: &[Edit] = &[
    edit(NEW_LINE, "New line", |e| e.insert("\n")),
    edit(&["Up"], "Row up, or a queued or earlier message", |e| e.move_rows(-1)),
    edit(&["Down"], "Row down, or a later message", |e| e.move_rows(1)),
    edit(&["Left", "Ctrl+B"], "Character left", |e| e.move_to(e.previous_grapheme())),
    edit(&["Right", "Ctrl+F"], "Character right", |e| e.move_to(e.next_grapheme())),
    edit(&["Alt+B", "Ctrl+Left", "Alt+Left"], "Word left", |e| e.move_to(e.word_start(char::is_alphanumeric))),
    edit(&["Alt+F", "Ctrl+Right", "Alt+Right"], "Word right", |e| e.move_to(e.word_end())),
    edit(&["Home", "Ctrl+A"], "Start of the line", |e| e.move_to(e.line_start())),
    edit(&["End", "Ctrl+E"], "End of the line", |e| e.move_to(e.line_end())),
    edit(&["Alt+Home"], "Start of the text", |e| e.move_to(0)),
    edit(&["Alt+End"], "End of the text", |e| e.move_to(e.text.len())),
    edit(&["Backspace", "Ctrl+H", "Shift+Backspace"], "Delete left", |e| e.delete_to(e.previous_grapheme())),
    edit(&["Delete", "Ctrl+D"], "Delete right", |e| e.delete_to(e.next_grapheme())),
    edit(&["Ctrl+W"], "Cut back to a space", |e| e.cut_to(e.word_start(|c| !c.is_whitespace()))),
    edit(&["Alt+Backspace", "Ctrl+Backspace"], "Cut the word left", |e| e.cut_to(e.word_start(char::is_alphanumeric))),
    edit(&["Alt+D", "Ctrl+Delete"], "Cut the word right", |e| e.cut_to(e.word_end())),
    edit(&["Ctrl+U"], "Cut to the start of the line", |e| e.cut_to(e.line_start().min(e.previous_grapheme()))),
    edit(&["Ctrl+K"], "Cut to the end of the line", |e| e.cut_to(e.line_end().max(e.next_grapheme()))),
    edit(&["Ctrl+Y"], "Put back what was cut", |e| e.insert(&e.cut.clone())),
    edit(UNDO, "Undo", Editor::undo),
    edit(REDO, "Redo", Editor::redo),
];
