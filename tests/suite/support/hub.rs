//! A stand-in for the Hugging Face hub on loopback, which misbehaves on request.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use llamatty::hub::{Token, TokenOrigin};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use sha2::Sha256;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

pub fn secret_token() -> Token {
    Token { secret: "secret".into(), origin: TokenOrigin::Variable("HF_TOKEN") }
}

#[derive(Debug, Clone)]
pub enum Fault {
    /// A status, with header lines that each end in CRLF.
    Answer(u16, String),
    /// Closes the connection after this many bytes of the body.
    Drop(usize),
    /// Sends this many bytes of the body, then nothing until the client leaves.
    Stall(usize),
    /// Sends nothing at all until the client leaves.
    Silence,
    IgnoreRange,
    /// Answers a range with the one that starts here.
    RangeFrom(usize),
    FlipByte,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    pub offset: Option<usize>,
    /// The last byte asked for.
    pub end: Option<usize>,
    pub authorization: Option<String>,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// What the listing says in place of a file's true size.
    pub claimed_sizes: BTreeMap<String, u64>,
    /// How many files a page of the listing has.
    pub page: Option<usize>,
    /// As a gated repository does.
    pub hides_checksums: bool,
    /// As the hub does with expired ones, whatever is asked for.
    pub refuses_tokens: bool,
    /// A request for more bytes of a file gets a 400, as from the hub's storage.
    pub largest_answer: Option<usize>,
    /// The first is used up by the next request whose path ends as it says.
    pub faults: VecDeque<(&'static str, Fault)>,
    pub requests: Vec<Request>,
}

/// Serves the same files under every repository's name.
pub struct StandIn {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl StandIn {
    pub fn serve(folder: &Path) -> Self {
        let read =
            |entry: std::fs::DirEntry| (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap());
        let files = std::fs::read_dir(folder).unwrap().flatten().map(read).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || answer(&stream, &state));
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn fail(&self, ending: &'static str, faults: impl IntoIterator<Item = Fault>) {
        self.state().faults.extend(faults.into_iter().map(|fault| (ending, fault)));
    }

    pub fn requests(&self, ending: &str) -> Vec<Request> {
        self.state().requests.iter().filter(|request| request.path.ends_with(ending)).cloned().collect()
    }
}

fn is_large(name: &str) -> bool {
    name.ends_with(".safetensors") || name.ends_with(".gguf")
}

/// What the hub names a file by: SHA-256 for weights, and git's hash for the rest.
pub fn blob_id(name: &str, bytes: &[u8]) -> String {
    let digest = match is_large(name) {
        true => Sha256::digest(bytes).to_vec(),
        false => Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()).to_vec(),
    };
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl State {
    /// With its header lines.
    fn body(&self, path: &str) -> Option<(String, Vec<u8>)> {
        let entry = |(name, bytes): (&String, &Vec<u8>)| {
            let size = self.claimed_sizes.get(name).copied().unwrap_or(bytes.len() as u64);
            let mut entry = json!({"type": "file", "path": name, "size": size, "oid": blob_id(name, bytes)});
            if is_large(name) {
                entry["lfs"] = json!({"oid": if self.hides_checksums { json!("*".repeat(64)) } else { entry["oid"].clone() }, "size": size});
                entry["oid"] = blob_id("pointer", b"").into();
            }
            entry
        };
        if path.ends_with("/revision/main") {
            Some((String::new(), json!({"sha": COMMIT}).to_string().into()))
        } else if let Some((api, query)) = path.split_once(&format!("/tree/{COMMIT}?")) {
            let files = self.files.iter().filter(|(name, _)| query.contains("recursive=true") || !name.contains('/'));
            let from = query.split_once("cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap());
            let to = from + self.page.unwrap_or(1000);
            let link = format!("Link: <{api}/tree/{COMMIT}?recursive=true&cursor={to}>; rel=\"next\"\r\n");
            let page = files.clone().take(to).skip(from).map(entry).collect::<Value>();
            Some((if to < files.count() { link } else { String::new() }, page.to_string().into()))
        } else {
            Some((String::new(), self.files.get(path.split_once(&format!("/resolve/{COMMIT}/"))?.1)?.clone()))
        }
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let path = &*percent_decode_str(path).decode_utf8_lossy();
    let header = |name: &str| {
        let mut fields = head.iter().filter_map(|line| line.split_once(": "));
        fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    };
    let bound = |place| header("range")?.strip_prefix("bytes=")?.split('-').nth(place)?.parse::<usize>().ok();
    let (offset, end) = (bound(0), bound(1));
    let (body, fault) = {
        let mut state = state.lock().unwrap();
        state.requests.push(Request { path: path.into(), offset, end, authorization: header("authorization") });
        let fault = state.faults.pop_front_if(|(ending, _)| path.ends_with(*ending)).map(|(_, fault)| fault);
        let body = state.body(path);
        let size = body.as_ref().map_or(0, |(_, bytes)| bytes.len());
        let asked = end.map_or(size, |last| last + 1).saturating_sub(offset.unwrap_or(0));
        if state.refuses_tokens && header("authorization").is_some() {
            (body, Some(Fault::Answer(401, "X-Error-Message: Invalid credentials in Authorization header\r\n".into())))
        } else if state.largest_answer.is_some_and(|largest| asked > largest) {
            (body, Some(Fault::Answer(400, String::new())))
        } else {
            (body, fault)
        }
    };
    let offset = if let Some(Fault::RangeFrom(from)) = fault { Some(from) } else { offset };
    let (status, headers, mut body) = match (&fault, body, offset) {
        (Some(Fault::Silence), ..) => return stream.read(&mut [0]).map(drop),
        (Some(Fault::Answer(status, headers)), ..) => (*status, headers.clone(), Vec::new()),
        (_, None, _) => (404, String::new(), Vec::new()),
        (Some(Fault::IgnoreRange), Some((headers, body)), _) | (_, Some((headers, body)), None) => (200, headers, body),
        (_, Some((_, body)), Some(from)) => {
            let last = end.unwrap_or(usize::MAX).min(body.len() - 1);
            (206, format!("Content-Range: bytes {from}-{last}/{}\r\n", body.len()), body[from..=last].into())
        }
    };
    write!(
        stream,
        "HTTP/1.1 {status} Stand-in\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    match fault {
        Some(Fault::Drop(length) | Fault::Stall(length)) => body.truncate(length),
        Some(Fault::FlipByte) => body[0] ^= 1,
        _ => {}
    }
    stream.write_all(&body)?;
    if matches!(fault, Some(Fault::Stall(_))) { stream.read(&mut [0]).map(drop) } else { Ok(()) }
}
