//! A multi-line text box that moves by graphemes. The draft and the dialogs share it.

mod edits;
mod layout;

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use unicode_segmentation::{GraphemeCursor, UnicodeSegmentation};

pub use edits::{EDITS, REDO, UNDO};
use layout::Layout;

use super::regions::Regions;
use super::{parts, wrap};
use crate::tui::action::keymap;
use crate::tui::input::Input;
use crate::tui::theme::Theme;

/// Undo is limited because the draft lives as long as the chat, and its steps would hold every
/// message ever typed.
const MAX_UNDO_STEPS: usize = 1000;
const MAX_UNDO_BYTES: usize = 32 << 20;

#[derive(Debug, Default)]
pub struct Editor {
    text: String,
    /// A byte offset, always between graphemes.
    cursor: usize,
    undo: Vec<Change>,
    redo: Vec<Change>,
    /// The kind of edit that the latest keys made, if the next key may continue it.
    streak: Option<Streak>,
    /// What the last run of cutting keys removed.
    cut: String,
    /// The column that Up and Down aim for, kept across shorter rows.
    goal: Option<usize>,
    layout: Layout,
    first_visible_row: usize,
    drawn: Rect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Streak {
    Typing,
    Deleting,
    Cutting,
}

#[derive(Debug)]
struct Change {
    at: usize,
    removed: String,
    inserted: String,
}

impl Editor {
    pub fn with_text(text: &str) -> Self {
        Self { text: text.into(), cursor: text.len(), ..Self::default() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_at_end(&self) -> bool {
        self.cursor == self.text.len()
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    /// Removes the nearest `text` before the cursor, as one step that can be undone. Returns whether there was any.
    pub fn remove_last(&mut self, text: &str) -> bool {
        let Some(start) = self.before_cursor().rfind(text) else { return false };
        let cursor = self.cursor - text.len();
        self.replace(start..start + text.len(), "", None);
        self.cursor = self.cursor.max(cursor);
        true
    }

    /// The text, unless it is blank or still `original`.
    pub fn changed_from(&self, original: &str) -> Option<String> {
        (self.text != original && !self.text.trim().is_empty()).then(|| self.text.clone())
    }

    pub fn regions(&self) -> Regions {
        Regions::of_text(self.drawn)
    }

    /// Puts the cursor at a cell of the box.
    fn point_at(&mut self, row: usize, column: usize) -> bool {
        let from = self.cursor_row();
        let to = (self.first_visible_row + row).min(self.layout.rows(&self.text).len() - 1);
        self.goal = Some(column);
        self.move_rows(to.cast_signed() - from.cast_signed())
    }

    /// Replaces all the text, as one step that can be undone.
    pub fn set_text(&mut self, text: &str) {
        self.replace(0..self.text.len(), text, None);
    }

    /// Returns `None` for input that the editor does not handle, and `Some(false)` for input that
    /// had no effect, such as Up on the first row.
    pub fn handle(&mut self, input: &Input) -> Option<bool> {
        match input {
            Input::Text(text) => Some(self.insert(text)),
            Input::Key(key) if keymap::is_rebound(key) => None,
            Input::Mouse(_, cell) => Some(self.point_at(cell.y.into(), cell.x.into())),
            _ => EDITS.iter().find(|edit| edit.keys.contains(&input.key())).map(|edit| (edit.run)(self)),
        }
    }

    /// Like [`Editor::handle`], for a single-line box: pasted lines are joined, and the new-line
    /// keys are not handled.
    pub fn handle_line(&mut self, input: &Input) -> Option<bool> {
        match input {
            Input::Text(text) => Some(self.insert(&text.trim_end_matches('\n').replace('\n', " "))),
            _ if edits::NEW_LINE.contains(&input.key()) => None,
            _ => self.handle(input),
        }
    }

    /// The rows that the text takes in a box this wide.
    pub fn height(&mut self, width: u16) -> usize {
        // The last column is for the cursor.
        self.layout.set_columns(width.saturating_sub(1).into());
        self.layout.rows(&self.text).len()
    }

    pub fn draw(&mut self, frame: &mut Frame, area: Rect, placeholder: &str, focused: bool, theme: &Theme) {
        if area.is_empty() {
            return;
        }
        let rows = self.height(area.width);
        let height = usize::from(area.height);
        let row = self.cursor_row();
        let first =
            self.first_visible_row.clamp((row + 1).saturating_sub(height), row).min(rows.saturating_sub(height));
        self.first_visible_row = first;
        self.drawn = area;
        let ranges = self.layout.rows(&self.text);
        for (range, area) in ranges[first..].iter().zip(area.rows()) {
            frame.render_widget(Line::raw(wrap::visible(&self.text[range.clone()])), area);
        }
        if self.text.is_empty() {
            frame.render_widget(Line::styled(wrap::clip(placeholder, area.width.into()), theme.muted), area);
        }
        if focused {
            let column = wrap::width(&self.text[ranges[row].start..self.cursor]).min(usize::from(area.width) - 1);
            frame.set_cursor_position((area.x + column as u16, area.y + (row - first) as u16));
        }
    }

    /// Shows on a border which rows are in sight, if the box beside it does not hold them all.
    pub fn draw_scrollbar(&mut self, frame: &mut Frame, border: Rect, theme: &Theme) {
        parts::scrollbar(frame, border, self.first_visible_row, self.layout.rows(&self.text).len(), theme);
    }

    fn cursor_row(&mut self) -> usize {
        self.layout.row_of(&self.text, self.cursor)
    }

    /// Inserts text at the cursor. A paste gets its own undo step.
    fn insert(&mut self, text: &str) -> bool {
        let is_typing = text.graphemes(true).nth(1).is_none();
        self.replace(self.cursor..self.cursor, text, is_typing.then_some(Streak::Typing))
    }

    fn replace(&mut self, range: Range<usize>, text: &str, streak: Option<Streak>) -> bool {
        if self.text[range.clone()] == *text {
            return false;
        }
        let goes_on = streak.is_some() && streak == self.streak;
        let change = self.apply(range, text);
        self.redo.clear();
        let may_join = goes_on && streak != Some(Streak::Cutting);
        let is_joined = may_join && self.undo.last_mut().is_some_and(|last| last.absorb(&change));
        if !is_joined {
            self.undo.push(change);
            self.forget_oldest_steps();
        }
        self.streak = streak;
        true
    }

    fn forget_oldest_steps(&mut self) {
        let mut bytes = 0;
        let fits = |change: &&Change| {
            bytes += change.removed.len() + change.inserted.len();
            bytes <= MAX_UNDO_BYTES
        };
        let kept = self.undo.iter().rev().take(MAX_UNDO_STEPS).take_while(fits).count();
        self.undo.drain(..self.undo.len() - kept.max(1));
    }

    fn apply(&mut self, range: Range<usize>, text: &str) -> Change {
        let change = Change { at: range.start, removed: self.text[range.clone()].into(), inserted: text.into() };
        self.text.replace_range(range.clone(), text);
        self.layout.follow(&self.text, range, text.len());
        self.move_to(change.at + text.len());
        // The change may have joined two graphemes into one.
        if GraphemeCursor::new(self.cursor, self.text.len(), true).is_boundary(&self.text, 0) == Ok(false) {
            self.cursor = self.next_grapheme();
        }
        change
    }

    fn revert(&mut self, change: Change) -> Change {
        self.apply(change.at..change.at + change.inserted.len(), &change.removed)
    }

    fn undo(&mut self) -> bool {
        let Some(change) = self.undo.pop() else { return false };
        let reverse = self.revert(change);
        self.redo.push(reverse);
        true
    }

    fn redo(&mut self) -> bool {
        let Some(change) = self.redo.pop() else { return false };
        let reverse = self.revert(change);
        self.undo.push(reverse);
        true
    }

    fn span_to(&self, to: usize) -> Range<usize> {
        self.cursor.min(to)..self.cursor.max(to)
    }

    fn delete_to(&mut self, to: usize) -> bool {
        self.replace(self.span_to(to), "", Some(Streak::Deleting))
    }

    /// Consecutive cuts are joined, so that they are put back together.
    fn cut_to(&mut self, to: usize) -> bool {
        if to != self.cursor && self.streak != Some(Streak::Cutting) {
            self.cut.clear();
        }
        let span = self.span_to(to);
        self.cut.insert_str(if to < self.cursor { 0 } else { self.cut.len() }, &self.text[span.clone()]);
        self.replace(span, "", Some(Streak::Cutting))
    }

    fn move_to(&mut self, to: usize) -> bool {
        self.goal = None;
        self.streak = None;
        std::mem::replace(&mut self.cursor, to) != to
    }

    fn move_rows(&mut self, step: isize) -> bool {
        let row = self.cursor_row();
        let rows = self.layout.rows(&self.text);
        let Some(target) = row.checked_add_signed(step).filter(|&target| target < rows.len()) else {
            return false;
        };
        let goal = *self.goal.get_or_insert_with(|| wrap::width(&self.text[rows[row].start..self.cursor]));
        let range = rows[target].clone();
        // The end of a wrapped row is the start of the next.
        let is_wrapped = rows.get(target + 1).is_some_and(|next| next.start == range.end);
        let text = &self.text[range.clone()];
        let stops = text.grapheme_indices(true).chain((!is_wrapped).then_some((text.len(), "")));
        let mut column = 0;
        let is_in_reach = |(_, grapheme): &(usize, &str)| {
            let start = column;
            column += wrap::width(grapheme);
            start <= goal
        };
        self.cursor = range.start + stops.take_while(is_in_reach).last().map_or(0, |(at, _)| at);
        self.streak = None;
        true
    }

    fn previous_grapheme(&self) -> usize {
        self.text[..self.cursor].grapheme_indices(true).next_back().map_or(0, |(at, _)| at)
    }

    fn next_grapheme(&self) -> usize {
        let mut cursor = GraphemeCursor::new(self.cursor, self.text.len(), true);
        cursor.next_boundary(&self.text, 0).ok().flatten().unwrap_or(self.text.len())
    }

    /// The start of the word before the cursor, where words are made of the characters that `in_word` accepts.
    fn word_start(&self, in_word: fn(char) -> bool) -> usize {
        self.cursor - word_length(self.text[..self.cursor].graphemes(true).rev(), in_word)
    }

    fn word_end(&self) -> usize {
        self.cursor + word_length(self.text[self.cursor..].graphemes(true), char::is_alphanumeric)
    }

    fn line_start(&self) -> usize {
        self.text[..self.cursor].rfind('\n').map_or(0, |at| at + 1)
    }

    fn line_end(&self) -> usize {
        self.cursor + self.text[self.cursor..].lines().next().map_or(0, str::len)
    }
}

/// The bytes up to the far end of the first word.
fn word_length<'a>(graphemes: impl Iterator<Item = &'a str>, in_word: fn(char) -> bool) -> usize {
    let mut has_begun = false;
    let before_its_end = |grapheme: &&str| {
        let inside = grapheme.starts_with(in_word);
        has_begun |= inside;
        inside || !has_begun
    };
    graphemes.take_while(before_its_end).map(str::len).sum()
}

impl Change {
    /// Joins the next change to this one if they make one step: a typed word with its spaces, or a run of deleting.
    fn absorb(&mut self, next: &Self) -> bool {
        let begins_word = self.inserted.ends_with(char::is_whitespace) && next.inserted != " ";
        if next.at == self.at + self.inserted.len() && !begins_word {
            self.inserted += &next.inserted;
            self.removed += &next.removed;
        } else if next.inserted.is_empty() && next.at + next.removed.len() == self.at {
            self.at = next.at;
            self.removed.insert_str(0, &next.removed);
        } else {
            return false;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The text after these keys, with a bar for the cursor.
    fn after(text: &str, keys: &str) -> String {
        let mut editor = Editor::default();
        text.chars().for_each(|c| assert_eq!(editor.handle(&Input::Text(c.into())), Some(true)));
        editor.height(12);
        for key in keys.split(' ') {
            editor.handle(&Input::Key(key.into()));
        }
        format!("{}|{}", &editor.text[..editor.cursor], &editor.text[editor.cursor..])
    }

    #[test]
    fn the_cursor_moves_and_deletes_by_graphemes() {
        for grapheme in ["e\u{301}\u{323}", "👩‍👩‍👧", "🇳🇴", "\u{a0}", "\u{3000}", "\u{200b}"] {
            let text = format!("a{grapheme}b");
            assert_eq!(after(&text, "Left Left"), format!("a|{grapheme}b"));
            assert_eq!(after(&text, "Home Right Right"), format!("a{grapheme}|b"));
            assert_eq!(after(&text, "Left Backspace"), "a|b");
            assert_eq!(after(&text, "Home Right Delete"), "a|b");
        }
    }

    #[test]
    fn the_readline_keys_work() {
        assert_eq!(after("cd /usr/bin ", "Ctrl+W"), "cd |");
        assert_eq!(after("cd /usr/bin", "Alt+Backspace"), "cd /usr/|");
        assert_eq!(after("one two three", "Alt+B Alt+B Alt+D"), "one | three");
        assert_eq!(after("one two", "Ctrl+A Alt+F Ctrl+K Ctrl+A Ctrl+Y"), " two|one");
        assert_eq!(after("one\ntwo", "Ctrl+B Ctrl+U"), "one\n|o");
        assert_eq!(after("one\ntwo", "Up Ctrl+E Ctrl+K"), "one|two");
        assert_eq!(after("teh", "Ctrl+B Ctrl+H Ctrl+F Alt+Enter"), "th\n|");
    }

    #[test]
    fn up_and_down_follow_wrapped_rows_and_keep_their_column() {
        assert_eq!(after("one two three four", "Left Left Left Left Up"), "one tw|o three four");
        assert_eq!(after("漢字かな\n\nabcd", "Up Up"), "漢字|かな\n\nabcd");
    }

    #[test]
    fn undo_takes_a_word_at_a_time() {
        assert_eq!(after("one two", "Ctrl+_"), "one |");
        assert_eq!(after("one two", "Ctrl+U Ctrl+_"), "one two|");
        assert_eq!(after("one two", "Ctrl+_ Ctrl+_ Alt+Y"), "one |");
        assert_eq!(after("one two", "Backspace Backspace Left Backspace Delete Ctrl+_"), "one t|");
        assert_eq!(after("one two three", "Ctrl+W Ctrl+W Alt+Home Ctrl+Y"), "two three|one ");
    }

    #[test]
    fn a_paste_is_undone_apart_from_the_typing_around_it() {
        let mut editor = Editor::default();
        for text in ["a", "pasted", "b", "c"] {
            editor.handle(&Input::paste(text));
        }
        let steps = std::iter::from_fn(|| editor.undo().then(|| editor.text.clone()));
        assert_eq!(steps.collect::<Vec<_>>(), ["apasted", "a", ""]);
    }

    fn any_input() -> impl Strategy<Value = Input> {
        let keys: Vec<_> = EDITS.iter().map(|edit| Input::Key(edit.keys[0].into())).collect();
        prop_oneof![prop::sample::select(keys), "[a \n\t漢\u{301}\u{200d}👩🇳]{1,3}".prop_map(Input::Text)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_cursor_stays_between_graphemes_and_everything_can_be_undone(
            inputs in prop::collection::vec(any_input(), 0..40),
            width in 0..8u16,
        ) {
            let mut editor = Editor::with_text("start");
            editor.height(width);
            for input in &inputs {
                editor.handle(input);
                let mut boundaries = editor.text.grapheme_indices(true).map(|(at, _)| at).chain([editor.text.len()]);
                prop_assert!(boundaries.any(|at| at == editor.cursor));
                prop_assert_eq!(editor.layout.rows(&editor.text), wrap::rows(&editor.text, width.saturating_sub(1).into()));
            }
            while editor.undo() {}
            prop_assert_eq!(editor.text(), "start");
        }
    }
}
