//! A stand-in for a remote engine, on loopback, in the shapes of vLLM's answers.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Seen {
    /// The request line and the headers, in small letters.
    pub head: String,
    pub body: Value,
}

pub enum Answer {
    /// These bytes, and then the connection closes.
    Raw(String),
    /// These bytes, and then silence until the client leaves.
    Stall(String),
}

pub struct Engine {
    pub host: String,
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    hang_ups: mpsc::Receiver<()>,
}

pub fn status(code: u16, headers: &str, body: &Value) -> Answer {
    Answer::Raw(format!("HTTP/1.1 {code} Status\r\nConnection: close\r\n{headers}\r\n{body}"))
}

/// The start of a stream.
pub fn events(chunks: impl IntoIterator<Item = Value>) -> String {
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n: hello\n\n";
    chunks.into_iter().fold(head.into(), |text, chunk| format!("{text}data: {chunk}\n\n"))
}

/// A token with a chance of a half, whose alternative has a quarter.
pub fn token(field: &str, text: &str) -> Value {
    let entry = |text: &str, chance: f64| json!({"token": text, "logprob": chance.ln(), "bytes": text.as_bytes()});
    let mut said = entry(text, 0.5);
    said["top_logprobs"] = json!([entry(text, 0.5), entry("Rival", 0.25)]);
    json!({"choices": [{"index": 0, "delta": {field: text}, "logprobs": {"content": [said]}, "finish_reason": null}]})
}

pub fn whole(tokens: impl IntoIterator<Item = Value>) -> Answer {
    let finish = json!({"choices": [{"index": 0, "delta": {"content": ""}, "finish_reason": "stop"}]});
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 17}});
    Answer::Raw(events(tokens.into_iter().chain([finish, usage])) + "data: [DONE]\n\n")
}

impl Engine {
    /// Gives these answers to chat requests, and then always "Far away".
    pub fn serve(answers: impl IntoIterator<Item = Answer>) -> Self {
        let model = |id| json!({"id": id, "owned_by": "vllm", "max_model_len": 4000});
        let mut answers = VecDeque::from_iter(answers);
        Self::answering(json!([model("lab/big"), model("lab/bigger")]), move |_| {
            answers.pop_front().unwrap_or(whole(["Far", " away"].map(|text| token("content", text))))
        })
    }

    /// Lists these `models`, and answers each chat request by its body.
    pub fn answering(models: Value, mut answer: impl FnMut(&Value) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let (hang_up, hang_ups) = mpsc::channel();
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let Some(request) = read(&socket) else { continue };
                let answer = match &request.head {
                    head if head.starts_with("get /v1/models") => status(200, "", &json!({"data": models})),
                    head if head.starts_with("post /v1/chat/completions") => answer(&request.body),
                    _ => status(404, "", &Value::Null),
                };
                log.lock().unwrap().push(request);
                let hang_up = hang_up.clone();
                std::thread::spawn(move || match answer {
                    Answer::Raw(text) => drop(socket.write_all(text.as_bytes())),
                    Answer::Stall(text) => {
                        let _ = socket.write_all(text.as_bytes()).and_then(|()| socket.read_exact(&mut [0]));
                        let _ = hang_up.send(());
                    }
                });
            }
        });
        Self { url: format!("http://{host}/v1"), host, seen, hang_ups }
    }

    /// Fails unless the client leaves a stalled answer before its own timeout would make it.
    pub fn wait_for_hang_up(&self) {
        self.hang_ups.recv_timeout(Duration::from_secs(60)).expect("the client hangs up");
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// The body of every request that had one.
    pub fn posts(&self) -> Vec<Value> {
        self.seen().into_iter().map(|request| request.body).filter(|body| !body.is_null()).collect()
    }
}

fn read(socket: &TcpStream) -> Option<Seen> {
    let (mut reader, mut head) = (BufReader::new(socket), String::new());
    while reader.read_line(&mut head).ok()? > 2 {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    Some(Seen { head, body: serde_json::from_slice(&body).unwrap_or_default() })
}
