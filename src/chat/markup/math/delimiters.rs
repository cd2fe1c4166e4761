//! Finds the formulas of a reply. This comes before Markdown, which would take their backslashes, stars and bars.
//!
//! The search for a closing delimiter ends at the next opening one of its kind, so the time is linear.

use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Parser, Tag};

use super::commands::takes_text;
use super::parser::first_token;
use super::prose::{Candidate, has_command, has_words, item_text};
use super::{End, Formula, symbols};
use crate::chat::markup::OPTIONS;

/// More dollar signs inside the `\text` of one formula mean that its brace was never closed.
const MAX_INNER_DOLLARS: usize = 16;

const MATH_FENCE: &str = "```math\n";
const BOXED: &str = r"\boxed{";

#[derive(Default)]
pub struct Found {
    /// In order, each with its place in the text.
    pub formulas: Vec<(Range<usize>, Formula)>,
    /// The first delimiter whose meaning more text could change.
    pub undecided: Option<usize>,
}

/// With `is_growing`, a formula that is open at the end of the text counts too.
pub fn find(text: &str, is_growing: bool) -> Found {
    if !text.contains(['$', '\\']) && !text.contains(MATH_FENCE) {
        return Found::default();
    }
    let last_line = text.rfind('\n').map_or(0, |at| at + 1);
    let mut finder = Finder { text, is_growing, last_line, line: Line::at(text, 0), found: Found::default() };
    let mut code = code_ranges(text).into_iter().peekable();
    let mut at = 0;
    while let Some(distance) = text[at..].find(['$', '\\', '`']) {
        let start = at + distance;
        finder.follow_lines(at..start);
        while code.next_if(|range| range.end <= start).is_some() {}
        let end = match code.peek() {
            Some(range) if range.start <= start => finder.read_code(range.clone()),
            _ => finder.read(start),
        };
        finder.follow_lines(start..end);
        at = end;
    }
    finder.found
}

/// The ranges of code spans, code blocks and autolinks, in order.
fn code_ranges(text: &str) -> Vec<Range<usize>> {
    let is_code = |event: &Event| {
        matches!(
            event,
            Event::Code(_) | Event::Start(Tag::CodeBlock(_) | Tag::Link { link_type: LinkType::Autolink, .. })
        )
    };
    let events = Parser::new_ext(text, OPTIONS).into_offset_iter();
    events.filter(|(event, _)| is_code(event)).map(|(_, range)| range).collect()
}

#[derive(Clone, Copy)]
struct Line {
    /// Where its text starts, after the marks of its quotes and its list item.
    start: usize,
    quotes: usize,
}

impl Line {
    fn at(text: &str, at: usize) -> Self {
        let unquoted = text[at..].trim_start_matches([' ', '\t', '>']);
        let quotes = text[at..text.len() - unquoted.len()].matches('>').count();
        Self { start: text.len() - item_text(unquoted).unwrap_or(unquoted).trim_start_matches(' ').len(), quotes }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Dollar,
    DoubleDollar,
    Parenthesis,
    Bracket,
    /// Such as `\begin{align}`, which TeX allows without delimiters around it.
    Environment,
}

struct Delimiters<'a> {
    kind: Kind,
    open: &'a str,
    close: String,
}

impl<'a> Delimiters<'a> {
    fn starting(text: &'a str) -> Option<Self> {
        let (kind, open, close) = match first_token(text) {
            "$" if text.starts_with("$$$") => return None,
            "$" if text.starts_with("$$") => (Kind::DoubleDollar, "$$", "$$".into()),
            "$" => (Kind::Dollar, "$", "$".into()),
            r"\(" => (Kind::Parenthesis, r"\(", r"\)".into()),
            r"\[" => (Kind::Bracket, r"\[", r"\]".into()),
            r"\begin" => {
                let rest = text.strip_prefix(r"\begin{")?;
                let after = rest.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '*');
                let name = &rest[..rest.len() - after.len()];
                symbols::environment(name)?;
                let open = &text[..text.len() - after.strip_prefix('}')?.len()];
                (Kind::Environment, open, format!(r"\end{{{name}}}"))
            }
            _ => return None,
        };
        Some(Self { kind, open, close })
    }
}

struct Finder<'a> {
    text: &'a str,
    is_growing: bool,
    last_line: usize,
    line: Line,
    found: Found,
}

impl Finder<'_> {
    fn follow_lines(&mut self, passed: Range<usize>) {
        if let Some(at) = self.text[passed.clone()].rfind('\n') {
            self.line = Line::at(self.text, passed.start + at + 1);
        }
    }

    /// Reads what starts with the dollar sign, backslash or backtick at `start`, and returns its end.
    fn read(&mut self, start: usize) -> usize {
        let rest = &self.text[start..];
        if rest.starts_with(BOXED) {
            return self.read_boxed(start);
        }
        let Some(delimiters) = Delimiters::starting(rest) else {
            let dollars = rest.len() - rest.trim_start_matches('$').len();
            return start + dollars.max(first_token(rest).len());
        };
        let inside = start + delimiters.open.len();
        let (mut stop, is_closed) = self.search(inside, &delimiters);
        // The search may have stopped at a blank line, which the next line can still make part of the formula.
        if self.text.len() - self.text[stop..].trim_start_matches([' ', '\t', '\n', '>']).len() >= self.last_line {
            self.found.undecided.get_or_insert(start);
        }
        let end = match is_closed {
            true => End::Closed,
            false if self.is_growing && stop == self.text.len() => End::Growing,
            false => End::Missing,
        };
        if end == End::Missing && start != self.line.start {
            // The lines after it may well be other blocks.
            stop = self.text[inside..stop].find('\n').map_or(stop, |at| inside + at);
        }
        let after = if is_closed { stop + delimiters.close.len() } else { stop };
        let tex = self.unquoted(inside..stop);
        let candidate = Candidate {
            before: &self.text[..start],
            tex: &tex,
            after: &self.text[after..],
            is_in_table: self.text[self.line.start..].starts_with('|'),
        };
        if delimiters.kind == Kind::Bracket && !is_closed && candidate.is_in_path() {
            // Markdown would take the path's backslash for an escape.
            return self.push_inline(start..inside, End::Missing);
        }
        if !is_formula(&candidate, delimiters.kind, end, start == self.line.start) {
            return inside;
        }
        let is_display = !matches!(delimiters.kind, Kind::Dollar | Kind::Parenthesis);
        let mut tex = if delimiters.kind == Kind::Environment { self.unquoted(start..after) } else { tex };
        let mut range = start..after;
        match (end, &self.text.as_bytes()[after..]) {
            // Trailing punctuation joins a display formula, or it would be left on a row of its own.
            (End::Closed, [mark @ (b'.' | b',')] | [mark @ (b'.' | b','), b'\n', ..]) if is_display => {
                tex.push(char::from(*mark));
                range.end += 1;
            }
            (End::Growing, _) => tex.truncate(tex.strip_suffix('$').unwrap_or(&tex).len()),
            _ => {}
        }
        let formula = Formula { written: self.unquoted(range.clone()), tex, is_display, end };
        self.found.formulas.push((range.clone(), formula));
        range.end
    }

    /// A closed `math` fence is a formula if it can be drawn, and any other code stays code. Returns its end.
    fn read_code(&mut self, range: Range<usize>) -> usize {
        if !self.text[range.clone()].starts_with(MATH_FENCE) {
            return range.end;
        }
        if range.end >= self.last_line {
            self.found.undecided.get_or_insert(range.start);
        }
        let written = self.unquoted(range.clone());
        if let Some(tex) = written.strip_prefix(MATH_FENCE).and_then(|rest| rest.strip_suffix("\n```")) {
            let formula = Formula { tex: tex.to_owned(), written, is_display: true, end: End::Closed };
            if formula.tree().is_some() {
                self.found.formulas.push((range.clone(), formula));
            }
        }
        range.end
    }

    /// Models write their final answer as `\boxed{42}` without delimiters too. It stays on one line.
    fn read_boxed(&mut self, start: usize) -> usize {
        if start >= self.last_line {
            self.found.undecided.get_or_insert(start);
        }
        let inside = start + BOXED.len();
        let mut at = inside;
        let mut braces = 1;
        while braces > 0 {
            let token = first_token(&self.text[at..]);
            match token {
                "{" => braces += 1,
                "}" => braces -= 1,
                "" | r"\boxed" => return inside,
                _ if token.ends_with(['\n', '`']) => return inside,
                _ => {}
            }
            at += token.len();
        }
        self.push_inline(start..at, End::Closed)
    }

    /// Records a formula that has no delimiters to remove, and returns its end.
    fn push_inline(&mut self, range: Range<usize>, end: End) -> usize {
        let written = self.text[range.clone()].to_owned();
        let formula = Formula { tex: written.clone(), written, is_display: false, end };
        self.found.formulas.push((range.clone(), formula));
        range.end
    }

    /// Where the formula that starts at `inside` stops, and whether its closing delimiter is there.
    fn search(&self, inside: usize, delimiters: &Delimiters) -> (usize, bool) {
        let first_mark = self.text.len() - self.text[inside..].trim_start().len();
        let mut at = inside;
        let mut environments = usize::from(delimiters.kind == Kind::Environment);
        // The braces that are open within a `\text`.
        let mut text_braces = 0;
        let mut inner_dollars = 0;
        let mut previous = "";
        loop {
            let rest = &self.text[at..];
            let token = first_token(rest);
            if text_braces > 0 && token == "$" && inner_dollars < MAX_INNER_DOLLARS {
                inner_dollars += 1;
            } else if rest.starts_with("$$$") {
                return (at, false);
            } else if rest.starts_with(&delimiters.close) {
                return (at, true);
            } else if token.is_empty() || token.ends_with('`') || rest.starts_with(delimiters.open) {
                return (at, false);
            }
            match token {
                "{" if text_braces > 0 || previous.strip_prefix('\\').is_some_and(takes_text) => text_braces += 1,
                "}" if text_braces > 0 => text_braces -= 1,
                r"\begin" => environments += 1,
                r"\end" => environments = environments.saturating_sub(1),
                "\n" | "\\\n" => {
                    let line_end = at + token.len() - 1;
                    let next = self.text[line_end..].trim_start_matches([' ', '\t', '\n', '>']);
                    let gap = &self.text[line_end..self.text.len() - next.len()];
                    let is_blank = gap[1..].contains('\n');
                    // TeX allows no blank line, but models put some at the edges and between the rows of a table.
                    let is_at_edge =
                        at <= first_mark || delimiters.close.starts_with(next) || next.starts_with(&delimiters.close);
                    let is_excused = delimiters.kind != Kind::Parenthesis && (is_at_edge || environments > 0);
                    let is_before_code = next.starts_with('`') || next.starts_with("~~~");
                    if delimiters.kind == Kind::Dollar || (is_blank && !is_excused) || is_before_code {
                        return (line_end, false);
                    }
                    at = line_end + gap.len();
                    continue;
                }
                _ => {}
            }
            previous = token;
            at += token.len();
        }
    }

    /// The text without the marks and the indentation that its later lines have from the quotes and lists around it.
    fn unquoted(&self, range: Range<usize>) -> String {
        let mut lines = self.text[range].split('\n');
        let mut text = lines.next().unwrap_or_default().to_owned();
        for line in lines {
            let mut line = line.trim_start();
            for _ in 0..self.line.quotes {
                let Some(rest) = line.strip_prefix('>') else { break };
                line = rest.trim_start();
            }
            text.extend(["\n", line]);
        }
        text
    }
}

fn is_formula(candidate: &Candidate, kind: Kind, end: End, starts_line: bool) -> bool {
    let tex = candidate.tex;
    let has_own_line = starts_line && candidate.after.trim_start_matches(' ').chars().next().is_none_or(|c| c == '\n');
    match (kind, end) {
        (Kind::Environment, _) => starts_line,
        _ if candidate.holds_markdown(has_own_line) => false,
        // A stray delimiter must not take over the rest of its sentence.
        (_, End::Missing) if !starts_line && has_words(tex) => false,
        // It is shown as written, which matters only if Markdown would take its backslashes.
        (Kind::Dollar, End::Missing) => tex.starts_with('\\') && !candidate.is_in_table,
        (_, End::Missing) => has_command(tex) && !candidate.is_in_table,
        (Kind::Dollar, End::Growing) => candidate.begins_dollar_formula(),
        (_, End::Growing) if tex.trim().is_empty() => true,
        (Kind::Dollar, End::Closed) => candidate.is_dollar_formula(),
        (Kind::DoubleDollar, _) if !has_own_line => candidate.is_double_dollar_formula(),
        (Kind::Bracket, _) if !has_own_line => candidate.is_bracket_formula(),
        (Kind::Parenthesis, End::Closed) => candidate.is_parenthesis_formula(),
        _ => candidate.may_be_formula(),
    }
}
