//! From a small model's logits to the token that the main model will most likely draw, and how likely that is.
//!
//! The main model's noise is known beforehand, so only its logits are in doubt. Taking them for the drafter's plus an
//! error makes the chances a softmax of the drafter's logits with that noise. Its weights were fitted by maximum
//! likelihood to chat replies of SmolLM2; they decide only how far to draft.

use super::lookup::NgramMatch;
use crate::generate::Sampling;
use crate::generate::sampling::{Noise, best, within};
use crate::text::TokenId;

const LOGIT_WEIGHT: f32 = 1.2;
/// Less, because the larger model is the surer one.
const NOISE_WEIGHT: f32 = 0.8;
const NGRAM_WEIGHT: f32 = 0.43;
/// Among this many equally likely tokens, the drawn one is as often as not one that the drafter never considered.
const BEWILDERING: f32 = 13.0;
const MOST_CANDIDATES: usize = 24;
const DEEPEST: f32 = 8.0;

/// `None` if the logits are not numbers.
pub fn forecast(
    logits: &[f32],
    sampling: &Sampling,
    noise: Noise,
    ngram: Option<NgramMatch>,
) -> Option<(TokenId, f64)> {
    let mut candidates = Vec::new();
    within(logits, best(logits)?, DEEPEST, |id, depth| candidates.push((depth, id as TokenId)));
    let by_depth = |a: &(f32, TokenId), b: &(f32, TokenId)| a.0.total_cmp(&b.0);
    if candidates.len() > MOST_CANDIDATES {
        candidates.select_nth_unstable_by(MOST_CANDIDATES, by_depth);
        candidates.truncate(MOST_CANDIDATES);
    }
    candidates.sort_unstable_by(by_depth);

    let mass = |inverse_temperature: f32| {
        candidates.iter().map(|(depth, _)| (-depth * inverse_temperature).exp()).sum::<f32>()
    };
    // The main model's cuts fall elsewhere than the drafter's would, so top-p is taken loosely.
    let mut nucleus = mass(sampling.inverse_temperature()) * sampling.top_p.sqrt();
    let luck_of_best = noise.gumbel(candidates[0].1);
    let score = |(rank, &(depth, id)): (usize, &(f32, TokenId))| {
        let weight = (-depth * sampling.inverse_temperature()).exp();
        let survives = rank < sampling.most_candidates() && nucleus > 0.0 && weight >= sampling.min_p;
        nucleus -= weight;
        // A token beyond the cuts can win only by being the main model's favourite.
        let luck = if survives { noise.gumbel(id) - luck_of_best } else { 0.0 };
        let echoed = ngram.filter(|ngram| ngram.token == id).map_or(0.0, |ngram| (ngram.length as f32).ln_1p());
        (NOISE_WEIGHT * sampling.temperature.min(100.0) * luck - LOGIT_WEIGHT * depth + NGRAM_WEIGHT * echoed, id)
    };
    let scores: Vec<_> = candidates.iter().enumerate().map(score).collect();
    let &(top, token) = scores.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let rivalry: f32 = scores.iter().map(|(score, _)| (score - top).exp()).sum();
    Some((token, f64::from(1.0 / rivalry / (1.0 + (mass(1.0) / BEWILDERING).powi(2)))))
}
