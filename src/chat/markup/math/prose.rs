//! Tells formulas from prices, shell variables and Markdown's escaped brackets, which use the same marks.
//!
//! In doubt the answer is no, because text that stays as written loses nothing.

/// What lies between two delimiters, and the text on either side of them.
pub struct Candidate<'a> {
    pub before: &'a str,
    pub tex: &'a str,
    pub after: &'a str,
    /// Its line starts like the row of a table.
    pub is_in_table: bool,
}

impl Candidate<'_> {
    /// For `$…$`. Pandoc's rule wants no space inside either dollar sign and no digit after the second. Models also
    /// write `$ x $`, and shells write `$dir/$file`.
    pub fn is_dollar_formula(&self) -> bool {
        let is_padded = self.tex.starts_with(char::is_whitespace);
        let tex = self.tex.trim();
        if tex.is_empty() || self.cuts_across_cells() {
            return false;
        }
        // Such as `5$\times$3` and `H$_2$O`.
        let is_subscript = tex.strip_prefix('_').is_some_and(|rest| rest.len() == 1 || rest.starts_with(['{', '\\']));
        let may_touch_words = is_subscript || tex.starts_with('^') || has_command(tex);
        let touches_words = self.before.ends_with(|c: char| c.is_ascii_alphanumeric()) || self.is_before_a_name();
        if touches_words && (!may_touch_words || self.tex.ends_with(char::is_whitespace)) {
            return false;
        }
        if is_padded != self.tex.ends_with(char::is_whitespace) {
            return has_command(tex) && !tex.starts_with(|c: char| c.is_ascii_digit()) && !has_words(tex);
        }
        if has_command(tex) {
            return true;
        }
        let is_unfinished = tex.len() > 1 && tex.ends_with(['/', ':', '=', '-', '(', '[', '"']) && !tex.contains('^');
        !(is_unfinished
            || is_prose(tex)
            || tex.contains('"')
            || (is_padded && (is_word(tex) || self.is_among_prices())))
    }

    /// For a `$` that the model may yet close.
    pub fn begins_dollar_formula(&self) -> bool {
        let tex = self.tex.trim_start();
        let name = tex.bytes().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let is_variable = name == 1 && tex.starts_with(|c: char| c.is_ascii_alphabetic());
        let is_likely = tex.is_empty() || is_variable || tex.contains(['\\', '^']);
        is_likely && !has_words(tex) && !self.before.ends_with(|c: char| c.is_ascii_alphanumeric())
    }

    /// For `$$…$$`, which is also a shell's process id and a restaurant's price class.
    pub fn is_double_dollar_formula(&self) -> bool {
        let tex = self.tex.trim();
        let is_plain = is_prose(tex) || is_word(tex) || !tex.contains(char::is_alphanumeric);
        !self.cuts_across_cells() && (has_command(tex) || !is_plain)
    }

    /// For `\(…\)`.
    pub fn is_parenthesis_formula(&self) -> bool {
        has_command(self.tex) || !(self.tex.trim().is_empty() || is_prose(self.tex))
    }

    /// For `\[…\]` within a line, where `\[1\]` and `list\[i\]` are Markdown's way to write brackets.
    pub fn is_bracket_formula(&self) -> bool {
        let has_signs = self.tex.contains(['\\', '^', '_', '=', '+', '<', '>']);
        self.is_parenthesis_formula() && (has_signs || self.tex.starts_with(char::is_whitespace))
    }

    /// Such as `5 $ + 6 $` or `$ 5 + $ 6`, but not `step 2 $ y = 1 $`.
    fn is_among_prices(&self) -> bool {
        let ends_with_digit = |text: &str| text.trim_end_matches(' ').ends_with(|c: char| c.is_ascii_digit());
        let tex = self.tex.trim();
        let starts_with_variable = tex.strip_prefix(char::is_alphabetic).is_some_and(|rest| !starts_with_digit(rest));
        let is_equation = starts_with_variable && !has_words(tex);
        (ends_with_digit(self.before) && ends_with_digit(tex) && !is_equation)
            || (starts_with_digit(tex) && starts_with_digit(self.after))
    }

    /// Whether the second dollar sign opens a price or a variable. The `th` of `$n$th` is neither.
    fn is_before_a_name(&self) -> bool {
        let is_substitution = self.tex.starts_with('(') && self.after.starts_with('(');
        let length = self.after.bytes().take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
        let name = self.after[..length].trim_end_matches('_');
        !matches!(name, "" | "th" | "st" | "nd" | "rd" | "s") || self.after.starts_with(['{', '@']) || is_substitution
    }

    /// The bars of `|x|` come in pairs, and that of `P(A|B)` is in brackets. Any other ends a table's cell.
    fn cuts_across_cells(&self) -> bool {
        if !self.is_in_table || has_command(self.tex) {
            return false;
        }
        let mut depth = 0;
        let mut bars = 0;
        for c in self.tex.chars() {
            match c {
                '(' | '[' | '{' => depth += 1,
                ')' | ']' | '}' => depth -= 1,
                '|' if depth <= 0 => bars += 1,
                _ => {}
            }
        }
        bars % 2 == 1 || self.tex.starts_with(" | ") || self.tex.ends_with(" | ")
    }
}

pub fn has_command(tex: &str) -> bool {
    tex.contains('\\')
}

fn starts_with_digit(text: &str) -> bool {
    text.trim_start_matches(' ').starts_with(|c: char| c.is_ascii_digit())
}

/// `AB` and `dx` are products, but `or` and `price` are not.
fn is_word(text: &str) -> bool {
    let is_short_word = ["or", "to", "is", "in", "of", "vs", "if", "on", "at"].contains(&text);
    let is_long_word = text.chars().nth(2).is_some() && text.chars().all(char::is_alphabetic);
    let is_function = ["log", "sin", "cos", "tan", "exp", "mod"].contains(&text);
    is_short_word || (is_long_word && !is_function && !text.chars().all(char::is_uppercase))
}

/// Whether, outside braces, a word stands beside another word or a number with no sign between them.
fn has_words(tex: &str) -> bool {
    let mut outside_braces = tex.split('}').map(|part| part.split('{').next().unwrap_or_default());
    outside_braces.any(|part| {
        let pieces: Vec<&str> = part.split_whitespace().map(|piece| piece.trim_matches(['(', ')', ',', '.'])).collect();
        let is_operand = |piece: &str| piece.starts_with(char::is_alphanumeric);
        pieces.windows(2).any(|pair| pair.iter().all(|it| is_operand(it)) && pair.iter().any(|it| is_word(it)))
    })
}

fn is_prose(tex: &str) -> bool {
    // Chinese and Japanese have no spaces between their words.
    let has_sentence_marks = tex.contains(['，', '。', '、']);
    !tex.contains(['=', '^']) && (has_sentence_marks || has_words(tex))
}
