//! Finding the terminal's background colour without ever waiting for it.
//!
//! The query is written like any other output. The response arrives among the key events, at any
//! time, and is filtered out there. A library that read the terminal itself would swallow whatever
//! was typed meanwhile.

use std::io::{self, Write};

use super::Input;
use crate::tui::theme::Rgb;

const ANSWER: &str = "11;rgb";
const MAX_ANSWER_BYTES: usize = "11;rgba:0000/0000/0000/0000".len();

/// Sends the OSC 11 query, except on Windows, which responds in another form, and on the Linux
/// console, which would print it.
pub fn ask(term: &str) -> io::Result<()> {
    if cfg!(windows) || term.starts_with("linux") {
        return Ok(());
    }
    io::stdout().write_all(b"\x1b]11;?\x1b\\")?;
    io::stdout().flush()
}

/// From `COLORFGBG`, which ends in the background's number among the 16 colours.
pub fn hinted(colorfgbg: &str) -> Option<Rgb> {
    match colorfgbg.rsplit(';').next()?.parse::<u8>().ok()? {
        0..=6 | 8 => Some(Rgb::DARK),
        7 | 9..=15 => Some(Rgb::LIGHT),
        _ => None,
    }
}

/// Filters the response out of the input. crossterm reports `ESC ] 11;rgb:… ESC \` as Alt+], some
/// text, and Alt+\.
#[derive(Default)]
pub struct Listener {
    /// The text since Alt+], while it may be an answer.
    pending: Option<String>,
}

impl Listener {
    /// Returns the inputs to pass on: this one, none while a response may be under way, a
    /// background colour, or everything that was held back if it was not a response after all.
    pub fn on_event(&mut self, input: Input) -> Vec<Input> {
        let Some(mut pending) = self.pending.take() else {
            self.pending = (input.key() == "Alt+]").then(String::new);
            return Vec::from_iter(self.pending.is_none().then_some(input));
        };
        let is_answer = pending.starts_with(ANSWER);
        let text = if let Input::Text(text) = &input { &**text } else { "" };
        let goes_on = if is_answer {
            pending.len() < MAX_ANSWER_BYTES && text.chars().all(|c| c.is_ascii_hexdigit() || c == ':' || c == '/')
        } else {
            ANSWER[pending.len()..].starts_with(text)
        };
        match (input.key(), text) {
            // The last two bytes may arrive apart, as Esc and a backslash.
            ("Alt+\\" | "Ctrl+G", _) | (_, "\\") if is_answer => {
                return Vec::from_iter(parse(&pending).map(Input::Background));
            }
            ("Esc", _) if is_answer => {}
            _ if goes_on && !text.is_empty() => pending += text,
            _ => {
                let held = [Input::Key("Alt+]".into())]
                    .into_iter()
                    .chain((!pending.is_empty()).then_some(Input::Text(pending)));
                return held.chain(self.on_event(input)).collect();
            }
        }
        self.pending = Some(pending);
        Vec::new()
    }
}

/// Each channel has from one to four hexadecimal digits.
fn parse(answer: &str) -> Option<Rgb> {
    let mut channels = answer.split_once(':')?.1.split('/');
    let mut channel = || u8::from_str_radix(channels.next()?.repeat(2).get(..2)?, 16).ok();
    Some(Rgb([channel()?, channel()?, channel()?]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `(`, `)`, `!` and `^` stand for Alt+], Alt+\, Ctrl+G and Esc.
    fn filtered(bytes: &str) -> (String, Vec<Rgb>) {
        const KEYS: [(char, &str); 4] = [('(', "Alt+]"), (')', "Alt+\\"), ('!', "Ctrl+G"), ('^', "Esc")];
        let mut listener = Listener::default();
        let mut typed = String::new();
        let mut colors = Vec::new();
        let input =
            |c: char| KEYS.iter().find(|key| key.0 == c).map_or(Input::Text(c.into()), |key| Input::Key(key.1.into()));
        for input in bytes.chars().flat_map(|c| listener.on_event(input(c))) {
            match input {
                Input::Background(color) => colors.push(color),
                Input::Text(text) => typed += &text,
                other => typed.push(KEYS.iter().find(|key| key.1 == other.key()).unwrap().0),
            }
        }
        (typed, colors)
    }

    #[test]
    fn an_answer_is_picked_out_of_the_keys() {
        for answer in ["(11;rgb:ffff/8080/0000)", "(11;rgb:f/80/000!", "(11;rgba:ff/80/00/ff^\\"] {
            assert_eq!(filtered(&format!("a({answer}b")), ("a(b".into(), vec![Rgb([255, 128, 0])]));
        }
        assert_eq!([hinted("15;0"), hinted("0;default;15"), hinted("")], [Some(Rgb::DARK), Some(Rgb::LIGHT), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_typed_key_is_lost(keys in "[()!^1;ra\\\\]{0,20}\\.") {
            prop_assert_eq!(filtered(&keys), (keys, vec![]));
        }
    }
}
