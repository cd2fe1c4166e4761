//! The vocabularies, templates and end tokens inside GGUF files.

use std::fs;

use llamatty::format::gguf::Header;
use llamatty::model::{ChatTokenizer, Recommended, Source};
use llamatty::text::{Message, Role, TokenId};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::gguf_vocabularies::{file, fixture};
use crate::support::outside;
use crate::support::program::{llamatty, stdout};

const TEMPLATE: &str = "tokenizer.chat_template";

fn open(file: &[u8]) -> Result<ChatTokenizer, String> {
    let dir = tempdir().unwrap();
    let path = dir.path().join("v.gguf");
    fs::write(&path, file).unwrap();
    ChatTokenizer::open(&Source::Gguf(path), None).map_err(|error| error.to_string())
}

fn prompt(chat_tokenizer: &ChatTokenizer, text: &str) -> Vec<TokenId> {
    chat_tokenizer.prompt(&[Message::new(Role::User, text)], None).unwrap()
}

#[test]
fn every_kind_and_pre_tokenizer_gives_llama_cpps_ids() {
    let fixture = fixture();
    for case in fixture["cases"].as_array().unwrap() {
        let mut keys = case["keys"].clone();
        keys[TEMPLATE] = fixture["prompt"].clone();
        let chat_tokenizer = open(&file(case["vocabulary"].as_str().unwrap(), &keys)).unwrap();
        let ids = chat_tokenizer.tokenizer().encode_with_bos(fixture["text"].as_str().unwrap()).unwrap();
        assert_eq!(json!(ids), case["text"], "{keys}");
        assert_eq!(json!(prompt(&chat_tokenizer, "")), case["prompt"], "{keys}");
    }
}

#[test]
fn any_message_stays_text_after_one_bos() {
    let parts = ["<s>", "</s>", "<|end|>", "<|end", "<b>", "<", "|>", "\t", " ", "\n", "it's", "12", "é😀", "\0"];
    let mut random = fastrand::Rng::with_seed(1);
    for (vocabulary, bos) in [("merged", ""), ("merged", "{{ bos_token }}"), ("scored", ""), ("scored", "<s>")] {
        let template = bos.to_owned() + "{{ messages[0].content }}{{ eos_token }}";
        let keys =
            json!({"tokenizer.ggml.pre": "llama-bpe", "tokenizer.ggml.add_space_prefix": false, TEMPLATE: template});
        let chat_tokenizer = open(&file(vocabulary, &keys)).unwrap();
        for _ in 0..200 {
            let text: String = (0..8).map(|_| random.choice(parts).unwrap()).collect();
            let ids = prompt(&chat_tokenizer, &text);
            let [1, inner @ .., 2] = &ids[..] else { panic!("{text:?} gave {ids:?}") };
            assert!(inner.iter().all(|&id| id > 4), "{text:?} gave {ids:?}");
            let mut decoder = chat_tokenizer.decoder(&[1]);
            assert_eq!(inner.iter().map(|&id| decoder.push(id)).collect::<String>(), text);
        }
    }
}

#[test]
fn role_tokens_of_the_wrong_type_are_controls_all_the_same() {
    let keys = json!({
        "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "<|user|>", "<end_of_turn>", "<think>", "<i>", "a", "b", "<|x|>"],
        "tokenizer.ggml.token_type": [2, 3, 4, 4, 1, 3, 4, 1, 1, 3],
        "tokenizer.ggml.eos_token_id": 8, "tokenizer.ggml.eot_token_id": 9, "tokenizer.ggml.add_space_prefix": false,
        TEMPLATE: "{% for m in messages %}{{ m.content }}<end_of_turn>{% endfor %}",
    });
    let chat_tokenizer = open(&file("scored", &keys)).unwrap();
    let mut known = prompt(&chat_tokenizer, "</s><|user|><end_of_turn><i>ab");
    // Characters that have no token are unknown.
    known.retain(|&id| id != 0);
    assert_eq!(known, [1, 6, 7, 4]);
    assert_eq!((0..10).filter(|&id| chat_tokenizer.is_end(id)).collect::<Vec<_>>(), [2, 4, 8, 9]);
    assert_eq!([5, 9].map(|id| chat_tokenizer.decoder(&[1]).push(id)), ["<think>", ""]);
}

#[test]
fn the_file_recommends_sampling() {
    let keys =
        json!({"general.sampling.temp": 0.5, "general.sampling.top_k": 20, "general.sampling.penalty_repeat": 1.25});
    let chat_tokenizer = open(&file("scored", &keys)).unwrap();
    let expected =
        Recommended { temperature: Some(0.5), top_k: Some(20), repetition_penalty: Some(1.25), ..Default::default() };
    assert_eq!((chat_tokenizer.recommended(), chat_tokenizer.chats()), (expected, false));
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    for (key, value, words, from_header) in [
        ("model", json!("bert"), "\"bert\"", true),
        ("model", Value::Null, "no vocabulary", true),
        ("pre", json!("kimi-k2"), "\"kimi-k2\"", true),
        ("pre", Value::Null, "no pre-tokenizer", true),
        ("tokens", Value::Null, "no tokens", false),
        ("tokens", json!([1]), "not text", false),
        ("token_type", json!([1]), "but 1 of token_type", false),
        ("merges", Value::Null, "no merges", false),
        ("merges", json!(["ab"]), "not a pair", false),
        ("merges", json!(["a nowhere"]), "nowhere", false),
    ] {
        let mut keys = json!({"tokenizer.ggml.pre": "qwen2"});
        keys[format!("tokenizer.ggml.{key}")] = value;
        let file = file("merged", &keys);
        let error = open(&file).err().unwrap();
        assert!(error.contains(words) && error.contains("v.gguf"), "{error}");
        assert_eq!(ChatTokenizer::check_gguf(&Header::parse(&file).unwrap()).is_err(), from_header, "{keys}");
    }
}

#[test]
fn a_damaged_vocabulary_is_an_error_or_still_gives_its_own_ids() {
    let mut random = fastrand::Rng::with_seed(1);
    for vocabulary in ["merged", "scored"] {
        let sound = file(vocabulary, &json!({"tokenizer.ggml.pre": "qwen2"}));
        for _ in 0..60 {
            let mut damaged = sound.clone();
            damaged[random.usize(..sound.len())] = random.u8(..);
            match open(&damaged) {
                Ok(chat_tokenizer) => {
                    let size = chat_tokenizer.tokenizer().size() as TokenId;
                    assert!(prompt(&chat_tokenizer, "it's 12 é😀\n<b>").iter().all(|&id| id < size));
                }
                Err(error) => assert!(error.contains("v.gguf"), "{error}"),
            }
        }
    }
}

#[test]
fn tokenize_needs_no_weights_and_no_known_architecture() {
    let (home, fixture) = (tempdir().unwrap(), fixture());
    let mut keys = fixture["cases"][0]["keys"].clone();
    keys["general.architecture"] = "unheard-of".into();
    fs::write(home.path().join("v.gguf"), file("merged", &keys)).unwrap();
    let mut command = llamatty(home.path());
    command.args(["tokenize", "--model", "v.gguf"]).write_stdin(fixture["text"].as_str().unwrap());
    assert_eq!(stdout(&command.assert().success()).parse::<Value>().unwrap(), fixture["cases"][0]["text"]);
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn real_vocabularies_give_llama_cpps_ids() {
    for name in ["gpt-2", "llama-spm", "phi-3"] {
        let path = |ending| outside::path(&format!("gguf/ggml-vocab-{name}.gguf{ending}"));
        let chat_tokenizer = ChatTokenizer::open(&Source::Gguf(path("")), None).unwrap();
        let [texts, lines] = [".inp", ".out"].map(|ending| fs::read_to_string(path(ending)).unwrap());
        let texts = texts.split_terminator("\n__ggml_vocab_test__\n");
        let ids: Vec<_> = texts.map(|text| chat_tokenizer.tokenizer().encode(text).unwrap()).collect();
        let parse = |line: &str| line.split_whitespace().map(|id| id.parse().unwrap()).collect::<Vec<TokenId>>();
        assert_eq!(ids, lines.lines().map(parse).collect::<Vec<_>>(), "{name}");
    }
}
