//! Requests to an endpoint that can be stopped at any moment.
//!
//! Resolving and connecting cannot be interrupted, so each request lives on a thread that may be left behind.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use serde_json::Value;
use ureq::http::HeaderValue;
use ureq::tls::{RootCerts, TlsConfig};

use super::Endpoint;
use super::fault::Fault;
use crate::task::{self, Cancel};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How soon a stop is noticed.
const POLL: Duration = Duration::from_millis(10);
const MAX_COMPLAINT_BYTES: u64 = 64 << 10;
/// One event of a stream, or a whole list of models.
pub const MAX_LINE_BYTES: u64 = 4 << 20;
const MAX_STREAM_BYTES: u64 = 256 << 20;

/// `None` is the end of the body.
type Piece = Result<Option<String>, Fault>;

/// The body of an answer. Dropping it closes the connection, which tells the server to stop.
pub struct Lines<'a> {
    pieces: Receiver<Piece>,
    cancel: &'a Cancel,
    agent: ureq::Agent,
}

impl Drop for Lines<'_> {
    fn drop(&mut self) {
        self.agent.clone().shutdown();
    }
}

impl<'a> Lines<'a> {
    /// With a `body`, it is a POST.
    pub fn request(endpoint: &Endpoint, url: String, body: Option<&Value>, cancel: &'a Cancel) -> Result<Self, Fault> {
        cancel.check().map_err(|_| Fault::Stopped)?;
        let (sender, pieces) = bounded(16);
        let agent = agent(endpoint);
        let work = {
            let agent = agent.clone();
            let endpoint = endpoint.clone();
            let body = body.map(Value::to_string);
            move || drop(sender.send(exchange(&agent, &endpoint, &url, body, &sender).map(|()| None)))
        };
        task::spawn("endpoint", work).map_err(|refused| Fault::NoThread(refused.to_string()))?;
        Ok(Self { pieces, cancel, agent })
    }

    pub fn next(&self) -> Piece {
        loop {
            self.cancel.check().map_err(|_| Fault::Stopped)?;
            match self.pieces.recv_timeout(POLL) {
                Ok(piece) => return piece,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
            }
        }
    }

    pub fn json(self) -> Result<Value, Fault> {
        let mut text = String::new();
        while let Some(line) = self.next()? {
            text += &line;
            if text.len() as u64 > MAX_LINE_BYTES {
                return Err(Fault::TooMuch);
            }
        }
        serde_json::from_str(&text).map_err(|_| Fault::Foreign)
    }
}

fn agent(endpoint: &Endpoint) -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .user_agent(concat!("llamatty/", env!("CARGO_PKG_VERSION")))
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        // The key and the conversation are for this host alone, and a proxy could read plain HTTP.
        .max_redirects(0)
        .proxy(ureq::Proxy::try_from_env().filter(|_| endpoint.is_encrypted()))
        .http_status_as_error(false)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(endpoint.patience))
        .timeout_per_write(Some(endpoint.patience));
    config.build().new_agent()
}

fn exchange(
    agent: &ureq::Agent,
    endpoint: &Endpoint,
    url: &str,
    body: Option<String>,
    pieces: &Sender<Piece>,
) -> Result<(), Fault> {
    let mut request = ureq::http::Request::builder().uri(url);
    if let Some(authorization) = endpoint.authorization() {
        let mut value = HeaderValue::from_str(&authorization).map_err(|_| Fault::UnsendableKey)?;
        value.set_sensitive(true);
        request = request.header("Authorization", value);
    }
    let response = match body {
        Some(body) => {
            request.method("POST").header("Content-Type", "application/json").body(body).map(|it| agent.run(it))
        }
        None => request.body(()).map(|it| agent.run(it)),
    };
    let response = response.map_err(|error| Fault::Unreachable(error.to_string()))?.map_err(|error| match error {
        ureq::Error::Timeout(ureq::Timeout::Resolve | ureq::Timeout::Connect) => Fault::Unreachable("timed out".into()),
        ureq::Error::Timeout(_) => Fault::Stalled,
        ureq::Error::Io(error) => Fault::Unreachable(error.to_string()),
        error => Fault::Unreachable(error.to_string()),
    })?;

    let status = response.status();
    let wait = response.headers().get("Retry-After").and_then(|value| value.to_str().ok()?.parse().ok());
    let reader = response.into_body().into_reader();
    if !status.is_success() {
        let mut complaint = Vec::new();
        // The status says enough if its explanation breaks off.
        let _ = reader.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint);
        return Err(Fault::refusal(status.as_u16(), wait, &String::from_utf8_lossy(&complaint)));
    }
    let (mut reader, mut total) = (BufReader::new(reader), 0);
    loop {
        let mut line = Vec::new();
        let length = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(broken)? as u64;
        total += length;
        if length == MAX_LINE_BYTES || total > MAX_STREAM_BYTES {
            return Err(Fault::TooMuch);
        }
        if length == 0 || pieces.send(Ok(Some(String::from_utf8_lossy(&line).into()))).is_err() {
            return Ok(());
        }
    }
}

fn broken(error: io::Error) -> Fault {
    match ureq::Error::from(error) {
        ureq::Error::Timeout(_) => Fault::Stalled,
        _ => Fault::Broken,
    }
}
