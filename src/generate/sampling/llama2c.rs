//! The sampler of llama2.c, so that `llamatty run` writes the same text from the same seed.
//!
//! Sums are in `f32` and in that program's order, since a last bit can change a draw.

use super::BrokenLogits;
use super::histogram::best;
use crate::text::TokenId;

pub struct Llama2cSampler {
    temperature: f32,
    top_p: f32,
    /// The state of the xorshift* generator.
    state: u64,
    /// (id, probability)
    candidates: Vec<(TokenId, f32)>,
}

impl Llama2cSampler {
    /// Temperature 0 is greedy, and a `top_p` of 0 or 1 is off.
    pub fn new(temperature: f32, top_p: f32, seed: u64) -> Self {
        Self { temperature, top_p, state: seed, candidates: Vec::new() }
    }

    pub fn draw(&mut self, logits: &[f32]) -> Result<TokenId, BrokenLogits> {
        let best = best(logits).ok_or(BrokenLogits)?;
        let likeliest = || logits.iter().position(|&logit| logit == best).unwrap_or_default() as TokenId;
        let peak = best / self.temperature;
        // Temperature 0, or one so small that the division overflows.
        if !peak.is_finite() {
            return Ok(likeliest());
        }
        let mut point = self.uniform();
        let candidates = &mut self.candidates;
        candidates.clear();
        candidates.extend((0..).zip(logits).map(|(id, logit)| (id, (logit / self.temperature - peak).exp())));
        let total: f32 = candidates.iter().map(|&(_, weight)| weight).sum();
        for (_, weight) in candidates.iter_mut() {
            *weight /= total;
        }

        if 0.0 < self.top_p && self.top_p < 1.0 {
            let least = (1.0 - self.top_p) / (logits.len() - 1) as f32;
            candidates.retain(|&(_, probability)| probability >= least);
            candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
            let (count, mass) = exceed(candidates, self.top_p);
            candidates.truncate(count);
            point *= mass;
        }
        let (count, _) = exceed(candidates, point);
        // A flat distribution and a small top-p can leave no candidate.
        Ok(candidates[..count].last().map_or_else(likeliest, |&(id, _)| id))
    }

    /// A number in `[0, 1)`.
    fn uniform(&mut self) -> f32 {
        self.state ^= self.state >> 12;
        self.state ^= self.state << 25;
        self.state ^= self.state >> 27;
        (self.state.wrapping_mul(0x2545_F491_4F6C_DD1D) >> 40) as f32 / (1 << 24) as f32
    }
}

/// Returns the length and the sum of the shortest prefix whose probabilities exceed `limit`, or
/// else of all candidates.
fn exceed(candidates: &[(TokenId, f32)], limit: f32) -> (usize, f32) {
    let mut sum = 0.0;
    let last = candidates.iter().position(|&(_, probability)| {
        sum += probability;
        sum > limit
    });
    (last.map_or(candidates.len(), |last| last + 1), sum)
}
