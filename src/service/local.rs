//! Does the service's jobs with a model in this process.

use std::time::Instant;

use crossbeam_channel::never;

use super::drafter::Drafting;
use super::{
    AssistantPrefix, Event, Fit, Job, JobContext, JobRunner, LoadRequest, ModelInfo, Outcome, Pause, PrefillHint,
    ReplyRequest, ahead,
};
use crate::generate::DiskCache;
use crate::generate::{Generator, Request, Step};
use crate::hub::{Hub, ModelName, Need};
use crate::model::{
    ChatTokenizer, ContextSize, Device, Engine, EngineOptions, LoadError, Memory, PendingChatTokenizer, Source,
};
use crate::service::context::{FitError, ReplySize, fit};
use crate::task::{Cancel, Progress};
use crate::text::{Message, TokenId};

type Loader = Box<
    dyn FnMut(&Source, &EngineOptions, &Cancel, &mut dyn FnMut(Progress)) -> Result<Box<dyn Engine>, LoadError> + Send,
>;

pub struct Local {
    hub: Hub,
    loader: Loader,
    model: Option<Model>,
    caches: Option<DiskCache>,
}

struct Model {
    source: Source,
    options: EngineOptions,
    chat_tokenizer: ChatTokenizer,
    context: ContextSize,
    drafting: Drafting,
    /// Gone after a crash, or after making room for a model that then failed to load. The next reply loads it again.
    generator: Option<Generator>,
}

impl JobRunner for Local {
    fn run(&mut self, job: Job, job_context: &JobContext) -> Outcome {
        let result = match job {
            Job::Load(request) => self.load(request, job_context),
            Job::Reply(request) => self.reply(request, job_context),
            Job::Measure { messages, think, max_tokens } => self.measure(&messages, think, max_tokens, job_context),
            Job::Count(text) => self.count(&text, job_context),
            Job::Settle => {
                self.model.iter().for_each(|model| model.drafting.settle());
                Ok(Outcome::Done)
            }
            Job::Keep(past) => {
                self.prepare(
                    &PrefillHint { past, draft: None },
                    &Pause { cancel: job_context.cancel.clone(), orders: never() },
                );
                Ok(Outcome::Done)
            }
        };
        result.unwrap_or_else(|error| match error.downcast_ref() {
            _ if job_context.cancel.check().is_err() => Outcome::Stopped,
            Some(FitError::TooLarge { .. } | FitError::NoRoomToGoOn { .. }) => Outcome::Refused(error.to_string()),
            _ => Outcome::Failed(error.to_string()),
        })
    }

    fn prepare(&mut self, hint: &PrefillHint, pause: &Pause) {
        // As for a reply, a panic drops the generator.
        if let Some(model) = &mut self.model
            && let Some(mut generator) = model.generator.take()
        {
            ahead::prepare(&mut generator, &model.chat_tokenizer, self.caches.as_mut(), hint, pause);
            model.generator = Some(generator);
        }
    }
}

impl Local {
    pub fn new(hub: Hub) -> Self {
        Self::with_loader(hub, Box::new(Source::load))
    }

    /// Takes its engines from `loader`, which may script them.
    pub fn with_loader(hub: Hub, loader: Loader) -> Self {
        Self { hub, loader, model: None, caches: None }
    }

    /// Restores what it can of any prompt from `caches`, and saves stored conversations there.
    pub fn with_caches(self, caches: Option<DiskCache>) -> Self {
        Self { caches, ..self }
    }

    pub(super) fn unload(&mut self) {
        self.model = None;
    }

    /// The earlier model stays until the new one is ready.
    fn load(&mut self, mut request: LoadRequest, job_context: &JobContext) -> anyhow::Result<Outcome> {
        let name = ModelName::parse(&request.model)?;
        let modelfile = self.hub.modelfile(&name)?;
        request.engine.context = request.engine.context.or(modelfile.context);
        let LoadRequest { tokenizer, template, engine: options, .. } = request.clone();
        let mut progress = |progress| job_context.report(Event::Progress(progress));
        let mut drafting = Drafting::begin(&self.hub, &request, &name);
        let source = self.hub.source(&name, tokenizer, Need::Weights(&options), &job_context.cancel, &mut |done| {
            progress(drafting.add_download(done))
        })?;
        let name = self.hub.pin(name);
        // Running out of memory within a vocabulary would end the program, so near a limit that is read alone.
        let is_near_limit = source.is_near_limit(&options);
        if is_near_limit && let Some(earlier) = &mut self.model {
            earlier.generator = None;
        }
        let pending = PendingChatTokenizer::open(&source, template, &job_context.cancel);
        let mut load =
            || drafting.while_resting(|| (self.loader)(&source, &options, &job_context.cancel, &mut progress));
        // How much room a GPU has shows only by trying.
        let earlier = self.model.as_ref().and_then(|earlier| earlier.generator.as_ref());
        let holds_gpu = options.device != Device::Cpu && earlier.is_some_and(|earlier| earlier.info().is_on_gpu());
        // An earlier model that is in the way goes only once the new one's language has proved sound.
        let is_crowded = self.model.is_some() && (!Memory::has_room_for(source.memory_needed(&options)?) || holds_gpu);
        let engine = (!is_crowded && !is_near_limit).then(&mut load);
        let chat_tokenizer = match pending.wait(&job_context.cancel)? {
            Ok(chat_tokenizer) => modelfile.shape(chat_tokenizer),
            Err(error) => return Ok(Outcome::Failed(error.to_string())),
        };
        let mut generator = Generator::new(engine.unwrap_or_else(|| {
            self.model.iter_mut().for_each(|earlier| earlier.generator = None);
            load()
        })?);
        drafting.equip_new(&mut generator, &chat_tokenizer, &job_context.cancel, &mut progress)?;
        job_context.cancel.check()?;

        let engine = generator.info();
        job_context.report(Event::Loaded(ModelInfo {
            id: name.id(),
            name: name.title(),
            weights: engine.weights.clone(),
            device: engine.device_name(),
            context: engine.context,
            context_limit: engine.context_limit,
            chats: chat_tokenizer.chats(),
            thinks: chat_tokenizer.thinks(),
            recommended: modelfile.defaults_for(&name, &chat_tokenizer),
            remote: None,
        }));
        let context = engine.context_size();
        for warning in [modelfile.warning(), context.warning(options.context)].into_iter().flatten() {
            job_context.report(Event::Warning(warning));
        }
        self.model = Some(Model { source, options, chat_tokenizer, context, drafting, generator: Some(generator) });
        Ok(Outcome::Done)
    }

    fn measure(
        &mut self,
        messages: &[Message],
        think: Option<bool>,
        max_tokens: usize,
        job_context: &JobContext,
    ) -> anyhow::Result<Outcome> {
        loaded(&mut self.model)?.prompt(messages, think, ReplySize { assistant_prefix: 0, max_tokens }, job_context)?;
        Ok(Outcome::Done)
    }

    fn count(&mut self, text: &str, job_context: &JobContext) -> anyhow::Result<Outcome> {
        job_context.report(Event::Counted(loaded(&mut self.model)?.chat_tokenizer.tokenizer().encode(text)?.len()));
        Ok(Outcome::Done)
    }

    fn reply(&mut self, request: ReplyRequest, job_context: &JobContext) -> anyhow::Result<Outcome> {
        let started = Instant::now();
        let ReplyRequest { messages, assistant_prefix, mut sampling, seed, max_tokens, stop, think } = request;
        let model = loaded(&mut self.model)?;
        let spell =
            |text: &str| model.chat_tokenizer.assistant_prefix(&model.chat_tokenizer.prompt(&messages, think)?, text);
        let is_fresh = assistant_prefix.is_empty();
        let (assistant_prefix, picked) = match assistant_prefix {
            AssistantPrefix::Empty => (Vec::new(), None),
            AssistantPrefix::Tokens(ids) => (ids, None),
            AssistantPrefix::Text(text) => (spell(&text)?, None),
            AssistantPrefix::Fork { text, kept, picked } if text.is_empty() => (kept, Some(picked)),
            AssistantPrefix::Fork { text, kept, picked } => ([spell(&text)?, kept].concat(), Some(picked)),
        };
        let prompt = model.prompt(
            &messages,
            think,
            ReplySize { assistant_prefix: assistant_prefix.len(), max_tokens },
            job_context,
        )?;
        let mut lead = model.chat_tokenizer.opened_thinking(&prompt).filter(|_| is_fresh);

        let cores = model.drafting.cores.clone();
        let _cores = cores.lock();
        // Held here while it runs, so that a panic drops it with whatever state it was left in.
        let mut generator = match model.generator.take() {
            Some(generator) => generator,
            None => {
                let mut progress = |progress| job_context.report(Event::Progress(progress));
                let mut generator =
                    Generator::new((self.loader)(&model.source, &model.options, &job_context.cancel, &mut progress)?);
                model.drafting.equip_new(&mut generator, &model.chat_tokenizer, &job_context.cancel, &mut progress)?;
                job_context.report(Event::Reloaded(generator.info().device_name()));
                generator
            }
        };
        if let Some(caches) = &mut self.caches {
            caches.restore(generator.prefix_cache(), &[&prompt[..], &assistant_prefix].concat(), &job_context.cancel);
        }
        let mut newest_sampling = || {
            sampling = job_context.new_sampling().unwrap_or(sampling);
            sampling
        };
        let mut report = |step| match step {
            Step::Prefill(progress) | Step::Reloading(progress) => job_context.report(Event::Progress(progress)),
            Step::Moved(moved) => job_context.report(Event::Moved(moved)),
            Step::Pass(pass) => job_context.report(Event::Pass(pass)),
            Step::Token(mut token) => {
                token.text.insert_str(0, &lead.take().unwrap_or_default());
                job_context.report(Event::Token { token, elapsed: started.elapsed() });
            }
        };
        let request = Request {
            prompt: &prompt,
            assistant_prefix: &assistant_prefix,
            picked,
            seed,
            max_tokens,
            stop: &stop,
            ..Request::default()
        };
        let finish =
            generator.reply(&model.chat_tokenizer, request, &job_context.cancel, &mut newest_sampling, &mut report);
        model.generator = Some(generator);
        Ok(Outcome::Replied(finish?))
    }
}

fn loaded(model: &mut Option<Model>) -> anyhow::Result<&mut Model> {
    model.as_mut().ok_or_else(|| anyhow::anyhow!("no model is loaded; choose one first"))
}

impl Model {
    /// Fits a conversation to the context, and reports how.
    fn prompt(
        &self,
        messages: &[Message],
        think: Option<bool>,
        reply: ReplySize,
        job_context: &JobContext,
    ) -> Result<Vec<TokenId>, FitError> {
        let fitted = fit(&self.chat_tokenizer, messages, think, self.context, reply)?;
        job_context.report(Event::Fitted(Fit { prompt_tokens: fitted.prompt.len(), dropped: fitted.dropped }));
        Ok(fitted.prompt)
    }
}
