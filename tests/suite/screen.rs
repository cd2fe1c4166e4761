//! Chats with the real program, from the keyboard.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::hub::{Fault, StandIn};
use crate::support::models::{Shape, TinyModel};
use crate::support::reciter::{write_chanter, write_reciter};
use crate::support::terminal::{CTRL_C, CTRL_D, CTRL_S, CTRL_U, ESC, F2, F6, F7, Terminal, chat_command};
use crate::support::vocabularies::write_llama2c_vocabulary;

/// A home with a model named `tiny` in it, which always answers with these pieces.
pub fn home_with(pieces: &[&str]) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    write_reciter(&home.path().join("tiny"), pieces);
    home
}

/// The messages of the conversation, by way of a JSON transcript.
pub fn saved(terminal: &mut Terminal, home: &TempDir) -> Vec<Value> {
    terminal.send("/save out.json\r").sees("Saved out.json");
    let document: Value = serde_json::from_slice(&fs::read(home.path().join("out.json")).unwrap()).unwrap();
    document["messages"].as_array().unwrap().clone()
}

#[test]
fn the_first_run_downloads_the_quick_start_and_the_next_reopens_it() {
    let home = home_with(&["Hello", " there!"]);
    let hub = StandIn::serve(&home.path().join("tiny"));
    hub.fail("model.safetensors", [Fault::Stall(1000)]);
    let mut command = chat_command(home.path(), &[]);
    command.env_remove("HF_HUB_OFFLINE");
    command.env("HF_ENDPOINT", &hub.url);

    let mut first = Terminal::spawn(command);
    first.sees("SmolLM2-360M-Instruct").sees("tok/s");
    assert!(hub.requests("").is_empty());
    first.send("\r").sees("Downloading").send("hi\r").sees("queued  hi");
    while hub.requests("model.safetensors").is_empty() {
        std::thread::yield_now();
    }
    first.send(ESC).sees("Stopped opening").sees("│ hi").send("\r").sees("Choose a model");
    first.send("\r").sees("You\nhi\n\nAssistant\nHello there!\n").send(CTRL_D);
    assert!(first.finish().success());

    Terminal::chat(home.path(), &[]).send("again\r").sees("Hello there!").sees("SmolLM2-360M-Instruct");
}

#[test]
fn offline_the_download_fails_and_a_folder_opens_instead() {
    let home = home_with(&["Yes."]);
    let mut terminal = Terminal::chat(home.path(), &[]);
    terminal
        .send("\r")
        .sees("HF_HUB_OFFLINE")
        .send("/model\r")
        .sees("Choose a model")
        .send("tiny\r")
        .sees("tiny is ready");
}

#[test]
fn a_transcript_is_saved_and_replaced_only_after_asking() {
    let home = home_with(&["<b>", "Air."]);
    let transcript = || fs::read_to_string(home.path().join("chat-why-blue.md")).unwrap();
    let mut terminal = Terminal::chat(home.path(), &["tiny", "-y", "Be long."]);
    terminal.send("Why *blue*?\r").sees("<b>Air.\n").send(CTRL_S).sees("Saved chat-why-blue.md");
    assert!(
        transcript().contains("Be long.\n\n## You\n\nWhy *blue*?\n\n## Assistant\n\n&lt;b>Air."),
        "{}",
        transcript()
    );

    terminal.send(F2).sees("Enter apply").send(CTRL_U).send("Be brief.\r").sees("System  Be brief.");
    terminal.send(CTRL_S).sees("Replace it?");
    assert!(transcript().contains("Be long."));
    terminal.send("y").sees("Saved");
    assert!(transcript().contains("Be brief."));
}

#[test]
fn a_knob_turns_in_the_middle_of_a_reply_and_stop_keeps_it() {
    let home = tempfile::tempdir().unwrap();
    write_chanter(&home.path().join("tiny"), &["on ", "and "]);
    let mut terminal = Terminal::chat(home.path(), &["tiny", "--context", "65536", "-n", "65536"]);
    terminal.send("go\r").sees("on and on").send(F6).send(F7).sees("temperature 0.75  top-p 0.85");
    // Tokens that were already on their way may come first.
    for _ in 0..3 {
        let before = terminal.text();
        terminal.until("another token", |terminal| terminal.text() != before);
    }
    terminal.send(CTRL_C).sees("stopped");

    let messages = saved(&mut terminal, &home);
    let (reply, changes) = (&messages[1]["reply"], messages[1]["reply"]["sampling"].as_array().unwrap());
    assert!(messages[1]["content"].as_str().unwrap().starts_with("on and on") && reply["finish"] == "interrupted");
    let (first, last) = (&changes[0], changes.last().unwrap());
    assert!(first["token"] == 0 && first["temperature"] == 0.7, "{first}");
    assert!(last["token"].as_u64() >= Some(3) && last["temperature"] == 0.75 && last["top_p"] == 0.85, "{last}");
}

#[test]
fn retry_and_continue_build_a_tree() {
    let home = home_with(&["One", " two", " three."]);
    let mut terminal = Terminal::chat(home.path(), &["tiny", "-n", "2"]);
    terminal.send("count\r").sees("One two\nreached").send("/retry\r").sees("‹ 2/2 ›\nOne two\nreached");
    terminal.send("/continue\r").sees("One two three.\n");
    let texts: Vec<_> = saved(&mut terminal, &home).iter().map(|message| message["content"].clone()).collect();
    assert_eq!(texts, ["count", "One two", "One two three."]);
}

#[test]
fn a_paste_is_one_draft_however_it_arrives() {
    for paste in ["/new\nsee this\nend\n", "/new\r\nsee this\r\nend\r\n", "/new\rsee this\rend\r"] {
        for keys in [format!("\x1b[200~{paste}\x1b[201~"), paste.into()] {
            let home = home_with(&["Seen."]);
            let mut terminal = Terminal::chat(home.path(), &["tiny"]);
            terminal
                .sees("is ready")
                .send(&keys)
                .sees("│ end")
                .sees("│ /new")
                .sees("is ready")
                .send("\r")
                .sees("Seen.");
            assert_eq!(saved(&mut terminal, &home)[0]["content"], "/new\nsee this\nend\n");
        }
    }
}

#[test]
fn what_a_model_writes_never_drives_the_terminal() {
    let home = home_with(&["a\x1b", "[2J", "\rb", "\x1b]0;owned\x07"]);
    let mut terminal = Terminal::chat(home.path(), &["tiny"]);
    terminal.send("hi\r").sees("You\nhi\n\nAssistant\na␛[2Jb␛]0;owned␇");
    assert!(!terminal.output().replace("\x1b]11;?", "").replace("\x1b]0;llamatty", "").contains("\x1b]"));
}

#[test]
fn a_full_context_drops_whole_turns_in_sight_and_refuses_what_cannot_fit() {
    let home = home_with(&["Noted."]);
    let mut terminal = Terminal::chat(home.path(), &["tiny", "--context", "128", "-y", "Rules."]);
    let mut has_marked = false;
    for turn in 0..10 {
        terminal.send(&format!("this is turn {turn}\r")).sees(&format!("turn {turn}\n\nAssistant\nNoted.\n"));
        has_marked |= terminal.text().contains("┄\n\nYou\n");
    }
    assert!(has_marked);
    terminal.send(&format!("{}\r", "x".repeat(200))).sees("the message needs").sees("│ xxxx").sees("128");
    terminal.send(CTRL_U);
    assert_eq!(saved(&mut terminal, &home).len(), 20);
}

#[test]
fn a_story_checkpoint_continues_an_empty_draft_and_can_be_reloaded() {
    let home = tempfile::tempdir().unwrap();
    let train = |seed| TinyModel::random(Shape::tiny(300), seed).write_checkpoint(&home.path().join("story.bin"), 0);
    train(1);
    write_llama2c_vocabulary(&home.path().join("tokenizer.bin"), 300);
    let mut terminal = Terminal::chat(home.path(), &["story.bin", "-t", "0", "-n", "4"]);
    terminal.sees("does not chat").send("\r").sees("reached the token limit");
    train(2);
    terminal
        .send("/reload\r")
        .sees("Loaded story.bin")
        .send("/retry\r")
        .sees("‹ 2/2 ›")
        .sees("reached the token limit");
    let messages = saved(&mut terminal, &home);
    assert_eq!(messages[0]["content"], "");
    assert_ne!(messages[1]["reply"]["tokens"], messages[2]["reply"]["tokens"]);
}
