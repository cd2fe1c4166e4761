//! Moving about a conversation in the real program: the keys, the mouse and the clipboard.

use crate::screen::home_with;
use crate::support::terminal::{Terminal, chat_command};

const SHIFT_TAB: &str = "\x1b[Z";
const CTRL_Y: &str = "\x19";

#[test]
fn a_message_is_clicked_copied_edited_and_found() {
    let home = home_with(&["Hello"]);
    let mut terminal = Terminal::chat(home.path(), &["tiny"]);
    terminal.sees("is ready").send("foobar\r").sees("Hello").sees("F2").send(SHIFT_TAB).sees("┃ Hello");
    let row = terminal.text().lines().position(|row| row == "foobar").unwrap() + 1;
    terminal.send(&format!("\x1b[<0;4;{row}M\x1b[<0;4;{row}m")).sees("┃ foobar").send(CTRL_Y).sees("Sent the message");
    // RFC 4648's own example of Base64.
    assert!(terminal.output().contains("\x1b]52;c;Zm9vYmFy\x1b\\"));
    terminal.send("\r").sees("Edit your message").send(" hello\r").sees("‹ 2/2 ›").sees("foobar hello");
    terminal.send("/find HELLO\r").sees("of 2");
}

#[test]
fn the_mouse_is_taken_without_its_moves_and_only_if_wanted() {
    let home = home_with(&["Hi."]);
    let mut terminal = Terminal::chat(home.path(), &["tiny"]);
    assert_eq!(terminal.screen().mouse_protocol_mode(), vt100::MouseProtocolMode::ButtonMotion);
    assert!(!terminal.send("/mouse\r").sees("takes it back").has_mouse());

    let mut command = chat_command(home.path(), &["tiny"]);
    command.env("LLAMATTY_MOUSE", "off");
    let mut terminal = Terminal::spawn(command);
    assert!(!terminal.sees("is ready").has_mouse());
    assert!(terminal.send("/mouse\r").sees("Hold Shift").has_mouse());
}
