//! The keys in force: the table of actions, under the user's `[keys]`.

use std::cell::Cell;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};

use crate::config::{ConfigError, KeyLine, Settings};
use crate::spelling::nearest;
use crate::tui::action::{self, Action};
use crate::tui::input::Input;

/// An action, and the argument that a key gives it.
pub type Command = (&'static Action, Option<&'static str>);

/// A line of `[keys]`.
pub struct Rebinding {
    pub key: String,
    /// `None` unbinds the key.
    pub command: Option<Command>,
}

thread_local! {
    /// The user's bindings, set once before the first frame. They are global because every hint on the screen needs
    /// them.
    static OWN: Cell<&'static [Rebinding]> = const { Cell::new(&[]) };
}

/// Checks the user's keys, and puts them in force for a chat on this thread.
pub fn bind_keys(settings: &Settings) -> Result<(), ConfigError> {
    let path = &settings.folders.config_file;
    install(settings.keys()).map_err(|(line, problem)| ConfigError::File { path: path.clone(), line, problem })
}

pub fn install(lines: &[KeyLine]) -> Result<(), (usize, String)> {
    let mut own: Vec<Rebinding> = Vec::new();
    for KeyLine { key, command, line } in lines {
        let key = key_name(key).map_err(|problem| (*line, problem))?;
        if own.iter().any(|earlier| earlier.key == key) {
            return Err((*line, format!("{key} is bound twice; remove one of the two")));
        }
        let command = command.as_deref().map(read_command).transpose().map_err(|problem| (*line, problem))?;
        own.push(Rebinding { key, command });
    }
    let sends = |rebinding: &Rebinding| matches!(rebinding.command, Some((action, None)) if action.command == "send");
    if let Some(at) = own.iter().position(|rebinding| rebinding.key == "Enter").filter(|_| !own.iter().any(sends)) {
        return Err((lines[at].line, "no key is left to send with; add one, such as \"Alt+Enter\" = \"/send\"".into()));
    }
    OWN.set(own.leak());
    Ok(())
}

fn read_command(text: &str) -> Result<Command, String> {
    let text = text.trim().trim_start_matches('/');
    let (name, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let action = action::named(name).map_err(|_| action::unknown(name))?;
    match argument.trim() {
        "" => Ok((action, None)),
        _ if action.argument.is_empty() => Err(format!("/{} takes nothing after it", action.command)),
        argument => Ok((action, Some(argument.to_owned().leak()))),
    }
}

/// Normalizes a key's name, written in any order and case, to the spelling that [`Input`] uses.
fn key_name(written: &str) -> Result<String, String> {
    use KeyCode::*;
    let modifiers = [
        ("Ctrl", KeyModifiers::CONTROL),
        ("Alt", KeyModifiers::ALT),
        ("Shift", KeyModifiers::SHIFT),
        ("Super", KeyModifiers::SUPER),
    ];
    let plain = [Enter, Esc, Tab, Backspace, Delete, Insert, Home, End, PageUp, PageDown, Up, Down, Left, Right];
    let codes = plain.map(|code| (format!("{code:?}"), code)).into_iter().chain([("Space".into(), Char(' '))]);
    let codes: Vec<_> = codes.chain((1..=24).map(|number| (format!("F{number}"), F(number)))).collect();

    let mut held = KeyModifiers::NONE;
    let mut rest = written.trim();
    while let Some((prefix, after)) = rest.split_once(['+', '-']).filter(|(prefix, _)| !prefix.is_empty()) {
        held |= look_up("modifier", prefix.trim(), &modifiers, "Ctrl, Alt, Shift or Super")?;
        rest = after.trim();
    }
    let code = match rest.parse::<char>() {
        Ok(c) => Char(c),
        Err(_) => look_up("key", rest, &codes, "a name such as F9, PageUp or Ctrl+X")?,
    };
    match Input::from_event(Event::Key(KeyEvent::new(unshifted(code), held))) {
        Some(Input::Key(name)) => Ok(name),
        _ => Err(format!("{written:?} types a character; use a key with Ctrl or Alt, or one such as F9")),
    }
}

/// People write `Ctrl+S` with a capital, but do not mean Shift.
fn unshifted(code: KeyCode) -> KeyCode {
    code.as_char().map_or(code, |c| KeyCode::Char(c.to_ascii_lowercase()))
}

fn look_up<T: Copy>(kind: &str, name: &str, known: &[(impl AsRef<str>, T)], expected: &str) -> Result<T, String> {
    let found = known.iter().find(|(right, _)| right.as_ref().eq_ignore_ascii_case(name));
    found.map(|(_, value)| *value).ok_or_else(|| match nearest(name, known.iter().map(|(right, _)| right.as_ref())) {
        Some(meant) => format!("no {kind} is named {name:?}; did you mean {meant}?"),
        None => format!("no {kind} is named {name:?}; expected {expected}"),
    })
}

pub fn own() -> &'static [Rebinding] {
    OWN.get()
}

/// Whether the user has rebound or unbound this key.
pub fn is_rebound(key: &str) -> bool {
    own().iter().any(|rebinding| rebinding.key == key)
}

pub fn bound_to(key: &str) -> Option<Command> {
    match own().iter().find(|rebinding| rebinding.key == key) {
        Some(rebinding) => rebinding.command,
        None => action::all().find_map(|action| Some((action, action.bindings.iter().find(|(k, _)| *k == key)?.1))),
    }
}

/// Returns the keys that do what an action's help says, with the user's first. A key that the user
/// bound with a custom argument is left out.
pub fn keys_of(action: &Action) -> Vec<&'static str> {
    let usual = |argument| action.bindings.iter().position(|(_, given)| *given == argument);
    let own = own().iter().filter_map(|Rebinding { key, command }| {
        let (_, argument) = command.filter(|(bound, _)| bound.command == action.command)?;
        (argument.is_none() || usual(argument).is_some()).then_some((&**key, argument))
    });
    let mut keys: Vec<_> = own.chain(action.bindings.iter().copied().filter(|(key, _)| !is_rebound(key))).collect();
    keys.sort_by_key(|(_, argument)| usual(*argument));
    keys.into_iter().map(|(key, _)| key).collect()
}
