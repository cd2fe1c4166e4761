//! OpenAI's protocol over HTTP. One thread speaks to all clients, and another runs the model for all of them.

mod answer;
mod choice;
mod connections;
mod engine;
mod error;
mod guard;
mod model;
mod names;
mod request;
mod routes;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

pub use guard::Guard;
pub use model::{Loader, Model};
use tokio::sync::{Semaphore, oneshot, watch};

use crate::config::Settings;
use crate::hub::Hub;
use crate::task::{self, Cancel, Progress};

/// How long the last errors may take to reach their clients.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Options {
    pub settings: Settings,
    pub hub: Hub,
    pub loader: Loader,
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
    mut tell: impl FnMut(ServerEvent) + Send + 'static,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (cancel, (jobs, queue)) = (Cancel::default(), crossbeam_channel::unbounded());
    let ((publish, model), (report_end, mut ended)) = (watch::channel(None), oneshot::channel());
    // There is at least one slot. The others are added once the model shows how many fit.
    let tickets = Arc::new(Semaphore::new(options.queue + 1));
    let router = routes::router(routes::AppState { model, jobs, tickets: tickets.clone() }, options.guard.clone());

    let capacity = connections::capacity(options.queue + options.parallel.unwrap_or(model::USUAL_SLOTS as usize));

    let engine_cancel = cancel.clone();
    let mut work = move || {
        let (model, generator, mut model_loader) = model::load(&options, &engine_cancel, &mut tell)?;
        let model = Arc::new(model);
        tickets.add_permits(model.slots - 1);
        publish.send_replace(Some(model.clone()));
        tell(ServerEvent::Ready(&model));
        engine::run(&model, generator, &mut model_loader, &queue, &engine_cancel, &mut tell)
    };
    task::spawn("engine", move || drop(report_end.send(work())))?;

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
            outcome = &mut ended => outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("loading the model crashed"))),
        };
        cancel.cancel();
        drop(close);
        let wind_down = async {
            let _ = serving.await;
            if !ended.is_terminated() {
                let _ = ended.await;
            }
        };
        let _ = tokio::time::timeout(FAREWELL, wind_down).await;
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
