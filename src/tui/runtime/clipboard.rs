//! The clipboards that can be slow to answer, on a thread of their own.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use crossbeam_channel::Sender;

use super::tasks::Finished;
use crate::task::{self, catch_panic};
use crate::tui::state::{Copied, TaskResult};

pub struct Clipboard {
    requests: Sender<(String, String)>,
}

impl Clipboard {
    pub fn spawn(answers: Sender<Finished>) -> io::Result<Self> {
        let (requests, waiting) = crossbeam_channel::unbounded::<(String, String)>();
        task::spawn("clipboard", move || {
            // On X11, copied text can be pasted only while this object lives.
            let mut system = None;
            waiting.iter().try_for_each(|(text, what)| {
                let how = catch_panic("the clipboard", || copy(&text, &mut system)).unwrap_or(Copied::Terminal);
                answers.send((TaskResult::Copied(what, how), None)).ok()
            })
        })?;
        Ok(Self { requests })
    }

    /// Answered by [`TaskResult::Copied`].
    pub fn copy(&self, text: String, what: String) {
        let _ = self.requests.send((text, what));
    }
}

fn copy(text: &str, system: &mut Option<arboard::Clipboard>) -> Copied {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_in_tmux = is_set("TMUX") && load_tmux_buffer(text).unwrap_or(false);
    // Over SSH, this machine's clipboard is not the user's.
    if system.is_none() && !is_set("SSH_CONNECTION") {
        *system = arboard::Clipboard::new().ok();
    }
    match system.as_mut().map(|clipboard| clipboard.set_text(text)) {
        Some(Ok(())) => Copied::Clipboard,
        _ if is_in_tmux => Copied::Tmux,
        _ => Copied::Terminal,
    }
}

/// By default tmux ignores a program's OSC 52, but sends its own for a buffer that is loaded with `-w`.
fn load_tmux_buffer(text: &str) -> io::Result<bool> {
    let mut command = Command::new("tmux");
    command.args(["load-buffer", "-w", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut tmux = command.spawn()?;
    let is_written = tmux.stdin.take().is_some_and(|mut input| input.write_all(text.as_bytes()).is_ok());
    Ok(tmux.wait()?.success() && is_written)
}
