//! The chat and `ask` against the real Ollama that .ci/ollama starts, and on the models that it makes.

use std::fs;
use std::process::Command;

use assert_cmd::assert::{Assert, OutputAssertExt};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::gguf_reciter::GgufReciter;
use crate::support::program::{llamatty, stderr, stdout};
use crate::support::terminal::Terminal;

/// The reciter's own template, in Go's template language.
const TEMPLATE: &str = "{{ range .Messages }}{{ .Content }}</s>{{ end }}>";
/// As GGUF stores it: the type, then the value.
const FALSE: [u8; 5] = [7, 0, 0, 0, 0];

fn variable(name: &str) -> String {
    std::env::var(name).expect("run this through .ci/ollama")
}

fn url() -> String {
    format!("http://{}", variable("OLLAMA_HOST"))
}

/// A model in Ollama that says one word. Each byte of its prompt is a token, and its context is at most 256.
struct Model {
    name: &'static str,
    home: TempDir,
}

impl Model {
    fn create(name: &'static str, word: &str, template: &str, lines: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        // The vocabulary has no token for a space, so each program would spell an added one in its own way.
        let mut reciter = GgufReciter::new(word);
        reciter.metadata.insert("tokenizer.ggml.add_space_prefix".into(), FALSE.into());
        fs::write(home.path().join("model.gguf"), reciter.whole()).unwrap();
        let modelfile = format!("FROM ./model.gguf\nTEMPLATE \"{template}\"\nPARAMETER num_thread 1\n{lines}");
        fs::write(home.path().join("Modelfile"), modelfile).unwrap();
        Command::new(variable("LLAMATTY_TEST_OLLAMA")).current_dir(&home).args(["create", name]).assert().success();
        Self { name, home }
    }

    fn ask(&self, args: &[&str]) -> Assert {
        llamatty(self.home.path())
            .args(["ask", "--endpoint", &url(), "--model", self.name])
            .args(args)
            .assert()
            .success()
    }
}

fn summary(run: &Assert) -> Value {
    serde_json::from_str(stdout(run).lines().last().unwrap()).unwrap()
}

#[test]
#[ignore = "needs .ci/ollama"]
fn a_model_in_any_namespace_is_known_as_ollamas_and_has_its_switch() {
    let template = "{{ range .Messages }}{{ .Content }}{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}\
                    {{ end }}{{ if not .Think }}/no_think{{ end }}>";
    let model = Model::create("someone/thinker:latest", "<think>Next:add.</think>Four.Next:x", template, "");
    let prompt_tokens =
        |think| summary(&model.ask(&["hi", "--json", "--think", think]))["prompt_tokens"].as_u64().unwrap();
    assert_eq!(prompt_tokens("off"), prompt_tokens("on") + "/no_think".len() as u64);

    let run = model.ask(&["hi", "--stop", "Next:", "--top-k", "5"]).stdout("Four.\n");
    assert!(stderr(&run).ends_with(": top-k\n"), "{}", stderr(&run));
    assert_eq!(summary(&model.ask(&["hi", "--json", "--stop", "Next:"]))["prompt_tokens"], prompt_tokens("on"));

    let plain = Model::create("someone/plain", "Yes", TEMPLATE, "");
    assert!(stderr(&plain.ask(&["hi", "--think", "on"]).stdout("Yes\n")).contains("no switch for thinking"));
}

#[test]
#[ignore = "needs .ci/ollama"]
fn what_ollama_drops_is_told() {
    let model = Model::create("short", "Yes", TEMPLATE, "PARAMETER num_ctx 128");
    // Two such messages fit with the reply between them, and three do not.
    let message = "x".repeat(45);
    model.ask(&[&message, "--save"]);
    model.ask(&[&message, "--resume"]).stderr("");
    for dropped in ["first message", "3 messages"] {
        let note = stderr(&model.ask(&[&message, "--resume"]).stdout("Yes\n"));
        assert!(note.lines().count() == 1 && note.contains(dropped) && !note.contains("--context"), "{note}");
    }
    assert!(stderr(&model.ask(&[&"x".repeat(200)])).contains("outgrew Ollama's context of 128 tokens"));

    let mut chat = Terminal::chat(model.home.path(), &["--endpoint", &url(), "--model", model.name]);
    chat.send(&format!("{}\r", "y".repeat(90))).sees("Yes").sees("/128").sees("F2 system prompt");
    chat.send(&format!("{message}\r")).sees("out of the model's context").sees("num_ctx");
}

#[test]
#[ignore = "needs .ci/ollama"]
fn a_modelfile_makes_the_same_assistant_here_as_in_ollama() {
    let lines = "SYSTEM Be-a-pirate.\nMESSAGE user Ahoy?\nMESSAGE assistant Ahoy!\nPARAMETER seed 12345678\n\
                 PARAMETER temperature 0.25\nPARAMETER top_k 7\nPARAMETER num_predict 1";
    let model = Model::create("pirate", "Arr", TEMPLATE, lines);
    let remote = summary(&model.ask(&["hi", "--json"]));
    let mut command = llamatty(model.home.path());
    command.env("OLLAMA_MODELS", variable("OLLAMA_MODELS")).args(["ask", "hi", "--json", "--model", "ollama:pirate"]);
    let local = summary(&command.assert().success());
    for field in ["prompt_tokens", "tokens", "finish", "seed"] {
        assert_eq!(local[field], remote[field], "{field}");
    }
    assert_eq!(local["seed"], 12_345_678);
    Terminal::chat(model.home.path(), &["--endpoint", &url(), "--model", model.name]).sees("temperature 0.25");
}
