//! Accepts connections, and closes those that are idle, so that they never keep other clients out.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{self, JoinSet};
use tokio_io_timeout::TimeoutStream;

use crate::limits::Resource;

/// How long a request's headers may take, from the start of the connection or the end of the last answer.
const HEADER_TIME: Duration = Duration::from_secs(10);
/// How long a client may take nothing once its connection is full. Its reply has been given up long before.
const WRITE_TIME: Duration = Duration::from_secs(60);
/// It bounds the memory that a connection can hold with headers that never end.
const BUFFER_BYTES: usize = 64 << 10;
/// Connections besides those of the requests that run or are queued.
const SPARE_CONNECTIONS: usize = 512;
/// The files that the rest of the program may need, such as a model's while it loads.
const SPARE_FILES: usize = 32;
/// Even a full server leaves a client this long to send its request.
const GRACE: Duration = Duration::from_millis(100);

/// The most connections to keep open, if this many `requests` may run or be queued.
pub fn capacity(requests: usize) -> usize {
    let files = Resource::OpenFiles.limit().and_then(|files| usize::try_from(files).ok()).unwrap_or(usize::MAX);
    (requests + SPARE_CONNECTIONS).min(files - SPARE_FILES.min(files / 2))
}

/// Serves until `stop`, and then until the answers that have begun are sent.
pub async fn serve(listener: TcpListener, router: Router, capacity: usize, stop: impl Future<Output = ()>) {
    let mut open = OpenConnections::default();
    tokio::select! {
        () = stop => {}
        () = open.accept(listener, router, capacity) => {}
    }
    open.connections.values().for_each(|connection| connection.close.notify_one());
    while open.tasks.join_next().await.is_some() {}
}

#[derive(Default)]
struct OpenConnections {
    tasks: JoinSet<()>,
    connections: HashMap<task::Id, Arc<Connection>>,
}

impl OpenConnections {
    async fn accept(&mut self, listener: TcpListener, router: Router, capacity: usize) {
        loop {
            let accepted = tokio::select! {
                biased;
                () = self.reap() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((stream, _)) => {
                    while self.tasks.len() >= capacity {
                        self.evict().await;
                    }
                    let connection = Arc::new(Connection::new());
                    let task = self.tasks.spawn(connection.clone().serve(stream, router.clone()));
                    self.connections.insert(task.id(), connection);
                }
                // The client left before it was accepted.
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                // The process is out of files or of memory, although there is capacity left.
                Err(_) => self.evict().await,
            }
        }
    }

    /// Waits until a connection has closed, and forgets it.
    async fn reap(&mut self) {
        let Some(ended) = self.tasks.join_next_with_id().await else { return std::future::pending().await };
        self.connections.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }

    /// Closes the connection that has been idle longest, if any is idle, and waits a moment for room.
    async fn evict(&mut self) {
        let idle = self.connections.iter().filter_map(|(&id, connection)| Some((connection.idle_time()?, id)));
        if let Some((time, id)) = idle.max_by_key(|&(time, _)| time)
            && time >= GRACE
            && let Some(connection) = self.connections.remove(&id)
        {
            connection.close.notify_one();
        }
        let _ = tokio::time::timeout(GRACE, self.reap()).await;
    }
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    /// It has waited since this time for its first request, or for the rest of a body.
    Receiving(Instant),
    /// Its request is queued or being answered.
    Answering,
    /// Its answer ended at this time. The last bytes may still wait to be sent.
    Answered(Instant),
}

struct Connection {
    phase: Mutex<Phase>,
    close: Notify,
}

impl Connection {
    fn new() -> Self {
        Self { phase: Mutex::new(Phase::Receiving(Instant::now())), close: Notify::new() }
    }

    fn phase(&self) -> MutexGuard<'_, Phase> {
        self.phase.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn idle_time(&self) -> Option<Duration> {
        match *self.phase() {
            Phase::Receiving(since) | Phase::Answered(since) => Some(since.elapsed()),
            Phase::Answering => None,
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, router: Router) {
        // Nagle's algorithm would hold tokens back.
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(WRITE_TIME));
        let service = service_fn(|request| self.clone().answer(request, router.clone()));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(BUFFER_BYTES);
        let mut http = pin!(builder.serve_connection(TokioIo::new(Box::pin(stream)), service));
        tokio::select! {
            biased;
            _ = http.as_mut() => return,
            () = self.close.notified() => {}
        }
        // hyper would wait for the rest of a request. An answer, on the other hand, is sent to its end.
        if !matches!(*self.phase(), Phase::Receiving(_)) {
            http.as_mut().graceful_shutdown();
            let _ = http.await;
        }
    }

    /// Passes a request to the router, and follows both bodies to keep the phase.
    async fn answer(self: Arc<Self>, request: Request<Incoming>, router: Router) -> Result<Response, Infallible> {
        let has_body = !request.body().is_end_stream();
        *self.phase() = if has_body { Phase::Receiving(Instant::now()) } else { Phase::Answering };
        let connection = self.clone();
        let end_of_body = stream::poll_fn(move |_| {
            *connection.phase() = Phase::Answering;
            Poll::Ready(None)
        });
        let request = request.map(|body| Body::from_stream(body.into_data_stream().chain(end_of_body)));
        let response = TowerToHyperService::new(router).call(request).await?;

        *self.phase() = Phase::Answering;
        let end = EndOfAnswer(self);
        // The closure only ties `end` to the body, which hyper drops once it has taken all of it.
        let hold = move |error| {
            let _held = &end;
            error
        };
        Ok(response.map(|body| Body::new(body.map_err(hold))))
    }
}

struct EndOfAnswer(Arc<Connection>);

impl Drop for EndOfAnswer {
    fn drop(&mut self) {
        *self.0.phase() = Phase::Answered(Instant::now());
    }
}
