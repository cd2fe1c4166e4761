//! Speculative decoding: proposing draft tokens cheaply, so that one forward pass of the main model
//! can sample several. See Leviathan, Kalman and Matias, "Fast Inference from Transformers via
//! Speculative Decoding" (arXiv:2211.17192).
//!
//! The paper uses rejection sampling, which preserves the distribution. We accept a draft token
//! only if it equals the main model's own sample, which preserves the very reply. The draft model
//! shares the sampler's noise to make that likely.
//!
//! A token is proposed only if its probability of acceptance, times the current time per token,
//! exceeds the time that it costs.

mod drafter;
mod forecast;
mod lookup;

use std::time::Duration;

use drafter::Drafter;
use forecast::forecast;
use lookup::NgramMatch;

use super::costs::PassCosts;
use super::reply::Reply;
use super::sampling::Penalizer;
use super::{Sampling, TopLogprobs};
use crate::model::{Engine, PassError, REWIND_MARGIN};
use crate::task::Cancel;
use crate::text::TokenId;

const MAX_DRAFT_TOKENS: usize = 15;
const _: () = assert!(MAX_DRAFT_TOKENS < REWIND_MARGIN, "rejecting drafts must never cause a replay");
/// A reply that ends within this many tokens never repays the draft model's prefill.
const SHORT_REPLY: usize = 4;
/// The most time that the draft model may spend on prefill to catch up, in short passes of the main
/// model.
const CATCH_UP_PASSES: f64 = 8.0;
/// Catching up must be expected to pay off within this many passes.
const HORIZON: f64 = 32.0;
/// The acceptance rate that is assumed of a draft model until it has been measured.
const USUAL_ACCEPTANCE_RATE: f64 = 0.73;
/// Draft tokens are assumed to come from this many of the main model's likeliest tokens.
const LEADERS: usize = 8;
/// The expected gain is discounted, since the probabilities are rough.
const CAUTION: f64 = 0.9;
/// An accepted draft token is worth a little more than one token, because it lets the next be
/// accepted too.
const FOLLOW_UP: f64 = 1.15;
/// The decay of the running statistics with each new observation.
const DECAY: f64 = 0.98;
/// The decay of the acceptance rate with each pass, so that a draft model that was abandoned gets
/// another try.
const IDLE_DECAY: f64 = 0.998;

type Arrival = Box<dyn FnMut() -> Option<Box<dyn Engine>> + Send>;

#[derive(Default)]
pub struct Speculator {
    /// Gives the drafter's engine once that is ready.
    pub arrival: Option<Arrival>,
    drafter: Option<Drafter>,
    /// For each [`Origin`], the accepted and the rejected tokens, relative to how many were
    /// predicted.
    hits: [Ratio; 2],
    misses: [Ratio; 2],
    /// The draft model's acceptance rate, relative to the usual one.
    acceptance: Ratio,
    /// The speed relative to plain decoding.
    speedup: Ratio,
    /// The recent probability of sampling outside the [`LEADERS`], where no draft token will match.
    tail_mass: f64,
    /// The predictions for the next tokens, including the last one even if it was not worth
    /// verifying.
    guesses: Vec<Guess>,
    penalizer: Penalizer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Origin {
    Lookup,
    Drafter,
}

#[derive(Debug, Clone, Copy)]
struct Guess {
    token: TokenId,
    /// The probability of acceptance, as its origin estimates it.
    chance: f64,
    origin: Origin,
}

/// A running ratio of what happened to what was expected, which starts at 1.
#[derive(Debug, Clone, Copy, Default)]
struct Ratio {
    seen: f64,
    expected: f64,
}

impl Ratio {
    fn get(self) -> f64 {
        const PRIOR: f64 = 4.0;
        (self.seen + PRIOR) / (self.expected + PRIOR)
    }

    fn add(&mut self, seen: f64, expected: f64, decay: f64) {
        *self = Self { seen: self.seen * decay + seen, expected: self.expected * decay + expected };
    }
}

impl Speculator {
    fn poll_drafter(&mut self) {
        if let Some(engine) = self.arrival.as_mut().and_then(|arrival| arrival()) {
            self.drafter = Some(Drafter::new(engine));
            self.arrival = None;
        }
    }

    /// Frees the drafter's memory for the main model. Returns whether there was a drafter.
    pub fn dismiss_drafter(&mut self) -> bool {
        self.poll_drafter();
        self.drafter.take().is_some()
    }

    /// Prefills the draft model while nobody is waiting.
    pub fn read_ahead(&mut self, ids: &[TokenId], cancel: &Cancel) {
        self.poll_drafter();
        if let Some(drafter) = &mut self.drafter {
            // An error is ignored here, because it will recur when draft tokens are needed.
            let _ = drafter.read(&drafter.view(ids, drafter::LONGEST), 0, cancel);
        }
    }

    /// Returns the reply's ids, followed by the draft tokens that are worth verifying in the next
    /// pass.
    pub fn propose(&mut self, reply: &Reply, sampling: &Sampling, main: &PassCosts, cancel: &Cancel) -> Vec<TokenId> {
        let mut ids = reply.ids().to_vec();
        // The time that an accepted token saves. It shrinks when speculation is already fast, and
        // also, for caution, while speculation has been slower than plain decoding.
        let token_time = CAUTION * main.pass(1) * self.speedup.get().min(1.0 / self.speedup.get());
        // That saving, times the probability that all the draft tokens so far are accepted.
        let mut expected_saving = token_time;
        self.poll_drafter();
        self.guesses.clear();
        self.acceptance.add(0.0, 0.0, IDLE_DECAY);
        for rows in 1..reply.room().min(MAX_DRAFT_TOKENS + 1) {
            let ngram = NgramMatch::find(&ids);
            let chance = |ngram: NgramMatch| ngram.chance() * (1.0 - self.tail_mass);
            let looked_up =
                ngram.map(|ngram| Guess { token: ngram.token, chance: chance(ngram), origin: Origin::Lookup });
            let ngram_chance = looked_up.map_or(0.0, |guess| self.chance(guess));
            // Where the lookup is wrong, the draft model is still right half as often as usual.
            let acceptance = (self.usual_acceptance_rate() * self.acceptance.get()).min(1.0);
            let combined_chance = acceptance.max(ngram_chance + (1.0 - ngram_chance) * acceptance / 2.0);
            let allowance = FOLLOW_UP * expected_saving * combined_chance
                - main.next_row(rows).max(FOLLOW_UP * expected_saving * ngram_chance);
            let drafted = self.ask_drafter(reply, &ids, sampling, ngram, allowance, main, cancel);
            let Some(guess) = drafted.or(looked_up) else { break };
            self.guesses.push(guess);
            expected_saving *= self.chance(guess);
            if expected_saving < main.next_row(rows) || reply.ends_with(guess.token) {
                break;
            }
            ids.push(guess.token);
        }
        ids
    }

    fn usual_acceptance_rate(&self) -> f64 {
        USUAL_ACCEPTANCE_RATE * (1.0 - self.tail_mass)
    }

    /// Returns the probability of acceptance, calibrated by how its origin's predictions have
    /// fared.
    fn chance(&self, Guess { chance, origin, .. }: Guess) -> f64 {
        let right = chance * self.hits[origin as usize].get();
        right / (right + (1.0 - chance) * self.misses[origin as usize].get())
    }

    /// Returns the draft model's prediction of what follows `ids`, if that takes at most
    /// `allowance` seconds.
    #[expect(clippy::too_many_arguments)]
    fn ask_drafter(
        &mut self,
        reply: &Reply,
        ids: &[TokenId],
        sampling: &Sampling,
        ngram: Option<NgramMatch>,
        allowance: f64,
        main: &PassCosts,
        cancel: &Cancel,
    ) -> Option<Guess> {
        let drafter = self.drafter.as_mut()?;
        let costs = drafter.prefix_cache.costs;
        if costs.pass(1) > allowance {
            return None;
        }
        let view = drafter.view(ids, costs.rows_in(CATCH_UP_PASSES * main.reading()));
        let catching_up = costs.pass(view.unread.max(1)) - costs.pass(1);
        let passes_left = if reply.drawn() < SHORT_REPLY { 1.0 } else { (reply.room() as f64 / 2.0).min(HORIZON) };
        if costs.pass(1) + catching_up / passes_left > allowance {
            return None;
        }
        let forecast = match drafter.read(&view, 1, cancel) {
            Ok(logits) => {
                let logits = self.penalizer.apply(reply.spoken(logits), sampling, reply.history(ids));
                forecast(logits, sampling, reply.noise(ids.len()), ngram)
            }
            Err(PassError::Cancelled(_)) => return None,
            Err(_) => None,
        };
        // A draft model that fails is dropped.
        self.drafter.take_if(|_| forecast.is_none());
        forecast.map(|(token, chance)| Guess { token, chance, origin: Origin::Drafter })
    }

    /// Updates the estimates from the main model's logprobs at one position.
    pub fn observe(&mut self, logprobs: &TopLogprobs, sampling: &Sampling) {
        let chances = logprobs.chances(sampling);
        let spread = if chances.iter().take(LEADERS).all(|chance| chance.survives) {
            1.0 - chances.iter().take(LEADERS).map(|chance| chance.probability).sum::<f32>() / sampling.top_p
        } else {
            0.0
        };
        // The estimate rises quickly and falls slowly, because a reply that has become erratic
        // tends to stay so.
        let spread = f64::from(spread.max(0.0));
        self.tail_mass += (spread - self.tail_mass) * if spread > self.tail_mass { 0.3 } else { 0.1 };
        if let Some(drafter) = &mut self.drafter {
            // The main model's runners-up are likely to come soon, so the draft model's shortlist
            // must include them.
            drafter
                .prefix_cache
                .engine
                .narrow_to(&logprobs.top.iter().map(|alternative| alternative.id).collect::<Vec<_>>());
        }
    }

    /// Updates the statistics from the tokens that were `drawn`, and the time that proposing and
    /// verifying `took`.
    pub fn learn(&mut self, drawn: &[TokenId], took: Duration, main: &PassCosts) {
        let usual = self.usual_acceptance_rate();
        for (guess, &token) in self.guesses.drain(..).zip(drawn) {
            let right = f64::from(guess.token == token);
            self.hits[guess.origin as usize].add(right, guess.chance, DECAY);
            self.misses[guess.origin as usize].add(1.0 - right, 1.0 - guess.chance, DECAY);
            if guess.origin == Origin::Drafter {
                self.acceptance.add(right, usual, DECAY);
            }
        }
        // The time is capped, because catching up is paid once and says nothing about later passes.
        self.speedup.add(drawn.len() as f64, (took.as_secs_f64() / main.pass(1)).min(4.0), DECAY);
    }
}
