//! Shares the prompt tokens of one pass among the replies that are still in prefill.
//!
//! The prompt with the least left goes first, so a short request does not wait for a long one. The oldest always gets
//! a share, and every prompt becomes the oldest in time, so none starves.

use crate::model::CACHE_BLOCK;
use crate::text::TokenId;

/// The prompt tokens that a pass takes while others wait on it for their next token.
const BUDGET_BESIDE_DECODING: usize = 64;
/// The oldest prompt gets at least a pass's prompt tokens divided by this.
const OLDEST_SHARE: usize = 4;

#[derive(Debug, Clone, Copy)]
pub(super) struct Prefill<'a> {
    pub prompt: &'a [TokenId],
    /// How many of its tokens are in the KV cache. At least one is not.
    pub done: usize,
}

impl Prefill<'_> {
    fn left(&self) -> usize {
        self.prompt.len() - self.done
    }

    /// Whether `other` is about to read the block that this one needs next, which can then be copied.
    fn follows(&self, other: &Self) -> bool {
        let end = (self.done / CACHE_BLOCK + 1) * CACHE_BLOCK;
        let is_alike = self.prompt.get(..end).is_some_and(|start| other.prompt.starts_with(start));
        is_alike && other.done < end
    }
}

/// For each of the `prefills`, which are in order of arrival, how many tokens are done after the next pass.
pub(super) fn schedule(prefills: &[Prefill], batch: usize, is_anyone_decoding: bool) -> Vec<usize> {
    let mut ends: Vec<_> = prefills.iter().map(|prefill| prefill.done).collect();
    let mut order: Vec<_> = (0..prefills.len()).collect();
    order.sort_by_key(|&index| prefills[index].left());
    let Some(&shortest) = order.first() else { return ends };

    let mut budget = if is_anyone_decoding { batch.min(BUDGET_BESIDE_DECODING) } else { batch }.max(1);
    if !prefills[0].follows(&prefills[shortest]) {
        let share = budget.div_ceil(OLDEST_SHARE).min(prefills[0].left());
        ends[0] += share;
        budget -= share;
    }
    for index in order {
        let share = budget.min(prefills[index].prompt.len() - ends[index]);
        ends[index] += share;
        budget -= share;
    }
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prompts_that_start_alike_are_not_read_twice() {
        let long = [7; 1000];
        let prefills = [Prefill { prompt: &long, done: 128 }, Prefill { prompt: &long[..900], done: 128 }];
        assert_eq!(schedule(&prefills, 256, false), [128, 384]);
    }

    #[test]
    fn whatever_the_mix_a_pass_is_full_and_serves_the_oldest_and_the_shortest() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..500 {
            let prompts: Vec<_> = (0..random.u32(1..9)).map(|id| vec![id; random.usize(1..700)]).collect();
            let prefills: Vec<_> =
                prompts.iter().map(|prompt| Prefill { prompt, done: random.usize(..prompt.len()) }).collect();
            let is_anyone_decoding = random.bool();
            let budget = if is_anyone_decoding { 64 } else { 256 };

            let ends = schedule(&prefills, 256, is_anyone_decoding);
            let shares: Vec<_> = ends.iter().zip(&prefills).map(|(end, prefill)| end - prefill.done).collect();
            let left: Vec<_> = prefills.iter().map(Prefill::left).collect();
            let shortest = (0..left.len()).min_by_key(|&index| left[index]).unwrap();
            assert!(shares.iter().zip(&left).all(|(share, left)| share <= left));
            assert_eq!(shares.iter().sum::<usize>(), left.iter().sum::<usize>().min(budget));
            assert!(shares[0] >= left[0].min(budget / 4));
            assert!(shares[shortest] >= left[shortest].min(budget / 4 * 3));
        }
    }
}
