//! Conversations' caches on disk. Token counts are as in `ahead.rs`.

use std::fs;
use std::path::Path;

use llamatty::model::{CACHE_BLOCK, EngineOptions, Part, Quant, Row, Source};
use llamatty::service::{Job, LoadRequest, Speculation};
use llamatty::task::Cancel;
use safetensors::Dtype;
use tempfile::tempdir;

use crate::ahead::{TURN, home};
use crate::support::models::{Shape, TinyModel};
use crate::support::program::{engine_options, llamatty, stdout};
use crate::support::vocabularies::write_tokenizer_json;
use crate::support::watched::{Watched, cache_files, hint, write_model};

const PLENTY: Option<u64> = Some(1 << 30);
/// A question of 250 bytes, the reply `ok`, and the question `?`: four blocks and a bit.
const PROMPT: usize = 5 + 250 + TURN + 2 + 2 + 5 + 1 + TURN;

fn open(home: &Path, limit: Option<u64>) -> Watched {
    Watched::with(home, limit, |_| {})
}

fn save(home: &Path, limit: Option<u64>, letter: &str, id: u64) {
    open(home, limit).prepare(hint(&[&letter.repeat(250), "ok"], "", Some(id)));
}

/// The blocks that a new program need not read again.
fn restored(home: &Path, letter: &str) -> usize {
    (PROMPT - open(home, PLENTY).wait_for(&[&letter.repeat(250), "ok", "?"])) / CACHE_BLOCK
}

#[test]
fn blocks_carry_every_bit_of_their_positions_and_none_of_any_other() {
    // Heads of 40 have two strips of values, and the sixth block is in the second page.
    let folder = tempdir().unwrap();
    let shape =
        Shape { dim: 80, heads: 2, hidden: 8, context: 390, ..Shape::tiny(write_tokenizer_json(folder.path())) };
    TinyModel::random(shape, 1).write_folder(folder.path(), Dtype::BF16, 1);
    let (cancel, mut random) = (Cancel::default(), fastrand::Rng::with_seed(1));
    let tokens: Vec<_> = (0..330).map(|_| random.u32(..256)).collect();
    for quant in [Quant::Stored, Quant::Q8] {
        let options = EngineOptions { quant, threads: Some(2), ..engine_options() };
        let mut engine = Source::at(folder.path(), None).unwrap().load(&options, &cancel, &mut |_| {}).unwrap();
        let expected = engine.forward(&Row::run(0, 0, &tokens, 10), &cancel).unwrap().to_vec();
        let blocks: Vec<_> = (0..).map_while(|block| engine.save(0, block, Part::Global)).collect();
        assert_eq!(blocks.len(), 5);
        assert_eq!(engine.rewind(0, 320), 320);
        engine.forward(&Row::run(0, 320, &[1; 10], 0), &cancel).unwrap();
        assert!(engine.save(0, 4, Part::Global).unwrap() == blocks[4]);

        assert!(
            !engine.restore(2, 1, Part::Global, &blocks[1]) && !engine.restore(2, 0, Part::Global, &blocks[0][1..])
        );
        assert!(blocks.iter().enumerate().all(|(block, bytes)| engine.restore(2, block, Part::Global, bytes)));
        assert!(engine.forward(&Row::run(2, 320, &tokens[320..], 10), &cancel).unwrap() == expected);
        assert!(
            engine.restore(2, 5, Part::Global, &blocks[0]) && !engine.restore(2, 6, Part::Global, &blocks[0]),
            "the context ends"
        );
    }
}

/// Tokens hold their alternatives' probabilities, so this compares logits too.
#[test]
fn a_reply_is_the_same_from_a_cold_a_reused_and_a_restored_cache() {
    let home = home();
    let mut random = fastrand::Rng::with_seed(1);
    for (id, quant) in (0..).zip([Quant::Stored, Quant::Q8, Quant::Q4]) {
        let open = |limit, threads, draft| {
            Watched::with(home.path(), limit, |request| {
                (request.engine.quant, request.engine.threads, request.draft) = (quant, Some(threads), draft);
            })
        };
        let mut words =
            |most| (0..random.usize(1..most)).map(|_| random.choice(['a', 'b', ' ', 'é', '\n']).unwrap()).collect();
        let assistant_prefix = "0123456789,".repeat(22);
        let mut lasting = open(PLENTY, 2, Speculation::Lookup);
        for seed in 0..12 {
            let [answer, question, abandoned]: [String; 3] = [40, 20, 30].map(&mut words);
            let (past, all) = ([&*assistant_prefix, &answer], [&*assistant_prefix, &answer, &question]);
            let cold = open(None, 1, Speculation::Off).reply(&all, seed, 6);

            lasting.service.expect(Some(hint(&past, &abandoned, Some(id))));
            lasting.prepare(hint(&past, &question, Some(id)));
            assert_eq!(lasting.reply(&all, seed, 6), cold);
            lasting.service.expect(Some(hint(&past, &abandoned, Some(id))));
            assert_eq!(lasting.reply(&all, seed, 6), cold);

            let mut reopened = open(PLENTY, 3, Speculation::Off);
            assert_eq!(reopened.reply(&all, seed, 6), cold);
            assert!(reopened.rows() < 3 * CACHE_BLOCK);
        }
    }
}

#[test]
fn a_turn_adds_only_its_own_blocks_and_a_draft_none() {
    let home = home();
    let (mut chat, text) = (open(home.path(), PLENTY), "a".repeat(250));
    chat.prepare(hint(&["short", "ok"], &text, Some(1))).prepare(hint(&[&text, "ok"], "", None));
    assert!(cache_files(home.path()).is_empty());
    chat.prepare(hint(&[&text, "ok"], &"secret ".repeat(12), Some(1)));
    let files = cache_files(home.path());
    assert_eq!(files.len(), 4);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&files[0].metadata().unwrap()) & 0o077, 0);

    files.iter().for_each(|file| fs::write(file, "untouched").unwrap());
    chat.prepare(hint(&[&text, "ok", &text[..50], "ok"], "", Some(1)));
    assert_eq!(cache_files(home.path()).len(), 5);
    assert!(files.iter().all(|file| fs::read(file).unwrap() == b"untouched"));
}

#[test]
fn a_damaged_file_is_dropped_and_written_again() {
    let home = home();
    save(home.path(), PLENTY, "a", 1);
    let files = cache_files(home.path());
    let (sound, other) = (fs::read(&files[0]).unwrap(), fs::read(&files[1]).unwrap());
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for bytes in [&flipped[..], &sound[..sound.len() - 1], &[&sound[..], &[0]].concat(), &other, &[]] {
        fs::write(&files[0], bytes).unwrap();
        assert!(restored(home.path(), "a") < 4 && !files[0].exists());
        save(home.path(), PLENTY, "a", 1);
        assert!(fs::read(&files[0]).unwrap() == sound);
    }
    let read_ahead = open(home.path(), PLENTY).prepare(hint(&[&"a".repeat(250), "ok"], "?", None)).rows();
    assert_eq!(read_ahead, PROMPT - TURN - 4 * CACHE_BLOCK);
}

#[test]
fn other_weights_use_none_of_it_and_replace_it() {
    let home = home();
    let text = "a".repeat(250);
    save(home.path(), PLENTY, "a", 1);
    let before = cache_files(home.path());
    let mut chat = Watched::with(home.path(), PLENTY, |request| request.engine.quant = Quant::Q8);
    assert_eq!(chat.wait_for(&[&text, "ok", "?"]), PROMPT);

    write_model(home.path(), 2);
    chat.run(Job::Load(LoadRequest { model: home.path().join("tiny").display().to_string(), ..Default::default() }));
    assert_eq!(restored(home.path(), "a"), 0);
    save(home.path(), PLENTY, "a", 1);
    assert!(before.iter().all(|file| !file.exists()) && cache_files(home.path()).len() == 4);
}

#[test]
fn the_least_recently_used_go_first_and_from_their_ends() {
    let home = home();
    let home = home.path();
    save(home, PLENTY, "a", 1);
    let blocks = |count: u64| Some(count * cache_files(home)[0].metadata().unwrap().len());
    for (letter, id) in [("b", 2), ("a", 1), ("c", 3)] {
        save(home, blocks(10), letter, id);
    }
    assert_eq!(["a", "b", "c"].map(|letter| restored(home, letter)), [4, 2, 4]);
    save(home, blocks(3), "d", 4);
    assert_eq!((restored(home, "d"), cache_files(home).len()), (3, 3));
    save(home, Some(0), "d", 4);
    assert!(cache_files(home).is_empty());
}

#[test]
fn ask_keeps_a_cache_only_with_its_conversation_and_does_without_one() {
    let home = home();
    let (home, text) = (home.path(), "a".repeat(260));
    let run = |args: &[&str]| stdout(&llamatty(home).args(args).assert().success());
    let ask =
        |args: &[&str]| run(&[&["ask", "--model", "tiny", "--quant", "stored", "-n", "3", "-s", "1"], args].concat());
    ask(&[&text]);
    assert!(cache_files(home).is_empty());
    ask(&["--save", &text]);
    assert_eq!(cache_files(home).len(), 4);
    let name = cache_files(home)[0].file_name().unwrap().to_str().unwrap().to_owned();
    run(&["models", "prune"]);
    assert!(cache_files(home).is_empty());
    ask(&["--resume", &name[..16], "And?"]);
    assert_eq!(cache_files(home).len(), 4);

    // Only a reply that used the file would find the fault.
    cache_files(home).iter().for_each(|file| fs::write(file, "").unwrap());
    ask(&["--resume", &name[..16], "So?"]);
    assert!(cache_files(home).iter().filter(|file| file.metadata().unwrap().len() == 0).count() < 4);
    run(&["history", "remove", &name[..16]]);
    assert!(cache_files(home).is_empty());

    fs::remove_dir(home.join("cache/conversations")).unwrap();
    fs::write(home.join("cache/conversations"), "in the way").unwrap();
    assert_eq!(ask(&["--save", &text]), ask(&[&text]));
}
