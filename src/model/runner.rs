//! A transformer as an [`Engine`]: rows are checked, cut into batches, and counted into their sequences.

use super::transformer::Transformer;
use super::{Engine, EngineInfo, PassError, Row, SequenceId};
use crate::compute::Backend;
use crate::task::Cancel;

pub struct Runner<B: Backend> {
    transformer: Transformer<B>,
    info: EngineInfo,
    /// The positions that each sequence holds.
    lengths: Vec<usize>,
    logits: Vec<f32>,
}

impl<B: Backend> Runner<B> {
    pub fn new(transformer: Transformer<B>, info: EngineInfo) -> Self {
        Self { transformer, info, lengths: Vec::new(), logits: Vec::new() }
    }

    /// Cuts a sequence back to the first of its `rows`, and checks that they can follow.
    fn admit(&mut self, rows: &[Row]) -> Result<(), PassError> {
        let EngineInfo { vocabulary, context, .. } = self.info;
        let Row { sequence, position, .. } = rows[0];
        self.lengths.resize(self.lengths.len().max(sequence + 1), 0);
        self.lengths[sequence] = self.lengths[sequence].min(position);
        for (length, &Row { position, token, .. }) in (self.lengths[sequence]..).zip(rows) {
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

impl<B: Backend> Engine for Runner<B>
where
    Self: Send,
{
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        rows.chunk_by(|a, b| a.sequence == b.sequence).try_for_each(|rows| self.admit(rows))?;
        self.logits.clear();
        for batch in rows.chunks(self.info.batch) {
            self.transformer.forward(batch, cancel, &mut self.logits)?;
        }
        rows.iter().for_each(|row| self.lengths[row.sequence] = row.position + 1);
        Ok(&self.logits)
    }

    fn release(&mut self, sequence: SequenceId) {
        self.transformer.release(sequence);
        if let Some(length) = self.lengths.get_mut(sequence) {
            *length = 0;
        }
    }
}
