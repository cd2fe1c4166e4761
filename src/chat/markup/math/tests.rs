use pulldown_cmark::Event;

use super::parser::parse;
use super::{Class, Node, find};
use crate::chat::markup::{Markup, Piece};

fn formulas(text: &str, is_growing: bool) -> Vec<String> {
    find(text, is_growing).formulas.into_iter().map(|(_, formula)| formula.written).collect()
}

/// The text that is left after Markdown, if no formula is drawn.
fn words(markup: &Markup) -> String {
    let mut words = String::new();
    for (piece, _) in markup.pieces() {
        match piece {
            Piece::Markdown(Event::Text(text)) => words += &text,
            Piece::Markdown(_) => {}
            Piece::Math { formula, .. } => {
                assert_eq!(formula.tree(), None);
                words += &formula.written;
            }
        }
    }
    words
}

#[test]
fn prices_and_price_classes_are_no_formulas() {
    for text in [
        "Budget: $, Mid: $$, Luxury: $$$",
        "- Price: $$\n- Food: **great**\n- Price: $$$",
        "- Price: $$\n- Food: A+\n- Price: $$",
        "1. $$\n2. $$",
        "Les prix sont 5 $, 6 $ et 7 $.",
        "**Price:** $$\n**Rating:** 4.5/5\n**Price:** $$",
        "Price: $$\nRating: 4.5/5\nPrice: $$",
        "Rating: $$ (moderate), $$$ (pricey).",
        "$ (cheap), $$ (moderate), $$ (fair)",
        "$-$$ or $/$$/$$$.",
        "Pay in $ or €, not $.",
        "**Pro**: $20, **Max**: 30$",
        "Pro: $20, Max: 30$",
        "It is $5 = 7 A$.",
    ] {
        assert_eq!(formulas(text, false), [""; 0], "{text}");
        assert_eq!(formulas(&format!("{text} (so far)"), true), [""; 0], "{text}");
    }
}

#[test]
fn paths_and_file_names_keep_their_characters() {
    for (text, expected) in [
        (
            r"Go to C:\Users\[YourName]\AppData\Local and open **Settings**.",
            r"Go to C:\Users\[YourName]\AppData\Local and open Settings.",
        ),
        (r"file \(copy\).txt", "file (copy).txt"),
        (r"file \(1\).txt", "file (1).txt"),
    ] {
        assert_eq!(words(&Markup::new(text)), expected);
        assert_eq!(words(&Markup::growing(text)), expected);
    }
    assert_eq!(formulas(r"See \[note] in C:\Temp and open *it*.", false), [""; 0]);
}

#[test]
fn clear_formulas_are_still_found() {
    for formula in [
        "$ x^2 $",
        "$ f(x) $",
        "$.5$",
        "$I = 7 A$",
        "$x**2 + y**2$",
        "$V^{**}$",
        "$$ a + b $$",
        "$$\na = b\n- c\n$$",
        r"\(x\)",
        r"\boxed{\frac{1}{2}}",
    ] {
        assert_eq!(formulas(&format!("So {formula} holds."), false), [formula]);
    }
    assert_eq!(formulas("$a$$b$", false), ["$a$", "$b$"]);
    assert_eq!(formulas("$$\nx = a\n+ rate \\cdot t\n$$", false).len(), 1);
}

#[test]
fn a_script_without_braces_takes_the_whole_number() {
    for (bare, braced) in [
        ("2^32", "2^{32}"),
        ("x^10", "x^{10}"),
        ("10^-3", "10^{-3}"),
        ("x_12^0.5", "x_{12}^{0.5}"),
        ("x_1,2", "x_{1},2"),
        ("x^2y^+", "x^{2}y^{+}"),
    ] {
        assert_eq!(parse(bare, false).unwrap(), parse(braced, false).unwrap(), "{bare}");
    }
}

#[test]
fn a_number_keeps_its_separators() {
    for number in ["3,14", "10 000", "1,000.5"] {
        assert_eq!(parse(number, false), Some(Node::symbol(number, Class::Number)));
    }
}

#[test]
fn a_math_fence_is_a_formula_if_it_can_be_drawn() {
    for text in ["So\n```math\nx^2\n```\nholds", "> ```math\n> x^2\n> ```", "- a\n  ```math\n  x^2\n  ```\n- b"] {
        assert_eq!(formulas(text, false), ["```math\nx^2\n```"], "{text}");
    }
    for text in ["```math\n\\unknown\n```", "```math\nx^2", "```mathematica\nx^2\n```", "````\n```math\nx\n```\n````"] {
        assert_eq!(formulas(text, false), [""; 0], "{text}");
    }
}
