//! The chat against a stand-in for a remote engine.

use std::fs;

use serde_json::json;

use crate::screen::{home_with, saved};
use crate::support::endpoint::{Answer, Engine, events, status, token, whole};
use crate::support::terminal::{CTRL_D, CTRL_U, ESC, Terminal};

#[test]
fn a_chat_streams_thinks_shows_logprobs_and_changes_model() {
    let engine = Engine::serve([whole([token("reasoning", "Hmm"), token("content", "Surely")])]);
    let home = home_with(&["Near"]);
    let mut chat = Terminal::chat(home.path(), &["--endpoint", &engine.url]);
    chat.sees(&format!("sends to {}", engine.host)).send("hi\r").sees("Surely").sees("19/4000");
    chat.send("\x14").sees("Rival").sees("25%").send("2").sees("token is unavailable on an endpoint");
    chat.send("/temperature 0.2\r").sees("from the next reply");
    chat.send("/model\r").sees("lab/bigger").send("bigger").sees("Open bigger").send("\r").sees("Loaded bigger");
    chat.send("more\r").sees("Far away");
    let second = &engine.posts()[1];
    assert_eq!((&second["model"], &second["temperature"]), (&json!("lab/bigger"), &json!(0.2)));
    assert_eq!(second["messages"][1]["content"], "Surely");
    assert_eq!(saved(&mut chat, &home)[1]["content"], "<think>Hmm</think>Surely");
}

#[test]
fn a_stalled_reply_stops_and_a_refusal_gives_the_draft_back() {
    let engine = Engine::serve([Answer::Stall(events([token("content", "Half")])), status(429, "", &json!({}))]);
    let home = home_with(&["Near"]);
    let mut chat = Terminal::chat(home.path(), &["--endpoint", &engine.url]);
    chat.send("hi\r").sees("Half").send(ESC).sees("stopped · Ctrl+R tries again");
    chat.send("/continue\r").sees("unavailable on an endpoint").send(CTRL_U).sees("Ask anything");
    chat.send("again\r").sees("is busy").sees("│ again").send("\r").sees("Far away").sees("Half");
}

#[test]
fn a_local_conversation_moves_only_after_a_yes_and_no_endpoint_reopens() {
    let (home, engine) = (home_with(&["Near"]), Engine::serve([]));
    fs::write(home.path().join("config.toml"), format!("[endpoints.lab]\nurl = '{}'", engine.url)).unwrap();
    fs::write(home.path().join("notes.txt"), "private").unwrap();
    let mut chat = Terminal::chat(home.path(), &["tiny"]);
    chat.send("one\r").sees("Near").send("/model endpoint:lab\r").sees("Loaded big");
    chat.send("two\r").sees("Send this conversation").send("n").sees("Nothing was sent").sees("│ two");
    assert!(engine.posts().is_empty());
    chat.send("\r").sees("Send this conversation").send("y").sees("Far away");
    chat.send("/attach notes.txt\r").sees("≡ notes.txt").send("unsent words ").sees("unsent words");
    chat.send(CTRL_U).until("an empty draft", |chat| !chat.text().contains("unsent")).send(CTRL_D);
    assert!(chat.finish().success());
    assert_eq!(engine.posts()[0]["messages"].as_array().unwrap().len(), 3);

    let mut chat = Terminal::chat(home.path(), &["--private"]);
    chat.sees("tiny is ready").send("/resume\r").sees("one").send("\r").sees("held with endpoint:lab#lab/big");
    Terminal::chat(home.path(), &["--resume"]).sees("Far away").sees("llamatty · tiny");
    assert_eq!(engine.seen().len(), 2);
}
