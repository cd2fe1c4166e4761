//! Replies that compete for passes and for memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use llamatty::generate::{Finish, GenerateError, Generator, Request, Sampling, Scheduler, SlotId, Step};
use llamatty::limits::{Limit, OutOfMemory};
use llamatty::model::{Engine, EngineInfo, PassError, Row, SequenceId};
use llamatty::task::Cancel;
use llamatty::text::TokenId;

use crate::support::vocabularies::tiny_chat_tokenizer;

const BATCH: usize = 256;
const VOCABULARY: usize = 100;

type Outcome = Result<Finish, GenerateError>;
/// The positions that each sequence holds.
type Lengths = Arc<Mutex<HashMap<SequenceId, usize>>>;

/// Says one token over and over, and has memory for only so many positions in all.
struct Cramped {
    info: EngineInfo,
    capacity: usize,
    lengths: Lengths,
    logits: Vec<f32>,
}

fn cramped(capacity: usize, cache_bytes_per_position: u64) -> (Generator, Lengths) {
    let info = EngineInfo {
        vocabulary: VOCABULARY,
        context: 8192,
        context_limit: 8192,
        batch: BATCH,
        weights: "f32".into(),
        device: "cpu",
        device_detail: String::new(),
        weight_bytes: 1,
        cache_bytes_per_position,
        ring: None,
    };
    let lengths = Lengths::default();
    (Generator::new(Box::new(Cramped { info, capacity, lengths: lengths.clone(), logits: Vec::new() })), lengths)
}

impl Engine for Cramped {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn forward(&mut self, rows: &[Row], _: &Cancel) -> Result<&[f32], PassError> {
        let mut lengths = self.lengths.lock().unwrap();
        let mut grown = lengths.clone();
        grown.extend(rows.iter().map(|row| (row.sequence, row.position + 1)));
        if grown.values().sum::<usize>() > self.capacity {
            return Err(PassError::Memory { tokens: 0, cause: OutOfMemory(Limit::Machine) });
        }
        *lengths = grown;
        let mut logits = vec![0.0; VOCABULARY];
        logits[VOCABULARY - 1] = 100.0;
        self.logits = logits.repeat(rows.iter().filter(|row| row.needs_logits).count());
        Ok(&self.logits)
    }

    fn rewind(&mut self, _: SequenceId, position: usize) -> usize {
        position
    }

    fn release(&mut self, sequence: SequenceId) {
        self.lengths.lock().unwrap().remove(&sequence);
    }
}

/// Joins with a prompt of `length` times `token`.
fn join(scheduler: &mut Scheduler, token: TokenId, length: usize, max_tokens: usize) -> SlotId {
    let prompt = &vec![token; length];
    let request = Request {
        prompt,
        assistant_prefix: &[],
        picked: None,
        seed: 0,
        max_tokens,
        stop: &[],
        is_raw: true,
        logit_bias: &[],
    };
    scheduler.admit(request).unwrap().0
}

/// Who drew a token in one step, and who ended.
fn step(scheduler: &mut Scheduler) -> (Vec<SlotId>, Vec<(SlotId, Outcome)>) {
    let mut drew = Vec::new();
    let ended = scheduler.step(&Cancel::default(), &mut |_| Sampling::default(), &mut |slot, step| {
        if let Step::Token(_) = step {
            drew.push(slot);
        }
    });
    (drew, ended)
}

fn finish(scheduler: &mut Scheduler) -> HashMap<SlotId, Outcome> {
    let mut outcomes = HashMap::new();
    while !scheduler.is_empty() {
        outcomes.extend(step(scheduler).1);
    }
    outcomes
}

#[test]
fn a_short_prompt_behind_long_ones_is_answered_in_the_next_pass() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let (mut generator, _) = cramped(usize::MAX, 1);
    let mut scheduler = Scheduler::new(&mut generator, &chat_tokenizer, 4);
    join(&mut scheduler, 3, 7000, 1);
    join(&mut scheduler, 4, 3000, 1);
    step(&mut scheduler);
    let short = join(&mut scheduler, 5, 150, 100);
    assert_eq!(step(&mut scheduler).0, [short]);

    // Passes are shorter while that one decodes.
    let another = join(&mut scheduler, 6, 40, 1);
    assert_eq!(step(&mut scheduler).0, [short, another]);
}

#[test]
fn short_prompts_without_end_do_not_starve_long_ones() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let (mut generator, _) = cramped(usize::MAX, 1);
    let mut scheduler = Scheduler::new(&mut generator, &chat_tokenizer, 8);
    let mut waiting = vec![join(&mut scheduler, 3, 7000, 1), join(&mut scheduler, 4, 5000, 1)];
    let mut tokens = (5..90).cycle();
    // They have a quarter of each pass between them.
    for _ in 0..=(7000_usize + 5000).div_ceil(BATCH / 4) {
        while scheduler.has_room() {
            join(&mut scheduler, tokens.next().unwrap(), 300, 1);
        }
        let (drew, _) = step(&mut scheduler);
        waiting.retain(|slot| !drew.contains(slot));
    }
    assert!(waiting.is_empty());
}

#[test]
fn the_oldest_idle_caches_make_way() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let (mut generator, lengths) = cramped(10_000, 1);
    let mut scheduler = Scheduler::new(&mut generator, &chat_tokenizer, 8);
    let mut slots = Vec::new();
    for token in 3..8 {
        slots.push(join(&mut scheduler, token, 3000, 1));
        assert!(finish(&mut scheduler).values().all(Result::is_ok));
    }
    let lengths = lengths.lock().unwrap();
    assert!(lengths.len() == 3 && slots[2..].iter().all(|slot| lengths[slot] == 3000), "{lengths:?}");
}

#[test]
fn a_prompt_that_does_not_fit_fails_alone_and_frees_its_cache() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let (mut generator, lengths) = cramped(2000, 1);
    let mut scheduler = Scheduler::new(&mut generator, &chat_tokenizer, 8);
    let running = join(&mut scheduler, 3, 10, 200);
    step(&mut scheduler);
    let [large, small] = [join(&mut scheduler, 4, 3000, 1), join(&mut scheduler, 5, 500, 50)];
    let outcomes = finish(&mut scheduler);
    assert!(outcomes[&running].is_ok() && outcomes[&small].is_ok());
    assert!(outcomes[&large].as_ref().unwrap_err().to_string().contains("out of memory at 3000 tokens"));
    assert!(!lengths.lock().unwrap().contains_key(&large));
}

/// Where the kernel kills instead, no pass is ever refused.
#[test]
fn idle_caches_that_outweigh_the_free_memory_are_evicted_unasked() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let (mut generator, lengths) = cramped(usize::MAX, 1 << 50);
    let mut scheduler = Scheduler::new(&mut generator, &chat_tokenizer, 8);
    for token in 3..8 {
        let latest = join(&mut scheduler, token, 10, 1);
        finish(&mut scheduler);
        assert!(lengths.lock().unwrap().keys().eq([&latest]));
    }
}
