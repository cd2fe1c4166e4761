//! The one way from a model's name to a generator: resolve, download, load, and attach a drafter.

use std::sync::Arc;

use super::drafter::Drafting;
use super::{Event, JobContext, LoadRequest, ModelInfo};
use crate::generate::{Generator, slots_that_fit};
use crate::hub::{Hub, ModelName, Need};
use crate::model::{ChatTokenizer, Device, Engine, EngineOptions, LoadError, Memory, PendingChatTokenizer, Source};
use crate::task::{Cancel, Progress};

/// [`Source::load`], unless a test scripts the engine.
pub type EngineLoader = Box<
    dyn FnMut(&Source, &EngineOptions, &Cancel, &mut dyn FnMut(Progress)) -> Result<Box<dyn Engine>, LoadError> + Send,
>;

/// The part of a local model that other threads may use, to tokenize requests while it runs.
pub struct LoadedModel {
    pub name: ModelName,
    /// As it was when the model was loaded.
    pub info: ModelInfo,
    pub chat_tokenizer: ChatTokenizer,
    /// How many replies run together.
    pub slots: usize,
}

/// A local model, with all that is needed to load its weights again.
pub(super) struct Model {
    pub loaded: Arc<LoadedModel>,
    pub drafting: Drafting,
    /// Gone after a crash, or after making room for a model that then failed to load. The next reply loads it again.
    pub generator: Option<Generator>,
    source: Source,
    options: EngineOptions,
}

pub(super) struct ModelLoader {
    pub hub: Hub,
    pub load_engine: EngineLoader,
    /// How many replies run together. `None` goes by memory.
    pub slots: Option<usize>,
}

impl LoadRequest {
    /// Finds the model's files, and downloads those that are needed and missing.
    pub fn find(
        &self,
        hub: &Hub,
        need: Need,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> anyhow::Result<Source> {
        Ok(hub.source(&ModelName::parse(&self.model)?, self.tokenizer.clone(), need, cancel, progress)?)
    }
}

impl ModelLoader {
    /// The `earlier` model keeps its weights until the new one is ready, unless there is no room for both.
    pub fn load(
        &mut self,
        mut request: LoadRequest,
        mut earlier: Option<&mut Model>,
        job_context: &JobContext,
    ) -> anyhow::Result<Model> {
        let cancel = &job_context.cancel;
        let mut progress = |progress| job_context.report(Event::Progress(progress));
        let name = ModelName::parse(&request.model)?;
        let modelfile = self.hub.modelfile(&name)?;
        request.engine.context = request.engine.context.or(modelfile.context);
        let options = request.engine.clone();
        let mut drafting = Drafting::begin(&self.hub, &request, &name);
        let source = request
            .find(&self.hub, Need::Weights(&options), cancel, &mut |done| progress(drafting.add_download(done)))?;
        let name = self.hub.pin(name);

        // Running out of memory while reading a vocabulary would abort, so near a limit nothing else loads beside it.
        let is_near_limit = source.is_near_limit(&options);
        if is_near_limit && let Some(earlier) = &mut earlier {
            earlier.generator = None;
        }
        let pending = PendingChatTokenizer::open(&source, request.template, cancel);
        let mut load_engine = || drafting.while_paused(|| (self.load_engine)(&source, &options, cancel, &mut progress));
        let is_in_the_way = match &earlier {
            Some(earlier) => earlier.is_in_the_way_of(&source, &options)?,
            None => false,
        };
        let engine = (!is_in_the_way && !is_near_limit).then(&mut load_engine);
        // A tokenizer that fails cancels the weights, so its error is the one to report.
        let chat_tokenizer = modelfile.shape(pending.wait(cancel)??);
        let engine = engine.unwrap_or_else(|| {
            // Only now that the new tokenizer has proved sound is the earlier model given up.
            if let Some(earlier) = earlier {
                earlier.generator = None;
            }
            load_engine()
        });
        let mut generator = Generator::new(engine?);
        drafting.attach(&mut generator, &chat_tokenizer, cancel, &mut progress)?;
        cancel.check()?;

        let engine = generator.info();
        let info = ModelInfo {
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
        };
        job_context.report(Event::Loaded(info.clone()));
        for warning in [modelfile.warning(), info.context_size().warning(options.context)].into_iter().flatten() {
            job_context.report(Event::Warning(warning));
        }
        let slots = self.slots.unwrap_or_else(|| slots_that_fit(engine));
        let loaded = Arc::new(LoadedModel { name, info, chat_tokenizer, slots });
        Ok(Model { loaded, drafting, generator: Some(generator), source, options })
    }

    /// Takes the model's generator, and loads it again first if it is gone.
    ///
    /// The caller gives it back when done, so that a panic drops it with whatever state it was left in.
    pub fn take_generator(&mut self, model: &mut Model, job_context: &JobContext) -> anyhow::Result<Generator> {
        if let Some(generator) = model.generator.take() {
            return Ok(generator);
        }
        let cancel = &job_context.cancel;
        let mut progress = |progress| job_context.report(Event::Progress(progress));
        let load_engine = || (self.load_engine)(&model.source, &model.options, cancel, &mut progress);
        let mut generator = Generator::new(model.drafting.while_paused(load_engine)?);
        model.drafting.attach(&mut generator, &model.loaded.chat_tokenizer, cancel, &mut progress)?;
        job_context.report(Event::Reloaded(generator.info().device_name()));
        Ok(generator)
    }
}

impl Model {
    fn is_in_the_way_of(&self, source: &Source, options: &EngineOptions) -> Result<bool, LoadError> {
        // How much room a GPU has shows only by trying, so two models never share one.
        let holds_gpu = self.generator.as_ref().is_some_and(|generator| generator.info().is_on_gpu());
        Ok(!Memory::has_room_for(source.memory_needed(options)?) || (holds_gpu && options.device != Device::Cpu))
    }
}
