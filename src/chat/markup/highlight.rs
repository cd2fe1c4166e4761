//! Classifies each piece of code, so that a theme or a style sheet can colour it.
//!
//! The first use of a language compiles its grammar, which takes longer than a frame.

use std::sync::LazyLock;

use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

/// Longer lines are data or minified, and can take a grammar seconds.
const MAX_LINE_BYTES: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Keyword,
    String,
    Number,
    Comment,
    Function,
    Type,
    Inserted,
    Deleted,
}

/// The length in bytes of a piece of code, and what it is.
pub type Piece = (usize, Option<Class>);

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// Maps scope prefixes to classes. The innermost scope with an entry decides, by its first matching entry.
static CLASSES: LazyLock<Vec<(Scope, Option<Class>)>> = LazyLock::new(|| {
    let classes = [
        ("keyword.operator.word keyword.operator.logical.python", Some(Class::Keyword)),
        ("keyword.operator meta.interpolation meta.template.expression", None),
        ("comment meta.diff", Some(Class::Comment)),
        ("entity.name.tag keyword storage variable.language markup.heading", Some(Class::Keyword)),
        ("entity.name.function support.function support.macro variable.function", Some(Class::Function)),
        ("entity support.type support.class meta.mapping.key variable.annotation", Some(Class::Type)),
        ("string markup.raw", Some(Class::String)),
        ("constant support.constant", Some(Class::Number)),
        ("markup.inserted", Some(Class::Inserted)),
        ("markup.deleted", Some(Class::Deleted)),
    ];
    let scopes = |(names, class): (&'static str, _)| names.split(' ').flat_map(Scope::new).map(move |s| (s, class));
    classes.into_iter().flat_map(scopes).collect()
});

/// Reads one block of code from its start.
#[derive(Clone)]
pub struct Highlighter {
    /// `None` for an unknown language.
    parser: Option<ParseState>,
    scopes: ScopeStack,
}

impl Highlighter {
    /// `info` is what follows the opening fence.
    pub fn new(info: &str) -> Self {
        let name = info.split([' ', ',', ':', '{']).next().unwrap_or_default().to_lowercase();
        let name = match &*name {
            "shell" | "console" => "sh",
            "csharp" => "cs",
            "golang" => "go",
            "jsx" => "tsx",
            "jsonc" | "jsonl" => "json",
            name => name,
        };
        let syntax = if name.is_empty() { None } else { SYNTAXES.find_syntax_by_token(name) };
        Self { parser: syntax.map(ParseState::new), scopes: ScopeStack::new() }
    }

    /// Classifies the next lines. The pieces cover them without gaps.
    pub fn read(&mut self, lines: &str) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = Vec::new();
        let mut add = |length, class| match pieces.last_mut() {
            _ if length == 0 => {}
            Some((last, same)) if *same == class => *last += length,
            _ => pieces.push((length, class)),
        };
        for line in lines.split_inclusive('\n') {
            let parser = self.parser.as_mut().filter(|_| line.len() <= MAX_LINE_BYTES);
            let changes = parser.and_then(|parser| parser.parse_line(line, &SYNTAXES).ok());
            let mut done = 0;
            for (at, change) in changes.unwrap_or_default() {
                add(at.saturating_sub(done), self.class());
                done = done.max(at);
                // A grammar that loses count of its scopes costs only colour.
                let _ = self.scopes.apply(&change);
            }
            add(line.len() - done, self.class());
        }
        pieces
    }

    fn class(&self) -> Option<Class> {
        let known = |scope: &Scope| CLASSES.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
        self.scopes.as_slice().iter().rev().find_map(known)?.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classified(info: &str, mut code: &'static str) -> Vec<(&'static str, Class)> {
        let pieces = Highlighter::new(info).read(code).into_iter().filter_map(|(length, class)| {
            let text;
            (text, code) = code.split_at(length);
            Some((text.trim(), class?))
        });
        pieces.collect()
    }

    #[test]
    fn code_is_classified_across_lines() {
        use Class::*;
        assert_eq!(
            classified("Rust,ignore", "fn f() { /* a\nb */ x = 12; \"é\" }"),
            [("fn", Keyword), ("f", Function), ("/* a\nb */", Comment), ("12", Number), ("\"é\"", String)]
        );
        assert_eq!(classified("diff", "-a\n+b\n"), [("-a", Deleted), ("+b", Inserted)]);
        assert_eq!(classified("no-such-language", "fn f() {}"), []);
    }
}
