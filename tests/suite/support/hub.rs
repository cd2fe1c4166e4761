//! A stand-in for the Hugging Face hub on loopback, which misbehaves on request.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use sha2::Sha256;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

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
    FlipByte,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    pub offset: Option<usize>,
    pub authorization: Option<String>,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// What the listing says in place of a file's true size.
    pub claimed_sizes: BTreeMap<String, u64>,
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

/// What the hub names a file by: SHA-256 for weights, and git's hash for the rest.
pub fn blob_id(name: &str, bytes: &[u8]) -> String {
    let digest = match name.ends_with(".safetensors") {
        true => Sha256::digest(bytes).to_vec(),
        false => Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()).to_vec(),
    };
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl State {
    fn body(&self, path: &str) -> Option<Vec<u8>> {
        let entry = |(name, bytes): (&String, &Vec<u8>)| {
            let size = self.claimed_sizes.get(name).copied().unwrap_or(bytes.len() as u64);
            let mut entry = json!({"type": "file", "path": name, "size": size, "oid": blob_id(name, bytes)});
            if name.ends_with(".safetensors") {
                entry["lfs"] = json!({"oid": entry["oid"], "size": size});
                entry["oid"] = blob_id("pointer", b"").into();
            }
            entry
        };
        if path.ends_with("/revision/main") {
            Some(json!({"sha": COMMIT}).to_string().into())
        } else if path.ends_with(&format!("/tree/{COMMIT}")) {
            Some(self.files.iter().map(entry).collect::<Value>().to_string().into())
        } else {
            self.files.get(path.split_once(&format!("/resolve/{COMMIT}/"))?.1).cloned()
        }
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let header = |name: &str| {
        let mut fields = head.iter().filter_map(|line| line.split_once(": "));
        fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    };
    let offset = header("range").and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    let (body, fault) = {
        let mut state = state.lock().unwrap();
        state.requests.push(Request { path: path.into(), offset, authorization: header("authorization") });
        let fault = state.faults.pop_front_if(|(ending, _)| path.ends_with(*ending)).map(|(_, fault)| fault);
        (state.body(path), fault)
    };
    let (status, headers, mut body) = match (&fault, body, offset) {
        (Some(Fault::Silence), ..) => return stream.read(&mut [0]).map(drop),
        (Some(Fault::Answer(status, headers)), ..) => (*status, headers.clone(), Vec::new()),
        (_, None, _) => (404, String::new(), Vec::new()),
        (Some(Fault::IgnoreRange), Some(body), _) | (_, Some(body), None) => (200, String::new(), body),
        (_, Some(body), Some(from)) => {
            (206, format!("Content-Range: bytes {from}-{}/{}\r\n", body.len() - 1, body.len()), body[from..].into())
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
