//! Where a sequence keeps checkpoints, and which it gives up when they exceed their budget.

use std::collections::BTreeMap;
use std::ops::Range;

/// The most memory that one sequence's checkpoints take, beyond its current state.
pub const BUDGET_BYTES: u64 = 512 << 20;
pub(super) const MOST_CHECKPOINTS: usize = 32;
/// A checkpoint is taken at every multiple of this many tokens.
pub(super) const INTERVAL: usize = 512;
/// The latest turn ends are given up last. This many are three questions and their replies, and the end before them.
const PROTECTED_TURN_ENDS: usize = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reason {
    Interval,
    TurnEnd,
}

/// By position.
#[derive(Default)]
pub struct Checkpoints(BTreeMap<usize, Reason>);

impl Checkpoints {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.0.keys().copied()
    }

    pub fn add_turn_end(&mut self, position: usize) {
        self.0.insert(position, Reason::TurnEnd);
    }

    /// Adds those that fall due while these positions are fed.
    pub fn add_intervals(&mut self, fed: Range<usize>) {
        for position in ((fed.start + 1).next_multiple_of(INTERVAL)..=fed.end).step_by(INTERVAL) {
            self.0.insert(position, Reason::Interval);
        }
    }

    /// Drops those past `length`. If a turn ended there, it now ends at the cut: the next prompt often spells the last
    /// tokens of a reply differently, and a branch is a likely place to come back to.
    pub fn truncate(&mut self, length: usize) {
        if self.0.split_off(&(length + 1)).into_values().any(|reason| reason == Reason::TurnEnd) {
            self.add_turn_end(length);
        }
    }

    /// Gives up checkpoints until the rest fit the budget. `bytes` tells what checkpoints at some positions take.
    pub fn thin(&mut self, length: usize, bytes: impl Fn(&[usize]) -> u64) {
        loop {
            let positions: Vec<_> = self.positions().collect();
            if positions.is_empty() || (positions.len() <= MOST_CHECKPOINTS && bytes(&positions) <= BUDGET_BYTES) {
                return;
            }
            self.0.remove(&self.least_useful(&positions, length));
        }
    }

    /// The one that leaves the shortest gap for its age, so that gaps grow in proportion to their distance from the end.
    fn least_useful(&self, positions: &[usize], length: usize) -> usize {
        let turn_ends = self.0.iter().rev().filter(|&(_, &reason)| reason == Reason::TurnEnd);
        let protected: Vec<_> = turn_ends.take(PROTECTED_TURN_ENDS).map(|(&position, _)| position).collect();
        let bounds = [&[0], positions, &[length]].concat();
        let gap_for_age = |around: &[usize]| (around[2] - around[0]) as f64 / (length - around[1] + 1) as f64;
        let candidates = bounds.windows(3).filter(|around| !protected.contains(&around[1]));
        candidates.min_by(|a, b| gap_for_age(a).total_cmp(&gap_for_age(b))).map_or(positions[0], |around| around[1])
    }
}
