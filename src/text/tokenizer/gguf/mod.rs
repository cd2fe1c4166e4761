//! The vocabulary inside a GGUF file. It tokenizes text as llama.cpp does.

mod entries;
mod splitting;

use aho_corasick::{AhoCorasick, MatchKind};
use tokenizers::EncodeOptions;
use tokenizers::models::bpe::{BPE, BpeConfig};
use tokenizers::pipeline::Model;

use self::entries::{Entry, Use};
use self::splitting::Splitting;
pub(super) use self::splitting::USUAL_PATTERNS;
use super::json::byte_level_bytes;
use super::scored::{Piece, SentencePieceVocabulary};
use crate::format::gguf::Header;
use crate::text::TokenId;
use crate::text::control::Control;

/// SentencePiece's spelling of a space.
const SPACE: char = '▁';

pub(super) struct GgufVocabulary {
    words: Words,
    size: usize,
    bos: Option<TokenId>,
    literals: AhoCorasick,
    /// In the order of `literals`.
    literal_ids: Vec<TokenId>,
}

enum Words {
    SentencePiece { vocabulary: SentencePieceVocabulary, adds_space: bool },
    Bpe { merger: tokenizers::Tokenizer, pieces: Vec<Box<[u8]>> },
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    SentencePiece,
    Bpe(Splitting),
}

impl Kind {
    pub fn of(header: &Header) -> Result<Self, String> {
        match (header.get("tokenizer.ggml.model").text(), header.get("tokenizer.ggml.pre").text()) {
            (Some("llama"), _) => Ok(Self::SentencePiece),
            (Some("gpt2"), Some(name)) => Splitting::named(name)
                .map(Self::Bpe)
                .ok_or_else(|| format!("has the pre-tokenizer {name:?}, which is not supported; choose another model")),
            (Some("gpt2"), None) => {
                Err("names no pre-tokenizer, so it would misread text; take a newer conversion of the model".into())
            }
            (None | Some("none" | "no_vocab"), _) => Err("has no vocabulary; take a file that has one".into()),
            (Some(kind), _) => {
                Err(format!("has a vocabulary of the kind {kind:?}, which is not supported; choose another model"))
            }
        }
    }

    /// The id of the token for a role such as `bos`.
    pub fn named(self, header: &Header, role: &str) -> Option<TokenId> {
        let usual = (0..).zip(["unknown", "bos", "eos"]).find(|&(_, name)| name == role).map(|(id, _)| id);
        let given = header.get(&format!("tokenizer.ggml.{role}_token_id")).integer();
        given.or(usual.filter(|_| matches!(self, Self::SentencePiece)))
    }
}

impl GgufVocabulary {
    pub fn read(header: &Header, kind: Kind, template: &str) -> tokenizers::Result<(Self, Vec<Control>)> {
        let named: Vec<_> = ["bos", "eos", "eot", "eom"].iter().filter_map(|role| kind.named(header, role)).collect();
        let entries = entries::read(header, template, &named)?;
        let flag = |name: &str, usual| header.get(&format!("tokenizer.ggml.{name}")).flag().unwrap_or(usual);
        let (words, adds_bos) = match kind {
            Kind::SentencePiece => (Words::scored(&entries, flag("add_space_prefix", true)), true),
            Kind::Bpe(splitting) => (Words::merged(&entries, header, splitting)?, splitting.adds_bos),
        };
        let size = entries.len();
        let bos = kind.named(header, "bos").filter(|&id| (id as usize) < size && flag("add_bos_token", adds_bos));

        let literals = (0..).zip(&entries).filter(|(_, entry)| entry.used_as == Use::Literal);
        let (literal_ids, spellings): (_, Vec<_>) = literals.map(|(id, entry)| (id, &*entry.text)).unzip();
        let literals = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings)?;

        // GGUF has no field for this: most of Phi-3's control tokens swallow the white space after them.
        let is_phi_3 = matches!(kind, Kind::SentencePiece) && header.get("general.architecture").text() == Some("phi3");
        let controls = (0..).zip(&entries).filter_map(|(id, Entry { text, used_as, .. })| {
            let Use::Control { hidden } = *used_as else { return None };
            let trims_after = is_phi_3 && !["<unk>", "<s>", "<|endoftext|>"].contains(&&**text);
            Some(Control { id, spelling: text.to_string(), hidden, trims: (false, trims_after) })
        });
        Ok((Self { words, size, bos, literals, literal_ids }, controls.collect()))
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn bos(&self) -> Option<TokenId> {
        self.bos
    }

    pub fn encode(&self, text: &str) -> tokenizers::Result<Vec<TokenId>> {
        let mut ids = Vec::new();
        let mut done = 0;
        for literal in self.literals.find_iter(text) {
            ids.extend(self.words.encode(&text[done..literal.start()])?);
            ids.push(self.literal_ids[literal.pattern()]);
            done = literal.end();
        }
        ids.extend(self.words.encode(&text[done..])?);
        Ok(ids)
    }

    pub fn bytes(&self, id: TokenId) -> &[u8] {
        match &self.words {
            Words::SentencePiece { vocabulary, .. } => vocabulary.bytes(id),
            Words::Bpe { pieces, .. } => pieces.get(id as usize).map_or(&[], |piece| piece),
        }
    }
}

impl Words {
    fn scored(entries: &[Entry], adds_space: bool) -> Self {
        let pieces = entries.iter().map(|Entry { text, score, used_as }| Piece {
            text: if *used_as == Use::Unused { [].into() } else { text.replace(SPACE, " ").into_bytes().into() },
            score: *score,
            control: matches!(used_as, Use::Control { .. } | Use::Unused),
        });
        Self::SentencePiece { vocabulary: SentencePieceVocabulary::new(pieces), adds_space }
    }

    fn merged(entries: &[Entry], header: &Header, splitting: Splitting) -> tokenizers::Result<Self> {
        let mut config = BpeConfig::default();
        config.byte_level = true;
        config.ignore_merges = splitting.whole_words;
        config.vocab.reserve(entries.len());
        let mut pieces = Vec::with_capacity(entries.len());
        for (id, Entry { text, used_as, .. }) in (0..).zip(entries) {
            pieces.push(match used_as {
                Use::Word => byte_level_bytes(text).into(),
                Use::Literal | Use::Control { .. } => text.as_bytes().into(),
                Use::Unused => [].into(),
            });
            // Merges may name a literal too.
            if matches!(used_as, Use::Word | Use::Literal) {
                config.vocab.entry(text.to_string()).or_insert(id);
            }
        }
        let merges = header.get("tokenizer.ggml.merges").array().ok_or("it lists no merges")?;
        let pairs = merges.map(|merge| merge.text()?.split_once(' ').map(|(left, right)| (left.into(), right.into())));
        config.merges = pairs.collect::<Option<_>>().ok_or("one of its merges is not a pair of tokens")?;
        let merger = tokenizers::Tokenizer::from_parts(
            Default::default(),
            Vec::new(),
            None,
            splitting.pre_tokenizer()?,
            Model::BPE(BPE::from_config(config)?),
            Default::default(),
            None,
            Default::default(),
            None,
            None,
        );
        Ok(Self::Bpe { merger, pieces })
    }

    fn encode(&self, text: &str) -> tokenizers::Result<Vec<TokenId>> {
        match self {
            _ if text.is_empty() => Ok(Vec::new()),
            Self::SentencePiece { vocabulary, adds_space } => {
                Ok(vocabulary.encode(&text.replace(SPACE, " "), *adds_space))
            }
            Self::Bpe { merger, .. } => {
                let mut tokens = Vec::new();
                merger.encode_into(text, &EncodeOptions::no_specials(), &mut tokens)?;
                Ok(tokens.iter().map(|token| token.id()).collect())
            }
        }
    }
}
