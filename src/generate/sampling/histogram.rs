//! The passes over a whole vocabulary of logits. They run for every token, so each is written to be vectorized.
//!
//! A token's *depth* is how far its logit lies below the best one.

use super::BrokenLogits;

const LANES: usize = 16;
const BINS_PER_NAT: usize = 8;
/// The last bin also takes all that is deeper, which at temperature 1 is less likely than 1e-27.
const BINS: usize = 64 * BINS_PER_NAT;
/// Depths are rounded to fixed-point steps, so that they can be summed as integers.
const STEPS_PER_BIN: usize = 256;
const STEPS_PER_NAT: f32 = (BINS_PER_NAT * STEPS_PER_BIN) as f32;
const COUNT_SHIFT: u32 = 40;
/// Adding this to a small float rounds it, and leaves the integer in the low bits. Unlike a cast, it vectorizes.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// A histogram of depths, which tells how deep a search must go without sorting anything.
pub struct Histogram {
    pub best: f32,
    /// Each bin packs a count above bit [`COUNT_SHIFT`] and a sum of steps below it, so that a
    /// token costs one addition.
    bins: [u64; BINS],
}

impl Histogram {
    pub fn of(logits: &[f32]) -> Result<Self, BrokenLogits> {
        let mut histogram = Self { best: best(logits).ok_or(BrokenLogits)?, bins: [0; BINS] };
        let mut steps = [0; 256];
        for block in logits.chunks(steps.len()) {
            steps.iter_mut().zip(block).for_each(|(steps, logit)| *steps = in_steps(histogram.best - logit));
            for &steps in &steps[..block.len()] {
                histogram.bins[bin(steps)] += entry(steps);
            }
        }
        Ok(histogram)
    }

    /// Removes a token that is counted elsewhere.
    pub fn remove(&mut self, depth: f32) {
        let steps = in_steps(depth);
        self.bins[bin(steps)] -= entry(steps);
    }

    /// A depth within which the best `count` tokens lie.
    pub fn depth_of_best(&self, count: usize) -> f32 {
        let mut seen = 0;
        let reached = self.bins.iter().position(|bin| {
            seen += (bin >> COUNT_SHIFT) as usize;
            seen >= count
        });
        far_edge(reached)
    }

    /// A depth beyond which the tokens' weights sum to `mass` at most.
    pub fn depth_of_tail(&self, mass: f64, inverse_temperature: f32) -> f32 {
        let mut tail = 0.0;
        far_edge((0..BINS).rev().find(|&bin| {
            let near_edge = (bin * STEPS_PER_BIN).saturating_sub(1) as f32 / STEPS_PER_NAT;
            tail += (self.bins[bin] >> COUNT_SHIFT) as f64 * f64::from(weight(near_edge, inverse_temperature));
            tail >= mass
        }))
    }

    /// The mean depth and the count of the tokens in each run of `merged` bins that has any.
    pub fn groups(&self, merged: usize) -> impl Iterator<Item = (f32, u32)> {
        self.bins.chunks(merged).map(|bins| bins.iter().sum::<u64>()).filter(|&sum| sum > 0).map(|sum| {
            let count = sum >> COUNT_SHIFT;
            let steps = sum % (1 << COUNT_SHIFT);
            (steps as f32 / count as f32 / STEPS_PER_NAT, count as u32)
        })
    }

    /// Bounds on the sum of every token's [`weight`]. At usual temperatures they are under 1% apart.
    pub fn total_bounds(&self, inverse_temperature: f32) -> (f64, f64) {
        const ROUNDING: f64 = 1e-4;
        let step = 1.0 / STEPS_PER_NAT;
        // A bin's mean weight is at least the weight of its mean depth (Jensen), and at most this times it (Hoeffding).
        let spread = ((inverse_temperature / BINS_PER_NAT as f32).powi(2) / 8.0).exp();
        let mut low = 0.0;
        let mut high = 0.0;
        for (depth, count) in self.groups(1) {
            let clamped = depth * BINS_PER_NAT as f32 >= (BINS - 1) as f32;
            low += f64::from(count) * f64::from(if clamped { 0.0 } else { weight(depth + step, inverse_temperature) });
            high +=
                f64::from(count) * f64::from((weight((depth - step).max(0.0), inverse_temperature) * spread).min(1.0));
        }
        ((low * (1.0 - ROUNDING)).max(1.0), high * (1.0 + ROUNDING))
    }

    /// The exact sum of every token's [`weight`], which costs another pass over the logits.
    pub fn total(&self, logits: &[f32], inverse_temperature: f32) -> f64 {
        logits.iter().map(|logit| f64::from(weight(self.best - logit, inverse_temperature))).sum()
    }
}

/// Calls `found` with the index and depth of each token within `limit` of the `best` logit.
pub fn within(logits: &[f32], best: f32, limit: f32, mut found: impl FnMut(usize, f32)) {
    let near = |logit: &f32| best - logit <= limit;
    for (start, run) in (0..).step_by(4 * LANES).zip(logits.chunks(4 * LANES)) {
        if run.iter().fold(false, |any, logit| any | near(logit)) {
            (start..).zip(run).filter(|(_, logit)| near(logit)).for_each(|(i, logit)| found(i, best - logit));
        }
    }
}

/// The greatest logit, unless it is infinite or any is NaN.
pub fn best(logits: &[f32]) -> Option<f32> {
    let (chunks, tail) = logits.as_chunks::<LANES>();
    let mut bests = [f32::NEG_INFINITY; LANES];
    for chunk in chunks {
        bests.iter_mut().zip(chunk).for_each(|(best, &logit)| *best = if *best > logit { *best } else { logit });
    }
    let best = bests.iter().chain(tail).copied().fold(f32::NEG_INFINITY, f32::max);
    let any_nan = logits.iter().fold(false, |any, logit| any | logit.is_nan());
    (best.is_finite() && !any_nan).then_some(best)
}

/// A token's probability relative to the best one's: `exp(-depth * inverse_temperature)`, or 0 where that is below 1e-34.
#[inline]
pub fn weight(depth: f32, inverse_temperature: f32) -> f32 {
    const UNDERFLOW: f32 = 80.0;
    // e^-x is 2^n * e^r, for the integer n that brings r nearest to 0, where six terms of its series suffice.
    let x = depth * inverse_temperature;
    let clamped = if x < UNDERFLOW { x } else { UNDERFLOW };
    let rounded = ROUNDER - clamped * std::f32::consts::LOG2_E;
    let r = (ROUNDER - rounded) * std::f32::consts::LN_2 - clamped;
    let series = 1.0 + r * (1.0 + r * (1.0 / 2.0 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0)))));
    let scaled = f32::from_bits(series.to_bits().wrapping_add(rounded.to_bits() << 23));
    if x < UNDERFLOW { scaled } else { 0.0 }
}

#[inline]
fn in_steps(depth: f32) -> u32 {
    const DEEPEST: f32 = (BINS * STEPS_PER_BIN - 1) as f32;
    let steps = depth * STEPS_PER_NAT;
    ((if steps < DEEPEST { steps } else { DEEPEST }) + ROUNDER).to_bits() - ROUNDER.to_bits()
}

#[inline]
fn bin(steps: u32) -> usize {
    // The remainder changes nothing, but spares a bounds check.
    steps as usize / STEPS_PER_BIN % BINS
}

#[inline]
fn entry(steps: u32) -> u64 {
    (1 << COUNT_SHIFT) + u64::from(steps)
}

fn far_edge(bin: Option<usize>) -> f32 {
    bin.filter(|&bin| bin < BINS - 1).map_or(f32::INFINITY, |bin| (bin + 1) as f32 / BINS_PER_NAT as f32)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_bounds_hold_the_total() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let spread = random.choice([0.01, 0.2, 5.0, 200.0]).unwrap();
            let logits: Vec<f32> = (0..random.usize(1..200)).map(|_| random.f32() * spread).collect();
            let inverse_temperature = random.choice([1e-6, 0.02, 1.0, 1.4, 20.0, 300.0, f32::MAX]).unwrap();
            let histogram = super::Histogram::of(&logits).unwrap();
            let (least, most) = histogram.total_bounds(inverse_temperature);
            assert!(
                (least..=most).contains(&histogram.total(&logits, inverse_temperature)),
                "{spread} at {inverse_temperature}"
            );
        }
    }

    #[test]
    fn weights_are_exponentials() {
        for depth in (0..8000).map(|i| i as f32 / 100.0) {
            let ratio = f64::from(super::weight(depth, 1.0)) / f64::from(-depth).exp();
            assert!((ratio - 1.0).abs() < 1e-5, "{ratio} at depth {depth}");
        }
        assert_eq!([0.0, 1e-9, f32::INFINITY].map(|depth| super::weight(depth, f32::MAX)), [1.0, 0.0, 0.0]);
    }
}
