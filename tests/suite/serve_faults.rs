//! `llamatty serve` with clients that it must refuse, clients that leave, and an engine that fails.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use llamatty::config::{Flags, Folders, Layer, Settings};
use llamatty::hub::Hub;
use llamatty::model::{Engine, EngineInfo, PassError, Row, SequenceId};
use llamatty::server::{self, Guard, Options};
use llamatty::service::EngineLoader;
use llamatty::task::Cancel;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::serve::reciting;
use crate::support::program::{llamatty, process, stderr};
use crate::support::reciter::{write_chanter, write_reciter};
use crate::support::served::{CHAT, Client, Served, asking, content};
use crate::support::vocabularies::byte_ids;
use crate::support::watched::TIMEOUT;

/// Its replies outlast any test, unless a request limits them.
fn chanting(pieces: &[&str], flags: &[&str]) -> (Served, TempDir) {
    let home = tempdir().unwrap();
    write_chanter(&home.path().join("model"), pieces);
    let endless = ["--model=model", "--quant=stored", "--threads=1", "--context=65536", "-n65536", "-t0"];
    (Served::start(&mut process(home.path()), &[&endless, flags].concat()), home)
}

/// Asks for one token until the status is as expected.
fn await_status(client: &Client, status: u16) {
    let started = Instant::now();
    while client.post(CHAT, &asking("?", json!({"max_tokens": 1}))).0 != status {
        assert!(started.elapsed() < TIMEOUT);
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn foreign_hosts_and_origins_are_refused_unless_allowed() {
    let (served, _home) = reciting(&["Hi"], &["--allow-host", "box.test", "--allow-origin", "https://app.test"]);
    let get = |name, value| served.client.send("GET", "/v1/models", &[(name, value)], "");
    for host in ["localhost:1", "[::1]", "[::1]:80", "127.0.0.1", "BOX.test:8080"] {
        assert_eq!(get("host", host).status(), 200, "{host}");
    }
    for host in ["other.test", "localhost.other.test", "127.0.0.1.other.test:80", "192.0.2.1"] {
        assert_eq!(get("host", host).status(), 403, "{host}");
    }
    for origin in ["null", "http://app.test", "https://app.test.other.test", "http://localhost:1"] {
        assert_eq!(get("origin", origin).status(), 403, "{origin}");
    }
    let foreign = served.client.send("OPTIONS", CHAT, &[("origin", "https://other.test")], "");
    assert!(foreign.status() == 403 && !foreign.headers().contains_key("access-control-allow-origin"));
    let headers = [("origin", "https://app.test"), ("access-control-request-headers", "authorization")];
    let preflight = served.client.send("OPTIONS", CHAT, &headers, "");
    assert_eq!(preflight.headers()["access-control-allow-origin"], "https://app.test");
    assert_eq!(preflight.headers()["access-control-allow-headers"], "authorization");
}

#[test]
fn a_key_is_needed_beyond_loopback_and_checked_wherever_it_is_set() {
    let home = tempdir().unwrap();
    write_reciter(&home.path().join("model"), &["Hi"]);
    let refused = llamatty(home.path()).args(["serve", "--host", "0.0.0.0"]).timeout(TIMEOUT).assert().code(2);
    assert!(stderr(&refused).contains("LLAMATTY_API_KEY"));

    let served = Served::start(process(home.path()).env("LLAMATTY_API_KEY", "sesame"), &["--model", "model"]);
    let status = |path, key| served.client.send("GET", path, &[("authorization", key)], "").status().as_u16();
    // A browser sends no key with its preflight, and shows a page the 401 only if that names the page's origin.
    let origin = format!("http://{}", served.client.0);
    for (method, status) in [("OPTIONS", 200), ("GET", 401)] {
        let response = served.client.send(method, "/v1/models", &[("origin", &origin)], "");
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["access-control-allow-origin"], origin);
    }
    let keys = ["sesame", "Bearer sesam", "Bearer sesame!", "Bearer sesame"];
    assert_eq!(keys.map(|key| status("/v1/models", key)), [401, 401, 401, 200]);
    assert_eq!((served.client.post(CHAT, &asking("?", json!({}))).0, status("/health", "none")), (401, 200));
}

#[test]
fn a_model_that_cannot_load_ends_the_server() {
    let home = tempdir().unwrap();
    let flags = ["serve", "--port", "0", "--model", "./gone.gguf"];
    assert!(stderr(&llamatty(home.path()).args(flags).timeout(TIMEOUT).assert().code(1)).contains("gone.gguf"));
}

#[test]
fn a_full_queue_says_so_until_a_client_leaves() {
    let (served, _home) = chanting(&["La"], &["--parallel", "1", "--queue", "0"]);
    let mut holder = served.client.stream(CHAT, &asking("?", json!({})));
    holder.nth(2).unwrap();
    let refusal = served.client.send("POST", CHAT, &[], &asking("?", json!({})).to_string());
    assert!(refusal.status() == 429 && refusal.headers()["retry-after"] == "1");
    drop(holder);
    await_status(&served.client, 200);

    // One that waits for a whole reply is sent nothing that could fail. It may itself be refused during a probe.
    let holder = std::iter::repeat_with(|| served.client.open(&asking("?", json!({})))).find(|_| {
        thread::sleep(Duration::from_millis(100));
        served.client.post(CHAT, &asking("?", json!({"max_tokens": 1}))).0 == 429
    });
    drop(holder);
    await_status(&served.client, 200);
}

#[test]
fn a_client_that_stops_reading_loses_its_place() {
    // Long tokens soon fill the connection.
    let (served, _home) = chanting(&[&"La".repeat(4000)], &["--parallel", "1", "--queue", "1"]);
    let mut sleeper = served.client.stream("/v1/completions", &json!({"prompt": "?"}));
    sleeper.nth(2).unwrap();
    served.client.chat(&asking("?", json!({"max_tokens": 1})));
    assert!(sleeper.last().unwrap()["error"]["message"].as_str().unwrap().contains("not being read"));
}

#[cfg(unix)]
#[test]
fn ctrl_c_tells_the_clients_and_ends_cleanly() {
    let (mut served, _home) = chanting(&["La"], &[]);
    let mut chunks = served.client.stream(CHAT, &asking("?", json!({})));
    chunks.nth(2).unwrap();
    // SAFETY: It only sends a signal, to a child that has not been waited for.
    unsafe { libc::kill(served.child.id().cast_signed(), libc::SIGINT) };
    assert_eq!(chunks.last().unwrap()["error"]["message"], "the server is stopping");
    assert!(served.child.wait().unwrap().success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_load_of_64_clients_meets_no_error_but_429_and_leaves_nothing_behind() {
    let (served, _home) = chanting(&["La", "Di"], &["--parallel", "8", "--queue", "24"]);
    let client = &served.client;
    let visit = |i: usize| {
        let body = asking(&format!("Number {i}"), json!({"max_tokens": 8, "logprobs": true}));
        match i % 8 {
            0 => drop(client.open(&asking("?", json!({})))),
            1 => {
                let line = BufReader::new(client.open(&asking("?", json!({"stream": true})))).lines().next();
                assert!(matches!(&line.unwrap().unwrap()[9..12], "200" | "429"));
            }
            _ => match client.post(CHAT, &body) {
                (200, answer) => assert_eq!(content(&answer), "LaDi".repeat(4)),
                (status, answer) => assert_eq!(status, 429, "{answer}"),
            },
        }
    };
    let read = |name| std::fs::read_to_string(format!("/proc/{}/{name}", served.child.id())).unwrap();
    let field = |name, index| read(name).split(' ').nth(index).unwrap().parse::<u64>().unwrap();
    let pages_after = |rounds| {
        for _ in 0..rounds {
            thread::scope(|scope| (0..64).for_each(|i| drop(scope.spawn(move || visit(i)))));
        }
        await_status(client, 200);
        field("statm", 1)
    };
    let (warm, later) = (pages_after(5), pages_after(15));
    assert!(later < warm + warm / 10, "{warm} pages grew to {later}");

    // A reply that was still being written for a client that left would go on using the processor.
    let ticks = || {
        thread::sleep(Duration::from_millis(300));
        field("stat", 13) + field("stat", 14)
    };
    assert!((0..10).any(|_| ticks() == ticks()));
}

/// Serves the model in `folder` from this process, until the returned function is called.
pub fn serve_here(folder: &Path, loader: EngineLoader) -> (Client, impl FnOnce() + use<>) {
    let home = folder.parent().unwrap();
    let layer = Layer { model: folder.to_str().map(String::from), ..Layer::default() };
    let settings = Settings::load_from(Flags { layer, ..Flags::default() }, Folders::under(home), |_| None).unwrap();
    let hub = Hub { offline: true, cache: home.into(), ..Hub::from_variables(|_| None) };
    let options = Options { settings, hub, loader, parallel: Some(4), queue: 1, guard: Guard::default() };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client(listener.local_addr().unwrap().to_string());
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let server = thread::spawn(|| server::run(listener, options, |_| {}, async { stopped.await.unwrap() }));
    (client, || {
        stop.send(()).unwrap();
        server.join().unwrap().unwrap();
    })
}

/// Panics on reading a `!`.
struct Fragile(Box<dyn Engine>);

impl Engine for Fragile {
    fn info(&self) -> &EngineInfo {
        self.0.info()
    }

    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        assert!(rows.iter().all(|row| byte_ids("!") != [row.token]), "too loud");
        self.0.forward(rows, cancel)
    }

    fn rewind(&mut self, sequence: SequenceId, position: usize) -> usize {
        self.0.rewind(sequence, position)
    }

    fn release(&mut self, sequence: SequenceId) {
        self.0.release(sequence);
    }
}

#[test]
fn requests_wait_for_the_model_and_a_panic_fails_only_those_that_run() {
    static GATE: Mutex<()> = Mutex::new(());
    let loader: EngineLoader = Box::new(|source, options, cancel, progress| {
        drop(GATE.lock());
        Ok(Box::new(Fragile(source.load(options, cancel, progress)?)))
    });
    let home = tempdir().unwrap();
    write_reciter(&home.path().join("model"), &["Hi"]);
    let gate = GATE.lock();
    let (client, stop) = serve_here(&home.path().join("model"), loader);

    let early = client.open(&asking("?", json!({})));
    let health = || client.send("GET", "/health", &[], "").body_mut().read_json::<Value>().unwrap()["status"].take();
    assert_eq!(health(), "loading");
    drop(gate);
    assert_eq!(BufReader::new(early).lines().next().unwrap().unwrap(), "HTTP/1.1 200 OK");
    assert_eq!(health(), "ok");

    let (status, answer) = client.post(CHAT, &asking("!", json!({})));
    assert!(status == 500 && answer["error"]["message"].as_str().unwrap().contains("too loud"), "{answer}");
    assert_eq!(content(&client.chat(&asking("?", json!({})))), "Hi");
    stop();
}
