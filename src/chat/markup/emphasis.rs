//! Where CommonMark's emphasis is not what a model means.

use std::ops::Range;

use pulldown_cmark::TagEnd;

use super::FILLER;

/// Python's special names that often stand alone in a sentence.
const SPECIAL_NAMES: [&str; 16] = [
    "init", "main", "name", "str", "repr", "dict", "call", "len", "new", "eq", "iter", "next", "file", "slots",
    "pycache", "future",
];

/// Lets stars between a punctuation mark and a letter open or close, where the writing has no space to put there.
///
/// CommonMark would leave the stars in `**注意（重要）**この` and `**Note:**this`. A filler hides the mark from it.
pub fn allow_unspaced_emphasis(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(['*', '~']) {
        let after = rest[start..].trim_start_matches(char::from(rest.as_bytes()[start]));
        let run = &rest[start..rest.len() - after.len()];
        result.push_str(&rest[..start]);
        let previous = result.chars().next_back().unwrap_or(' ');
        let next = after.chars().next().unwrap_or(' ');
        let needs_no_space = run != "~" && (is_unspaced(previous) || is_unspaced(next));
        let ends_label = run == "**" && matches!(previous, ':' | '.' | '?' | '!');
        if is_punctuation(previous) && next.is_alphanumeric() && (needs_no_space || ends_label) {
            result.push(FILLER);
        }
        result.push_str(run);
        if previous.is_alphanumeric() && is_punctuation(next) && needs_no_space {
            result.push(FILLER);
        }
        rest = after;
    }
    result + rest
}

/// Markdown's own marks are left out, since a filler beside them would change their meaning.
fn is_punctuation(c: char) -> bool {
    !c.is_alphanumeric() && !c.is_whitespace() && !matches!(c, '\\' | '_' | '*' | '~')
}

/// Whether it belongs to Chinese, Japanese, Korean or Thai, where a word may touch the next.
pub fn is_unspaced(c: char) -> bool {
    matches!(c,
        '\u{E00}'..='\u{E7F}' | '\u{1100}'..='\u{11FF}' | '\u{2E80}'..='\u{9FFF}' | '\u{AC00}'..='\u{D7FF}'
        | '\u{F900}'..='\u{FAFF}' | '\u{FE30}'..='\u{FE4F}' | '\u{FF00}'..='\u{FFEF}' | '\u{20000}'..='\u{3FFFF}')
}

/// The emphasis marks at the ends of `range`, if they are meant as literal text.
pub fn literal_marks<'a>(source: &'a str, range: &Range<usize>, tag: TagEnd) -> Option<&'a str> {
    let before = &source[..range.start];
    let marked = &source[range.clone()];
    let after = &source[range.end..];
    let is_operand = |c: char| c.is_ascii_alphanumeric();
    // Such as `2*3*4` or `x**2 + y**2`.
    let is_product = before.ends_with(is_operand) && after.starts_with(is_operand);
    match tag {
        TagEnd::Emphasis if is_product => marked.get(..1),
        TagEnd::Strong if is_product || is_special_name(before, marked, after) => marked.get(..2),
        // One tilde means "about".
        TagEnd::Strikethrough if !marked.starts_with("~~") => Some("~"),
        _ => None,
    }
}

/// Such as `__init__`, `__add__(a, b)` or `a.__doc__`.
fn is_special_name(before: &str, marked: &str, after: &str) -> bool {
    let Some(name) = marked.strip_prefix("__").and_then(|rest| rest.strip_suffix("__")) else { return false };
    let is_in_code = before.ends_with(['.', '/']) || after.starts_with(['(', '/']) || after.starts_with(".py");
    SPECIAL_NAMES.contains(&name) || (is_in_code && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'))
}
