//! One interface to all kinds of vocabulary.

mod gguf;
mod json;
mod scored;

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use self::gguf::{GgufVocabulary, Kind};
use self::json::JsonVocabulary;
use self::scored::SentencePieceVocabulary;
use super::control::THINKING_TAGS;
use super::control::{Control, Controls};
use super::{TokenId, TokenizeError};
use crate::files::{TextError, read_text};
use crate::format::gguf::Header;

/// The largest real vocabularies are about 40 MB.
const MAX_FILE_BYTES: u64 = 256 << 20;

enum Vocabulary {
    Json(JsonVocabulary),
    Gguf(GgufVocabulary),
    SentencePiece(SentencePieceVocabulary),
}

pub struct Tokenizer {
    vocabulary: Vocabulary,
    size: usize,
    controls: Controls,
    bos: Option<TokenId>,
    adds_space: bool,
}

impl Tokenizer {
    /// Reads a `tokenizer.json`. Added tokens that `template` spells are control tokens, even if not marked special.
    pub fn from_json(path: &Path, template: &str) -> Result<Self, TokenizeError> {
        let text = read_text(path, MAX_FILE_BYTES)?;
        let (vocabulary, controls) =
            catch_crate_panic(|| JsonVocabulary::parse(&text, template)).map_err(|cause| match cause.downcast() {
                Ok(refused) => TokenizeError::Thread(*refused),
                Err(cause) => TokenizeError::Vocabulary { path: path.into(), cause: cause.to_string() },
            })?;
        let size = vocabulary.size();
        let bos = vocabulary.bos();
        Self::new(Vocabulary::Json(vocabulary), size, controls, bos)
    }

    /// Refuses, by name, a kind of vocabulary or a pre-tokenizer that cannot be read.
    pub fn check_gguf(header: &Header) -> Result<(), String> {
        Kind::of(header).map(drop)
    }

    /// The vocabulary in the `header` of the file at `path`. `template` is as in [`Self::from_json`].
    pub fn from_gguf(path: &Path, header: &Header, template: &str) -> Result<Self, TokenizeError> {
        let kind = Kind::of(header).map_err(|problem| TokenizeError::Unsupported { path: path.into(), problem })?;
        let (vocabulary, controls) = catch_crate_panic(|| GgufVocabulary::read(header, kind, template))
            .map_err(|cause| TokenizeError::Vocabulary { path: path.into(), cause: cause.to_string() })?;
        let size = vocabulary.size();
        let bos = vocabulary.bos();
        Self::new(Vocabulary::Gguf(vocabulary), size, controls, bos)
    }

    /// The id that a GGUF file gives to a role such as `eos`, or that its kind of vocabulary implies.
    pub fn named_in_gguf(header: &Header, role: &str) -> Option<TokenId> {
        Kind::of(header).ok()?.named(header, role)
    }

    /// Reads a llama2.c vocabulary such as `tokenizer.bin`.
    pub fn from_llama2c(path: &Path) -> Result<Self, TokenizeError> {
        let mut file = Vec::new();
        File::open(path)
            .and_then(|opened| opened.take(MAX_FILE_BYTES).read_to_end(&mut file))
            .map_err(|cause| TextError::Unreadable { name: path.display().to_string(), cause })?;
        let vocabulary = SentencePieceVocabulary::parse_llama2c(&file)
            .map_err(|cause| TokenizeError::Vocabulary { path: path.into(), cause })?;
        let control =
            |(id, spelling): (_, &str)| Control { id, spelling: spelling.into(), hidden: true, trims: (false, false) };
        let controls = (0..).zip(["<unk>", "<s>", "</s>"]).map(control).collect();
        let size = vocabulary.size();
        Self::new(Vocabulary::SentencePiece(vocabulary), size, controls, Some(1))
    }

    fn new(
        vocabulary: Vocabulary,
        size: usize,
        controls: Vec<Control>,
        bos: Option<TokenId>,
    ) -> Result<Self, TokenizeError> {
        let mut tokenizer = Self { vocabulary, size, controls: Controls::new(controls), bos, adds_space: false };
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

    /// Encodes plain text that continues other text, so no leading space is added.
    pub fn encode_continuation(&self, text: &str) -> Result<Vec<TokenId>, TokenizeError> {
        if !self.adds_space {
            return self.encode(text);
        }
        // A line feed absorbs the added space, and these vocabularies never merge it with what
        // follows.
        let lead = self.encode("\n")?.len();
        Ok(self.encode(&format!("\n{text}"))?.into_iter().skip(lead).collect())
    }

    /// Encodes text that the model wrote. The thinking tags become the control tokens that the
    /// model would have produced.
    pub fn encode_reply(&self, mut text: &str, mut gains_space: bool) -> Result<Vec<TokenId>, TokenizeError> {
        let mut ids = Vec::new();
        for tag in THINKING_TAGS.iter().filter_map(|tag| self.controls.spelled(tag)) {
            if let Some((before, after)) = text.split_once(&tag.spelling) {
                ids.extend(self.encode_reply(before, gains_space)?);
                ids.push(tag.id);
                text = after;
                gains_space = false;
            }
        }
        ids.extend(if gains_space { self.encode(text)? } else { self.encode_continuation(text)? });
        Ok(ids)
    }

    /// Plain text between control tokens. Some tokenizers treat the run that opens a sequence differently.
    pub(super) fn encode_run(&self, text: &str, opens_sequence: bool) -> Result<Vec<TokenId>, TokenizeError> {
        check_room_for_text(encoding_bytes(text))?;
        let ids = match &self.vocabulary {
            _ if text.is_empty() => Ok(Vec::new()),
            Vocabulary::Json(json) => catch_crate_panic(|| json.encode(text, opens_sequence)),
            Vocabulary::Gguf(gguf) => catch_crate_panic(|| gguf.encode(text)),
            Vocabulary::SentencePiece(scored) => Ok(scored.encode(text, true)),
        };
        ids.map_err(|error| TokenizeError::Encode(error.to_string()))
    }

    /// What a token stands for, which may be part of a character. Empty for an id outside the vocabulary.
    pub fn bytes(&self, id: TokenId) -> Cow<'_, [u8]> {
        match &self.vocabulary {
            Vocabulary::Json(json) => json.bytes(id).into(),
            Vocabulary::Gguf(gguf) => gguf.bytes(id).into(),
            Vocabulary::SentencePiece(scored) => scored.bytes(id).into(),
        }
    }

    /// Returns a token's text for display: a control token's spelling, or its text with stray bytes
    /// shown as `<0xF0>`.
    pub fn label(&self, id: TokenId) -> String {
        if let Some(control) = self.controls.get(id) {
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
        self.controls.spelled(spelling).map(|control| control.id)
    }

    pub(super) fn controls(&self) -> &Controls {
        &self.controls
    }
}

/// The tokenizers crate trusts its input more than we do, so its panics become errors.
fn catch_crate_panic<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> tokenizers::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("the vocabulary contradicts itself".into()))
}

/// Estimates the memory that encoding takes. Merging needs far more per byte, but works on one word
/// at a time.
fn encoding_bytes(text: &str) -> usize {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_whitespace() == b.is_ascii_whitespace());
    8 * text.len() + 40 * runs.map(<[u8]>::len).max().unwrap_or(0)
}

/// Checks that `bytes` of memory are free for work on a text. Small amounts fit the headroom that
/// is always kept.
pub(super) fn check_room_for_text(bytes: usize) -> Result<(), TokenizeError> {
    if bytes < 1 << 20 { Ok(()) } else { crate::limits::check_limits(bytes as u64).map_err(TokenizeError::Memory) }
}

/// The byte that a SentencePiece token such as `<0x0A>` stands for.
pub(super) fn fallback_byte(piece: &[u8]) -> Option<u8> {
    let [b'<', b'0', b'x', high, low, b'>'] = *piece else { return None };
    let digit = |digit| char::from(digit).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}
