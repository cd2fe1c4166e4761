//! What servers refuse, and the shapes in which they answer. The wordings are those of the servers named.

use assert_cmd::assert::Assert;
use serde_json::{Value, json};

use crate::screen::{home_with, saved};
use crate::support::endpoint::{Answer, Engine, events, status, token, whole};
use crate::support::program::{llamatty, stderr, stdout};
use crate::support::terminal::{ESC, Terminal};

fn ask(engine: &Engine, args: &[&str]) -> Assert {
    let home = tempfile::tempdir().unwrap();
    llamatty(home.path()).args(["ask", "--endpoint", &engine.url]).args(args).assert()
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn yes() -> Answer {
    whole([token("content", "Yes")])
}

fn error(words: &str, param: Option<&str>) -> Value {
    json!({"error": {"message": words, "param": param, "code": 400}})
}

fn reasoning_model_of_openai() -> Engine {
    Engine::answering(json!([{"id": "o3", "owned_by": "system"}]), |body| {
        let unsupported = ["max_tokens", "temperature", "top_p"].into_iter().find(|field| body.get(field).is_some());
        match unsupported {
            Some(field) => status(400, "", &error("This is not supported with this model.", Some(field))),
            None if body.get("logprobs").is_some() => {
                status(403, "", &error("You are not allowed to request logprobs from this model", None))
            }
            None => yes(),
        }
    })
}

#[test]
fn a_refused_setting_is_left_out_alone_and_named_if_the_user_would_miss_it() {
    let cases = [
        // vLLM
        ("max_tokens", 400, "max_tokens=4096 cannot be greater than max_model_len=4000.", ""),
        ("min_p", 400, "The min_p and logit_bias sampling parameters are not yet supported.", "min-p"),
        ("chat_template_kwargs", 400, "chat_template is not supported for Mistral tokenizers.", "think"),
        // SGLang
        ("max_tokens", 400, "max_completion_tokens is too large: 4096.This model supports at most 4000.", ""),
        ("logprobs", 200, "DFLASH speculative decoding does not support return_logprob yet.", ""),
        // Any other
        ("presence_penalty", 400, "Penalty is not enabled for this model", "presence-penalty"),
        ("seed", 422, "Extra inputs are not permitted", "seed"),
        ("top_k", 400, "Unknown parameter: 'top_k'. Did you mean 'top_p'?", "top-k"),
    ];
    let args = ["hi", "--min-p", "0.1", "--top-k", "5", "--presence-penalty", "0.5", "--think", "off"];
    for (field, code, words, named) in cases {
        let engine = Engine::answering(json!([{"id": "big", "owned_by": "vllm"}]), move |body| {
            let has_limit = field == "max_tokens" && body.get("max_completion_tokens").is_some();
            match code {
                _ if body.get(field).is_none() && !has_limit => yes(),
                200 => Answer::Raw(events([error(words, None)])),
                _ => status(code, "", &error(words, None)),
            }
        });
        let note = stderr(&ask(&engine, &args).success().stdout("Yes\n"));
        assert_eq!(note.trim().rsplit(": ").next().unwrap(), named, "{words}");
        let mut posts = engine.posts();
        posts[0].as_object_mut().unwrap().retain(|name, _| !name.ends_with(field));
        assert_eq!(posts.last().unwrap(), &posts[0], "{words}");
    }
}

#[test]
fn a_refusal_that_no_setting_explains_is_told_after_one_trial() {
    for (code, requests) in [(400, 2), (403, 1), (500, 1)] {
        let refuse = move |_: &Value| status(code, "", &error("Roles must alternate", None));
        let engine = Engine::answering(json!([{"id": "big"}]), refuse);
        assert!(stderr(&ask(&engine, &["hi"]).code(1)).contains("(Roles must alternate)"));
        assert_eq!(engine.posts().len(), requests);
    }
}

#[test]
fn a_reasoning_model_replies_and_what_it_refused_is_shown_and_remembered() {
    let engine = reasoning_model_of_openai();
    assert!(stderr(&ask(&engine, &["hi"]).success().stdout("Yes\n")).ends_with(": temperature, top-p\n"));
    assert_eq!(engine.posts().last().unwrap()["max_completion_tokens"], 4096);

    let engine = reasoning_model_of_openai();
    let home = home_with(&["Near"]);
    let mut chat = Terminal::chat(home.path(), &["--endpoint", &engine.url]);
    chat.send("hi\r").sees("Yes").sees("do not apply to o3").sees("temperature n/a  top-p n/a");
    let learning = engine.posts().len();
    chat.send("more\r").until("two replies", |chat| chat.text().matches("Yes").count() == 2);
    assert_eq!(engine.posts().len(), learning + 1);
}

#[test]
fn a_knob_that_was_only_out_of_range_applies_again_once_it_is_turned() {
    let engine = Engine::answering(json!([{"id": "big"}]), |body| match body["temperature"].as_f64() {
        Some(1.5..) => status(400, "", &error("temperature must be at most 1", None)),
        Some(_) => whole([token("content", "Cooler")]),
        None => yes(),
    });
    let home = home_with(&["Near"]);
    let mut chat = Terminal::chat(home.path(), &["--endpoint", &engine.url, "--temperature", "1.8"]);
    chat.send("hi\r").sees("Yes").sees("temperature n/a");
    chat.send("/temperature 0.5\r").sees("temperature 0.50").send("more\r").sees("Cooler");
}

#[test]
fn a_model_that_may_not_stream_replies_whole() {
    let engine =
        Engine::answering(json!([{"id": "o3"}]), |body| match body.get("stream").or(body.get("stream_options")) {
            Some(_) => {
                status(400, "", &error("Your organization must be verified to stream this model.", Some("stream")))
            }
            None => status(200, "", &json!({"choices": [{"message": {"content": "Whole"}, "finish_reason": "stop"}]})),
        });
    ask(&engine, &["hi"]).success().stdout("Whole\n");
}

#[test]
fn text_and_thinking_are_read_from_lists_of_parts() {
    let text = |text: &str| json!({"type": "text", "text": text});
    let engine = Engine::serve([whole([
        delta(json!({"content": "\n"})),
        // Mistral
        delta(json!({"content": [{"type": "thinking", "thinking": [text("Let ")]}]})),
        delta(json!({"content": [{"type": "thinking", "thinking": "me see"}, text("Oh ")]})),
        delta(json!({"content": [text("well"), text(", ")], "tool_calls": []})),
        delta(json!({"reasoning": "Late"})),
        // OpenAI
        delta(json!({"content": null, "refusal": "no."})),
    ])]);
    let home = home_with(&["Near"]);
    let mut chat = Terminal::chat(home.path(), &["--endpoint", &engine.url]);
    chat.send("hi\r").sees("Oh well, no.");
    assert_eq!(saved(&mut chat, &home)[1]["content"], "\n<think>Let me see</think>Oh well, <think>Late</think>no.");
}

#[test]
fn a_part_that_we_do_not_know_is_an_error() {
    for (part, name) in [
        (json!({"content": [{"type": "image_url", "image_url": "a.png"}]}), "(image_url)"),
        (json!({"content": [{"type": "thinking", "thinking": [{"type": "reference"}]}]}), "(reference)"),
        (json!({"content": 7}), "without a type"),
        (json!({"tool_calls": [{"index": 0}]}), "(tool_calls)"),
    ] {
        let engine = Engine::serve([whole([token("content", "Half"), delta(part)])]);
        assert!(stderr(&ask(&engine, &["hi"]).code(1).stdout("Half\n")).contains(name), "{name}");
    }
}

#[test]
fn a_stop_string_ends_the_answer_and_never_the_thinking() {
    let parsed = [("reasoning", "Next: add."), ("content", "Four. Ne"), ("content", "xt: x")];
    let tagged = [("content", "<think>Next: add."), ("content", "</think>Four. Next"), ("content", ": x")];
    for pieces in [parsed, tagged] {
        // Servers look for a stop string in the thinking too.
        let engine = Engine::answering(json!([{"id": "big"}]), move |body| match body.get("stop") {
            Some(_) => whole([]),
            None => Answer::Stall(events(pieces.map(|(field, text)| token(field, text)))),
        });
        ask(&engine, &["hi", "--stop", "Next:"]).success().stdout("Four. \n");
    }
    let broken = Engine::serve([Answer::Raw(events([token("content", "Four. Ne")]))]);
    assert_eq!(stdout(&ask(&broken, &["hi", "--stop", "Next:"]).code(1)), "Four. Ne\n");
}

#[test]
fn ollama_is_known_by_its_namespaces_even_behind_a_proxy() {
    for (id, owner) in [("tiny:1b", "library"), ("someone/own:latest", "someone"), ("hf.co/vllm/a-GGUF:Q8_0", "vllm")] {
        let engine = Engine::answering(json!([{"id": id, "owned_by": owner}]), |_| yes());
        assert!(stderr(&ask(&engine, &["hi", "--think", "off", "--min-p", "0.1"]).success()).ends_with(": min-p\n"));
        let posts = engine.posts();
        assert!(posts.len() == 1 && posts[0]["reasoning_effort"] == "none" && posts[0].get("min_p").is_none(), "{id}");
    }
}

#[test]
fn a_prompt_that_any_server_has_cut_is_told() {
    let note = stderr(&ask(&Engine::serve([]), &[&"word ".repeat(500)]).success());
    assert!(note.contains("only 17 tokens in 500 words"), "{note}");
}

#[test]
fn stopping_hangs_up_on_a_silent_server() {
    let engine = Engine::serve([Answer::Stall(events([token("content", "Half")]))]);
    let home = home_with(&["Near"]);
    let mut chat = Terminal::chat(home.path(), &["--endpoint", &engine.url]);
    chat.send("hi\r").sees("Half").send(ESC).sees("stopped");
    engine.wait_for_hang_up();
}
