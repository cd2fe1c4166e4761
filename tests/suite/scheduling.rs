//! Replies that compete for passes and for memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use llamatty::generate::{Crowd, Finish, GenerateError, Generator, Place, Request, Sampling, Step};
use llamatty::limits::{Limit, OutOfMemory};
use llamatty::model::{Engine, EngineInfo, PassError, Row, SequenceId};
use llamatty::task::Cancel;
use llamatty::text::TokenId;

use crate::support::vocabularies::tiny_language;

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

    fn release(&mut self, sequence: SequenceId) {
        self.lengths.lock().unwrap().remove(&sequence);
    }
}

/// Joins with a prompt of `length` times `token`.
fn join(crowd: &mut Crowd, token: TokenId, length: usize, max_tokens: usize) -> Place {
    let prompt = &vec![token; length];
    let request =
        Request { prompt, opening: &[], picked: None, seed: 0, max_tokens, stop: &[], is_raw: true, logit_bias: &[] };
    crowd.join(request).unwrap().0
}

/// Who drew a token in one step, and who ended.
fn step(crowd: &mut Crowd) -> (Vec<Place>, Vec<(Place, Outcome)>) {
    let mut drew = Vec::new();
    let ended = crowd.step(&Cancel::default(), &mut |_| Sampling::default(), &mut |place, step| {
        if let Step::Token(_) = step {
            drew.push(place);
        }
    });
    (drew, ended)
}

fn finish(crowd: &mut Crowd) -> HashMap<Place, Outcome> {
    let mut outcomes = HashMap::new();
    while !crowd.is_empty() {
        outcomes.extend(step(crowd).1);
    }
    outcomes
}

#[test]
fn a_short_prompt_behind_long_ones_is_answered_in_the_next_pass() {
    let language = tiny_language(None);
    let (mut generator, _) = cramped(usize::MAX, 1);
    let mut crowd = Crowd::new(&mut generator, &language, 4);
    join(&mut crowd, 3, 7000, 1);
    join(&mut crowd, 4, 3000, 1);
    step(&mut crowd);
    let short = join(&mut crowd, 5, 150, 100);
    assert_eq!(step(&mut crowd).0, [short]);

    // Passes are shorter while that one decodes.
    let another = join(&mut crowd, 6, 40, 1);
    assert_eq!(step(&mut crowd).0, [short, another]);
}

#[test]
fn short_prompts_without_end_do_not_starve_long_ones() {
    let language = tiny_language(None);
    let (mut generator, _) = cramped(usize::MAX, 1);
    let mut crowd = Crowd::new(&mut generator, &language, 8);
    let mut waiting = vec![join(&mut crowd, 3, 7000, 1), join(&mut crowd, 4, 5000, 1)];
    let mut tokens = (5..90).cycle();
    // They have a quarter of each pass between them.
    for _ in 0..=(7000_usize + 5000).div_ceil(BATCH / 4) {
        while crowd.has_room() {
            join(&mut crowd, tokens.next().unwrap(), 300, 1);
        }
        let (drew, _) = step(&mut crowd);
        waiting.retain(|place| !drew.contains(place));
    }
    assert!(waiting.is_empty());
}

#[test]
fn the_oldest_idle_caches_make_way() {
    let language = tiny_language(None);
    let (mut generator, lengths) = cramped(10_000, 1);
    let mut crowd = Crowd::new(&mut generator, &language, 8);
    let mut places = Vec::new();
    for token in 3..8 {
        places.push(join(&mut crowd, token, 3000, 1));
        assert!(finish(&mut crowd).values().all(Result::is_ok));
    }
    let lengths = lengths.lock().unwrap();
    assert!(lengths.len() == 3 && places[2..].iter().all(|place| lengths[place] == 3000), "{lengths:?}");
}

#[test]
fn a_prompt_that_does_not_fit_fails_alone_and_frees_its_cache() {
    let language = tiny_language(None);
    let (mut generator, lengths) = cramped(2000, 1);
    let mut crowd = Crowd::new(&mut generator, &language, 8);
    let running = join(&mut crowd, 3, 10, 200);
    step(&mut crowd);
    let [large, small] = [join(&mut crowd, 4, 3000, 1), join(&mut crowd, 5, 500, 50)];
    let outcomes = finish(&mut crowd);
    assert!(outcomes[&running].is_ok() && outcomes[&small].is_ok());
    assert!(outcomes[&large].as_ref().unwrap_err().to_string().contains("out of memory at 3000 tokens"));
    assert!(!lengths.lock().unwrap().contains_key(&large));
}

/// Where the kernel kills instead, no pass is ever refused.
#[test]
fn idle_caches_that_outweigh_the_free_memory_are_evicted_unasked() {
    let language = tiny_language(None);
    let (mut generator, lengths) = cramped(usize::MAX, 1 << 50);
    let mut crowd = Crowd::new(&mut generator, &language, 8);
    for token in 3..8 {
        let latest = join(&mut crowd, token, 10, 1);
        finish(&mut crowd);
        assert!(lengths.lock().unwrap().keys().eq([&latest]));
    }
}
