//! `llamatty models`, through the real program and a stand-in hub.

use assert_cmd::Command;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::hub::{COMMIT, Fault, StandIn};
use crate::support::program::{listed_here, llamatty, stderr, stdout};
use crate::support::reciter::write_reciter;

fn scene() -> (TempDir, StandIn) {
    let home = tempfile::tempdir().unwrap();
    write_reciter(&home.path().join("served"), &["Hello"]);
    let server = StandIn::serve(&home.path().join("served"));
    (home, server)
}

fn online(home: &TempDir, server: &StandIn) -> Command {
    let mut command = llamatty(home.path());
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &server.url);
    command
}

fn models_here(home: &TempDir) -> Vec<Value> {
    listed_here(home.path()).iter().map(|model| model["name"].clone()).collect()
}

#[test]
fn a_model_is_pulled_listed_described_used_offline_and_removed() {
    let (home, server) = scene();
    let offline = |args: &[&str]| llamatty(home.path()).args(args).assert();
    assert!(stdout(&offline(&["models", "list"]).success()).contains("smollm2-1.7b"));
    offline(&["models", "info", "owner/tiny"]).code(1);

    let pull = online(&home, &server).args(["models", "pull", "owner/tiny"]).assert().success();
    assert!(stdout(&pull).ends_with(&format!("{COMMIT}\n")));
    assert!(stderr(&pull).starts_with("Downloading owner/tiny") && !stderr(&pull).contains(['\x1b', '\r']));
    assert_eq!(models_here(&home), ["owner/tiny"]);
    assert!(stdout(&offline(&["models", "info", "owner/tiny"]).success()).contains("layers      2\n"));
    offline(&["ask", "?", "--model", "owner/tiny"]).success().stdout("Hello\n");

    let planned = stdout(&offline(&["models", "remove", "owner/tiny", "--dry-run"]).success());
    assert!(planned.contains("model.safetensors") && planned.contains(".packed"));
    offline(&["models", "remove", "owner/tiny"]).success().stdout(planned);
    assert!(models_here(&home).is_empty());
    offline(&["models", "prune"]).success().stdout("");
}

#[test]
fn ask_downloads_the_quick_start_without_a_question() {
    let (home, server) = scene();
    online(&home, &server).args(["ask", "?"]).assert().success().stdout("Hello\n");
    assert!(server.requests("").iter().all(|request| request.path.contains("/HuggingFaceTB/SmolLM2-")));
    assert_eq!(models_here(&home)[0], "smollm2-360m");
}

#[test]
fn a_users_own_model_is_never_removed() {
    let (home, _server) = scene();
    let models = |args: &[&str]| llamatty(home.path()).arg("models").args(args).assert();
    for deletion in [&["remove", "served"][..], &["prune"]] {
        models(&["pull", "served"]).success();
        assert!(stdout(&models(deletion).success()).ends_with(".packed\n"));
        models(&["remove", "served"]).code(1);
    }
    models(&["remove"]).code(2);
    assert!(home.path().join("served/model.safetensors").exists());
}

#[cfg(unix)]
#[test]
fn removal_asks_first_on_a_terminal() {
    use crate::support::terminal::{Terminal, chat_command};

    let (home, server) = scene();
    online(&home, &server).args(["models", "pull", "owner/tiny"]).assert().success();
    for (answer, left) in [("\r", 1), ("y\r", 0)] {
        let mut terminal = Terminal::spawn(chat_command(home.path(), &["models", "remove", "owner/tiny"]));
        assert!(terminal.sees("[y/N]").send(answer).finish().success());
        assert_eq!(models_here(&home).len(), left);
    }
}

#[test]
fn a_proxy_gets_the_requests_and_its_refusal_is_not_retried() {
    let ((home, server), (_, proxy)) = (scene(), scene());
    let endpoint = server.url.replace("http:", "https:");
    proxy.fail("", vec![Fault::Answer(502, String::new()); 9]);
    let mut command = online(&home, &server);
    let run =
        command.env("HF_ENDPOINT", &endpoint).env("HTTPS_PROXY", &proxy.url).args(["models", "pull"]).assert().code(1);
    assert!(stderr(&run).contains(&format!("cannot reach {endpoint}")), "{}", stderr(&run));
    assert_eq!((proxy.requests("").len(), server.requests("").len()), (1, 0));
}

#[test]
fn the_short_forms_are_those_of_history() {
    let (home, server) = scene();
    online(&home, &server).args(["models", "pull", "owner/tiny"]).assert().success();
    let run = |args: &[&str]| stdout(&llamatty(home.path()).arg("models").args(args).assert().success());
    for list in [run(&["--json"]), run(&["ls", "--json"])] {
        assert_eq!(list.parse::<Value>().unwrap()[0]["name"], "owner/tiny");
    }
    run(&["rm", "-y", "owner/tiny"]);
    assert!(models_here(&home).is_empty());
}
