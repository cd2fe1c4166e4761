//! The model that is served: loading it, and turning requests into its prompts.

use super::error::ApiError;
use super::names::Names;
use super::request::{Input, Wish};
use super::{News, Options};
use crate::config::ReplySettings;
use crate::generate::{GenerateError, Generator};
use crate::hub::{ModelName, Need};
use crate::model::{ContextSize, Engine, EngineOptions, Language, LoadError, Memory, PendingLanguage, Source};
use crate::task::{Cancel, Progress};
use crate::text::{Message, Role, TokenId, TokenizeError};
use crate::worker::Drafting;

/// Beyond this, a pass on a CPU grows about as fast as the replies in it.
pub(super) const USUAL_PLACES: u64 = 8;

/// [`Source::load`], unless the engine is scripted.
pub type Loader = fn(&Source, &EngineOptions, &Cancel, &mut dyn FnMut(Progress)) -> Result<Box<dyn Engine>, LoadError>;

pub struct Model {
    pub name: String,
    pub context: ContextSize,
    /// Where it started.
    pub device: String,
    /// Replies that run together.
    pub places: usize,
    pub(super) names: Names,
    pub(super) language: Language,
    /// For what a request leaves unsaid.
    pub(super) defaults: ReplySettings,
}

/// Makes the model's generator, and another after a crash.
pub(super) struct Workshop {
    loader: Loader,
    source: Source,
    options: EngineOptions,
    pub drafting: Drafting,
}

impl Workshop {
    pub fn make(
        &mut self,
        language: &Language,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> anyhow::Result<Generator> {
        let mut generator = self.load(cancel, progress)?;
        self.drafting.equip_new(&mut generator, language, cancel, progress)?;
        Ok(generator)
    }

    fn load(&self, cancel: &Cancel, progress: &mut dyn FnMut(Progress)) -> Result<Generator, LoadError> {
        self.drafting.while_resting(|| (self.loader)(&self.source, &self.options, cancel, progress)).map(Generator::new)
    }
}

pub(super) fn load(
    Options { settings, hub, loader, parallel, .. }: &Options,
    cancel: &Cancel,
    tell: &mut dyn FnMut(News),
) -> anyhow::Result<(Model, Generator, Workshop)> {
    let mut request = settings.load_request(settings.model());
    let name = ModelName::parse(&request.model)?;
    let modelfile = hub.modelfile(&name)?;
    request.engine.context = request.engine.context.or(modelfile.context);
    if let Some(warning) = modelfile.warning() {
        tell(News::Trouble(&warning));
    }
    let mut progress = |progress| tell(News::Loading(progress));
    let drafting = Drafting::begin(hub, &request, &name);
    let source = hub.source(&name, request.tokenizer.clone(), Need::Weights(&request.engine), cancel, &mut |done| {
        progress(drafting.add_download(done))
    })?;
    let language = PendingLanguage::open(&source, request.template.clone(), cancel);
    let mut workshop = Workshop { loader: *loader, source, options: request.engine.clone(), drafting };
    let generator = workshop.load(cancel, &mut progress);
    // The language's failure comes first, since it is what stopped the weights.
    let (language, mut generator) = (modelfile.shape(language.wait(cancel)??), generator?);
    workshop.drafting.equip_new(&mut generator, &language, cancel, &mut progress)?;
    settings.remember_tokenizer(&request);

    let (name, engine) = (hub.pin(name), generator.info());
    let defaults = settings.for_model(&name.id(), &modelfile.defaults_for(&name, &language));
    // Even with every context full, the caches leave half of the free memory.
    let full_cache = engine.cache_bytes_per_position.saturating_mul(engine.context as u64).max(1);
    let places = parallel.unwrap_or((Memory::measure().available / 2 / full_cache).clamp(1, USUAL_PLACES) as usize);
    let (context, device) = (engine.context_size(), engine.device_name());
    if let Some(warning) = context.warning(request.engine.context) {
        tell(News::Trouble(&warning));
    }
    let names = Names::new(name.clone(), hub.clone());
    Ok((Model { name: name.short(), context, device, places, names, language, defaults }, generator, workshop))
}

/// What the model reads before it draws.
pub(super) struct Prompt {
    pub ids: Vec<TokenId>,
    /// The assistant's last message, if the reply continues it.
    pub opening: Vec<TokenId>,
}

impl Prompt {
    pub fn length(&self) -> usize {
        self.ids.len() + self.opening.len()
    }
}

impl Model {
    /// Checks that the request suits this model, and takes its inputs.
    pub(super) fn prompts(&self, wish: &mut Wish) -> Result<Vec<Prompt>, ApiError> {
        if let Some(name) = &wish.model {
            self.names.check(name)?;
        }
        let size = self.language.tokenizer().size();
        if let Some((id, _)) = wish.logit_bias.iter().find(|(id, _)| *id as usize >= size) {
            let problem =
                format!("names token {id}, but this model's ids are below {size}; `llamatty tokenize` gives them");
            return Err(ApiError::field("logit_bias", problem));
        }
        wish.inputs.drain(..).map(|input| self.prompt(input)).collect()
    }

    /// All of the input, or an error: a client could not see what was left out.
    fn prompt(&self, input: Input) -> Result<Prompt, ApiError> {
        let Self { language, defaults, context, .. } = self;
        let mut said = String::new();
        let (field, ids) = match input {
            Input::Chat { messages, .. } if !language.chats() && messages.len() > 1 => {
                let problem = "must be a single one, since this model only continues text; use /v1/completions";
                return Err(ApiError::field("messages", problem));
            }
            Input::Chat { mut messages, think, opening } => {
                said = opening;
                let has_system = messages.first().is_some_and(|message| message.role == Role::System);
                if let Some(system) = defaults.system.as_ref().filter(|_| !has_system) {
                    messages.insert(0, Message::new(Role::System, system));
                }
                ("messages", language.prompt(&messages, think.or(defaults.think)))
            }
            Input::Text(text) if language.chats() => ("prompt", language.tokenizer().encode_with_bos(&text)),
            Input::Text(text) => ("prompt", language.prompt(&[Message::new(Role::User, text)], None)),
        };
        let unreadable = |error| match error {
            TokenizeError::Memory(_) => ApiError::out_of_memory(error),
            _ => ApiError::field(field, format!("cannot be read by this model: {error}")),
        };
        let ids = ids.map_err(unreadable)?;
        let opening = if said.is_empty() { Vec::new() } else { language.opening(&ids, &said).map_err(unreadable)? };
        let prompt = Prompt { ids, opening };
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
