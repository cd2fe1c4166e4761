//! SentencePiece BPE: each piece has a score, and the adjacent pair that makes the best-scoring
//! piece is merged first.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, HashMap};

use super::fallback_byte;
use crate::text::TokenId;

/// `<unk>`, `<s>` and `</s>` open every llama2.c vocabulary.
const LLAMA2C_CONTROLS: usize = 3;

pub(super) struct SentencePieceVocabulary {
    /// What each id stands for.
    pieces: Vec<Box<[u8]>>,
    /// The pieces that text can become, with their ids and scores.
    words: HashMap<Box<[u8]>, (TokenId, Score)>,
    /// `[256]`: the id of each byte, for characters that have no piece.
    byte_ids: Vec<TokenId>,
    /// `[256, 256]`: whether two bytes are neighbours in some word. No merge crosses a pair that is not.
    joins: Vec<bool>,
}

pub(super) struct Piece {
    pub text: Box<[u8]>,
    pub score: f32,
    pub control: bool,
}

impl SentencePieceVocabulary {
    /// The file is a `u32` that we do not need, then each piece as an `f32` score, a `u32` length and its bytes.
    pub fn parse_llama2c(file: &[u8]) -> Result<Self, String> {
        fn next_piece(rest: &[u8]) -> Option<(f32, &[u8], &[u8])> {
            let (score, rest) = rest.split_first_chunk()?;
            let (length, rest) = rest.split_first_chunk()?;
            let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some((f32::from_le_bytes(*score), text, rest))
        }
        let mut pieces = Vec::new();
        let mut rest = file.get(4..).unwrap_or_default();
        while !rest.is_empty() {
            let (score, text, after) = next_piece(rest)
                .filter(|(_, text, _)| !text.is_empty())
                .ok_or_else(|| format!("entry {} is cut short, or this is no llama2.c tokenizer", pieces.len()))?;
            pieces.push(Piece { text: text.into(), score, control: pieces.len() < LLAMA2C_CONTROLS });
            rest = after;
        }
        if pieces.len() < LLAMA2C_CONTROLS {
            return Err(format!("it has only {} entries", pieces.len()));
        }
        Ok(Self::new(pieces.into_iter()))
    }

    pub fn new(pieces: impl ExactSizeIterator<Item = Piece>) -> Self {
        let mut vocabulary = Self {
            pieces: Vec::with_capacity(pieces.len()),
            words: HashMap::with_capacity(pieces.len()),
            byte_ids: vec![0; 256],
            joins: vec![false; 256 * 256],
        };
        for (id, piece) in (0..).zip(pieces) {
            if let Some(byte) = fallback_byte(&piece.text) {
                vocabulary.byte_ids[usize::from(byte)] = id;
                vocabulary.pieces.push([byte].into());
                continue;
            }
            if !piece.control {
                // Adding zero makes -0 and 0 the same score.
                vocabulary.words.entry(piece.text.clone()).or_insert((id, Score(piece.score + 0.0)));
                for pair in piece.text.windows(2) {
                    vocabulary.joins[join_index(pair)] = true;
                }
            }
            vocabulary.pieces.push(piece.text);
        }
        vocabulary
    }

    pub fn size(&self) -> usize {
        self.pieces.len()
    }

    pub fn bytes(&self, id: TokenId) -> &[u8] {
        self.pieces.get(id as usize).map_or(&[], |piece| piece)
    }

    /// Encodes `text` in stretches that no merge can cross, which are mostly single words.
    pub fn encode(&self, text: &str, adds_space: bool) -> Vec<TokenId> {
        let text = [if adds_space { " " } else { "" }, text].concat();
        let mut ids = Vec::new();
        let mut merger =
            Merger { vocabulary: self, text: text.as_bytes(), symbols: Vec::new(), queue: BinaryHeap::new() };
        for (start, c) in text.char_indices() {
            let end = start + c.len_utf8();
            let character = &text.as_bytes()[start..end];
            if start > 0 && !self.joins[join_index(&text.as_bytes()[start - 1..])] {
                merger.finish(&mut ids);
            }
            if let Some(&(id, _)) = self.words.get(character) {
                merger.push(id, start, end);
            } else {
                merger.finish(&mut ids);
                ids.extend(character.iter().map(|&byte| self.byte_ids[usize::from(byte)]));
            }
        }
        merger.finish(&mut ids);
        ids
    }
}

fn join_index(pair: &[u8]) -> usize {
    usize::from(pair[0]) * 256 + usize::from(pair[1])
}

/// Merges one stretch of text.
struct Merger<'a> {
    vocabulary: &'a SentencePieceVocabulary,
    text: &'a [u8],
    /// A linked list. A merge keeps its left symbol, and leaves the right one without an id.
    symbols: Vec<Symbol>,
    queue: BinaryHeap<Merge>,
}

struct Symbol {
    id: Option<TokenId>,
    start: usize,
    end: usize,
    previous: Option<usize>,
    next: usize,
}

/// A candidate merge. The heap pops the best score first, and the leftmost among equals.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merge {
    score: Score,
    left: Reverse<usize>,
    /// Where the right symbol ended when this was queued, which shows whether it has changed since.
    end: usize,
    id: TokenId,
}

impl Merger<'_> {
    fn push(&mut self, id: TokenId, start: usize, end: usize) {
        let previous = self.symbols.len().checked_sub(1);
        self.symbols.push(Symbol { id: Some(id), start, end, previous, next: self.symbols.len() + 1 });
        self.offer(previous);
    }

    /// Queues the merge of `left` with the symbol after it, if that makes a word.
    fn offer(&mut self, left: Option<usize>) {
        if let Some(left) = left
            && let Some(right) = self.symbols.get(self.symbols[left].next)
            && let Some(&(id, score)) = self.vocabulary.words.get(&self.text[self.symbols[left].start..right.end])
        {
            self.queue.push(Merge { score, left: Reverse(left), end: right.end, id });
        }
    }

    fn finish(&mut self, ids: &mut Vec<TokenId>) {
        while let Some(Merge { left: Reverse(left), end, id, .. }) = self.queue.pop() {
            let right = self.symbols[left].next;
            if self.symbols[left].id.is_none() || self.symbols.get(right).is_none_or(|right| right.end != end) {
                continue;
            }
            let next = self.symbols[right].next;
            self.symbols[right].id = None;
            self.symbols[left] = Symbol { id: Some(id), end, next, ..self.symbols[left] };
            if let Some(next) = self.symbols.get_mut(next) {
                next.previous = Some(left);
            }
            self.offer(self.symbols[left].previous);
            self.offer(Some(left));
        }
        ids.extend(self.symbols.drain(..).filter_map(|symbol| symbol.id));
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Score(f32);

impl Eq for Score {}

impl Ord for Score {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Score {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The definition: merge the best pair of neighbours, the leftmost among equals, until none is left.
    fn by_definition(words: &[(String, f32)], text: &str) -> Vec<String> {
        let mut symbols: Vec<String> = format!(" {text}").chars().map(String::from).collect();
        loop {
            let score = |i: usize| words.iter().find(|(word, _)| *word == symbols[i..i + 2].concat()).map(|w| (i, w.1));
            let best = (0..symbols.len() - 1).filter_map(score).reduce(|a, b| if b.1 > a.1 { b } else { a });
            let Some((i, _)) = best else { return symbols };
            let right = symbols.remove(i + 1);
            symbols[i] += &right;
        }
    }

    #[test]
    fn merging_follows_its_definition() {
        let mut random = fastrand::Rng::with_seed(1);
        let text = |random: &mut fastrand::Rng, length| -> String {
            (0..length).map(|_| random.choice([' ', 'a', 'b', 'é']).unwrap()).collect()
        };
        for _ in 0..300 {
            let mut words = Vec::from([" ", "a", "b", "é"].map(|word| (word.to_owned(), 0.0)));
            words.extend((0..random.usize(..30)).map(|i| (text(&mut random, 2 + i % 3), f32::from(random.u8(..4)))));
            let piece = |i: usize| Piece { text: words[i].0.as_bytes().into(), score: words[i].1, control: false };
            let vocabulary = SentencePieceVocabulary::new((0..words.len()).map(piece));
            let text = text(&mut random, 30);
            let pieces: Vec<&str> = vocabulary.encode(&text, true).iter().map(|&id| &*words[id as usize].0).collect();
            assert_eq!(pieces, by_definition(&words, &text));
        }
    }
}
