//! The thread that reads the terminal, and tells a paste from typing where the terminal does not mark it.
//!
//! It needs crossterm's `use-dev-tty`. The default source reads 1,024 bytes for each time that it is woken, and leaves
//! the rest of a longer burst, or keys that come with a resize, unread until the next key.

use std::io;
use std::time::Duration;

use crossbeam_channel::Receiver;
use crossterm::event;

use super::Input;
use super::background::Listener;
use crate::task;

/// Keys that arrive closer together than this were not typed. The Windows console delivers a paste
/// key by key, and slowly.
const BURST_GAP: Duration = Duration::from_millis(if cfg!(windows) { 12 } else { 2 });
/// Once a burst is known to be a paste, its next part is worth a longer wait.
const PASTE_GAP: Duration = Duration::from_millis(25);

/// A poll with a zero timeout would not even check the events that crossterm has already read.
const SHORTEST_POLL: Duration = Duration::from_micros(100);

/// Reads input in batches, until the terminal goes away and the channel closes.
///
/// The terminal is left unread while the receiver is busy with a batch, so a key may hand it to another program.
pub fn spawn() -> io::Result<Receiver<Vec<Input>>> {
    let (sender, receiver) = crossbeam_channel::bounded(0);
    task::spawn("input", move || {
        let mut listener = Listener::default();
        // The channel has no buffer, so sending the empty batch blocks until the receiver has
        // handled the real one.
        while let Ok(batch) = read_batch(&mut listener) {
            if sender.send(batch).is_err() || sender.send(Vec::new()).is_err() {
                break;
            }
        }
    })?;
    Ok(receiver)
}

fn read_batch(listener: &mut Listener) -> io::Result<Vec<Input>> {
    let mut batch = Batch::default();
    loop {
        match event::read()? {
            event::Event::Paste(text) => batch.push_whole(Input::paste(&text)),
            event => {
                if let Some(input) = Input::from_event(event) {
                    for input in listener.on_event(input) {
                        batch.push(input);
                    }
                }
            }
        }
        // Windows reports every move of the mouse, and none of them is worth a frame.
        let is_empty = batch.inputs.is_empty() && batch.burst.is_empty();
        if !is_empty && !has_more_input(batch.timeout())? {
            return Ok(batch.finish());
        }
    }
}

/// Polls twice, because crossterm does not check for input at all if the thread was descheduled
/// past the timeout.
fn has_more_input(timeout: Duration) -> io::Result<bool> {
    Ok(event::poll(timeout)? || event::poll(SHORTEST_POLL)?)
}

/// Input that arrived all at once.
#[derive(Default)]
struct Batch {
    inputs: Vec<Input>,
    /// The bytes of the latest run of plain keys.
    burst: String,
    /// Something followed an Enter in the burst.
    is_paste: bool,
}

impl Batch {
    fn push(&mut self, input: Input) {
        let plain = match (&input, input.key()) {
            (Input::Text(text), _) => text,
            (_, "Enter") => "\r",
            (_, "Ctrl+J") => "\n",
            (_, "Tab") if !self.burst.is_empty() => "\t",
            _ => return self.push_whole(input),
        };
        self.is_paste |= self.burst.ends_with('\r') && plain != "\r";
        self.burst.push_str(plain);
    }

    fn push_whole(&mut self, input: Input) {
        self.end_burst();
        self.inputs.push(input);
    }

    fn timeout(&self) -> Duration {
        match (self.is_paste, self.burst.is_empty()) {
            (true, _) => PASTE_GAP,
            (false, false) => BURST_GAP,
            (false, true) => SHORTEST_POLL,
        }
    }

    /// In a paste, every Enter is a line break. Otherwise a trailing Enter or Tab counts as the
    /// key, because scripts type that way.
    fn end_burst(&mut self) {
        let burst = std::mem::take(&mut self.burst);
        let text = if std::mem::take(&mut self.is_paste) { &burst } else { burst.trim_end_matches(['\r', '\t']) };
        match text {
            "" => {}
            "\n" => self.inputs.push(Input::Key("Ctrl+J".into())),
            text => self.inputs.push(Input::paste(text)),
        }
        self.inputs
            .extend(burst[text.len()..].chars().map(|c| Input::Key(if c == '\t' { "Tab" } else { "Enter" }.into())));
    }

    fn finish(mut self) -> Vec<Input> {
        self.end_burst();
        self.inputs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What becomes of these bytes, sent at once, with keys in angle brackets.
    fn burst(bytes: &str) -> String {
        let mut batch = Batch::default();
        for c in bytes.chars() {
            batch.push(match c {
                '\r' => Input::Key("Enter".into()),
                '\n' => Input::Key("Ctrl+J".into()),
                '\t' => Input::Key("Tab".into()),
                '\x13' => Input::Key("Ctrl+S".into()),
                c => Input::Text(c.into()),
            });
        }
        let show = |input| if let Input::Text(text) = input { text } else { format!("<{}>", input.key()) };
        batch.finish().into_iter().map(show).collect()
    }

    #[test]
    fn several_lines_at_once_are_a_paste() {
        for bytes in ["one\ntwo\nthree\n", "one\r\ntwo\r\nthree\r\n", "one\rtwo\rthree\r"] {
            assert_eq!(burst(bytes), "one\ntwo\nthree\n");
        }
        assert_eq!(burst("see this\r/new\r\t/usr/bin/env"), "see this\n/new\n\t/usr/bin/env");
    }

    #[test]
    fn a_line_and_its_enter_are_typing() {
        assert_eq!(burst("hello\r"), "hello<Enter>");
        assert_eq!(burst("/ne\t\r"), "/ne<Tab><Enter>");
        assert_eq!(burst("/new\r"), "/new<Enter>");
        assert_eq!(burst("one\ntwo\r"), "one\ntwo<Enter>");
        assert_eq!(burst("one\r\x13two\r"), "one<Enter><Ctrl+S>two<Enter>");
    }

    #[test]
    fn a_key_alone_is_a_key() {
        assert_eq!([burst("\r"), burst("\n"), burst("\t")], ["<Enter>", "<Ctrl+J>", "<Tab>"]);
    }
}
