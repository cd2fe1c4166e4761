//! Markdown as a flat list of blocks, each of which knows the lists and quotes around it.

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Tag, TagEnd};
use ratatui::style::Modifier;

use super::RenderOptions;
use super::math;
use super::rich::{Rich, Role, TextStyle};
use super::table::Table;
use crate::chat::markup::math::{Formula, Node};
use crate::chat::markup::{Markup, Piece};
use crate::text::Reasoning;
use crate::text::printable;

/// Deeper lists and quotes are indented no further.
const MAX_DEPTH: usize = 12;
const BULLETS: [&str; 3] = ["•", "◦", "▪"];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Block {
    pub kind: Kind,
    pub text: Rich,
    /// Outermost first.
    pub indents: Vec<Indent>,
    /// Whether a blank row precedes it. This follows the source, so that a streaming list does not jump when it becomes
    /// a loose list.
    pub has_gap: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Kind {
    #[default]
    Text,
    Code {
        language: String,
        is_growing: bool,
    },
    Table(Table),
    /// A display formula.
    Math(Node),
    Rule,
    /// The one line that stands for the thinking.
    Fold {
        words: usize,
        is_open: bool,
        is_growing: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Indent {
    /// A list item's marker. `None` is a quote.
    pub marker: Option<String>,
    /// Whether the block is the first in this item or quote.
    pub is_new: bool,
}

#[derive(Default)]
pub struct Parsed {
    pub blocks: Vec<Block>,
    /// The blocks that no further text can change, and the lines that they take.
    pub settled: (usize, usize),
}

pub fn plain(text: &str) -> Vec<Block> {
    // Blank lines around a message are not worth the rows.
    let text = text.trim_start_matches(['\n', '\r']).trim_end();
    Vec::from_iter(
        (!text.is_empty()).then(|| Block { text: Rich::new(text, TextStyle::default()), ..Block::default() }),
    )
}

pub fn thinking(reasoning: &Reasoning, options: &RenderOptions) -> Vec<Block> {
    let is_growing = options.is_streaming && !reasoning.is_closed;
    let thought = reasoning.text.trim();
    if thought.is_empty() && !is_growing {
        return Vec::new();
    }
    let words = thought.split_whitespace().count();
    let fold = Block { kind: Kind::Fold { words, is_open: options.thinking_open, is_growing }, ..Block::default() };
    let text = (options.thinking_open && words > 0).then(|| Block {
        text: Rich::new(thought, TextStyle { role: Role::Aside, emphasis: Modifier::ITALIC }),
        indents: vec![Indent { marker: None, is_new: true }],
        ..Block::default()
    });
    [fold].into_iter().chain(text).collect()
}

pub fn read(text: &str) -> Parsed {
    read_markup(&Markup::new(text))
}

pub fn read_markup(markup: &Markup) -> Parsed {
    let source = &*markup.source;
    let mut reader = Reader { source, ..Reader::default() };
    // A line's block type is certain once the next line is complete, since that could make it a table's header.
    let certain = source.rmatch_indices('\n').nth(1).map_or(0, |(at, _)| at);
    // A formula that closes later may take in the lines that follow its start.
    let undecided = markup.undecided_line.map(|line| source.split_inclusive('\n').take(line).map(str::len).sum());
    let certain = certain.min(undecided.unwrap_or(usize::MAX));
    let mut depth = 0;
    let mut boundary = (0, 0);
    for (piece, range) in markup.pieces() {
        if depth == 0 && range.start < certain {
            boundary = (reader.blocks.len(), range.start);
        }
        match piece {
            Piece::Markdown(Event::Start(_)) => depth += 1,
            Piece::Markdown(Event::End(_)) => depth -= 1,
            _ => {}
        }
        match piece {
            Piece::Markdown(event) => reader.take(event, range.start),
            Piece::Math { formula, is_display } => reader.formula(formula, is_display, range.start),
        }
    }
    // The tail keeps the blank line before it, for its gap.
    let lines = markup.lines_before(boundary.1);
    let blank = line_before(source, boundary.1).is_some_and(|line| line.trim().is_empty());
    Parsed { blocks: reader.blocks, settled: (boundary.0, lines - usize::from(blank)) }
}

fn line_before(source: &str, at: usize) -> Option<&str> {
    source[..at].rsplit('\n').nth(1)
}

#[derive(Default)]
struct Reader<'a> {
    source: &'a str,
    blocks: Vec<Block>,
    /// Whether the last block can take more text.
    is_open: bool,
    /// The last block is a display formula, so the next has a gap.
    follows_formula: bool,
    indents: Vec<Indent>,
    lists: usize,
    text_styles: Vec<TextStyle>,
    /// The address and title of each open link, and where its text starts.
    links: Vec<(String, String, usize)>,
}

impl Reader<'_> {
    fn take(&mut self, event: Event, at: usize) {
        let text_style = self.text_styles.last().copied().unwrap_or_default();
        match event {
            Event::Start(tag) => {
                let text_style = self.start(tag, text_style, at);
                self.text_styles.push(text_style);
            }
            Event::End(tag) => {
                self.text_styles.pop();
                self.end(tag, at);
                // What follows at the top level must not depend on this block, which may settle.
                self.follows_formula &= !self.text_styles.is_empty();
            }
            Event::Text(text) => self.text(at).push(&text, text_style),
            Event::Code(text) => self.text(at).push(&text, text_style.with_role(Role::Code)),
            Event::HardBreak => self.text(at).push("\n", text_style),
            Event::Rule => {
                self.begin(Kind::Rule, at);
                self.is_open = false;
            }
            Event::TaskListMarker(is_done) => {
                let mark = if is_done { "☑" } else { "☐" };
                if let Some(Indent { marker: Some(marker), .. }) = self.indents.last_mut() {
                    *marker = if BULLETS.contains(&&**marker) { mark.into() } else { format!("{marker} {mark}") };
                }
            }
            _ => {}
        }
    }

    fn formula(&mut self, formula: &Formula, is_display: bool, at: usize) {
        let text_style = self.text_styles.last().copied().unwrap_or_default();
        let tree = formula.tree();
        if !is_display {
            return match tree {
                Some(tree) => self.text(at).push(&math::inline(&tree), text_style),
                None => self.text(at).push(&formula.written, text_style.with_role(Role::Code)),
            };
        }
        // Empty rows set it off from the text around it.
        self.follows_formula |= self.is_open;
        match tree {
            Some(tree) => _ = self.begin(Kind::Math(tree), at),
            None => self.begin(Kind::Text, at).text.push(&formula.written, text_style.with_role(Role::Code)),
        }
        self.is_open = false;
        self.follows_formula = true;
    }

    /// Returns the style of the tag's contents.
    fn start(&mut self, tag: Tag, text_style: TextStyle, at: usize) -> TextStyle {
        match tag {
            Tag::Heading { level, .. } => {
                let stands_alone = self.indents.is_empty();
                self.begin(Kind::Text, at).has_gap |= stands_alone;
                return match level {
                    HeadingLevel::H1 => text_style.with_role(Role::Heading).with(Modifier::BOLD | Modifier::UNDERLINED),
                    HeadingLevel::H2 | HeadingLevel::H3 => text_style.with_role(Role::Heading).with(Modifier::BOLD),
                    _ => text_style.with(Modifier::BOLD),
                };
            }
            Tag::Paragraph | Tag::HtmlBlock => self.is_open = false,
            Tag::CodeBlock(kind) => {
                let language =
                    if let CodeBlockKind::Fenced(info) = kind { printable(&info).into() } else { String::new() };
                self.begin(Kind::Code { language, is_growing: false }, at);
                return TextStyle::default();
            }
            Tag::BlockQuote(_) => {
                self.indent(None);
                return text_style.with(Modifier::ITALIC);
            }
            Tag::List(_) => self.lists += 1,
            Tag::Item => {
                // Keep the model's own numbers, because its text may refer to them.
                let item = self.source[at..].trim_start_matches([' ', '\t', '\n', '>']);
                self.indent(Some(match item.bytes().take_while(u8::is_ascii_digit).count() {
                    0 => BULLETS[(self.lists - 1) % BULLETS.len()].into(),
                    digits => format!("{}.", &item[..digits]),
                }));
            }
            Tag::Table(alignments) => _ = self.begin(Kind::Table(Table { alignments, cells: Vec::new() }), at),
            Tag::TableHead => return text_style.with(Modifier::BOLD),
            Tag::Emphasis => return text_style.with(Modifier::ITALIC),
            Tag::Strong => return text_style.with(Modifier::BOLD),
            Tag::Strikethrough => return text_style.with(Modifier::CROSSED_OUT),
            Tag::Image { dest_url, title, .. } => {
                self.text(at).push("image: ", text_style.with_role(Role::Aside));
                return self.link(&dest_url, &title, text_style, at);
            }
            Tag::Link { dest_url, title, .. } => return self.link(&dest_url, &title, text_style, at),
            _ => {}
        }
        text_style
    }

    fn end(&mut self, tag: TagEnd, at: usize) {
        match tag {
            TagEnd::Link | TagEnd::Image => {
                let Some((address, title, start)) = self.links.pop() else { return };
                let text = self.text(at);
                let address = if text.text.get(start..) == Some(&address) { "" } else { &address };
                let target = format!("{address} {title}");
                if !target.trim().is_empty() {
                    text.push(&format!(" ({})", target.trim()), TextStyle::default().with_role(Role::Aside));
                }
            }
            TagEnd::TableCell => {
                if let Some(Block { kind: Kind::Table(table), text, .. }) = self.blocks.last_mut() {
                    table.cells.push(std::mem::take(text));
                }
            }
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                if self.indents.last().is_some_and(|indent| indent.is_new) {
                    self.begin(Kind::Text, at);
                }
                self.indents.pop();
                self.is_open = false;
            }
            TagEnd::List(_) => self.lists -= 1,
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                if let Some(block) = self.blocks.last_mut().filter(|block| block.text.text.ends_with('\n')) {
                    block.text.text.pop();
                }
                self.is_open = false;
            }
            TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::Table => self.is_open = false,
            _ => {}
        }
    }

    fn link(&mut self, address: &str, title: &str, text_style: TextStyle, at: usize) -> TextStyle {
        let start = self.text(at).text.len();
        self.links.push((address.into(), title.into(), start));
        text_style.with_role(Role::Link)
    }

    fn indent(&mut self, marker: Option<String>) {
        self.indents.push(Indent { marker, is_new: true });
        self.is_open = false;
    }

    fn begin(&mut self, kind: Kind, at: usize) -> &mut Block {
        let goes_on = self.indents.first().is_some_and(|indent| !indent.is_new);
        let is_blank = |line: &str| line.chars().all(|c| c.is_whitespace() || (goes_on && c == '>'));
        let has_gap = std::mem::take(&mut self.follows_formula) || line_before(self.source, at).is_some_and(is_blank);
        let indents = self.indents[self.indents.len().saturating_sub(MAX_DEPTH)..].to_vec();
        for indent in self.indents.iter_mut().rev().take_while(|indent| indent.is_new) {
            indent.is_new = false;
        }
        self.is_open = true;
        self.blocks.push(Block { kind, text: Rich::default(), indents, has_gap });
        let last = self.blocks.len() - 1;
        &mut self.blocks[last]
    }

    /// Returns the text to append to. A paragraph begins at its first text, because the parser emits no paragraph tags
    /// in a tight list.
    fn text(&mut self, at: usize) -> &mut Rich {
        if !self.is_open {
            self.begin(Kind::Text, at);
        }
        let last = self.blocks.len() - 1;
        &mut self.blocks[last].text
    }
}
