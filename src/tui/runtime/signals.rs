//! The signals that end, stop and resume the chat.

use std::io;

use crossbeam_channel::Receiver;

#[cfg(unix)]
use crate::task;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(unix), expect(dead_code))]
pub enum Signal {
    /// End the program, with this signal's number.
    End(i32),
    /// The program was stopped and goes on; a shell may have used the terminal meanwhile.
    Resumed,
}

#[cfg(unix)]
pub fn listen() -> io::Result<Receiver<Signal>> {
    use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGHUP, SIGINT, SIGQUIT, SIGCONT])?;
    let (sender, receiver) = crossbeam_channel::unbounded();
    // SIGHUP reaches us only if the shell passes it on, and crossterm reads a closed terminal for ever.
    let hang_up = sender.clone();
    task::spawn("hang-up", move || wait_for_hang_up().then(|| hang_up.send(Signal::End(SIGHUP))))?;
    task::spawn("signals", move || {
        let meaning = |number| if number == SIGCONT { Signal::Resumed } else { Signal::End(number) };
        signals.forever().try_for_each(|number| sender.send(meaning(number)))
    })?;
    Ok(receiver)
}

/// Sleeps until the terminal has been closed. Returns false where the system cannot tell.
#[cfg(unix)]
fn wait_for_hang_up() -> bool {
    let mut terminal = libc::pollfd { fd: libc::STDOUT_FILENO, events: libc::POLLHUP, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`, which outlives the call.
    while unsafe { libc::poll(&mut terminal, 1, -1) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    terminal.revents & libc::POLLHUP != 0
}

#[cfg(not(unix))]
pub fn listen() -> io::Result<Receiver<Signal>> {
    Ok(crossbeam_channel::never())
}

/// Does what Ctrl+Z does outside raw mode, and returns after `fg`.
pub fn suspend() {
    #[cfg(unix)]
    // SAFETY: `kill` touches no memory. Process 0 is our own group, which the shell must see stop as a whole.
    unsafe {
        libc::kill(0, libc::SIGTSTP);
    }
}
