use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::chat::conversation::tests::{add, conversation, token};
use crate::chat::transcript::{FORMATS, import};
use crate::chat::{Ending, Reply};
use crate::generate::{Token, TokenLogprob, TopLogprobs};
use crate::text::Attachment;
use crate::text::reply::Delta;
use crate::text::{Message, Part, Role};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn fresh() -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("history.db")).unwrap();
    (folder, store)
}

fn in_memory() -> Store {
    Store::open_existing(Path::new("")).unwrap()
}

fn put(store: &Store, texts: &[&str]) -> Id {
    store.add(&Stored::new(conversation(texts), NOW)).unwrap()
}

/// One program's use of a conversation.
struct Writer {
    store: Store,
    tracker: Tracker,
    conversation: Conversation,
}

impl Writer {
    fn resume(path: &Path, author: u64) -> Self {
        let store = Store::open(path).unwrap();
        let stored = store.open_by(None).unwrap();
        let tracker = Tracker::resuming(Id(author), stored.snapshot(Draft::default()), Vec::new());
        Self { store, tracker, conversation: stored.conversation }
    }

    fn save(&mut self, words: &str) -> bool {
        self.save_draft(Draft { queue: Vec::new(), unsent: Message::new(Role::User, words) })
    }

    fn save_draft(&mut self, draft: Draft) -> bool {
        let snapshot = Stored::new(self.conversation.clone(), NOW).snapshot(draft);
        self.store.save(&mut self.tracker, &snapshot, false).unwrap()
    }
}

fn texts(store: &Store) -> Vec<String> {
    store.open_by(None).unwrap().conversation.tree().iter().map(|node| node.message.content().into()).collect()
}

fn snippets(store: &Store, query: &str) -> Vec<String> {
    let marked = |Snippet { mut text, matches, .. }| {
        for found in matches.into_iter().rev() {
            text.replace_range(found.clone(), &format!("[{}]", &text[found]));
        }
        text
    };
    store.search(query, 99).unwrap().into_iter().map(|summary| marked(summary.found.unwrap())).collect()
}

#[test]
fn a_match_is_quoted_with_what_follows_it_however_deep_it_lies() {
    // Around the end of the first window, and far past it.
    for words in [1015, 1022, 1024, 10_000, 100_000] {
        let store = in_memory();
        put(&store, &["q", &format!("{}zebra finch", "a ".repeat(words))]);
        let found = snippets(&store, "zebra");
        assert!(found.len() == 1 && found[0].ends_with("a [zebra] finch"), "{words}: {found:?}");
    }
}

fn bytes_in(folder: &TempDir) -> String {
    let files = fs::read_dir(folder).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
    files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_tree_is_the_same_from_the_store_and_from_its_export(
        steps in prop::collection::vec((0..10, any::<u32>(), "(?s).{0,8}", -40.0..0.0f32), 1..60),
    ) {
        let mut it = Writer { store: in_memory(), tracker: Tracker::new(Id(1)), conversation: conversation(&["q"]) };
        for (id, (step, number, text, float)) in (2..).zip(steps) {
            let tree = &mut it.conversation;
            let pick = number as usize;
            let last = tree.last().unwrap().id;
            let depth = tree.path().len();
            match step {
                0 => add(tree, pick % (depth + 1), id, &text),
                1 if pick.is_multiple_of(2) => add(tree, depth, id, &text),
                1 => {
                    let message = Message::from_user([Attachment::new("a.txt", ["x", "y"][pick % 3 % 2])], text);
                    tree.add(depth, Id(id), NOW, message, None);
                }
                2 => tree.select(tree.tree()[pick % tree.tree().len()].id),
                3 => tree.set_finish(last, [None, Some(Ending::Stop), Some(Ending::ContextFull)][pick % 3]),
                4 if depth > 1 => {
                    tree.withdraw();
                }
                5 if pick.is_multiple_of(2) => tree.system = text,
                5 => {
                    let reply = Reply::new("owner/other", "f32", &text, u64::MAX - id).forked_at(0);
                    tree.add(depth, Id(id), Timestamp::MAX, Message::new(Role::Assistant, text), Some(reply));
                }
                6 => prop_assert!(it.save(&text)),
                _ => {
                    let top = vec![TokenLogprob { id: number, text: text.clone(), logprob: float }];
                    let logprobs = TopLogprobs { top, rest: vec![(float / 3.0, number)] };
                    let deltas = vec![[Delta::Text, Delta::Reasoning, Delta::Delimiter][pick % 3](text.clone())];
                    tree.extend(last, Token { logprobs, deltas, ..token(number, &text, -float.round() / 7.0) });
                }
            }
        }
        prop_assert!(it.save(""));
        let loaded = it.store.open_by(None).unwrap().conversation;
        prop_assert_eq!(&loaded, &it.conversation);
        let json = (FORMATS.iter().find(|format| format.extension == "json").unwrap().render)(&loaded);
        prop_assert_eq!(&import(&json, NOW).unwrap(), &it.conversation);

        it.store.remove(&[Id(0)]).unwrap();
        it.store.connection.execute_batch("CREATE VIRTUAL TABLE terms USING fts5vocab (words, instance)").unwrap();
        prop_assert!(!it.store.connection.prepare("SELECT * FROM terms").unwrap().exists([]).unwrap());
    }

    #[test]
    fn any_text_is_a_safe_query_and_finds_itself(query in r#"([-"*():^+{}\\\x00 é漢😀…a-c]|AND|NEAR|NOT|text:){0,9}"#) {
        let store = in_memory();
        put(&store, &[&format!("word {query}")]);
        store.search(&query, 9).unwrap();
        prop_assert_eq!(store.search(&format!("wor {query}"), 9).unwrap().len(), 1);
    }
}

#[test]
fn search_takes_prefixes_and_ignores_case_and_accents() {
    let store = in_memory();
    put(&store, &["Un Café\n\ncrème", "我喜欢东京的天气"]);
    put(&store, &[&format!("{} the cafeteria 🦙 closes", "word ".repeat(20))]);
    assert_eq!(snippets(&store, "CREM caf"), ["Un [Café] [crème]"]);
    assert_eq!(snippets(&store, "cafét"), ["…word word word the [cafeteria] 🦙 closes"]);
    assert_eq!(snippets(&store, "东京"), ["我喜欢[东京]的天气"]);
    assert_eq!([snippets(&store, "c").len(), snippets(&store, "🦙").len()], [2, 1]);
    for absent in ["京东", "teria", "cafe 东京", "?"] {
        assert_eq!(snippets(&store, absent), [""; 0], "{absent}");
    }
}

#[test]
fn a_name_is_searched_and_outlasts_another_programs_writes() {
    let (_folder, store) = fresh();
    let id = put(&store, &["q"]);
    let mut chat = Writer::resume(&store.path, 1);
    store.rename(id, Some("Tigers")).unwrap();
    store.rename(id, Some("Lions")).unwrap();
    add(&mut chat.conversation, 1, 2, "a");
    assert!(chat.save(""));
    assert_eq!((snippets(&store, "lio"), snippets(&store, "tig")), (vec!["[Lions]".to_owned()], vec![]));
    store.rename(id, None).unwrap();
    assert_eq!(store.search("", 9).unwrap()[0].title, "q");
}

#[test]
fn two_programs_that_go_on_with_one_reply_both_keep_their_words() {
    let (_folder, store) = fresh();
    put(&store, &["q", "once"]);
    let mut both = [(Writer::resume(&store.path, 1), " red"), (Writer::resume(&store.path, 2), " blue")];
    for round in 0..2 {
        for (id, (it, word)) in (7..).zip(&mut both) {
            it.conversation.extend(Id(2), token(1, word, 0.5));
            if round == 1 {
                add(&mut it.conversation, 2, id, &format!("why{word}?"));
            }
            assert!(it.save(word));
        }
    }
    assert_eq!(texts(&store), ["q", "once red red", "why red?", "once blue blue", "why blue?"]);
    let drafts = store.open_by(None).unwrap().drafts;
    assert_eq!(drafts.iter().map(|(_, draft)| draft.unsent.text()).collect::<Vec<_>>(), [" red", " blue"]);
}

#[test]
fn a_reply_grows_by_its_new_tokens_alone_and_is_searchable_after_a_crash() {
    let (_folder, store) = fresh();
    put(&store, &["q", ""]);
    let mut it = Writer::resume(&store.path, 1);
    for _ in 0..50_000 {
        it.conversation.extend(Id(2), token(1, "long ", 0.5));
    }
    it.save("");
    let log = || fs::metadata(store.path.with_extension("db-wal")).unwrap().len();
    let before = log();
    it.conversation.extend(Id(2), token(1, "tail", 0.5));
    it.save("");
    assert!(log() - before < 32 << 10, "{} bytes for one token", log() - before);
    assert!(texts(&store)[1].ends_with("long tail"));
    assert_eq!(snippets(&Store::open(&store.path).unwrap(), "tail").len(), 1);
}

#[test]
fn a_conversation_that_was_removed_elsewhere_stays_removed_until_it_is_added_to() {
    let (_folder, store) = fresh();
    let id = put(&store, &["q"]);
    let mut it = Writer::resume(&store.path, 1);
    store.remove(&[id]).unwrap();
    it.conversation.system = "Be brief.".into();
    assert!(!it.save(""));
    add(&mut it.conversation, 1, 2, "a");
    assert!(it.save(""));
    assert_eq!(store.open_by(None).unwrap().conversation, it.conversation);
}

#[test]
fn an_older_copy_of_the_store_gets_all_that_it_lacks() {
    let (folder, store) = fresh();
    put(&store, &["q", ""]);
    let mut it = Writer::resume(&store.path, 1);
    it.conversation.extend(Id(2), token(1, "half", 0.5));
    it.save("");
    let copy = folder.path().join("copy.db");
    store.connection.execute("VACUUM INTO ?", [copy.to_str()]).unwrap();
    it.conversation.extend(Id(2), token(1, " and half", 0.5));
    it.conversation.set_finish(Id(2), Some(Ending::Stop));
    add(&mut it.conversation, 2, 3, "more");
    it.conversation.system = "Be brief.".into();
    it.save("");

    it.store = Store::open(&copy).unwrap();
    add(&mut it.conversation, 0, 4, "another branch");
    it.save("");
    assert_eq!(it.store.open_by(None).unwrap().conversation, it.conversation);
}

#[test]
fn typing_undoes_nothing_that_another_program_has_set() {
    let (_folder, store) = fresh();
    put(&store, &["q", "a"]);
    let mut chat = Writer::resume(&store.path, 1);
    let mut script = Writer::resume(&store.path, 2);
    script.conversation.system = "X".into();
    add(&mut script.conversation, 1, 9, "another answer");
    script.save("");
    chat.save("typing");
    assert_eq!(store.open_by(None).unwrap().conversation, script.conversation);
}

#[test]
fn a_key_writes_no_file_no_queued_message_and_no_long_text_again() {
    let (_folder, store) = fresh();
    put(&store, &["q"]);
    let mut it = Writer::resume(&store.path, 1);
    it.store.connection.pragma_update(None, "wal_autocheckpoint", 0).unwrap();
    let long = |letter: &str| letter.repeat(1 << 20);
    it.conversation.system = long("s");
    let message = |file, words| Message::from_user([Attachment::new("a.txt", &long(file))], long(words));
    let mut draft = Draft { queue: vec![message("a", "b")], unsent: message("c", "d") };
    it.save_draft(draft.clone());
    let log = || fs::metadata(store.path.with_extension("db-wal")).unwrap().len();
    let before = log();
    for _ in 0..20 {
        draft.unsent.push(Part::Text { text: "é".into() });
        it.save_draft(draft.clone());
    }
    assert!(log() - before < 20 * (32 << 10), "{} bytes for twenty keys", log() - before);
    assert!(store.open_by(None).unwrap().drafts == [(Id(1), draft)]);
}

#[test]
fn a_file_is_stored_once_is_searched_and_goes_with_the_last_part_that_names_it() {
    let (_folder, store) = fresh();
    put(&store, &["q"]);
    let mut it = Writer::resume(&store.path, 1);
    let message = |words| Message::from_user([Attachment::new("a.txt", "zebra")], words);
    let blobs = || store.connection.query_row("SELECT count(*) FROM blobs", [], |row| row.get::<_, u32>(0)).unwrap();
    it.conversation.add(1, Id(2), NOW, message("one"), None);
    it.conversation.add(1, Id(3), NOW, message("two"), None);
    it.save_draft(Draft { queue: Vec::new(), unsent: message("") });
    assert_eq!((blobs(), snippets(&store, "zeb two")[0].contains("[zebra] ``` [two]")), (1, true));
    for left in [1, 0] {
        it.conversation.withdraw();
        it.save("");
        assert_eq!(blobs(), left);
    }
    assert_eq!(snippets(&store, "zeb"), [""; 0]);
}

#[test]
fn the_next_start_finishes_a_wipe_that_a_kill_cut_short() {
    let (folder, store) = fresh();
    put(&store, &["ordinary text"]);
    let id = put(&store, &["zqxjkv"]);
    store.remove(&[id]).unwrap();
    assert!(bytes_in(&folder).contains("xjkv"));
    Store::open_to_read(&store.path).unwrap();
    assert!(!bytes_in(&folder).contains("xjkv"));
}

#[test]
fn a_withdrawn_message_and_an_old_title_leave_the_index_at_once() {
    let (folder, store) = fresh();
    let id = put(&store, &["q"]);
    store.rename(id, Some("zqxjkv")).unwrap();
    let mut it = Writer::resume(&store.path, 1);
    add(&mut it.conversation, 1, 2, "wvxjkv");
    it.save("");
    it.conversation.withdraw();
    it.conversation.name = None;
    it.save("");
    store.empty_log(std::time::Duration::ZERO).unwrap();
    assert!(!bytes_in(&folder).contains("xjkv"));
}

#[test]
fn the_work_of_a_search_grows_with_its_results_and_no_faster() {
    // FTS5 reads its index by statements of its own, and each page that they visit counts as a hit of the cache.
    let pages_read = |conversations: usize| {
        let store = in_memory();
        for number in 0..conversations {
            put(&store, &[&format!("t{number}a t{number}b the")]);
        }
        page_visits(&store, || assert_eq!(store.search("t", usize::MAX).unwrap().len(), conversations))
    };
    let few = pages_read(100);
    let many = pages_read(400);
    assert!(many < 5 * few, "{few}, then {many}");
}

fn page_visits(store: &Store, work: impl FnOnce()) -> i32 {
    use rusqlite::ffi::{SQLITE_DBSTATUS_CACHE_HIT, sqlite3_db_status};

    let take_count = || {
        let mut count = 0;
        let mut most = 0;
        // SAFETY: the connection is open and used by this thread alone, and both pointers are to live integers.
        unsafe { sqlite3_db_status(store.connection.handle(), SQLITE_DBSTATUS_CACHE_HIT, &mut count, &mut most, 1) };
        count
    };
    take_count();
    work();
    take_count()
}

#[test]
fn deleting_leaves_no_trace_in_any_file_while_another_program_has_it_open() {
    let (folder, store) = fresh();
    let kept: Vec<String> = (0..300).map(|number| format!("ordinary text {number}")).collect();
    put(&store, &kept.iter().map(String::as_str).collect::<Vec<_>>());
    let id = put(&store, &["zqxjkv asked", ""]);
    store.rename(id, Some("zqxjkv name")).unwrap();
    let mut it = Writer::resume(&store.path, 1);
    for number in 0..40 {
        it.conversation.extend(Id(2), token(1, &" zqxjkv".repeat(number * 9), 0.5));
        it.conversation.set_finish(Id(2), (number % 7 == 0).then_some(Ending::Length));
        it.conversation.system = format!("zqxjkv {number}");
        it.save(&"zqxjkv draft ".repeat(number));
    }
    assert!(bytes_in(&folder).contains("zqxjkv"));
    store.remove(&[id]).and_then(|()| store.wipe()).unwrap();
    let bytes = bytes_in(&folder);
    assert!(!bytes.contains("zqx") && !bytes.contains("xjkv") && bytes.contains("ordinary text 299"));
}

#[test]
fn a_newer_a_foreign_and_a_damaged_file_are_left_untouched() {
    type Spoil = fn(&Path);
    let spoil: [(Spoil, &str); 4] = [
        (|path| Connection::open(path).unwrap().pragma_update(None, "user_version", 99).unwrap(), "newer"),
        (|path| Connection::open(path).unwrap().pragma_update(None, "application_id", 0).unwrap(), "no llamatty"),
        (|path| fs::write(path, "my own notes").unwrap(), "damaged"),
        (|path| fs::write(path, [&fs::read(path).unwrap()[..8192], &[7; 60_000]].concat()).unwrap(), "damaged"),
    ];
    for (spoil, cause) in spoil {
        let (_folder, store) = fresh();
        put(&store, &["q"]);
        let path = store.path.clone();
        drop(store);
        spoil(&path);
        let before = fs::read(&path).unwrap();
        let error = Store::open(&path).err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains("history.db"), "{error}");
        assert!(fs::read(&path).unwrap() == before);
    }
}

#[cfg(unix)]
#[test]
fn only_the_owner_can_read_it_and_its_side_files() {
    use std::os::unix::fs::PermissionsExt;

    let (folder, store) = fresh();
    put(&store, &["q"]);
    let modes =
        || fs::read_dir(&folder).unwrap().map(|it| it.unwrap().metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes().collect::<Vec<_>>(), [0o600; 3]);
    fs::set_permissions(&store.path, fs::Permissions::from_mode(0o644)).unwrap();
    Store::open(&store.path).unwrap();
    assert_eq!(modes().collect::<Vec<_>>(), [0o600; 3]);
}

#[test]
fn several_programs_can_make_the_file_and_write_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.db");
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| [(); 4].map(|()| put(&Store::open(&path).unwrap(), &["q", "a"])));
        }
    });
    assert_eq!(Store::open(&path).unwrap().search("q", 99).unwrap().len(), 24);
}

#[test]
fn what_could_not_be_written_is_written_once_it_can_be() {
    let folder = tempfile::tempdir().unwrap();
    let blocked = folder.path().join("data");
    let path = folder.path().join("data/history.db");
    fs::write(&blocked, "a file in place of the folder").unwrap();
    let writer = StoreWriter::spawn(path.clone(), path.with_file_name("caches")).unwrap();
    writer.send(Request::Track(Tracker::new(Id(1)).into()));
    for said in [&["q"][..], &["q", "a"]] {
        let snapshot = Stored::new(conversation(said), NOW).snapshot(Draft::default()).into();
        writer.send(Request::Save { number: 1, snapshot, wipe: false });
        let answer = writer.answers().recv().unwrap();
        assert!(matches!(
            answer,
            Answer::Saved(1, Err(Unsaved { error: StoreError::Unusable { .. }, has_words: true }))
        ));
    }
    fs::remove_file(blocked).unwrap();
    assert!(matches!(writer.answers().recv(), Ok(Answer::Saved(1, Ok(())))));
    assert_eq!(texts(&Store::open(&path).unwrap()), ["q", "a"]);
}

#[test]
fn an_id_is_found_by_a_start_that_no_other_has() {
    let store = in_memory();
    assert!(matches!(store.find(None), Err(StoreError::Empty)));
    for id in [0xab1 << 52, 0xab2 << 52] {
        let mut conversation = conversation(&["q"]);
        conversation.id = Id(id);
        store.add(&Stored::new(conversation, NOW)).unwrap();
    }
    assert_eq!([store.find(Some("AB1")).unwrap(), store.find(None).unwrap()], [Id(0xab1 << 52), Id(0xab2 << 52)]);
    assert!(matches!(store.find(Some("ab")), Err(StoreError::Ambiguous(_))));
    assert!(["", "%", "b"].iter().all(|start| matches!(store.find(Some(start)), Err(StoreError::Unknown(_)))));
}
