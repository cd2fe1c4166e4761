//! The real program in a pseudo-terminal, with a model of the screen that a user would see.

use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use portable_pty::{Child, CommandBuilder, ExitStatus, MasterPty, PtySize, native_pty_system};

use super::program::llamatty;

/// Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

pub const ESC: &str = "\x1b";
pub const F2: &str = "\x1bOQ";
pub const F6: &str = "\x1b[17~";
pub const F7: &str = "\x1b[18~";
pub const CTRL_C: &str = "\x03";
pub const CTRL_D: &str = "\x04";
pub const CTRL_S: &str = "\x13";
pub const CTRL_U: &str = "\x15";
pub const CTRL_Z: &str = "\x1a";

const FRAME_START: &str = "\x1b[?2026h";
pub const FRAME_END: &str = "\x1b[?2026l";

pub struct Terminal {
    pty: Box<dyn MasterPty>,
    child: Box<dyn Child>,
    keyboard: Box<dyn Write>,
    chunks: Receiver<Vec<u8>>,
    parser: vt100::Parser,
    output: Vec<u8>,
}

/// `program`, cut off from the user's settings, models and network as [`llamatty`] is.
pub fn command(home: &Path, program: &str, args: &[&str]) -> CommandBuilder {
    let mut command = CommandBuilder::new(program);
    command.args(args);
    command.cwd(home);
    command.env("TERM", "xterm-256color");
    command.env_remove("NO_COLOR");
    // As if over SSH, so that no test reaches the clipboard or the tmux of whoever runs it.
    command.env("SSH_CONNECTION", "test");
    command.env_remove("TMUX");
    for (name, value) in llamatty(home).get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        }
    }
    command
}

pub fn chat_command(home: &Path, args: &[&str]) -> CommandBuilder {
    command(home, env!("CARGO_BIN_EXE_llamatty"), args)
}

fn size(columns: u16, rows: u16) -> PtySize {
    PtySize { rows, cols: columns, ..PtySize::default() }
}

impl Terminal {
    /// The chat, once its first frame shows.
    pub fn chat(home: &Path, args: &[&str]) -> Self {
        let mut terminal = Self::spawn(chat_command(home, args));
        terminal.sees("tok/s");
        terminal
    }

    /// 80 columns by 24 rows.
    pub fn spawn(command: CommandBuilder) -> Self {
        let pty = native_pty_system().openpty(size(80, 24)).unwrap();
        let child = pty.slave.spawn_command(command).unwrap();
        let mut reader = pty.master.try_clone_reader().unwrap();
        let (sender, chunks) = crossbeam_channel::unbounded();
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 14];
            while reader.read(&mut buffer).is_ok_and(|count| count > 0 && sender.send(buffer[..count].to_vec()).is_ok())
            {
            }
        });
        let parser = vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0);
        let keyboard = pty.master.take_writer().unwrap();
        Self { pty: pty.master, child, keyboard, chunks, parser, output: Vec::new() }
    }

    /// Sends the bytes at once. Wait for their effect before sending more, or the two may count as one paste.
    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        self.parser.set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        self.pty.resize(size(columns, rows)).unwrap();
        self
    }

    pub fn signal(&mut self, signal: i32) -> &mut Self {
        // SAFETY: `kill` touches no memory, and the process is our own child.
        assert_eq!(unsafe { libc::kill(self.process_id().cast_signed(), signal) }, 0);
        self
    }

    pub fn process_id(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    /// Reads what the program has written by now.
    pub fn catch_up(&mut self) -> &mut Self {
        while self.read(Instant::now()).is_ok() {}
        self
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    /// The rows of the screen, without their margins.
    pub fn text(&self) -> String {
        self.screen().rows(0, u16::MAX).map(|row| row.trim().to_owned() + "\n").collect()
    }

    /// Keeps a long run's output from piling up. Call it between frames.
    pub fn forget_output(&mut self) -> &mut Self {
        self.output.clear();
        self
    }

    /// Every byte that the program has written.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.output).into_owned()
    }

    /// Waits for a whole frame of which `holds` is true.
    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> &mut Self {
        let deadline = Instant::now() + TIMEOUT;
        let last = |output: &[u8], mark: &str| output.windows(mark.len()).rposition(|bytes| bytes == mark.as_bytes());
        while last(&self.output, FRAME_START) > last(&self.output, FRAME_END) || !holds(self) {
            if let Err(cause) = self.read(deadline) {
                panic!("waiting for {what:?}: {cause}\n{}", self.text());
            }
        }
        self
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        self.until(text, |terminal| terminal.text().contains(text))
    }

    /// Waits for the program to end.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        let deadline = Instant::now() + TIMEOUT;
        let cause = std::iter::repeat_with(|| self.read(deadline)).find_map(Result::err);
        assert_eq!(cause, Some(RecvTimeoutError::Disconnected), "still running:\n{}", self.text());
        self.child.wait().unwrap()
    }

    pub fn has_mouse(&self) -> bool {
        self.screen().mouse_protocol_mode() != vt100::MouseProtocolMode::None
    }

    /// Whether the alternate screen, bracketed paste, the keyboard protocol, raw mode, the mouse and our title are on.
    pub fn modes(&self) -> [bool; 6] {
        let output = self.output();
        let has_protocol = output.matches("\x1b[>1u").count() != output.matches("\x1b[<1u").count();
        let has_title = output.matches("\x1b[22;0t").count() != output.matches("\x1b[23;0t").count();
        let is_raw = self.pty.get_termios().unwrap().local_flags.bits() & libc::ICANON == 0;
        [
            self.screen().alternate_screen(),
            self.screen().bracketed_paste(),
            has_protocol,
            is_raw,
            self.has_mouse(),
            has_title,
        ]
    }

    fn read(&mut self, deadline: Instant) -> Result<(), RecvTimeoutError> {
        let chunk = self.chunks.recv_deadline(deadline)?;
        self.parser.process(&chunk);
        self.output.extend(chunk);
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}
