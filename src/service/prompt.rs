//! From a request's messages to the tokens that the model reads. It needs no engine, so any thread can do it.

use super::context::{FitError, Fitted, ReplySize, fit};
use super::{AssistantPrefix, Fit, LoadedModel, Overflow, ReplyRequest};
use crate::generate::GenerateError;
use crate::text::{TokenId, TokenizeError};

/// What the model reads before it samples.
#[derive(Debug, Clone, PartialEq)]
pub struct Prompt {
    pub ids: Vec<TokenId>,
    /// What the reply already says.
    pub assistant_prefix: Vec<TokenId>,
    /// How many of the oldest messages, the system prompt aside, are left out.
    pub dropped: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum PromptError {
    /// Dropping old turns did not make enough room.
    #[error(transparent)]
    DoesNotFit(FitError),
    /// The prompt was to be taken whole, and it is empty or fills the context.
    #[error(transparent)]
    Refused(GenerateError),
    #[error(transparent)]
    Tokenize(#[from] TokenizeError),
}

impl From<FitError> for PromptError {
    fn from(error: FitError) -> Self {
        match error {
            FitError::Tokenize(error) => Self::Tokenize(error),
            error => Self::DoesNotFit(error),
        }
    }
}

impl Prompt {
    pub fn length(&self) -> usize {
        self.ids.len() + self.assistant_prefix.len()
    }

    pub(super) fn fit(&self) -> Fit {
        Fit { prompt_tokens: self.ids.len(), dropped: self.dropped }
    }
}

impl LoadedModel {
    pub fn tokenize(&self, request: &ReplyRequest) -> Result<Prompt, PromptError> {
        let context = self.info.context_size();
        if request.overflow == Overflow::DropOldTurns && !request.is_raw {
            let assistant_prefix = self.assistant_prefix(request, || self.whole_prompt(request))?;
            let reply = ReplySize { assistant_prefix: assistant_prefix.len(), max_tokens: request.max_tokens };
            let Fitted { prompt, dropped } =
                fit(&self.chat_tokenizer, &request.messages, request.think, context, reply)?;
            return Ok(Prompt { ids: prompt, assistant_prefix, dropped });
        }
        let ids = self.whole_prompt(request)?;
        let assistant_prefix = self.assistant_prefix(request, || Ok(ids.clone()))?;
        let prompt = Prompt { ids, assistant_prefix, dropped: 0 };
        match prompt.length() {
            0 => Err(PromptError::Refused(GenerateError::EmptyPrompt)),
            tokens if tokens >= context.tokens => Err(PromptError::Refused(GenerateError::TooLong { tokens, context })),
            _ => Ok(prompt),
        }
    }

    fn whole_prompt(&self, request: &ReplyRequest) -> Result<Vec<TokenId>, TokenizeError> {
        match request.messages.last() {
            // A model without a chat template reads every request as raw.
            Some(last) if request.is_raw && self.chat_tokenizer.chats() => {
                self.chat_tokenizer.tokenizer().encode_with_bos(&last.content())
            }
            _ => self.chat_tokenizer.prompt(&request.messages, request.think),
        }
    }

    /// How a text is tokenized depends on the end of the `prompt`, which is made only if there is a text.
    fn assistant_prefix(
        &self,
        request: &ReplyRequest,
        prompt: impl Fn() -> Result<Vec<TokenId>, TokenizeError>,
    ) -> Result<Vec<TokenId>, TokenizeError> {
        let encode = |text: &str| match text {
            "" => Ok(Vec::new()),
            text => self.chat_tokenizer.assistant_prefix(&prompt()?, text),
        };
        match &request.assistant_prefix {
            AssistantPrefix::Empty => Ok(Vec::new()),
            AssistantPrefix::Tokens(ids) => Ok(ids.clone()),
            AssistantPrefix::Text(text) => encode(text),
            AssistantPrefix::Fork { text, kept, .. } => Ok([&encode(text)?[..], kept].concat()),
        }
    }
}
