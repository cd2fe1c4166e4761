//! The history of real chats: quitting, crashing and coming back.

use std::fs;
use std::time::Duration;

use llamatty::chat::store::Store;
use serde_json::json;

use crate::history::{history, said};
use crate::screen::home_with;
use crate::support::reciter::{write_chanter, write_reciter};
use crate::support::terminal::{CTRL_D, CTRL_U, Terminal, chat_command};

const F4: &str = "\x1bOS";

#[test]
fn quitting_prints_a_command_that_brings_back_the_model_and_the_draft() {
    let home = home_with(&["Air."]);
    write_reciter(&home.path().join("other"), &["Else."]);
    let mut first = Terminal::chat(home.path(), &["tiny"]);
    first.sees("History is kept in").send("Why blue?\r").sees("Air.").send("and red").sees("and red");
    first.signal(libc::SIGTERM).finish();
    let output = first.output();
    let id = output.rsplit_once("llamatty --resume ").unwrap().1.trim();

    let mut second = Terminal::chat(home.path(), &["other"]);
    assert!(!second.sees("other is ready").text().contains("History is kept"));
    second.send("Tigers?\r").sees("Else.").send(CTRL_D).finish();

    let mut third = Terminal::chat(home.path(), &["--resume", &id[..8]]);
    third.sees("Why blue?").sees("· tiny").sees("│ and red").send(CTRL_U).send("\x1b[A").sees("│ Why blue?");
    third.send(F4).sees("Tigers?").send("els").sees("  Else.").send("\r").sees("· other").sees("You\nTigers?");
}

#[test]
fn the_command_repeats_the_flags_that_the_history_lacks() {
    let home = home_with(&["Air."]);
    fs::write(home.path().join("my own.toml"), "").unwrap();
    let mut chat = Terminal::chat(home.path(), &["tiny", "--template", "chatml", "--config", "my own.toml"]);
    chat.send("Why?\r").sees("Air.").send(CTRL_D).finish();
    assert!(chat.output().trim_end().ends_with(" --template chatml --config 'my own.toml'"));
}

#[test]
fn deleting_on_the_screen_takes_the_text_out_of_the_file() {
    let home = home_with(&["Hush."]);
    let is_on_disk = || fs::read(home.path().join("data/history.db")).unwrap().windows(6).any(|it| it == b"zqxjkv");
    Terminal::chat(home.path(), &["tiny"]).send("zqxjkv\r").sees("Hush.").send(CTRL_D).finish();
    assert!(is_on_disk());
    let mut chat = Terminal::chat(home.path(), &[]);
    chat.send(F4).sees("zqxjkv").send("\x18").sees("Deleted").signal(libc::SIGHUP).finish();
    assert!(!is_on_disk() && !home.path().join("data/history.db-wal").exists());
}

#[test]
fn a_private_chat_and_history_false_make_no_file() {
    for (args, config) in [(&["tiny", "--private"][..], ""), (&["tiny"], "history = false")] {
        let home = home_with(&["Hush."]);
        fs::write(home.path().join("config.toml"), config).unwrap();
        let mut chat = Terminal::chat(home.path(), args);
        assert!(chat.send("secret\r").sees("Hush.").send(CTRL_D).finish().success());
        assert!(!chat.output().contains("--resume") && !home.path().join("data/history.db").exists());
        assert_eq!(home.path().join("data").exists(), !args.contains(&"--private"));
    }
}

#[test]
fn with_a_damaged_store_the_chat_works_and_says_so() {
    let home = home_with(&["Air."]);
    let path = home.path().join("data/history.db");
    fs::create_dir(home.path().join("data")).and_then(|()| fs::write(&path, "precious")).unwrap();
    let mut chat = Terminal::chat(home.path(), &["tiny"]);
    chat.sees("Not saving:").send("Why?\r").sees("Air.").send(CTRL_D).sees("quit anyway");
    assert_eq!(chat.send("y").finish().exit_code(), 1);
    assert!(chat.output().contains("not all was saved") && !chat.output().contains("--resume"));
    assert_eq!(fs::read_to_string(path).unwrap(), "precious");
}

#[test]
fn two_chats_that_resume_one_conversation_both_survive() {
    let home = home_with(&["Yes."]);
    Terminal::chat(home.path(), &["tiny"]).send("root\r").sees("Yes.").send(CTRL_D).finish();
    let mut both = ["left", "right"].map(|word| (Terminal::chat(home.path(), &["--resume"]), word));
    for (chat, word) in &mut both {
        chat.send(&format!("{word}\r")).sees(&format!("{word}\n\nAssistant\nYes.")).send(CTRL_D).finish();
    }
    assert_eq!(said(&home), ["root", "Yes.", "left", "Yes.", "right", "Yes."]);
    assert_eq!(history(&home, &["list", "--json"])[0]["messages"], json!(6));
}

/// Four chats at a time share the store. Half the kills come after the reply has begun, when the message must be on
/// disk; the rest come at any moment from the launch on.
#[test]
fn a_hundred_kills_damage_nothing_and_lose_no_sent_message() {
    let home = tempfile::tempdir().unwrap();
    write_chanter(&home.path().join("tiny"), &["Om", " ah "]);
    let kill = |round: u64| {
        let mut random = fastrand::Rng::with_seed(round);
        let mut chat = Terminal::spawn(chat_command(home.path(), &["tiny", "--threads", "1", "-n", "30"]));
        let message = format!("sent{round}x");
        if !round.is_multiple_of(4) {
            chat.sees("tok/s").send(&format!("{message}\r"));
        }
        if round % 4 > 1 {
            chat.sees("Om").send("more\r");
        }
        let longest = if round % 20 == 3 { 700_000 } else { 40_000 };
        std::thread::sleep(Duration::from_micros(random.u64(..longest)));
        chat.signal(libc::SIGKILL).finish();
        chat.output().contains("Om").then_some(message)
    };
    let answered: Vec<String> = std::thread::scope(|scope| {
        let lanes =
            [0, 25, 50, 75].map(|first| scope.spawn(move || (first..first + 25).filter_map(kill).collect::<Vec<_>>()));
        lanes.into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });

    let path = home.path().join("data/history.db");
    let check = rusqlite::Connection::open(&path).unwrap().query_row("PRAGMA integrity_check", [], |row| row.get(0));
    assert_eq!(check, Ok("ok".to_owned()));
    let store = Store::open(&path).unwrap();
    assert!(answered.len() >= 50);
    for message in answered {
        let found = store.search(&message, 9).unwrap();
        assert_eq!(found.len(), 1, "{message}");
        assert_eq!(store.load(found[0].id).unwrap().conversation.at(0).unwrap().message.content(), message);
    }
}
