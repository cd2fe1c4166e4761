//! Finds and loads a drafter, the small model for speculative decoding.
//!
//! One that the user names is waited for; the catalog's is prepared in the background, and joins when it is ready.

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
    /// Delivers the catalog's drafter once it is loaded.
    pending: Option<Receiver<Box<dyn Engine>>>,
    /// The size of that drafter's download, and how much of it has arrived.
    download_bytes: u64,
    downloaded: Arc<AtomicU64>,
    /// Quantizing the drafter waits while this is held: even at the lowest priority it would slow a reply.
    cores: Arc<Mutex<()>>,
    /// Held while the drafter is being quantized.
    quantizing: Arc<Mutex<()>>,
    cancel: Cancel,
}

impl Drafting {
    /// Call before the model is fetched: its drafter is downloaded alongside it, and at no other time.
    pub fn begin(hub: &Hub, request: &LoadRequest, name: &ModelName) -> Self {
        let mut drafting = Self {
            hub: hub.clone(),
            request: request.clone(),
            pending: None,
            download_bytes: 0,
            downloaded: Arc::default(),
            cores: Arc::default(),
            quantizing: Arc::default(),
            cancel: Cancel::default(),
        };
        drafting.prepare_in_background(!drafting.hub.holds(&name.id()));
        drafting
    }

    fn prepare_in_background(&mut self, may_download: bool) {
        let listed = listed_drafter(&self.request);
        let missing = listed.filter(|entry| !self.hub.holds(&entry.repository));
        // If the catalog names no drafter, one is chosen by the model's own files, so those must be downloaded first.
        let must_wait = if may_download { listed.is_none() } else { missing.is_some() };
        if self.request.draft != Speculation::Auto || must_wait {
            return;
        }
        self.download_bytes = missing.map_or(0, |entry| entry.bytes);
        let hub = self.hub.clone();
        let request = self.request.clone();
        let cancel = self.cancel.clone();
        let downloaded = self.downloaded.clone();
        let cores = self.cores.clone();
        let quantizing = self.quantizing.clone();
        let (sender, receiver) = bounded(1);
        let prepare = move || -> anyhow::Result<()> {
            let _ = ThreadPriority::Min.set_for_current();
            let mut progress = |progress: Progress| downloaded.store(progress.done, Ordering::Relaxed);
            let entry = listed.or_else(|| compatible_drafter(&hub, &request)).context("there is no drafter")?;
            let (source, options) = find(&hub, &entry.repository, &request, &cancel, &mut progress)?;
            ensure!(Memory::has_room_for(4 * source.memory_needed(&options)?));
            // Only quantizing reports progress, so weights that are already quantized never wait here.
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
        self.pending = task::spawn("drafter", prepare).ok().map(|_| receiver);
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
        let downloaded = self.downloaded.load(Ordering::Relaxed).min(self.download_bytes);
        Progress { stage, done: done + downloaded, total: total + self.download_bytes }
    }

    /// Gives a new generator its sources of drafts.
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
                if self.pending.is_none() {
                    self.prepare_in_background(false);
                }
                let pending = self.pending.take();
                generator.draft_with(move || pending.as_ref()?.try_recv().ok());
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
/// A wrong guess costs little, since a drafter that is seldom right is soon skipped.
fn compatible_drafter(hub: &Hub, request: &LoadRequest) -> Option<&'static catalog::Entry> {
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

/// A drafter's errors cost only time, so it runs as q4, unless its file is already about that small.
///
/// One that loads in the background stays on the CPU: it could take the model's room on a GPU, or be timed during a reply.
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
    let theirs = theirs.tokenizer();
    let ours = chat_tokenizer.tokenizer();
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
