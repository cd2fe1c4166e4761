//! Terminal events in the terms that the rest of the screen uses.

pub mod background;
pub mod reader;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::theme::Rgb;

/// The Russian and Greek letters on the keys from A to Z. Greek has none on Q.
const LAYOUTS: [&str; 2] = ["фисвуапршолдьтщзйкыегмцчня", "αβψδεφγηιξκλμνοπqρστθωςχυζ"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    /// A key by the name that people read in the help, such as `Ctrl+S`, `Shift+Enter` or `F5`.
    Key(String),
    /// Typed or pasted. Its line breaks are `\n`, and never act as Enter.
    Text(String),
    /// The terminal's answer about its background colour.
    Background(Rgb),
    Mouse(Gesture, Position),
    Resize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gesture {
    Click,
    Drag,
    /// One notch: -1 is up, and 1 is down.
    Wheel(isize),
}

impl Gesture {
    fn of(event: MouseEvent) -> Option<Self> {
        match event.kind {
            MouseEventKind::Down(MouseButton::Left) => Some(Self::Click),
            MouseEventKind::Drag(MouseButton::Left) => Some(Self::Drag),
            MouseEventKind::ScrollUp => Some(Self::Wheel(-1)),
            MouseEventKind::ScrollDown => Some(Self::Wheel(1)),
            _ => None,
        }
    }
}

impl Input {
    pub fn from_event(event: Event) -> Option<Self> {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => Some(Self::from_key(key)),
            Event::Paste(text) => Some(Self::paste(&text)),
            Event::Mouse(mouse) => Some(Self::Mouse(Gesture::of(mouse)?, Position::new(mouse.column, mouse.row))),
            Event::Resize(..) => Some(Self::Resize),
            _ => None,
        }
    }

    pub fn paste(text: &str) -> Self {
        Self::Text(text.replace("\r\n", "\n").replace('\r', "\n"))
    }

    /// The key's name, or nothing for other input.
    pub fn key(&self) -> &str {
        match self {
            Self::Key(name) => name,
            _ => "",
        }
    }

    fn from_key(KeyEvent { code, mut modifiers, .. }: KeyEvent) -> Self {
        let chord = modifiers - KeyModifiers::SHIFT;
        let name = match code {
            // Windows reports AltGr as Ctrl+Alt, along with the character that it made.
            KeyCode::Char(c) if chord == KeyModifiers::CONTROL | KeyModifiers::ALT && !c.is_ascii_alphabetic() => {
                return Self::Text(c.into());
            }
            KeyCode::Char(c) if chord.is_empty() => return Self::Text(c.into()),
            // Terminals report Ctrl+_ as any of these.
            KeyCode::Char('7' | '/' | '-' | '_') if chord == KeyModifiers::CONTROL => {
                modifiers = chord;
                "_".into()
            }
            KeyCode::Char(c) if chord == KeyModifiers::CONTROL && c != ' ' => latin_key(c).to_uppercase().collect(),
            KeyCode::Char(' ') => "Space".into(),
            KeyCode::Char(c) => c.to_uppercase().collect(),
            KeyCode::F(number) => format!("F{number}"),
            KeyCode::BackTab => {
                modifiers |= KeyModifiers::SHIFT;
                "Tab".into()
            }
            // Unlike `Display`, this is the same on every system.
            other => format!("{other:?}"),
        };
        let prefixes = [
            (KeyModifiers::SUPER, "Super+"),
            (KeyModifiers::CONTROL, "Ctrl+"),
            (KeyModifiers::ALT, "Alt+"),
            (KeyModifiers::SHIFT, "Shift+"),
        ];
        let held = prefixes.iter().filter(|(modifier, _)| modifiers.contains(*modifier)).map(|(_, prefix)| *prefix);
        Self::Key(held.chain([&*name]).collect())
    }
}

/// Maps a letter to the Latin one on the same key. Under the kitty protocol, terminals report
/// Ctrl+C by the layout's own letter.
fn latin_key(letter: char) -> char {
    let mut keys = LAYOUTS.iter().flat_map(|layout| layout.chars().zip('a'..='z'));
    keys.find(|&(own, _)| own == letter).map_or(letter, |(_, latin)| latin)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn press(code: KeyCode, modifiers: KeyModifiers) -> Input {
        Input::from_event(Event::Key(KeyEvent::new(code, modifiers))).unwrap()
    }

    #[test]
    fn keys_have_the_names_in_the_help() {
        assert_eq!(press(KeyCode::Char('s'), KeyModifiers::CONTROL).key(), "Ctrl+S");
        assert_eq!(press(KeyCode::Enter, KeyModifiers::SHIFT).key(), "Shift+Enter");
        assert_eq!(press(KeyCode::F(5), KeyModifiers::NONE).key(), "F5");
        assert_eq!(press(KeyCode::PageUp, KeyModifiers::NONE).key(), "PageUp");
        assert_eq!(press(KeyCode::Char('7'), KeyModifiers::CONTROL).key(), "Ctrl+_");
    }

    #[test]
    fn a_press_and_its_release_are_one_character() {
        let events = [KeyEventKind::Press, KeyEventKind::Release]
            .map(|kind| Event::Key(KeyEvent::new_with_kind(KeyCode::Char('A'), KeyModifiers::SHIFT, kind)));
        assert_eq!(events.into_iter().filter_map(Input::from_event).collect::<Vec<_>>(), [Input::Text("A".into())]);
    }

    #[test]
    fn a_chord_is_the_same_in_other_alphabets() {
        let names = ['с', 'ы', 'я', 'ψ', 'ζ'].map(|c| press(KeyCode::Char(c), KeyModifiers::CONTROL).key().to_owned());
        assert_eq!(names, ["Ctrl+C", "Ctrl+S", "Ctrl+Z", "Ctrl+C", "Ctrl+Z"]);
    }

    #[test]
    fn altgr_types_its_character() {
        assert_eq!(press(KeyCode::Char('@'), KeyModifiers::CONTROL | KeyModifiers::ALT), Input::Text("@".into()));
    }
}
