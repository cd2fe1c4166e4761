//! What changes the logits before a draw: the logit bias, then the repeat, frequency and presence penalties.
//!
//! The order is vLLM's, and the last two penalties are as OpenAI defines them. All depend only on
//! the tokens, so speculative decoding, continuing a reply and forking it all see the same
//! penalties.

use super::Sampling;
use crate::text::TokenId;

/// How many of the latest tokens, of prompt and reply alike, the repeat penalty counts.
const REPEAT_WINDOW: usize = 64;

/// The tokens before a draw, and the bias of their request.
#[derive(Debug, Clone, Copy)]
pub struct History<'a> {
    /// The prompt, then the reply so far.
    pub ids: &'a [TokenId],
    /// How many of the last `ids` are the reply's. This is also the index of the token to draw.
    pub reply_length: usize,
    pub logit_bias: &'a [(TokenId, f32)],
}

/// Holds buffers that are reused from one draw to the next.
#[derive(Default)]
pub struct Penalizer {
    logits: Vec<f32>,
    /// How often each token occurs. All are zero between calls.
    counts: Vec<u32>,
}

impl Penalizer {
    /// Returns the adjusted logits. Ids beyond the end of `logits` are ignored.
    pub fn apply<'a>(&'a mut self, logits: &'a [f32], sampling: &Sampling, history: History) -> &'a [f32] {
        let repeats = sampling.repeat_penalty != 1.0;
        let counts = sampling.presence_penalty != 0.0 || sampling.frequency_penalty != 0.0;
        if !repeats && !counts && history.logit_bias.is_empty() {
            return logits;
        }
        logits.clone_into(&mut self.logits);
        for &(id, bias) in history.logit_bias {
            if let Some(logit) = self.logits.get_mut(id as usize) {
                *logit += bias;
            }
        }
        if repeats {
            let penalty = sampling.repeat_penalty;
            self.adjust_each(last(history.ids, REPEAT_WINDOW), |logit, _| {
                if logit > 0.0 { logit / penalty } else { logit * penalty }
            });
        }
        if counts {
            self.adjust_each(last(history.ids, history.reply_length), |logit, count| {
                logit - count as f32 * sampling.frequency_penalty - sampling.presence_penalty
            });
        }
        &self.logits
    }

    /// Replaces the logit of each distinct token of `ids` once, given how often it occurs there.
    fn adjust_each(&mut self, ids: &[TokenId], adjust: impl Fn(f32, u32) -> f32) {
        let vocabulary = self.logits.len();
        self.counts.resize(vocabulary, 0);
        let ids = ids.iter().map(|&id| id as usize).filter(|&id| id < vocabulary);
        for id in ids.clone() {
            self.counts[id] += 1;
        }
        for id in ids {
            let count = std::mem::take(&mut self.counts[id]);
            if count > 0 {
                self.logits[id] = adjust(self.logits[id], count);
            }
        }
    }
}

fn last(ids: &[TokenId], count: usize) -> &[TokenId] {
    &ids[ids.len().saturating_sub(count)..]
}
