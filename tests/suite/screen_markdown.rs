//! Markdown, themes and transcripts, in the real program.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use vt100::Color;

use crate::screen::home_with;
use crate::support::terminal::{Terminal, chat_command};

/// The colour in which `text` starts, on a row of ASCII.
fn color_of(terminal: &Terminal, text: &str) -> Option<Color> {
    let screen = terminal.screen();
    let mut rows = screen.rows(0.try_into().ok()?, 80.try_into().ok()?).enumerate();
    let (row, column) = rows.find_map(|(row, line)| Some((row, line.find(text)?)))?;
    Some(screen.cell(row.try_into().ok()?, column.try_into().ok()?)?.fgcolor())
}

#[test]
fn code_takes_the_colours_of_the_users_theme_for_the_terminals_background() {
    let home = home_with(&["<think>hm</think>", "**Use**\n```c\n", "return x;\n```"]);
    fs::create_dir(home.path().join("themes")).unwrap();
    let theme = "[dark]\nkeyword = \"#010203\"\n[light]\nkeyword = \"#a1a2a3\"";
    fs::write(home.path().join("themes/mine.toml"), theme).unwrap();
    fs::write(home.path().join("config.toml"), "theme = \"mine\" # nice\n").unwrap();
    let mut command = chat_command(home.path(), &["./tiny"]);
    command.env("COLORTERM", "truecolor");
    command.env("COLORFGBG", "15;0");

    let mut terminal = Terminal::spawn(command);
    terminal.sees("tok/s").send("hi\r").sees("Thought").sees("\nUse\n");
    terminal.until("dark colours", |terminal| color_of(terminal, "return") == Some(Color::Rgb(1, 2, 3)));
    assert!(terminal.output().contains("\x1b]11;?"));
    terminal.send("ty\x1b]11;rgb:ffff/ffff/ffff\x07ped").sees("│ typed ");
    terminal.until("light colours", |terminal| color_of(terminal, "return") == Some(Color::Rgb(0xa1, 0xa2, 0xa3)));

    terminal.send("\x15/save a.html\r").sees("Saved a.html").send("/theme moss\r").sees("now moss");
    assert!(fs::read_to_string(home.path().join("a.html")).unwrap().contains("<strong>Use</strong>"));
    assert_eq!(fs::read_to_string(home.path().join("config.toml")).unwrap(), "theme = \"moss\" # nice\n");
}

#[test]
fn an_unknown_theme_is_reported_and_the_chat_goes_on() {
    let home = home_with(&["Hello"]);
    fs::write(home.path().join("config.toml"), "theme = \"mine\"").unwrap();
    Terminal::chat(home.path(), &["./tiny"]).sees("no theme \"mine\"").send("hi\r").sees("Hello");
}

#[test]
fn mathematics_is_drawn_and_found_while_copies_and_transcripts_keep_its_source() {
    let pieces = [r"Area: $\pi ", r"r^2$. $$\frac{a}", "{b}$$"];
    let source = pieces.concat();
    let home = home_with(&pieces);
    let mut terminal = Terminal::chat(home.path(), &["./tiny"]);
    terminal.sees("tok/s").send("hi\r").sees("Area: πr².").sees("\na\n───\nb");

    terminal.send("/copy\r").until("the source", |terminal| terminal.output().contains(&STANDARD.encode(&source)));
    terminal.send("/save a.md\r").sees("Saved a.md").send("/save a.html\r").sees("Saved a.html");
    assert!(fs::read_to_string(home.path().join("a.md")).unwrap().contains(&source));
    assert!(fs::read_to_string(home.path().join("a.html")).unwrap().contains("<mfrac><mi>a</mi><mi>b</mi></mfrac>"));
    terminal.send("/find area: πr\r").sees("1 of 1");
}
