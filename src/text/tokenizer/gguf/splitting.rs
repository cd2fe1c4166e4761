//! The pre-tokenizers that GGUF files name. A file holds only the name, so each one's rules are kept here.

use tokenizers::SplitDelimiterBehavior::Isolated;
use tokenizers::pipeline::PreTokenizer;
use tokenizers::pre_tokenizers::{Sequence, Split, SplitPattern};

// These keep the publishers' exact spelling, because the tokenizers crate has fast paths for it.
const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA_3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN_2: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT_4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// The patterns that are known to run in linear time.
pub const USUAL_PATTERNS: [&str; 5] = [GPT_2, LLAMA_3, QWEN_2, TEKKEN, GPT_4O];

#[derive(Debug, Clone, Copy)]
pub struct Splitting {
    /// The patterns apply in order, each to the pieces that the previous one produced.
    patterns: &'static [&'static str],
    /// Whether a word that is in the vocabulary is taken whole, whatever its merges would give.
    pub whole_words: bool,
    /// Whether a BOS is added when the file does not say.
    pub adds_bos: bool,
}

impl Splitting {
    pub fn named(name: &str) -> Option<Self> {
        let plain = |patterns| Self { patterns, whole_words: false, adds_bos: false };
        let whole = |patterns| Self { patterns, whole_words: true, adds_bos: true };
        Some(match name {
            "default" => plain(&[r"[\p{P}$+<=>^~|]+", GPT_2, r"\p{N}+", "[0-9]{3}"]),
            "gpt-2" | "phi-2" => plain(&[GPT_2]),
            "smollm" | "starcoder" | "refact" => plain(&[r"\p{N}", GPT_2]),
            "llama-bpe" | "llama3" | "llama-v3" | "falcon3" | "pixtral" => whole(&[LLAMA_3]),
            "smaug-bpe" | "dbrx" => plain(&[LLAMA_3]),
            "qwen2" | "deepseek-r1-qwen" | "megrez" => plain(&[QWEN_2]),
            "tekken" => whole(&[TEKKEN]),
            "gpt-4o" => plain(&[GPT_4O]),
            _ => return None,
        })
    }

    pub fn pre_tokenizer(self) -> tokenizers::Result<PreTokenizer> {
        let split = |&pattern: &&str| Split::new(SplitPattern::Regex(pattern.into()), Isolated, false);
        let splits = self.patterns.iter().map(|pattern| split(pattern).map(PreTokenizer::Split));
        Ok(PreTokenizer::Sequence(Sequence::new(splits.collect::<Result<_, _>>()?)))
    }
}
