//! Requests to the hub: its token, redirects, ranges, pages and errors.

use std::cell::Cell;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use ureq::http::{Request, Uri};

use super::redirect;
use super::retries::Retries;
use crate::http::{self, HttpClient, HttpError, HttpOptions};
use crate::hub::{Hub, HubError, Repository, Token};
use crate::task::Cancel;

/// How often a wait looks at the cancel flag.
pub(super) const POLL: Duration = Duration::from_millis(25);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 10;
const MAX_JSON_BYTES: usize = 16 << 20;
/// A page lists up to a thousand files.
const MAX_PAGES: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

type Response<'a> = ureq::http::Response<http::Body<'a>>;

pub(super) struct Client<'a> {
    pub hub: &'a Hub,
    pub repository: &'a Repository,
    pub cancel: &'a Cancel,
    http: HttpClient<'a>,
    has_answered: Cell<bool>,
    /// Once the hub has refused the token, requests go without it.
    is_token_refused: Cell<bool>,
}

pub(super) struct Body<'a> {
    /// False when the server ignored the range, and sends the file from its start.
    pub resumed: bool,
    /// The query that asks for the next page.
    next_page: Option<String>,
    bytes: http::Body<'a>,
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub, repository: &'a Repository, cancel: &'a Cancel) -> Self {
        let options =
            HttpOptions { connect_timeout: CONNECT_TIMEOUT, stall_timeout: hub.stall_timeout, uses_proxy: true };
        let is_unsendable = |token: &Token| !token.secret.bytes().all(|byte| byte.is_ascii_graphic());
        Self {
            hub,
            repository,
            cancel,
            http: HttpClient::new(options, cancel),
            has_answered: Cell::new(false),
            is_token_refused: Cell::new(hub.token.as_ref().is_some_and(is_unsendable)),
        }
    }

    /// Whether any request has succeeded.
    pub fn has_answered(&self) -> bool {
        self.has_answered.get()
    }

    /// Where a file of the repository is.
    pub fn path_of(&self, commit: &str, name: &str) -> String {
        format!("{}/resolve/{commit}/{}", self.repository, utf8_percent_encode(name, ESCAPED))
    }

    /// The hub redirects small files within itself, where the token is needed, and large ones to other hosts.
    fn call(&self, path: &str, range: Option<String>) -> Result<Response<'a>, HubError> {
        let first: Uri = format!("{}/{path}", self.hub.endpoint).parse().map_err(|error| self.unreachable(error))?;
        let mut address = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::get(&address).header("Accept-Encoding", "identity");
            let sends_token = !self.is_token_refused.get() && redirect::is_on_hub(&address, &first);
            let token = self.hub.token.as_ref().filter(|_| sends_token);
            if let Some(token) = token {
                request = request.header("Authorization", format!("Bearer {}", token.secret));
            }
            if let Some(range) = &range {
                request = request.header("Range", range);
            }
            let request = request.body(None).map_err(|error| self.unreachable(error))?;
            let response = self.http.send(request).map_err(|error| self.explain(error))?;
            // The hub refuses an expired token even for a public file, which it would give to a stranger.
            if token.is_some() && refuses_token(&response) {
                self.is_token_refused.set(true);
                continue;
            }
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let next = header(&response, "Location").and_then(|location| redirect::follow(&address, location));
            address = next.ok_or_else(|| self.nonsense("a redirect leads nowhere"))?;
        }
        Err(self.nonsense("its redirects never end"))
    }

    /// Asks for `path` from byte `offset` on, and up to `end`.
    pub fn get(&self, path: &str, offset: u64, end: Option<u64>) -> Result<Body<'a>, HubError> {
        let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
        let response = self.call(path, (offset > 0 || end.is_some()).then(|| format!("bytes={offset}-{last}")))?;
        self.check_status(&response)?;
        self.has_answered.set(true);
        // No checksum covers the start of a file, so bytes from another place must not pass for it.
        let first = if response.status() == 206 { first_byte(&response) } else { Some(0) };
        let resumed = first == Some(offset);
        if !resumed && first != Some(0) {
            return Err(self.interrupted("the hub sent another part of the file"));
        }
        let next_page = header(&response, "Link").and_then(next_query);
        Ok(Body { resumed, next_page, bytes: response.into_body() })
    }

    /// The next bytes of a body, or `None` at its end.
    pub fn read(&self, body: &mut Body) -> Result<Option<Vec<u8>>, HubError> {
        body.bytes.chunk().map_err(|error| match error {
            HttpError::Transport(error) => self.interrupted(error.into_io()),
            error => self.explain(error),
        })
    }

    pub fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T, HubError> {
        Ok(self.page(path)?.0)
    }

    /// A JSON array that may go on over several pages.
    pub fn pages<T: DeserializeOwned>(&self, path: &str, query: &str) -> Result<Vec<T>, HubError> {
        let mut items = Vec::new();
        let mut query = query.to_owned();
        for _ in 0..MAX_PAGES {
            let (page, next): (Vec<T>, _) = self.page(&format!("{path}?{query}"))?;
            items.extend(page);
            let Some(next) = next else { return Ok(items) };
            query = next;
        }
        Err(self.nonsense("the listing is too long"))
    }

    fn page<T: DeserializeOwned>(&self, path: &str) -> Result<(T, Option<String>), HubError> {
        let attempt = || {
            let mut body = self.get(path, 0, None)?;
            let mut bytes = Vec::new();
            while let Some(chunk) = self.read(&mut body)? {
                bytes.extend(chunk);
                if bytes.len() > MAX_JSON_BYTES {
                    return Err(self.nonsense("the listing is too long"));
                }
            }
            Ok((serde_json::from_slice(&bytes).map_err(|error| self.nonsense(error))?, body.next_page))
        };
        let mut retries = Retries::default();
        loop {
            match attempt() {
                Err(error) => retries.pause(self, error, 0)?,
                page => return page,
            }
        }
    }

    /// Makes `start`, the first bytes of a file, at least `length` long.
    pub fn read_up_to(&self, path: &str, length: u64, start: &mut Vec<u8>) -> Result<(), HubError> {
        let attempt = |start: &mut Vec<u8>| {
            let mut body = self.get(path, start.len() as u64, Some(length))?;
            if !body.resumed {
                start.clear();
            }
            while (start.len() as u64) < length {
                start.extend(self.read(&mut body)?.ok_or_else(|| self.interrupted("the file ended early"))?);
            }
            Ok(())
        };
        let mut retries = Retries::default();
        while (start.len() as u64) < length {
            attempt(start).or_else(|error| retries.pause(self, error, start.len() as u64))?;
        }
        Ok(())
    }

    fn check_status(&self, response: &Response) -> Result<(), HubError> {
        let repository = self.repository.clone();
        let status = response.status().as_u16();
        let may_need_token = matches!(status, 401 | 403) || status == 404 && !self.has_answered();
        if let Some(token) = self.hub.token.as_ref().filter(|_| may_need_token && self.is_token_refused.get()) {
            return Err(HubError::TokenRefused { repository, origin: token.origin.clone() });
        }
        Err(match (status, header(response, "X-Error-Code")) {
            (200 | 206, _) => return Ok(()),
            _ if is_gated(response) => HubError::Gated { repository, endpoint: self.hub.endpoint.clone() },
            (404, _) if self.has_answered() => HubError::Gone(repository),
            (404, _) | (_, Some("RepoNotFound")) => HubError::NotFound(repository),
            // The hub does not tell strangers whether a repository exists.
            (401, _) if self.hub.token.is_none() => HubError::NotFound(repository),
            (status @ (401 | 403), _) => HubError::Denied { repository, status },
            (status @ (408 | 429 | 500..), _) => {
                HubError::Busy { repository, status, retry_after: wait_asked(response) }
            }
            (status, _) => self.nonsense(format!("status {status}")),
        })
    }

    fn explain(&self, error: HttpError) -> HubError {
        use std::io::ErrorKind::{ConnectionAborted, ConnectionReset, UnexpectedEof};
        match error {
            HttpError::Cancelled(cancelled) => cancelled.into(),
            HttpError::Thread(refused) => refused.into(),
            HttpError::Transport(ureq::Error::Io(cause)) => match cause.kind() {
                ConnectionAborted | ConnectionReset | UnexpectedEof => self.interrupted(cause),
                _ => self.unreachable(cause),
            },
            HttpError::Transport(cause) => self.unreachable(cause),
        }
    }

    fn unreachable(&self, cause: impl ToString) -> HubError {
        let repository = self.repository.clone();
        let endpoint = self.hub.endpoint.clone();
        HubError::Unreachable { repository, endpoint, cause: cause.to_string() }
    }

    pub fn interrupted(&self, cause: impl ToString) -> HubError {
        HubError::Interrupted { repository: self.repository.clone(), cause: cause.to_string() }
    }

    pub fn nonsense(&self, cause: impl ToString) -> HubError {
        HubError::BadResponse { repository: self.repository.clone(), cause: cause.to_string() }
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn is_gated(response: &Response) -> bool {
    header(response, "X-Error-Code") == Some("GatedRepo")
}

/// A 403 for a gated repository is about its terms: the token itself was accepted.
fn refuses_token(response: &Response) -> bool {
    response.status() == 401 || response.status() == 403 && !is_gated(response)
}

fn first_byte(response: &Response) -> Option<u64> {
    header(response, "Content-Range")?.strip_prefix("bytes ")?.split_once('-')?.0.trim().parse().ok()
}

/// The hub says `RateLimit: "api";r=0;t=55`, with the requests and the seconds that remain. Others say `Retry-After`.
fn wait_asked(response: &Response) -> Option<Duration> {
    let field = |name| header(response, "RateLimit")?.split(';').find_map(|field| field.trim().strip_prefix(name));
    let seconds = field("t=").filter(|_| field("r=") == Some("0")).or(header(response, "Retry-After"))?;
    seconds.parse().ok().map(Duration::from_secs)
}

/// Only the query is taken from a `Link` header, so that it cannot send the token to another host.
fn next_query(links: &str) -> Option<String> {
    let next = links.split('<').find(|link| link.contains("rel=\"next\""))?;
    Some(next.split_once('>')?.0.split_once('?')?.1.into())
}
