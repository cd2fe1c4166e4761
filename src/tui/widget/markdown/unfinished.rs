//! Parsing Markdown that is still streaming. Open markup is closed as it most likely will be, so that the layout does
//! not jump.

use super::blocks::{self, Kind, Parsed};
use crate::chat::markup::{Markup, is_unspaced};

/// A longer line of only markup characters is taken for ASCII art, and is shown as it grows.
const MAX_HIDDEN_BYTES: usize = 200;

pub fn read(text: &str) -> Parsed {
    let mut markup = Markup::growing(without_half_a_break(without_bare_marks(text)));
    let mut read = blocks::read_markup(&markup);
    match read.blocks.last_mut().map(|block| &mut block.kind) {
        Some(Kind::Code { is_growing, .. }) => *is_growing = true,
        Some(kind) => {
            let mut whole = with_marks_closed(&markup.source);
            if *kind == Kind::Text {
                whole += &missing_table_rule(&whole).unwrap_or_default();
            }
            if whole != markup.source {
                markup.source = whole;
                read.blocks = blocks::read_markup(&markup).blocks;
            }
        }
        None => {}
    }
    read
}

fn split_last_line(text: &str) -> (&str, &str) {
    text.split_at(text.rfind('\n').map_or(0, |at| at + 1))
}

/// Hides a last line of only markup characters, which could still become a bullet, a rule, a fence or a heading's
/// underline.
fn without_bare_marks(text: &str) -> &str {
    let (before, line) = split_last_line(text);
    let rest = line.trim_start_matches(|c: char| c.is_whitespace() || "#*-+_=`~>|:".contains(c));
    let is_bare = ["[ ] ", "[x] "].iter().any(|task| task.starts_with(rest));
    if is_bare && line.len() <= MAX_HIDDEN_BYTES { before } else { text }
}

/// Hides an incomplete `<br>` at the end of a table row.
fn without_half_a_break(text: &str) -> &str {
    let is_row = split_last_line(text).1.trim_start().starts_with('|');
    match text.rfind('<') {
        Some(at) if is_row && ["<br/", "<br /"].iter().any(|tag| tag.starts_with(&text[at..])) => &text[..at],
        _ => text,
    }
}

/// Returns the delimiter row that would make the last line a table's header, if it looks like one.
fn missing_table_rule(text: &str) -> Option<String> {
    let (before, line) = split_last_line(text.strip_suffix('\n').unwrap_or(text));
    let cells = line.trim().strip_prefix('|')?;
    if before.lines().next_back().is_some_and(|line| line.contains('|')) {
        return None;
    }
    let columns = cells.strip_suffix('|').unwrap_or(cells).replace("\\|", "").split('|').count();
    let line_break = if text.ends_with('\n') { "" } else { "\n" };
    Some(format!("{line_break}{}{}|", &line[..line.len() - line.trim_start().len()], "|-".repeat(columns)))
}

/// Closes the emphasis, code and link that are open on the last line.
fn with_marks_closed(text: &str) -> String {
    let (before, line) = split_last_line(text);
    // Marks at the very end open nothing yet, and what they close is closed below.
    let mut line = line.trim_end_matches([' ', '*', '_', '~', '[', '\\']);
    let mut closers: Vec<&str> = Vec::new();
    let mut at = 0;
    while let Some(found) = line[at..].find(['\\', '`', '*', '_', '~', '[', ']', ')']) {
        let (done, rest) = line.split_at(at + found);
        let mark = rest.as_bytes()[0];
        let repeats = if b"`*_~".contains(&mark) { rest.bytes().take_while(|&byte| byte == mark).count() } else { 1 };
        let (run, after) = rest.split_at(repeats);
        at += found + repeats;
        let open = closers.last().copied().unwrap_or_default();
        let is_in_word = done.ends_with(|c: char| c.is_alphanumeric() && (mark == b'_' || !is_unspaced(c)));
        let starts_word = !is_in_word && !after.starts_with(char::is_whitespace);
        match mark {
            b'`' | b')' if open == run => _ = closers.pop(),
            _ if open.starts_with(['`', ')']) => {}
            b'\\' => at += after.chars().next().map_or(0, char::len_utf8),
            b'`' if after.is_empty() => {
                line = done.trim_end();
                at = line.len();
            }
            b'`' => closers.push(run),
            b'[' if starts_word => closers.push("]()"),
            b']' if open == "]()" => {
                closers.pop();
                closers.extend(if after.is_empty() { Some("()") } else { after.starts_with('(').then_some(")") });
            }
            b'*' | b'_' | b'~' if open.starts_with(&run[..1]) && !done.ends_with(char::is_whitespace) => {
                // One run may close several, as in `**a *b***`, or a part of one, as in `***a* b**`.
                let mut left = repeats;
                while let Some(closer) = closers.pop_if(|closer| left > 0 && closer.starts_with(&run[..1])) {
                    closers.extend(closer.get(left..).filter(|rest| !rest.is_empty()));
                    left = left.saturating_sub(closer.len());
                }
            }
            b'*' | b'_' | b'~' if starts_word && run != "~" => closers.push(run),
            _ => {}
        }
    }
    [before, line].into_iter().chain(closers.into_iter().rev()).collect()
}
