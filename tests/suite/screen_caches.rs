//! When a real chat writes its conversation's cache, and when that goes.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::screen::home_with;
use crate::support::terminal::{CTRL_D, Terminal};
use crate::support::watched::{TIMEOUT, cache_files};

/// A chat that has answered a question of four blocks.
fn talk(home: &Path, args: &[&str]) -> Terminal {
    let mut chat = Terminal::chat(home, &[&["tiny", "--quant", "stored"], args].concat());
    chat.send(&format!("{}\r", "why ".repeat(65))).sees("Air.");
    chat
}

fn await_files(home: &Path, count: usize) {
    let deadline = Instant::now() + TIMEOUT;
    while cache_files(home).len() != count {
        assert!(Instant::now() < deadline, "{:?}", cache_files(home));
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn going_private_or_deleting_takes_the_cache_away() {
    for config in ["", "read_ahead = false"] {
        let home = home_with(&["Air."]);
        fs::write(home.path().join("config.toml"), config).unwrap();
        let mut chat = talk(home.path(), &[]);
        await_files(home.path(), 4);
        chat.send("/private\r").sees("stays stored");
        await_files(home.path(), 0);
        chat.send("/private off\r").sees("all of it");
        await_files(home.path(), 4);
        chat.send("/history\r").sees("2 messages").send("\x18").sees("Deleted");
        chat.signal(libc::SIGHUP).finish();
        assert!(cache_files(home.path()).is_empty());
    }
}

#[test]
fn a_private_chat_and_the_settings_keep_it_off_the_disk() {
    for (args, config) in [(&["--private"][..], ""), (&[], "history = false"), (&[], "history_cache = 0")] {
        let home = home_with(&["Air."]);
        fs::write(home.path().join("config.toml"), config).unwrap();
        let mut chat = talk(home.path(), args);
        // The service is idle between the replies, which is when it would save.
        chat.until("the end", |chat| !chat.text().contains("Esc stop")).send("And so?").sees("And so?").send("\r");
        chat.sees("And so?\n\nAssistant\nAir.").send(CTRL_D).finish();
        assert!(!home.path().join("cache/conversations").exists());
    }
}
