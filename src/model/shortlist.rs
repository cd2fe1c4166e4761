//! An output layer cut down to the tokens that are likely here, for a drafter: its whole vocabulary would be a third of
//! its weights or more.
//!
//! Tokenizers number tokens by frequency, so the first ones always stay. The other entries go to the blocks of tokens
//! that were most recently named as likely.

use super::Spec;
use super::weights::Weights;
use crate::compute::{Excerpt, ROW_BLOCK};
use crate::limits::check_room;
use crate::text::TokenId;

const FEWEST_BLOCKS: usize = 320;
const SHARE_OF_VOCABULARY: usize = 8;
const STAYING_BLOCKS: usize = 128;

pub struct Shortlist<Matrix> {
    /// The output layer that it stands in for, unless that is the embedding table.
    whole: Option<Matrix>,
    /// For each block of the shortlist's rows, the block of the vocabulary that it holds, and when that was last named.
    entries: Vec<(usize, u64)>,
    clock: u64,
}

impl<Matrix> Shortlist<Matrix> {
    /// Puts itself in place of the output layer, unless the vocabulary is too small to gain by it or memory is short.
    pub fn install<B: Excerpt<Matrix = Matrix>>(
        backend: &mut B,
        weights: &mut Weights<Matrix, B::Vector>,
        spec: &Spec,
    ) -> Option<Self> {
        let blocks = FEWEST_BLOCKS.max(spec.vocabulary / ROW_BLOCK / SHARE_OF_VOCABULARY);
        let most_bytes = blocks * ROW_BLOCK * spec.dim * size_of::<f32>();
        (2 * blocks * ROW_BLOCK <= spec.vocabulary && check_room(most_bytes as u64).is_ok()).then(|| {
            let excerpt = backend.first_blocks(weights.output(), blocks);
            Self {
                whole: weights.output.replace(excerpt),
                entries: (0..blocks).map(|block| (block, 0)).collect(),
                clock: 0,
            }
        })
    }

    pub fn admit<B: Excerpt<Matrix = Matrix>>(
        &mut self,
        backend: &mut B,
        weights: &mut Weights<Matrix, B::Vector>,
        token: TokenId,
    ) {
        let block = token as usize / ROW_BLOCK;
        let entries = self.entries.iter().enumerate().skip(STAYING_BLOCKS);
        // The block keeps its entry if it has one. Otherwise it reentries the least recently named, and of those the rarest.
        let chosen = entries.min_by_key(|&(_, &(held, named))| (held != block, named, usize::MAX - held));
        let Some((index, &(held, _))) = chosen.filter(|_| block >= STAYING_BLOCKS) else { return };
        let Some(excerpt) = &mut weights.output else { return };
        if held != block {
            backend.copy_block(self.whole.as_ref().unwrap_or(&weights.embedding), block, excerpt, index);
        }
        self.clock += 1;
        self.entries[index] = (block, self.clock);
    }

    /// Widens rows of logits from the shortlist to the whole vocabulary, in which other tokens are impossible.
    pub fn spread(&self, logits: &mut Vec<f32>, vocabulary: usize) {
        let short = logits.clone();
        let width = self.entries.len() * ROW_BLOCK;
        logits.clear();
        logits.resize(short.len() / width * vocabulary, f32::NEG_INFINITY);
        for (short, whole) in short.chunks(width).zip(logits.chunks_mut(vocabulary)) {
            for (short, (block, _)) in short.chunks(ROW_BLOCK).zip(&self.entries) {
                whole[block * ROW_BLOCK..].iter_mut().zip(short).for_each(|(whole, &short)| *whole = short);
            }
        }
    }
}
