//! What this machine can do at best, to hold the engine's speed against.

use std::hint::black_box;
use std::time::Instant;

use super::pool::Pool;
use super::simd::Simd;
use crate::compute::memory::Block;
use crate::compute::packed::Lanes;

/// Bytes a second, from the best of a few passes over more memory than any cache holds.
pub fn read_bandwidth<S: Simd>(s: S, pool: &mut Pool) -> f64 {
    const BYTES: usize = 512 << 20;
    const TASK: usize = 1 << 20;
    let mut memory = Block::new(BYTES);
    pool.for_each(memory.chunks_mut(TASK), TASK, |_, part| part.fill(1));
    let pass = |_| {
        let start = Instant::now();
        pool.run(BYTES / TASK, TASK, &|tasks| {
            let lines: &[[Lanes<f32>; 2]] = bytemuck::cast_slice(&memory[tasks.start * TASK..tasks.end * TASK]);
            s.run(
                #[inline(always)]
                || {
                    let mut most = [s.splat(0.0); 2];
                    for pair in lines {
                        for (most, line) in most.iter_mut().zip(pair) {
                            s.prefetch(line.as_ptr().cast::<u8>().wrapping_add(super::matmul::PREFETCH_DISTANCE));
                            *most = s.max(*most, s.load(line));
                        }
                    }
                    black_box(most);
                },
            );
        });
        BYTES as f64 / start.elapsed().as_secs_f64()
    };
    (0..8).map(pass).fold(0.0, f64::max)
}
