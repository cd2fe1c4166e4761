//! Getting a model its drafter. One that the user names is waited for; the catalog's comes when it is ready.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use crossbeam_channel::{Receiver, bounded};
use thread_priority::ThreadPriority;

use super::{LoadRequest, Speculation};
use crate::generate::Generator;
use crate::hub::{Hub, ModelName, Need, catalog};
use crate::model::{ChatTokenizer, Device, Engine, EngineOptions, LoadError, Memory, Quant, Source};
use crate::task::{self, Cancel, Progress};

/// What a model's drafts come from. Dropping it stops the work in the background.
pub struct Drafting {
    hub: Hub,
    request: LoadRequest,
    /// The catalog's drafter, on its way.
    coming: Option<Receiver<Box<dyn Engine>>>,
    /// The bytes of its download, and how many have come.
    download: (u64, Arc<AtomicU64>),
    /// Quantizing the drafter waits while this is held: even at the lowest priority it would slow a reply.
    cores: Arc<Mutex<()>>,
    /// Held while the drafter is being quantized.
    quantizing: Arc<Mutex<()>>,
    cancel: Cancel,
}

impl Drafting {
    /// Call before the model is fetched: its drafter is downloaded alongside it, and at no other time.
    pub fn begin(hub: &Hub, request: &LoadRequest, name: &ModelName) -> Self {
        let (hub, request) = (hub.clone(), request.clone());
        let mut drafting = Self {
            hub,
            request,
            coming: None,
            download: Default::default(),
            cores: Arc::default(),
            quantizing: Arc::default(),
            cancel: Cancel::default(),
        };
        drafting.send_for_drafter(!drafting.hub.holds(&name.id()));
        drafting
    }

    fn send_for_drafter(&mut self, may_download: bool) {
        let listed = listed_drafter(&self.request);
        let lacking = listed.filter(|entry| !self.hub.holds(&entry.repository));
        // Without the catalog's word, a drafter is chosen by the model's own files, so those must be here.
        let must_wait = if may_download { listed.is_none() } else { lacking.is_some() };
        if self.request.draft != Speculation::Auto || must_wait {
            return;
        }
        self.download.0 = lacking.map_or(0, |entry| entry.bytes);
        let (hub, request, cancel) = (self.hub.clone(), self.request.clone(), self.cancel.clone());
        let ((sender, receiver), downloaded) = (bounded(1), self.download.1.clone());
        let (cores, quantizing) = (self.cores.clone(), self.quantizing.clone());
        let prepare = move || -> anyhow::Result<()> {
            let _ = ThreadPriority::Min.set_for_current();
            let mut progress = |progress: Progress| downloaded.store(progress.done, Ordering::Relaxed);
            let entry = listed.or_else(|| kindred_drafter(&hub, &request)).context("there is no drafter")?;
            let (source, options) = find(&hub, &entry.repository, &request, &cancel, &mut progress)?;
            ensure!(Memory::has_room_for(4 * source.memory_needed(&options)?));
            // Weights that were quantized before load with no report of progress.
            let mut held = None;
            let mut give_way = |_| {
                if options.quant != Quant::Stored {
                    held.get_or_insert_with(|| quantizing.lock());
                    drop(cores.lock());
                }
            };
            let _ = sender.send(source.load(&options, &cancel, &mut give_way)?);
            Ok(())
        };
        // Whatever goes wrong, replies go on without it.
        self.coming = task::spawn("drafter", prepare).ok().map(|_| receiver);
    }

    /// Pauses the quantizing of a drafter during `work`, which needs the cores or is timing them.
    pub fn while_paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let _cores = self.cores.lock();
        work()
    }

    /// Waits until a drafter that is being quantized is on disk. Short runs would otherwise never get it there.
    pub fn settle(&self) {
        drop(self.quantizing.lock());
    }

    /// The progress of the model's download together with its drafter's.
    pub fn add_download(&self, Progress { stage, done, total }: Progress) -> Progress {
        let (bytes, downloaded) = &self.download;
        Progress { stage, done: done + downloaded.load(Ordering::Relaxed).min(*bytes), total: total + bytes }
    }

    /// Tells a new generator how to draft.
    pub fn attach(
        &mut self,
        generator: &mut Generator,
        chat_tokenizer: &ChatTokenizer,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> anyhow::Result<()> {
        match &self.request.draft {
            Speculation::Off => {}
            Speculation::Lookup => generator.draft_by_lookup(),
            Speculation::Model(name) => {
                let mut engine = Some(load(&self.hub, name, &self.request, chat_tokenizer, cancel, progress)?);
                generator.draft_with(move || engine.take());
            }
            Speculation::Auto => {
                if self.coming.is_none() {
                    self.send_for_drafter(false);
                }
                let coming = self.coming.take();
                generator.draft_with(move || coming.as_ref()?.try_recv().ok());
            }
        }
        Ok(())
    }
}

impl Drop for Drafting {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

/// Downloads and packs the drafter that a request for the model at `source` would use, if any.
pub fn pull_drafter(
    hub: &Hub,
    request: &LoadRequest,
    source: &Source,
    progress: &mut dyn FnMut(Progress),
) -> anyhow::Result<()> {
    let name = match (&request.draft, listed_drafter(request)) {
        (Speculation::Model(name), _) => name,
        (_, Some(entry)) => &entry.repository,
        _ => return Ok(()),
    };
    let chat_tokenizer = ChatTokenizer::open(source, request.template.as_deref())?;
    load(hub, name, request, &chat_tokenizer, &Cancel::default(), progress).map(drop)
}

fn listed_drafter(request: &LoadRequest) -> Option<&'static catalog::Entry> {
    let name = ModelName::parse(&request.model).ok().filter(|_| request.draft == Speculation::Auto)?;
    catalog::find(&name.id())?.drafter()
}

/// For any other model: a drafter of the catalog's that is here, is much smaller, and seems to share its vocabulary.
/// A wrong guess costs little, since a drafter that is seldom right is rested.
fn kindred_drafter(hub: &Hub, request: &LoadRequest) -> Option<&'static catalog::Entry> {
    let spec = |model: &str| {
        let name = ModelName::parse(model).ok().filter(|_| hub.holds(model))?;
        hub.source(&name, None, Need::Tokenizer, &Cancel::default(), &mut |_| {}).ok()?.spec().ok()
    };
    let main = spec(&request.model)?;
    catalog::entries().iter().filter_map(catalog::Entry::drafter).find(|entry| {
        spec(&entry.repository).is_some_and(|small| {
            small.vocabulary.abs_diff(main.vocabulary) <= main.vocabulary / 200
                && 5 * small.parameters() <= 2 * main.parameters()
        })
    })
}

/// A drafter's errors cost only time, so it takes few bits: ours, unless its file already has as few.
///
/// One that comes in the background stays on the CPU: it could take the model's room on a GPU, or be timed during a reply.
fn find(
    hub: &Hub,
    name: &str,
    main: &LoadRequest,
    cancel: &Cancel,
    progress: &mut dyn FnMut(Progress),
) -> anyhow::Result<(Source, EngineOptions)> {
    let device = if matches!(main.draft, Speculation::Model(_)) { main.engine.device } else { Device::Cpu };
    let options = EngineOptions { quant: Quant::Q4, context: None, device, ..main.engine.clone() };
    let source =
        hub.source(&ModelName::parse(name)?, main.tokenizer.clone(), Need::Weights(&options), cancel, progress)?;
    let weights = |quant| source.memory_needed(&EngineOptions { quant, context: Some(1), ..options.clone() });
    let is_small = weights(Quant::Stored)? <= weights(Quant::Q4)? / 4 * 5;
    Ok((source, EngineOptions { quant: if is_small { Quant::Stored } else { Quant::Q4 }, ..options }))
}

fn load(
    hub: &Hub,
    name: &str,
    main: &LoadRequest,
    chat_tokenizer: &ChatTokenizer,
    cancel: &Cancel,
    progress: &mut dyn FnMut(Progress),
) -> anyhow::Result<Box<dyn Engine>> {
    let in_context = |error| anyhow::anyhow!("cannot draft with {name}: {error}");
    let (source, options) = find(hub, name, main, cancel, progress).map_err(in_context)?;
    let theirs = ChatTokenizer::open(&source, Some("none"))?;
    let (ours, theirs) = (chat_tokenizer.tokenizer(), theirs.tokenizer());
    // Models of one family differ in a few control tokens at most.
    let shared = (0..ours.size() as u32).filter(|&id| ours.bytes(id) == theirs.bytes(id)).count();
    ensure!(
        shared >= ours.size() - ours.size() / 100,
        "cannot draft with {name}: only {shared} of its {} tokens are the same as among the {} of {}; \
         give --draft a model of the same family, or auto",
        theirs.size(),
        ours.size(),
        main.model
    );
    match source.load(&options, cancel, progress) {
        // The model itself may have filled the GPU.
        Err(LoadError::Unavailable(_)) if options.device == Device::Gpu => {
            Ok(source.load(&EngineOptions { device: Device::Cpu, ..options }, cancel, progress)?)
        }
        loaded => Ok(loaded?),
    }
}
