//! The panel, the token view, presets, defaults and removing models, in the real program.

use std::fs;

use crate::screen::{home_with, saved};
use crate::support::hub::StandIn;
use crate::support::terminal::{CTRL_D, F6, Terminal, chat_command};

const CTRL_T: &str = "\x14";
const RIGHT: &str = "\x1b[C";
const DOWN: &str = "\x1b[B";
const DELETE: &str = "\x1b[3~";

#[test]
fn the_panel_shows_logprobs_and_takes_the_arrows() {
    let home = home_with(&["One", " two."]);
    let mut terminal = Terminal::chat(home.path(), &["tiny"]);
    terminal.resize(120, 40).sees("Next token").send("count\r").sees("▸ ·two.").sees("top-p cut");
    terminal.send("\t").sees("adjust").send(DOWN).send(RIGHT).sees("0.95").send(RIGHT).sees("1.00");
    assert!(!terminal.text().contains("top-p cut"));
}

#[test]
fn an_alternative_that_is_picked_begins_a_branch() {
    let home = home_with(&["One", " two", " three."]);
    let mut terminal = Terminal::chat(home.path(), &["tiny"]);
    terminal.send("count\r").sees("One two three.\n").send(CTRL_T).sees("Token 1 of 3");
    // All other tokens tie, so they rank by id: the second, third and fourth are ids 0, 1 and 2, the end of the turn.
    terminal.send(RIGHT).send(RIGHT).sees("Token 3 of 3").sees("4   <|im_end|>").send("4").sees("‹ 2/2 ›\nOne two\n");
    // Id 3 is the byte 0, after which this model begins again.
    terminal.send(CTRL_T).sees("Token 1 of 2").send(RIGHT).sees("Token 2 of 2").send("5").sees("One two three.\n");

    let messages = saved(&mut terminal, &home);
    let (old, new) = (&messages[1]["reply"], &messages[3]["reply"]);
    assert_eq!(messages[3]["content"], "One\0One two three.");
    assert_eq!((&new["tokens"][0], &new["seed"]), (&old["tokens"][0], &old["seed"]));
    assert_eq!(new["picked"], serde_json::json!([1]));
}

#[test]
fn a_reopened_conversation_has_its_logprobs_and_remembers_its_picks() {
    let home = home_with(&["One", " two", " three."]);
    let mut first = Terminal::chat(home.path(), &["tiny"]);
    first.send("count\r").sees("One two three.\n").send(CTRL_D).finish();

    let mut second = Terminal::chat(home.path(), &["--resume"]);
    second
        .sees("llamatty · tiny q8")
        .sees("One two three.")
        .send(CTRL_T)
        .sees("Token 1 of 3")
        .send(RIGHT)
        .sees("1 ▸ ·two");
    second.send("5").sees("‹ 2/2 ›").sees("One two three.\n").send(CTRL_D).finish();

    let mut third = Terminal::chat(home.path(), &["--resume"]);
    third.sees("‹ 2/2 ›").send(CTRL_T).sees("Token 1 of 5").sees("1 ▸ One").send(RIGHT).sees("You picked");
}

#[test]
fn defaults_and_presets_are_there_at_the_next_start() {
    let home = home_with(&["Yes."]);
    let config = home.path().join("config.toml");
    fs::write(&config, "# Mine\r\ntemperature = 0.5 # mild\r\n").unwrap();
    let mut terminal = Terminal::chat(home.path(), &["tiny"]);
    terminal.sees("is ready").send(F6).sees("0.55").send("/save-defaults all\r").sees("Saved the defaults");
    assert_eq!(fs::read_to_string(&config).unwrap(), "# Mine\r\ntemperature = 0.55 # mild\r\n");
    terminal.send("/top-p 0.25\r").sees("top-p 0.25").send("/save-preset narrow\r").sees("Saved the preset");
    terminal.send(CTRL_D).finish();

    Terminal::chat(home.path(), &["tiny"]).sees("temperature 0.55  top-p 0.90").send("/preset narrow\r").sees("0.25");
    Terminal::chat(home.path(), &["tiny", "--preset", "precise"]).sees("temperature 0.20  top-p 0.80");
}

#[test]
fn the_picker_downloads_switches_and_removes() {
    let home = home_with(&["Hello."]);
    let hub = StandIn::serve(&home.path().join("tiny"));
    let mut command = chat_command(home.path(), &[]);
    command.env_remove("HF_HUB_OFFLINE");
    command.env("HF_ENDPOINT", &hub.url);
    let mut terminal = Terminal::spawn(command);
    terminal.sees("Choose a model").send("135\r").sees("135M-Instruct is ready").send("hi\r").sees("Hello.");
    terminal.send("/model tiny\r").sees("Loaded tiny").sees("Hello.");

    terminal.send("/model\r").sees("on this machine").send("135").sees("Delete remove").send(DELETE);
    terminal.sees("Delete these files").send("y").sees("Removed").send("/model\r").sees("Choose a model");
    terminal.until("no model on disk", |terminal| !terminal.text().contains("on this machine"));
}
