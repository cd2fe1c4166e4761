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
        if tex.is_empty() || self.cuts_across_cells() || follows_a_lone_sign(tex) {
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
        // The second sign of `$-$$` is half of a price class.
        let is_loose = is_padded || self.after.starts_with('$');
        if (is_loose && !is_clearly_tex(tex)) || is_between_prices(tex) {
            return false;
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
        let is_loose = tex != self.tex || tex.contains('\n');
        let is_plain =
            is_prose(tex) || is_word(tex) || !tex.contains(char::is_alphanumeric) || (is_loose && !is_clearly_tex(tex));
        !self.cuts_across_cells() && !follows_a_lone_sign(tex) && (has_command(tex) || !is_plain)
    }

    /// For delimiters that seldom mean anything else, such as those on lines of their own.
    pub fn may_be_formula(&self) -> bool {
        has_command(self.tex) || !(self.tex.trim().is_empty() || is_prose(self.tex))
    }

    /// For `\(…\)`, which is also how Markdown and shells write the parentheses of `file \(copy\).txt`.
    pub fn is_parenthesis_formula(&self) -> bool {
        let has_extension = self.after.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_lowercase));
        let is_in_file_name = has_extension || self.before.ends_with("\\ ");
        self.may_be_formula() && (has_signs(self.tex) || !(is_word(self.tex) || is_in_file_name))
    }

    /// For `\[…\]` within a line, where `\[1\]` and `list\[i\]` are Markdown's way to write brackets.
    pub fn is_bracket_formula(&self) -> bool {
        self.may_be_formula() && (has_signs(self.tex) || self.tex.starts_with(char::is_whitespace))
    }

    /// For a `\[` without a partner, as in `C:\Users\[name]`.
    pub fn is_in_path(&self) -> bool {
        let follows_folder = self.before.ends_with(|c: char| c.is_alphanumeric() || matches!(c, ':' | '%' | ']'));
        let is_name = |name: &str| name.starts_with(char::is_alphabetic) && !name.contains(['\\', '[', '=', '^']);
        follows_folder && self.tex.split_once(']').is_some_and(|(name, _)| is_name(name))
    }

    /// Whether it has bold text or runs into a list's next item. On lines of its own, `+ rate \cdot t` is a term.
    pub fn holds_markdown(&self, has_own_line: bool) -> bool {
        let mut later_lines = self.tex.split('\n').skip(1);
        let closer_starts_item = later_lines.clone().last().and_then(item_text) == Some("");
        let has_item = later_lines.any(|line| {
            let first_word = item_text(line).and_then(|text| text.split([' ', ':', ',']).next());
            first_word.is_some_and(is_word) && !(has_own_line && has_signs(line))
        });
        closer_starts_item || has_item || has_bold(self.tex)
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

fn has_signs(tex: &str) -> bool {
    tex.contains(['\\', '^', '_', '=', '+', '<', '>'])
}

/// It has one of TeX's signs, or is a variable such as `x` or a function's value such as `f(x)`.
fn is_clearly_tex(tex: &str) -> bool {
    let after_letter = tex.strip_prefix(|c: char| c.is_ascii_alphabetic());
    has_signs(tex) || after_letter.is_some_and(|rest| rest.is_empty() || (rest.starts_with('(') && rest.ends_with(')')))
}

/// Whether the text goes on after a dollar sign that stands for itself, as in `5 $, 6 $` or `$/kg`.
fn follows_a_lone_sign(tex: &str) -> bool {
    let is_decimal = tex.strip_prefix('.').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    tex.starts_with([',', '.', ';', '!', '?', ')', '/']) && !is_decimal
}

/// Whether it starts with an amount, and goes on in words or ends with the country of a dollar such as `7 A$`.
fn is_between_prices(tex: &str) -> bool {
    const COUNTRIES: [&str; 12] = ["A", "AU", "C", "CA", "HK", "MX", "NT", "NZ", "R", "S", "SG", "US"];
    let ends_with_country = tex.rsplit_once(' ').is_some_and(|(amount, country)| {
        amount.ends_with(|c: char| c.is_ascii_digit()) && COUNTRIES.contains(&country)
    });
    starts_with_digit(tex) && !tex.contains('^') && (ends_with_country || has_words(tex))
}

/// What follows the marker, if the line starts like an item of a list.
pub fn item_text(line: &str) -> Option<&str> {
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let markers: &[&str] = if unnumbered.len() < line.len() { &[". ", ") "] } else { &["- ", "* ", "+ "] };
    markers.iter().find_map(|marker| unnumbered.strip_prefix(marker))
}

/// The stars of `x**2`, `x ** 2` and `V^{**}` are not Markdown's.
fn has_bold(tex: &str) -> bool {
    tex.match_indices("**").any(|(at, stars)| {
        let before = &tex[..at];
        let after = &tex[at + stars.len()..];
        let is_power = before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == ')')
            && after.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '(');
        let is_spaced = before.ends_with(' ') && after.starts_with(' ');
        let is_script = before.ends_with(['^', '{']) || after.starts_with('}');
        !(is_power || is_spaced || is_script)
    })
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
pub fn has_words(tex: &str) -> bool {
    let mut outside_braces = tex.split('}').map(|part| part.split('{').next().unwrap_or_default());
    outside_braces.any(|part| {
        let pieces: Vec<&str> =
            part.split_whitespace().map(|piece| piece.trim_matches(['(', ')', ',', '.', ':', ';'])).collect();
        let is_operand = |piece: &str| piece.starts_with(char::is_alphanumeric);
        pieces.windows(2).any(|pair| pair.iter().all(|it| is_operand(it)) && pair.iter().any(|it| is_word(it)))
    })
}

fn is_prose(tex: &str) -> bool {
    // Chinese and Japanese have no spaces between their words.
    let has_sentence_marks = tex.contains(['，', '。', '、']);
    !tex.contains(['=', '^']) && (has_sentence_marks || has_words(tex))
}
