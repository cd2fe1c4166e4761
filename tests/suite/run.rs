//! `llamatty run` beside llama2.c.

use std::path::Path;

use assert_cmd::assert::Assert;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::models::{Shape, TinyModel};
use crate::support::outside;
use crate::support::program::{llamatty, stderr, stdout};
use crate::support::vocabularies::write_llama2c_vocabulary;

/// A folder with `model.bin`, whose random weights favour letters and the EOS over raw bytes, and `tokenizer.bin`.
fn tiny() -> TempDir {
    let dir = tempdir().unwrap();
    let mut model = TinyModel::random(Shape { context: 160, ..Shape::tiny(320) }, 1);
    let (_, output) = model.tensors.get_mut("lm_head").unwrap();
    for (id, row) in output.chunks_mut(model.shape.dim).enumerate() {
        row.iter_mut().for_each(|weight| *weight *= if id == 2 || id > 258 { 8.0 } else { 0.0 });
    }
    model.write_checkpoint(&dir.path().join("model.bin"), 0);
    write_llama2c_vocabulary(&dir.path().join("tokenizer.bin"), 320);
    dir
}

/// Runs with settings in the environment that `run` must not see.
fn run(dir: &Path, args: &[&str], stdin: &str) -> Assert {
    let settings = [("LLAMATTY_TEMPERATURE", "0"), ("LLAMATTY_SEED", "9")];
    llamatty(dir).envs(settings).arg("run").args(args).write_stdin(stdin).assert()
}

/// Each expected text is the output of llama2.c's `run.c` on the files of [`tiny`].
#[test]
fn the_same_seed_writes_the_same_text_as_llama2c() {
    let dir = tiny();
    let cases: &[(&[&str], &str, &str)] = &[
        (&["-t", "0", "-n", "24"], "", "si zhjq nwy t\n</s>\n n ns\n</s>\n\n</s>\nc nahs nahahah\n"),
        (&["-s", "42", "-n", "24", "-i", "ab cd"], "", "ab cd f\n</s>\n js c dzc dyab c m s xz s xvh\n"),
        (&["-s", "-5", "-t", "1.5", "-p", "0", "-n", "24"], "", "sil n n n n nzsll n\n</s>\n n\n</s>\n n nsa ns c\n"),
        (&["-s", "7", "-p", "3", "-n", "24"], "", "sjrrd naaiid\n</s>\nir n\n</s>\ni hiiz n n n n\n"),
        (&["-t", "-1", "-n", "3", "-i", "-a b c d e"], "", "-a\n"),
        (
            &["-m", "chat", "-s", "2", "-t", "2", "-n", "150"],
            "be brief\nhi\nand\nmore\nyet\nagain\n",
            "Enter system prompt (optional): User: Assistant: \n c s j hffsah c mtfx pfwfsov s i hfx\n \
             pUser: Assistant: \n c mws pff nb pfzksahfzaby s i hfz nby hfzwfts xz\n mUser: Assistant: s\
             a hf\n",
        ),
        (
            &["-m", "chat", "-s", "5", "-t", "2", "-p", "1", "-n", "0", "-i", "hi", "-y", ""],
            "one\ntwo\nthree\nfour\nfive\nsix\nseven\n",
            "Assistant: \n\n qah a h h cs q q qahsahs csab njs cs c m sqysahqaho z ps cz nws cabs cs c \
             m psas d pz nah as daad\n cUser: Assistant:  cz n q as cz n q q qahs cz\n cUser: Assistant: \
             d n q qah as cs qahs dzs csas cz n q\n",
        ),
        (&["-m", "chat", "-t", "0", "-n", "9"], "\nhello\n", "Enter system prompt (optional): User: Assistant: \n\n\n"),
    ];
    for (args, stdin, expected) in cases {
        assert_eq!(stdout(&run(dir.path(), &[&["model.bin"], *args].concat(), stdin).success()), *expected, "{args:?}");
    }
}

#[test]
fn whole_characters_are_printed_and_control_bytes_are_not() {
    let run = run(tiny().path(), &["model.bin", "-n", "9", "-i", "😀\x1b[2J and more"], "");
    assert!(stderr(&run).starts_with("achieved tok/s: "));
    assert_eq!(stdout(&run), "😀[2J\n");
}

#[test]
fn a_chat_ends_at_the_end_of_input() {
    let dir = tiny();
    let chat = |stdin| stdout(&run(dir.path(), &["model.bin", "-m", "chat", "-s", "1"], stdin).success());
    assert_eq!(chat(""), "Enter system prompt (optional): \n");
    assert_eq!(chat("be brief\n"), "Enter system prompt (optional): User: \n");
    assert_eq!(chat("\u{FEFF}be brief\r\nhello\r\n"), chat("be brief\nhello"));
}

#[test]
fn bad_input_is_named() {
    let dir = tiny();
    write_llama2c_vocabulary(&dir.path().join("other.bin"), 400);
    let cases: [(&[&str], i32, &str); 5] = [
        (&["missing.bin"], 1, "missing.bin"),
        (&["."], 1, "no llama2.c checkpoint"),
        (&["model.bin", "-z", "other.bin"], 1, "other.bin has 400 tokens but the model has 320"),
        (&["model.bin", "-m", "sing"], 2, "sing"),
        (&["model.bin", "-t", "nan"], 2, "expected a number"),
    ];
    for (args, status, cause) in cases {
        let run = run(dir.path(), args, "").code(status).stdout("");
        assert!(stderr(&run).contains(cause), "{run}");
    }
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn the_story_model_writes_what_llama2c_writes() {
    for case in outside::json::<Vec<Value>>("llama2c/generate.json") {
        for model in ["stories260K.bin", "stories260K-v1.bin"] {
            let args = case["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
            let args: Vec<&str> = [model, "-z", "tok512.bin"].into_iter().chain(args).collect();
            assert_eq!(stdout(&run(&outside::path("llama2c"), &args, "").success()), case["stdout"], "{args:?}");
        }
    }
}
