//! A transformer as an [`Engine`]: rows are checked, cut into batches, and counted into their sequences.

use super::shortlist::Shortlist;
use super::transformer::Transformer;
use super::{Engine, EngineInfo, PassError, Row, SequenceId};
use crate::compute::{Backend, CACHE_BLOCK, Excerpt};
use crate::task::Cancel;
use crate::text::TokenId;

pub struct Runner<B: Backend> {
    pub transformer: Transformer<B>,
    pub info: EngineInfo,
    pub fingerprint: Option<String>,
    /// The positions that each sequence holds.
    lengths: Vec<usize>,
    shortlist: Option<Shortlist<B::Matrix>>,
    logits: Vec<f32>,
}

impl<B: Backend> Runner<B> {
    pub fn new(transformer: Transformer<B>, info: EngineInfo, fingerprint: Option<String>) -> Self {
        Self { transformer, info, fingerprint, lengths: Vec::new(), shortlist: None, logits: Vec::new() }
    }

    fn length(&mut self, sequence: SequenceId) -> &mut usize {
        self.lengths.resize(self.lengths.len().max(sequence + 1), 0);
        &mut self.lengths[sequence]
    }

    /// Cuts a sequence back to the first of its `rows`, and checks that they can follow.
    fn admit(&mut self, rows: &[Row]) -> Result<(), PassError> {
        let EngineInfo { vocabulary, context, .. } = self.info;
        let Row { sequence, position, .. } = rows[0];
        let kept = self.length(sequence);
        *kept = position.min(*kept);
        for (length, &Row { position, token, .. }) in (*kept..).zip(rows) {
            if position != length {
                return Err(PassError::Gap { position, length });
            } else if position >= context {
                return Err(PassError::ContextFull { position, context });
            } else if token as usize >= vocabulary {
                return Err(PassError::UnknownToken { token, vocabulary });
            }
        }
        Ok(())
    }
}

impl<B: Excerpt> Runner<B> {
    /// The keys and values of a block that the sequence has begun.
    fn block(&mut self, sequence: SequenceId, block: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.info.block_bytes());
        self.transformer.save(sequence, block, &mut bytes);
        self.transformer.backend.finish().is_ok().then_some(bytes)
    }
}

impl<B: Excerpt> Engine for Runner<B>
where
    Self: Send,
{
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        rows.chunk_by(|a, b| a.sequence == b.sequence).try_for_each(|rows| self.admit(rows))?;
        self.transformer.reserve(rows, self.info.batch).map_err(|cause| {
            let tokens = rows.iter().map(|row| row.position + 1).max().unwrap_or(0);
            PassError::Memory { tokens, cause }
        })?;
        self.logits.clear();
        self.logits.reserve_exact(rows.iter().filter(|row| row.needs_logits).count() * self.info.vocabulary);
        for batch in rows.chunks(self.info.batch) {
            let passed = self.transformer.forward(batch, cancel, &mut self.logits);
            self.transformer.backend.finish()?;
            passed.and(cancel.check())?;
        }
        rows.iter().for_each(|row| self.lengths[row.sequence] = row.position + 1);
        self.shortlist.iter().for_each(|shortlist| shortlist.spread(&mut self.logits, self.info.vocabulary));
        Ok(&self.logits)
    }

    fn narrow_to(&mut self, likely: &[TokenId]) {
        let Transformer { spec, backend, weights, .. } = &mut self.transformer;
        self.shortlist = self.shortlist.take().or_else(|| Shortlist::install(backend, weights, spec));
        let Some(shortlist) = &mut self.shortlist else { return };
        for &token in likely.iter().filter(|&&token| (token as usize) < spec.vocabulary) {
            shortlist.admit(backend, weights, token);
        }
    }

    fn release(&mut self, sequence: SequenceId) {
        self.transformer.release(sequence);
        *self.length(sequence) = 0;
    }

    fn fingerprint(&self) -> Option<&str> {
        self.fingerprint.as_deref()
    }

    fn save(&mut self, sequence: SequenceId, block: usize) -> Option<Vec<u8>> {
        if block < *self.length(sequence) / CACHE_BLOCK { self.block(sequence, block) } else { None }
    }

    fn copy_last_block(&mut self, from: SequenceId, to: SequenceId, length: usize) -> bool {
        if !(1..=*self.length(from)).contains(&length) {
            return false;
        }
        // What the block holds past `length` is never read, as after a sequence was cut back.
        let block = (length - 1) / CACHE_BLOCK;
        let is_copied = self.block(from, block).is_some_and(|bytes| self.restore(to, block, &bytes));
        if is_copied {
            *self.length(to) = length;
        }
        is_copied
    }

    fn restore(&mut self, sequence: SequenceId, block: usize, bytes: &[u8]) -> bool {
        let fits = bytes.len() == self.info.block_bytes()
            && block <= *self.length(sequence) / CACHE_BLOCK
            && block < self.info.context / CACHE_BLOCK;
        let is_restored = fits && self.transformer.restore(sequence, block, bytes).is_ok();
        if is_restored {
            *self.length(sequence) = (block + 1) * CACHE_BLOCK;
        }
        is_restored
    }
}
