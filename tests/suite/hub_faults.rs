//! Every fault of a hub, at each request of a GGUF download.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use llamatty::hub::{Hub, HubError, ModelName, Need};
use llamatty::model::EngineOptions;
use llamatty::task::Cancel;
use tempfile::TempDir;

use crate::support::gguf_reciter::GgufReciter;
use crate::support::hub::{COMMIT, Fault, StandIn, secret_token};
use crate::support::program::{llamatty, stderr};

/// Much of it must be escaped in an address.
const FILE: &str = "a b/模型 #1+(100%)-Q4_K_M.gguf";

struct Scene {
    home: TempDir,
    server: StandIn,
    bytes: Vec<u8>,
}

impl Scene {
    /// The file's header takes two range requests, and a third request fetches the whole.
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let server = StandIn::serve(home.path());
        let bytes = GgufReciter::new("word").with("general.description", &"x".repeat(270_000)).whole();
        server.state().files.insert(FILE.into(), bytes.clone());
        Self { home, server, bytes }
    }

    fn fail_request(&self, number: usize, faults: impl IntoIterator<Item = Fault>) {
        self.server.fail(FILE, vec![Fault::Drop(usize::MAX); number].into_iter().chain(faults));
    }

    fn get(&self, need: Need, stall_timeout: Duration) -> Result<PathBuf, HubError> {
        let hub = Hub {
            cache: self.home.path().join("hub"),
            endpoint: self.server.url.clone(),
            token: Some(secret_token()),
            offline: false,
            stall_timeout,
            first_pause: Duration::from_millis(1),
            largest_whole_file: self.server.state().largest_answer.map_or(u64::MAX, |bytes| bytes as u64),
            neighbours: Default::default(),
        };
        let name = ModelName::parse("o/r:Q4_K_M").unwrap();
        Ok(hub.source(&name, None, need, &Cancel::default(), &mut |_| {})?.path().into())
    }

    fn pull(&self) -> Result<PathBuf, HubError> {
        self.get(Need::Weights(&EngineOptions::default()), Duration::from_millis(400))
    }
}

fn answer(status: u16, headers: &str) -> Fault {
    Fault::Answer(status, headers.into())
}

#[test]
fn a_passing_fault_at_any_request_ends_in_the_right_bytes() {
    let passing = [
        vec![Fault::Silence],
        vec![Fault::Stall(100)],
        vec![Fault::Drop(100); 8],
        vec![Fault::Drop(100), Fault::IgnoreRange],
        vec![Fault::Drop(100), Fault::RangeFrom(0)],
        vec![Fault::Drop(100), Fault::RangeFrom(7)],
        vec![answer(429, "Retry-After: 0\r\n"), answer(503, "Retry-After: Wed, 21 Oct 2015 07:28:00 GMT\r\n")],
    ];
    for faults in passing {
        for request in 0..3 {
            let scene = Scene::new();
            scene.fail_request(request, faults.clone());
            let path = scene.pull().unwrap_or_else(|error| panic!("{faults:?} at {request}: {error}"));
            assert!(path.ends_with(FILE) && fs::read(path).unwrap() == scene.bytes, "{faults:?} at {request}");
        }
    }
}

#[test]
fn a_lasting_refusal_at_any_request_is_explained_and_leaves_nothing_to_load() {
    for (status, advice) in
        [(401, "HF_TOKEN"), (404, "cannot find (404)"), (429, "answered 429"), (503, "answered 503")]
    {
        for request in 0..3 {
            let scene = Scene::new();
            scene.fail_request(request, vec![answer(status, ""); 9]);
            let error = scene.pull().unwrap_err().to_string();
            assert!(error.contains(advice), "{error}");
            assert!(!scene.home.path().join(format!("hub/models--o--r/snapshots/{COMMIT}")).exists());
        }
    }
}

#[test]
fn a_file_too_large_for_one_answer_comes_in_ranges() {
    for faults in [vec![], vec![Fault::Drop(100)], vec![Fault::IgnoreRange]] {
        for request in 2..4 {
            let scene = Scene::new();
            scene.server.state().largest_answer = Some(300_000);
            scene.fail_request(request, faults.clone());
            assert!(fs::read(scene.pull().unwrap()).unwrap() == scene.bytes, "{faults:?} at {request}");
            assert!(scene.server.requests(FILE).iter().all(|request| request.end.is_some()));
        }
    }
}

#[test]
fn an_expired_token_does_not_stop_a_public_download_and_is_named_for_another() {
    let scene = Scene::new();
    let home = scene.home.path();
    scene.server.state().refuses_tokens = true;
    let pull = |model: &str, variable: &str| {
        let mut command = llamatty(home);
        command.env("HF_HUB_OFFLINE", "").env("HF_ENDPOINT", &scene.server.url).env("HUGGING_FACE_HUB_TOKEN", variable);
        command.args(["models", "pull", model]).assert()
    };
    let token_file = home.join("token");
    fs::write(&token_file, "hf_expired").unwrap();
    pull("o/public", "").success();
    assert_eq!(scene.server.requests("").iter().filter(|request| request.authorization.is_some()).count(), 1);
    pull("o/other", "two\nlines").success();

    scene.server.fail("revision/main", vec![answer(401, "X-Error-Code: RepoNotFound\r\n"); 2]);
    let error = stderr(&pull("o/private", "").code(1));
    assert!(error.contains(token_file.to_str().unwrap()) && !error.contains("HF_TOKEN"), "{error}");
    scene.server.fail(FILE, [answer(401, "X-Error-Code: GatedRepo\r\n")]);
    let error = stderr(&pull("o/gated", "hf_revoked").code(1));
    assert!(error.contains("token in HUGGING_FACE_HUB_TOKEN") && !error.contains("hf_revoked"), "{error}");
}

#[test]
fn ranges_follow_a_redirect_and_the_token_does_not() {
    let (scene, storage) = (Scene::new(), Scene::new());
    let location = format!("Location: {}/signed/resolve/{COMMIT}/blob\r\n", storage.server.url);
    storage.server.state().files.insert("blob".into(), storage.bytes.clone());
    scene.fail_request(0, vec![answer(302, &location); 9]);
    let start = fs::read(scene.get(Need::Tokenizer, Duration::from_secs(60)).unwrap()).unwrap();
    assert!(start.len() > 270_000 && scene.bytes.starts_with(&start));
    let requests = storage.server.requests("blob");
    assert!(requests.len() == 2 && requests.iter().all(|it| it.end.is_some() && it.authorization.is_none()));
}

#[test]
fn no_name_in_a_listing_reaches_outside_its_snapshot() {
    let scene = Scene::new();
    scene.server.state().files.clear();
    let absolute = format!("{}/", scene.home.path().display());
    for start in ["../../../../", &absolute, "a/../../", "..\\..\\", "C:", ".. /", "nul.", "a\n../"] {
        scene.server.state().files.insert(format!("{start}m-Q4_K_M.gguf"), scene.bytes.clone());
    }
    assert!(matches!(scene.pull(), Err(HubError::NoGguf(_))));
    assert_eq!(fs::read_dir(&scene.home).unwrap().count(), 0);
}
