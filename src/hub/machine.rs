//! Which of the catalog's models suits this machine.

use std::path::Path;
use std::time::Duration;

use super::{Listed, catalog};
use crate::compute::cpu::{Cpu, Isa};
use crate::files::{read_text, write_atomically};
use crate::model::Memory;

/// Decoding a token reads all the weights once, and replies should come at least as fast as people
/// read.
const LEAST_PASSES_A_SECOND: f64 = 10.0;
/// The weights may take a third of the memory. The rest is for the KV cache, the draft model and
/// other programs.
const SHARE_OF_MEMORY: u64 = 3;
/// The measurement expires, in case it was taken while the machine was busy.
const REMEMBERED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// Twice the memory that measuring takes. With less, the machine is assumed to be slow.
const ROOM_TO_MEASURE: u64 = 1 << 30;
const SLOW: f64 = 5e9;

#[derive(Debug, Clone, Copy)]
pub struct Machine {
    memory: u64,
    /// Bytes a second.
    bandwidth: f64,
}

impl Machine {
    /// Uses a known bandwidth without measuring it. `note` is the file that stores it, in GB/s.
    pub fn recall(note: &Path) -> Option<Self> {
        let is_fresh = note
            .metadata()
            .and_then(|data| data.modified())
            .is_ok_and(|then| then.elapsed().is_ok_and(|age| age < REMEMBERED_FOR));
        let noted = read_text(note, 64).ok().filter(|_| is_fresh);
        let mut figures = [std::env::var("LLAMATTY_BANDWIDTH").ok(), noted].into_iter().flatten();
        let gigabytes = figures.find_map(|text| text.trim().parse::<f64>().ok().filter(|figure| *figure > 0.0))?;
        Some(Self { memory: Memory::measure().total, bandwidth: gigabytes * 1e9 })
    }

    /// Measures the bandwidth unless it is known. That keeps all cores busy for a moment.
    pub fn measure(note: &Path) -> Self {
        Self::recall(note).unwrap_or_else(|| {
            let memory = Memory::measure();
            // A debug build would measure its own slowness, and leave that figure for other builds.
            let isa = Isa::choose().ok().filter(|_| memory.available >= ROOM_TO_MEASURE && !cfg!(debug_assertions));
            let measured = isa.and_then(|isa| Cpu::new(isa, None).read_bandwidth().ok());
            if let Some(bandwidth) = measured {
                // A cache that cannot be written costs only time.
                let _ = write_atomically(note, format!("{:.1}\n", bandwidth / 1e9).as_bytes());
            }
            Self { memory: memory.total, bandwidth: measured.unwrap_or(SLOW) }
        })
    }

    /// Returns the largest of the catalog's favourites that runs comfortably, or else the smallest.
    pub fn best(&self) -> &'static catalog::Entry {
        let mut favourites: Vec<_> = catalog::entries().iter().filter(|entry| entry.favourite).collect();
        favourites.sort_by_key(|entry| entry.memory());
        let limit = (self.memory / SHARE_OF_MEMORY).min((self.bandwidth / LEAST_PASSES_A_SECOND) as u64);
        favourites.iter().rfind(|entry| entry.memory() <= limit).unwrap_or(&favourites[0])
    }

    pub fn mark_best(&self, models: &mut [Listed]) {
        let best = &self.best().repository;
        for model in models {
            model.best = model.id == *best;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcer_of_memory_and_bandwidth_decides() {
        for (memory, bandwidth, best) in [
            (16.0, 60.0, "qwen3-4b"),
            (8.0, 25.0, "qwen3-4b"),
            (16.0, 21.0, "llama-3.2-3b"),
            (4.0, 60.0, "qwen3-1.7b"),
            (64.0, 8.0, "smollm2-360m"),
            (0.25, 1.0, "smollm2-135m"),
        ] {
            assert_eq!(Machine { memory: (memory * 1e9) as u64, bandwidth: bandwidth * 1e9 }.best().name, best);
        }
    }
}
