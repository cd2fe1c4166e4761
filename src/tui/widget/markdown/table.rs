//! A table at any width: as a grid whose cells wrap, or else as one record after another.

use pulldown_cmark::Alignment;
use ratatui::text::{Line, Span};

use super::rich::{self, Ink, Rich};
use crate::tui::theme::Theme;
use crate::tui::widget::wrap;

/// A column is not squeezed below this.
const NARROWEST: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub alignments: Vec<Alignment>,
    /// Row by row, the head first.
    pub cells: Vec<Rich>,
}

impl Table {
    pub fn lines(&self, width: usize, theme: &Theme) -> Vec<Line<'static>> {
        match self.widths(width) {
            Some((widths, wraps)) => self.grid(&widths, wraps, theme),
            None => self.records(width, theme),
        }
    }

    fn rows(&self) -> std::slice::Chunks<'_, Rich> {
        self.cells.chunks(self.alignments.len().max(1))
    }

    /// The widest columns give way first. Also says whether any had to.
    fn widths(&self, width: usize) -> Option<(Vec<usize>, bool)> {
        let mut wanted = vec![1; self.alignments.len()];
        for (column, cell) in self.rows().flat_map(|row| row.iter().enumerate()) {
            wanted[column] = wanted[column].max(wrap::width(&cell.text));
        }
        let room = width.checked_sub(3 * wanted.len() + 1)?;
        let capped = |cap: usize| wanted.iter().map(move |&width| width.min(cap));
        let cap = (NARROWEST..=room.max(NARROWEST)).rev().find(|&cap| capped(cap).sum::<usize>() <= room)?;
        Some((capped(cap).collect(), wanted.iter().any(|&width| width > cap)))
    }

    fn grid(&self, widths: &[usize], wraps: bool, theme: &Theme) -> Vec<Line<'static>> {
        let rule = |left: &str, joint: &str, right: &str| {
            let runs: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
            Line::from(Span::styled(format!("{left}{}{right}", runs.join(joint)), theme.faint))
        };
        let mut lines = vec![rule("╭", "┬", "╮")];
        for (index, row) in self.rows().enumerate() {
            // Rows of several lines need rules to tell them apart.
            lines.extend((index == 1 || (index > 1 && wraps)).then(|| rule("├", "┼", "┤")));
            let mut cells: Vec<_> =
                row.iter().zip(widths).map(|(cell, &width)| wrapped(cell, width, theme).into_iter()).collect();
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
        lines
    }

    fn records(&self, width: usize, theme: &Theme) -> Vec<Line<'static>> {
        let mut rows = self.rows();
        let head = rows.next().unwrap_or_default();
        if rows.len() == 0 {
            return head.iter().flat_map(|name| wrapped(name, width, theme)).collect();
        }
        let rule = Line::from(Span::styled("─".repeat(width), theme.faint));
        let mut lines = vec![rule.clone()];
        for row in rows {
            for (name, value) in head.iter().zip(row) {
                let mut field = name.clone();
                field.push(if name.text.is_empty() { "" } else { ": " }, Ink::default());
                field.append(value);
                lines.extend(wrapped(&field, width, theme));
            }
            lines.push(rule.clone());
        }
        lines
    }
}

fn wrapped(cell: &Rich, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    cell.rows(0, width).map(|row| rich::spans(&cell.text, &cell.runs, row, theme).into()).collect()
}
