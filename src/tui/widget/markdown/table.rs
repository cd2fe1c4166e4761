//! A table at any width: as a grid whose cells wrap, or else as one record after another.

use pulldown_cmark::Alignment;
use ratatui::text::{Line, Span};

use super::Passage;
use super::rich::{self, Rich, TextStyle};
use crate::tui::theme::Theme;
use crate::tui::widget::wrap;

/// A column is not squeezed below this.
const NARROWEST: usize = 8;
/// A longer header is shown in full only in the first record. Repeating it would make the output quadratic in the text.
const MAX_REPEATED_BYTES: usize = 200;

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub alignments: Vec<Alignment>,
    /// Row by row, the head first.
    pub cells: Vec<Rich>,
}

impl Table {
    /// Also gives the place of each cell among the lines, if they are a grid.
    pub fn lines(&self, width: usize, theme: &Theme) -> (Vec<Line<'static>>, Vec<Passage>) {
        match self.widths(width) {
            Some((widths, wraps)) => self.grid(&widths, wraps, theme),
            None => (self.records(width, theme), Vec::new()),
        }
    }

    fn rows(&self) -> std::slice::Chunks<'_, Rich> {
        self.cells.chunks(self.alignments.len().max(1))
    }

    /// The widest columns give way first. Also says whether any cell takes several lines.
    fn widths(&self, width: usize) -> Option<(Vec<usize>, bool)> {
        let mut wanted = vec![1; self.alignments.len()];
        for (column, cell) in self.rows().flat_map(|row| row.iter().enumerate()) {
            wanted[column] = cell.text.split('\n').map(wrap::width).fold(wanted[column], usize::max);
        }
        let room = width.checked_sub(3 * wanted.len() + 1)?;
        let capped = |cap: usize| wanted.iter().map(move |&width| width.min(cap));
        let cap = (NARROWEST..=room.max(NARROWEST)).rev().find(|&cap| capped(cap).sum::<usize>() <= room)?;
        let has_breaks = self.cells.iter().any(|cell| cell.text.contains('\n'));
        Some((capped(cap).collect(), has_breaks || wanted.iter().any(|&width| width > cap)))
    }

    fn grid(&self, widths: &[usize], wraps: bool, theme: &Theme) -> (Vec<Line<'static>>, Vec<Passage>) {
        let rule = |left: &str, joint: &str, right: &str| {
            let runs: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
            Line::from(Span::styled(format!("{left}{}{right}", runs.join(joint)), theme.faint))
        };
        let mut lines = vec![rule("╭", "┬", "╮")];
        let mut passages = Vec::new();
        for (index, row) in self.rows().enumerate() {
            // Rows of several lines need rules to tell them apart.
            lines.extend((index == 1 || (index > 1 && wraps)).then(|| rule("├", "┼", "┤")));
            let mut cells: Vec<_> =
                row.iter().zip(widths).map(|(cell, &width)| wrapped(cell, width, theme).into_iter()).collect();
            let mut left = 2;
            for (cell, width) in cells.iter().zip(widths) {
                passages.push(Passage { rows: lines.len()..lines.len() + cell.len(), columns: left..left + width });
                left += width + 3;
            }
            while cells.iter().any(|cell| cell.len() > 0) {
                let mut line = Line::from(Span::styled("│", theme.faint));
                for ((cell, width), alignment) in cells.iter_mut().zip(widths).zip(&self.alignments) {
                    let text = cell.next().unwrap_or_default();
                    let spare = width.saturating_sub(text.width());
                    let left = match alignment {
                        Alignment::Right => spare,
                        Alignment::Center => spare / 2,
                        Alignment::Left | Alignment::None => 0,
                    };
                    line.push_span(" ".repeat(left + 1));
                    line.extend(text);
                    line.extend([" ".repeat(spare - left + 1).into(), Span::styled("│", theme.faint)]);
                }
                lines.push(line);
            }
        }
        lines.push(rule("╰", "┴", "╯"));
        (lines, passages)
    }

    fn records(&self, width: usize, theme: &Theme) -> Vec<Line<'static>> {
        let mut rows = self.rows();
        let head = rows.next().unwrap_or_default();
        if rows.len() == 0 {
            return head.iter().flat_map(|name| wrapped(name, width, theme)).collect();
        }
        let rule = Line::from(Span::styled("─".repeat(width), theme.faint));
        let mut lines = vec![rule.clone()];
        let short_head: Vec<Rich> = head.iter().map(shortened).collect();
        for (index, row) in rows.enumerate() {
            let names = if index == 0 { head } else { &short_head };
            for (name, value) in names.iter().zip(row) {
                let mut field = name.clone();
                field.push(if name.text.is_empty() { "" } else { ": " }, TextStyle::default());
                field.append(value);
                lines.extend(wrapped(&field, width, theme));
            }
            lines.push(rule.clone());
        }
        lines
    }
}

fn shortened(name: &Rich) -> Rich {
    if name.text.len() <= MAX_REPEATED_BYTES {
        return name.clone();
    }
    let start = &name.text[..name.text.floor_char_boundary(MAX_REPEATED_BYTES / 4)];
    Rich::new(&format!("{start}…"), name.runs.first().map(|&(_, text_style)| text_style).unwrap_or_default())
}

fn wrapped(cell: &Rich, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    cell.rows(0, width).map(|row| rich::spans(&cell.text, &cell.runs, row, theme).into()).collect()
}
