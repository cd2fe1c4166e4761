//! Downloads and the shared cache, against a stand-in hub.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use llamatty::hub::{Hub, HubError, ModelName, Need, Removal, Repository};
use llamatty::model::EngineOptions;
use llamatty::task::{Cancel, Progress};
use safetensors::Dtype;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::hub::{COMMIT, Fault, StandIn, blob_id, secret_token};
use crate::support::models::{Shape, TinyModel};

const WEIGHTS: &str = "model.safetensors";

struct Scene {
    server: StandIn,
    hub: Hub,
    home: TempDir,
}

fn repository() -> Repository {
    Repository::new("owner/tiny").unwrap()
}

impl Scene {
    fn new(shards: usize) -> Self {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("served");
        TinyModel::random(Shape::tiny(64), 1).write_folder(&folder, Dtype::F16, shards);
        for name in ["tokenizer.json", "tokenizer_config.json", "README.md", "pytorch_model.bin"] {
            fs::write(folder.join(name), name).unwrap();
        }
        let server = StandIn::serve(&folder);
        let hub = Hub {
            cache: home.path().join("hub"),
            endpoint: server.url.clone(),
            token: None,
            offline: false,
            // Longer than any test, so that only a stop ends a stall.
            stall_timeout: Duration::from_secs(3600),
            first_pause: Duration::from_millis(1),
            largest_whole_file: u64::MAX,
            neighbours: Default::default(),
        };
        Self { server, hub, home }
    }

    fn get(&self, need: Need, cancel: &Cancel, progress: &mut dyn FnMut(Progress)) -> Result<PathBuf, HubError> {
        let source = self.hub.source(&ModelName::Repository(repository()), None, need, cancel, progress)?;
        Ok(source.path().into())
    }

    fn pull(&self) -> Result<PathBuf, HubError> {
        self.get(Need::Weights(&EngineOptions::default()), &Cancel::default(), &mut |_| {})
    }

    /// Stops a download once 1000 bytes of the weights are on disk and the connection has stalled.
    fn pull_partly(&self) {
        self.server.fail(WEIGHTS, [Fault::Stall(1000)]);
        let (cancel, rest) = (Cancel::default(), self.served(WEIGHTS).len() as u64 - 1000);
        let mut watch = |Progress { done, total, .. }| {
            if total - done == rest {
                cancel.cancel();
            }
        };
        let result = self.get(Need::Weights(&EngineOptions::default()), &cancel, &mut watch);
        assert!(matches!(result, Err(HubError::Cancelled(_))));
    }

    fn removal(&self) -> Removal {
        self.hub.plan_removal(&ModelName::Repository(repository()), &self.home.path().join("packed")).unwrap()
    }

    fn served(&self, name: &str) -> Vec<u8> {
        self.server.state().files[name].clone()
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_slice(&self.served(name)).unwrap();
        change(&mut json);
        self.server.state().files.insert(name.into(), json.to_string().into());
    }

    fn offsets(&self) -> Vec<Option<usize>> {
        self.server.requests(WEIGHTS).iter().map(|request| request.offset).collect()
    }

    fn stored(&self, relative: &str) -> PathBuf {
        self.hub.cache.join("models--owner--tiny").join(relative)
    }

    fn assert_pulls(&self) {
        assert_eq!(fs::read(self.pull().unwrap().join(WEIGHTS)).unwrap(), self.served(WEIGHTS));
    }

    fn assert_refused_early(&self, expected: &str) {
        let error = self.pull().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(self.server.requests(".safetensors").is_empty());
    }

    /// Fills the cache as `huggingface_hub` does where it cannot make links.
    fn copy_in(&self, commit: &str, names: &[&str]) {
        for folder in [&format!("snapshots/{commit}"), "refs"] {
            fs::create_dir_all(self.stored(folder)).unwrap();
        }
        for name in names {
            fs::write(self.stored(&format!("snapshots/{commit}/{name}")), self.served(name)).unwrap();
        }
        fs::write(self.stored("refs/main"), commit).unwrap();
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_download_takes_only_what_is_needed_into_the_standard_layout() {
    let scene = Scene::new(1);
    let snapshot = scene.pull().unwrap();
    assert_eq!(snapshot, scene.stored(&format!("snapshots/{COMMIT}")));
    assert_eq!(names_in(&snapshot), ["config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"]);
    assert_eq!(fs::read_to_string(scene.stored("refs/main")).unwrap(), COMMIT);
    if cfg!(unix) {
        let blob = format!("../../blobs/{}", blob_id(WEIGHTS, &scene.served(WEIGHTS)));
        assert_eq!(snapshot.join(WEIGHTS).read_link().unwrap(), Path::new(&blob));
    }
}

#[test]
fn progress_counts_up_to_the_bytes_of_all_shards() {
    let scene = Scene::new(3);
    let mut seen = Vec::new();
    scene.get(Need::Weights(&EngineOptions::default()), &Cancel::default(), &mut |step| seen.push(step)).unwrap();
    let counted = |name: &str| name.ends_with(".safetensors") || name.starts_with("tokenizer");
    let total = scene.server.state().files.iter().filter(|(name, _)| counted(name)).map(|(_, b)| b.len() as u64).sum();
    assert!(seen.is_sorted_by_key(|step| step.done) && seen.iter().all(|step| step.total == total));
    assert_eq!((seen[0].done, seen[seen.len() - 1].done), (0, total));
    assert_eq!(scene.server.requests(".safetensors").len(), 3);
}

#[test]
fn a_cached_model_never_touches_the_network() {
    let scene = Scene::new(2);
    scene.server.state().files.remove("tokenizer_config.json");
    let first = scene.pull().unwrap();
    scene.server.state().requests.clear();
    assert_eq!(scene.pull().unwrap(), first);
    assert!(scene.server.requests("").is_empty());
}

#[test]
fn another_programs_snapshot_is_used_even_after_main_has_moved_on() {
    let scene = Scene::new(1);
    scene.copy_in(COMMIT, &["config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS]);
    scene.copy_in(&"f".repeat(40), &["README.md"]);
    assert!(scene.pull().unwrap().ends_with(COMMIT));
    assert!(scene.server.requests("").is_empty());
    assert!(scene.hub.models().iter().any(|model| model.id == "owner/tiny" && model.path.is_some()));
}

#[test]
fn the_tokenizer_comes_without_the_weights_and_is_not_fetched_again() {
    let scene = Scene::new(1);
    assert!(!scene.get(Need::Tokenizer, &Cancel::default(), &mut |_| {}).unwrap().join(WEIGHTS).exists());
    assert!(scene.hub.models().iter().all(|model| model.path.is_none()));
    scene.assert_pulls();
    assert_eq!(scene.server.requests("tokenizer.json").len(), 1);
}

#[test]
fn a_model_that_could_not_run_is_refused_before_its_weights() {
    let scene = Scene::new(1);
    scene.edit("config.json", |config| config["model_type"] = json!("mamba"));
    scene.assert_refused_early("cannot run owner/tiny: its config.json gives model_type as \"mamba\"");

    let scene = Scene::new(1);
    for size in ["hidden_size", "intermediate_size"] {
        scene.edit("config.json", |config| config[size] = json!(1 << 20));
    }
    scene.edit("config.json", |config| (config["num_hidden_layers"], config["head_dim"]) = (json!(1000), json!(8)));
    scene.assert_refused_early("of memory, but this machine has");

    let scene = Scene::new(1);
    scene.server.state().claimed_sizes.insert(WEIGHTS.into(), 1 << 60);
    scene.assert_refused_early("more on disk");

    for name in ["config.json", "tokenizer.json", WEIGHTS] {
        let scene = Scene::new(1);
        scene.server.state().files.remove(name);
        scene.assert_refused_early(&format!("owner/tiny has no {name}"));
    }
}

#[test]
fn a_file_name_cannot_leave_the_cache() {
    let (scene, name) = (Scene::new(2), "../../../../out.safetensors");
    scene.edit("model.safetensors.index.json", |index| index["weight_map"]["extra"] = json!(name));
    scene.server.state().files.insert(name.into(), b"x".into());
    scene.assert_refused_early("is no plain file name");
    assert_eq!(names_in(scene.home.path()), ["hub", "served"]);
}

#[test]
fn a_connection_that_keeps_dropping_resumes_as_long_as_it_gains() {
    let scene = Scene::new(1);
    scene.server.fail(WEIGHTS, vec![Fault::Drop(100); 8]);
    scene.assert_pulls();
    assert_eq!(scene.offsets(), (0..9).map(|tries| (tries > 0).then_some(100 * tries)).collect::<Vec<_>>());
}

#[test]
fn a_stalled_connection_is_given_up_and_resumed() {
    let mut scene = Scene::new(1);
    scene.hub.stall_timeout = Duration::from_millis(800);
    scene.server.fail(WEIGHTS, [Fault::Stall(100)]);
    scene.assert_pulls();
    assert_eq!(scene.offsets().last(), Some(&Some(100)));
}

#[test]
fn a_stopped_download_is_never_loaded_and_resumes_later() {
    let scene = Scene::new(1);
    scene.pull_partly();
    assert!(!scene.stored(&format!("snapshots/{COMMIT}/{WEIGHTS}")).exists());
    scene.assert_pulls();
    assert_eq!(scene.offsets(), [None, Some(1000)]);
}

#[test]
fn a_stop_does_not_wait_for_a_silent_hub() {
    let (scene, cancel) = (Scene::new(1), Cancel::default());
    scene.server.fail("main", [Fault::Silence]);
    std::thread::scope(|scope| {
        let download = scope.spawn(|| scene.get(Need::Tokenizer, &cancel, &mut |_| {}));
        while scene.server.requests("main").is_empty() && !download.is_finished() {
            std::thread::yield_now();
        }
        cancel.cancel();
        assert!(matches!(download.join().unwrap(), Err(HubError::Cancelled(_))));
    });
}

#[test]
fn any_short_run_of_faults_ends_in_the_right_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..12 {
        let scene = Scene::new(1);
        let busy = Fault::Answer(random.choice([429, 500, 503]).unwrap(), String::new());
        let faults = [Fault::Drop(random.usize(..9000)), Fault::Drop(1), Fault::IgnoreRange, busy.clone()];
        scene.server.fail("main", [busy]);
        scene.server.fail(WEIGHTS, (0..4).map(|_| random.choice(&faults).unwrap().clone()));
        scene.assert_pulls();
    }
}

#[test]
fn wrong_bytes_never_count() {
    let scene = Scene::new(1);
    scene.server.fail(WEIGHTS, [Fault::FlipByte, Fault::FlipByte]);
    assert!(matches!(scene.pull(), Err(HubError::Corrupt { file, .. }) if file == WEIGHTS));
    assert!(!scene.stored(&format!("snapshots/{COMMIT}/{WEIGHTS}")).exists());
    scene.pull_partly();
    let partial = format!(".llamatty/{}.partial", blob_id(WEIGHTS, &scene.served(WEIGHTS)));
    fs::write(scene.stored(&partial), "damaged while it waited").unwrap();
    scene.assert_pulls();
}

#[test]
fn two_downloads_at_once_fetch_each_file_once() {
    let scene = Scene::new(1);
    std::thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(|| scene.assert_pulls()))));
    assert_eq!(scene.offsets(), [None]);
}

#[test]
fn each_refusal_gets_its_own_advice() {
    for (status, header, tries, advice) in [
        (404, "", 1, "neither a folder here nor a repository on the hub"),
        (401, "", 1, "set HF_TOKEN if it is private"),
        (401, "X-Error-Code: GatedRepo\r\n", 1, "is gated; accept its terms at"),
        (403, "", 1, "refused access"),
        (429, "Retry-After: 3600\r\n", 1, "answered 429 for owner/tiny; try again in 3600 seconds"),
        (429, "RateLimit: \"api\";r=0;t=55\r\n", 1, "try again in 55 seconds"),
        (429, "RateLimit: \"api\";r=9;t=55\r\nRetry-After: 0\r\n", 6, "try again later"),
        (302, "", 1, "leads nowhere"),
        (302, "Location: main\r\n", 11, "never end"),
        (503, "", 6, "answered 503"),
        (200, "", 1, "makes no sense"),
    ] {
        let scene = Scene::new(1);
        scene.server.fail("main", vec![Fault::Answer(status, header.into()); 20]);
        scene.assert_refused_early(advice);
        assert_eq!(scene.server.requests("").len(), tries);
    }
}

#[test]
fn offline_mode_asks_nothing() {
    let mut scene = Scene::new(1);
    scene.hub.offline = true;
    scene.assert_refused_early("HF_HUB_OFFLINE");
    assert!(scene.server.requests("").is_empty());
}

#[test]
fn the_token_follows_redirects_only_within_the_hubs_host_and_port() {
    let (mut scene, storage) = (Scene::new(1), Scene::new(1));
    scene.hub.token = Some(secret_token());
    let redirect = |base: &str, name| Fault::Answer(307, format!("Location: {base}/moved/resolve/{COMMIT}/{name}\r\n"));
    scene.server.fail("config.json", [redirect("", "config.json")]);
    let elsewhere = [storage.server.url.replace("127.0.0.1", "localhost"), storage.server.url.clone()];
    scene.server.fail(WEIGHTS, elsewhere.map(|base| redirect(&base, WEIGHTS)));
    storage.server.fail(WEIGHTS, [Fault::Drop(100)]);
    scene.assert_pulls();
    assert!(scene.server.requests("").iter().all(|request| request.authorization.as_deref() == Some("Bearer secret")));
    assert_eq!(storage.offsets(), [None, Some(100)]);
    assert!(storage.server.requests("").iter().all(|request| request.authorization.is_none()));
}

#[test]
fn removal_leaves_no_trace_of_our_own_download() {
    let scene = Scene::new(2);
    scene.pull().unwrap();
    scene.removal().carry_out().unwrap();
    assert_eq!(names_in(&scene.hub.cache), [".locks"]);
}

#[test]
fn removal_spares_what_another_program_downloaded() {
    let scene = Scene::new(1);
    scene.copy_in(COMMIT, &["README.md", "tokenizer.json"]);
    let snapshot = scene.pull().unwrap();
    scene.removal().carry_out().unwrap();
    assert_eq!(names_in(&snapshot), ["README.md", "tokenizer.json"]);
    assert!(scene.stored("refs/main").exists());
    scene.copy_in(COMMIT, &[WEIGHTS]);
    assert_eq!(scene.removal().files, []);
}

#[cfg(unix)]
#[test]
fn removal_spares_a_blob_that_another_program_links_to() {
    let scene = Scene::new(1);
    let blob = scene.pull().unwrap().join(WEIGHTS).read_link().unwrap();
    scene.copy_in("other", &[]);
    std::os::unix::fs::symlink(blob, scene.stored("snapshots/other/weights")).unwrap();
    scene.removal().carry_out().unwrap();
    assert_eq!(fs::read(scene.stored("snapshots/other/weights")).unwrap(), scene.served(WEIGHTS));
}

#[test]
fn pruning_takes_our_cache_and_our_partial_downloads_alone() {
    let scene = Scene::new(1);
    scene.pull_partly();
    let (packed, theirs) = (scene.home.path().join("packed"), scene.stored("blobs/a.incomplete"));
    fs::create_dir_all(&packed).unwrap();
    fs::write(packed.join("weights"), [0; 10]).unwrap();
    fs::write(&theirs, "x").unwrap();
    let removal = scene.hub.plan_pruning(&[&packed]);
    assert_eq!(removal.bytes(), 1010);
    removal.carry_out().unwrap();
    assert!(theirs.exists() && names_in(&packed).is_empty());
    scene.assert_pulls();
    assert_eq!((scene.offsets(), scene.server.requests("tokenizer.json").len()), (vec![None, None], 1));
}
