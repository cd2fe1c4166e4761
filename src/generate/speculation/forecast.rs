//! Predicts from the draft model's logits which token the main model will sample, and with what
//! probability.
//!
//! The main model's Gumbel noise is known in advance, so only its logits are uncertain. If those
//! are the draft model's logits plus an error, the probabilities are a softmax of the draft model's
//! logits plus that noise. The weights below were fitted by maximum likelihood to chat replies of
//! SmolLM2. They affect only which tokens are proposed, never the reply.

use super::lookup::NgramMatch;
use crate::generate::Sampling;
use crate::generate::sampling::{Noise, best, within};
use crate::text::TokenId;

const LOGIT_WEIGHT: f32 = 1.2;
/// The noise weighs less than the logits, because the larger model has the sharper distribution.
const NOISE_WEIGHT: f32 = 0.8;
const NGRAM_WEIGHT: f32 = 0.43;
/// With this many equally likely tokens, half of the time the main model samples one that the draft
/// model never considered.
const HALF_MISSED_SPREAD: f32 = 13.0;
const MOST_CANDIDATES: usize = 24;
const MAX_DEPTH: f32 = 8.0;

/// Returns the predicted token and its probability of being accepted, or `None` if the logits are
/// not numbers.
pub fn forecast(
    logits: &[f32],
    sampling: &Sampling,
    noise: Noise,
    ngram: Option<NgramMatch>,
) -> Option<(TokenId, f64)> {
    let mut candidates = Vec::new();
    within(logits, best(logits)?, MAX_DEPTH, |id, depth| candidates.push((depth, id as TokenId)));
    let by_depth = |a: &(f32, TokenId), b: &(f32, TokenId)| a.0.total_cmp(&b.0);
    if candidates.len() > MOST_CANDIDATES {
        candidates.select_nth_unstable_by(MOST_CANDIDATES, by_depth);
        candidates.truncate(MOST_CANDIDATES);
    }
    candidates.sort_unstable_by(by_depth);

    let mass = |inverse_temperature: f32| {
        candidates.iter().map(|(depth, _)| (-depth * inverse_temperature).exp()).sum::<f32>()
    };
    // The main model's cutoffs differ from the draft model's, so top-p is applied loosely.
    let mut nucleus = mass(sampling.inverse_temperature()) * sampling.top_p.sqrt();
    let noise_of_best = noise.gumbel(candidates[0].1);
    let score = |(rank, &(depth, id)): (usize, &(f32, TokenId))| {
        let weight = (-depth * sampling.inverse_temperature()).exp();
        let survives = rank < sampling.max_candidates() && nucleus > 0.0 && weight >= sampling.min_p;
        nucleus -= weight;
        // A token beyond the cutoffs can only be sampled if it is the main model's likeliest, so
        // noise does not help it.
        let noise_lead = if survives { noise.gumbel(id) - noise_of_best } else { 0.0 };
        let ngram_evidence = ngram.filter(|ngram| ngram.token == id).map_or(0.0, |ngram| (ngram.length as f32).ln_1p());
        (
            NOISE_WEIGHT * sampling.temperature.min(100.0) * noise_lead - LOGIT_WEIGHT * depth
                + NGRAM_WEIGHT * ngram_evidence,
            id,
        )
    };
    let scores: Vec<_> = candidates.iter().enumerate().map(score).collect();
    let &(top, token) = scores.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let softmax_total: f32 = scores.iter().map(|(score, _)| (score - top).exp()).sum();
    Some((token, f64::from(1.0 / softmax_total / (1.0 + (mass(1.0) / HALF_MISSED_SPREAD).powi(2)))))
}
