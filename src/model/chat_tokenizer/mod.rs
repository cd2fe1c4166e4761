//! All that a model brings besides its weights: how it reads a conversation, and how it ends a reply.

mod checkpoint;
mod folder;
mod format;
mod gguf;
mod pending;

use std::borrow::Cow;
use std::path::PathBuf;

use serde::Deserialize;

use self::format::{Format, NO_TEMPLATE};
pub use self::pending::PendingChatTokenizer;
use super::{LoadError, Source};
use crate::files::TextError;
use crate::task::Crashed;
use crate::text::reply::{ReplyFormat, think_tags};
use crate::text::{Decoder, Message, Role, Template, TokenId, TokenizeError, Tokenizer};

/// Control tokens that end a turn or a text in every family that has them. Many models list only one of theirs.
const END_TOKENS: [&str; 9] = [
    "</s>",
    "<eos>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
];

/// A prompt that opens the thinking does so within this many tokens of its end, even if the tag is spelled out.
const TAG_TOKENS: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum ChatTokenizerError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Read(#[from] TextError),
    #[error(transparent)]
    Tokenize(#[from] TokenizeError),
    #[error(transparent)]
    Crashed(#[from] Crashed),
    #[error("{} is not valid: {cause}; mend it or download it again", path.display())]
    Json { path: PathBuf, cause: serde_json::Error },
    #[error("no template is named {0:?}; --template takes {NO_TEMPLATE}, {names}, or the path of a Jinja file",
        names = Template::BUILT_IN.map(|(name, _)| name).join(", "))]
    UnknownTemplate(String),
    #[error("{} has a tokenizer.model but no tokenizer.json; take a GGUF file of this model, or let transformers \
             write one with AutoTokenizer's save_pretrained", .0.display())]
    OnlySentencePiece(PathBuf),
    #[error("found no tokenizer.bin or tok{size}.bin beside {}, here or in data/; name its vocabulary with -z", model.display())]
    NoVocabulary { model: PathBuf, size: usize },
    #[error("{} has {found} tokens but the model has {size}; name the model's own vocabulary with -z", path.display())]
    WrongVocabulary { path: PathBuf, found: usize, size: usize },
}

/// The sampling that a model's `generation_config.json` or GGUF header asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Recommended {
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<usize>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
}

pub struct ChatTokenizer {
    tokenizer: Tokenizer,
    /// `None` for a model that only continues text.
    template: Option<Template>,
    /// What such a model starts from when it has no text and its tokenizer adds no BOS.
    blank: Option<TokenId>,
    /// Opens every prompt, whether or not the template writes it.
    first: Option<TokenId>,
    ends: Vec<TokenId>,
    recommended: Recommended,
    /// Turns that every prompt has after its system prompt.
    examples: Vec<Message>,
}

impl ChatTokenizer {
    /// `template` replaces the model's own format: `none`, a built-in name, or the path of a Jinja file.
    pub fn open(source: &Source, template: Option<&str>) -> Result<Self, ChatTokenizerError> {
        match source {
            Source::Folder(folder) => Self::of_folder(folder, template),
            Source::Gguf(path) => Self::of_gguf(path, template),
            Source::Checkpoint { path, tokenizer } => {
                Self::of_checkpoint(path, tokenizer.as_deref(), source.spec()?.vocabulary, template)
            }
        }
    }

    /// Of two `special` tokens with one name, the later counts.
    fn new(
        tokenizer: Tokenizer,
        format: Option<Format>,
        special: &[(&str, &str)],
        mut ends: Vec<TokenId>,
    ) -> Result<Self, ChatTokenizerError> {
        let id_of = |role| tokenizer.control_id(special.iter().rfind(|(name, _)| *name == role)?.1);
        let template = format.map(|format| {
            // A built-in format cannot know whether a model wants its BOS, so it follows the tokenizer.
            let bos = tokenizer.bos().map(|id| tokenizer.label(id)).unwrap_or_default();
            let bos = format.built_in.then_some(("bos_token", bos.as_str()));
            Template::new(&format.origin, &format.source, special.iter().copied().chain(bos))
        });
        let template = template.transpose()?;
        ends.retain(|&id| (id as usize) < tokenizer.size());
        ends.extend(id_of("eos_token"));
        ends.extend(END_TOKENS.iter().filter_map(|spelling| tokenizer.control_id(spelling)));
        ends.extend(template.as_ref().and_then(|template| template.end_of_turn(&tokenizer)));
        let blank = id_of("bos_token").or(ends.first().copied());
        Ok(Self {
            tokenizer,
            template,
            blank,
            first: None,
            ends,
            recommended: Recommended::default(),
            examples: Vec::new(),
        })
    }

    pub fn with_examples(self, examples: Vec<Message>) -> Self {
        Self { examples, ..self }
    }

    /// Also ends a reply at each of `spellings` that is a control token.
    pub fn ending_at(mut self, spellings: &[String]) -> Self {
        self.ends.extend(spellings.iter().filter_map(|spelling| self.tokenizer.control_id(spelling)));
        self
    }

    fn add_examples<'a>(&self, messages: &'a [Message]) -> Cow<'a, [Message]> {
        if self.examples.is_empty() {
            return messages.into();
        }
        let (system, turns) = messages.split_at(messages.iter().take_while(|it| it.role == Role::System).count());
        [system, &self.examples, turns].concat().into()
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// False for a model that only continues text.
    pub fn chats(&self) -> bool {
        self.template.is_some()
    }

    /// Where the template has a switch for thinking, whether it is on when left alone.
    pub fn thinks(&self) -> Option<bool> {
        self.template.as_ref()?.thinks()
    }

    /// How its replies mark their parts.
    pub fn reply_format(&self) -> ReplyFormat {
        ReplyFormat::ThinkTags
    }

    pub fn recommended(&self) -> Recommended {
        self.recommended
    }

    /// Whether this token ends a reply.
    pub fn is_end(&self, id: TokenId) -> bool {
        self.ends.contains(&id)
    }

    /// The ids of the prompt for the next reply. A model that does not chat sees the last message's text alone.
    pub fn prompt(&self, messages: &[Message], think: Option<bool>) -> Result<Vec<TokenId>, TokenizeError> {
        if let Some(template) = &self.template {
            let ids = template.encode(&self.tokenizer, &self.add_examples(messages), think)?;
            return Ok(self.first.filter(|first| ids.first() != Some(first)).into_iter().chain(ids).collect());
        }
        let ids = self.tokenizer.encode_with_bos(&messages.last().map(Message::content).unwrap_or_default())?;
        Ok(if ids.is_empty() { self.blank.into_iter().collect() } else { ids })
    }

    /// The `<think>` with which `prompt` ends, and the white space after that. It belongs to the reply's text.
    pub fn opened_thinking(&self, prompt: &[TokenId]) -> Option<String> {
        let end = &prompt[prompt.len().saturating_sub(TAG_TOKENS)..];
        let end: String = end.iter().map(|&id| self.tokenizer.label(id)).collect();
        think_tags::opened_by(&end).filter(|_| self.chats()).map(String::from)
    }

    /// The ids of the text that a reply to `prompt` already has.
    pub fn assistant_prefix(&self, prompt: &[TokenId], text: &str) -> Result<Vec<TokenId>, TokenizeError> {
        let text = if self.opened_thinking(prompt).is_some() { think_tags::after_opening(text) } else { text.into() };
        self.tokenizer.encode_reply(&text, self.reply_gains_space(prompt))
    }

    /// Gives the tokens of a reply to `prompt` their text.
    pub fn decoder(&self, prompt: &[TokenId]) -> Decoder<'_> {
        Decoder::new(&self.tokenizer, self.reply_gains_space(prompt))
    }

    /// The text that a reply to `prompt` has after the ids of its `assistant_prefix`, and the decoder for what follows.
    pub fn resume(&self, prompt: &[TokenId], assistant_prefix: &[TokenId]) -> (String, Decoder<'_>) {
        let mut decoder = self.decoder(prompt);
        let mut text = self.opened_thinking(prompt).unwrap_or_default();
        text.extend(assistant_prefix.iter().map(|&id| decoder.push(id)));
        (text, decoder)
    }

    /// Whether the reply starts a text of its own, before which this tokenizer has a space that is no part of it.
    fn reply_gains_space(&self, prompt: &[TokenId]) -> bool {
        let starts_text = match prompt {
            [.., last] if self.chats() => !self.tokenizer.label(*last).ends_with(char::is_whitespace),
            _ => prompt == self.tokenizer.bos().as_slice(),
        };
        starts_text && self.tokenizer.adds_space()
    }
}
