//! Text from a model or a file, made harmless for a terminal.

use std::borrow::Cow;

/// Keeps line feeds and tabs, drops carriage returns and direction overrides, and shows other controls as symbols.
///
/// Each character is judged alone, so an escape sequence is harmless however it is split over calls.
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.chars().all(|c| shown(c) == Some(c)) { text.into() } else { text.chars().filter_map(shown).collect() }
}

fn shown(c: char) -> Option<char> {
    match c {
        '\n' | '\t' => Some(c),
        '\r' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => None,
        // Unicode's control pictures, such as ␛, are in the order of ASCII.
        '\0'..='\x1F' => char::from_u32(0x2400 + u32::from(c)),
        '\x7F'..='\u{9F}' => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(c),
    }
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn escape_sequences_are_shown_and_not_obeyed() {
        assert_eq!(["\x1b", "[2J"].map(printable).concat(), "␛[2J");
        assert_eq!(printable("\x1b]0;title\x07\u{9b}2J"), "␛]0;title␇\u{fffd}2J");
        assert_eq!(printable("one\r\n\ttwo\u{202e} 👩‍👧"), "one\n\ttwo 👩‍👧");
    }
}
