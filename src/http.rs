//! The HTTP client of the hub and of endpoints. Every wait in it can be cancelled.
//!
//! Resolving and connecting cannot be interrupted, so each request runs on a thread that may be left behind.
//! It follows no redirects, since only its caller knows which hosts may see a request's credentials.

use std::io::{self, Read};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use ureq::http::{Request, Response};
use ureq::tls::{RootCerts, TlsConfig};

use crate::task::{self, Cancel, Cancelled, ThreadRefused};

const CHUNK_BYTES: usize = 128 << 10;
/// How far a request's thread reads ahead of its caller.
const CHUNKS_AHEAD: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error(transparent)]
    Thread(#[from] ThreadRefused),
    #[error(transparent)]
    Transport(#[from] ureq::Error),
}

pub struct HttpOptions {
    /// For resolving the host, and again for connecting.
    pub connect_timeout: Duration,
    /// For each read and each write.
    pub stall_timeout: Duration,
    /// Whether to go through the proxy that the environment names.
    pub uses_proxy: bool,
}

/// Dropping it closes its connections, which tells a server to stop, and ends the threads that wait on them.
pub struct HttpClient<'a> {
    agent: ureq::Agent,
    cancel: &'a Cancel,
}

impl<'a> HttpClient<'a> {
    pub fn new(options: HttpOptions, cancel: &'a Cancel) -> Self {
        let config = ureq::Agent::config_builder()
            .user_agent(concat!("llamatty/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .max_redirects(0)
            .proxy(ureq::Proxy::try_from_env().filter(|_| options.uses_proxy))
            .http_status_as_error(false)
            .timeout_resolve(Some(options.connect_timeout))
            .timeout_connect(Some(options.connect_timeout))
            .timeout_per_read(Some(options.stall_timeout))
            .timeout_per_write(Some(options.stall_timeout));
        Self { agent: config.build().new_agent(), cancel }
    }

    /// Waits for the status and the headers. No status is an error.
    pub fn send(&self, request: Request<Option<String>>) -> Result<Response<Body<'a>>, HttpError> {
        self.cancel.check()?;
        let (head_sender, head) = bounded(1);
        let (chunk_sender, chunks) = bounded(CHUNKS_AHEAD);
        let agent = self.agent.clone();
        task::spawn("http", move || match exchange(&agent, request) {
            Ok(response) => {
                let (parts, body) = response.into_parts();
                if head_sender.send(Ok(parts)).is_ok() {
                    forward(body.into_reader(), &chunk_sender);
                }
            }
            Err(error) => drop(head_sender.send(Err(error))),
        })?;
        let parts = receive(&head, self.cancel)?;
        Ok(Response::from_parts(
            parts,
            Body { chunks, cancel: self.cancel, unread: io::Cursor::default(), has_ended: false },
        ))
    }
}

impl Drop for HttpClient<'_> {
    fn drop(&mut self) {
        self.agent.clone().shutdown();
    }
}

/// A response's body. Reading fails once its client is dropped.
pub struct Body<'a> {
    /// An empty chunk is the end.
    chunks: Receiver<Result<Vec<u8>, ureq::Error>>,
    cancel: &'a Cancel,
    /// What [`Read`] has left of the latest chunk.
    unread: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Body<'_> {
    /// The next bytes as they arrive, or `None` at the end. Use either this or [`Read`].
    pub fn chunk(&mut self) -> Result<Option<Vec<u8>>, HttpError> {
        if self.has_ended {
            return Ok(None);
        }
        let chunk = receive(&self.chunks, self.cancel)?;
        self.has_ended = chunk.is_empty();
        Ok((!self.has_ended).then_some(chunk))
    }
}

/// Its errors wrap an [`HttpError`].
impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.position() == self.unread.get_ref().len() as u64 {
            self.unread = io::Cursor::new(self.chunk().map_err(io::Error::other)?.unwrap_or_default());
        }
        self.unread.read(buffer)
    }
}

fn exchange(agent: &ureq::Agent, request: Request<Option<String>>) -> Result<Response<ureq::Body>, ureq::Error> {
    match request.into_parts() {
        (parts, Some(body)) => agent.run(Request::from_parts(parts, body)),
        (parts, None) => agent.run(Request::from_parts(parts, ())),
    }
}

/// Passes a body on until it ends, fails, or is no longer wanted.
fn forward(mut body: impl Read, chunks: &Sender<Result<Vec<u8>, ureq::Error>>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let read = body.read(&mut buffer);
        let is_last = !matches!(read, Ok(1..));
        let chunk = read.map(|length| buffer[..length].to_vec()).map_err(ureq::Error::from);
        if chunks.send(chunk).is_err() || is_last {
            return;
        }
    }
}

fn receive<T>(channel: &Receiver<Result<T, ureq::Error>>, cancel: &Cancel) -> Result<T, HttpError> {
    // A fast server always has a chunk ready, so the wait alone would never notice the flag.
    cancel.check()?;
    let crashed = || ureq::Error::Io(io::Error::other("the request's thread has ended"));
    Ok(cancel.wait_for(channel)?.ok_or_else(crashed)??)
}
