//! The model that is served, and how a client's request becomes the service's.

use std::sync::Arc;

use super::error::ApiError;
use super::names::Names;
use super::request::{CompletionRequest, Input, Kind};
use crate::config::{ReplySettings, Settings};
use crate::generate::GenerateError;
use crate::hub::Hub;
use crate::service::{AssistantPrefix, LoadedModel, Overflow, Prompt, PromptError, ReplyRequest};
use crate::text::{Message, Role, TokenizeError};

pub struct Model {
    /// As clients see it.
    pub name: String,
    pub loaded: Arc<LoadedModel>,
    pub(super) names: Names,
    /// For what a request leaves unsaid.
    defaults: ReplySettings,
}

impl Model {
    pub(super) fn new(loaded: Arc<LoadedModel>, settings: &Settings, hub: Hub) -> Self {
        Self {
            name: loaded.name.short(),
            names: Names::new(loaded.name.clone(), hub),
            defaults: settings.for_model(&loaded.info.id, &loaded.info.recommended),
            loaded,
        }
    }

    /// Checks that the request suits this model, and takes and tokenizes its inputs. This may take long.
    pub(super) fn prompts(&self, completion: &mut CompletionRequest) -> Result<Vec<Arc<Prompt>>, ApiError> {
        if let Some(name) = &completion.model {
            self.names.check(name)?;
        }
        let size = self.loaded.chat_tokenizer.tokenizer().size();
        if let Some((id, _)) = completion.logit_bias.iter().find(|(id, _)| *id as usize >= size) {
            let problem =
                format!("names token {id}, but this model's ids are below {size}; `llamatty tokenize` gives them");
            return Err(ApiError::field("logit_bias", problem));
        }
        completion.inputs.drain(..).map(|input| self.prompt(input).map(Arc::new)).collect()
    }

    /// What all choices of a request have in common. The seed is the first one's.
    pub(super) fn reply_request(&self, completion: &CompletionRequest) -> ReplyRequest {
        let defaults = &self.defaults;
        ReplyRequest {
            sampling: completion.sampling.over(defaults.sampling),
            seed: completion.seed.or(defaults.seed).unwrap_or_else(|| fastrand::u64(..)),
            max_tokens: completion.max_tokens.unwrap_or(defaults.max_tokens),
            stop: completion.stop.as_ref().unwrap_or(&defaults.stop).clone(),
            is_raw: completion.form.kind == Kind::Text,
            logit_bias: completion.logit_bias.clone(),
            ..ReplyRequest::default()
        }
    }

    fn prompt(&self, input: Input) -> Result<Prompt, ApiError> {
        // A client could not see what was left out.
        let mut request = ReplyRequest { overflow: Overflow::Refuse, ..ReplyRequest::default() };
        match input {
            Input::Chat { messages, .. } if !self.loaded.info.chats && messages.len() > 1 => {
                let problem = "must be a single one, since this model only continues text; use /v1/completions";
                return Err(ApiError::field("messages", problem));
            }
            Input::Chat { mut messages, think, assistant_prefix } => {
                let has_system = messages.first().is_some_and(|message| message.role == Role::System);
                if let Some(system) = self.defaults.system.as_ref().filter(|_| !has_system) {
                    messages.insert(0, Message::new(Role::System, system));
                }
                request.messages = messages;
                request.think = think.or(self.defaults.think);
                request.assistant_prefix = AssistantPrefix::Text(assistant_prefix);
            }
            Input::Text(text) => {
                request.messages = vec![Message::new(Role::User, text)];
                request.is_raw = true;
            }
        }
        let field = if request.is_raw { "prompt" } else { "messages" };
        self.loaded.tokenize(&request).map_err(|error| match error {
            PromptError::Tokenize(TokenizeError::Memory(_)) => ApiError::out_of_memory(error),
            PromptError::Tokenize(_) => ApiError::field(field, format!("cannot be read by this model: {error}")),
            PromptError::Refused(GenerateError::EmptyPrompt) => ApiError::invalid(error).about(field),
            _ => ApiError::invalid(error).about(field).coded("context_length_exceeded"),
        })
    }
}
