//! Files, the user's editor and the user's keys, with the real program.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::screen::home_with;
use crate::support::program::{llamatty, stderr};
use crate::support::terminal::{CTRL_C, CTRL_S, CTRL_U, F2, Terminal, chat_command, command};

const CTRL_G: &str = "\x07";

/// A chat with this text piped in, whose editor is a script with the file in `$2`.
fn with_editor(home: &TempDir, script: &str) -> Terminal {
    fs::write(home.path().join("my editor.sh"), script).unwrap();
    let mut command =
        command(home.path(), "sh", &["-c", r#"trap : INT; echo my notes | "$0" tiny"#, env!("CARGO_BIN_EXE_llamatty")]);
    command.env("VISUAL", "sh 'my editor.sh' --wait");
    command.env("EDITOR", "false");
    let mut terminal = Terminal::spawn(command);
    terminal.sees("is ready");
    terminal
}

#[test]
fn the_editor_has_the_terminal_and_a_private_file_while_the_chat_goes_on() {
    let home = home_with(&["Read."]);
    let script = r#"trap : INT; echo "$2" > path; ls -ld "$(dirname "$2")"; echo "got $(cat "$2")"
        until read line; do :; done; echo "$line" > "$2""#;
    let mut terminal = with_editor(&home, script);
    terminal.send(&format!("first\r{CTRL_U}one{CTRL_G}")).sees("drwx------").sees("got one");
    assert_eq!(terminal.modes(), [false; 6]);
    terminal.send(CTRL_C).sees("^C").send("two\r").sees("│ two").sees("Read.");
    assert_eq!(terminal.modes(), [true; 6]);
    assert!(!fs::exists(fs::read_to_string(home.path().join("path")).unwrap().trim()).unwrap());
}

#[test]
fn an_editor_that_fails_or_is_missing_leaves_the_draft() {
    let home = home_with(&["Read."]);
    with_editor(&home, r#"echo half > "$2"; exit 3"#).send("mine").send(CTRL_G).sees("failed").sees("│ mine");
    let mut command = chat_command(home.path(), &["tiny"]);
    command.env("VISUAL", "./absent");
    Terminal::spawn(command).sees("is ready").send("yours").send(CTRL_G).sees("Cannot run ./absent").sees("yours");
}

#[test]
fn files_attach_however_they_are_named_and_others_say_why_not() {
    let home = home_with(&["Read."]);
    for (name, bytes) in [("my 議事録.txt", "line\r\n".repeat(9)), ("it's", "b".into()), ("binary", "\0".into())] {
        fs::write(home.path().join(name), bytes).unwrap();
    }
    fs::write(home.path().join("huge"), "x".repeat((1 << 20) + 1)).unwrap();
    assert!(Command::new("mkfifo").arg(home.path().join("fifo")).status().unwrap().success());
    let mut terminal = Terminal::chat(home.path(), &["tiny"]);
    terminal.sees("is ready");
    for (name, why) in
        [("binary", "is binary"), ("tiny", "is a folder"), ("fifo", "is a pipe"), ("huge", "limit"), ("no", "No such")]
    {
        terminal.send(&format!("/attach {name}\r")).sees(why).sees(&format!("│ /attach {name}")).send(CTRL_U);
    }
    terminal.send("/attach it's\r").sees("≡ it's").send("/detach\r").sees("Removed it's");
    terminal.send("/attach my\\ 議事録.txt 'it'\\''s'\r").sees("≡ it's").send("/detach\r").sees("Removed it's");
    terminal.send("/detach\r").sees("Removed my").send("/attach my\t").sees("│ /attach my 議事録.txt");
    terminal.send("\r").sees(" tokens").send("Sum up\r").sees("Read.").send("/save out.md\r").sees("Saved");
    let sent = format!("Attached file: my 議事録.txt\n```\n{}```\n\nSum up\n", "line\n".repeat(9));
    assert!(fs::read_to_string(home.path().join("out.md")).unwrap().contains(&sent));
}

#[test]
fn a_prompt_is_saved_as_a_file_and_found_again() {
    let home = home_with(&["Arr."]);
    let mut terminal = Terminal::chat(home.path(), &["tiny"]);
    terminal.send(F2).sees("System prompt").send("Say arr.").sees("Say arr.").send("\t").sees("proofreader");
    terminal.send("pirate").send(CTRL_S).sees("Saved");
    assert_eq!(fs::read_to_string(home.path().join("prompts/pirate.md")).unwrap(), "Say arr.\n");
    Terminal::chat(home.path(), &["tiny"]).send("/prompt pirate\r").sees("System  Say arr.");
}

#[test]
fn keys_come_from_the_config_and_a_bad_one_stops_the_start() {
    let home = home_with(&["Hi."]);
    let config = home.path().join("config.toml");
    fs::write(&config, "[keys]\nF2 = \"/temperature 1.25\"\n\"Ctrl+S\" = false\n").unwrap();
    Terminal::chat(home.path(), &["tiny"]).send(F2).sees("temperature 1.25").sees("/system system prompt");
    for (line, advice) in [("F3 = \"/mdel\"", "did you mean /model?"), ("F3 = 7", "false")] {
        fs::write(&config, format!("[keys]\n\n{line}\n")).unwrap();
        let said = stderr(&llamatty(home.path()).assert().code(1));
        assert!(said.contains("config.toml, line 3") && said.contains(advice), "{said}");
    }
}

#[test]
fn dropped_files_are_attached_by_their_paths_and_one_undo_gives_the_text() {
    let home = home_with(&["Air."]);
    let folder = home.path().join("a");
    fs::create_dir(&folder).unwrap();
    let a = folder.display();
    let drops = [
        ("b.txt", format!("{a}/b.txt")),
        ("my b.txt", format!(r"{a}/my\ b.txt ")),
        ("it's.txt", format!(r"'{a}/it'\''s.txt'")),
        ("my c.txt", format!("file://{a}/my%20c.txt")),
        ("my d.txt", format!("{a}/my d.txt")),
    ];
    let mut chat = Terminal::chat(home.path(), &["tiny"]);
    let paste = |text: &str| format!("\x1b[200~{text}\x1b[201~");
    for (name, text) in &drops {
        fs::write(folder.join(name), "words").unwrap();
        chat.send(&paste(text)).sees(&format!("≡ a/{name}")).sees("Ask anything");
        chat.send("\x1f").sees(&format!("│ {}", text.trim())).until("no file", |it| !it.text().contains('≡'));
        chat.send(CTRL_U).sees("Ask anything");
    }
    fs::write(home.path().join("b.txt"), "other").unwrap();
    chat.send("/attach ./b.txt\r").sees("≡ b.txt").send("Compare ").sees("│ Compare");
    chat.send(&(paste(&drops[0].1) + "\r")).sees("Air.");
    chat.send("See ").sees("│ See").send(&(paste(&format!("{a}/absent.txt")) + "\r")).sees("absent.txt\n\nAssistant");
    let files = "Attached file: b.txt\n```\nother\n```\n\nAttached file: a/b.txt\n```\nwords\n```";
    assert_eq!(crate::history::said(&home)[0], format!("{files}\n\nCompare "));
}
