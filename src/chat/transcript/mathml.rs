//! A formula as MathML Core, which browsers draw without a script.
//!
//! A model's text only ever becomes the escaped content of an element, never a name or an attribute.

use super::html::escape;
use crate::chat::markup::math::{Alignment, Class, Formula, Limits, Node, Table, TableKind};

pub fn render(formula: &Formula, is_display: bool) -> String {
    let Some(tree) = formula.tree() else { return format!("<code class=\"tex\">{}</code>", escape(&formula.written)) };
    let display = if is_display { " display=\"block\"" } else { "" };
    let source = format!("<annotation encoding=\"application/x-tex\">{}</annotation>", escape(formula.tex.trim()));
    format!("<math{display}><semantics>{}{source}</semantics></math>", element(&tree, is_display))
}

/// Always exactly one element, since MathML tells a fraction's or a script's parts by their places.
fn element(node: &Node, is_display: bool) -> String {
    let child = |node: &Node| element(node, is_display);
    match node {
        Node::Symbol(text, class) => symbol(text, *class),
        Node::Space(ems) => format!("<mspace width=\"{ems}em\"></mspace>"),
        Node::Row(nodes) => format!("<mrow>{}</mrow>", row(nodes, is_display)),
        Node::Fraction { numerator, denominator, has_bar } => {
            let thickness = if *has_bar { "" } else { " linethickness=\"0\"" };
            format!("<mfrac{thickness}>{}{}</mfrac>", child(numerator), child(denominator))
        }
        Node::Root { radicand, index: None } => format!("<msqrt>{}</msqrt>", child(radicand)),
        Node::Root { radicand, index: Some(index) } => format!("<mroot>{}{}</mroot>", child(radicand), child(index)),
        Node::Scripts { base, sub, sup, limits } => {
            let is_stacked = *limits == Limits::Always || (*limits == Limits::InDisplay && is_display);
            let name = match (is_stacked, sub, sup) {
                (true, _, None) => "munder",
                (true, None, _) => "mover",
                (true, ..) => "munderover",
                (false, _, None) => "msub",
                (false, None, _) => "msup",
                (false, ..) => "msubsup",
            };
            let scripts: String = [sub, sup].into_iter().flatten().map(|script| element(script, false)).collect();
            format!("<{name}>{}{scripts}</{name}>", child(base))
        }
        Node::Accent(base, accent) if matches!(accent.mark, '‾' | '_') => {
            let class = if accent.is_under { "underline" } else { "overline" };
            format!("<mrow class=\"{class}\">{}</mrow>", child(base))
        }
        Node::Accent(base, accent) => {
            let (name, attribute) = if accent.is_under { ("munder", "accentunder") } else { ("mover", "accent") };
            // A font's own caret, tilde and arrow are too large for an accent.
            let mark = match accent.mark {
                '^' => 'ˆ',
                '~' => '˜',
                mark => mark,
            };
            let size = if mark == '→' { " mathsize=\"70%\"" } else { "" };
            let mark = format!("<mo{size} stretchy=\"{}\">{mark}</mo>", accent.stretches);
            format!("<{name} {attribute}=\"true\">{}{mark}</{name}>", child(base))
        }
        Node::Fenced { open, body, close, stretches } => {
            let fence = |text: &str, form: &str| match text {
                "" => String::new(),
                text => format!("<mo form=\"{form}\" stretchy=\"{stretches}\">{}</mo>", escape(text)),
            };
            let body = row(body.items(), is_display);
            format!("<mrow>{}{body}{}</mrow>", fence(open, "prefix"), fence(close, "postfix"))
        }
        Node::Table(table) => grid(table, is_display),
        Node::Boxed(body) => format!("<mrow class=\"boxed\">{}</mrow>", child(body)),
        Node::Cancelled(body) => format!("<mrow class=\"cancelled\">{}</mrow>", child(body)),
    }
}

/// A browser spaces operators by itself, but not the names of functions, nor a sign such as that of `= -1`.
fn row(nodes: &[Node], is_display: bool) -> String {
    let thin_space = element(&Node::Space(0.17), false);
    let mut html = String::new();
    let mut previous: Option<Class> = None;
    for node in nodes {
        let class = node.class();
        let is_operand = |class| matches!(class, Class::Variable | Class::Ordinary | Class::Number | Class::Close);
        let is_argument = previous == Some(Class::Function) && !matches!(node, Node::Fenced { stretches: false, .. });
        if (is_argument && (is_operand(class) || class == Class::Function))
            || (class == Class::Function && previous.is_some_and(is_operand))
        {
            html += &thin_space;
        }
        html += &match node {
            Node::Symbol(sign, Class::Binary) if !previous.is_some_and(|it| is_operand(it) || it == Class::Text) => {
                format!("<mo lspace=\"0\" rspace=\"0\">{}</mo>", escape(sign))
            }
            node => element(node, is_display),
        };
        previous = Some(class);
    }
    html
}

fn symbol(text: &str, class: Class) -> String {
    let text = escape(text);
    match class {
        Class::Variable => format!("<mi>{text}</mi>"),
        Class::Ordinary | Class::Function => format!("<mi mathvariant=\"normal\">{text}</mi>"),
        Class::Number => format!("<mn>{text}</mn>"),
        // A browser drops ordinary spaces at the ends of an element.
        Class::Text => format!("<mtext>{}</mtext>", text.replace(' ', "\u{a0}")),
        Class::Open | Class::Close => format!("<mo stretchy=\"false\">{text}</mo>"),
        Class::Tall => format!("<mo stretchy=\"true\" symmetric=\"true\" minsize=\"1.8em\">{text}</mo>"),
        Class::LargeOperator | Class::Binary | Class::Relation | Class::Punctuation => format!("<mo>{text}</mo>"),
    }
}

fn grid(table: &Table, is_display: bool) -> String {
    let is_equations = matches!(table.kind, TableKind::Aligned | TableKind::Gathered);
    let mut html = String::from(match table.kind {
        TableKind::Aligned => "<mtable class=\"aligned\" displaystyle=\"true\">",
        TableKind::Gathered if is_display => "<mtable displaystyle=\"true\">",
        _ => "<mtable>",
    });
    for (index, cells) in table.rows.iter().enumerate() {
        html += "<mtr>";
        for (column, cell) in cells.iter().enumerate() {
            let classes = [
                ("left", table.alignment(column) == Alignment::Left),
                ("right", table.alignment(column) == Alignment::Right),
                ("rule-left", table.column_rules.contains(&column)),
                ("rule-right", column + 1 == cells.len() && table.column_rules.contains(&cells.len())),
                ("rule-above", table.row_rules.contains(&index)),
                ("rule-below", index + 1 == table.rows.len() && table.row_rules.contains(&table.rows.len())),
            ];
            let classes: Vec<&str> = classes.iter().filter(|(_, applies)| *applies).map(|(name, _)| *name).collect();
            let class = if classes.is_empty() { String::new() } else { format!(" class=\"{}\"", classes.join(" ")) };
            html += &format!("<mtd{class}>{}</mtd>", element(cell, is_display && is_equations));
        }
        html += "</mtr>";
    }
    html + "</mtable>"
}
