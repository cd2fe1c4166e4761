//! `llamatty serve` when memory or connections run out.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use serde_json::json;
use tempfile::tempdir;

use crate::serve::reciting;
use crate::support::limits::{MIB, PAGE_BYTES, Ulimit, leave_room, write_hungry_model};
use crate::support::reciter::write_chanter;
use crate::support::served::{CHAT, Served, asking, content};
use crate::support::watched::TIMEOUT;

const HEALTH: &str = "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n";
/// What an idle connection has sent: nothing, half of the headers, half of a body, or a whole request.
const IDLE: [&str; 4] = [
    "",
    "GET /health HTTP/1.1\r\nHo",
    "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
    HEALTH,
];

fn connect(served: &Served, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&served.client.0).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(sent.as_bytes()).unwrap();
    stream
}

/// Waits until the server has closed it.
fn assert_closed(mut stream: TcpStream) {
    if let Err(error) = stream.read_to_end(&mut Vec::new()) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn idle_caches_are_evicted_and_a_request_that_still_does_not_fit_fails_alone() {
    let home = tempdir().unwrap();
    write_hungry_model(&home.path().join("model"));
    let flags = ["--model=model", "--quant=stored", "--parallel=8", "--threads=1", "-t0", "-n1"];
    let served = Served::start(&mut Ulimit::Data.program(home.path(), u64::MAX), &flags);
    let complete = |prompt: &str| served.client.post("/v1/completions", &json!({"prompt": prompt}));
    assert_eq!(served.client.send("GET", "/v1/models", &[], "").status(), 200);

    leave_room(served.child.id(), PAGE_BYTES - 4 * MIB);
    let (status, answer) = complete("a");
    assert!(status == 503 && answer["error"]["code"] == "out_of_memory", "{answer}");
    // Not even its tokens could be found.
    let (status, answer) = complete(&"a".repeat(3 << 20));
    assert!(status == 503 && answer["error"]["code"] == "out_of_memory", "{answer}");

    // There is room for two caches, and eight are asked for.
    leave_room(served.child.id(), 3 * PAGE_BYTES);
    for prompt in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        let (status, answer) = complete(prompt);
        assert_eq!(status, 200, "{answer}");
    }
}

#[test]
fn idle_connections_make_way_and_never_cut_a_stream_or_a_queued_request() {
    let home = tempdir().unwrap();
    write_chanter(&home.path().join("model"), &["La"]);
    let flags = ["--model=model", "--quant=stored", "--threads=1", "--context=65536", "-n65536", "-t0", "--parallel=1"];
    let served = Served::start(&mut Ulimit::OpenFiles.program(home.path(), 48), &flags);
    let mut running = served.client.stream(CHAT, &asking("?", json!({})));
    running.nth(2).unwrap();
    let queued = served.client.open(&asking("?", json!({"max_tokens": 1})));

    for sent in IDLE {
        let mut idle: Vec<_> = (0..60).map(|_| connect(&served, sent)).collect();
        assert_eq!(served.client.send("GET", "/health", &[], "").status(), 200);
        assert_closed(idle.remove(0));
    }

    // Only a running stream keeps the other in the queue.
    queued.set_nonblocking(true).unwrap();
    assert_eq!(queued.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    queued.set_nonblocking(false).unwrap();
    drop(running);
    assert_eq!(BufReader::new(queued).lines().next().unwrap().unwrap(), "HTTP/1.1 200 OK");
    assert_eq!(content(&served.client.chat(&asking("?", json!({"max_tokens": 2})))), "LaLa");
}

#[test]
fn an_idle_connection_is_kept_for_another_request_and_closed_in_the_end() {
    let (served, _home) = reciting(&["Hi"], &[]);
    let idle = ["", IDLE[1]].map(|sent| connect(&served, sent));
    let mut kept = BufReader::new(connect(&served, ""));
    for _ in 0..2 {
        kept.get_mut().write_all(HEALTH.as_bytes()).unwrap();
        let mut answer = Vec::new();
        kept.read_until(b'}', &mut answer).unwrap();
        assert!(answer.starts_with(b"HTTP/1.1 "));
    }
    idle.into_iter().chain([kept.into_inner()]).for_each(assert_closed);
}
