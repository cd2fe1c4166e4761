//! A full disk, a store that cannot be used, and a closed pipe, through the real program.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use assert_cmd::assert::{Assert, OutputAssertExt};
use serde_json::json;
use tempfile::TempDir;

use crate::history::{history, said};
use crate::released::{assert_is_whole, assert_keeps, home_of_0_1, transcript};
use crate::support::hub::StandIn;
use crate::support::program::{listed_here, process, stderr, stdout};
use crate::support::reciter::write_reciter;

fn home() -> TempDir {
    let home = tempfile::tempdir().unwrap();
    write_reciter(&home.path().join("tiny"), &["Air."]);
    fs::write(home.path().join("config.toml"), "model = 'tiny'").unwrap();
    for (name, words) in [("short.json", 1), ("long.json", 40_000)] {
        let turns = json!([{"role": "user", "content": "word ".repeat(words)}]);
        fs::write(home.path().join(name), turns.to_string()).unwrap();
    }
    home
}

fn command(home: &TempDir, args: &[&str]) -> Command {
    let mut command = process(home.path());
    command.args(args).stdin(Stdio::null());
    command
}

/// Runs as if the disk were full once a file has this many bytes.
fn with_room(bytes: libc::rlim_t, command: &mut Command) -> Assert {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    let set = move || {
        // SAFETY: the pointer is to a live `rlimit`.
        let status = unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    };
    // SAFETY: between fork and exec, `set` makes one system call and allocates nothing.
    unsafe { command.pre_exec(set) }.assert()
}

fn count(folder: impl AsRef<Path>) -> usize {
    fs::read_dir(folder).map_or(0, Iterator::count)
}

#[test]
fn a_download_that_fills_the_disk_counts_for_nothing_and_resumes() {
    let home = home();
    let server = StandIn::serve(&home.path().join("tiny"));
    let room = server.state().files["model.safetensors"].len() - 100;
    let pull = || {
        let mut pull = command(&home, &["models", "pull", "o/r"]);
        pull.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &server.url);
        pull
    };
    assert!(stderr(&with_room(room as _, &mut pull()).code(1)).contains("check its disk"));
    assert!(listed_here(home.path()).is_empty());
    pull().assert().success();
    assert_eq!(server.requests("model.safetensors").last().unwrap().offset, Some(room));
}

#[test]
fn a_file_that_does_not_fit_leaves_the_old_one_and_nothing_else() {
    let home = home();
    let id = stdout(&command(&home, &["history", "import", "long.json"]).assert().success());
    fs::write(home.path().join("ids.json"), json!(vec![5; 200]).to_string()).unwrap();
    fs::create_dir(home.path().join("out")).unwrap();
    let export = ["history", "export", id.trim(), "--force", "out/old.md"];
    for args in [&export[..], &["score", "--ids", "ids.json", "--no-kl", "--logits", "out/old.md"]] {
        fs::write(home.path().join("out/old.md"), "mine").unwrap();
        assert!(stderr(&with_room(100_000, &mut command(&home, args)).code(1)).contains("cannot write out/old.md"));
        assert_eq!(fs::read(home.path().join("out/old.md")).unwrap(), b"mine");
        assert_eq!(count(home.path().join("out")), 1);
    }
    let mut redirected = command(&home, &["ask", "?"]);
    redirected.stdout(fs::File::create(home.path().join("reply")).unwrap());
    assert!(stderr(&with_room(0, &mut redirected).code(1)).contains("cannot write to stdout"));
}

#[test]
fn a_cache_that_does_not_fit_costs_only_time() {
    let home = home();
    let mut ask = command(&home, &["ask", "?", "--quant", "q8"]);
    with_room(1000, &mut ask).success().stdout("Air.\n").stderr("");
    assert_eq!(count(home.path().join("cache/packed")), 0);
    command(&home, &["ask", "?", "--quant", "q8"]).assert().success();
    assert_eq!(count(home.path().join("cache/packed")), 1);
}

#[test]
fn a_history_on_a_full_disk_takes_all_or_nothing_and_can_still_be_read() {
    let home = home();
    command(&home, &["ask", "--save", "Why?"]).assert().success();
    let import = with_room(150_000, &mut command(&home, &["history", "import", "short.json", "long.json"]));
    assert!(stderr(&import.code(1)).contains("free space"));
    assert_eq!(history(&home, &["list", "--json"]).as_array().unwrap().len(), 1);
    assert!(stderr(&with_room(0, &mut command(&home, &["ask", "--resume", "So?"])).code(1)).contains("history.db"));
    assert!(stdout(&with_room(0, &mut command(&home, &["history", "show"])).success()).contains("Air."));
    assert_eq!(said(&home), ["Why?", "Air."]);
}

#[test]
fn no_command_changes_a_newer_or_a_damaged_store() {
    let home = home();
    let id = stdout(&command(&home, &["history", "import", "short.json"]).assert().success());
    let path = home.path().join("data/history.db");
    let sound = fs::read(&path).unwrap();
    // SQLite's header has `user_version` at byte 60.
    let newer = [&sound[..60], &99_u32.to_be_bytes(), &sound[64..]].concat();
    for (bytes, cause) in [(&newer[..], "newer llamatty"), (&sound[..sound.len() / 2], "damaged")] {
        fs::write(&path, bytes).unwrap();
        for args in [
            &["history"][..],
            &["history", "import", "short.json"],
            &["history", "remove", id.trim()],
            &["ask", "--save", "?"],
        ] {
            assert!(stderr(&command(&home, args).assert().code(1)).contains(cause), "{args:?}");
        }
        command(&home, &["ask", "?"]).assert().success();
        assert!(fs::read(&path).unwrap() == bytes);
    }
}

#[test]
fn several_programs_that_add_to_one_conversation_at_once_all_survive() {
    let home = home();
    command(&home, &["ask", "--save", "Why?"]).assert().success();
    let questions = ["One?", "Two?", "Three?", "Four?"];
    let start = |question| command(&home, &["ask", "--resume", question]).stdout(Stdio::null()).spawn().unwrap();
    assert!(questions.map(start).iter_mut().all(|child| child.wait().unwrap().success()));
    let said = said(&home);
    assert!(questions.iter().all(|question| said.iter().any(|text| text == question)), "{said:?}");
    assert_eq!(said.iter().filter(|text| *text == "Air.").count(), 5);
}

#[test]
fn ask_answers_while_the_store_is_locked_and_saves_when_it_is_free() {
    let home = home();
    command(&home, &["ask", "--save", "-t", "1.5", "Why?"]).assert().success();
    let other = rusqlite::Connection::open(home.path().join("data/history.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut ask = command(&home, &["ask", "--resume", "-p", "0.5", "So?"]);
    let mut ask = ask.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut reply = String::new();
    BufReader::new(ask.stdout.as_mut().unwrap()).read_line(&mut reply).unwrap();
    assert_eq!(reply, "Air.\n");
    drop(other);
    assert!(ask.wait().unwrap().success());
    assert_eq!(said(&home), ["Why?", "Air.", "So?", "Air."]);
    let sampling = &history(&home, &["export"])["messages"][3]["reply"]["sampling"][0];
    assert_eq!([&sampling["temperature"], &sampling["top_p"]], [1.5, 0.5]);
}

#[test]
fn a_migration_that_meets_a_full_disk_leaves_the_old_store_whole() {
    for room in [0, 33_000, 40_000, 60_000] {
        let home = home_of_0_1();
        let old = transcript("branches.json");
        let export = with_room(room, &mut command(&home, &["history", "export", old["id"].as_str().unwrap()]));
        assert_keeps(&stdout(&export.success()).parse().unwrap(), &old, "");
        assert_is_whole(&home);
    }
}

#[test]
fn a_closed_pipe_is_a_quiet_exit_and_the_work_is_done() {
    let home = home();
    for args in [
        &["ask", "?", "--quant", "q8"][..],
        &["ask", "?", "--json"],
        &["history", "import", "short.json"],
        &["history", "list"],
        &["history", "export"],
        &["tokenize"],
        &["score", "config.toml"],
        &["models", "list"],
        &["models", "info", "tiny"],
        &["models", "prune"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let notes = stderr(&command(&home, args).stdout(writer).assert().success());
        assert!(notes.is_empty() || notes.starts_with("Freed"), "{args:?}: {notes}");
    }
    assert_eq!((said(&home).len(), count(home.path().join("cache/packed"))), (1, 0));
}
