//! The memory and the resume points of a sequence. Its pages are reserved as for real passes, but never touched.

use serde_json::json;

use super::checkpoints::{BUDGET_BYTES, INTERVAL, MOST_CHECKPOINTS};
use super::*;
use crate::compute::Demand;
use crate::compute::cpu::{Cpu, Isa, KvCache};

const BATCH: usize = 256;

struct Rig {
    cpu: Cpu,
    state: SequenceState<KvCache>,
}

impl Rig {
    /// Five of its 34 layers are global, and the others have a window of 1,024.
    fn gemma_3_4b() -> Self {
        Self::new(json!({"model_type": "gemma3_text", "num_hidden_layers": 34, "sliding_window": 1024}))
    }

    fn new(config: serde_json::Value) -> Self {
        let mut cpu = Cpu::new(Isa::available()[0], Some(1));
        let state = SequenceState::new(&Spec::from_config(&config.to_string()).unwrap(), &mut cpu);
        Self { cpu, state }
    }

    fn pass(&mut self, rows: usize) {
        let length = self.state.length() + rows;
        self.state.trim();
        self.cpu
            .reserve(Demand { groups: self.state.demand_to_feed(length).into(), rows: 0, buffer_bytes: 0 })
            .unwrap();
        self.state.advance(length);
    }

    /// Returns the position at which the turn ends.
    fn turn(&mut self, tokens: usize) -> usize {
        for start in (0..tokens).step_by(BATCH) {
            self.pass(BATCH.min(tokens - start));
        }
        self.state.checkpoint();
        self.state.length()
    }

    fn bytes(&self, part: Part) -> u64 {
        let layers = self.state.layers.iter().filter(|layer| layer.part() == part);
        layers.map(|layer| layer.kv_cache().bytes() as u64).sum()
    }
}

#[test]
fn gemma_3_4b_holds_a_third_of_a_gigabyte_at_8192_tokens() {
    // Four heads, each with 256 keys and 256 values of two bytes, and two scales.
    const POSITION: u64 = 4 * (2 * 256 * 2 + 8);
    let mut rig = Rig::gemma_3_4b();
    rig.turn(8191);
    rig.pass(1);
    let with_checkpoints = rig.bytes(Part::Local);
    assert!(rig.state.drop_checkpoints());
    rig.pass(0);
    assert_eq!(rig.bytes(Part::Global), 5 * 8192 * POSITION);
    assert_eq!(rig.bytes(Part::Local), 29 * (1024 + 256) * POSITION);
    assert_eq!((rig.bytes(Part::Global) + rig.bytes(Part::Local)) / 10_000_000, 32);
    assert!(with_checkpoints - rig.bytes(Part::Local) <= BUDGET_BYTES);
}

#[test]
fn checkpoints_keep_to_their_budget_and_the_last_turns_need_no_replay() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rig = Rig::gemma_3_4b();
    let ring = rig.state.ring.unwrap();
    let mut ends = Vec::new();
    while rig.state.length() < 16_000 {
        ends.push(rig.turn(random.usize(1..200)));
        ends.push(rig.turn(random.usize(1..1100)));
        let whole_pages = rig.state.length().next_multiple_of(CACHE_PAGE);
        assert!(rig.bytes(Part::Local) <= ring.most_bytes(whole_pages, BATCH));
        for &end in ends.iter().rev().take(7) {
            assert_eq!(rig.state.resume_point(end - 1), end - 1, "{ends:?}");
        }
    }
}

#[test]
fn checkpoints_thin_out_with_age() {
    let mut rig = Rig::new(json!({"model_type": "gemma3_text", "num_hidden_layers": 2, "sliding_window": 16}));
    let length = rig.turn(100_000);
    rig.pass(0);
    assert_eq!(rig.state.checkpoints.positions().count(), MOST_CHECKPOINTS);
    for position in (0..length).step_by(97) {
        let replayed = position - rig.state.resume_point(position);
        assert!(replayed <= INTERVAL + (length - position) / 2, "{replayed} tokens for {position}");
    }
}

#[test]
fn drafts_are_taken_back_without_a_replay_even_with_no_checkpoints() {
    let mut random = fastrand::Rng::with_seed(2);
    for window in [1, 2, 64, 65, 300] {
        let mut rig = Rig::new(json!({"model_type": "gemma3_text", "num_hidden_layers": 1, "sliding_window": window}));
        while rig.state.length() < 2000 {
            // A drafter makes a pass for each draft.
            let start = rig.state.length();
            for _ in 0..16 {
                rig.state.drop_checkpoints();
                rig.pass(1);
            }
            let kept = start + random.usize(1..=16);
            assert_eq!(rig.state.rewind(kept), kept, "a window of {window}");
        }
        assert_eq!(rig.state.rewind(1000), 0);
    }
}
