//! The rows in sight, with the selection's bar, a search's marks and the mouse's regions.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::message::Source;
use super::{Transcript, Viewport};
use crate::tui::action::shortcut;
use crate::tui::widget::markdown::Part;
use crate::tui::widget::regions::{Regions, Selection, Target};

/// Messages whose rows are kept after they leave the screen, so that scrolling to and fro lays nothing out.
const KEPT: usize = 128;

impl Transcript {
    /// Returns whether the end is in sight.
    pub fn draw(&mut self, frame: &mut Frame, area: Rect, source: &Source, regions: &mut Regions) -> bool {
        if area.is_empty() {
            return true;
        }
        let top = self.apply_scrolling(area, source);
        let mut viewport = Viewport { top, last_block: top.block, unread: None };
        let mut free = area;
        let mut skip = top.row;
        let mut end = None;
        for index in top.block..=source.conversation.path().len() {
            if free.is_empty() {
                break;
            }
            let selection = self.selection.filter(|selection| selection.depth + 1 == index);
            let block = self.block(index, source);
            let shown = skip..block.height().min(skip + usize::from(free.height));
            let screen_row = |row: usize| Rect { y: free.y + (row - skip) as u16, height: 1, ..free };
            for (row, line) in shown.clone().map(|row| (row, block.line(row))) {
                let area = screen_row(row);
                let part = block.part_at(row);
                frame.render_widget(line, area);
                end = Some(Rect { x: area.x + line.width() as u16, width: 1, ..area });
                let Some(depth) = index.checked_sub(1).filter(|_| block.rows().contains(&row)) else { continue };
                let code = if let Some(Part::Code(index)) = part { Some(index) } else { None };
                let target = match part {
                    Some(Part::Thinking) => Target::Hint(shortcut("thinking")),
                    _ => Target::Message(Selection { depth, code }),
                };
                regions.add(area, target);
                if row == block.rows().start {
                    source.add_arrows(depth, area, regions);
                }
                if selection.is_some_and(|selection| selection.code.is_none() || selection.code == code) {
                    mark_selected(frame, area, source);
                }
            }
            let marks = block.marks.iter().map(|mark| (mark, block.head.len() + mark.row));
            for (mark, row) in marks.filter(|(_, row)| shown.contains(row)) {
                let is_current = source.search.is_some_and(|search| search.current == Some((index - 1, mark.nth)));
                let cells = Rect { x: area.x + mark.columns.start as u16, width: mark.columns.len() as u16, ..area };
                let style = if is_current { source.theme.found_current } else { source.theme.found };
                frame.buffer_mut().set_style(cells.intersection(screen_row(row)), style);
            }
            if let Some(stop) = selection.map(|selection| block.stop(selection.code)) {
                viewport.unread = Some([shown.start.saturating_sub(stop.start), stop.end.saturating_sub(shown.end)]);
            }
            let used = shown.len() as u16;
            free = Rect { y: free.y + used, height: free.height - used, ..free };
            skip = 0;
            viewport.last_block = index;
        }
        let is_writing = source.writing.is_some_and(|reply| reply.progress.is_none());
        if let Some(cell) = end.filter(|_| is_writing && self.anchor.is_none()) {
            frame.render_widget(Span::styled("▌", source.theme.assistant), cell);
        }
        if self.layouts.len() > KEPT {
            let in_sight =
                (top.block.saturating_sub(1)..viewport.last_block).filter_map(|at| source.conversation.at(at));
            let kept =
                in_sight.chain(source.conversation.last()).filter_map(|node| self.layouts.remove_entry(&node.id));
            self.layouts = kept.collect();
        }
        self.viewport = Some(viewport);
        self.anchor.is_none()
    }
}

/// Marks a selected row with a bar in the margin, or by its first cell if there is no margin.
fn mark_selected(frame: &mut Frame, row: Rect, source: &Source) {
    match row.x.checked_sub(2) {
        Some(x) => frame.render_widget(Span::styled("┃", source.theme.accent), Rect { x, width: 1, ..row }),
        None => frame.buffer_mut().set_style(Rect { width: 1, ..row }, source.theme.selection),
    }
}
