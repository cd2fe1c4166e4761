//! The chat when its engine crashes or hangs, and when its terminal goes away.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use llamatty::chat::store::{Store, Stored};
use llamatty::config::{Flags, Settings};
use llamatty::hub::Hub;
use llamatty::service::{Event, Job, JobContext, JobRunner, Local, Outcome, Pause, PrefillHint, Queue, Service};
use llamatty::tui::{self, HistoryOptions};
use portable_pty::{PtySize, native_pty_system};

use crate::screen::home_with;
use crate::support::terminal::{CTRL_D, ESC, F6, Terminal, chat_command, command};
use crate::support::watched::TIMEOUT;

/// The real engine, until a message tells it how to fail. Reading ahead always panics.
struct Faulty(Service);

impl Faulty {
    /// Passes on the real engine's events, and returns its ending.
    fn relay(&self, job: Job, job_context: &JobContext) -> Outcome {
        for event in self.0.stream(job).1 {
            match event {
                Event::Ended(outcome) => return outcome,
                event => job_context.report(event),
            }
        }
        panic!("the job had no ending")
    }
}

impl JobRunner for Faulty {
    fn run(&mut self, job: Job, job_context: JobContext, _: &mut Queue) {
        let said = if let Job::Reply(request) = &job { request.messages.last().cloned() } else { None };
        match said.as_ref().map(|message| message.content()).as_deref() {
            Some("panic now") => panic!("on cue"),
            Some("panic late") => panic!("after {:?}", self.relay(job, &job_context)),
            Some("hang") => {
                fs::write("hangs", "").unwrap();
                loop {
                    std::thread::park();
                }
            }
            _ => {
                let outcome = self.relay(job, &job_context);
                job_context.end(outcome);
            }
        }
    }

    fn prepare(&mut self, _: &PrefillHint, _: &Pause) {
        panic!("while reading ahead");
    }
}

/// Runs `test` again inside a pseudo-terminal, where it holds a chat with a [`Faulty`] engine and does not return.
fn faulty_chat(home: &Path, test: &str) -> Terminal {
    const INSIDE: &str = "FAULTY_CHAT";
    if std::env::var_os(INSIDE).is_some() {
        let (settings, hub) = (Settings::load(Flags::default()).unwrap(), Hub::from_environment());
        let recollection = HistoryOptions { private: false, resumed: None, system: None, flags: String::new() };
        tui::run_with(Faulty(Service::spawn(Local::new(hub.clone()))), settings, hub, "", recollection).unwrap();
        fs::remove_dir_all(home).unwrap();
        std::process::exit(0);
    }
    let mut command = command(home, std::env::current_exe().unwrap().to_str().unwrap(), &["--nocapture", test]);
    command.env(INSIDE, "1");
    command.env("LLAMATTY_MODEL", "./tiny");
    let mut chat = Terminal::spawn(command);
    chat.sees("is ready");
    chat
}

fn stored(home: &Path) -> Stored {
    Store::open(&home.join("data/history.db")).unwrap().open_by(None).unwrap()
}

fn said(stored: &Stored) -> Vec<String> {
    stored.conversation.path().map(|node| node.message.content().into()).collect()
}

pub fn comes_true(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    holds()
}

#[test]
fn a_panic_of_the_engine_is_reported_and_the_conversation_survives() {
    let home = home_with(&["Yes."]);
    let mut chat = faulty_chat(home.path(), "a_panic_of_the_engine_is_reported");
    chat.send("panic late\r").sees("the engine crashed (after").sees("Yes.\nfailed");
    chat.send("panic now\r").sees("the engine crashed (on cue)").sees("│ panic now");
    chat.send(" or never\r").sees("never\n\nAssistant\nYes.");
    assert!(chat.send(CTRL_D).finish().success());
    assert!(!chat.output().contains("panicked"));
    assert_eq!(said(&stored(home.path())), ["panic late", "Yes.", "panic now or never", "Yes."]);
}

#[test]
fn the_screen_answers_and_quits_while_the_engine_hangs() {
    let home = home_with(&["Yes."]);
    let mut chat = faulty_chat(home.path(), "the_screen_answers_and_quits_while");
    chat.send("hang\r");
    assert!(comes_true(|| home.path().join("hangs").exists()));
    assert_eq!(said(&stored(home.path())), ["hang", ""]);
    chat.send(F6).sees("0.75").send(ESC).sees("stopped").send("/model other\r").sees("Loading other");
    chat.send(ESC).sees("Stopped opening").send("/save out.md\r").sees("Saved out.md");
    assert!(chat.send(CTRL_D).finish().success());
}

/// Types `keys`, waits for `cue`, closes the terminal, and waits for the chat to end.
fn close_terminal(home: &Path, keys: &str, cue: &str, gets_sighup: bool) {
    let pty = native_pty_system().openpty(PtySize::default()).unwrap();
    let mut command = chat_command(home, &["tiny"]);
    command.set_controlling_tty(gets_sighup);
    command.env("VISUAL", "sh editor.sh");
    let mut child = pty.slave.spawn_command(command).unwrap();
    let (mut screen, mut keyboard) = (pty.master.try_clone_reader().unwrap(), pty.master.take_writer().unwrap());
    let mut read_until = |cue: &str| {
        let (mut output, mut byte) = (Vec::new(), [0]);
        while !output.ends_with(cue.as_bytes()) {
            screen.read_exact(&mut byte).unwrap();
            output.extend(byte);
        }
    };
    read_until("ready");
    keyboard.write_all(keys.as_bytes()).unwrap();
    read_until(cue);
    // Dropping the keyboard also types a line break.
    drop((keyboard, screen, pty));
    assert!(comes_true(|| child.try_wait().unwrap().is_some()), "it still ran: {:?}", child.kill());
}

#[test]
fn a_closed_terminal_ends_the_chat_and_keeps_the_draft_with_or_without_sighup() {
    for gets_sighup in [true, false] {
        let home = home_with(&["Yes."]);
        close_terminal(home.path(), "漢字", "字", gets_sighup);
        assert_eq!(stored(home.path()).drafts[0].1.unsent.text().trim_end(), "漢字");
    }
}

#[test]
fn what_the_editor_saves_after_the_terminal_has_closed_is_kept() {
    let home = home_with(&["Yes."]);
    let script = r#"trap '' HUP; echo editing; while [ -t 0 ]; do sleep 0.01; done; echo "long work" > "$1""#;
    fs::write(home.path().join("editor.sh"), script).unwrap();
    close_terminal(home.path(), "\x07", "editing", true);
    assert_eq!(stored(home.path()).drafts[0].1.unsent.text(), "long work");
}
