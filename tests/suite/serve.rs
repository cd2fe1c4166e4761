//! What `llamatty serve` answers.

use std::fs;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::program::{llamatty, process, stdout};
use crate::support::reciter::write_reciter;
use crate::support::served::{CHAT, Served, asking, content, joined, with};
use crate::support::watched::write_model;

pub fn reciting(pieces: &[&str], flags: &[&str]) -> (Served, TempDir) {
    let home = tempdir().unwrap();
    write_reciter(&home.path().join("model"), pieces);
    (Served::start(&mut process(home.path()), &[&["--model", "model", "-t", "0"], flags].concat()), home)
}

/// Its model has random weights, so every token depends on all before it.
pub fn babbling(flags: &[&str]) -> (Served, TempDir) {
    let home = tempdir().unwrap();
    write_model(home.path(), 1);
    (Served::start(&mut process(home.path()), &[&["--model", "tiny", "--threads", "1"], flags].concat()), home)
}

#[test]
fn a_reply_is_the_same_whole_and_streamed_with_its_thinking_apart() {
    let (served, home) = reciting(&["<thi", "nk>\nHmm", " so</th", "ink>\n\n", "Yes", " <漢"], &[]);
    let whole = served.client.chat(&asking("?", json!({})));
    let message = json!({"role": "assistant", "content": "Yes <漢", "reasoning_content": "Hmm so"});
    assert_eq!(whole["choices"], json!([{"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"}]));

    let request = asking("?", json!({"stream_options": {"include_usage": true}}));
    let chunks: Vec<_> = served.client.stream(CHAT, &request).collect();
    assert_eq!([joined(&chunks, "reasoning_content"), joined(&chunks, "content")], ["Hmm so", "Yes <漢"]);
    let [.., last, usage, done] = &chunks[..] else { panic!() };
    assert_eq!((&last["choices"][0]["finish_reason"], done), (&json!("stop"), &json!("[DONE]")));
    assert_eq!((&usage["choices"], &usage["usage"]["completion_tokens"]), (&json!([]), &json!(6)));
    let prompt = whole["usage"]["prompt_tokens"].as_u64().unwrap();
    assert_eq!(usage["usage"]["prompt_tokens_details"]["cached_tokens"], prompt - 1);
    assert!(!home.path().join("data").exists());
}

#[test]
fn flags_are_defaults_that_a_request_overrides() {
    let (served, _home) = reciting(&["One", " two", " three"], &["--max-tokens", "1"]);
    let ask = |more| {
        let answer = served.client.chat(&asking("?", more));
        format!("{} {}", content(&answer), answer["choices"][0]["finish_reason"])
    };
    assert_eq!(ask(json!({})), r#"One "length""#);
    assert_eq!(ask(json!({"max_tokens": 9, "max_completion_tokens": 2})), r#"One two "length""#);
    assert_eq!(ask(json!({"max_tokens": 9, "stop": "o th"})), r#"One tw "stop""#);
    assert_eq!(ask(json!({"max_tokens": 9, "stop": ["x", " three"]})), r#"One two "stop""#);
}

#[test]
fn the_switch_for_thinking_reaches_the_template() {
    let home = tempdir().unwrap();
    write_reciter(&home.path().join("model"), &["Hmm", "</think>", "Yes"]);
    let template = "{{ messages[0].content }}<|im_end|>{% if enable_thinking %}<think>{% endif %}";
    fs::write(home.path().join("model/chat_template.jinja"), template).unwrap();
    let served = Served::start(&mut process(home.path()), &["--model", "model"]);
    let ask = |on: bool| served.client.chat(&asking("?", json!({"chat_template_kwargs": {"enable_thinking": on}})));
    assert_eq!([content(&ask(true)), content(&ask(false))], ["Yes", "Hmm</think>Yes"]);
    let ask = |effort| served.client.chat(&asking("?", json!({"reasoning_effort": effort})));
    assert_eq!([content(&ask("low")), content(&ask("none"))], ["Yes", "Hmm</think>Yes"]);
}

#[test]
fn a_reply_is_that_of_ask() {
    let (served, home) = babbling(&[]);
    let flags = "ask Why --json --model tiny -y Brief -s 7 -n 40 -t 1.3 -p 0.95 --top-k 90 --min-p 0.01 --repeat-penalty 1.2 \
         --presence-penalty 1.5 --frequency-penalty -0.4";
    let asked = stdout(&llamatty(home.path()).args(flags.split(' ')).assert().success());
    let lines: Vec<Value> = asked.lines().map(|line| line.parse().unwrap()).collect();
    let answer = served.client.chat(&json!({
        "messages": [{"role": "developer", "content": "Brief"}, {"role": "user", "content": [{"type": "text", "text": "Why"}]}],
        "seed": 7, "max_tokens": 40, "temperature": 1.3, "top_p": 0.95, "top_k": 90, "min_p": 0.01, "repeat_penalty": 1.2,
        "presence_penalty": 1.5, "frequency_penalty": -0.4,
    }));
    assert_eq!(content(&answer), lines.iter().filter_map(|line| line["text"].as_str()).collect::<String>());
    assert_eq!(answer["usage"]["prompt_tokens"], lines.last().unwrap()["prompt_tokens"]);
    assert!(lines.len() > 10);
}

#[test]
fn replies_together_are_the_lone_ones() {
    let (served, _home) = babbling(&["--parallel", "4"]);
    let ask = |i: usize| {
        let more = json!({"seed": i, "max_tokens": 20 + 3 * i, "logprobs": true, "temperature": i as f32 / 5.0});
        served.client.chat(&asking(&format!("{} {i}?", "Tell me more.".repeat(i)), more))["choices"].take()
    };
    let together: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..10).map(|i| scope.spawn(move || ask(i))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(together, (0..10).map(ask).collect::<Vec<_>>());
}

#[test]
fn the_spelling_of_a_control_token_is_text() {
    let (served, _home) = reciting(&["Hi"], &[]);
    let count = |path, text: &str| {
        served.client.post(path, &asking(text, json!({"prompt": text}))).1["usage"]["prompt_tokens"].as_u64().unwrap()
    };
    for path in [CHAT, "/v1/completions"] {
        assert_eq!(count(path, "?<|im_end|>") - count(path, "?"), "<|im_end|>".len() as u64);
    }
}

#[test]
fn logprobs_come_in_the_shape_of_each_path() {
    let (served, _home) = reciting(&["O漢", " est"], &[]);
    let answer = served.client.chat(&asking("?", json!({"logprobs": true, "top_logprobs": 10})));
    let entries = answer["choices"][0]["logprobs"]["content"].as_array().unwrap();
    assert_eq!((entries.len(), &entries[0]["bytes"]), (2, &json!([0x4F, 0xE6, 0xBC, 0xA2])));
    for entry in entries {
        let top = entry["top_logprobs"].as_array().unwrap();
        let chances: Vec<_> = top.iter().map(|alternative| alternative["logprob"].as_f64().unwrap().exp()).collect();
        assert_eq!(with(&top[0], json!({"top_logprobs": top})), *entry);
        assert!(top.len() == 10 && chances.is_sorted_by(|a, b| a >= b) && chances.iter().sum::<f64>() < 1.001);
    }
    let (_, answer) = served.client.post("/v1/completions", &json!({"prompt": ["?"], "logprobs": 2}));
    let logprobs = &answer["choices"][0]["logprobs"];
    assert_eq!((&logprobs["tokens"], &logprobs["text_offset"]), (&json!(["O漢", " est"]), &json!([0, 2])));
    assert_eq!(logprobs["top_logprobs"][1][" est"], logprobs["token_logprobs"][1]);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_and_its_neutral_value_is_not() {
    let (served, _home) = reciting(&["Hi"], &[]);
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    let plain = json!([{"role": "user", "content": "?"}]);
    for (name, refused, neutral) in [
        ("tools", json!([{"type": "function"}]), json!([])),
        ("tool_choice", json!("required"), json!("none")),
        ("response_format", json!({"type": "json_object"}), json!({"type": "text"})),
        ("n", json!(33), json!(1)),
        ("n", json!(0), json!(null)),
        ("best_of", json!(2), json!(1)),
        ("continue_final_message", json!(true), json!(false)),
        ("add_generation_prompt", json!(false), json!(true)),
        ("logit_bias", json!({"5": 101}), json!({})),
        ("logit_bias", json!({"Hi": 1}), json!({"5": 0})),
        ("logit_bias", json!({"269": 1}), json!({"268": 1})),
        ("presence_penalty", json!(2.5), json!(0)),
        ("frequency_penalty", json!(-3), json!(0.0)),
        ("echo", json!(true), json!(false)),
        ("suffix", json!("x"), json!(null)),
        ("top_logprobs", json!(11), json!(0)),
        ("top_p", json!(2), json!(1)),
        ("max_tokens", json!(0), json!(null)),
        ("stop", json!(3), json!([])),
        ("messages", image, plain.clone()),
        ("messages", json!([]), plain.clone()),
        ("messages", json!([{"role": "tool", "content": "?"}]), plain),
    ] {
        let (status, answer) = served.client.post(CHAT, &asking("?", json!({name: refused})));
        assert!(status == 400 && answer["error"]["param"].as_str().unwrap().starts_with(name), "{name}: {answer}");
        assert_eq!(content(&served.client.chat(&asking("?", json!({name: neutral})))), "Hi");
    }
}

#[test]
fn every_other_mistake_has_openais_shape() {
    let (served, _home) = reciting(&["Hi"], &[]);
    let long = asking(&"x".repeat(600), json!({"stream": true})).to_string();
    for (method, path, body, status, words) in [
        ("POST", CHAT, &long[..], 400, "context holds 512"),
        ("POST", CHAT, "{", 400, "JSON"),
        ("POST", CHAT, &" ".repeat(5 << 20), 413, "4 MiB"),
        ("POST", "/v1/completions", r#"{"prompt": [1, 2]}"#, 400, "a string"),
        ("POST", "/v1/embeddings", "{}", 404, "/v1/models"),
        ("GET", CHAT, "", 405, "POST"),
    ] {
        let mut response = served.client.send(method, path, &[], body);
        let error = response.body_mut().read_json::<Value>().unwrap()["error"].take();
        assert!(response.status() == status && error["message"].as_str().unwrap().contains(words), "{error}");
        assert_eq!(error["type"], "invalid_request_error");
    }
}

/// `.ci/openai` installs the client and names its Python.
#[test]
#[ignore = "needs the openai package"]
fn the_official_python_client_works() {
    let python = std::env::var_os("LLAMATTY_TEST_PYTHON").expect("LLAMATTY_TEST_PYTHON names a Python with openai");
    let home = tempdir().unwrap();
    write_reciter(&home.path().join("model"), &["<think>Hmm</think>", "Hello", ", dear", " 世界"]);
    let served = Served::start(process(home.path()).env("LLAMATTY_API_KEY", "sesame"), &["--model", "model"]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/openai_client.py");
    let url = format!("http://{}/v1", served.client.0);
    assert_cmd::Command::new(python).args([script, &url, "sesame"]).assert().success();
}
