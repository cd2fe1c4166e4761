//! `llamatty history`, and `ask` with a memory, through the real program.

use std::fs;

use assert_cmd::assert::Assert;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::endpoint::{Engine, status};
use crate::support::program::{llamatty, stderr, stdout};
use crate::support::reciter::write_reciter;

fn home() -> TempDir {
    let home = tempfile::tempdir().unwrap();
    write_reciter(&home.path().join("tiny"), &["Air", " scatters."]);
    home
}

fn run(home: &TempDir, args: &[&str]) -> Assert {
    llamatty(home.path()).args(args).assert()
}

pub fn history(home: &TempDir, args: &[&str]) -> Value {
    stdout(&run(home, &[&["history"], args].concat()).success()).parse().unwrap()
}

/// The text of every message of the latest conversation.
pub fn said(home: &TempDir) -> Vec<String> {
    let messages = history(home, &["export"])["messages"].take();
    messages.as_array().unwrap().iter().map(|message| message["content"].as_str().unwrap().into()).collect()
}

fn import(home: &TempDir, text: &str) -> Assert {
    llamatty(home.path()).args(["history", "import", "-"]).write_stdin(text).assert()
}

#[test]
fn ask_stores_nothing_unless_told_and_then_goes_on_where_it_was() {
    let home = home();
    run(&home, &["ask", "--model", "tiny", "unsaved"]).success();
    assert_eq!(history(&home, &["list", "--json"]), json!([]));
    assert!(stderr(&run(&home, &["ask", "--resume", "Why?"]).code(1)).contains("no conversations"));
    assert!(!home.path().join("data/history.db").exists());

    let first = run(&home, &["ask", "--model", "tiny", "--save", "-y", "Be brief.", "-s", "7", "Why blue?"]).success();
    assert!(stdout(&first) == "Air scatters.\n" && stderr(&first).contains("history.db"));
    let id = history(&home, &["list", "--json"])[0]["id"].as_str().unwrap().to_owned();
    run(&home, &["ask", "--resume", "And red?"]).success();
    let last = stdout(&run(&home, &["ask", "--resume", &id[..4], "--json", "So?"]).success());
    assert_eq!(last.lines().last().unwrap().parse::<Value>().unwrap()["conversation"], id);
    run(&home, &["ask", "--resume", &id, &"far too long ".repeat(2000)]).code(1);

    assert_eq!(said(&home), ["Why blue?", "Air scatters.", "And red?", "Air scatters.", "So?", "Air scatters."]);
    let tree = history(&home, &["show", &id, "--json"]);
    assert_eq!(
        [&tree["messages"][1]["reply"]["seed"], &tree["messages"][5]["reply"]["system"]],
        [&json!(7), &json!("Be brief.")]
    );
    assert!(stdout(&run(&home, &["history", "show"]).success()).contains("And red?"));
}

#[test]
fn ask_says_when_earlier_turns_have_left_the_context() {
    let home = home();
    let content = format!("Attached file: src/a.txt\n```\n{}\n```", "far too long ".repeat(20));
    let turn = |role| json!({"role": role, "content": content});
    import(&home, &json!(["user", "assistant"].map(turn)).to_string()).success();
    let asked = run(&home, &["ask", "--model", "tiny", "--context", "128", "--resume", "So?"]).success();
    assert!(stderr(&asked).contains("the first 2 messages, or the attached file src/a.txt; "));
    assert_eq!(history(&home, &["--json"])[0]["messages"], 4);
}

#[test]
fn a_context_beyond_the_model_s_limit_is_named_and_never_advised() {
    let asked = run(&home(), &["ask", "--model", "tiny", "--context", "99999", &"far too long ".repeat(2000)]);
    let notes = stderr(&asked.code(1));
    assert!(notes.contains("not 99999") && notes.contains("this model's limit") && !notes.contains("--context"));
}

#[test]
fn a_failed_reply_is_not_sent_as_an_empty_turn() {
    let (home, engine) = (home(), Engine::serve([status(500, "", &json!({"error": "broken"}))]));
    run(&home, &["ask", "--endpoint", &engine.url, "--save", "One?"]).code(1);
    run(&home, &["ask", "--endpoint", &engine.url, "--resume", "Two?"]).success();
    assert_eq!(engine.posts().last().unwrap()["messages"], json!([{"role": "user", "content": "One?\n\nTwo?"}]));
    assert_eq!(said(&home), ["One?", "", "Two?", "Far away"]);
}

#[test]
fn history_false_refuses_to_save() {
    let home = home();
    fs::write(home.path().join("config.toml"), "history = false").unwrap();
    assert!(stderr(&run(&home, &["ask", "--model", "tiny", "--save", "q"]).code(1)).contains("history = false"));
    assert!(!home.path().join("data/history.db").exists());
}

#[test]
fn an_export_is_imported_as_it_was_and_overwrites_nothing() {
    let (home, other) = (home(), tempfile::tempdir().unwrap());
    run(&home, &["ask", "--model", "tiny", "--save", "Why blue?"]).success();
    let tree = history(&home, &["export"]);
    let id = tree["id"].as_str().unwrap();
    assert_eq!(stdout(&import(&other, &tree.to_string()).success()).trim(), id);
    assert_eq!(history(&other, &["export", id]), tree);

    run(&home, &["history", "export", id, "out"]).success();
    assert!(stderr(&run(&home, &["history", "export", id, "-o", "out.json"]).code(1)).contains("--force"));
    assert_ne!(stdout(&run(&home, &["history", "import", "out.json"]).success()).trim(), id);
    assert_eq!(history(&home, &["export"])["messages"], tree["messages"]);
    assert_eq!(history(&home, &["search", "scat", "--json"]).as_array().unwrap().len(), 2);

    run(&home, &["history", "remove", id, "nothing"]).code(1);
    run(&home, &["history", "remove", id]).success();
    assert_eq!(history(&home, &["list", "--json"]).as_array().unwrap().len(), 1);
}

#[test]
fn the_usual_arrays_are_imported() {
    let home = tempfile::tempdir().unwrap();
    let parts = json!([{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]);
    let turns = json!([{"role": "system", "content": "Hush."}, {"role": "user", "content": parts}, {"role": "assistant", "content": "\u{1b}[2J"}]);
    for document in [json!({"model": "any", "messages": turns}), turns] {
        import(&home, &document.to_string()).success();
        assert_eq!(said(&home), ["one\ntwo", "\u{1b}[2J"]);
        assert_eq!(history(&home, &["export"])["system"], "Hush.");
    }
    assert_eq!(history(&home, &["search", "tw", "--json"])[0]["snippet"], "one two");
}

#[test]
fn a_faulty_import_names_the_fault_and_adds_nothing() {
    let home = home();
    run(&home, &["ask", "--model", "tiny", "--save", "q"]).success();
    let tree = history(&home, &["export"]);
    let with = |place: &str, value: Value| {
        let mut tree = tree.clone();
        *tree.pointer_mut(place).unwrap() = value;
        tree.to_string()
    };
    for (text, fault) in [
        ("[{".into(), "not JSON"),
        ("[".repeat(100_000) + &"]".repeat(100_000), "recursion limit"),
        ("[]".into(), "no messages"),
        ("{}".into(), "expected a llamatty transcript"),
        (r#"[{"role": "user", "content": "q"}, {"role": "tool", "content": "a"}]"#.into(), "message 2: its role"),
        (r#"[{"role": "user", "content": [{"type": "image_url"}]}]"#.into(), "not all text"),
        (with("/version", json!(2)), "newer"),
        (with("/id", json!("../x")), "hexadecimal"),
        (with("/current", json!("0".repeat(16))), "no message has"),
        (with("/messages/0/parent", tree["current"].clone()), "message 1: its parent"),
        (with("/messages/1/id", tree["messages"][0]["id"].clone()), "same id"),
        (with("/messages/1/content", json!("other")), "do not spell"),
        (with("/messages/1/reply/sampling/0/top_p", json!(7)), "top-p"),
    ] {
        let error = stderr(&import(&home, &text).code(1));
        assert!(error.contains(fault), "{error}");
    }
    assert_eq!(history(&home, &["list", "--json"]).as_array().unwrap().len(), 1);
}

#[test]
fn export_takes_a_path_without_an_id_but_not_a_mistyped_id_for_a_path() {
    let home = home();
    import(&home, r#"[{"role": "user", "content": "Why blue?"}]"#).success();
    run(&home, &["history", "export", "notes.md"]).success();
    assert!(fs::read_to_string(home.path().join("notes.md")).unwrap().contains("Why blue?"));
    assert!(stderr(&run(&home, &["history", "export", "12zz"]).code(1)).contains("no conversation has the id"));
}
