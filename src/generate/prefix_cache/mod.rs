//! The prefix cache: it knows which tokens each of an engine's sequences holds, and feeds only the rest of a prompt.

mod disk;

use std::ops::Range;
use std::time::Instant;

pub use disk::DiskCache;

use super::costs::PassCosts;
use crate::model::{CACHE_BLOCK, Engine, EngineInfo, Part, PassError, Row, SequenceId};
use crate::task::Cancel;
use crate::text::TokenId;

/// The sequence that a chat uses. Methods that take no sequence act on this one.
const SEQUENCE: SequenceId = 0;

pub struct PrefixCache {
    pub(super) engine: Box<dyn Engine>,
    /// For each sequence, the ids that the engine has been fed.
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

    /// How many of the first `ids` need not be fed.
    pub fn shared(&self, ids: &[TokenId]) -> usize {
        self.shared_by(SEQUENCE, ids)
    }

    /// That is fewer than the tokens in common, if the sequence can no longer be rewound to where those end.
    pub(super) fn shared_by(&self, sequence: SequenceId, ids: &[TokenId]) -> usize {
        self.engine.resume_point(sequence, self.in_common(sequence, ids))
    }

    /// How many tokens of a `prompt` need not be fed for the logits that follow it. Its last token always must be.
    pub(super) fn reusable(&self, sequence: SequenceId, prompt: &[TokenId]) -> usize {
        self.shared_by(sequence, &prompt[..prompt.len() - 1])
    }

    fn in_common(&self, sequence: SequenceId, ids: &[TokenId]) -> usize {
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

    /// See [`Engine::checkpoint`].
    pub(super) fn checkpoint(&mut self, sequence: SequenceId) {
        self.engine.checkpoint(sequence);
    }

    /// One part of a whole block of the cache.
    pub fn save(&mut self, block: usize, part: Part) -> Option<Vec<u8>> {
        self.engine.save(SEQUENCE, block, part)
    }

    /// The blocks whose global parts, and those whose local parts, a sequence lacks to resume after so many `blocks`
    /// of `ids`.
    fn lacking(&self, sequence: SequenceId, ids: &[TokenId], blocks: usize) -> [(Part, Range<usize>); 2] {
        let ids = &ids[..blocks * CACHE_BLOCK];
        let global = self.in_common(sequence, ids) / CACHE_BLOCK..blocks;
        let local = self.info().local_blocks(blocks).start.max(self.shared_by(sequence, ids) / CACHE_BLOCK)..blocks;
        [(Part::Global, global), (Part::Local, local)]
    }

    /// Takes one part of a saved `block` of `ids`, if the sequence holds the tokens that it belongs after.
    fn restore(&mut self, sequence: SequenceId, ids: &[TokenId], block: usize, part: Part, bytes: &[u8]) -> bool {
        let ids = &ids[..(block + 1) * CACHE_BLOCK];
        let needed = if part == Part::Global { block * CACHE_BLOCK } else { ids.len() };
        let is_restored = self.in_common(sequence, ids) >= needed && self.engine.restore(sequence, block, part, bytes);
        if is_restored && part == Part::Global {
            *self.cached_mut(sequence) = ids.to_vec();
        }
        is_restored
    }

    /// Copies the whole blocks at the start of `ids` that another sequence holds and this one lacks, and the rest too
    /// if that holds all of `ids`, as it does for the later choices of a request.
    pub(super) fn copy_prefix(&mut self, sequence: SequenceId, ids: &[TokenId]) {
        let source = (0..self.cached.len()).max_by_key(|&other| self.shared_by(other, ids)).unwrap_or(sequence);
        let available = self.shared_by(source, ids);
        let blocks = self.engine.resume_point(source, available / CACHE_BLOCK * CACHE_BLOCK) / CACHE_BLOCK;
        if blocks * CACHE_BLOCK > self.shared_by(sequence, ids) {
            for (part, lacking) in self.lacking(sequence, ids, blocks) {
                for block in lacking {
                    // The source may have let go of the oldest local part, which only a further rewind would need.
                    let Some(bytes) = self.engine.save(source, block, part) else { continue };
                    if !self.restore(sequence, ids, block, part, &bytes) {
                        return;
                    }
                }
            }
        }
        // The last token is fed again in any case, for its logits.
        let shared = self.shared_by(sequence, ids);
        let lacks_only_the_rest = shared + 1 < ids.len() && shared / CACHE_BLOCK == ids.len() / CACHE_BLOCK;
        if lacks_only_the_rest && available == ids.len() && self.engine.copy_last_block(source, sequence, ids.len()) {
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
        let started = Instant::now();
        let mut rows = Vec::new();
        for &Feed { sequence, ref ids, wanted } in feeds {
            let shared = self.shared_by(sequence, &ids[..ids.len() - wanted]);
            if shared < ids.len() {
                let start = self.engine.rewind(sequence, shared);
                self.cached_mut(sequence).truncate(start);
                rows.extend(Row::run(sequence, start, &ids[start..], wanted));
            }
        }
        let Some(first) = rows.first() else { return Ok(&[]) };
        let logits = self.engine.forward(&rows, cancel)?;
        // The costs serve speculative decoding, which runs only while there is one sequence.
        if feeds.len() == 1 {
            self.costs.record(first.position, rows.len(), started.elapsed());
        }
        for row in &rows {
            self.cached[row.sequence].push(row.token);
        }
        Ok(logits)
    }
}
