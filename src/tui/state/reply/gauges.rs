//! What the panel measures.

use std::collections::VecDeque;
use std::time::Duration;

use crate::generate::Pass;
use crate::service::Fit;

/// A bar of the sparkline ends after this long or this many tokens, so that it moves at any speed.
const BAR_TIME: Duration = Duration::from_millis(200);
const BAR_TOKENS: u32 = 32;
/// The number of bars kept, which is more than any sparkline shows.
const BARS: usize = 64;

/// The latest measurements.
#[derive(Default)]
pub struct Gauges {
    /// Its `prompt_tokens` also counts the reply so far.
    pub fit: Fit,
    pub first_token: Option<Duration>,
    pub tokens_per_second: Option<f64>,
    /// Tokens a second over short spans of this reply and earlier ones, oldest first.
    pub speeds: VecDeque<f64>,
    /// The latest reply's forward passes, and the draft tokens that they accepted in speculative decoding.
    passes: usize,
    accepted: usize,
    /// The number of the latest token, and when it came.
    latest: (u32, Duration),
    /// The same for the token at which the unfinished span began.
    span_start: (u32, Duration),
    span_has_bar: bool,
}

impl Gauges {
    /// Each forward pass yields one sampled token, plus the draft tokens that it accepts.
    pub fn tokens_per_pass(&self) -> Option<f64> {
        (self.passes > 0).then(|| 1.0 + self.accepted as f64 / self.passes as f64)
    }

    /// Counts token number `index` of a turn, which came `elapsed` after the turn began.
    pub fn count(&mut self, index: u32, elapsed: Duration) {
        self.fit.prompt_tokens += 1;
        self.latest = (index, elapsed);
        if index == 0 || self.first_token.is_none() {
            // The time to the first token is prefill, and does not count towards the decode speed.
            self.first_token = Some(elapsed);
            self.span_start = self.latest;
            self.span_has_bar = false;
            self.passes = 0;
            self.accepted = 0;
        } else if self.passes == 0 {
            self.measure();
        }
    }

    /// Counts a forward pass. Its tokens arrive together, so speed is measured from pass to pass when passes are
    /// reported.
    pub(super) fn count_pass(&mut self, pass: Pass) {
        self.passes += 1;
        self.accepted += pass.accepted;
        self.measure();
    }

    fn measure(&mut self) {
        let (index, elapsed) = self.latest;
        let (start, then) = self.span_start;
        let speed = |start: u32, then: Duration| {
            (elapsed > then).then(|| f64::from(index - start) / (elapsed - then).as_secs_f64())
        };
        self.tokens_per_second = self.first_token.and_then(|first| speed(0, first)).or(self.tokens_per_second);
        let Some(speed) = speed(start, then) else { return };
        // The newest bar shows from its first token on, so that a short reply has one too.
        if std::mem::replace(&mut self.span_has_bar, true) {
            self.speeds.pop_back();
        }
        self.speeds.drain(..(self.speeds.len() + 1).saturating_sub(BARS));
        self.speeds.push_back(speed);
        if elapsed >= then + BAR_TIME || index >= start + BAR_TOKENS {
            self.span_start = self.latest;
            self.span_has_bar = false;
        }
    }
}
