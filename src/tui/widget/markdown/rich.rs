//! Text with the meaning of each part, which a theme turns into a style.

use std::ops::Range;

use ratatui::style::{Modifier, Style};
use ratatui::text::Span;

use crate::chat::markup::highlight::Class;
use crate::text::printable;
use crate::tui::theme::Theme;
use crate::tui::widget::wrap;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct TextStyle {
    pub role: Role,
    pub emphasis: Modifier,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Text,
    Heading,
    Aside,
    Link,
    Code,
    Syntax(Class),
}

impl TextStyle {
    pub fn with(self, emphasis: Modifier) -> Self {
        Self { emphasis: self.emphasis | emphasis, ..self }
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    fn style(self, theme: &Theme) -> Style {
        let style = match self.role {
            Role::Text => Style::new(),
            Role::Heading => theme.syntax(Class::Type),
            Role::Aside => theme.muted,
            Role::Link => theme.link,
            Role::Code => theme.code,
            Role::Syntax(class) => theme.syntax(class),
        };
        style.add_modifier(self.emphasis)
    }
}

/// The end offset and style of each run, in order. The last style also covers any text beyond it.
pub type Runs = Vec<(usize, TextStyle)>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rich {
    pub text: String,
    pub runs: Runs,
}

impl Rich {
    pub fn new(text: &str, text_style: TextStyle) -> Self {
        let mut rich = Self::default();
        rich.push(text, text_style);
        rich
    }

    pub fn push(&mut self, text: &str, text_style: TextStyle) {
        self.text.push_str(&printable(text));
        match self.runs.last_mut() {
            Some((end, last)) if *last == text_style => *end = self.text.len(),
            _ => self.runs.push((self.text.len(), text_style)),
        }
    }

    pub fn append(&mut self, other: &Self) {
        let offset = self.text.len();
        self.text.push_str(&other.text);
        self.runs.extend(other.runs.iter().map(|&(end, text_style)| (offset + end, text_style)));
    }

    /// How many bytes at the start of both look the same.
    pub fn shared_bytes(&self, other: &Self) -> usize {
        let text = self.text.bytes().zip(other.text.bytes()).take_while(|(a, b)| a == b).count();
        let mut text_styles = 0;
        for (a, b) in self.runs.iter().zip(&other.runs).take_while(|(a, b)| a.1 == b.1) {
            text_styles = a.0.min(b.0);
            if a.0 != b.0 {
                break;
            }
        }
        text.min(text_styles)
    }

    /// The rows of the text from `start`, which must begin one.
    pub fn rows(&self, start: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
        wrap::rows(&self.text[start..], width).into_iter().map(move |row| {
            let text = &self.text[start + row.start..start + row.end];
            let hangs = text.ends_with(' ') && wrap::width(text) > width;
            start + row.start..start + row.end - usize::from(hangs)
        })
    }
}

pub fn spans(text: &str, runs: &[(usize, TextStyle)], mut row: Range<usize>, theme: &Theme) -> Vec<Span<'static>> {
    let mut spans = Vec::new();
    let mut index = runs.partition_point(|&(end, _)| end <= row.start);
    while !row.is_empty() {
        // Colours come late, and may be those of a shorter or a slightly different text.
        let (end, text_style) = match runs.get(index) {
            Some(&(end, text_style)) => (text.ceil_char_boundary(end).clamp(row.start, row.end), text_style),
            None => (row.end, runs.last().map(|&(_, text_style)| text_style).unwrap_or_default()),
        };
        if end > row.start {
            spans.push(Span::styled(wrap::visible(&text[row.start..end]).into_owned(), text_style.style(theme)));
        }
        row.start = end;
        index += 1;
    }
    spans
}
