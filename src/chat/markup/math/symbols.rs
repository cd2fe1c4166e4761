//! What each of TeX's names stands for.

use pulldown_latex::event::{Content, DelimiterType, Event, ScriptPosition};
use pulldown_latex::{Parser, Storage};

use super::{Accent, Class, Limits, TableKind};

pub struct Symbol {
    pub text: String,
    pub class: Class,
    pub limits: Limits,
}

/// `token` is one character, or one command with its backslash.
pub fn symbol(token: &str) -> Option<Symbol> {
    // These are missing from the library, or have a meaning there that models do not intend.
    let (text, class) = match token {
        "%" | "#" | "$" | "/" | "." | "|" => (token, Class::Ordinary),
        r"\|" => ("‖", Class::Ordinary),
        r"\mu" => ("μ", Class::Variable),
        r"\dots" => ("…", Class::Ordinary),
        r"\textdegree" => ("°", Class::Ordinary),
        r"\varnothing" => ("∅", Class::Ordinary),
        r"\colon" => (":", Class::Punctuation),
        r"\bmod" | r"\mod" => ("mod", Class::Binary),
        r"\R" => ("ℝ", Class::Ordinary),
        r"\N" => ("ℕ", Class::Ordinary),
        r"\Z" => ("ℤ", Class::Ordinary),
        r"\Q" => ("ℚ", Class::Ordinary),
        r"\C" => ("ℂ", Class::Ordinary),
        r"\argmax" | r"\argmin" => {
            return Some(Symbol { text: token[1..].into(), class: Class::Function, limits: Limits::InDisplay });
        }
        r"\arccot" | r"\arcsec" | r"\arccsc" | r"\sech" | r"\csch" | r"\lcm" | r"\tr" | r"\rank" => {
            (&token[1..], Class::Function)
        }
        _ if token.chars().all(char::is_alphabetic) => (token, Class::Variable),
        _ => return from_library(token),
    };
    Some(Symbol { text: text.into(), class, limits: Limits::Never })
}

fn from_library(token: &str) -> Option<Symbol> {
    // The subscript makes the library say where the symbol's limits go.
    let probe = format!("{token}_0");
    let storage = Storage::new();
    let events: Vec<Event> = Parser::new(&probe, &storage).collect::<Result<_, _>>().ok()?;
    let [Event::Script { position, .. }, Event::Content(content), _] = events[..] else { return None };
    let (text, class) = match content {
        Content::Function(name) => (name.into(), Class::Function),
        Content::Ordinary { content, .. } if content.is_lowercase() => (content.into(), Class::Variable),
        Content::Ordinary { content, .. } => (content.into(), Class::Ordinary),
        Content::LargeOp { content, .. } => (content.into(), Class::LargeOperator),
        Content::BinaryOp { content, .. } => (content.into(), Class::Binary),
        Content::Relation { content, .. } => {
            (String::from_utf8_lossy(content.encode_utf8_to_buf(&mut [0; 8])).into_owned(), Class::Relation)
        }
        Content::Delimiter { content, ty: DelimiterType::Open, .. } => (content.into(), Class::Open),
        Content::Delimiter { content, ty: DelimiterType::Close, .. } => (content.into(), Class::Close),
        Content::Delimiter { content, ty: DelimiterType::Fence, .. } => (content.into(), Class::Ordinary),
        Content::Punctuation(mark) => (mark.into(), Class::Punctuation),
        Content::Text(_) | Content::Number(_) => return None,
    };
    let limits = if position == ScriptPosition::Right { Limits::Never } else { Limits::InDisplay };
    Some(Symbol { text, class, limits })
}

/// The width in ems of a command that is only space.
pub fn space(name: &str) -> Option<f32> {
    Some(match name {
        "!" | "negthinspace" => 0.0,
        "," | "thinspace" => 0.17,
        ":" | ">" | "medspace" => 0.22,
        ";" | "thickspace" => 0.28,
        " " | "\n" | "\t" | "space" => 0.33,
        "enspace" => 0.5,
        "quad" | "hfill" => 1.0,
        "qquad" => 2.0,
        _ => return None,
    })
}

pub fn accent(name: &str) -> Option<Accent> {
    let (mark, combining) = match name {
        "hat" | "widehat" => ('^', Some('\u{302}')),
        "tilde" | "widetilde" => ('~', Some('\u{303}')),
        "bar" => ('¯', Some('\u{304}')),
        "overline" => ('‾', Some('\u{305}')),
        "underline" => ('_', Some('\u{332}')),
        "vec" | "overrightarrow" => ('→', Some('\u{20D7}')),
        "overleftarrow" => ('←', Some('\u{20D6}')),
        "overleftrightarrow" => ('↔', Some('\u{20E1}')),
        "dot" => ('˙', Some('\u{307}')),
        "ddot" => ('¨', Some('\u{308}')),
        "acute" => ('´', Some('\u{301}')),
        "grave" => ('`', Some('\u{300}')),
        "breve" => ('˘', Some('\u{306}')),
        "check" | "widecheck" => ('ˇ', Some('\u{30C}')),
        "mathring" => ('˚', Some('\u{30A}')),
        "overbrace" => ('⏞', None),
        "underbrace" => ('⏟', None),
        _ => return None,
    };
    let stretches = ["wide", "over", "under"].iter().any(|prefix| name.starts_with(prefix));
    Some(Accent { mark, combining, is_under: name.starts_with("under"), stretches })
}

/// The arrow that a command such as `\xrightarrow` puts its arguments around.
pub fn labelled_arrow(name: &str) -> Option<&'static str> {
    Some(match name {
        "xrightarrow" => "→",
        "xleftarrow" => "←",
        "xleftrightarrow" => "↔",
        "xRightarrow" => "⇒",
        "xLeftarrow" => "⇐",
        "xrightleftharpoons" => "⇌",
        "xmapsto" => "↦",
        _ => return None,
    })
}

/// The kind of table that an environment is, and the delimiters on its two sides.
pub fn environment(name: &str) -> Option<(TableKind, &'static str, &'static str)> {
    Some(match name.strip_suffix('*').unwrap_or(name) {
        "matrix" | "smallmatrix" | "array" | "subarray" => (TableKind::Matrix, "", ""),
        "pmatrix" => (TableKind::Matrix, "(", ")"),
        "bmatrix" => (TableKind::Matrix, "[", "]"),
        "Bmatrix" => (TableKind::Matrix, "{", "}"),
        "vmatrix" => (TableKind::Matrix, "|", "|"),
        "Vmatrix" => (TableKind::Matrix, "‖", "‖"),
        "cases" | "dcases" => (TableKind::Cases, "{", ""),
        "rcases" => (TableKind::Cases, "", "}"),
        "align" | "aligned" | "alignat" | "alignedat" | "flalign" | "split" | "eqnarray" => {
            (TableKind::Aligned, "", "")
        }
        "equation" | "displaymath" | "gather" | "gathered" | "multline" => (TableKind::Gathered, "", ""),
        _ => return None,
    })
}
