//! The one memory budget for all sequences: how many run, which slot each gets, and what is evicted for whom.
//!
//! A slot has a KV cache of its own, which outlasts its reply so that a later one can start from it.

use super::{Scheduler, SlotId};
use crate::generate::Generator;
use crate::limits::OutOfMemory;
use crate::model::{EngineInfo, Memory, PassError};
use crate::text::TokenId;

/// The default limit on replies that run together. Beyond it, a pass on a CPU grows about as fast as the replies in it.
pub const USUAL_SLOTS: usize = 8;

/// The slot that reading ahead and the disk cache fill.
const FIRST_SLOT: SlotId = 0;

/// Whose caches are kept between replies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlotPolicy {
    /// For one user. A reply takes the lowest free slot, and only the first slot keeps its cache.
    OneConversation,
    /// For a server. A reply takes the slot whose cache it continues, and all keep theirs while memory allows.
    ManyConversations,
}

/// As many slots as leave half of the free memory even with every context full, and at least one.
pub fn slots_that_fit(engine: &EngineInfo) -> usize {
    let full_cache = engine.sequence_bytes(engine.context).max(1);
    (Memory::measure().available / 2 / full_cache).clamp(1, USUAL_SLOTS as u64) as usize
}

impl Scheduler<'_> {
    /// The slot for a prompt of these `ids`. There must be room.
    pub(super) fn take_slot(&mut self, ids: &[TokenId]) -> SlotId {
        let slot = match self.policy {
            SlotPolicy::OneConversation => self.free_slots().next(),
            SlotPolicy::ManyConversations => self.best_slot(ids),
        };
        let slot = slot.expect("there is room");
        self.generator.idle_slots.retain(|&idle| idle != slot);
        slot
    }

    fn free_slots(&self) -> impl Iterator<Item = SlotId> {
        (0..self.slots).filter(|&slot| self.sequences.iter().all(|sequence| sequence.slot != slot))
    }

    /// The slot whose cache the prompt continues, else one that was never used, else the least recently used.
    fn best_slot(&self, ids: &[TokenId]) -> Option<SlotId> {
        let Generator { prefix_cache, idle_slots, .. } = &*self.generator;
        let mut idle = idle_slots.iter().copied().filter(|&slot| slot < self.slots);
        let shared = |&slot: &SlotId| prefix_cache.shared_by(slot, ids);
        // A cache is not given up for a small part of itself, such as a common system prompt.
        let continued = idle.clone().filter(|slot| 2 * shared(slot) >= prefix_cache.length(*slot)).max_by_key(shared);
        continued.or_else(|| self.free_slots().find(|slot| !idle_slots.contains(slot))).or_else(|| idle.next())
    }

    /// Takes back the slot of a reply that has ended.
    pub(super) fn vacate(&mut self, slot: SlotId) {
        self.generator.prefix_cache.checkpoint(slot);
        if self.policy == SlotPolicy::OneConversation && slot != FIRST_SLOT {
            self.generator.prefix_cache.release(slot);
        }
        self.generator.idle_slots.push(slot);
        self.trim_idle_caches();
    }

    /// The idle slots that still hold a cache, the least recently used first.
    fn idle_caches(&self) -> impl Iterator<Item = SlotId> {
        self.generator.idle_slots.iter().copied().filter(|&slot| self.generator.prefix_cache.length(slot) > 0)
    }

    /// Evicts idle caches until they take no more memory than stays free, so that other work never finds it gone.
    /// The latest is spared, since its conversation is the likeliest to go on.
    pub(super) fn trim_idle_caches(&mut self) {
        let idle: Vec<_> = self.idle_caches().collect();
        let prefix_cache = &mut self.generator.prefix_cache;
        for oldest in 0..idle.len().saturating_sub(1) {
            let bytes = |&slot: &SlotId| prefix_cache.info().sequence_bytes(prefix_cache.length(slot));
            if Memory::has_room_for(idle[oldest..].iter().map(bytes).sum()) {
                return;
            }
            prefix_cache.release(idle[oldest]);
        }
    }

    /// Gives up one thing after a pass found no memory: an idle cache, else the drafter, else one reply.
    pub(super) fn free_memory(&mut self, cause: OutOfMemory) {
        let oldest = self.idle_caches().next();
        let Generator { prefix_cache, speculator, .. } = &mut *self.generator;
        if let Some(slot) = oldest {
            return prefix_cache.release(slot);
        }
        if speculator.as_mut().is_some_and(|speculator| speculator.dismiss_drafter()) {
            return;
        }
        // A reply that is still in prefill loses least, and the longest one needs most.
        let sequences = self.sequences.iter_mut();
        if let Some(sequence) = sequences.max_by_key(|sequence| (sequence.is_in_prefill(), sequence.reply.ids().len()))
        {
            sequence.failure = Some(PassError::Memory { tokens: sequence.reply.ids().len(), cause }.into());
            prefix_cache.release(sequence.slot);
        }
    }
}
