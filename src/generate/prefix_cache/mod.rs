//! An engine that is fed only what its cache lacks.

mod disk;

use std::time::Instant;

pub use disk::DiskCache;

use super::costs::PassCosts;
use crate::model::{CACHE_BLOCK, Engine, EngineInfo, PassError, Row, SequenceId};
use crate::task::Cancel;
use crate::text::TokenId;

/// The one that a chat uses, and that methods mean unless they name another.
const SEQUENCE: SequenceId = 0;

pub struct PrefixCache {
    pub(super) engine: Box<dyn Engine>,
    /// For each sequence, the ids whose keys and values the engine holds.
    cached: Vec<Vec<TokenId>>,
    pub(super) costs: PassCosts,
}

/// What one sequence is to hold after a pass.
pub(super) struct Feed {
    pub sequence: SequenceId,
    pub ids: Vec<TokenId>,
    /// How many of the last need logits. Those are fed even if they are cached.
    pub wanted: usize,
}

impl PrefixCache {
    pub(super) fn new(engine: Box<dyn Engine>) -> Self {
        Self { costs: PassCosts::guess(engine.info(), engine.pace()), engine, cached: vec![Vec::new()] }
    }

    pub fn info(&self) -> &EngineInfo {
        self.engine.info()
    }

    /// How many of the first `ids` are in the cache.
    pub fn shared(&self, ids: &[TokenId]) -> usize {
        self.shared_by(SEQUENCE, ids)
    }

    pub(super) fn shared_by(&self, sequence: SequenceId, ids: &[TokenId]) -> usize {
        self.cached.get(sequence).into_iter().flatten().zip(ids).take_while(|(cached, id)| cached == id).count()
    }

    pub(super) fn length(&self, sequence: SequenceId) -> usize {
        self.cached.get(sequence).map_or(0, Vec::len)
    }

    fn cached_mut(&mut self, sequence: SequenceId) -> &mut Vec<TokenId> {
        self.cached.resize(self.cached.len().max(sequence + 1), Vec::new());
        &mut self.cached[sequence]
    }

    /// Frees a sequence's cache.
    pub(super) fn release(&mut self, sequence: SequenceId) {
        self.engine.release(sequence);
        self.cached_mut(sequence).clear();
    }

    /// See [`Engine::fingerprint`].
    pub fn fingerprint(&self) -> Option<&str> {
        self.engine.fingerprint()
    }

    /// One whole block of the cache.
    pub fn save(&mut self, block: usize) -> Option<Vec<u8>> {
        self.engine.save(SEQUENCE, block)
    }

    /// Takes the saved block with which `ids` end, if it holds all that come before it.
    pub fn restore(&mut self, ids: &[TokenId], bytes: &[u8]) -> bool {
        self.restore_into(SEQUENCE, ids, bytes)
    }

    fn restore_into(&mut self, sequence: SequenceId, ids: &[TokenId], bytes: &[u8]) -> bool {
        let start = ids.len() - CACHE_BLOCK;
        let is_restored =
            self.shared_by(sequence, ids) >= start && self.engine.restore(sequence, start / CACHE_BLOCK, bytes);
        if is_restored {
            *self.cached_mut(sequence) = ids.to_vec();
        }
        is_restored
    }

    /// Copies the whole blocks at the start of `ids` that another sequence holds and this one lacks, and the rest too
    /// if that holds all of `ids`, as it does for the later choices of a request.
    pub(super) fn copy_prefix(&mut self, sequence: SequenceId, ids: &[TokenId]) {
        let blocks = |sequence| self.shared_by(sequence, ids) / CACHE_BLOCK;
        let lender = (0..self.cached.len()).max_by_key(|&other| self.shared_by(other, ids)).unwrap_or(sequence);
        for block in blocks(sequence)..blocks(lender) {
            let Some(bytes) = self.engine.save(lender, block) else { return };
            if !self.restore_into(sequence, &ids[..(block + 1) * CACHE_BLOCK], &bytes) {
                return;
            }
        }
        // The last token is read again in any case, for its logits.
        let lacks_rest = self.shared_by(sequence, ids) + 1 < ids.len() && self.shared_by(lender, ids) == ids.len();
        if lacks_rest && self.engine.copy_last_block(lender, sequence, ids.len()) {
            *self.cached_mut(sequence) = ids.to_vec();
        }
    }

    /// Brings `ids` into the cache in one pass, and returns the logits of the last `wanted`.
    pub fn read(&mut self, ids: &[TokenId], wanted: usize, cancel: &Cancel) -> Result<&[f32], PassError> {
        self.feed(&[Feed { sequence: SEQUENCE, ids: ids.to_vec(), wanted }], cancel)
    }

    /// One pass for several sequences. Returns the logits that they want, in order.
    pub(super) fn feed(&mut self, feeds: &[Feed], cancel: &Cancel) -> Result<&[f32], PassError> {
        cancel.check()?;
        let (started, mut rows) = (Instant::now(), Vec::new());
        for &Feed { sequence, ref ids, wanted } in feeds {
            let start = self.shared_by(sequence, ids).min(ids.len() - wanted);
            if start < ids.len() {
                self.cached_mut(sequence).truncate(start);
                rows.extend(Row::run(sequence, start, &ids[start..], wanted));
            }
        }
        let Some(first) = rows.first() else { return Ok(&[]) };
        let logits = self.engine.forward(&rows, cancel)?;
        // The costs are those of one sequence, which alone is drafted for.
        if feeds.len() == 1 {
            self.costs.record(first.position, rows.len(), started.elapsed());
        }
        rows.iter().for_each(|row| self.cached[row.sequence].push(row.token));
        Ok(logits)
    }
}
