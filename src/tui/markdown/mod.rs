//! A message's text as rows of the screen.
#![allow(dead_code)]

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use ratatui::style::Style;
use ratatui::text::Line;

use super::theme::Theme;
use super::wrap;

/// All that the rows depend on, beside the text.
#[derive(Clone, Copy)]
pub struct Look<'a> {
    pub width: usize,
    pub theme: &'a Theme,
    /// Else the text is shown as it is.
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeBlock {
    /// Empty if the fence names none.
    pub language: String,
    pub code: String,
}

/// The code blocks of a reply's answer, in order.
pub fn code_blocks(text: &str) -> Vec<CodeBlock> {
    let (mut blocks, mut open) = (Vec::new(), None);
    for event in Parser::new(text) {
        match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                let language = if let CodeBlockKind::Fenced(info) = kind { info.to_string() } else { String::new() };
                open = Some(CodeBlock { language, code: String::new() });
            }
            Event::Text(text) => open.iter_mut().for_each(|block| block.code.push_str(&text)),
            Event::End(TagEnd::CodeBlock) => blocks.extend(open.take()),
            _ => {}
        }
    }
    blocks
}

/// The rows of one message, whose text only grows. It notices a change of look by itself.
#[derive(Default)]
pub struct Body {
    rows: Vec<Line<'static>>,
    made_from: (usize, usize),
}

impl Body {
    /// Costs next to nothing when nothing has changed.
    pub fn update(&mut self, text: &str, look: &Look) {
        if std::mem::replace(&mut self.made_from, (text.len(), look.width)) != self.made_from {
            let text = text.trim_start_matches(['\n', '\r']).trim_end();
            self.rows = if text.is_empty() { Vec::new() } else { wrap::lines(text, look.width, Style::new()) };
        }
    }

    pub fn rows(&self) -> &[Line<'static>] {
        &self.rows
    }

    pub fn part_at(&self, _row: usize) -> Option<Part> {
        None
    }
}
