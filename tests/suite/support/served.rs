//! `llamatty serve` on a free port of loopback, and a client for it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};

use serde_json::{Value, json};
use ureq::Body;
use ureq::http::{Request, Response};

use super::watched::TIMEOUT;

pub const CHAT: &str = "/v1/chat/completions";

pub struct Served {
    pub child: Child,
    pub client: Client,
    pub stderr: BufReader<ChildStderr>,
}

impl Served {
    /// `program` is llamatty with its environment. The model may still be loading afterwards.
    pub fn start(program: &mut Command, flags: &[&str]) -> Self {
        let mut child = program.args(["serve", "--port", "0"]).args(flags).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        stderr.read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("Listening on http://").and_then(|rest| rest.strip_suffix("/v1"));
        Self { child, client: Client(address.expect(&line).into()), stderr }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Holds the server's address and port.
pub struct Client(pub String);

impl Client {
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response<Body> {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.0));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let agent = config.timeout_global(Some(TIMEOUT)).build().new_agent();
        if body.is_empty() { agent.run(request.body(()).unwrap()) } else { agent.run(request.body(body).unwrap()) }
            .unwrap()
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        let mut response = self.send("POST", path, &[], &body.to_string());
        (response.status().as_u16(), response.body_mut().read_json().unwrap())
    }

    /// The answer to a request that must succeed.
    pub fn chat(&self, body: &Value) -> Value {
        let (status, answer) = self.post(CHAT, body);
        assert_eq!(status, 200, "{answer}");
        answer
    }

    /// The chunks as they arrive, with `[DONE]` as a string. Dropping them closes the connection.
    pub fn stream(&self, path: &str, body: &Value) -> impl Iterator<Item = Value> + use<> {
        let response = self.send("POST", path, &[], &with(body, json!({"stream": true})).to_string());
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let parse = |line: String| line.strip_prefix("data: ").map(|data| data.parse().unwrap_or(json!(data)));
        BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap).filter_map(parse)
    }

    /// Sends a chat request, and reads nothing.
    pub fn open(&self, body: &Value) -> TcpStream {
        let (mut stream, body) = (TcpStream::connect(&self.0).unwrap(), body.to_string());
        let request =
            format!("POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }
}

/// A request with one message, and `more` fields.
pub fn asking(question: &str, more: Value) -> Value {
    with(&json!({"model": "any", "messages": [{"role": "user", "content": question}]}), more)
}

pub fn with(body: &Value, more: Value) -> Value {
    [body, &more].into_iter().flat_map(|object| object.as_object().unwrap().clone()).collect()
}

pub fn content(answer: &Value) -> &str {
    answer["choices"][0]["message"]["content"].as_str().unwrap()
}

/// One field of the chunks' deltas, joined.
pub fn joined(chunks: &[Value], field: &str) -> String {
    chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"][field].as_str()).collect()
}
