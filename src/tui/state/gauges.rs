//! What the panel measures.

use std::collections::VecDeque;
use std::time::Duration;

use crate::worker::Fit;

/// A bar of the sparkline ends after this long or this many tokens, so that it moves at any speed.
const BAR_TIME: Duration = Duration::from_millis(200);
const BAR_TOKENS: u32 = 32;
/// More than any sparkline shows.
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
    /// The token at which the unfinished span began, and when it came.
    span_start: (u32, Duration),
}

impl Gauges {
    /// Counts token number `index` of a turn, which came `elapsed` after the turn began.
    pub(super) fn count(&mut self, index: u32, elapsed: Duration) {
        self.fit.prompt_tokens += 1;
        // The wait for the first token is the reading of the prompt, and no part of the speed of writing.
        let Some(first) = self.first_token.filter(|_| index > 0) else {
            (self.first_token, self.span_start) = (Some(elapsed), (index, elapsed));
            return;
        };
        let speed = |(start, then): (u32, Duration)| {
            (elapsed > then).then(|| f64::from(index - start) / (elapsed - then).as_secs_f64())
        };
        self.tokens_per_second = speed((0, first)).or(self.tokens_per_second);
        // The newest bar shows from its first token on, so that a short reply has one too.
        let (start, then) = self.span_start;
        if index == start + 1 {
            self.speeds.drain(..(self.speeds.len() + 1).saturating_sub(BARS));
            self.speeds.push_back(0.0);
        }
        if let (Some(bar), Some(speed)) = (self.speeds.back_mut(), speed(self.span_start)) {
            *bar = speed;
        }
        if elapsed >= then + BAR_TIME || index >= start + BAR_TOKENS {
            self.span_start = (index, elapsed);
        }
    }
}
