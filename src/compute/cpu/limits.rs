//! Measures this machine's peak memory bandwidth and integer throughput, to compare the engine's
//! speed with.

use std::hint::black_box;
use std::time::Instant;

use super::matmul::STREAMS;
use super::pool::Pool;
use super::simd::Simd;
use crate::compute::memory::Block;
use crate::compute::packed::Lanes;
use crate::limits::{OutOfMemory, check_room};

/// Bytes a second, from the best of a few passes over more memory than any cache holds.
pub fn read_bandwidth<S: Simd>(s: S, pool: &mut Pool) -> Result<f64, OutOfMemory> {
    // An odd size keeps the streams out of each other's cache sets.
    const TASK: usize = 1023 << 10;
    const BYTES: usize = 512 * TASK;
    check_room(BYTES as u64)?;
    let mut memory = Block::new(BYTES)?;
    pool.for_each(memory.chunks_mut(TASK), TASK, |_, part| part.fill(1));
    Ok(best_rate(BYTES, || {
        pool.run(BYTES / TASK, TASK, &|tasks| {
            let lines: &[Lanes<f32>] = bytemuck::cast_slice(&memory[tasks.start * TASK..tasks.end * TASK]);
            s.run(
                #[inline(always)]
                || {
                    let mut most = [s.splat(0.0); STREAMS];
                    let length = lines.len() / STREAMS;
                    for line in 0..length {
                        for (stream, most) in most.iter_mut().enumerate() {
                            *most = s.max(*most, s.load(&lines[stream * length + line]));
                        }
                    }
                    black_box(most);
                },
            );
        });
    }))
}

/// Returns byte multiply-adds per second, with 32-bit sums. Narrow kernels can exceed this, since
/// they mostly use 16-bit sums.
pub fn integer_peak<S: Simd>(s: S, pool: &mut Pool) -> f64 {
    const STEPS: usize = 1 << 16;
    /// Enough independent sums to hide the latency, and few enough to stay in registers.
    const fn chains<S: Simd>() -> usize {
        if S::BOTH_PANELS < S::TOKENS { 5 } else { 12 }
    }
    let tasks = 64 * pool.threads();
    let products = STEPS * chains::<S>() * size_of::<S::I>();
    let inputs: Vec<[i32; 12]> = vec![[1; _]; 256];
    best_rate(tasks * products, || {
        pool.run(tasks, products, &|range| {
            s.run(
                #[inline(always)]
                || {
                    let [weights, ones] = black_box([s.splat_int(1); 2]);
                    let mut sums = [weights; 12];
                    for _ in 0..range.len() * STEPS / inputs.len() {
                        for inputs in &inputs {
                            for (sum, &input) in sums.iter_mut().zip(inputs).take(chains::<S>()) {
                                let input = s.splat_int(input);
                                *sum = match S::NARROW {
                                    true => s.dot_pairs(*sum, s.dot_quads(s.splat_int(0), weights, input), ones),
                                    false => s.dot_quads(*sum, weights, input),
                                };
                            }
                        }
                    }
                    black_box(sums);
                },
            );
        });
    })
}

fn best_rate(amount: usize, mut work: impl FnMut()) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        work();
        amount as f64 / start.elapsed().as_secs_f64()
    };
    (0..10).map(rate).fold(0.0, f64::max)
}
