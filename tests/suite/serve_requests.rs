//! `llamatty serve`: several choices, a logit bias, continuing a message, and the names of models.

use std::fs;
use std::sync::{Arc, LazyLock, Mutex};

use llamatty::service::EngineLoader;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::serve::{babbling, reciting};
use crate::serve_faults::serve_here;
use crate::support::program::process;
use crate::support::reciter::write_reciter;
use crate::support::served::{CHAT, Served, asking, content, joined, with};
use crate::support::watched::{Counted, Log, write_model};

const TEXT: &str = "/v1/completions";
/// The id of the reciter's first piece.
const FIRST_PIECE: usize = 268;

/// A question, then `last` from the assistant.
fn continuing(last: Value, more: Value) -> Value {
    let last = with(&last, json!({"role": "assistant"}));
    with(&json!({"messages": [{"role": "user", "content": "?"}, last]}), more)
}

fn text_of(choice: &Value) -> &str {
    let texts = [&choice["message"]["content"], &choice["delta"]["content"], &choice["text"]];
    texts.into_iter().find_map(Value::as_str).unwrap_or_default()
}

fn usage_of(answer: &Value) -> [u64; 3] {
    ["prompt_tokens", "completion_tokens", "total_tokens"].map(|name| answer["usage"][name].as_u64().unwrap())
}

#[test]
fn each_choice_is_the_lone_reply_with_the_next_seed_even_with_one_place_and_no_queue() {
    for parallel in ["1", "4"] {
        let (served, _home) = babbling(&["--parallel", parallel, "--queue", "0"]);
        let request = asking("Why?", json!({"prompt": "Why?", "max_tokens": 12, "temperature": 1.5, "seed": 7}));
        for path in [CHAT, TEXT] {
            let post = |more| served.client.post(path, &with(&request, more)).1;
            let lone = [7, 8, 9].map(|seed| post(json!({"seed": seed})));
            assert_ne!(lone[0]["choices"], lone[1]["choices"]);
            let prompt = usage_of(&lone[0])[0];
            let drawn: u64 = lone.iter().map(|answer| usage_of(answer)[1]).sum();
            let usage = [prompt, drawn, prompt + drawn];

            let whole = post(json!({"n": 3}));
            let expected = (0..3).map(|index| with(&lone[index]["choices"][0], json!({"index": index})));
            assert_eq!((&whole["choices"], usage_of(&whole)), (&expected.collect(), usage));

            let streamed = with(&request, json!({"n": 3, "stream_options": {"include_usage": true}}));
            let chunks: Vec<_> = served.client.stream(path, &streamed).collect();
            let [chunks @ .., last, done] = &chunks[..] else { panic!() };
            assert_eq!((usage_of(last), done), (usage, &json!("[DONE]")));
            for (index, lone) in lone.iter().map(|answer| &answer["choices"][0]).enumerate() {
                let own: Vec<_> = chunks.iter().map(|it| &it["choices"][0]).filter(|it| it["index"] == index).collect();
                assert_eq!(own.iter().map(|choice| text_of(choice)).collect::<String>(), text_of(lone));
                assert_eq!(own[0]["delta"]["role"], lone["message"]["role"]);
                let ended = own.iter().position(|choice| choice["finish_reason"] == lone["finish_reason"]);
                assert_eq!(ended, Some(own.len() - 1));
            }
        }
    }
}

#[test]
fn the_choices_of_a_request_read_its_prompt_once() {
    static LOG: LazyLock<Arc<Mutex<Log>>> = LazyLock::new(Arc::default);
    let loader: EngineLoader = Box::new(|source, options, cancel, progress| {
        Ok(Box::new(Counted(source.load(options, cancel, progress)?, LOG.clone())))
    });
    let home = tempdir().unwrap();
    write_model(home.path(), 1);
    let (client, stop) = serve_here(&home.path().join("tiny"), loader);
    // Less than one block of the cache, whole blocks, and both. No prompt starts like another.
    for prompt in ["a".repeat(40), "b".repeat(128), "c".repeat(300)] {
        let (_, answer) = client.post(TEXT, &json!({"prompt": prompt, "n": 6, "max_tokens": 1, "seed": 1}));
        let rows = std::mem::take(&mut LOG.lock().unwrap().rows);
        // Each later choice feeds the last token again, for its logits.
        assert_eq!([usage_of(&answer)[0] as usize, rows], [prompt.len(), prompt.len() + 5]);
    }
    stop();
}

#[test]
fn a_list_of_prompts_gets_its_choices_in_order() {
    let (served, _home) = reciting(&["One", " two", " three"], &[]);
    let (_, answer) = served.client.post(TEXT, &json!({"prompt": ["?", "? two"], "n": 2, "best_of": 2}));
    let texts: Vec<_> = answer["choices"].as_array().unwrap().iter().map(text_of).collect();
    assert_eq!(texts, ["One two three", "One two three", " three", " three"]);
    assert_eq!((&answer["choices"][3]["index"], &answer["usage"]["completion_tokens"]), (&json!(3), &json!(8)));
    let (status, answer) = served.client.post(TEXT, &json!({"prompt": ["a", "b"], "n": 17}));
    assert_eq!((status, &answer["error"]["param"]), (400, &json!("n")));
}

#[test]
fn a_logit_bias_is_added_to_the_logits() {
    let (served, _home) = reciting(&["One", " two", " three"], &[]);
    let id = |piece: usize| (FIRST_PIECE + piece).to_string();
    let request = asking("?", json!({"prompt": "?", "max_tokens": 2}));
    for path in [CHAT, TEXT] {
        let post = |bias| served.client.post(path, &with(&request, json!({"logit_bias": bias}))).1["choices"][0].take();
        assert_eq!(text_of(&post(json!({id(2): 100}))), " three three");
        assert_eq!(text_of(&post(json!({id(0): -100, id(1): 0.5}))), " two three");
    }
    // The last two pieces are equally unlikely at the start, so the bias is all that lies between them.
    let more = json!({"logit_bias": {id(1): 2.5, id(2): 1}, "logprobs": true, "top_logprobs": 3});
    let answer = served.client.chat(&with(&request, more));
    let top = &answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"];
    assert_eq!([&top[1]["token"], &top[2]["token"]], [" two", " three"]);
    assert!((top[1]["logprob"].as_f64().unwrap() - top[2]["logprob"].as_f64().unwrap() - 1.5).abs() < 1e-3);
}

#[test]
fn a_last_message_from_the_assistant_is_continued_and_not_repeated() {
    let (served, _home) = reciting(&["One", " two", " three"], &[]);
    let prompt_tokens = |answer: &Value| usage_of(answer)[0];
    let fresh = served.client.chat(&asking("?", json!({})));
    for switches in [
        json!({}),
        json!({"continue_final_message": true}),
        json!({"add_generation_prompt": false}),
        json!({"continue_final_message": true, "add_generation_prompt": false}),
    ] {
        let request = continuing(json!({"content": "One"}), switches);
        let answer = served.client.chat(&request);
        assert_eq!((content(&answer), prompt_tokens(&answer)), (" two three", prompt_tokens(&fresh) + 1));
        assert_eq!(joined(&served.client.stream(CHAT, &request).collect::<Vec<_>>(), "content"), " two three");
    }
    for switches in [json!({"continue_final_message": false}), json!({"add_generation_prompt": true})] {
        assert_eq!(content(&served.client.chat(&continuing(json!({"content": "One"}), switches))), "One two three");
    }
    let count = |text| prompt_tokens(&served.client.chat(&continuing(json!({"content": text}), json!({}))));
    assert_eq!([count(""), count("<|im_end|>")], [0, 10].map(|bytes| prompt_tokens(&fresh) + bytes));

    let both = json!({"continue_final_message": true, "add_generation_prompt": true});
    assert_eq!(served.client.post(CHAT, &continuing(json!({"content": "One"}), both)).0, 400);
    let (status, answer) = served.client.post(CHAT, &continuing(json!({"content": "x".repeat(600)}), json!({})));
    assert_eq!((status, &answer["error"]["code"]), (400, &json!("context_length_exceeded")));
}

#[test]
fn a_continued_message_goes_on_inside_or_after_its_thinking_and_stop_strings_skip_that() {
    for opens in ["", "{{ '<think>\n' }}"] {
        let home = tempdir().unwrap();
        write_reciter(&home.path().join("model"), &["Hmm ", "Next: add.", "</think>", "Four.", " Sure. Next: x"]);
        let template = format!("{{{{ messages[0].content }}}}<|im_end|>{opens}");
        fs::write(home.path().join("model/chat_template.jinja"), template).unwrap();
        let served = Served::start(&mut process(home.path()), &["--model", "model", "-t0", "--stop", "Next:"]);
        for (last, expected) in [
            (json!({"content": "<think>Hmm "}), ["Next: add.", "Four. Sure. "]),
            (json!({"content": null, "reasoning_content": "Hmm "}), ["Next: add.", "Four. Sure. "]),
            (json!({"content": "Four.", "reasoning_content": "Hmm "}), ["", " Sure. "]),
            (json!({"content": "Four."}), ["", " Sure. "]),
        ] {
            let request = continuing(last, json!({}));
            let answer = served.client.chat(&request);
            let thinking = answer["choices"][0]["message"]["reasoning_content"].as_str().unwrap_or_default();
            assert_eq!([thinking, content(&answer)], expected, "{request}");
            let chunks: Vec<_> = served.client.stream(CHAT, &request).collect();
            assert_eq!([joined(&chunks, "reasoning_content"), joined(&chunks, "content")], expected);
        }
    }
}

#[test]
fn stop_strings_skip_the_thinking_of_a_chat_but_nothing_of_a_text() {
    let (served, _home) = reciting(&["<think>Next: add.</think>", "Four. Next", ": x"], &[]);
    let request = asking("?", json!({"prompt": "?", "stop": "Next:"}));
    let message = json!({"role": "assistant", "content": "Four. ", "reasoning_content": "Next: add."});
    assert_eq!(served.client.chat(&request)["choices"][0]["message"], message);
    assert_eq!(served.client.post(TEXT, &request).1["choices"][0]["text"], "<think>");
}

#[test]
fn another_known_model_is_a_404_and_any_other_name_reaches_the_served_one() {
    let home = tempdir().unwrap();
    let hub = home.path().join("hub");
    let hold = |repository: &str| {
        let store = hub.join(format!("models--{}", repository.replace('/', "--")));
        let commit = "a".repeat(40);
        let folder = store.join("snapshots").join(&commit);
        write_reciter(&folder, &["Hi"]);
        fs::create_dir(store.join("refs")).unwrap();
        fs::write(store.join("refs/main"), commit).unwrap();
        folder.to_str().unwrap().to_owned()
    };
    let folder = hold("HuggingFaceTB/SmolLM2-135M-Instruct");
    hold("lab/other");
    fs::create_dir(home.path().join("default")).unwrap();

    for model in ["smollm2-135m", &folder] {
        let served = Served::start(process(home.path()).env("HF_HUB_CACHE", &hub), &["--model", model]);
        let get = |name: &str| served.client.send("GET", &format!("/v1/models/{name}"), &[], "");
        let id = get("any").body_mut().read_json::<Value>().unwrap()["id"].as_str().unwrap().to_owned();
        let own = [&id, model, "SmolLM2-135M", "smollm2-135m:latest", "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct"];
        for name in own.into_iter().chain(["gpt-4o", "openai/gpt-4o", "llama3.2:3b", "default", ""]) {
            assert_eq!(content(&served.client.chat(&asking("?", json!({"model": name})))), "Hi", "{name}");
        }
        for name in ["smollm2-1.7b", "HuggingFaceTB/SmolLM2-360M-Instruct", "qwen3-0.6b:Q8_0", "LAB/other"] {
            for path in [CHAT, TEXT] {
                let request = asking("?", json!({"model": name, "prompt": "?", "stream": true}));
                let (status, answer) = served.client.post(path, &request);
                assert_eq!((status, &answer["error"]["code"]), (404, &json!("model_not_found")), "{name}");
                assert!(answer["error"]["message"].as_str().unwrap().contains(&id), "{answer}");
            }
            assert_eq!(get(name).status(), 404);
        }
    }
}

#[test]
fn what_clients_send_unasked_is_no_mistake() {
    let (served, _home) = reciting(&["Hi"], &[]);
    let more =
        json!({"store": true, "reasoning_effort": "medium", "top_k": 40.0, "max_tokens": 256.0, "logit_bias": []});
    assert_eq!(content(&served.client.chat(&asking("?", more))), "Hi");
    assert_eq!(served.client.post(TEXT, &json!({"prompt": "?", "logprobs": false})).1["choices"][0]["text"], "Hi");
}
