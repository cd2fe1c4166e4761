//! `llamatty tokenize`.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::outside::{self, SMOLLM2, llamatty_online};
use crate::support::program::{llamatty, stderr, stdout};
use crate::support::vocabularies::{byte_ids, write_llama2c_vocabulary, write_tokenizer_json};

fn tokenize(dir: &Path, args: &[&str], stdin: &str) -> Value {
    let run = llamatty(dir).arg("tokenize").args(args).write_stdin(stdin).assert().success();
    serde_json::from_str(&stdout(&run)).unwrap()
}

#[test]
fn text_is_taken_byte_for_byte_and_needs_no_weights() {
    let dir = tempdir().unwrap();
    write_tokenizer_json(dir.path());
    let text = "\u{FEFF}<|im_end|>\0\r\n";
    assert_eq!(tokenize(dir.path(), &["--model", "."], text), json!(byte_ids(text)));
    assert_eq!(tokenize(dir.path(), &["--model", "."], ""), json!([]));
}

#[test]
fn chat_gives_the_prompt_for_the_next_reply() {
    let dir = tempdir().unwrap();
    write_tokenizer_json(dir.path());
    const ER: u32 = 264;
    let expected =
        [&[1][..], &byte_ids("us"), &[ER], &byte_ids("\nHi"), &[2], &byte_ids("\n"), &[1], &byte_ids("assistant\n")];
    let messages = "\u{FEFF}[{\"role\": \"user\",\r\n\"content\": \"Hi\"}]";
    assert_eq!(tokenize(dir.path(), &["--model", ".", "--chat"], messages), json!(expected.concat()));
}

#[test]
fn a_llama2c_vocabulary_needs_no_model() {
    let dir = tempdir().unwrap();
    write_llama2c_vocabulary(&dir.path().join("v.bin"), 312);
    // The BOS, " a", "b", and the two bytes of "é".
    assert_eq!(tokenize(dir.path(), &["-z", "v.bin"], "abé"), json!([1, 286, 261, 0xC3 + 3, 0xA9 + 3]));
}

#[test]
fn bad_input_is_named() {
    let dir = tempdir().unwrap();
    write_tokenizer_json(dir.path());
    let cases: [(&[&str], &[u8], &str); 5] = [
        (&["--model", "."], b"caf\xe9", "not UTF-8"),
        (&["--model", ".", "--chat"], br#"[{"role": "robot", "content": ""}]"#, "robot"),
        (&["--model", ".", "--template", "chatlm"], b"", "chatml, llama2"),
        (&["-z", "missing.bin"], b"", "missing.bin"),
        (&["-z", "tokenizer.json"], b"", "no llama2.c tokenizer"),
    ];
    for (args, stdin, cause) in cases {
        let run = llamatty(dir.path()).arg("tokenize").args(args).write_stdin(stdin).assert().code(1).stdout("");
        assert!(stderr(&run).contains(cause), "{run}");
    }
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn the_llama2_vocabulary_gives_the_ids_of_llama2c() {
    let (home, vocabulary) = (tempdir().unwrap(), outside::path("llama2c/tokenizer.bin"));
    for case in outside::json::<Vec<Value>>("llama2c/tokenize.json") {
        let ids = tokenize(home.path(), &["-z", vocabulary.to_str().unwrap()], case["text"].as_str().unwrap());
        assert_eq!(ids, case["ids"], "{case}");
    }
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn smollm2_prompts_have_the_ids_of_transformers() {
    let home = tempdir().unwrap();
    for case in outside::json::<Vec<Value>>("smollm2/greedy.json") {
        let mut command = llamatty_online(home.path());
        command.args(["tokenize", "--chat", "--model", SMOLLM2]).write_stdin(case["messages"].to_string());
        command.assert().success().stdout(format!("{}\n", case["prompt_ids"]));
    }
}
