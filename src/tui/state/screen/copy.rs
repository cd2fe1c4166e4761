//! Copying a message, or one of its code blocks.

use crate::text::{Role, printable};
use crate::tui::action::Handled;
use crate::tui::state::{Effect, State, Tone};

/// Where copied text is known to have arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Copied {
    Clipboard,
    /// To tmux's buffer, which tmux offers to its terminal.
    Tmux,
    /// Sent to the terminal with OSC 52, which gives no acknowledgement.
    Terminal,
}

impl State {
    pub fn copy(&mut self, which: Option<&str>) -> Handled {
        let node = self.chosen().ok_or("There is no reply to copy yet.")?;
        let mut blocks = self.code_of(node);
        let index = match which {
            None => self.transcript.selection().and_then(|selection| selection.code),
            Some(_) if blocks.is_empty() => {
                return Err("This message has no code block; /copy alone takes it all.".into());
            }
            Some("code") => Some(blocks.len() - 1),
            Some(text) => {
                let number = text.parse().ok().filter(|number| (1..=blocks.len()).contains(number));
                let expected =
                    || format!("/copy {text}: expected code, or a block's number from 1 to {}", blocks.len());
                Some(number.ok_or_else(expected)? - 1)
            }
        };
        let (what, text) = match index.filter(|&index| index < blocks.len()) {
            Some(index) => ("the code", blocks.swap_remove(index).code),
            None if node.message.role == Role::Assistant => ("the reply", node.message.text().into()),
            None => ("the message", node.message.content().into()),
        };
        // Pasted into a shell, an escape sequence would drive the terminal, and a last line break would run the line.
        let text = printable(text.trim_start_matches('\n').trim_end()).into_owned();
        if text.is_empty() {
            return Err(format!("There is nothing in {what} to copy."));
        }
        let lines = text.lines().count();
        let what = if lines == 1 { what.into() } else { format!("{what} ({lines} lines)") };
        self.effects.push(Effect::Copy { text, what });
        Ok(())
    }

    pub fn copied(&mut self, what: &str, how: Copied) {
        let (tone, text) = match how {
            Copied::Clipboard => (Tone::Success, format!("Copied {what}.")),
            Copied::Tmux => (Tone::Success, format!("Copied {what} to tmux, which offers it to your terminal.")),
            Copied::Terminal => (Tone::Plain, format!("Sent {what} to the terminal's clipboard, if it allows OSC 52.")),
        };
        self.notify(tone, text);
    }
}
