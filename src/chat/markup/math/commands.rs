//! The commands that take arguments or change what follows them.

use super::alphabets::Font;
use super::parser::{Parser, first_token, fraction, is_size, table_node};
use super::symbols::{self, symbol};
use super::{Alignment, Class, Limits, Node, Table};

const NOTHING: Node = Node::Space(0.0);

/// Whether the command's argument is words, in which `$` opens a formula of its own.
pub fn takes_text(name: &str) -> bool {
    matches!(
        name,
        "text" | "textrm" | "textbf" | "textit" | "textsf" | "texttt" | "textnormal" | "emph" | "mbox" | "hbox"
    )
}

impl<'a> Parser<'a> {
    /// Reads what follows the command `token`. Also says where scripts on the result would go.
    pub fn command(&mut self, name: &str, token: &str) -> Option<(Node, Limits)> {
        if let Some(accent) = symbols::accent(name) {
            let limits = if accent.combining.is_none() { Limits::Always } else { Limits::Never };
            return Some((Node::Accent(self.argument()?.into(), accent), limits));
        }
        if matches!(name, "operatorname" | "mathop") {
            let limits = if self.eat("*") || name == "mathop" { Limits::InDisplay } else { Limits::Never };
            return Some((as_class(self.argument()?, Class::Function), limits));
        }
        let node = match name {
            "frac" | "dfrac" | "tfrac" | "cfrac" => fraction(self.argument()?, self.argument()?, true),
            "binom" | "dbinom" | "tbinom" => fraction(self.argument()?, self.argument()?, false),
            "sqrt" => Node::Root { index: self.optional_argument()?, radicand: self.argument()?.into() },
            "boxed" => Node::Boxed(self.argument()?.into()),
            "fbox" => Node::Boxed(self.text()?.into()),
            "cancel" | "bcancel" | "xcancel" => Node::Cancelled(self.argument()?.into()),
            "not" => negated(self.argument()?),
            "overset" | "stackrel" | "underset" => {
                let label = Some(self.argument()?.into());
                let (sub, sup) = if name == "underset" { (label, None) } else { (None, label) };
                Node::Scripts { base: self.argument()?.into(), sub, sup, limits: Limits::Always }
            }
            "left" => self.left_right()?,
            "middle" => Node::Symbol(self.delimiter()?, Class::Tall),
            "begin" => self.environment()?,
            "substack" => self.argument()?,
            "pmod" => {
                let body = Node::Row(vec![Node::symbol("mod", Class::Function), self.argument()?]);
                Node::Row(vec![Node::Space(0.44), Node::fenced("(", body, ")")])
            }
            "tag" => {
                self.eat("*");
                Node::Row(vec![
                    Node::Space(2.0),
                    Node::Fenced { open: "(".into(), body: self.text()?.into(), close: ")".into(), stretches: false },
                ])
            }
            "bra" => Node::fenced("⟨", self.argument()?, "|"),
            "ket" => Node::fenced("|", self.argument()?, "⟩"),
            "braket" => Node::fenced("⟨", self.argument()?, "⟩"),
            "mathrel" => as_class(self.argument()?, Class::Relation),
            "mathbin" => as_class(self.argument()?, Class::Binary),
            "mathord" => as_class(self.argument()?, Class::Ordinary),
            "textcolor" => self.word().and_then(|_| self.argument())?,
            "color" | "label" => self.word().map(|_| NOTHING)?,
            "hspace" => self.word().map(|_| Node::Space(1.0))?,
            "phantom" | "hphantom" => self.argument().map(|_| Node::Space(0.5))?,
            "vphantom" => self.argument().map(|_| NOTHING)?,
            "displaystyle" | "textstyle" | "scriptstyle" | "nonumber" | "notag" | "mathstrut" | "strut" => NOTHING,
            "tiny" | "scriptsize" | "small" | "normalsize" | "large" | "Large" | "LARGE" | "huge" | "Huge" => NOTHING,
            _ if takes_text(name) => self.text()?,
            _ if is_size(token) => self.sized_delimiter()?,
            _ => return self.listed_command(name, token),
        };
        Some((node, Limits::Never))
    }

    /// A command from one of the tables of names.
    fn listed_command(&mut self, name: &str, token: &str) -> Option<(Node, Limits)> {
        let node = if let Some(width) = symbols::space(name) {
            Node::Space(width)
        } else if let Some(font) = Font::of_command(name) {
            let outer = std::mem::replace(&mut self.font, font);
            let argument = self.argument()?;
            self.font = outer;
            argument
        } else if let Some(font) = Font::of_switch(name) {
            self.font = font;
            NOTHING
        } else if let Some(arrow) = symbols::labelled_arrow(name) {
            let sub = self.optional_argument()?;
            let sup = Some(self.argument()?.into());
            Node::Scripts { base: Node::symbol(arrow, Class::Relation).into(), sub, sup, limits: Limits::Always }
        } else {
            return self.symbol(token);
        };
        Some((node, Limits::Never))
    }

    fn optional_argument(&mut self) -> Option<Option<Box<Node>>> {
        Some(if self.eat("[") { Some(self.group("]")?.into()) } else { None })
    }

    /// An argument that is a name or a setting, and no mathematics.
    fn word(&mut self) -> Option<&'a str> {
        if !self.eat("{") {
            return self.is_cut_off().then_some("");
        }
        let (word, rest) = self.rest.split_once('}').or(self.is_growing.then_some((self.rest, "")))?;
        self.rest = rest;
        Some(word)
    }

    fn delimiter(&mut self) -> Option<String> {
        match self.next_token() {
            "" => self.is_growing.then(String::new),
            "." => Some(String::new()),
            "<" => Some("⟨".into()),
            ">" => Some("⟩".into()),
            "{" | "}" | "\\" => None,
            token => Some(symbol(token)?.text),
        }
    }

    fn sized_delimiter(&mut self) -> Option<Node> {
        let is_braced = self.eat("{");
        let class = symbol(self.peek()).map(|symbol| symbol.class);
        let class = class.filter(|class| matches!(class, Class::Open | Class::Close)).unwrap_or(Class::Tall);
        let delimiter = self.delimiter()?;
        (!is_braced || self.eat("}") || self.is_cut_off()).then_some(Node::Symbol(delimiter, class))
    }

    fn left_right(&mut self) -> Option<Node> {
        let open = self.delimiter()?;
        let body = self.group(r"\right")?;
        Some(Node::fenced(&open, body, &self.delimiter()?))
    }

    fn environment(&mut self) -> Option<Node> {
        let name = self.word()?;
        let (kind, open, close) = symbols::environment(name)?;
        let has_columns = name.ends_with("array") && name != "eqnarray";
        let columns = if has_columns { self.word()? } else { "" };
        if name.contains("align") && name.trim_end_matches('*').ends_with("at") {
            self.word()?;
        }
        let mut table = Table { kind, ..self.table(r"\end")? };
        if !self.is_cut_off() && self.word()? != name {
            return None;
        }
        for column in columns.chars().filter(|c| !c.is_whitespace()) {
            match column {
                'l' => table.alignments.push(Alignment::Left),
                'c' => table.alignments.push(Alignment::Center),
                'r' => table.alignments.push(Alignment::Right),
                '|' | ':' => table.column_rules.push(table.alignments.len()),
                _ => return None,
            }
        }
        let table = table_node(table);
        Some(if open.is_empty() && close.is_empty() { table } else { Node::fenced(open, table, close) })
    }

    /// An argument that is words.
    fn text(&mut self) -> Option<Node> {
        if !self.eat("{") {
            return self.argument();
        }
        self.nested(Self::rest_of_text)
    }

    fn rest_of_text(&mut self) -> Option<Node> {
        let mut nodes = Vec::new();
        loop {
            let token = first_token(self.rest);
            self.rest = &self.rest[token.len()..];
            let node = match (token, token.strip_prefix('\\')) {
                ("}", _) => break,
                ("", _) if self.is_growing => break,
                ("", _) => return None,
                ("{", _) => self.nested(Self::rest_of_text)?,
                ("$", _) if self.rest.split('}').next().is_some_and(|rest| !rest.contains(['$', '{'])) => {
                    Node::symbol("$", Class::Text)
                }
                ("$", _) => self.group("$")?,
                (r"\(", _) => self.group(r"\)")?,
                ("~" | "\n" | "\t", _) => Node::symbol(" ", Class::Text),
                (_, Some(name)) => self.command(name, token).map(|(node, _)| as_class(node, Class::Text))?,
                _ => Node::symbol(token, Class::Text),
            };
            match (nodes.last_mut(), node) {
                (Some(Node::Symbol(words, Class::Text)), Node::Symbol(more, Class::Text)) => words.push_str(&more),
                (_, node) => nodes.push(node),
            }
        }
        Some(Node::row(nodes))
    }
}

/// One symbol of this class, if the node is no more than symbols and spaces.
fn as_class(node: Node, class: Class) -> Node {
    let texts = node.items().iter().map(|item| match item {
        Node::Symbol(text, _) => Some(text.as_str()),
        Node::Space(0.0) => Some(""),
        Node::Space(_) => Some(" "),
        _ => None,
    });
    match texts.collect::<Option<String>>() {
        Some(text) => Node::Symbol(text, class),
        None => node,
    }
}

fn negated(node: Node) -> Node {
    let Node::Symbol(text, class) = node else { return Node::Cancelled(node.into()) };
    // Few terminals draw a combining stroke well.
    let composed =
        "=∈≡⊂⊆⊃⊇<>≤≥∣∥∼≈≅∃".chars().zip("≠∉≢⊄⊈⊅⊉≮≯≰≱∤∦≁≉≇∄".chars()).find(|(plain, _)| text.chars().eq([*plain]));
    Node::Symbol(composed.map_or_else(|| format!("{text}\u{338}"), |(_, negated)| negated.into()), class)
}
