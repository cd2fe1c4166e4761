//! `ask` against a stand-in for a remote engine.

use std::fs;
use std::path::Path;

use assert_cmd::assert::Assert;
use serde_json::{Value, json};

use crate::support::endpoint::{Answer, Engine, events, status, token, whole};
use crate::support::program::{llamatty, stderr, stdout};
use crate::support::reciter::write_reciter;

fn ask(home: &Path, endpoint: &str, args: &[&str]) -> Assert {
    let mut command = llamatty(home);
    command.env("LLAMATTY_KEY_LAB", "sk-hush").env("OPENAI_API_KEY", "sk-other").env("LLAMATTY_ENDPOINT_TIMEOUT", "2");
    command.args(["ask", "--endpoint", endpoint]).args(args).assert()
}

fn name_it_lab(home: &Path, engine: &Engine) {
    fs::write(home.join("config.toml"), format!("[endpoints.lab]\nurl = '{}'\nmodel = 'lab/bigger'", engine.url))
        .unwrap();
}

fn complaint(code: u16, headers: &str, words: &str) -> Answer {
    status(code, headers, &json!({"error": {"message": words}}))
}

/// The fields are those of `ChatCompletionRequest` in vLLM and in SGLang.
#[test]
fn the_request_has_the_fields_of_vllm_and_the_reply_streams_without_its_thinking() {
    let tokens = [token("reasoning_content", "Hm"), token("reasoning", "m."), token("content", "Yes")];
    let (home, engine) = (tempfile::tempdir().unwrap(), Engine::serve([whole(tokens)]));
    let args = ["hi", "--json", "-y", "Be brief", "-s", "7", "--min-p", "0.1", "--stop", "END", "--think", "on"];
    let output = stdout(&ask(home.path(), &engine.url, &args).success());
    let lines: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().filter_map(|line| line["text"].as_str()).collect::<String>(), "Yes");
    assert_eq!(
        [&lines[3]["prompt_tokens"], &lines[3]["tokens"], &lines[3]["finish"]],
        [&json!(17), &json!(3), &json!("stop")]
    );
    let expected = json!({
        "model": "lab/big",
        "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "hi"}],
        "stream": true, "stream_options": {"include_usage": true, "continuous_usage_stats": true},
        "logprobs": true, "top_logprobs": 10, "presence_penalty": 0.0, "frequency_penalty": 0.0,
        "max_tokens": 4096, "seed": 7, "temperature": 0.7, "top_p": 0.9, "top_k": -1, "min_p": 0.1,
        "repetition_penalty": 1.0, "chat_template_kwargs": {"enable_thinking": true},
    });
    assert_eq!(engine.posts(), [expected]);
    assert!(engine.seen().iter().all(|request| !request.head.contains("authorization")));
}

#[test]
fn every_fault_is_told_and_keeps_what_came() {
    let begun = || events([token("content", "Half")]);
    let overlong = || complaint(400, "", "This model's maximum context length is 4000 tokens.");
    let faults = [
        (vec![complaint(401, "", "Bad key sk-hush")], "", "401 (Bad key •••); set LLAMATTY_KEY_LAB"),
        (vec![complaint(429, "Retry-After: 30\r\n", "Slow down")], "", "429 (Slow down); try again in 30 s"),
        (vec![overlong(), overlong()], "", "too long for the context"),
        (vec![Answer::Stall(begun())], "Half\n", "stalled: nothing came for 2 s"),
        (vec![Answer::Raw(begun())], "Half\n", "broke before"),
        (vec![Answer::Raw(begun() + "data: {\"cho")], "Half\n", "broke before"),
        (vec![Answer::Raw(begun() + "data: {\"error\": {\"message\": \"No GPU\"}}\n\n")], "Half\n", "(No GPU)"),
        (vec![Answer::Stall(begun() + &"x".repeat(5 << 20))], "Half\n", "sent more than"),
        (vec![status(200, "", &json!("a page"))], "", "does not answer in OpenAI's"),
    ];
    for (answers, kept, message) in faults {
        let (home, engine) = (tempfile::tempdir().unwrap(), Engine::serve(answers));
        name_it_lab(home.path(), &engine);
        let run = ask(home.path(), "lab", &["hi"]).code(1);
        assert!(stdout(&run) == kept && stderr(&run).contains(message), "{message}: {}", stderr(&run));
    }
}

#[test]
fn a_refused_connection_is_told_without_the_password() {
    // The client's end of a connection holds a port at which nothing listens.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let held = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (home, host) = (tempfile::tempdir().unwrap(), held.local_addr().unwrap());
    let error = stderr(&ask(home.path(), &format!("http://alice:sesame@{host}"), &["hi"]).code(1));
    assert!(error.contains(&format!("cannot reach {host}")) && !error.contains("sesame"), "{error}");
}

#[test]
fn a_server_that_lacks_logprobs_or_room_for_the_limit_still_replies() {
    let answers =
        [complaint(400, "", "logprobs are not supported"), complaint(400, "", "maximum context length is 4000")];
    let (home, engine) = (tempfile::tempdir().unwrap(), Engine::serve(answers));
    ask(home.path(), &engine.url, &["hi", "-n", "1"]).success().stdout("Far\n");
    let last = &engine.posts()[2];
    assert!(["logprobs", "top_logprobs", "max_tokens"].iter().all(|field| last.get(field).is_none()), "{last}");
}

#[test]
fn a_key_goes_to_its_endpoint_and_follows_no_redirect() {
    let (home, other) = (tempfile::tempdir().unwrap(), Engine::serve([]));
    let engine = Engine::serve([complaint(307, &format!("Location: {}/chat/completions\r\n", other.url), "")]);
    name_it_lab(home.path(), &engine);
    assert!(stderr(&ask(home.path(), "lab", &["hi"]).code(1)).contains("redirect"));
    assert!(engine.seen().iter().all(|request| request.head.contains("authorization: bearer sk-hush")));
    assert_eq!((&engine.posts()[0]["model"], other.seen().len()), (&json!("lab/bigger"), 0));
    ask(home.path(), &other.url, &["hi"]).success();
    assert!(other.seen().iter().all(|request| !request.head.contains("sk-")));
}

#[test]
fn a_stored_conversation_goes_only_with_the_flag_and_holds_no_credentials() {
    let (home, engine) = (tempfile::tempdir().unwrap(), Engine::serve([]));
    let home = home.path();
    write_reciter(&home.join("tiny"), &["Near"]);
    llamatty(home).args(["ask", "--model", "tiny", "--save", "one"]).assert().success();
    let url = format!("http://alice:sesame@{}/v1?key=sesame", engine.host);
    ask(home, &url, &["two", "--resume"]).success().stdout("Far away\n");
    assert_eq!(engine.posts()[0]["messages"][1], json!({"role": "assistant", "content": "Near"}));
    assert!(engine.seen()[1].head.contains("authorization: basic"));

    let unasked = llamatty(home).args(["ask", "three", "--resume"]).assert().code(1);
    assert!(stderr(&unasked).contains(&format!("add --endpoint {}", engine.url)));
    llamatty(home).args(["ask", "three", "--resume", "--model", "tiny"]).assert().success().stdout("Near\n");
    assert_eq!(engine.seen().len(), 2);
    let files = fs::read_dir(home.join("data")).unwrap().filter_map(|entry| fs::read(entry.unwrap().path()).ok());
    let stored = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned();
    assert!(stored.contains("Far") && !stored.contains("sesame") && !stored.contains("alice"));
}
