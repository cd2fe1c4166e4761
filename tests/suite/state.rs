//! A model with sliding windows gives the logits of a fresh sequence, however its state came about.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use llamatty::chat::Id;
use llamatty::generate::{DiskCache, Generator, Request, Sampling, Scheduler, Step, Token};
use llamatty::model::{
    CACHE_BLOCK, Device, Engine, EngineInfo, EngineOptions, Part, PassError, Quant, Row, SequenceId, Source,
};
use llamatty::task::Cancel;
use llamatty::text::TokenId;
use safetensors::Dtype;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::models::{Shape, TinyModel};
use crate::support::vocabularies::{tiny_chat_tokenizer, write_tokenizer_json};

const WINDOW: usize = 70;
/// The ring has two pages of 256 positions.
const LENGTH: usize = 3328;

/// The second layer is global, so a wrong bit in any row of the first shows in all later logits.
fn write_model() -> TempDir {
    let folder = tempdir().unwrap();
    let vocabulary = write_tokenizer_json(folder.path());
    let shape = Shape { dim: 8, hidden: 8, heads: 1, kv_heads: 1, context: 4096, ..Shape::tiny(vocabulary) };
    TinyModel::random(shape, 1).write_folder(folder.path(), Dtype::F32, 1);
    let path = folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["model_type"] = json!("mistral");
    config["sliding_window"] = json!(WINDOW);
    config["layer_types"] = json!(["sliding_attention", "full_attention"]);
    fs::write(path, config.to_string()).unwrap();
    folder
}

/// On the CPU, since only that has rings.
fn load(folder: &Path, quant: Quant) -> Box<dyn Engine> {
    let options = EngineOptions { quant, device: Device::Cpu, threads: Some(1), ..EngineOptions::default() };
    let engine = Source::Folder(folder.into()).load(&options, &Cancel::default(), &mut |_| {}).unwrap();
    assert_eq!(engine.info().ring.unwrap().window, WINDOW);
    engine
}

/// Few different tokens, so that drafts are often found and sometimes right.
fn text(random: &mut Rng, length: usize) -> Vec<TokenId> {
    (0..length).map(|_| random.u32(10..13)).collect()
}

/// Counts the rows that it is fed, and claims to be so large that drafts pay.
struct Counted {
    engine: Box<dyn Engine>,
    info: EngineInfo,
    rows: Arc<Mutex<usize>>,
}

impl Engine for Counted {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        *self.rows.lock().unwrap() += rows.len();
        self.engine.forward(rows, cancel)
    }

    fn rewind(&mut self, sequence: SequenceId, position: usize) -> usize {
        self.engine.rewind(sequence, position)
    }

    fn resume_point(&self, sequence: SequenceId, position: usize) -> usize {
        self.engine.resume_point(sequence, position)
    }

    fn checkpoint(&mut self, sequence: SequenceId) {
        self.engine.checkpoint(sequence);
    }

    fn release(&mut self, sequence: SequenceId) {
        self.engine.release(sequence);
    }

    fn fingerprint(&self) -> Option<&str> {
        self.engine.fingerprint()
    }

    fn save(&mut self, sequence: SequenceId, block: usize, part: Part) -> Option<Vec<u8>> {
        self.engine.save(sequence, block, part)
    }

    fn restore(&mut self, sequence: SequenceId, block: usize, part: Part, bytes: &[u8]) -> bool {
        self.engine.restore(sequence, block, part, bytes)
    }

    fn copy_last_block(&mut self, from: SequenceId, to: SequenceId, length: usize) -> bool {
        self.engine.copy_last_block(from, to, length)
    }
}

struct Chat {
    generator: Generator,
    rows: Arc<Mutex<usize>>,
    drafted: usize,
    accepted: usize,
}

impl Chat {
    fn open(folder: &Path) -> Self {
        let engine = load(folder, Quant::Stored);
        let info = EngineInfo { weight_bytes: 1 << 50, ..engine.info().clone() };
        let rows = Arc::<Mutex<usize>>::default();
        let generator = Generator::new(Box::new(Counted { engine, info, rows: rows.clone() }));
        Self { generator, rows, drafted: 0, accepted: 0 }
    }

    /// The rows that were fed since the last call.
    fn rows(&self) -> usize {
        std::mem::take(&mut self.rows.lock().unwrap())
    }

    /// Replies to all `prompts` at once. Tokens hold their logprobs, so comparing them compares logits.
    fn replies(&mut self, prompts: &[&[TokenId]], max_tokens: usize) -> Vec<Vec<Token>> {
        let chat_tokenizer = tiny_chat_tokenizer(None);
        let mut scheduler = Scheduler::new(&mut self.generator, &chat_tokenizer, prompts.len());
        let logit_bias = &[(10, 24.0), (11, 20.0), (12, 20.0)];
        let request = |prompt| Request { prompt, max_tokens, logit_bias, is_raw: true, ..Request::default() };
        let slots: Vec<_> = prompts.iter().map(|prompt| scheduler.admit(request(prompt)).unwrap().0).collect();
        let mut tokens: HashMap<_, Vec<_>> = HashMap::new();
        while !scheduler.is_empty() {
            let mut report = |slot, step| match step {
                Step::Token(token) => tokens.entry(slot).or_default().push(token),
                Step::Pass(pass) => {
                    self.drafted += pass.drafted;
                    self.accepted += pass.accepted;
                }
                _ => {}
            };
            for (_, outcome) in scheduler.step(&Cancel::default(), &mut |_| Sampling::default(), &mut report) {
                outcome.unwrap();
            }
        }
        slots.iter().map(|slot| tokens.remove(slot).unwrap()).collect()
    }

    fn reply(&mut self, prompt: &[TokenId], max_tokens: usize) -> Vec<Token> {
        self.replies(&[prompt], max_tokens).remove(0)
    }

    fn logits(&mut self, ids: &[TokenId]) -> Vec<f32> {
        self.generator.prefix_cache().read(ids, 1, &Cancel::default()).unwrap().to_vec()
    }
}

/// The logits after each of these `lengths` of a text, which are in ascending order, from a fresh sequence.
fn fresh_logits(folder: &Path, quant: Quant, ids: &[TokenId], lengths: &[usize]) -> Vec<Vec<f32>> {
    let mut rows = Row::run(0, 0, ids, 0);
    for length in lengths {
        rows[length - 1].needs_logits = true;
    }
    let mut engine = load(folder, quant);
    let vocabulary = engine.info().vocabulary;
    engine.forward(&rows, &Cancel::default()).unwrap().chunks(vocabulary).map(Vec::from).collect()
}

#[test]
fn rewinds_drafts_and_cancelled_passes_change_no_bit() {
    let folder = write_model();
    let go = Cancel::default();
    let stopped = Cancel::default();
    stopped.cancel();
    let mut replays = 0;
    for (seed, quant) in [(1, Quant::Stored), (2, Quant::Q8), (3, Quant::Q8)] {
        let random = &mut Rng::with_seed(seed);
        let ids = text(random, LENGTH);
        let lengths = Vec::from_iter((1..=LENGTH).step_by(37));
        let expected = fresh_logits(folder.path(), quant, &ids, &lengths);
        let mut engine = load(folder.path(), quant);
        let mut index = 0_usize;
        while index < lengths.len() {
            let length = lengths[index];
            let foreseen = engine.resume_point(0, length - 1);
            let held = engine.resume_point(0, usize::MAX);
            let reached = engine.rewind(0, length - 1);
            assert_eq!(reached, foreseen);
            replays += usize::from(reached < held.min(length - 1));
            let found = engine.forward(&Row::run(0, reached, &ids[reached..length], 1), &go).unwrap();
            assert!(found == expected[index], "{quant:?} at {length}");

            // Tokens of another branch leave their keys in the ring.
            let count = if random.u8(..6) == 0 { random.usize(200..500) } else { random.usize(1..16) };
            let other = Row::run(0, length, &vec![99; count], 0);
            let cancel = if random.u8(..4) == 0 { &stopped } else { &go };
            assert_eq!(engine.forward(&other, cancel).is_ok(), cancel.check().is_ok());
            if count < 16 {
                assert_eq!(engine.rewind(0, length), length, "drafts need no replay");
            } else {
                let _ = engine.rewind(0, length);
            }
            if random.u8(..20) == 0 {
                engine.checkpoint(0);
            }
            index = if random.u8(..6) == 0 {
                index.saturating_sub(random.usize(..40))
            } else {
                index + random.usize(1..10)
            };
        }
    }
    assert!(replays > 3, "only {replays} rewinds fell short");
}

#[test]
fn retries_edits_forks_and_read_ahead_give_the_replies_of_a_cold_start() {
    let folder = write_model();
    let random = &mut Rng::with_seed(3);
    let mut chat = Chat::open(folder.path());
    chat.generator.draft_by_lookup();
    // It is only ever fed more, so it never rewinds.
    let mut plain = Chat::open(folder.path());
    let mut ids = Vec::new();
    let mut turns = Vec::new();
    while ids.len() < LENGTH {
        let start = ids.len();
        let length = random.usize(100..600);
        ids.extend(text(random, length));
        let abandoned = [&ids[..start + 50], &[99; 30]].concat();
        for typed in [&abandoned[..], &ids[..ids.len() - 9]] {
            chat.generator.read_ahead(typed, &Cancel::default()).unwrap();
        }
        chat.rows();
        chat.drafted = 0;
        let reply = chat.reply(&ids, 40);
        assert_eq!(reply, plain.reply(&ids, 40));
        assert!(chat.rows() <= 9 + 40 + chat.drafted, "nothing is replayed");
        let prompt_length = ids.len();
        ids.extend(reply.iter().map(|token| token.id));
        turns.push((start, prompt_length, reply));
    }
    assert!(chat.accepted > 0);

    for (start, prompt_length, reply) in turns.iter().rev().take(3) {
        chat.rows();
        assert_eq!(chat.reply(&ids[..*prompt_length], 1), reply[..1]);
        assert_eq!(chat.rows(), 1, "a retry replays nothing");
        chat.reply(&[&ids[..*start], &[99; 5]].concat(), 1);
        assert_eq!(chat.rows(), 5, "nor does an edit");
    }

    let mut forks = Vec::from_iter((0..8).map(|_| random.usize(1..ids.len())));
    forks.sort_unstable();
    let expected = fresh_logits(folder.path(), Quant::Stored, &ids, &forks);
    for (&fork, expected) in forks.iter().zip(expected).rev() {
        assert!(plain.logits(&ids[..fork]) == expected, "at {fork}");
    }
}

#[test]
fn a_prefix_is_copied_between_sequences_with_its_window() {
    let folder = write_model();
    let random = &mut Rng::with_seed(4);
    let ids = text(random, 1300);
    let other = [&ids[..1100], &[99; 20]].concat();
    let mut alone = Chat::open(folder.path());
    let expected = [&ids, &other].map(|prompt| alone.reply(prompt, 4));

    let mut chat = Chat::open(folder.path());
    let found = chat.replies(&[&ids, &ids, &other], 4);
    assert_eq!(found, [0, 0, 1].map(|index| expected[index].clone()));
    assert!(chat.rows() < ids.len() + 4 * CACHE_BLOCK);

    // The later choices of a request copy a last block that is not whole.
    let mut chat = Chat::open(folder.path());
    chat.reply(&ids, 1);
    chat.rows();
    assert_eq!(chat.replies(&[&ids, &ids], 4), [0, 0].map(|index| expected[index].clone()));
    assert_eq!(chat.rows(), 2 * 4);
}

#[test]
fn a_saved_cache_resumes_at_any_turn_and_survives_missing_windows() {
    let folder = write_model();
    let caches = tempdir().unwrap();
    let go = Cancel::default();
    let ids = text(&mut Rng::with_seed(5), 1700);
    let ends = [300, 1024, 1100, 1700];
    let expected = fresh_logits(folder.path(), Quant::Stored, &ids, &ends);
    let mut disk = DiskCache::new(caches.path().into(), u64::MAX);
    let mut chat = Chat::open(folder.path());
    for end in ends {
        chat.logits(&ids[..end]);
        disk.save(Id(1), chat.generator.prefix_cache(), &ids[..end], &go);
    }

    // It opens at the last turn, and then goes back past what it restored.
    let mut reopened = Chat::open(folder.path());
    for (&end, expected) in ends.iter().zip(&expected).rev() {
        disk.restore(reopened.generator.prefix_cache(), &ids[..end], &go);
        assert!(reopened.logits(&ids[..end]) == *expected, "at {end}");
        assert!(reopened.rows() <= CACHE_BLOCK, "at {end}");
    }

    let paths = fs::read_dir(caches.path()).unwrap().map(|file| file.unwrap().path());
    let windows: Vec<_> = paths.filter(|path| path.to_string_lossy().ends_with("-local")).collect();
    assert_eq!(windows.len(), 7, "two blocks for each turn, of which two turns share one");
    for path in windows {
        fs::write(path, "damaged").unwrap();
    }
    let mut reopened = Chat::open(folder.path());
    disk.restore(reopened.generator.prefix_cache(), &ids[..300], &go);
    assert!(reopened.logits(&ids[..300]) == expected[0]);
    assert_eq!(reopened.rows(), 300);
}

#[test]
fn a_sequence_without_its_window_is_not_fed() {
    let folder = write_model();
    let go = Cancel::default();
    let mut engine = load(folder.path(), Quant::Stored);
    engine.forward(&Row::run(0, 0, &[7; CACHE_BLOCK], 0), &go).unwrap();
    let [global, local] = Part::ALL.map(|part| engine.save(0, 0, part).unwrap());
    assert!(!engine.restore(1, 0, Part::Local, &local));
    assert!(engine.restore(1, 0, Part::Global, &global));
    assert!(matches!(engine.forward(&Row::run(1, CACHE_BLOCK, &[7], 1), &go), Err(PassError::Incomplete)));
    assert_eq!(engine.rewind(1, CACHE_BLOCK), 0);
}
