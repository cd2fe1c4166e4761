//! Where a row of symbols has spaces, after TeX's rules.

use crate::chat::markup::math::{Class, Node};

pub struct Item<'a> {
    pub node: &'a Node,
    /// A sign with no operand before it is ordinary.
    pub class: Class,
    /// The spaces before it.
    pub gap: usize,
}

/// The nodes of a row without its spaces, which become gaps.
pub fn spaced(nodes: &[Node]) -> Vec<Item<'_>> {
    let mut items: Vec<Item> = Vec::new();
    let mut asked = 0;
    let mut has_operand = false;
    for node in nodes {
        if let Node::Space(ems) = node {
            asked += (2.0 * ems).ceil() as usize;
            continue;
        }
        let class = match node.class() {
            Class::Binary if !has_operand => Class::Ordinary,
            class => class,
        };
        has_operand = match node.class() {
            // A bar opens where an operand is due, as in `|-3|`.
            _ if matches!(node, Node::Symbol(text, _) if text == "|" || text == "‖") => has_operand,
            class => is_operand(class) || class == Class::Tall,
        };
        let is_spaced = items.last().is_some_and(|last| wants_space(last, node, class));
        items.push(Item { node, class, gap: std::mem::take(&mut asked).max(is_spaced.into()) });
    }
    items
}

pub fn is_operand(class: Class) -> bool {
    matches!(class, Class::Variable | Class::Ordinary | Class::Number | Class::Text | Class::Close)
}

fn wants_space(last: &Item, node: &Node, class: Class) -> bool {
    let has_own_space = matches!(last.node, Node::Symbol(text, _) if text.ends_with(' '))
        || matches!(node, Node::Symbol(text, _) if text.starts_with(' '));
    let is_bracket = class == Class::Open || matches!(node, Node::Fenced { .. });
    let follows_sign =
        last.node.class() == Class::Binary || matches!(last.node, Node::Symbol(text, _) if text == "/" || text == "|");
    match (last.class, class) {
        _ if has_own_space => false,
        (Class::Open, _) | (_, Class::Close | Class::Punctuation) | (Class::Relation, Class::Relation) => false,
        (Class::Binary | Class::Relation | Class::Punctuation | Class::LargeOperator | Class::Tall, _) => true,
        (_, Class::Binary | Class::Relation | Class::Tall) => true,
        (Class::Function, _) => !is_bracket,
        (_, Class::Function | Class::LargeOperator) => !follows_sign,
        _ => false,
    }
}
