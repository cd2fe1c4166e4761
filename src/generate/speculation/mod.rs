//! Speculation: guessing the next tokens cheaply, so that one pass of the main model can draw several.
//!
//! A draft is kept only where it equals the main model's own draw, so nothing here can change a reply. Each step is a
//! bet: the chance that it gains a token, times what a token takes these days, against the time that it costs.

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
use crate::model::{Engine, PassError};
use crate::task::Cancel;
use crate::text::TokenId;

const MOST_DRAFTS: usize = 15;
/// A reply that ends within this many tokens never pays for the drafter's reading of the prompt.
const SHORT_REPLY: usize = 4;
/// The most that the drafter may spend on catching up, in short passes of the main model.
const CATCH_UP_PASSES: f64 = 8.0;
/// The passes within which that must be expected to pay off.
const HORIZON: f64 = 32.0;
/// How often a drafter is expected to be right, until it has been tried.
const USUAL_AGREEMENT: f64 = 0.73;
/// The likeliest tokens, among which guesses are made.
const LEADERS: usize = 8;
/// A bet must win by a margin, since the chances are rough.
const CAUTION: f64 = 0.9;
/// A good draft also opens the way for the next.
const FOLLOW_UP: f64 = 1.15;
/// How much of its weight past evidence keeps with each new piece.
const MEMORY: f64 = 0.98;
/// And with each pass without any, so that a drafter that was given up gets another try.
const FORGIVENESS: f64 = 0.998;

type Arrival = Box<dyn FnMut() -> Option<Box<dyn Engine>> + Send>;

#[derive(Default)]
pub struct Speculator {
    /// Gives the drafter's engine once that is ready.
    pub arrival: Option<Arrival>,
    drafter: Option<Drafter>,
    /// By [`Origin`], the right guesses and the wrong ones for each that their chances foretold.
    hits: [Ratio; 2],
    misses: [Ratio; 2],
    /// The drafter's right guesses, for each that a usual drafter would have made.
    agreement: Ratio,
    /// Tokens for each that plain decoding would have given in the same time.
    speedup: Ratio,
    /// How likely the latest draws were to fall outside the [`LEADERS`], where no guess will find them.
    tail_mass: f64,
    /// For the tokens that come next, including one that was not worth a row.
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
    /// As its origin sees it.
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

    fn add(&mut self, seen: f64, expected: f64, memory: f64) {
        *self = Self { seen: self.seen * memory + seen, expected: self.expected * memory + expected };
    }
}

impl Speculator {
    fn welcome_drafter(&mut self) {
        if let Some(engine) = self.arrival.as_mut().and_then(|arrival| arrival()) {
            (self.drafter, self.arrival) = (Some(Drafter::new(engine)), None);
        }
    }

    /// Frees the drafter's memory for the main model. Returns whether there was a drafter.
    pub fn dismiss_drafter(&mut self) -> bool {
        self.welcome_drafter();
        self.drafter.take().is_some()
    }

    /// Lets the drafter catch up while nobody waits.
    pub fn read_ahead(&mut self, ids: &[TokenId], cancel: &Cancel) {
        self.welcome_drafter();
        if let Some(drafter) = &mut self.drafter {
            // Whatever is wrong will show again when it is asked for a draft.
            let _ = drafter.read(&drafter.view(ids, drafter::LONGEST), 0, cancel);
        }
    }

    /// The reply's ids, and after them the drafts that are worth checking in the next pass.
    pub fn propose(&mut self, reply: &Reply, sampling: &Sampling, main: &PassCosts, cancel: &Cancel) -> Vec<TokenId> {
        let mut ids = reply.ids().to_vec();
        // A token is worth less once drafting is quick, and bets are smaller while it has been losing.
        let token_time = CAUTION * main.pass(1) * self.speedup.get().min(1.0 / self.speedup.get());
        // What the draft so far is worth if it goes on rightly.
        let mut stake = token_time;
        self.welcome_drafter();
        self.guesses.clear();
        self.agreement.add(0.0, 0.0, FORGIVENESS);
        for rows in 1..reply.room().min(MOST_DRAFTS + 1) {
            let ngram = NgramMatch::find(&ids);
            let chance = |ngram: NgramMatch| ngram.chance() * (1.0 - self.tail_mass);
            let looked_up =
                ngram.map(|ngram| Guess { token: ngram.token, chance: chance(ngram), origin: Origin::Lookup });
            let ngram_chance = looked_up.map_or(0.0, |guess| self.chance(guess));
            // Where the lookup is wrong, the drafter is still right half as often as usual.
            let agreement = (self.usual_agreement() * self.agreement.get()).min(1.0);
            let hope = agreement.max(ngram_chance + (1.0 - ngram_chance) * agreement / 2.0);
            let allowance = FOLLOW_UP * stake * hope - main.next_row(rows).max(FOLLOW_UP * stake * ngram_chance);
            let drafted = self.ask_drafter(reply, &ids, sampling, ngram, allowance, main, cancel);
            let Some(guess) = drafted.or(looked_up) else { break };
            self.guesses.push(guess);
            stake *= self.chance(guess);
            if stake < main.next_row(rows) || reply.ends_with(guess.token) {
                break;
            }
            ids.push(guess.token);
        }
        ids
    }

    fn usual_agreement(&self) -> f64 {
        USUAL_AGREEMENT * (1.0 - self.tail_mass)
    }

    /// Its odds, corrected by its origin's record.
    fn chance(&self, Guess { chance, origin, .. }: Guess) -> f64 {
        let right = chance * self.hits[origin as usize].get();
        right / (right + (1.0 - chance) * self.misses[origin as usize].get())
    }

    /// The drafter's guess at what follows `ids`, if it can be had within `allowance` seconds.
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
        // A drafter that fails is done without.
        self.drafter.take_if(|_| forecast.is_none());
        forecast.map(|(token, chance)| Guess { token, chance, origin: Origin::Drafter })
    }

    /// Takes note of what the main model thought of one position.
    pub fn observe(&mut self, logprobs: &TopLogprobs, sampling: &Sampling) {
        let chances = logprobs.chances(sampling);
        let spread = if chances.iter().take(LEADERS).all(|chance| chance.survives) {
            1.0 - chances.iter().take(LEADERS).map(|chance| chance.probability).sum::<f32>() / sampling.top_p
        } else {
            0.0
        };
        // It is quick to rise and slow to fall, because a reply that has gone astray stays so.
        let spread = f64::from(spread.max(0.0));
        self.tail_mass += (spread - self.tail_mass) * if spread > self.tail_mass { 0.3 } else { 0.1 };
        if let Some(drafter) = &mut self.drafter {
            // What the main model nearly said, it may well say next.
            drafter
                .prefix_cache
                .engine
                .narrow_to(&logprobs.top.iter().map(|alternative| alternative.id).collect::<Vec<_>>());
        }
    }

    /// Learns from the tokens that were `drawn` in the time that drafting and checking `took`.
    pub fn learn(&mut self, drawn: &[TokenId], took: Duration, main: &PassCosts) {
        let usual = self.usual_agreement();
        for (guess, &token) in self.guesses.drain(..).zip(drawn) {
            let right = f64::from(guess.token == token);
            self.hits[guess.origin as usize].add(right, guess.chance, MEMORY);
            self.misses[guess.origin as usize].add(1.0 - right, 1.0 - guess.chance, MEMORY);
            if guess.origin == Origin::Drafter {
                self.agreement.add(right, usual, MEMORY);
            }
        }
        // Catching up is paid once, and says nothing of the passes to come.
        self.speedup.add(drawn.len() as f64, (took.as_secs_f64() / main.pass(1)).min(4.0), MEMORY);
    }
}
