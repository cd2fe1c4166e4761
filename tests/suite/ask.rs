//! `llamatty ask`, through the real program.

use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::models::{Shape, TinyModel};
use crate::support::program::{llamatty, stderr, stdout};
use crate::support::reciter::write_reciter;
use crate::support::vocabularies::write_llama2c_vocabulary;

/// A home whose configured model says `pieces`, and the id of the first.
fn home_with(pieces: &[&str]) -> (TempDir, usize) {
    let home = tempfile::tempdir().unwrap();
    let first = write_reciter(&home.path().join("my modèle"), pieces);
    fs::write(home.path().join("config.toml"), "model = 'my modèle'").unwrap();
    (home, first)
}

fn ask(home: &TempDir, args: &[&str]) -> Command {
    let mut command = llamatty(home.path());
    command.arg("ask").args(args);
    command
}

fn json_lines(command: &mut Command) -> Vec<Value> {
    stdout(&command.arg("--json").assert().success()).lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn the_reply_is_all_that_is_written_and_nothing_is_stored() {
    let (home, _) = home_with(&["Hello", ",world"]);
    ask(&home, &["?"]).assert().success().stdout("Hello,world\n").stderr("");
    assert!(!home.path().join("data").exists());
}

#[test]
fn json_has_a_line_for_each_token_and_a_summary() {
    let (home, first) = home_with(&["Hello", ",world"]);
    let mut lines = json_lines(&mut ask(&home, &["?", "-s", "7"]));
    assert!(lines[2]["tok_s"].take().is_number());
    // <|im_start|> u s er \n ? <|im_end|> \n, then <|im_start|>, the nine letters of assistant, and \n
    let summary = json!({
        "finish": "stop", "prompt_tokens": 8 + 11, "tokens": 2, "seed": 7, "tok_s": null, "drafted": 0, "accepted": 0,
    });
    assert_eq!(lines, [json!({"id": first, "text": "Hello"}), json!({"id": first + 1, "text": ",world"}), summary]);
}

#[test]
fn piped_input_joins_the_prompt_unless_refused() {
    let (home, _) = home_with(&["Hello"]);
    let prompt_tokens =
        |args, input: &[u8]| json_lines(ask(&home, args).write_stdin(input))[1]["prompt_tokens"].clone();
    assert_eq!(prompt_tokens(&["?", "--no-stdin"], b"xyz"), 19);
    assert_eq!(prompt_tokens(&[], b"?\n"), 19);
    // GPT-2's pattern splits the two line feeds of a blank line that a word follows.
    assert_eq!(prompt_tokens(&["?"], b"xyz\n"), 19 + 2 + 3);
    assert_eq!(prompt_tokens(&["?"], b"\xff\xfex\0y\0z\0\r\0\n\0"), 19 + 2 + 3);
}

#[test]
fn thinking_is_left_out() {
    let (home, _) = home_with(&["<think>", "Hmm", "</think>", "Yes"]);
    ask(&home, &["?"]).assert().success().stdout("Yes\n");
    let texts: Vec<_> = json_lines(&mut ask(&home, &["?"])).iter().map(|line| line["text"].clone()).collect();
    assert_eq!(texts[..4], ["", "", "", "Yes"]);
}

#[test]
fn a_reply_that_is_cut_short_says_why() {
    let (home, _) = home_with(&["One", "Two", "Six"]);
    for (limit, remedy) in [(["-n", "2"], "raise --max-tokens"), (["--context", "21"], "raise --context")] {
        let run = ask(&home, &["?"]).args(limit).assert().success().stdout("OneTwo\n");
        assert!(stderr(&run).contains(remedy));
        assert_eq!(json_lines(ask(&home, &["?"]).args(limit))[2]["finish"], "length");
    }
    ask(&home, &["?", "--stop", "x!", "--stop", "wo"]).assert().success().stdout("OneT\n").stderr("");
}

#[test]
fn a_fresh_seed_is_recorded_and_names_the_reply() {
    let (home, _) = home_with(&["Hello"]);
    let hot = ["?", "-t", "1000", "-n", "6"];
    let mut first = json_lines(&mut ask(&home, &hot));
    let seed = first.pop().unwrap()["seed"].to_string();
    let mut second = json_lines(ask(&home, &hot).env("LLAMATTY_SEED", seed));
    second.pop();
    assert_eq!(first, second);
}

#[test]
fn bad_input_gets_one_short_message_and_the_right_status() {
    let (home, _) = home_with(&["Hello"]);
    let long = "x".repeat(600);
    for (args, status, expected) in [
        (&[][..], 2, "nothing to ask"),
        (&["?", "-p", "1.5"], 2, "expected a number from 0 to 1"),
        (&["?", "-t", "-1"], 2, "expected a number, 0 or more"),
        (&["?", "--model", "out/model.bin"], 1, "no file or folder at out/model.bin"),
        (&["?", "--model", "smollm2-135m"], 1, "HF_HUB_OFFLINE"),
        (&["?", "--model", "config.toml"], 1, "config.toml"),
        (&["?", "--preset", "zany"], 1, "no preset is named \"zany\""),
        (&[&long], 1, "618 tokens"),
    ] {
        let message = stderr(&ask(&home, args).assert().code(status).stdout(""));
        assert!(message.contains(expected) && message.lines().count() <= 3, "{message}");
    }
    assert!(stderr(&ask(&home, &["?"]).write_stdin(*b"\x89PNG\0").assert().code(1)).contains("stdin is binary"));
}

#[test]
fn a_checkpoints_tokenizer_is_named_once() {
    let home = tempfile::tempdir().unwrap();
    TinyModel::random(Shape::tiny(300), 1).write_checkpoint(&home.path().join("story.bin"), 0);
    write_llama2c_vocabulary(&home.path().join("words"), 300);
    let args = ["once", "--model", "story.bin", "-t", "0", "-n", "4"];
    ask(&home, &args).assert().code(1);
    let reply = stdout(&ask(&home, &args).args(["-z", "words"]).assert().success());
    ask(&home, &args).assert().success().stdout(reply);
}

#[test]
fn redirected_output_has_no_escape_bytes_and_json_is_exact_all_the_same() {
    let pieces = ["Hi\x1b", "[2J\r", "\x1b]0;title\x07", "\u{9b}2J\u{202e}"];
    let (home, _) = home_with(&pieces);
    ask(&home, &["?"]).assert().success().stdout("Hi␛[2J␛]0;title␇\u{fffd}2J\n").stderr("");
    assert!(stdout(&ask(&home, &["?", "--json"]).assert()).chars().all(|c| c == '\n' || c.is_ascii_graphic()));
    let texts: Vec<_> = json_lines(&mut ask(&home, &["?"])).iter().map(|line| line["text"].clone()).collect();
    assert_eq!(texts[..4], pieces);
    assert!(!stderr(&ask(&home, &["?", "--model", "./\x1b[2J"]).assert().code(1)).contains('\x1b'));
}

#[cfg(unix)]
#[test]
fn a_model_cannot_drive_the_terminal() {
    use crate::support::terminal::{Terminal, chat_command};

    let (home, _) = home_with(&["Hi\x1b", "[2J"]);
    let mut terminal = Terminal::spawn(chat_command(home.path(), &["ask", "?"]));
    assert!(terminal.sees("Hi␛[2J").finish().success());
    assert_eq!(terminal.text().trim(), "Hi␛[2J");
}

#[test]
fn channels_that_were_silent_in_calibration_keep_their_weights() {
    let home = tempfile::tempdir().unwrap();
    crate::support::reciter::write_chanter(&home.path().join("model"), &["one", "two", "three"]);
    let run = llamatty(home.path()).args(["ask", "?", "--model", "model", "-n", "9"]).assert().success();
    run.stdout("onetwothree".repeat(3) + "\n");
}

#[test]
fn a_dash_is_stdin() {
    let (home, _) = home_with(&["Hello"]);
    let prompt_tokens = |command: &mut Command| json_lines(command)[1]["prompt_tokens"].take();
    assert_eq!(prompt_tokens(ask(&home, &["-"]).write_stdin("?")), 8 + 11);
    assert_eq!(prompt_tokens(ask(&home, &["-", "--no-stdin"]).write_stdin("unread")), 8 + 11);
    let scored = llamatty(home.path()).args(["score", "--json", "--ids", "-"]).write_stdin("[5, 6, 7]").assert();
    assert_eq!(stdout(&scored.success()).parse::<Value>().unwrap()["tokens"], 3);
}

#[test]
fn a_mistyped_or_misplaced_command_is_named() {
    let home = tempfile::tempdir().unwrap();
    for (line, advice) in [
        ("asks hi", "did you mean `llamatty ask`"),
        ("aks hi", "`llamatty ask"),
        ("model list", "did you mean `llamatty models`"),
        ("--model tiny ask hi", "flags go after the command"),
        ("why is it blue", "use `llamatty ask"),
        ("tiny --model other", "one model's name"),
    ] {
        let said = stderr(&llamatty(home.path()).args(line.split(' ')).assert().code(2));
        assert!(said.contains(advice), "{line}: {said}");
    }
}
