//! One face for both kinds of vocabulary.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::json::JsonVocabulary;
use super::scored::ScoredVocabulary;
use super::{TokenId, TokenizeError};
use crate::files::{TextError, read_text};

/// The largest real vocabularies are about 40 MB.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// A token that gives a prompt its structure, and that plain text therefore never becomes.
#[derive(Debug, Clone)]
pub(super) struct Control {
    pub id: TokenId,
    pub spelling: String,
    /// False for one that is part of a reply's text, such as `<think>`.
    pub hidden: bool,
    /// Whether it swallows the white space before and after it.
    pub trims: (bool, bool),
}

enum Vocabulary {
    Json(JsonVocabulary),
    Scored(ScoredVocabulary),
}

pub struct Tokenizer {
    vocabulary: Vocabulary,
    size: usize,
    /// Longest first, so that the first match is the right one.
    controls: Vec<Control>,
    bos: Option<TokenId>,
    adds_space: bool,
}

impl Tokenizer {
    /// Reads a `tokenizer.json`. Added tokens that `template` spells are control tokens, even if not marked special.
    pub fn from_json(path: &Path, template: &str) -> Result<Self, TokenizeError> {
        let (vocabulary, controls) = JsonVocabulary::parse(&read_text(path, MAX_FILE_BYTES)?, template)
            .map_err(|cause| TokenizeError::Vocabulary { path: path.into(), cause: cause.to_string() })?;
        let (size, bos) = (vocabulary.size(), vocabulary.bos());
        Self::new(Vocabulary::Json(vocabulary), size, controls, bos)
    }

    /// Reads a llama2.c vocabulary such as `tokenizer.bin`.
    pub fn from_llama2c(path: &Path) -> Result<Self, TokenizeError> {
        let mut file = Vec::new();
        File::open(path)
            .and_then(|opened| opened.take(MAX_FILE_BYTES).read_to_end(&mut file))
            .map_err(|cause| TextError::Unreadable { name: path.display().to_string(), cause })?;
        let vocabulary = ScoredVocabulary::parse_llama2c(&file)
            .map_err(|cause| TokenizeError::Vocabulary { path: path.into(), cause })?;
        let control =
            |(id, spelling): (_, &str)| Control { id, spelling: spelling.into(), hidden: true, trims: (false, false) };
        let controls = (0..).zip(["<unk>", "<s>", "</s>"]).map(control).collect();
        let size = vocabulary.size();
        Self::new(Vocabulary::Scored(vocabulary), size, controls, Some(1))
    }

    fn new(
        vocabulary: Vocabulary,
        size: usize,
        mut controls: Vec<Control>,
        bos: Option<TokenId>,
    ) -> Result<Self, TokenizeError> {
        controls.sort_by_key(|control| std::cmp::Reverse(control.spelling.len()));
        let mut tokenizer = Self { vocabulary, size, controls, bos, adds_space: false };
        let first = tokenizer.encode("a")?.first().copied();
        tokenizer.adds_space = first.is_some_and(|id| tokenizer.bytes(id).starts_with(b" "));
        Ok(tokenizer)
    }

    /// One more than the highest id.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The token that this tokenizer puts before every text, if any.
    pub fn bos(&self) -> Option<TokenId> {
        self.bos
    }

    /// Whether a text is encoded as if a space came before it, as SentencePiece does.
    pub fn adds_space(&self) -> bool {
        self.adds_space
    }

    /// The ids of plain text, without a BOS. The spelling of a control token is text like any other.
    pub fn encode(&self, text: &str) -> Result<Vec<TokenId>, TokenizeError> {
        self.encode_run(text, true)
    }

    /// [`Self::encode`] after the [`Self::bos`].
    pub fn encode_with_bos(&self, text: &str) -> Result<Vec<TokenId>, TokenizeError> {
        Ok(self.bos.into_iter().chain(self.encode(text)?).collect())
    }

    /// The ids of plain text that goes on from other text, and so gains no space.
    pub fn encode_continuation(&self, text: &str) -> Result<Vec<TokenId>, TokenizeError> {
        if !self.adds_space {
            return self.encode(text);
        }
        // A line feed takes the added space, and these vocabularies merge it with nothing.
        let lead = self.encode("\n")?.len();
        Ok(self.encode(&format!("\n{text}"))?.into_iter().skip(lead).collect())
    }

    /// Plain text between control tokens. Some tokenizers treat the run that opens a sequence differently.
    pub(super) fn encode_run(&self, text: &str, opens_sequence: bool) -> Result<Vec<TokenId>, TokenizeError> {
        match &self.vocabulary {
            _ if text.is_empty() => Ok(Vec::new()),
            Vocabulary::Json(json) => {
                json.encode(text, opens_sequence).map_err(|e| TokenizeError::Encode(e.to_string()))
            }
            Vocabulary::Scored(scored) => Ok(scored.encode(text)),
        }
    }

    /// What a token stands for, which may be part of a character. Empty for an id outside the vocabulary.
    pub fn bytes(&self, id: TokenId) -> Cow<'_, [u8]> {
        match &self.vocabulary {
            Vocabulary::Json(json) => json.bytes(id).into(),
            Vocabulary::Scored(scored) => scored.bytes(id).into(),
        }
    }

    /// A token on its own, for people: a control token's spelling, or its text with stray bytes as `<0xF0>`.
    pub fn label(&self, id: TokenId) -> String {
        if let Some(control) = self.control(id) {
            return control.spelling.clone();
        }
        let mut label = String::new();
        for chunk in self.bytes(id).utf8_chunks() {
            label.push_str(chunk.valid());
            label.extend(chunk.invalid().iter().map(|byte| format!("<0x{byte:02X}>")));
        }
        label
    }

    /// The id of the control token with this spelling.
    pub fn control_id(&self, spelling: &str) -> Option<TokenId> {
        self.controls.iter().find(|control| control.spelling == spelling).map(|control| control.id)
    }

    pub(super) fn control(&self, id: TokenId) -> Option<&Control> {
        self.controls.iter().find(|control| control.id == id)
    }

    /// The longest control token that `text` starts with.
    pub(super) fn leading_control(&self, text: &str) -> Option<&Control> {
        self.controls.iter().find(|control| text.starts_with(&control.spelling))
    }

    /// The characters that a control token can start with.
    pub(super) fn control_openers(&self) -> Vec<char> {
        let mut openers: Vec<char> =
            self.controls.iter().filter_map(|control| control.spelling.chars().next()).collect();
        openers.sort_unstable();
        openers.dedup();
        openers
    }
}

/// The byte that a SentencePiece token such as `<0x0A>` stands for.
pub(super) fn fallback_byte(piece: &[u8]) -> Option<u8> {
    let [b'<', b'0', b'x', high, low, b'>'] = *piece else { return None };
    let digit = |digit| char::from(digit).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}
