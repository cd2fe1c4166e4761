//! Entering and leaving the terminal's full-screen mode. Every path in or out goes through here.

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{panic, thread};

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags, PopKeyboardEnhancementFlags,
    PushKeyboardEnhancementFlags,
};
use crossterm::terminal::{
    BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate, EnterAlternateScreen, LeaveAlternateScreen,
    SetTitle,
};
use crossterm::{cursor, execute, queue, style};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;

/// Whether the terminal is in full-screen mode. Restoring it twice would pop the shell's own keyboard protocol.
static TAKEN: AtomicBool = AtomicBool::new(false);

/// Whether the terminal reports the mouse to us.
static HAS_MOUSE: AtomicBool = AtomicBool::new(false);

const PUSH_TITLE: &str = "\x1b[22;0t";
const POP_TITLE: &str = "\x1b[23;0t";

/// The terminal in full-screen mode, for as long as this lives.
pub struct Terminal {
    /// This is never dropped, because its `drop` prints, which panics once the terminal has hung
    /// up.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Output>>>,
    title: String,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        #[cfg(unix)]
        reconnect_stdin();
        let screen = ManuallyDrop::new(ratatui::Terminal::new(CrosstermBackend::new(Output::default()))?);
        let terminal = Self { screen, title: String::new() };
        restore_on_panic();
        take()?;
        Ok(terminal)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        queue!(self.screen.backend_mut(), BeginSynchronizedUpdate)?;
        self.screen.draw(draw)?;
        execute!(self.screen.backend_mut(), EndSynchronizedUpdate)
    }

    /// Restoring the terminal resets the mouse mode and the title, so both are set before each
    /// frame.
    pub fn set_mouse(&mut self, on: bool) {
        report_mouse(on);
    }

    /// `title` must hold no control character.
    pub fn set_title(&mut self, title: String) {
        if self.title != title {
            let _ = queue!(self.screen.backend_mut(), SetTitle(&title));
            self.title = title;
        }
    }

    /// Copies with OSC 52, which reaches the user's own machine even over SSH.
    pub fn offer_copy(&mut self, text: &str) {
        let _ = execute!(self.screen.backend_mut(), CopyToClipboard::to_clipboard_from(text));
    }

    /// Forgets what is on the screen, so that the next frame is drawn in full.
    pub fn invalidate(&mut self) -> io::Result<()> {
        let area = self.screen.size()?.into();
        self.screen.resize(area)
    }

    /// Gives the terminal back while `other` runs, then takes it again.
    pub fn lend(&mut self, other: impl FnOnce()) -> io::Result<()> {
        give_back();
        other();
        self.title.clear();
        take()?;
        self.invalidate()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

/// Buffers a frame, so that the terminal gets it in one write.
#[derive(Default)]
struct Output(Vec<u8>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let frame = with_basic_colors(&String::from_utf8_lossy(&self.0));
        self.0.clear();
        execute!(io::stdout(), style::Print(frame))
    }
}

/// crossterm names even the eight basic colours by their index among 256, which a terminal of 16 reads as "blink".
fn with_basic_colors(frame: &str) -> String {
    const INDEXED: &str = "\x1b[38;5;";
    let mut parts = frame.split(INDEXED);
    let first = parts.next().unwrap_or_default();
    let start = |part: &str| if matches!(part.as_bytes(), [b'0'..=b'7', b';' | b'm', ..]) { "\x1b[3" } else { INDEXED };
    [first].into_iter().chain(parts.flat_map(|part| [start(part), part])).collect()
}

fn take() -> io::Result<()> {
    crossterm::terminal::enable_raw_mode()?;
    TAKEN.store(true, Ordering::SeqCst);
    execute!(io::stdout(), EnterAlternateScreen, style::Print(PUSH_TITLE))?;
    // Terminals ignore the modes that they lack, so there is no need to ask and wait. Old Windows consoles refuse them.
    let _ = execute!(io::stdout(), EnableBracketedPaste);
    let _ = execute!(io::stdout(), PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES));
    Ok(())
}

fn report_mouse(on: bool) {
    if HAS_MOUSE.swap(on, Ordering::SeqCst) == on {
        return;
    }
    let _ = match (cfg!(windows), on) {
        (true, true) => execute!(io::stdout(), crossterm::event::EnableMouseCapture),
        // Buttons and drags, in SGR form. crossterm would also ask for every move, and each would wake us.
        (false, true) => execute!(io::stdout(), style::Print("\x1b[?1000h\x1b[?1002h\x1b[?1006h")),
        (_, false) => execute!(io::stdout(), crossterm::event::DisableMouseCapture),
    };
}

/// After a pipe on stdin has been read, makes stdin the terminal again.
///
/// An external editor needs it there, and some cannot watch /dev/tty on macOS.
#[cfg(unix)]
fn reconnect_stdin() {
    use std::io::IsTerminal;

    // SAFETY: neither call touches memory, and descriptor 0 stays open throughout.
    unsafe {
        if !io::stdin().is_terminal()
            && libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFL) & libc::O_ACCMODE == libc::O_RDWR
        {
            libc::dup2(libc::STDOUT_FILENO, libc::STDIN_FILENO);
        }
    }
}

/// Restores the terminal. Every step is tried even if another fails, and errors are ignored because
/// they cannot be shown.
pub fn give_back() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        let mut out = io::stdout();
        report_mouse(false);
        // A terminal with no stack of titles goes back to its default on an empty one.
        let _ = queue!(out, SetTitle(""), style::Print(POP_TITLE));
        let _ = queue!(out, PopKeyboardEnhancementFlags);
        let _ = queue!(out, DisableBracketedPaste);
        // After a resize, tmux would leave rows of the chat among the shell's.
        let _ = queue!(out, style::ResetColor, Clear(ClearType::All));
        let _ = queue!(out, EndSynchronizedUpdate, LeaveAlternateScreen, cursor::Show);
        let _ = out.flush();
        let _ = crossterm::terminal::disable_raw_mode();
    }
}

/// A panic on this thread is printed on the restored terminal. Other threads catch and report their own, and must
/// neither close the screen nor write over it, or over the user's editor.
fn restore_on_panic() {
    let screen_thread = thread::current().id();
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if thread::current().id() == screen_thread {
            give_back();
            print(panic);
        }
    }));
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    use super::*;

    #[test]
    fn only_basic_colors_are_spelt_anew() {
        let others = "\x1b[38;5;51;49m \x1b[38;2;1;2;3m [38;5;1m";
        assert_eq!(with_basic_colors(&format!("a\x1b[38;5;5;49mb{others}")), format!("a\x1b[35;49mb{others}"));
    }

    /// Runs itself again inside a pseudo-terminal, where it panics.
    #[test]
    fn only_a_panic_of_the_screens_own_thread_closes_it() {
        const INSIDE: &str = "PANIC_IN_TERMINAL";
        if std::env::var_os(INSIDE).is_some() {
            let mut terminal = Terminal::open().unwrap();
            thread::spawn(|| panic!("in the engine")).join().unwrap_err();
            let lent = terminal.lend(|| drop(thread::spawn(|| panic!("in the engine")).join()));
            lent.unwrap();
            print!("still open");
            panic!("in the screen");
        }
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "only_a_panic_of_the_screens_own_thread_closes_it"]);
        command.env(INSIDE, "1");
        let mut child = pty.slave.spawn_command(command).unwrap();
        drop(pty.slave);
        let mut output = String::new();
        pty.master.try_clone_reader().unwrap().read_to_string(&mut output).unwrap();
        assert!(!child.wait().unwrap().success());

        let [_, on_screen, after] = output.split("\x1b[?1049l").collect::<Vec<_>>()[..] else { panic!("{output:?}") };
        assert!(on_screen.contains("still open") && !output.contains("in the engine"), "{output:?}");
        // Outside raw mode, the terminal adds the carriage return.
        assert!(after.contains("in the screen\r\n"), "{output:?}");
    }
}
