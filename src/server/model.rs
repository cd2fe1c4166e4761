//! The model that is served: loading it, and turning requests into its prompts.

use super::error::ApiError;
use super::names::Names;
use super::request::{CompletionRequest, Input};
use super::{Options, ServerEvent};
use crate::config::ReplySettings;
use crate::generate::{GenerateError, Generator};
use crate::hub::{ModelName, Need};
use crate::model::{
    ChatTokenizer, ContextSize, Engine, EngineOptions, LoadError, Memory, PendingChatTokenizer, Source,
};
use crate::service::Drafting;
use crate::task::{Cancel, Progress};
use crate::text::{Message, Role, TokenId, TokenizeError};

/// Beyond this, a pass on a CPU grows about as fast as the replies in it.
pub(super) const USUAL_SLOTS: u64 = 8;

/// [`Source::load`], unless the engine is scripted.
pub type Loader = fn(&Source, &EngineOptions, &Cancel, &mut dyn FnMut(Progress)) -> Result<Box<dyn Engine>, LoadError>;

pub struct Model {
    pub name: String,
    pub context: ContextSize,
    /// Where it started.
    pub device: String,
    /// Replies that run together.
    pub slots: usize,
    pub(super) names: Names,
    pub(super) chat_tokenizer: ChatTokenizer,
    /// For what a request leaves unsaid.
    pub(super) defaults: ReplySettings,
}

/// Makes the model's generator, and another after a crash.
pub(super) struct ModelLoader {
    loader: Loader,
    source: Source,
    options: EngineOptions,
    pub drafting: Drafting,
}

impl ModelLoader {
    pub fn make(
        &mut self,
        chat_tokenizer: &ChatTokenizer,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> anyhow::Result<Generator> {
        let mut generator = self.load(cancel, progress)?;
        self.drafting.equip_new(&mut generator, chat_tokenizer, cancel, progress)?;
        Ok(generator)
    }

    fn load(&self, cancel: &Cancel, progress: &mut dyn FnMut(Progress)) -> Result<Generator, LoadError> {
        self.drafting.while_resting(|| (self.loader)(&self.source, &self.options, cancel, progress)).map(Generator::new)
    }
}

pub(super) fn load(
    Options { settings, hub, loader, parallel, .. }: &Options,
    cancel: &Cancel,
    tell: &mut dyn FnMut(ServerEvent),
) -> anyhow::Result<(Model, Generator, ModelLoader)> {
    let mut request = settings.load_request(settings.model());
    let name = ModelName::parse(&request.model)?;
    let modelfile = hub.modelfile(&name)?;
    request.engine.context = request.engine.context.or(modelfile.context);
    if let Some(warning) = modelfile.warning() {
        tell(ServerEvent::Trouble(&warning));
    }
    let mut progress = |progress| tell(ServerEvent::Loading(progress));
    let drafting = Drafting::begin(hub, &request, &name);
    let source = hub.source(&name, request.tokenizer.clone(), Need::Weights(&request.engine), cancel, &mut |done| {
        progress(drafting.add_download(done))
    })?;
    let chat_tokenizer = PendingChatTokenizer::open(&source, request.template.clone(), cancel);
    let mut model_loader = ModelLoader { loader: *loader, source, options: request.engine.clone(), drafting };
    let generator = model_loader.load(cancel, &mut progress);
    // The chat tokenizer's failure comes first, since it is what stopped the weights.
    let (chat_tokenizer, mut generator) = (modelfile.shape(chat_tokenizer.wait(cancel)??), generator?);
    model_loader.drafting.equip_new(&mut generator, &chat_tokenizer, cancel, &mut progress)?;
    settings.remember_tokenizer(&request);

    let (name, engine) = (hub.pin(name), generator.info());
    let defaults = settings.for_model(&name.id(), &modelfile.defaults_for(&name, &chat_tokenizer));
    // Even with every context full, the caches leave half of the free memory.
    let full_cache = engine.cache_bytes_per_position.saturating_mul(engine.context as u64).max(1);
    let slots = parallel.unwrap_or((Memory::measure().available / 2 / full_cache).clamp(1, USUAL_SLOTS) as usize);
    let (context, device) = (engine.context_size(), engine.device_name());
    if let Some(warning) = context.warning(request.engine.context) {
        tell(ServerEvent::Trouble(&warning));
    }
    let names = Names::new(name.clone(), hub.clone());
    Ok((Model { name: name.short(), context, device, slots, names, chat_tokenizer, defaults }, generator, model_loader))
}

/// What the model reads before it draws.
pub(super) struct Prompt {
    pub ids: Vec<TokenId>,
    /// The assistant's last message, if the reply continues it.
    pub assistant_prefix: Vec<TokenId>,
}

impl Prompt {
    pub fn length(&self) -> usize {
        self.ids.len() + self.assistant_prefix.len()
    }
}

impl Model {
    /// Checks that the request suits this model, and takes its inputs.
    pub(super) fn prompts(&self, completion: &mut CompletionRequest) -> Result<Vec<Prompt>, ApiError> {
        if let Some(name) = &completion.model {
            self.names.check(name)?;
        }
        let size = self.chat_tokenizer.tokenizer().size();
        if let Some((id, _)) = completion.logit_bias.iter().find(|(id, _)| *id as usize >= size) {
            let problem =
                format!("names token {id}, but this model's ids are below {size}; `llamatty tokenize` gives them");
            return Err(ApiError::field("logit_bias", problem));
        }
        completion.inputs.drain(..).map(|input| self.prompt(input)).collect()
    }

    /// All of the input, or an error: a client could not see what was left out.
    fn prompt(&self, input: Input) -> Result<Prompt, ApiError> {
        let Self { chat_tokenizer, defaults, context, .. } = self;
        let mut said = String::new();
        let (field, ids) = match input {
            Input::Chat { messages, .. } if !chat_tokenizer.chats() && messages.len() > 1 => {
                let problem = "must be a single one, since this model only continues text; use /v1/completions";
                return Err(ApiError::field("messages", problem));
            }
            Input::Chat { mut messages, think, assistant_prefix } => {
                said = assistant_prefix;
                let has_system = messages.first().is_some_and(|message| message.role == Role::System);
                if let Some(system) = defaults.system.as_ref().filter(|_| !has_system) {
                    messages.insert(0, Message::new(Role::System, system));
                }
                ("messages", chat_tokenizer.prompt(&messages, think.or(defaults.think)))
            }
            Input::Text(text) if chat_tokenizer.chats() => {
                ("prompt", chat_tokenizer.tokenizer().encode_with_bos(&text))
            }
            Input::Text(text) => ("prompt", chat_tokenizer.prompt(&[Message::new(Role::User, text)], None)),
        };
        let unreadable = |error| match error {
            TokenizeError::Memory(_) => ApiError::out_of_memory(error),
            _ => ApiError::field(field, format!("cannot be read by this model: {error}")),
        };
        let ids = ids.map_err(unreadable)?;
        let assistant_prefix = if said.is_empty() {
            Vec::new()
        } else {
            chat_tokenizer.assistant_prefix(&ids, &said).map_err(unreadable)?
        };
        let prompt = Prompt { ids, assistant_prefix };
        match prompt.length() {
            0 => Err(ApiError::invalid(GenerateError::EmptyPrompt).about(field)),
            tokens if tokens >= context.tokens => {
                let error = ApiError::invalid(GenerateError::TooLong { tokens, context: *context });
                Err(error.about(field).coded("context_length_exceeded"))
            }
            _ => Ok(prompt),
        }
    }
}
