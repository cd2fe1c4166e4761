//! A formula on one line, with parentheses wherever its shape on paper would have done the grouping.

use unicode_segmentation::UnicodeSegmentation;

use super::scripts::{lowered, raised, root_sign};
use super::spacing::{Item, is_operand, spaced};
use crate::chat::markup::math::{Accent, Class, Limits, Node, Table, TableKind};

pub fn inline(node: &Node) -> String {
    line(node, false)
}

/// Like [`inline`], but without spaces around operators, for a subscript or a superscript.
pub fn tight(node: &Node) -> String {
    line(node, true)
}

fn line(node: &Node, is_tight: bool) -> String {
    match node {
        Node::Symbol(text, _) => text.clone(),
        Node::Space(_) => " ".into(),
        Node::Row(nodes) => row(nodes, is_tight),
        Node::Fraction { numerator, denominator, has_bar: true } => fraction(numerator, denominator, is_tight),
        Node::Fraction { numerator, denominator, has_bar: false } => {
            format!("{} choose {}", tight(numerator), tight(denominator))
        }
        Node::Root { radicand, index } => {
            let sign = root_sign(&index.as_deref().map(tight).unwrap_or_default());
            let is_power = matches!(**radicand, Node::Scripts { sup: Some(_), .. });
            sign + &grouped(radicand, is_power || !is_atom(radicand), is_tight)
        }
        Node::Scripts { base, sub, sup, .. } => {
            let is_compound = match &**base {
                Node::Accent(inner, Accent { combining: None, .. }) => !is_atom(inner),
                Node::Scripts { sub: inner_sub, sup: inner_sup, .. } => {
                    (sub.is_some() && inner_sub.is_some()) || (sup.is_some() && inner_sup.is_some())
                }
                base => matches!(base, Node::Fraction { .. } | Node::Root { .. }) || !is_product(base),
            };
            let sub = sub.as_deref().map(subscript).unwrap_or_default();
            let sup = sup.as_deref().map(superscript).unwrap_or_default();
            grouped(base, is_compound, is_tight) + &sub + &sup
        }
        Node::Accent(base, accent) => accented(line(base, is_tight), accent),
        Node::Fenced { open, body, close, .. } => {
            // Cases have only one brace, which on a line would not show where they end.
            let is_cases = matches!(**body, Node::Table(_)) && open == "{" && close.is_empty();
            format!("{open}{}{}", line(body, is_tight), if is_cases { "}" } else { close })
        }
        Node::Table(table) => cells(table, is_tight),
        Node::Boxed(body) => format!("[{}]", line(body, is_tight)),
        Node::Cancelled(body) => with_each(&line(body, is_tight), STROKE),
    }
}

fn row(nodes: &[Node], is_tight: bool) -> String {
    let items = spaced(nodes);
    let mut text = String::new();
    let mut is_open_ended = false;
    for (index, item) in items.iter().enumerate() {
        let previous = index.checked_sub(1).map(|index| &items[index]);
        let next = items.get(index + 1);
        let is_sign = |item: &Item| matches!(item.class, Class::Binary | Class::Relation | Class::Punctuation);
        let is_beside_sign = is_sign(item) || previous.is_some_and(is_sign);
        let is_mixed_number = previous.is_some_and(|it| is_number(it.node))
            && matches!(item.node, Node::Fraction { numerator, denominator, .. } if is_number(numerator) && is_number(denominator));
        let piece = grouped(item.node, !is_mixed_number && would_bind(previous, item, next), is_tight);
        // The index of a root could pass for a power of what comes before it.
        let starts_with_index = matches!(item.node, Node::Root { .. }) && !piece.starts_with(['√', '∛', '∜']);
        let would_run_on =
            (is_open_ended && piece.starts_with(char::is_alphanumeric)) || (starts_with_index && index > 0);
        let gap = if is_tight && is_beside_sign { 0 } else { item.gap };
        text += &" ".repeat(gap.max((is_mixed_number || would_run_on).into()));
        text += &piece;
        is_open_ended = ends_openly(item.node, &piece);
    }
    text
}

/// Whether the item is a fraction whose slash would seem to take in a neighbour.
fn would_bind(previous: Option<&Item>, item: &Item, next: Option<&Item>) -> bool {
    let is_one_of =
        |item: &Item, signs: &[&str]| matches!(item.node, Node::Symbol(text, _) if signs.contains(&&**text));
    let binds_before = previous.is_some_and(|it| match it.class {
        Class::Function => !matches!(it.node, Node::Scripts { limits: Limits::InDisplay, .. }),
        _ if is_one_of(it, &["÷", "/"]) => true,
        class => item.gap == 0 && is_operand(class) && is_operand(it.node.class()) && !is_one_of(it, &["|", "‖"]),
    });
    let binds_after = next.is_some_and(|it| match it.class {
        Class::Function | Class::LargeOperator | Class::Open => true,
        Class::Variable | Class::Number | Class::Ordinary => it.gap <= 1 && !is_one_of(it, &[".", "|", "‖"]),
        _ => false,
    });
    matches!(item.node, Node::Fraction { has_bar: true, .. }) && (binds_before || binds_after)
}

/// Whether a letter after it would seem to belong to its script or its root, as in `x_by` or `√2x`.
fn ends_openly(node: &Node, drawn: &str) -> bool {
    match node {
        Node::Root { .. } => !drawn.ends_with(')'),
        Node::Scripts { .. } => drawn.rsplit_once(['_', '^']).is_some_and(|(_, script)| !script.ends_with(')')),
        _ => false,
    }
}

fn fraction(numerator: &Node, denominator: &Node, is_tight: bool) -> String {
    // `dx` and `P(B)` are two nodes each, but read as one term.
    let is_one_term = match denominator.items() {
        [Node::Symbol(name, class), Node::Fenced { .. }] => *class == Class::Function || matches!(&**name, "P" | "f"),
        [Node::Symbol(d, _), variable] => matches!(&**d, "d" | "∂" | "Δ") && is_atom(variable),
        _ => false,
    };
    let above = grouped(numerator, !is_product(numerator), is_tight);
    let below = grouped(denominator, !is_atom(denominator) && !is_one_term, is_tight);
    format!("{above}/{below}")
}

fn grouped(node: &Node, needs_parentheses: bool, is_tight: bool) -> String {
    if needs_parentheses { format!("({})", line(node, is_tight)) } else { line(node, is_tight) }
}

fn is_number(node: &Node) -> bool {
    matches!(node, Node::Symbol(_, Class::Number))
}

/// Whether it reads as one thing.
fn is_atom(node: &Node) -> bool {
    match node {
        Node::Row(nodes) => match &nodes[..] {
            [] => true,
            [first, Node::Symbol(mark, _)] if mark.starts_with(['!', '′']) => is_atom(first),
            [Node::Symbol(bar, _), inside, Node::Symbol(other, _)] if bar == other && matches!(&**bar, "|" | "‖") => {
                is_atom(inside)
            }
            _ => false,
        },
        Node::Symbol(text, _) => !text.trim().contains(' '),
        Node::Fraction { .. } | Node::Table(_) => false,
        Node::Accent(base, _) | Node::Cancelled(base) => is_atom(base),
        _ => true,
    }
}

/// Whether it is factors side by side, with perhaps a sign before them.
fn is_product(node: &Node) -> bool {
    let is_factor = |item: &Item| match item.node {
        Node::Row(_) => is_product(item.node),
        Node::Accent(base, _) | Node::Cancelled(base) => is_product(base),
        node => is_atom(node),
    };
    match &spaced(node.items())[..] {
        [only] => is_factor(only),
        items => items.iter().all(|item| item.gap == 0 && is_factor(item)),
    }
}

fn subscript(node: &Node) -> String {
    let text = tight(node);
    let is_name = text.chars().all(char::is_alphanumeric);
    lowered(&text).unwrap_or_else(|| marked('_', &text, is_name))
}

fn superscript(node: &Node) -> String {
    let text = tight(node);
    raised(&text).unwrap_or_else(|| marked('^', &text, matches!(node, Node::Fenced { .. })))
}

fn marked(mark: char, script: &str, is_whole: bool) -> String {
    if is_whole || script.graphemes(true).count() == 1 {
        format!("{mark}{script}")
    } else {
        format!("{mark}({script})")
    }
}

pub const STROKE: char = '\u{336}';

pub fn with_each(text: &str, combining: char) -> String {
    text.graphemes(true).map(|grapheme| format!("{grapheme}{combining}")).collect()
}

fn accented(base: String, accent: &Accent) -> String {
    match accent.combining {
        Some(_) if base.is_empty() => base,
        Some(combining) if matches!(accent.mark, '¯' | '‾' | '_') => with_each(&base, combining),
        Some(combining) if base.chars().all(char::is_alphanumeric) || base.graphemes(true).count() == 1 => {
            format!("{base}{combining}")
        }
        Some(combining) => format!("({base}){combining}"),
        None => base,
    }
}

fn cells(table: &Table, is_tight: bool) -> String {
    let row = |cells: &Vec<Node>| {
        let mut text = String::new();
        for (column, cell) in cells.iter().enumerate() {
            let continues = column == 0 || (table.kind == TableKind::Aligned && column % 2 == 1);
            if !continues {
                text += if text.ends_with(',') { " " } else { ", " };
            }
            text += &line(cell, is_tight);
        }
        text.trim().to_owned()
    };
    table.rows.iter().map(row).collect::<Vec<_>>().join("; ")
}
