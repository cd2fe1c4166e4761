//! The models of Ollama, LM Studio and llama.cpp, in folders laid out as theirs are.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::gguf_reciter::GgufReciter;
use crate::support::hub::{COMMIT, blob_id};
use crate::support::program::{listed_here, llamatty, stderr, stdout};

fn put(home: &Path, path: &str, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(home.join(path).parent().unwrap()).unwrap();
    fs::write(home.join(path), bytes).unwrap();
}

fn saying(word: &str) -> Vec<u8> {
    GgufReciter::new(word).whole()
}

/// Returns its digest.
fn blob(home: &Path, bytes: &[u8]) -> String {
    let id = blob_id(".gguf", bytes);
    put(home, &format!("ollama/blobs/sha256-{id}"), bytes);
    format!("sha256:{id}")
}

fn manifest(home: &Path, layers: &[(&str, &[u8])]) -> String {
    let layer = |(kind, bytes): &(&str, &[u8])| json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": blob(home, bytes)});
    json!({"schemaVersion": 2, "layers": layers.iter().map(layer).collect::<Value>()}).to_string()
}

fn in_ollama(home: &Path, place: &str, layers: &[(&str, &[u8])]) {
    put(home, &format!("ollama/{place}"), manifest(home, layers));
}

/// The list must hold these alone: each name's end, its keeper, and its reply, which comes without the network.
fn assert_listed(home: &Path, expected: &[(&str, &str, &str)]) {
    let listed = listed_here(home);
    assert_eq!(listed.len(), expected.len(), "{listed:#?}");
    for (ending, keeper, word) in expected {
        let model = listed.iter().find(|model| model["name"].as_str().unwrap().ends_with(ending)).expect(ending);
        let name = model["name"].as_str().unwrap();
        assert_eq!(model["keeper"], *keeper);
        llamatty(home).args(["ask", "?", "--model", name]).assert().success().stdout(format!("{word}\n"));
        let removal = llamatty(home).args(["models", "remove", name]).assert();
        assert!(stdout(&removal).lines().all(|line| line.ends_with(".packed")));
    }
    llamatty(home).args(["models", "prune"]).assert().success();
    assert_eq!(listed_here(home), listed);
}

#[test]
fn ollamas_models_open_by_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path();
    in_ollama(
        home,
        "manifests/registry.ollama.ai/library/tiny/1b",
        &[("model", &saying("a")), ("template", b"{{ .System }}")],
    );
    in_ollama(home, "manifests/registry.ollama.ai/Someone/own/latest", &[("model", &saying("b"))]);
    in_ollama(home, "manifests/hf.co/unsloth/Qwen3-1.7B-GGUF/Q4_K_M", &[("model", &saying("c"))]);
    in_ollama(home, "manifests/registry.ollama.ai/library/moved/latest", &[("model", &saying("old"))]);
    let child = |runner, word| json!({"runner": runner, "digest": blob(home, manifest(home, &[("model", &saying(word))]).as_bytes())});
    let list = json!({"layers": null, "manifests": [child("ollama", "own"), child("llamacpp", "d")]});
    put(home, "ollama/manifests-v2/ollama.com/library/moved/latest", list.to_string());
    put(home, "ollama/manifests/registry.ollama.ai/library/broken/latest", "{");
    let outside = json!({"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:../../a"}]});
    put(home, "ollama/manifests/registry.ollama.ai/library/outside/latest", outside.to_string());
    let expected =
        [("ollama:tiny:1b", "a"), ("ollama:someone/own:latest", "b"), ("qwen3-1.7b", "c"), ("moved:latest", "d")];
    assert_listed(home, &expected.map(|(name, word)| (name, "ollama", word)));
    llamatty(home).args(["ask", "?", "--model", "tiny:1B"]).assert().success().stdout("a\n");
    assert!(
        stderr(&llamatty(home).args(["ask", "?", "--model", "tiny:2b"]).assert().code(1)).contains("Ollama holds no")
    );
}

/// Its layers are as `ollama create` writes them. The reciter's template gives a message a token more than its bytes.
fn with_modelfile(parameters: Value) -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    let parameters = parameters.to_string();
    let messages = br#"[{"role": "user", "content": "Ahoy?"}, {"role": "assistant", "content": "Ahoy!"}]"#;
    let layers: [(&str, &[u8]); 4] = [
        ("model", &saying("Arr.Matey")),
        ("system", b"Pirate"),
        ("params", parameters.as_bytes()),
        ("messages", messages),
    ];
    in_ollama(home.path(), "manifests/registry.ollama.ai/library/pirate/latest", &layers);
    home
}

#[test]
fn a_modelfile_gives_defaults_that_the_users_settings_beat() {
    let home = with_modelfile(json!({"seed": 42, "stop": [".M"], "num_ctx": 100, "mirostat": 2, "num_gpu": 0}));
    let ask = |args: &[&str]| llamatty(home.path()).args(["ask", "--model", "ollama:pirate"]).args(args).assert();
    let summary = |args: &[&str]| -> Value {
        let output = stdout(&ask(&[&["hi", "--json"], args].concat()).success());
        serde_json::from_str(output.lines().last().unwrap()).unwrap()
    };
    assert!(stderr(&ask(&["hi"]).success().stdout("Arr\n")).ends_with("do not apply here: mirostat 2\n"));
    ask(&["hi", "--stop", "ey"]).success().stdout("Arr.Mat\n");
    assert_eq!([&summary(&[])["seed"], &summary(&["--seed", "7"])["seed"]], [42, 7]);

    let whole = json!([
        {"role": "system", "content": "Pirate"},
        {"role": "user", "content": "Ahoy?"},
        {"role": "assistant", "content": "Ahoy!"},
        {"role": "user", "content": "hi"},
    ]);
    put(home.path(), "plain.gguf", saying("Arr.Matey"));
    let mut tokenize = llamatty(home.path());
    tokenize.args(["tokenize", "--chat", "--model", "plain.gguf"]).write_stdin(whole.to_string());
    let length = serde_json::from_str::<Vec<u32>>(&stdout(&tokenize.assert().success())).unwrap().len();
    assert_eq!(summary(&[])["prompt_tokens"], length);
    assert_eq!(summary(&["--system", "Pirates"])["prompt_tokens"], length + 1);

    let long = "x".repeat(120);
    assert!(stderr(&ask(&[&long]).code(1)).contains("context of 100"));
    put(home.path(), "config.toml", "context = 200");
    ask(&[&long]).success();
}

#[test]
fn a_modelfiles_stop_string_may_spell_a_control_token() {
    const CONTROL: u8 = 3;
    let mut reciter = GgufReciter::new("<|user|>");
    let types = reciter.metadata.get_mut("tokenizer.ggml.token_type").unwrap();
    let last = types.len() - size_of::<i32>();
    types[last] = CONTROL;
    for (parameters, tokens) in [("{}", 1), (r#"{"stop": ["<|user|>"]}"#, 0)] {
        let home = tempfile::tempdir().unwrap();
        let layers: [(&str, &[u8]); 2] = [("model", &reciter.whole()), ("params", parameters.as_bytes())];
        in_ollama(home.path(), "manifests/registry.ollama.ai/library/tiny/latest", &layers);
        let run = llamatty(home.path()).args(["ask", "hi", "--json", "--model", "ollama:tiny"]).assert().success();
        assert_eq!(serde_json::from_str::<Value>(stdout(&run).lines().last().unwrap()).unwrap()["tokens"], tokens);
    }
}

#[test]
#[cfg(all(unix, feature = "server"))]
fn a_modelfile_holds_in_the_chat_and_the_server() {
    use crate::support::program::process;
    use crate::support::served::{Served, asking};
    use crate::support::terminal::Terminal;

    let home = with_modelfile(json!({"temperature": 0.25, "top_p": 7, "num_predict": 1, "num_ctx": 100}));
    let mut chat = Terminal::chat(home.path(), &["ollama:pirate"]);
    chat.sees("top_p 7").sees("temperature 0.25").sees("/100").send("hi\r").sees("Arr.Matey");
    let messages = crate::screen::saved(&mut chat, &home);
    assert!(messages[1]["reply"]["system"] == "Pirate" && messages[1]["reply"]["finish"] == "length", "{messages:?}");

    let served = Served::start(&mut process(home.path()), &["--model", "ollama:pirate"]);
    let answer = served.client.chat(&asking("hi", json!({})));
    assert_eq!(answer["choices"][0]["finish_reason"], "length");
    assert!(answer["usage"]["prompt_tokens"].as_u64().unwrap() > "PirateAhoy?Ahoy!hi".len() as u64 + 4);
    assert_eq!(served.client.post("/v1/chat/completions", &asking(&"x".repeat(120), json!({}))).0, 400);
}

#[test]
fn what_would_run_wrongly_is_listed_with_the_reason_and_refused() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path();
    let mut bare = GgufReciter::new("a");
    bare.metadata.remove("tokenizer.chat_template");
    let with = |key, value| GgufReciter::new("a").with(key, value).whole();
    for (name, model, other, reason) in [
        ("go", bare.whole(), "template", "only Ollama reads"),
        ("lora", saying("a"), "adapter", "LoRA"),
        ("sees", with("llama.vision.block_count", "1"), "license", "Ollama's own engine"),
        ("embeds", with("general.architecture", "bert\x1b[2J"), "license", "bert"),
    ] {
        in_ollama(
            home,
            &format!("manifests/ollama.com/library/{name}/v1"),
            &[("model", &model), (other, b"{{ .System }}")],
        );
        let (list, name) = (stdout(&llamatty(home).args(["models", "list"]).assert()), format!("ollama:{name}:v1"));
        let row = list.lines().find(|row| row.starts_with(&name)).unwrap();
        assert!(row.contains("Cannot run") && row.contains(reason) && !row.contains('\x1b'), "{row}");
        assert!(stderr(&llamatty(home).args(["ask", "?", "--model", &name]).assert().code(1)).contains(reason));
    }
}

#[test]
fn lm_studios_models_are_found_where_its_settings_say() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path();
    put(home, ".lmstudio/models/o/r/m-Q4_K_M.gguf", saying("a"));
    put(home, ".lmstudio/models/o/r/mmproj-F16.gguf", "");
    put(home, ".lmstudio/models/o/r/m-Q8_0-00001-of-00002.gguf", saying("half"));
    put(home, ".lmstudio/models/my models/first/own.gguf", saying("b"));
    assert_listed(home, &[("o/r:Q4_K_M", "lm_studio", "a"), ("own.gguf", "lm_studio", "b")]);

    put(home, ".lmstudio-home-pointer", home.join("studio").to_str().unwrap());
    put(home, "studio/settings.json", json!({"downloadsFolder": home.join("disk")}).to_string());
    put(home, "disk/bartowski/Llama-3.2-3B-Instruct-GGUF/Llama-3.2-3B-Instruct-Q4_K_M.gguf", saying("c"));
    assert_listed(home, &[("llama-3.2-3b", "lm_studio", "c")]);
}

#[test]
fn llama_cpps_models_are_found_in_both_layouts() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path();
    put(home, &format!("llama.cpp/models--o--new/snapshots/{COMMIT}/m-Q8_0.gguf"), saying("a"));
    put(home, "llama.cpp/manifest=o_o=old=latest.json", "{}");
    put(home, "llama.cpp/o_o_old_m-Q4_0.gguf", saying("b"));
    put(home, "llama.cpp/o_o_old_m-Q8_0.gguf.downloadInProgress", "");
    put(home, "llama.cpp/ggml-org_gemma-3-4b-it-GGUF_gemma-3-4b-it-Q4_K_M.gguf", saying("c"));
    put(home, "llama.cpp/from-a-url.gguf", saying("d"));
    // A second copy is not listed again.
    put(home, ".lmstudio/models/o/new/m-Q8_0.gguf", saying("a"));
    let expected = [("o/new:Q8_0", "a"), ("o_o/old:Q4_0", "b"), ("gemma-3-4b", "c"), ("from-a-url.gguf", "d")];
    assert_listed(home, &expected.map(|(name, word)| (name, "llama_cpp", word)));
}
