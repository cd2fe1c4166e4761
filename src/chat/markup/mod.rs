//! A model's Markdown, parsed so that no text is lost. The screen and the HTML transcript both render the result.

mod emphasis;
pub mod highlight;
pub mod math;

use std::ops::Range;

use pulldown_cmark::{CowStr, Event, Options, Parser, Tag, TagEnd};

pub use self::emphasis::is_unspaced;
use self::math::Formula;
use crate::text::printable;

const OPTIONS: Options = Options::ENABLE_TABLES.union(Options::ENABLE_TASKLISTS).union(Options::ENABLE_STRIKETHROUGH);

// `printable` removes these three, so no reply has them and no reader sees them. The parser takes them for letters.
/// Separates characters that the parser would otherwise read together as markup.
const FILLER: char = '\u{202A}';
/// A formula's index between these two stands in for it.
const FORMULA_START: char = '\u{2066}';
const FORMULA_END: char = '\u{2069}';

pub struct Markup {
    /// What the parser reads: the text with fillers, and with stand-ins for its formulas.
    pub source: String,
    formulas: Vec<Formula>,
    /// The source line of the first formula that further text could still change.
    pub undecided_line: Option<usize>,
}

pub enum Piece<'a> {
    Markdown(Event<'a>),
    /// A display formula is inline where there is no room for a block: in a heading, a link or a table.
    Math {
        formula: &'a Formula,
        is_display: bool,
    },
}

impl Markup {
    pub fn new(text: &str) -> Self {
        Self::read(text, false)
    }

    /// For a text that may end in the middle of a formula.
    pub fn growing(text: &str) -> Self {
        Self::read(text, true)
    }

    fn read(text: &str, is_growing: bool) -> Self {
        let text = printable(text);
        let found = math::find(&text, is_growing);
        let undecided_line = found.undecided.map(|at| {
            let earlier = found.formulas.iter().take_while(|(range, _)| range.end <= at);
            line_breaks(&text[..at]) - earlier.map(|(_, formula)| line_breaks(&formula.written)).sum::<usize>()
        });
        let mut source = String::new();
        let mut formulas = Vec::new();
        let mut done = 0;
        for (range, formula) in found.formulas {
            source += &format!("{}{FORMULA_START}{}{FORMULA_END}", &text[done..range.start], formulas.len());
            formulas.push(formula);
            done = range.end;
        }
        source += &text[done..];
        // The parser would swallow `[1]: address`, and let it change blocks that are far away.
        let source = emphasis::allow_unspaced_emphasis(&source).replace("]:", &format!("]{FILLER}:"));
        Self { source, formulas, undecided_line }
    }

    /// How many lines of the text end before this offset in the source.
    pub fn lines_before(&self, offset: usize) -> usize {
        let before = &self.source[..offset];
        let formulas = &self.formulas[..before.matches(FORMULA_END).count()];
        line_breaks(before) + formulas.iter().map(|formula| line_breaks(&formula.written)).sum::<usize>()
    }

    /// The parsed pieces, each with its range in the source. HTML comes as text, and a line break is always kept, with
    /// the indentation
    /// after it. Pass every text through [`printable`].
    pub fn pieces(&self) -> Vec<(Piece<'_>, Range<usize>)> {
        let mut reader = Reader { markup: self, pieces: Vec::new(), containers: 0, single_line_depth: 0, block: None };
        let mut events = Parser::new_ext(&self.source, OPTIONS).into_offset_iter().peekable();
        while let Some((event, range)) = events.next() {
            // The parser drops the cells that a row has beyond those of the head.
            if let (Event::End(TagEnd::TableCell), Some((Event::End(TagEnd::TableRow), row))) = (&event, events.peek())
            {
                let surplus = self.source.get(range.end..row.end).unwrap_or_default();
                let surplus = surplus.trim_matches(|c: char| c == '|' || c.is_whitespace());
                if !surplus.is_empty() {
                    reader.text(format!(" | {surplus}").into(), &range);
                }
            }
            reader.take(event, &range);
        }
        reader.pieces
    }

    /// The text before the first stand-in, its formula, and the text after it.
    fn split_at_formula<'t>(&self, text: &'t str) -> Option<(&'t str, &Formula, &'t str)> {
        let (before, rest) = text.split_once(FORMULA_START)?;
        let (index, after) = rest.split_once(FORMULA_END)?;
        Some((before, self.formulas.get(index.parse::<usize>().ok()?)?, after))
    }

    /// Restores the original text of formulas, for code and URLs, where they are not rendered.
    fn as_written(&self, text: &str) -> CowStr<'static> {
        let mut written = String::new();
        let mut rest = text;
        while let Some((before, formula, after)) = self.split_at_formula(rest) {
            written.extend([before, &formula.written]);
            rest = after;
        }
        (written + rest).replace(FILLER, "").into()
    }
}

fn line_breaks(text: &str) -> usize {
    text.matches('\n').count()
}

/// Whether this HTML is a `<br>`, which is the only way to break a line in a table's cell.
pub fn is_line_break(html: &str) -> bool {
    ["<br>", "<br/>", "<br />"].iter().any(|tag| html.eq_ignore_ascii_case(tag))
}

struct Reader<'a> {
    markup: &'a Markup,
    pieces: Vec<(Piece<'a>, Range<usize>)>,
    /// The open list items and quotes.
    containers: usize,
    /// The open headings, links and cells.
    single_line_depth: usize,
    /// The code block or the cell that is open.
    block: Option<TagEnd>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, mut event: Event<'a>, range: &Range<usize>) {
        let tag = match &event {
            Event::Start(tag) => Some((tag.to_end(), true)),
            Event::End(tag) => Some((*tag, false)),
            _ => None,
        };
        if let Some((tag, opens)) = tag {
            if let Some(marks) = emphasis::literal_marks(&self.markup.source, range, tag) {
                return self.push(Event::Text(marks.into()), range);
            }
            self.follow(tag, opens);
        }
        match event {
            Event::InlineHtml(html) if self.block == Some(TagEnd::TableCell) && is_line_break(&html) => {
                return self.push(Event::HardBreak, range);
            }
            Event::Text(ref mut text) if self.block == Some(TagEnd::CodeBlock) => *text = self.markup.as_written(text),
            Event::Code(ref mut text) => *text = self.markup.as_written(text),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => return self.text(text, range),
            Event::SoftBreak | Event::HardBreak if self.follows_display() => return,
            Event::SoftBreak => return self.line_break(range),
            Event::Start(
                Tag::Link { ref mut dest_url, ref mut title, .. } | Tag::Image { ref mut dest_url, ref mut title, .. },
            ) => {
                *dest_url = self.markup.as_written(dest_url);
                *title = self.markup.as_written(title);
            }
            _ => {}
        }
        self.push(event, range);
    }

    fn follow(&mut self, tag: TagEnd, opens: bool) {
        let step = if opens { 1 } else { -1 };
        match tag {
            TagEnd::Item | TagEnd::BlockQuote(_) => self.containers = self.containers.saturating_add_signed(step),
            TagEnd::Heading(_) | TagEnd::Link | TagEnd::Image | TagEnd::TableCell => {
                self.single_line_depth = self.single_line_depth.saturating_add_signed(step);
            }
            _ => {}
        }
        if matches!(tag, TagEnd::CodeBlock | TagEnd::TableCell) {
            self.block = opens.then_some(tag);
        }
    }

    fn push(&mut self, event: Event<'a>, range: &Range<usize>) {
        self.pieces.push((Piece::Markdown(event), range.clone()));
    }

    fn follows_display(&self) -> bool {
        matches!(self.pieces.last(), Some((Piece::Math { is_display: true, .. }, _)))
    }

    /// Small models often write code without a fence, so indentation is kept: in Python it is significant.
    fn line_break(&mut self, range: &Range<usize>) {
        self.push(Event::HardBreak, range);
        let blanks = self.markup.source[range.end..].chars().take_while(|c| matches!(c, ' ' | '\t'));
        let width: usize = blanks.map(|c| if c == '\t' { 4 } else { 1 }).sum();
        if self.containers == 0 && width > 0 {
            self.push(Event::Text("\u{a0}".repeat(width).into()), range);
        }
    }

    /// A display formula has rows of its own, so the blanks and line breaks on either side of it are dropped.
    fn text(&mut self, text: CowStr<'a>, range: &Range<usize>) {
        if !text.contains(FORMULA_START) && !self.follows_display() {
            return self.push(Event::Text(text), range);
        }
        let mut rest = &*text;
        while let Some((before, formula, after)) = self.markup.split_at_formula(rest) {
            self.words(before, range);
            let is_display = formula.is_display && self.single_line_depth == 0;
            while is_display && self.pieces.pop_if(|(piece, _)| is_blank(piece)).is_some() {}
            self.pieces.push((Piece::Math { formula, is_display }, range.clone()));
            rest = after;
        }
        self.words(rest, range);
    }

    fn words(&mut self, words: &str, range: &Range<usize>) {
        let words = if self.follows_display() { words.trim_start() } else { words };
        if !words.is_empty() {
            self.push(Event::Text(words.to_owned().into()), range);
        }
    }
}

fn is_blank(piece: &Piece) -> bool {
    match piece {
        Piece::Markdown(Event::Text(text)) => text.trim().is_empty(),
        piece => matches!(piece, Piece::Markdown(Event::HardBreak)),
    }
}
