//! Samples a token with the Gumbel-max trick: add Gumbel noise to each logprob, and take the
//! largest. See Maddison, Tarlow and Minka, "A* Sampling" (arXiv:1411.0030).
//!
//! The noise is a hash of the seed, the position in the reply and the token's id, so the sampler
//! keeps no state between draws. A reply can therefore resume from any token. And in speculative
//! decoding, a draft model that gets the same noise can propose tokens without changing which ones
//! are sampled.

use std::cmp::Ordering;

use super::histogram::{Histogram, weight, within};
use super::{History, Penalizer, Sampling, TokenLogprob, TopLogprobs};
use crate::text::TokenId;

/// How many top logprobs are reported with each token.
const TOP_LOGPROBS: usize = 10;
/// How many bins of the histogram make one bin of [`TopLogprobs::rest`].
const BINS_PER_GROUP: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "the model's output is not a number, so its weights are damaged or overflow; try --quant stored, or download it again"
)]
pub struct BrokenLogits;

#[derive(Debug, Clone, Copy)]
struct Candidate {
    id: TokenId,
    /// How far its logit lies below the best one.
    depth: f32,
    /// Its probability at the temperature, relative to the best one's.
    weight: f32,
}

pub struct Sampler {
    seed: u64,
    penalizer: Penalizer,
    candidates: Vec<Candidate>,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self { seed, penalizer: Penalizer::default(), candidates: Vec::new() }
    }

    /// Samples token number `index` of a reply. `history` holds the prompt and then the reply's
    /// first `index` tokens. The returned logprobs have no text yet.
    pub fn draw(
        &mut self,
        logits: &[f32],
        sampling: &Sampling,
        history: &[TokenId],
        index: usize,
    ) -> Result<(TokenId, TopLogprobs), BrokenLogits> {
        self.draw_unless(None, logits, sampling, History { ids: history, reply_length: index, logit_bias: &[] })
    }

    /// As [`Self::draw`], but a `picked` token, which must have a logit, takes the place of the drawn one.
    pub(in crate::generate) fn draw_unless(
        &mut self,
        picked: Option<TokenId>,
        logits: &[f32],
        sampling: &Sampling,
        history: History,
    ) -> Result<(TokenId, TopLogprobs), BrokenLogits> {
        let logits = self.penalizer.apply(logits, sampling, history);
        let histogram = Histogram::of(logits)?;
        let top_k = sampling.max_candidates();
        let inverse_temperature = sampling.inverse_temperature();

        // Only tokens near the best one can matter, and the histogram says how near.
        let has_top_k = top_k < logits.len();
        let top_p = f64::from(sampling.top_p);
        let bounds = (!has_top_k && top_p < 1.0).then(|| histogram.total_bounds(inverse_temperature));
        let max_depth = match bounds {
            Some((least, _)) => histogram.depth_of_tail(least * (1.0 - top_p), inverse_temperature),
            None if has_top_k => histogram.depth_of_best(top_k),
            // The margin covers rounding; min-p itself comes later.
            None => (0.01 - sampling.min_p.ln()) * sampling.temperature,
        };
        let top_depth = histogram.depth_of_best(TOP_LOGPROBS);
        let candidates = &mut self.candidates;
        candidates.clear();
        within(logits, histogram.best, max_depth.max(top_depth), |id, depth| {
            candidates.push(Candidate { id: id as TokenId, depth, weight: weight(depth, inverse_temperature) });
        });
        let mut top: Vec<_> = candidates.iter().filter(|candidate| candidate.depth <= top_depth).copied().collect();
        top.sort_unstable_by(by_rank);
        top.truncate(TOP_LOGPROBS);

        let candidates = best(candidates, top_k);
        let noise = Noise::new(self.seed, history.reply_length);
        let draw = |candidates: &mut [Candidate], total: f64| {
            let survivors = if top_p < 1.0 { nucleus(candidates, top_p * total) } else { candidates };
            gumbel_max(survivors.iter().filter(|candidate| candidate.weight >= sampling.min_p), noise).unwrap_or(top[0])
        };
        let (least, most) = bounds.unwrap_or_else(|| {
            let total = mass(&*candidates);
            (total, total)
        });
        // The total probability is only known within bounds, so sample from the widest possible
        // nucleus. The exact total is needed only if the winner is so near the edge that the true
        // nucleus may exclude it.
        let mut drawn = draw(candidates, most);
        if least < most && mass(candidates.iter().filter(|other| by_rank(other, &drawn).is_lt())) >= top_p * least {
            drawn = draw(candidates, histogram.total(logits, inverse_temperature));
        }

        if let Some(id) = picked {
            let depth = histogram.best - logits[id as usize];
            drawn = Candidate { id, depth, weight: weight(depth, inverse_temperature) };
        }
        if top.iter().all(|alternative| alternative.id != drawn.id) {
            top.push(drawn);
        }
        Ok((drawn.id, logprobs(&top, histogram)))
    }
}

/// Likeliest first, and the lower id among equals.
fn by_rank(a: &Candidate, b: &Candidate) -> Ordering {
    a.depth.total_cmp(&b.depth).then(a.id.cmp(&b.id))
}

/// The best `count` candidates, in no order.
fn best(candidates: &mut [Candidate], count: usize) -> &mut [Candidate] {
    if count < candidates.len() { candidates.select_nth_unstable_by(count, by_rank).0 } else { candidates }
}

fn mass<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> f64 {
    candidates.into_iter().map(|candidate| f64::from(candidate.weight)).sum()
}

/// Returns the smallest set of best candidates whose weights reach `wanted`. It has at least one,
/// and is not sorted. Bisection with partial sorts takes linear time.
fn nucleus(candidates: &mut [Candidate], mut wanted: f64) -> &mut [Candidate] {
    // The best `low` fall short, and the best `high` suffice.
    let mut low = 0;
    let mut high = candidates.len();
    while high - low > 1 {
        let half = (high - low) / 2;
        let gained = mass(&*best(&mut candidates[low..high], half));
        if gained >= wanted {
            high = low + half;
        } else {
            wanted -= gained;
            low += half;
        }
    }
    &mut candidates[..high]
}

/// The candidate with the greatest `ln(weight) + Gumbel noise`, which is the least `exponential noise / weight`.
fn gumbel_max<'a>(candidates: impl Iterator<Item = &'a Candidate>, noise: Noise) -> Option<Candidate> {
    let mut winner = None;
    let mut least_time = f64::MAX;
    for candidate in candidates {
        let uniform = noise.uniform(candidate.id);
        let weight = f64::from(candidate.weight);
        // The exponential noise is never below the uniform one, so most candidates lose before the logarithm.
        if uniform < least_time * weight {
            let time = exponential(uniform) / weight;
            if time < least_time {
                winner = Some(*candidate);
                least_time = time;
            }
        }
    }
    winner
}

/// The random noise of every token at one position of a reply.
#[derive(Debug, Clone, Copy)]
pub struct Noise(u64);

impl Noise {
    pub fn new(seed: u64, index: usize) -> Self {
        Self(mix(mix(seed) ^ index as u64))
    }

    fn uniform(self, id: TokenId) -> f64 {
        ((mix(self.0 ^ u64::from(id)) >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    pub fn gumbel(self, id: TokenId) -> f32 {
        -exponential(self.uniform(id)).ln() as f32
    }
}

fn exponential(uniform: f64) -> f64 {
    -(-uniform).ln_1p()
}

/// One step of SplitMix64: every bit of the result depends on every bit of `x`.
fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

fn logprobs(top: &[Candidate], mut rest: Histogram) -> TopLogprobs {
    for alternative in top {
        rest.remove(alternative.depth);
    }
    let groups = top.iter().map(|alternative| (alternative.depth, 1)).chain(rest.groups(1));
    let log_total = groups.map(|(depth, count)| weight(depth, 1.0) * count as f32).sum::<f32>().ln();
    let alternative = |alternative: &Candidate| TokenLogprob {
        id: alternative.id,
        text: String::new(),
        logprob: -alternative.depth - log_total,
    };
    TopLogprobs {
        top: top.iter().map(alternative).collect(),
        rest: rest.groups(BINS_PER_GROUP).map(|(depth, count)| (-depth - log_total, count)).collect(),
    }
}
