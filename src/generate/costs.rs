//! What a forward pass costs on this machine, at this depth and under this load, learnt from the passes themselves.
//!
//! Reading the weights takes the same time for any number of rows, and the arithmetic grows with them. The two
//! overlap, and a pass takes close to the root of the sum of their squares. Attention comes on top: the KV cache is
//! read once, and each row is multiplied by all of it.

use std::time::Duration;

use crate::model::{EngineInfo, Pace};

/// First guesses, which a few passes replace: bytes a second, and the rows whose arithmetic takes as long as reading.
const BANDWIDTH: f64 = 30e9;
const BALANCED_ROWS: f64 = 6.0;
/// A first guess at what a byte of KV cache costs a row, relative to a byte of weights.
const CACHE_COST: f64 = 2.0;
/// Variances of logarithms of times: of a first guess, of one measurement, and of the change from pass to pass.
const INITIAL_VARIANCE: f64 = 1.0;
const NOISE: f64 = 0.01;
const DRIFT: f64 = 0.0002;
/// A pass that is further off than this many standard deviations was most likely interrupted.
const OUTLIER: f64 = 2.0;

#[derive(Debug, Clone, Copy)]
pub struct PassCosts {
    /// The time to read the weights once.
    reading: Estimate,
    /// The arithmetic of one row.
    row: Estimate,
    /// The time of attention, for each row and cached position.
    attending: Estimate,
    /// The cache of one position, as a share of the weights.
    position_share: f64,
    /// The positions before the next pass.
    depth: f64,
}

#[derive(Debug, Clone, Copy)]
struct Estimate {
    seconds: f64,
    variance: f64,
}

impl PassCosts {
    /// GPUs differ a thousandfold, so theirs must start from a `measured` pace.
    pub fn guess(engine: &EngineInfo, measured: Option<Pace>) -> Self {
        let bytes = engine.weight_bytes.max(1 << 20) as f64;
        let usual = Pace { token: bytes / BANDWIDTH, prompt_token: bytes / BANDWIDTH / BALANCED_ROWS };
        Self::new(measured.unwrap_or(usual), engine.cache_bytes_per_position as f64 / bytes)
    }

    fn new(Pace { token: reading, prompt_token: row }: Pace, position_share: f64) -> Self {
        let [reading, row, attending] = [reading, row, row * position_share * CACHE_COST]
            .map(|seconds| Estimate { seconds, variance: INITIAL_VARIANCE });
        Self { reading, row, attending, position_share, depth: 0.0 }
    }

    /// The seconds of a pass over `rows` that are due to reading, to the rows' arithmetic and to their attention.
    fn parts(&self, rows: usize) -> [f64; 3] {
        let reading = self.reading.seconds;
        let arithmetic = self.row.seconds * rows as f64;
        let both = reading.hypot(arithmetic);
        [
            reading * (reading / both + self.position_share * self.depth),
            arithmetic * arithmetic / both,
            self.attending.seconds * rows as f64 * (self.depth + rows as f64 / 2.0),
        ]
    }

    /// The seconds of a pass over `rows`.
    pub fn pass(&self, rows: usize) -> f64 {
        self.parts(rows).iter().sum()
    }

    /// The seconds that reading the weights takes.
    pub fn reading(&self) -> f64 {
        self.reading.seconds
    }

    /// The seconds that one more row adds to a pass over `rows`.
    pub fn next_row(&self, rows: usize) -> f64 {
        self.pass(rows + 1) - self.pass(rows)
    }

    /// How many rows of a long pass take this many seconds.
    pub fn rows_in(&self, seconds: f64) -> usize {
        (seconds / self.row.seconds) as usize
    }

    /// One step of a Kalman filter: each estimate absorbs the error by its share of the pass and its variance.
    pub fn record(&mut self, depth: usize, rows: usize, took: Duration) {
        self.depth = depth as f64;
        let expected = self.pass(rows);
        let shares = self.parts(rows).map(|part| part / expected);
        self.depth += rows as f64;
        let parts: Vec<_> = [&mut self.reading, &mut self.row, &mut self.attending].into_iter().zip(shares).collect();
        let variance = NOISE + parts.iter().map(|(part, share)| part.variance * share * share).sum::<f64>();
        let most = OUTLIER * variance.sqrt();
        let error = (took.as_secs_f64() / expected).ln().clamp(-most, most);
        for (part, share) in parts {
            let gain = part.variance * share / variance;
            part.seconds *= (gain * error).exp();
            part.variance = (part.variance * (1.0 - gain * share) + DRIFT).min(INITIAL_VARIANCE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_learns_a_machine_from_noisy_passes_and_follows_a_change() {
        let first = Pace { token: 0.001, prompt_token: 0.001 / BALANCED_ROWS };
        let mut costs = PassCosts::new(first, 1e-4);
        let mut random = fastrand::Rng::with_seed(1);
        for (reading, row) in [(0.010_f64, 0.0015), (0.024, 0.0075), (0.006, 0.0015)] {
            let truth = |depth: usize, rows: usize| {
                reading.hypot(row * rows as f64) + depth as f64 * (reading * 1e-4 + rows as f64 * row * 5e-4)
            };
            for pass in 0..200 {
                let rows = random.usize(1..=6);
                let interrupted = if pass % 40 == 20 { 30.0 } else { 1.0 };
                let seconds = truth(20 * pass, rows) * interrupted * (0.95 + 0.1 * random.f64());
                costs.record(20 * pass, rows, Duration::from_secs_f64(seconds));
            }
            for rows in 1..=8 {
                assert!((costs.pass(rows) / truth(4000, rows) - 1.0).abs() < 0.1, "{costs:?} at {rows} rows");
            }
        }
    }
}
