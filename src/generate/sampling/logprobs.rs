//! The top logprobs at one position: the tokens that the model might have produced there.

use super::Sampling;
use crate::text::TokenId;

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct TokenLogprob {
    pub id: TokenId,
    pub text: String,
    /// At temperature 1, after the penalties and any logit bias.
    #[serde(rename = "log_probability")]
    pub logprob: f32,
}

/// Enough of one position's distribution to recompute it under other sampling settings, without the
/// model.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct TopLogprobs {
    /// The likeliest tokens, best first, and the drawn one wherever it ranked.
    pub top: Vec<TokenLogprob>,
    /// All other tokens, in bins of (mean log-probability, count).
    pub rest: Vec<(f32, u32)>,
}

/// How an alternative fares under some settings.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Chance {
    /// The probability at the settings' temperature, before top-k, top-p and min-p.
    pub probability: f32,
    /// Whether top-k, top-p and min-p leave it in the draw.
    pub survives: bool,
}

impl TopLogprobs {
    /// Returns the chance of each of [`Self::top`]. The penalties remain those that the token was
    /// sampled with.
    pub fn chances(&self, sampling: &Sampling) -> Vec<Chance> {
        // (log-probability, count, index in `top`), best first.
        let top = self.top.iter().enumerate().map(|(i, alternative)| (alternative.logprob, 1, Some(i)));
        let mut groups: Vec<_> =
            top.chain(self.rest.iter().map(|&(mean, count)| (mean, count as usize, None))).collect();
        groups.sort_by(|a, b| b.0.total_cmp(&a.0));
        let best = groups.first().map_or(0.0, |group| group.0);
        let weight = |logprob: f32| ((logprob - best) * sampling.inverse_temperature()).exp();
        let mass_of_best = |mut limit: usize| -> f32 {
            let mut take = |count: usize| {
                let taken = count.min(limit);
                limit -= taken;
                taken as f32
            };
            groups.iter().map(|&(logprob, count, _)| weight(logprob) * take(count)).sum()
        };
        let total = mass_of_best(usize::MAX);
        let nucleus =
            if sampling.top_p < 1.0 { sampling.top_p * mass_of_best(sampling.max_candidates()) } else { f32::MAX };

        let mut chances = vec![Chance::default(); self.top.len()];
        let mut rank = 0;
        let mut mass_before = 0.0;
        for &(logprob, count, index) in &groups {
            let weight = weight(logprob);
            if let Some(index) = index {
                let stays = rank < sampling.max_candidates() && mass_before < nucleus && weight >= sampling.min_p;
                chances[index] = Chance { probability: weight / total, survives: rank == 0 || stays };
            }
            rank += count;
            mass_before += weight * count as f32;
        }
        chances
    }
}
