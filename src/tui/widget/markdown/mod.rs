//! A message's text as rows of the screen.
//!
//! [`blocks`] reads the text as a flat list of blocks, and [`layout`] gives each its rows. While a reply streams, only
//! its unsettled tail is read again, and only the rows from the first change are laid out again.

mod blocks;
mod colors;
mod folded;
mod layout;
mod math;
mod rich;
mod table;
#[cfg(test)]
mod tests;
mod unfinished;

use std::ops::Range;

use ratatui::text::Line;

pub use self::folded::folded;
pub use colors::arrivals as colors_ready;

use self::blocks::{Block, Kind};
use self::layout::BlockLayout;
use crate::text::Message;
use crate::tui::theme::Theme;

/// Everything that the rows depend on, besides the text.
#[derive(Clone, Copy)]
pub struct RenderOptions<'a> {
    pub width: usize,
    pub theme: &'a Theme,
    /// If false, the text is shown verbatim.
    pub is_markdown: bool,
    /// More text may come.
    pub is_streaming: bool,
    pub thinking_open: bool,
}

/// What a click on a row means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The line that opens and folds the thinking.
    Thinking,
    /// An index into [`code_blocks`].
    Code(usize),
}

/// An area of a message's rows that reads from top to bottom: a block, or one cell of a table.
#[derive(Debug, Clone)]
pub struct Passage {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Passage {
    fn moved(self, down: usize, right: usize) -> Self {
        let rows = self.rows.start + down..self.rows.end + down;
        Self { rows, columns: self.columns.start + right..self.columns.end + right }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeBlock {
    /// Empty if the fence names none.
    pub language: String,
    pub code: String,
}

/// The code blocks of a reply's answer, in order, each without its last line break.
pub fn code_blocks(reply: &Message) -> Vec<CodeBlock> {
    let code = |block: Block| match block.kind {
        Kind::Code { language, .. } => Some(CodeBlock { language, code: block.text.text }),
        _ => None,
    };
    blocks::read(&reply.text()).blocks.into_iter().filter_map(code).collect()
}

/// Returns a reply's visible text without its markup, for searching.
pub fn words(reply: &Message, thinking_open: bool) -> String {
    let mut words =
        reply.reasoning().filter(|_| thinking_open).map_or(String::new(), |reasoning| reasoning.text.into());
    for block in blocks::read(&reply.text()).blocks {
        match &block.kind {
            Kind::Code { language, .. } => words.extend(["\n", language]),
            Kind::Table(table) => words.extend(table.cells.iter().flat_map(|cell| ["\n", &cell.text])),
            Kind::Math(tree) => {
                let rows = math::stacked(tree, usize::MAX).unwrap_or_else(|| vec![math::inline(tree)]);
                words.extend(["\n", &rows.join("\n")]);
            }
            _ => {}
        }
        words.extend(["\n", &block.text.text]);
    }
    words
}

/// The cached rows of one message, whose text only grows. They are laid out again when the [`RenderOptions`] changes.
#[derive(Default)]
pub struct Body {
    rows: Vec<Line<'static>>,
    blocks: Vec<BlockLayout>,
    /// The blocks that no further text can change, and the bytes of the answer that they take.
    settled: (usize, usize),
    /// The blocks before this one have all their colours.
    colored: usize,
    /// The length of the text, and whether it was streaming.
    progress: (usize, bool),
    /// Whether it was read as Markdown, whether with the thinking open, and how far that had come.
    reading: (bool, bool, Option<(usize, bool)>),
    drawn: Option<(usize, Theme)>,
}

impl Body {
    /// Costs next to nothing when nothing has changed.
    pub fn update(&mut self, message: &Message, options: &RenderOptions) {
        if self.drawn.as_ref().is_none_or(|(width, theme)| (*width, theme) != (options.width, options.theme)) {
            self.drawn = Some((options.width, *options.theme));
            self.rows.clear();
            for block in &mut self.blocks {
                block.lay_out(0, &mut self.rows, options);
            }
        }
        let progress = (message.size(), options.is_streaming);
        // A model may think again after its answer has begun, which changes the first blocks.
        let thought = message.reasoning().map(|reasoning| (reasoning.text.len(), reasoning.is_closed));
        let reading = (options.is_markdown, options.thinking_open, thought);
        if reading != self.reading || progress.0 < self.progress.0 {
            self.settled = (0, 0);
        }
        if (progress, reading) != (self.progress, self.reading) {
            self.progress = progress;
            self.reading = reading;
            let first = self.settled.0;
            let tail =
                if options.is_markdown { self.read_tail(message, options) } else { blocks::plain(&folded(message)) };
            self.replace_from(first, tail, options);
        }
        // Colours arrive in the order of the blocks, so a frame need not look past the first that waits.
        while let Some(block) = self.blocks.get_mut(self.colored) {
            block.take_colors(&mut self.rows, options);
            if block.awaits_colors() {
                break;
            }
            self.colored += 1;
        }
    }

    pub fn rows(&self) -> &[Line<'static>] {
        &self.rows
    }

    /// Returns the passages in the order of the message's text.
    pub fn passages(&self, width: usize) -> Vec<Passage> {
        self.blocks.iter().flat_map(|layout| layout.passages(width)).collect()
    }

    pub fn part_at(&self, row: usize) -> Option<Part> {
        let index = self.blocks.partition_point(|layout| layout.end() <= row);
        let layout = self.blocks.get(index).filter(|layout| layout.shows(row))?;
        match layout.block.kind {
            Kind::Fold { .. } => Some(Part::Thinking),
            Kind::Code { .. } => Some(Part::Code(layout.code_count - 1)),
            _ => None,
        }
    }

    /// The first row of one of the [`code_blocks`].
    pub fn code_start(&self, index: usize) -> Option<usize> {
        self.blocks.get(self.blocks.partition_point(|layout| layout.code_count <= index)).map(BlockLayout::start)
    }

    /// Parses the blocks after the settled ones, and records those that have now settled.
    fn read_tail(&mut self, message: &Message, options: &RenderOptions) -> Vec<Block> {
        let answer = message.text();
        let (settled_blocks, settled_bytes) = self.settled;
        let mut tail = match message.reasoning() {
            Some(reasoning) if settled_bytes == 0 => blocks::thinking(&reasoning, options),
            _ => Vec::new(),
        };
        let source = &answer[settled_bytes..];
        let mut read = if options.is_streaming { unfinished::read(source) } else { blocks::read(source) };
        if let Some(first) = read.blocks.first_mut().filter(|_| settled_bytes == 0) {
            first.has_gap = !tail.is_empty();
        }
        if let (blocks @ 1.., lines) = read.settled {
            let bytes: usize = source.split_inclusive('\n').take(lines).map(str::len).sum();
            self.settled = (settled_blocks + tail.len() + blocks, settled_bytes + bytes);
        }
        tail.append(&mut read.blocks);
        tail
    }

    /// Makes `tail` the blocks from `first` on, and keeps the rows of all that has not changed.
    fn replace_from(&mut self, first: usize, tail: Vec<Block>, options: &RenderOptions) {
        let same = self.blocks[first..].iter().zip(&tail).take_while(|(old, new)| old.block == **new).count();
        let mut old = self.blocks.split_off(first + same).into_iter();
        self.colored = self.colored.min(self.blocks.len());
        let mut rows_in_place = true;
        for block in tail.into_iter().skip(same) {
            let (mut layout, unchanged) = BlockLayout::replacing(old.next(), block);
            let kept = if std::mem::take(&mut rows_in_place) { unchanged } else { 0 };
            if kept == 0 {
                self.rows.truncate(self.blocks.last().map_or(0, BlockLayout::end));
            }
            layout.lay_out(kept, &mut self.rows, options);
            let is_code = matches!(layout.block.kind, Kind::Code { .. });
            layout.code_count = self.blocks.last().map_or(0, |last| last.code_count) + usize::from(is_code);
            self.blocks.push(layout);
        }
        self.rows.truncate(self.blocks.last().map_or(0, BlockLayout::end));
    }
}
