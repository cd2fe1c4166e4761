//! TeX's grammar: tokens, groups, scripts, and the rows and cells of tables. [`super::commands`] reads the commands.
//!
//! Every function returns `None` for what it cannot read. In a growing formula, the end of the text closes every group
//! and is an empty argument.

use super::alphabets::Font;
use super::symbols::symbol;
use super::{Class, Limits, MAX_DEPTH, MAX_TABLE_SIDE, Node, Table, TableKind};

pub fn parse(tex: &str, is_growing: bool) -> Option<Node> {
    let rest = if is_growing { without_half_a_command(tex) } else { tex };
    Parser { rest, is_growing, depth: 0, font: Font::default() }.group("")
}

/// Drops a trailing command that may be incomplete: `\in` may become `\int`, and `\begin{al` names nothing yet.
fn without_half_a_command(tex: &str) -> &str {
    let Some((before, name)) = tex.rsplit_once('\\') else { return tex };
    let is_escaped = (before.len() - before.trim_end_matches('\\').len()) % 2 == 1;
    let name = name.strip_prefix("begin{").or(name.strip_prefix("end{")).unwrap_or(name);
    if !is_escaped && name.chars().all(|c| c.is_ascii_alphabetic() || c == '*') { before } else { tex }
}

/// The command or the character with which `text` starts.
pub fn first_token(text: &str) -> &str {
    let name = text.strip_prefix('\\').unwrap_or(text);
    let letters = if name.len() < text.len() { name.bytes().take_while(u8::is_ascii_alphabetic).count() } else { 0 };
    let length = letters.max(name.chars().next().map_or(0, char::len_utf8));
    &text[..text.len() - name.len() + length]
}

pub struct Parser<'a> {
    pub rest: &'a str,
    pub is_growing: bool,
    pub font: Font,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'a str {
        first_token(self.rest.trim_start())
    }

    pub fn next_token(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = &self.rest.trim_start()[token.len()..];
        token
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_next = self.peek() == token;
        if is_next {
            self.next_token();
        }
        is_next
    }

    /// Whether the model has written no more yet.
    pub fn is_cut_off(&self) -> bool {
        self.is_growing && self.peek().is_empty()
    }

    /// Reads something one level deeper, whose changes of font end with it.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let outer = (self.depth, self.font);
        self.depth += 1;
        let result = if self.depth > MAX_DEPTH { None } else { read(self) };
        (self.depth, self.font) = outer;
        result
    }

    /// Reads up to and including `closer`. Models break lines outside environments too.
    pub fn group(&mut self, closer: &str) -> Option<Node> {
        let table = self.table(closer)?;
        let kind = if table.columns() > 1 { TableKind::Aligned } else { TableKind::Gathered };
        Some(table_node(Table { kind, ..table }))
    }

    pub fn table(&mut self, closer: &str) -> Option<Table> {
        let mut table = Table::default();
        let mut cells = Vec::new();
        loop {
            while self.eat(r"\hline") {
                table.row_rules.push(table.rows.len());
            }
            cells.push(self.nested(|parser| parser.cell(closer))?);
            if cells.len() > MAX_TABLE_SIDE || table.rows.len() > MAX_TABLE_SIDE {
                return None;
            }
            match self.next_token() {
                "&" => {}
                r"\\" | r"\cr" | r"\newline" => {
                    table.rows.push(std::mem::take(&mut cells));
                    self.skip_row_spacing();
                }
                token if token == closer || (token.is_empty() && self.is_growing) => break,
                _ => return None,
            }
        }
        if cells != [Node::EMPTY] || table.rows.is_empty() {
            table.rows.push(cells);
        }
        (table.rows.len() <= MAX_TABLE_SIDE).then_some(table)
    }

    /// Such as the `[2pt]` of `\\[2pt]`.
    fn skip_row_spacing(&mut self) {
        let Some(inside) = self.rest.strip_prefix('[') else { return };
        let unit = inside.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | '-' | ' '));
        let after = ["pt]", "em]", "ex]", "mm]", "cm]"].iter().find_map(|end| unit.strip_prefix(end));
        self.rest = after.unwrap_or(if self.is_growing && unit.len() <= 2 { "" } else { self.rest });
    }

    fn cell(&mut self, closer: &str) -> Option<Node> {
        let first = self.sequence(closer)?;
        let has_bar = match self.peek() {
            r"\over" => true,
            r"\choose" => false,
            _ => return Some(first),
        };
        self.next_token();
        Some(fraction(first, self.sequence(closer)?, has_bar))
    }

    /// Nodes with their scripts. Brackets that find a partner become one node with what lies between them.
    fn sequence(&mut self, closer: &str) -> Option<Node> {
        const ENDS: [&str; 10] = ["", "}", "&", r"\\", r"\cr", r"\newline", r"\right", r"\end", r"\over", r"\choose"];
        let mut nodes = Vec::new();
        // The index of each bracket that is still open.
        let mut opens = Vec::new();
        let mut letters_in_a_row = 0;
        while !ENDS.contains(&self.peek()) && self.peek() != closer {
            // TeX would join the words of `total cost` and `n log n`, which no model means.
            let next_letters = self.rest.trim_start().chars().take(3).take_while(|c| c.is_alphabetic()).count();
            let parts_words = letters_in_a_row > 0 && next_letters > 0 && letters_in_a_row + next_letters >= 4;
            if parts_words && self.rest.starts_with(char::is_whitespace) {
                nodes.push(Node::Space(0.33));
            }
            let is_letter = self.peek().starts_with(char::is_alphabetic);
            let goes_on = !self.rest.starts_with(char::is_whitespace);
            letters_in_a_row = if is_letter { 1 + usize::from(goes_on) * letters_in_a_row } else { 0 };

            let is_sized = is_size(self.peek());
            let (mut node, limits) = self.atom()?;
            match &node {
                // A command that draws nothing must not come between an operator and its operand.
                Node::Space(0.0) if !matches!(self.peek(), "^" | "_") => continue,
                Node::Symbol(_, Class::Open) => {
                    opens.push(nodes.len());
                    self.depth += 1;
                }
                Node::Symbol(close, Class::Close) => {
                    if let Some(start) = opens.pop() {
                        self.depth -= 1;
                        node = bracketed(nodes.split_off(start), close, is_sized);
                    }
                }
                _ => {}
            }
            if self.depth > MAX_DEPTH {
                return None;
            }
            nodes.push(self.with_scripts(node, limits)?);
        }
        self.depth -= opens.len();
        Some(Node::row(nodes))
    }

    fn with_scripts(&mut self, mut base: Node, mut limits: Limits) -> Option<Node> {
        let mut sub = None;
        let mut sup = None;
        let mut primes = String::new();
        loop {
            if self.eat(r"\limits") {
                limits = Limits::Always;
            } else if self.eat(r"\nolimits") {
                limits = Limits::Never;
            } else if self.eat("'") {
                primes.push('′');
            } else if sub.is_none() && self.eat("_") {
                sub = Some(self.script()?.into());
            } else if sup.is_none() && self.eat("^") {
                sup = Some(self.script()?.into());
            } else {
                break;
            }
        }
        if !primes.is_empty() {
            base = Node::Row(vec![base, Node::symbol(primes, Class::Ordinary)]);
        }
        if sub.is_none() && sup.is_none() {
            return Some(base);
        }
        // TeX refuses a second script of one kind, because it could be read in two ways.
        (!matches!(self.peek(), "^" | "_")).then(|| Node::Scripts { base: base.into(), sub, sup, limits })
    }

    /// TeX would raise only the first character of the numbers in `2^32` and `10^-3`, which no model means.
    fn script(&mut self) -> Option<Node> {
        let text = self.rest.trim_start();
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        if !unsigned.starts_with(|c: char| c.is_ascii_digit()) {
            return self.argument();
        }
        let mut nodes = Vec::new();
        if unsigned.len() < text.len() {
            nodes.push(self.atom()?.0);
        }
        nodes.push(self.number(b"."));
        Some(Node::row(nodes))
    }

    /// A group, or else a single token: `\frac12` is a half.
    pub fn argument(&mut self) -> Option<Node> {
        match self.peek() {
            "" => self.is_growing.then_some(Node::EMPTY),
            "{" => {
                self.next_token();
                self.group("}")
            }
            "^" | "_" => None,
            digit if digit.starts_with(|c: char| c.is_ascii_digit()) => {
                self.next_token();
                Some(self.styled(digit, Class::Number))
            }
            _ => self.nested(|parser| Some(parser.atom()?.0)),
        }
    }

    /// A node without its scripts, and where they would go.
    fn atom(&mut self) -> Option<(Node, Limits)> {
        let node = match self.peek() {
            "^" | "_" => Node::EMPTY,
            "}" | "&" | "\\" | r"\\" => return None,
            "{" => match self.argument()? {
                // Braces take away a sign's spacing, as in `1{,}000`.
                Node::Symbol(
                    text,
                    Class::Binary | Class::Relation | Class::Punctuation | Class::Open | Class::Close,
                ) => Node::Symbol(text, Class::Ordinary),
                node => node,
            },
            "~" => {
                self.next_token();
                Node::Space(0.33)
            }
            digit if digit.starts_with(|c: char| c.is_ascii_digit()) => self.number(b"., "),
            _ => {
                let token = self.next_token();
                return match token.strip_prefix('\\') {
                    Some(name) => self.command(name, token),
                    None => self.symbol(token),
                };
            }
        };
        Some((node, Limits::Never))
    }

    /// With the `separators` that stand between its digits, so that `3,14` and `10 000` stay as written.
    fn number(&mut self, separators: &[u8]) -> Node {
        let text = self.rest.trim_start();
        let digits_at = |at: usize| text.bytes().skip(at).take_while(u8::is_ascii_digit).count();
        let mut end = digits_at(0);
        while text.as_bytes().get(end).is_some_and(|byte| separators.contains(byte)) && digits_at(end + 1) > 0 {
            end += 1 + digits_at(end + 1);
        }
        self.rest = &text[end..];
        self.styled(&text[..end], Class::Number)
    }

    pub fn symbol(&self, token: &str) -> Option<(Node, Limits)> {
        let symbol = symbol(token)?;
        Some((self.styled(&symbol.text, symbol.class), symbol.limits))
    }

    fn styled(&self, text: &str, class: Class) -> Node {
        let class = match class {
            Class::Variable if self.font != Font::Italic => Class::Ordinary,
            Class::Variable | Class::Ordinary | Class::Number => class,
            _ => return Node::symbol(text, class),
        };
        Node::Symbol(text.chars().map(|c| self.font.apply(c)).collect(), class)
    }
}

/// Whether the token is one of the family of `\big`.
pub fn is_size(token: &str) -> bool {
    matches!(token.strip_suffix(['l', 'r', 'm']).unwrap_or(token), r"\big" | r"\Big" | r"\bigg" | r"\Bigg")
}

/// `nodes` starts with the opening bracket.
fn bracketed(mut nodes: Vec<Node>, close: &str, stretches: bool) -> Node {
    let open = match &nodes[0] {
        Node::Symbol(open, _) => open.clone(),
        // The bracket has scripts of its own.
        _ => String::new(),
    };
    if !open.is_empty() {
        nodes.remove(0);
    }
    Node::Fenced { open, body: Node::row(nodes).into(), close: close.into(), stretches }
}

/// Without a bar, it is a binomial coefficient.
pub fn fraction(numerator: Node, denominator: Node, has_bar: bool) -> Node {
    let fraction = Node::Fraction { numerator: numerator.into(), denominator: denominator.into(), has_bar };
    if has_bar { fraction } else { Node::fenced("(", fraction, ")") }
}

/// A single equation needs no table.
pub fn table_node(mut table: Table) -> Node {
    let is_equations = matches!(table.kind, TableKind::Aligned | TableKind::Gathered);
    if is_equations && table.rows.len() == 1 && table.columns() == 1 {
        return table.rows.remove(0).remove(0);
    }
    if table.kind == TableKind::Aligned {
        // The second cell of a pair goes on from the first, so a sign at its start has something to its left.
        for cell in table.rows.iter_mut().flat_map(|row| row.iter_mut().skip(1).step_by(2)) {
            *cell = Node::Row([&[Node::EMPTY], cell.items()].concat());
        }
    }
    Node::Table(table)
}
