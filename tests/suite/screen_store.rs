//! A real chat whose store is full, is replaced under it, or is told to forget.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::history::{history, said};
use crate::released::{assert_is_whole, home_of_0_1};
use crate::screen::home_with;
use crate::screen_faults::comes_true;
use crate::support::reciter::write_reciter;
use crate::support::terminal::{CTRL_C, CTRL_D, CTRL_U, F6, Terminal, command};

const F4: &str = "\x1bOS";
const UP: &str = "\x1b[A";

fn is_on_disk(home: &Path, text: &str) -> bool {
    let files = fs::read_dir(home.join("data")).into_iter().flatten().flatten();
    files.filter_map(|file| fs::read(file.path()).ok()).any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

/// A chat that can write no file of more than a few kilobytes: enough for a short transcript, but not for the store.
fn chat_on_full_disk(home: &Path, args: &[&str]) -> Terminal {
    let script = ["-c", r#"ulimit -f 8; exec "$0" "$@""#, env!("CARGO_BIN_EXE_llamatty")];
    let mut chat = Terminal::spawn(command(home, "sh", &[&script, args].concat()));
    chat.sees("Not saving:");
    chat
}

#[test]
fn a_draft_that_is_taken_back_is_in_no_file_while_the_chat_runs() {
    for (keys, command) in [(CTRL_C, "/private\r"), (CTRL_U, "")] {
        let home = home_with(&["Air."]);
        let mut chat = Terminal::chat(home.path(), &["tiny"]);
        chat.send("Why?\r").sees("Air.").send("zqxjkv").sees("zqxjkv");
        assert!(comes_true(|| is_on_disk(home.path(), "zqxjkv")));
        chat.send(keys).sees("Ask anything").send(command);
        assert!(comes_true(|| !is_on_disk(home.path(), "xjkv")));
        assert_eq!(said(&home), ["Why?", "Air."]);
    }
}

#[test]
fn a_conversation_is_written_to_the_store_that_is_there_now() {
    let (home, other) = (home_with(&["Air."]), home_of_0_1());
    let data = home.path().join("data");
    let mut chat = Terminal::chat(home.path(), &["tiny"]);
    chat.send("One?\r").sees("Air.");
    fs::remove_dir_all(&data).unwrap();
    chat.send("Two?\r").sees("Two?\n\nAssistant\nAir.");
    assert_eq!(said(&home)[..3], ["One?", "Air.", "Two?"]);

    fs::rename(&data, home.path().join("old")).and_then(|()| fs::rename(other.path().join("data"), &data)).unwrap();
    assert!(chat.send("Three?\r").sees("Three?\n\nAssistant\nAir.").send(CTRL_D).finish().success());
    assert_eq!(said(&home), ["One?", "Air.", "Two?", "Air.", "Three?", "Air."]);
    assert!(chat.output().contains(history(&home, &["export"])["id"].as_str().unwrap()));
    assert_is_whole(&home);
}

#[test]
fn no_command_to_resume_is_printed_for_a_conversation_that_was_deleted() {
    let home = home_with(&["Air."]);
    let mut chat = Terminal::chat(home.path(), &["tiny"]);
    chat.send("One?\r").sees("Air.");
    assert!(comes_true(|| history(&home, &["export"])["messages"][1]["reply"]["finish"] == "stop"));
    assert!(comes_true(|| !home.path().join("data/history.db-wal").exists()));
    fs::remove_dir_all(home.path().join("data")).unwrap();
    assert!(chat.send(CTRL_D).finish().success());
    assert!(!chat.output().contains("--resume") && !home.path().join("data").exists());
}

#[test]
fn a_draft_outlasts_the_sending_of_a_recalled_message_and_sampling_outlasts_the_chat() {
    let home = home_with(&["Air."]);
    let mut chat = Terminal::chat(home.path(), &["tiny", "-t", "1", "--top-k", "5"]);
    chat.send("Why?\r").sees("Air.").send("my draft").sees("│ my draft").send(UP).sees("│ Why?").send("\r");
    chat.sees("Air.\n\nYou\nWhy?").sees("│ my draft").send(F6).sees("1.05").signal(libc::SIGTERM).finish();

    let mut resumed = Terminal::chat(home.path(), &["--resume", "-p", "0.5"]);
    resumed.sees("· tiny").sees("│ my draft").sees("temperature 1.05  top-p 0.50  top-k 5");
}

#[test]
fn on_a_full_disk_the_history_opens_and_quitting_offers_a_transcript() {
    // The store cannot even be migrated.
    let home = home_of_0_1();
    write_reciter(&home.path().join("tiny"), &["Air."]);
    let before = fs::read(home.path().join("data/history.db")).unwrap();
    let mut chat = chat_on_full_disk(home.path(), &["tiny", "--resume", "0cc6"]);
    chat.sees("half a thought").send(F4).sees("Groceries").send("groc\r").sees("It is four.");
    assert!(chat.signal(libc::SIGTERM).finish().signal().is_some());

    let mut chat = chat_on_full_disk(home.path(), &["tiny"]);
    chat.send("Why?\r").sees("Air.").send(CTRL_D).sees("save a transcript").send(CTRL_D).send("n");
    chat.sees("Ctrl+S save").send(CTRL_D).sees("save a transcript").send("s").sees("│ /save").send("kept.md\r");
    assert!(chat.sees("Saved kept.md").send(CTRL_D).finish().success());
    assert!(fs::read_to_string(home.path().join("kept.md")).unwrap().contains("Air."));

    let mut chat = chat_on_full_disk(home.path(), &["tiny"]);
    chat.send("Why?\r").sees("Air.").send("\x0e").sees("leave anyway").send("n").sees("Ctrl+S save");
    assert_eq!(chat.send(CTRL_D).sees("quit anyway").send("y").finish().exit_code(), 1);
    assert!(chat.output().contains("not all was saved"));
    assert!(fs::read(home.path().join("data/history.db")).unwrap() == before);
}

#[test]
fn what_a_crash_left_in_the_log_opens_on_a_full_disk() {
    let home = home_with(&["Air."]);
    Terminal::chat(home.path(), &["tiny"]).send("Why?\r").sees("Air.").send(CTRL_D).finish();
    // While another program has the file open, the log stays.
    let other = rusqlite::Connection::open(home.path().join("data/history.db")).unwrap();
    other.execute("UPDATE conversations SET name = 'Only in the log'", []).unwrap();
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir(copy.path().join("data")).unwrap();
    for name in ["data/history.db", "data/history.db-wal"] {
        fs::copy(home.path().join(name), copy.path().join(name)).unwrap();
    }
    chat_on_full_disk(copy.path(), &["--resume"]).sees("Only in the log").sees("Air.");
    assert_eq!(history(&copy, &["list", "--json"])[0]["messages"], json!(2));
}
