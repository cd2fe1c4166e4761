//! Mathematics in a reply: where its formulas are, and their TeX as a tree. The screen and the HTML transcript draw it.
//!
//! `pulldown-latex` knows the symbols. The structure is read here, because a formula that is still being written must
//! parse too, and because no input may lose a character or overflow the stack.

mod alphabets;
mod commands;
mod delimiters;
mod parser;
mod prose;
mod symbols;
#[cfg(test)]
mod tests;

pub use delimiters::{Found, find};

/// A longer formula is shown as written.
pub const MAX_BYTES: usize = 8192;
/// A formula whose groups, brackets and arguments nest deeper is shown as written.
pub const MAX_DEPTH: usize = 32;
/// A formula with more rows or columns in a table is shown as written.
pub const MAX_TABLE_SIDE: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub struct Formula {
    /// With its delimiters, but without the marks of the quotes around it.
    pub written: String,
    pub tex: String,
    pub is_display: bool,
    pub end: End,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    Closed,
    /// The model is still writing it.
    Growing,
    /// It was never closed.
    Missing,
}

impl Formula {
    /// `None` if it cannot be drawn, and must be shown as written.
    pub fn tree(&self) -> Option<Node> {
        if self.end == End::Missing || self.tex.len() > MAX_BYTES {
            return None;
        }
        parser::parse(&self.tex, self.end == End::Growing)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    Symbol(String, Class),
    /// Its width in ems.
    Space(f32),
    Row(Vec<Node>),
    /// A binomial coefficient has no bar.
    Fraction {
        numerator: Box<Node>,
        denominator: Box<Node>,
        has_bar: bool,
    },
    Root {
        radicand: Box<Node>,
        index: Option<Box<Node>>,
    },
    Scripts {
        base: Box<Node>,
        sub: Option<Box<Node>>,
        sup: Option<Box<Node>>,
        limits: Limits,
    },
    Accent(Box<Node>, Accent),
    /// Either delimiter may be empty. TeX stretches them only on request.
    Fenced {
        open: String,
        body: Box<Node>,
        close: String,
        stretches: bool,
    },
    Table(Table),
    Boxed(Box<Node>),
    Cancelled(Box<Node>),
}

/// What a symbol is, which decides its shape and the space around it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Class {
    Variable,
    /// An upright letter, or a sign with no space around it.
    Ordinary,
    Number,
    Text,
    Function,
    LargeOperator,
    Binary,
    Relation,
    Open,
    Close,
    /// A delimiter without a partner that is as tall as its row, such as `\middle|`.
    Tall,
    Punctuation,
}

/// When scripts stand above and below their base, and not beside it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limits {
    Never,
    InDisplay,
    Always,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Accent {
    /// The mark by itself.
    pub mark: char,
    /// The mark as a combining character. A brace has none.
    pub combining: Option<char>,
    pub is_under: bool,
    pub stretches: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    pub kind: TableKind,
    /// The rows, which may differ in length.
    pub rows: Vec<Vec<Node>>,
    /// The column alignments that an `array` specifies.
    pub alignments: Vec<Alignment>,
    /// The columns with a rule to their left. One past the last stands for the right edge.
    pub column_rules: Vec<usize>,
    /// Likewise, the rows with a rule above them.
    pub row_rules: Vec<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum TableKind {
    #[default]
    Matrix,
    Cases,
    /// Equations, whose columns meet in pairs.
    Aligned,
    /// Equations, each in the middle of its line.
    Gathered,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Alignment {
    Left,
    Center,
    Right,
}

impl Table {
    pub fn columns(&self) -> usize {
        self.rows.iter().map(Vec::len).max().unwrap_or(0)
    }

    pub fn alignment(&self, column: usize) -> Alignment {
        match self.kind {
            TableKind::Aligned if column.is_multiple_of(2) && self.columns() > 1 => Alignment::Right,
            TableKind::Aligned | TableKind::Cases => Alignment::Left,
            TableKind::Matrix | TableKind::Gathered => {
                self.alignments.get(column).copied().unwrap_or(Alignment::Center)
            }
        }
    }
}

impl Node {
    const EMPTY: Self = Self::Row(Vec::new());

    fn symbol(text: impl Into<String>, class: Class) -> Self {
        Self::Symbol(text.into(), class)
    }

    /// A single node needs no row around it.
    fn row(mut nodes: Vec<Self>) -> Self {
        if nodes.len() == 1 { nodes.remove(0) } else { Self::Row(nodes) }
    }

    fn fenced(open: &str, body: Self, close: &str) -> Self {
        Self::Fenced { open: open.into(), body: body.into(), close: close.into(), stretches: true }
    }

    /// The nodes of a row, or else this one.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Row(nodes) => nodes,
            node => std::slice::from_ref(node),
        }
    }

    /// Its class, which decides the spacing around it.
    pub fn class(&self) -> Class {
        match self {
            Self::Symbol(_, class) => *class,
            Self::Scripts { base, .. } => base.class(),
            _ => Class::Ordinary,
        }
    }
}
