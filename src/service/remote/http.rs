//! A request to an endpoint, and its response line by line, within limits.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use serde_json::Value;
use ureq::Timeout;
use ureq::http::{HeaderValue, Request};

use super::Endpoint;
use super::fault::Fault;
use crate::http::{Body, HttpClient, HttpError, HttpOptions};
use crate::task::Cancel;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: u64 = 64 << 10;
/// One event of a stream, or a whole list of models.
pub const MAX_LINE_BYTES: u64 = 4 << 20;
const MAX_STREAM_BYTES: u64 = 256 << 20;

/// The body of a successful response. Dropping it closes the connection, which tells the server to stop.
pub struct Lines<'a> {
    body: BufReader<Body<'a>>,
    bytes_read: u64,
    cancel: &'a Cancel,
    _client: HttpClient<'a>,
}

impl<'a> Lines<'a> {
    /// With a `body`, it is a POST.
    pub fn request(endpoint: &Endpoint, url: String, body: Option<&Value>, cancel: &'a Cancel) -> Result<Self, Fault> {
        let options = HttpOptions {
            connect_timeout: CONNECT_TIMEOUT,
            stall_timeout: endpoint.stall_timeout,
            // The key and the conversation are for this host alone, and a proxy could read plain HTTP.
            uses_proxy: endpoint.is_encrypted(),
        };
        let client = HttpClient::new(options, cancel);
        let (head, body) = client.send(build(endpoint, url, body)?).map_err(request_fault)?.into_parts();
        if !head.status.is_success() {
            let wait = head.headers.get("Retry-After").and_then(|value| value.to_str().ok()?.parse().ok());
            let mut error = Vec::new();
            // If the error body breaks off, the status alone is reported.
            let _ = body.take(MAX_ERROR_BYTES).read_to_end(&mut error);
            cancel.check().map_err(|_| Fault::Stopped)?;
            return Err(Fault::refusal(head.status.as_u16(), wait, &String::from_utf8_lossy(&error)));
        }
        Ok(Self { body: BufReader::new(body), bytes_read: 0, cancel, _client: client })
    }

    /// `None` is the end of the body.
    pub fn next(&mut self) -> Result<Option<String>, Fault> {
        self.cancel.check().map_err(|_| Fault::Stopped)?;
        let mut line = Vec::new();
        let length = self.body.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(body_fault)? as u64;
        self.bytes_read += length;
        if length == MAX_LINE_BYTES || self.bytes_read > MAX_STREAM_BYTES {
            return Err(Fault::TooLarge);
        }
        Ok((length > 0).then(|| String::from_utf8_lossy(&line).into()))
    }

    pub fn json(mut self) -> Result<Value, Fault> {
        let mut text = String::new();
        while let Some(line) = self.next()? {
            text += &line;
            if text.len() as u64 > MAX_LINE_BYTES {
                return Err(Fault::TooLarge);
            }
        }
        serde_json::from_str(&text).map_err(|_| Fault::WrongProtocol)
    }
}

fn build(endpoint: &Endpoint, url: String, body: Option<&Value>) -> Result<Request<Option<String>>, Fault> {
    let mut request = Request::builder().uri(url);
    if let Some(authorization) = endpoint.authorization() {
        let mut value = HeaderValue::from_str(&authorization).map_err(|_| Fault::UnsendableKey)?;
        value.set_sensitive(true);
        request = request.header("Authorization", value);
    }
    if body.is_some() {
        request = request.method("POST").header("Content-Type", "application/json");
    }
    request.body(body.map(Value::to_string)).map_err(|error| Fault::Unreachable(error.to_string()))
}

/// Classifies an error that came before the response headers.
fn request_fault(error: HttpError) -> Fault {
    match error {
        HttpError::Cancelled(_) => Fault::Stopped,
        HttpError::Thread(refused) => Fault::NoThread(refused.to_string()),
        HttpError::Transport(ureq::Error::Timeout(Timeout::Resolve | Timeout::Connect)) => {
            Fault::Unreachable("timed out".into())
        }
        HttpError::Transport(ureq::Error::Timeout(_)) => Fault::Stalled,
        HttpError::Transport(ureq::Error::Io(error)) => Fault::Unreachable(error.to_string()),
        HttpError::Transport(error) => Fault::Unreachable(error.to_string()),
    }
}

/// Classifies an error that came while reading the response body.
fn body_fault(error: io::Error) -> Fault {
    match error.downcast() {
        Ok(HttpError::Cancelled(_)) => Fault::Stopped,
        Ok(HttpError::Transport(ureq::Error::Timeout(_))) => Fault::Stalled,
        _ => Fault::Disconnected,
    }
}
