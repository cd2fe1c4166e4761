//! One block as rows.

use std::ops::Range;

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::blocks::{Block, Indent, Kind};
use super::colors::Colors;
use super::{Passage, RenderOptions, math, rich};
use crate::chat::markup::math::Node;
use crate::tui::action::shortcut;
use crate::tui::theme::Theme;
use crate::tui::widget::wrap;

/// A block, and where its rows are among those of its message.
#[derive(Default)]
pub struct BlockLayout {
    pub block: Block,
    pub colors: Option<Colors>,
    /// How many code blocks the message has up to and with this block.
    pub code_count: usize,
    /// Its rows, not counting the blank row before it.
    rows: Range<usize>,
    /// The first row of the text, and the bytes on each of its rows.
    first_text_row: usize,
    text_rows: Vec<Range<usize>>,
    /// The cells, if it is a table that is drawn as a grid.
    cells: Vec<Passage>,
}

impl BlockLayout {
    /// Reuses the layout of `old`, the block that `block` replaces. Also returns how many rows of text are unchanged.
    pub fn replacing(old: Option<Self>, block: Block) -> (Self, usize) {
        let is_alike = |old: &Self| {
            let same_kind = match (&old.block.kind, &block.kind) {
                (Kind::Code { language: a, .. }, Kind::Code { language: b, .. }) => a == b,
                (a, b) => *a == Kind::Text && *b == Kind::Text,
            };
            same_kind && old.block.indents == block.indents
        };
        let mut layout = old.filter(is_alike).unwrap_or_default();
        let shared = layout.block.text.shared_bytes(&block.text);
        // A word that changes may move up a row, and a character may join the grapheme before it.
        let unchanged = layout.text_rows.partition_point(|row| row.start < shared).saturating_sub(2);
        let unchanged = if layout.block.has_gap == block.has_gap { unchanged } else { 0 };
        if let Kind::Code { language, .. } = &block.kind
            && !language.is_empty()
        {
            let mut colors = layout.colors.take().filter(|colors| colors.passed <= shared).unwrap_or_default();
            colors.ask(language, &block.text.text);
            layout.colors = Some(colors);
        }
        (Self { block, ..layout }, unchanged)
    }

    pub fn start(&self) -> usize {
        self.rows.start
    }

    pub fn end(&self) -> usize {
        self.rows.end
    }

    pub fn shows(&self, row: usize) -> bool {
        self.rows.contains(&row)
    }

    pub fn passages(&self, width: usize) -> Vec<Passage> {
        match self.block.kind {
            // The thinking's header line is not part of the message, so it is not searched.
            Kind::Fold { .. } => Vec::new(),
            _ if self.cells.is_empty() => vec![Passage { rows: self.rows.clone(), columns: 0..width }],
            _ => self.cells.clone(),
        }
    }

    /// Adds the block's rows to `rows`, which may hold the first `kept` rows of its text already.
    pub fn lay_out(&mut self, kept: usize, rows: &mut Vec<Line<'static>>, options: &RenderOptions) {
        let margin = Margin::of(&self.block.indents, options);
        let theme = options.theme;
        let width = margin.room;
        if kept == 0 {
            rows.extend(self.block.has_gap.then(|| margin.gap()));
            self.rows.start = rows.len();
            let head = match &self.block.kind {
                Kind::Text => Vec::new(),
                Kind::Code { language, .. } => code_edge(language, width, theme),
                Kind::Table(table) => {
                    let (lines, cells) = table.lines(width, theme);
                    let left = options.width.saturating_sub(width);
                    self.cells = cells.into_iter().map(|cell| cell.moved(rows.len(), left)).collect();
                    lines
                }
                Kind::Math(tree) => formula(tree, width),
                Kind::Rule => vec![Span::styled("─".repeat(width), theme.faint).into()],
                &Kind::Fold { words, is_open, is_growing } => vec![fold(words, is_open, is_growing, options)],
            };
            rows.extend(head.into_iter().enumerate().map(|(row, line)| margin.around(line, row == 0)));
            self.first_text_row = rows.len();
        }
        rows.truncate(self.first_text_row + kept);
        if let Kind::Text | Kind::Code { .. } = self.block.kind {
            let start = if kept == 0 { 0 } else { self.text_rows[kept].start };
            let width = width.saturating_sub(2 * self.padding(&margin).len());
            self.text_rows.truncate(kept);
            self.text_rows.extend(self.block.text.rows(start, width));
            rows.extend((kept..self.text_rows.len()).map(|index| self.text_row(index, &margin)));
        }
        if let Kind::Code { is_growing: false, .. } = self.block.kind {
            rows.extend(code_edge("", width, theme).into_iter().map(|line| margin.around(line, false)));
        }
        self.rows.end = rows.len();
    }

    /// Paints the rows whose colours have arrived.
    pub fn take_colors(&mut self, rows: &mut [Line<'static>], options: &RenderOptions) {
        let Some(changed) = self.colors.as_mut().and_then(Colors::receive) else { return };
        let margin = Margin::of(&self.block.indents, options);
        for index in self.text_rows.partition_point(|row| row.end < changed)..self.text_rows.len() {
            rows[self.first_text_row + index] = self.text_row(index, &margin);
        }
    }

    pub fn awaits_colors(&self) -> bool {
        self.colors.as_ref().is_some_and(|colors| colors.awaited > 0)
    }

    /// Code is padded with spaces rather than a border, so that selecting it in the terminal gives clean text.
    fn padding(&self, margin: &Margin) -> &'static str {
        if self.block.kind != Kind::Text && margin.room >= 4 { " " } else { "" }
    }

    fn text_row(&self, index: usize, margin: &Margin) -> Line<'static> {
        let text = &self.block.text;
        let theme = margin.options.theme;
        let runs = self.colors.as_ref().map_or(&text.runs, |colors| &colors.runs);
        let mut line = Line::from(rich::spans(&text.text, runs, self.text_rows[index].clone(), theme));
        if self.block.kind != Kind::Text {
            line.spans.insert(0, self.padding(margin).into());
            line.style = theme.surface;
        }
        margin.around(line, self.first_text_row + index == self.rows.start)
    }
}

/// Draws a display formula stacked if it fits, or else inline and wrapped.
fn formula(tree: &Node, width: usize) -> Vec<Line<'static>> {
    let indent = if width >= 20 { "  " } else { "" };
    let room = width - indent.len();
    let rows = math::stacked(tree, room).unwrap_or_else(|| {
        let line = math::inline(tree);
        wrap::rows(&line, room).into_iter().map(|row| wrap::visible(line[row].trim_end()).into()).collect()
    });
    rows.into_iter().map(|row| format!("{indent}{row}").into()).collect()
}

/// The row above or below code: an empty one of its surface, or a rule where the theme has none.
fn code_edge(label: &str, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let label = if label.is_empty() { String::new() } else { format!(" {} ", wrap::visible(label)) };
    let Some(rest) = width.checked_sub(wrap::width(&label)) else {
        return wrap::lines(label.trim(), width.saturating_sub(1), theme.surface.patch(theme.muted));
    };
    let fill = if theme.surface.bg.is_some() { " " } else { "─" }.repeat(rest);
    vec![Line::from(vec![Span::styled(fill, theme.faint), Span::styled(label, theme.muted)]).style(theme.surface)]
}

fn fold(words: usize, is_open: bool, is_growing: bool, options: &RenderOptions) -> Line<'static> {
    let (mark, verb) = if is_open { ("▾ ", "folds") } else { ("▸ ", "opens") };
    let title = if is_growing { "Thinking…" } else { "Thought" };
    let plural = if words == 1 { "" } else { "s" };
    let text = format!("{title} · {words} word{plural} · {} {verb}", shortcut("thinking"));
    let text = wrap::clip(&text, options.width.saturating_sub(2));
    Line::from(vec![Span::styled(mark, options.theme.accent), Span::styled(text, options.theme.muted)])
}

/// The bullets and bars to the left of a block.
struct Margin<'a> {
    indents: &'a [Indent],
    /// The columns that are left.
    room: usize,
    options: &'a RenderOptions<'a>,
}

impl<'a> Margin<'a> {
    /// The outermost indents give way when they would take more than half of the row.
    fn of(mut indents: &'a [Indent], options: &'a RenderOptions) -> Self {
        let width = |indents: &[Indent]| indents.iter().map(Self::width).sum::<usize>();
        while indents.len() > 1 && width(indents) > options.width / 2 {
            indents = &indents[1..];
        }
        Self { indents, room: options.width.saturating_sub(width(indents)).max(1), options }
    }

    fn width(indent: &Indent) -> usize {
        indent.marker.as_deref().map_or(1, wrap::width) + 1
    }

    fn span(&self, indent: &Indent, is_first_row: bool) -> Span<'static> {
        match &indent.marker {
            None => Span::styled("▎ ", self.options.theme.faint),
            Some(marker) if indent.is_new && is_first_row => {
                Span::styled(format!("{marker} "), self.options.theme.accent)
            }
            Some(_) => " ".repeat(Self::width(indent)).into(),
        }
    }

    fn gap(&self) -> Line<'static> {
        self.indents.iter().take_while(|indent| !indent.is_new).map(|indent| self.span(indent, false)).collect()
    }

    fn around(&self, mut line: Line<'static>, is_first_row: bool) -> Line<'static> {
        // A line's own style fills its whole row.
        let outside = if line.style.bg.is_some() { Style::new().bg(Color::Reset) } else { Style::new() };
        line.spans.splice(0..0, self.indents.iter().map(|indent| self.span(indent, is_first_row).patch_style(outside)));
        line
    }
}
