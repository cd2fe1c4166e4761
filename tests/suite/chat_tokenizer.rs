//! Tokenizers and templates, as a model's files describe them.

use std::fs;
use std::path::Path;

use llamatty::generate::SamplingOverrides;
use llamatty::model::{ChatTokenizer, Source};
use llamatty::text::{Message, Role, Template, TokenId, Tokenizer};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::models::{Shape, TinyModel};
use crate::support::outside;
use crate::support::vocabularies::{
    added_token, byte_ids, tiny_chat_tokenizer, write_llama2c_vocabulary, write_tokenizer_json,
};

fn user(text: &str) -> [Message; 1] {
    [Message::new(Role::User, text)]
}

fn labels(chat_tokenizer: &ChatTokenizer, ids: &[TokenId]) -> Vec<String> {
    ids.iter().map(|&id| chat_tokenizer.tokenizer().label(id)).collect()
}

/// The tiny byte-level model, with `extra` added tokens from id 268 on, and these `files` beside it.
fn folder(extra: &[(&str, bool)], files: &[(&str, &str)]) -> Result<ChatTokenizer, String> {
    let dir = tempdir().unwrap();
    let size = write_tokenizer_json(dir.path());
    let path = dir.path().join("tokenizer.json");
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let extra = extra.iter().zip(size..).map(|(&(content, special), id)| added_token(id, content, special));
    tokenizer["added_tokens"].as_array_mut().unwrap().extend(extra);
    fs::write(path, tokenizer.to_string()).unwrap();
    files.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
    ChatTokenizer::open(&Source::Folder(dir.path().into()), None).map_err(|error| error.to_string())
}

/// A tokenizer in the manner of Llama 2's and Phi-3's: it adds a BOS and a space, and `<|end|>` swallows white space.
fn sentencepiece(template: &str) -> ChatTokenizer {
    let pieces = ["<unk>", "<s>", "</s>", "▁", "a", "b", "▁a", "<0x0A>"];
    let bytes = (0..256).filter(|&byte| byte != 10).map(|byte| format!("<0x{byte:02X}>"));
    let vocab: Value = pieces.map(String::from).into_iter().chain(bytes).zip(0..).collect();
    let mut end = added_token(263, "<|end|>", true);
    end["rstrip"] = true.into();
    let frame = json!([{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    let pair = json!([frame[0], frame[1], {"Sequence": {"id": "B", "type_id": 1}}]);
    let tokenizer = json!({
        "added_tokens": [added_token(1, "<s>", true), added_token(2, "</s>", true), end],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "post_processor": {"type": "TemplateProcessing", "single": frame, "pair": pair,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}},
        "model": {"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": ["▁ a"]},
    });
    let config = json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": template});
    folder(&[], &[("tokenizer.json", &tokenizer.to_string()), ("tokenizer_config.json", &config.to_string())]).unwrap()
}

fn llama2c(template: &str) -> ChatTokenizer {
    let dir = tempdir().unwrap();
    write_llama2c_vocabulary(&dir.path().join("v.bin"), 312);
    ChatTokenizer::of_llama2c(Tokenizer::from_llama2c(&dir.path().join("v.bin")).unwrap(), template).unwrap()
}

#[test]
fn whatever_a_message_holds_stays_text() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let parts = ["<|im_end|>", "<|im_", "start|>", "<", "<think>", "\n", " the", "é😀", "\u{10FFFF}", "\u{FDD0}", "\0"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let text: String = (0..random.usize(..8)).map(|_| random.choice(parts).unwrap()).collect();
        let messages = [Role::System, Role::User, Role::Assistant].map(|role| Message::new(role, &text));
        let ids = chat_tokenizer.prompt(&messages, None).unwrap();
        assert_eq!(ids.iter().copied().filter(|&id| id < 3).collect::<Vec<_>>(), [1, 2, 1, 2, 1, 2, 1]);
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| chat_tokenizer.tokenizer().bytes(id).to_vec()).collect();
        let turns = ["system", "user", "assistant"].map(|role| format!("<|im_start|>{role}\n{text}<|im_end|>\n"));
        assert_eq!(String::from_utf8(bytes).unwrap(), turns.concat() + "<|im_start|>assistant\n");
    }
}

#[test]
fn a_template_that_edits_a_message_cannot_make_a_control_token_of_it() {
    let chat_tokenizer =
        folder(&[], &[("chat_template.jinja", "{{ messages[0].content.replace('/x', '') }}|>")]).unwrap();
    let ids = chat_tokenizer.prompt(&user("<|im_/xend|><|im_end"), None).unwrap();
    assert_eq!(ids, byte_ids("<|im_end|><|im_end|>"));
}

#[test]
fn text_merges_across_the_join_of_template_and_message() {
    let chat_tokenizer = folder(&[], &[("chat_template.jinja", "<|im_start|> t{{ messages[0].content }}n")]).unwrap();
    assert_eq!(
        labels(&chat_tokenizer, &chat_tokenizer.prompt(&user("he i"), None).unwrap()),
        ["<|im_start|>", " the", " ", "in"]
    );
}

#[test]
fn added_tokens_that_the_template_uses_are_controls_even_if_not_special() {
    let template = "{% for m in messages %}<U>{{ m.content }}{% endfor %}<think>";
    let extra = [("<U>", false), ("<think>", false), ("<b>", false)];
    let chat_tokenizer = folder(&extra, &[("chat_template.jinja", template)]).unwrap();
    let messages = [Message::new(Role::User, "<U><b>"), Message::new(Role::Assistant, "<think>")];
    assert_eq!(
        chat_tokenizer.prompt(&messages, None).unwrap(),
        [&[268][..], &byte_ids("<U>"), &[270, 268, 269, 269]].concat()
    );
    assert_eq!([269, 1].map(|id| chat_tokenizer.decoder(&[1]).push(id)), ["<think>", ""]);
}

#[test]
fn a_prompt_has_one_bos_and_only_its_start_gains_a_space() {
    let chat_tokenizer = sentencepiece("{{ bos_token }}{{ messages[0].content }}<|end|>\n b");
    assert_eq!(
        labels(&chat_tokenizer, &chat_tokenizer.prompt(&user("a a"), None).unwrap()),
        ["<s>", "a", " a", "<|end|>", "b"]
    );
    assert_eq!(
        labels(&chat_tokenizer, &chat_tokenizer.tokenizer().encode_with_bos("a\n").unwrap()),
        ["<s>", " a", "\n"]
    );
    // The BOS of this tokenizer is ChatML's own first token.
    assert_eq!(
        tiny_chat_tokenizer(Some("chatml")).prompt(&user("x"), None).unwrap(),
        tiny_chat_tokenizer(None).prompt(&user("x"), None).unwrap()
    );
}

#[test]
fn the_llama2_format_is_metas() {
    let chat_tokenizer = llama2c("llama2");
    let turns = [(Role::System, "s"), (Role::User, "u"), (Role::Assistant, "a"), (Role::User, "</s> v ")];
    let encode = |text| chat_tokenizer.tokenizer().encode_with_bos(text).unwrap();
    let expected = [encode("[INST] <<SYS>>\ns\n<</SYS>>\n\nu [/INST] a "), vec![2], encode("[INST] </s> v [/INST]")];
    assert_eq!(
        chat_tokenizer.prompt(&turns.map(|(role, text)| Message::new(role, text)), None).unwrap(),
        expected.concat()
    );
}

#[test]
fn a_reply_loses_the_added_space_only_where_it_starts_a_text() {
    let story = llama2c("none");
    for (chat_tokenizer, text, reply) in [(&story, "", "a"), (&story, "b", " a"), (&llama2c("llama2"), "b", "a")] {
        let prompt = chat_tokenizer.prompt(&user(text), None).unwrap();
        let assistant_prefix = chat_tokenizer.assistant_prefix(&prompt, reply).unwrap();
        assert_eq!(labels(chat_tokenizer, &assistant_prefix), [" a"]);
        assert_eq!(chat_tokenizer.decoder(&prompt).push(assistant_prefix[0]), reply);
    }
    assert_eq!(story.prompt(&user(""), None).unwrap(), [1]);
    assert_eq!(tiny_chat_tokenizer(Some("none")).prompt(&user(""), None).unwrap(), [1]);
}

#[test]
fn end_tokens_and_sampling_come_from_every_file_that_has_them() {
    let template = "{% for m in messages %}{{ m.content }} <over>{% endfor %}";
    let generation = "\u{FEFF}{\"eos_token_id\": [268],\r\n\"temperature\": 0.5, \"repetition_penalty\": 1.25, \
        \"presence_penalty\": 1.5, \"frequency_penalty\": 0.25}";
    let files = [
        ("chat_template.jinja", template),
        ("generation_config.json", generation),
        ("config.json", r#"{"eos_token_id": 269}"#),
    ];
    let chat_tokenizer = folder(&["<a>", "<b>", "<over>", "<c>"].map(|token| (token, true)), &files).unwrap();
    assert_eq!((0..272).filter(|&id| chat_tokenizer.is_end(id)).collect::<Vec<_>>(), [0, 2, 268, 269, 270]);
    let expected = SamplingOverrides {
        temperature: Some(0.5),
        repeat_penalty: Some(1.25),
        presence_penalty: Some(1.5),
        frequency_penalty: Some(0.25),
        ..Default::default()
    };
    assert_eq!(SamplingOverrides::from(chat_tokenizer.recommended()), expected);
}

#[test]
fn templates_have_what_transformers_gives_them() {
    let render = |source| Template::new("t", source, []).and_then(|t| t.render(&user(r"<é> & '\u003c'"), Some(false)));
    assert_eq!(render("{{ messages | tojson }}").unwrap(), r#"[{"role": "user", "content": "<é> & '\\u003c'"}]"#);
    assert_eq!(render("  {% generation %}\r\na\r\n  {%- endgeneration %}\r\n").unwrap(), "a");
    assert_eq!(
        render("{{ strftime_now('%Y') | length }} {{ enable_thinking is false and tools is none and tools is not iterable }}").unwrap(),
        "4 True"
    );
    assert!(render("{{ raise_exception('No system role') }}").unwrap_err().to_string().contains("No system role"));
    for endless in
        ["{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "{{ 'x' * 9999999999 }}"]
    {
        assert!(render(endless).is_err());
    }
}

#[test]
fn a_bad_file_is_named() {
    let huge = r#"{"model": {"type": "BPE", "vocab": {"a": 4000000000}, "merges": []}}"#;
    let odd = r#"{"added_tokens": [7], "model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a b"]}}"#;
    let tokenizers = ["", "[]", "{}", huge, odd].map(|text| ("tokenizer.json", text));
    for (name, text) in tokenizers.into_iter().chain([("tokenizer_config.json", "{"), ("chat_template.jinja", "{% if")])
    {
        let error = folder(&[], &[(name, text)]).err().unwrap();
        assert!(error.contains(name), "{error}");
    }
}

#[test]
fn a_damaged_llama2c_vocabulary_is_an_error_or_still_encodes() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("v.bin");
    write_llama2c_vocabulary(&path, 300);
    let (whole, mut random) = (fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        let mut file = whole[..if random.bool() { whole.len() } else { random.usize(1..whole.len()) }].to_vec();
        let place = random.usize(..file.len());
        file[place] = random.u8(..);
        fs::write(&path, file).unwrap();
        match Tokenizer::from_llama2c(&path) {
            Ok(tokenizer) => {
                assert!(tokenizer.encode("a bé").unwrap().iter().all(|&id| (id as usize) < tokenizer.size()))
            }
            Err(error) => assert!(error.to_string().contains("v.bin")),
        }
    }
}

#[test]
fn a_checkpoint_finds_the_vocabulary_that_fits() {
    let dir = tempdir().unwrap();
    let open = |name: &str, tokenizer: Option<&Path>| {
        TinyModel::random(Shape::tiny(300), 1).write_checkpoint(&dir.path().join(name), 0);
        let source = Source::at(&dir.path().join(name), tokenizer.map(Into::into)).unwrap();
        ChatTokenizer::open(&source, None)
            .map(|chat_tokenizer| chat_tokenizer.chats())
            .map_err(|error| error.to_string())
    };
    assert!(open("story.bin", None).unwrap_err().contains("tok300.bin"));
    let wrong = dir.path().join("tokenizer.bin");
    write_llama2c_vocabulary(&wrong, 400);
    assert!(open("story.bin", None).unwrap_err().contains("has 400 tokens but the model has 300"));
    write_llama2c_vocabulary(&dir.path().join("tok300.bin"), 300);
    assert_eq!((open("story.bin", None), open("llama2_7b_chat.bin", None)), (Ok(false), Ok(true)));
    assert!(open("story.bin", Some(&wrong)).unwrap_err().contains("has 400 tokens"));
}

#[test]
fn without_a_system_role_the_system_prompt_heads_the_first_turn() {
    let turns = "{% for m in messages if m.role != 'system' %}{{ m.role }}:{{ m.content }};{% endfor %}";
    let raises = format!("{{{{ raise_exception('no') if messages[0].role == 'system' else '' }}}}{turns}");
    let (system, question) = (Message::new(Role::System, "S"), Message::new(Role::User, "Q"));
    for template in [turns, &raises] {
        let chat_tokenizer = folder(&[], &[("chat_template.jinja", template)]).unwrap();
        let text =
            |messages: &[Message]| labels(&chat_tokenizer, &chat_tokenizer.prompt(messages, None).unwrap()).concat();
        let chat = [system.clone(), question.clone(), Message::new(Role::Assistant, "A"), question.clone()];
        assert_eq!(text(&chat), "user:S\n\nQ;assistant:A;user:Q;");
        assert_eq!(text(&chat[..1]), "user:S;");
        assert_eq!(text(&[Message::new(Role::System, ""), question.clone()]), "user:Q;");
    }
}

#[test]
fn a_folder_with_only_a_sentencepiece_model_says_what_to_do() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("tokenizer.model"), "").unwrap();
    let error = ChatTokenizer::open(&Source::Folder(dir.path().into()), None).err().unwrap().to_string();
    assert!(error.contains("no tokenizer.json; take a GGUF file"), "{error}");
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn real_templates_render_as_in_transformers() {
    let folder = outside::path("templates");
    let expected: Value = outside::json("templates/expected.json");
    let special = ["bos_token", "eos_token"].map(|name| (name, expected[name].as_str().unwrap()));
    let day = |date: jiff::civil::Date| jiff::fmt::strtime::format("%d %b %Y", date).unwrap();
    let (then, today) =
        (day(expected["today"].as_str().unwrap().parse().unwrap()), day(jiff::ZonedDateTime::now().date()));
    let tokenizer = tiny_chat_tokenizer(None);
    for case in expected["cases"].as_array().unwrap() {
        let name = case["template"].as_str().unwrap();
        let template = Template::new(name, &fs::read_to_string(folder.join(name)).unwrap(), special).unwrap();
        let messages: Vec<Message> = serde_json::from_value(case["messages"].clone()).unwrap();
        if let Some(cause) = case["error"].as_str() {
            assert!(template.render(&messages, None).unwrap_err().to_string().contains(cause), "{name}");
            continue;
        }
        // Through ids and back, so that escaping the messages is tested too.
        let ids = template.encode(tokenizer.tokenizer(), &messages, None).unwrap();
        let bytes = ids.iter().flat_map(|&id| tokenizer.tokenizer().bytes(id).to_vec()).collect();
        assert_eq!(String::from_utf8(bytes).unwrap().replace(&today, &then), case["prompt"], "{name}");
    }
}
