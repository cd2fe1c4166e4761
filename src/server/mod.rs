//! OpenAI's protocol over HTTP. One thread speaks to all clients, and submits their requests to the service.

mod answer;
mod choice;
mod connections;
mod error;
mod guard;
mod model;
mod names;
mod request;
mod routes;
mod sink;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

pub use guard::Guard;
pub use model::Model;
use tokio::sync::{Semaphore, oneshot, watch};

use self::routes::AppState;
use self::sink::{LoadSink, Log};
use crate::config::Settings;
use crate::generate::{SlotPolicy, USUAL_SLOTS};
use crate::hub::Hub;
use crate::service::{EngineLoader, Job, LoadedModel, Local, Service};
use crate::task::Progress;

/// How long the last errors may take to reach their clients.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub struct Options {
    pub settings: Settings,
    pub hub: Hub,
    pub loader: EngineLoader,
    /// Replies that run together. `None` goes by memory.
    pub parallel: Option<usize>,
    /// Requests that may wait for a slot.
    pub queue: usize,
    pub guard: Guard,
}

/// What the one who started the server may want to know. It never quotes a request.
pub enum ServerEvent<'a> {
    Loading(Progress),
    Ready(&'a Model),
    Trouble(&'a str),
}

/// Serves until `stop`, or until the model fails to load.
pub fn run(
    listener: TcpListener,
    options: Options,
    tell: impl FnMut(ServerEvent) + Send + 'static,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let Options { settings, hub, loader, parallel, queue, guard } = options;
    let log = Log::new(tell);
    let (publish, model) = watch::channel(None);
    // There is at least one slot. The others are added once the model shows how many fit.
    let tickets = Arc::new(Semaphore::new(queue + 1));
    let load = Job::Load(settings.load_request(settings.model()));
    let local = Local::with_loader(hub.clone(), loader).with_slots(parallel);
    let on_load = {
        let log = log.clone();
        let tickets = tickets.clone();
        move |loaded: Arc<LoadedModel>| {
            settings.remember_tokenizer(&settings.load_request(settings.model()));
            tickets.add_permits(loaded.slots - 1);
            let model = Arc::new(Model::new(loaded, &settings, hub.clone()));
            publish.send_replace(Some(model.clone()));
            log.tell(ServerEvent::Ready(&model));
        }
    };
    let service = Arc::new(Service::spawn(local.with_slot_policy(SlotPolicy::ManyConversations).on_load(on_load)));
    let (failed, load_failure) = oneshot::channel();
    service.submit(load, LoadSink { log: log.clone(), failed: Some(failed) });

    let router = routes::router(AppState { model, service: service.clone(), tickets, log }, guard);
    let capacity = connections::capacity(queue + parallel.unwrap_or(USUAL_SLOTS));
    // Blocking threads only tokenize, and more of them would take the model's cores.
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async {
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (close, closed) = oneshot::channel::<()>();
        let serving = tokio::spawn(connections::serve(listener, router, capacity, async { drop(closed.await) }));
        let outcome = tokio::select! {
            biased;
            () = stop => Ok(()),
            Ok(problem) = load_failure => Err(anyhow::anyhow!(problem)),
        };
        let thread = service.shut_down();
        drop(close);
        let wind_down = async {
            let _ = serving.await;
            // Exiting while a GPU driver is still at work can crash it.
            while thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, wind_down).await;
        outcome
    });
    runtime.shutdown_background();
    outcome
}

/// Waits for Ctrl+C, or for a service manager's request to end.
pub async fn interrupted() {
    #[cfg(unix)]
    if let Ok(mut terminated) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        return tokio::select! {
            Ok(()) = tokio::signal::ctrl_c() => {}
            _ = terminated.recv() => {}
        };
    }
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}
