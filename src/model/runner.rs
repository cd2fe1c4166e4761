//! A transformer as an [`Engine`]: rows are checked, cut into batches, and counted into their sequences.

use super::shortlist::Shortlist;
use super::transformer::Transformer;
use super::{Engine, EngineInfo, Part, PassError, Row, SequenceId};
use crate::compute::{Backend, CACHE_BLOCK, Excerpt};
use crate::task::Cancel;
use crate::text::TokenId;

pub struct Runner<B: Backend> {
    pub transformer: Transformer<B>,
    pub info: EngineInfo,
    pub fingerprint: Option<String>,
    shortlist: Option<Shortlist<B::Matrix>>,
    logits: Vec<f32>,
}

impl<B: Backend> Runner<B> {
    pub fn new(transformer: Transformer<B>, info: EngineInfo, fingerprint: Option<String>) -> Self {
        Self { transformer, info, fingerprint, shortlist: None, logits: Vec::new() }
    }

    /// Checks that the `rows` of one sequence continue it.
    fn check(&mut self, rows: &[Row]) -> Result<(), PassError> {
        let EngineInfo { vocabulary, context, .. } = self.info;
        let state = self.transformer.sequence(rows[0].sequence);
        if state.resume_point(state.length()) != state.length() {
            return Err(PassError::Incomplete);
        }
        for (length, &Row { position, token, .. }) in (state.length()..).zip(rows) {
            if position != length {
                return Err(PassError::Position { position, length });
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
    /// One part of a block that the sequence has at least begun.
    fn block(&mut self, sequence: SequenceId, block: usize, part: Part) -> Option<Vec<u8>> {
        let Transformer { sequences, backend, .. } = &mut self.transformer;
        let state = sequences.get(sequence).filter(|state| state.holds(block, part))?;
        let mut bytes = Vec::with_capacity(self.info.block_bytes(part));
        state.save(backend, block, part, &mut bytes);
        backend.finish().is_ok().then_some(bytes)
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
        by_sequence(rows).try_for_each(|rows| self.check(rows))?;
        let logit_rows = rows.iter().filter(|row| row.needs_logits).count();
        self.logits.clear();
        for batch in rows.chunks(self.info.batch) {
            self.transformer.reserve(batch, logit_rows).map_err(|cause| {
                let tokens = rows.iter().map(|row| row.position + 1).max().unwrap_or(0);
                PassError::Memory { tokens, cause }
            })?;
            self.logits.reserve_exact((logit_rows * self.info.vocabulary).saturating_sub(self.logits.len()));
            let outcome = self.transformer.forward(batch, cancel, &mut self.logits);
            self.transformer.backend.finish()?;
            outcome.and(cancel.check())?;
            for rows in by_sequence(batch) {
                self.transformer.sequence(rows[0].sequence).advance(rows[0].position + rows.len());
            }
        }
        if let Some(shortlist) = &self.shortlist {
            shortlist.spread(&mut self.logits, self.info.vocabulary);
        }
        Ok(&self.logits)
    }

    fn rewind(&mut self, sequence: SequenceId, position: usize) -> usize {
        self.transformer.sequence(sequence).rewind(position)
    }

    fn resume_point(&self, sequence: SequenceId, position: usize) -> usize {
        self.transformer.sequences.get(sequence).map_or(0, |state| state.resume_point(position))
    }

    fn checkpoint(&mut self, sequence: SequenceId) {
        self.transformer.sequence(sequence).checkpoint();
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
    }

    fn fingerprint(&self) -> Option<&str> {
        self.fingerprint.as_deref()
    }

    fn save(&mut self, sequence: SequenceId, block: usize, part: Part) -> Option<Vec<u8>> {
        let is_whole = block < self.transformer.sequence(sequence).length() / CACHE_BLOCK;
        if is_whole { self.block(sequence, block, part) } else { None }
    }

    fn restore(&mut self, sequence: SequenceId, block: usize, part: Part, bytes: &[u8]) -> bool {
        let whole_blocks = self.transformer.sequence(sequence).length() / CACHE_BLOCK;
        let has_a_place = match part {
            Part::Global => block <= whole_blocks && block < self.info.context / CACHE_BLOCK,
            Part::Local => block < whole_blocks,
        };
        has_a_place
            && bytes.len() == self.info.block_bytes(part)
            && self.transformer.restore(sequence, block, part, bytes).is_ok()
    }

    fn copy_last_block(&mut self, from: SequenceId, to: SequenceId, length: usize) -> bool {
        if !(1..=self.transformer.sequence(from).length()).contains(&length) {
            return false;
        }
        let block = (length - 1) / CACHE_BLOCK;
        let [Some(global), Some(local)] = Part::ALL.map(|part| self.block(from, block, part)) else { return false };
        if !self.restore(to, block, Part::Global, &global) {
            return false;
        }
        // Without memory for the local part, the sequence resumes from the start of the block.
        self.restore(to, block, Part::Local, &local);
        // What the block holds past `length` is never read, as after a rewind.
        self.transformer.sequence(to).truncate(length);
        true
    }
}

fn by_sequence(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| a.sequence == b.sequence)
}
