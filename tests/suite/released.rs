//! What earlier releases stored opens whole. Each folder of `tests/fixtures/released` has the `history.db` that one
//! of them wrote, and the JSON transcripts that it exported from it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use llamatty::chat::store::Store;
use rusqlite::Connection;
use serde_json::Value;
use tempfile::TempDir;

use crate::history::history;
use crate::support::program::llamatty;

const TRANSCRIPTS: [&str; 2] = ["branches.json", "crashed.json"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released/0.1").join(name)
}

pub fn transcript(name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(name)).unwrap()).unwrap()
}

pub fn home_of_0_1() -> TempDir {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("data")).unwrap();
    fs::copy(fixture("history.db"), home.path().join("data/history.db")).unwrap();
    home
}

/// A later release may add fields, but keeps every one that was there.
#[track_caller]
pub fn assert_keeps(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().for_each(|(name, old)| assert_keeps(&new[name], old, &format!("{place}/{name}")));
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            (0..).zip(new).zip(old).for_each(|((at, new), old)| assert_keeps(new, old, &format!("{place}/{at}")));
        }
        _ => assert_eq!(new, old, "at {place}"),
    }
}

pub fn assert_is_whole(home: &TempDir) {
    for old in TRANSCRIPTS.map(transcript) {
        assert_keeps(&history(home, &["export", old["id"].as_str().unwrap()]), &old, "");
    }
}

#[test]
fn the_history_of_0_1_opens_whole() {
    let home = home_of_0_1();
    assert_is_whole(&home);
    for query in ["牛乳", "grocer", "two four", "paddlock"] {
        assert_eq!(history(&home, &["search", query, "--json"]).as_array().unwrap().len(), 1, "{query}");
    }

    let store = Store::open(&home.path().join("data/history.db")).unwrap();
    let [branches, crashed] = TRANSCRIPTS.map(|name| store.open_by(transcript(name)["id"].as_str()).unwrap());
    assert_eq!(branches.model.as_deref(), Some("endpoint:lab#lab/thinker"));
    assert_eq!(branches.sampling.unwrap().temperature, 0.75);
    let unsent = &branches.drafts[0].1.unsent;
    assert_eq!(
        (&*unsent.files().next().unwrap().name, &*unsent.files().next().unwrap().text),
        ("util.py", "def add(a, b):\n    return a + b")
    );
    assert_eq!(unsent.text(), "Explain this");
    let draft = &crashed.drafts[0].1;
    assert_eq!(&*draft.queue[0].files().next().unwrap().text, "Buy milk, 牛乳 and eggs.\n```\nfenced\n```");
    assert_eq!([draft.queue[0].text(), draft.unsent.text()], ["Queued with a file", "half a thought"]);
}

#[test]
fn the_transcripts_of_0_1_are_imported_whole() {
    let home = tempfile::tempdir().unwrap();
    llamatty(home.path()).args(["history", "import"]).args(TRANSCRIPTS.map(fixture)).assert().success();
    assert_is_whole(&home);
}

#[test]
fn deleting_a_migrated_conversation_takes_its_words_out_of_the_file() {
    let home = home_of_0_1();
    let id = transcript("branches.json")["id"].take();
    llamatty(home.path()).args(["history", "remove", id.as_str().unwrap()]).assert().success();
    let bytes = fs::read(home.path().join("data/history.db")).unwrap();
    let text = String::from_utf8_lossy(&bytes).to_lowercase();
    assert!(["groceries", "explain this", "return a + b", "two and two"].iter().all(|words| !text.contains(words)));
}

#[test]
fn a_migration_that_is_killed_midway_leaves_the_old_store_whole() {
    const DRAFTS: u32 = 1500;
    let home = home_of_0_1();
    let path = home.path().join("data/history.db");
    let count = |db: &Connection, query: &str| db.query_row(query, [], |row| row.get::<_, u32>(0)).unwrap();

    // These outgrow SQLite's page cache, so the migration writes to its log long before it commits.
    let db = Connection::open(&path).unwrap();
    let fill = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
        INSERT INTO drafts (serial, author, queue, text)
        SELECT (SELECT min(serial) FROM drafts), printf('%016x', n), '[]', hex(randomblob(8000)) FROM numbers";
    db.execute(fill, [DRAFTS]).unwrap();
    let drafts = count(&db, "SELECT count(*) FROM drafts");
    drop(db);

    let mut program = Command::new(env!("CARGO_BIN_EXE_llamatty"));
    let mut child = program.env("LLAMATTY_HOME", home.path()).args(["history", "list"]).spawn().unwrap();
    while fs::metadata(path.with_extension("db-wal")).map_or(0, |log| log.len()) < 100_000 {
        assert!(child.try_wait().unwrap().is_none(), "it ended before it could be killed");
        std::thread::yield_now();
    }
    child.kill().unwrap();
    child.wait().unwrap();

    let db = Connection::open(&path).unwrap();
    assert_eq!(count(&db, "PRAGMA user_version"), 1);
    assert_eq!(count(&db, "SELECT count(*) FROM drafts"), drafts);
    assert_eq!(db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
    drop(db);
    assert_is_whole(&home);
}

#[test]
fn the_thinking_and_files_of_0_1_become_parts() {
    let home = home_of_0_1();
    let exported = history(&home, &["export", transcript("branches.json")["id"].as_str().unwrap()]);
    let parts =
        exported["messages"].as_array().unwrap().iter().flat_map(|message| message["parts"].as_array().unwrap());
    let kinds: BTreeSet<_> = parts.map(|part| part["type"].as_str().unwrap()).collect();
    assert_eq!(kinds, BTreeSet::from(["delimiter", "file", "reasoning", "text"]));
}
