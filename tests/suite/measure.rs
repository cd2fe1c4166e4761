//! `llamatty score` and `llamatty bench`.

use std::fs;

use safetensors::Dtype;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::models::{Shape, TinyModel};
use crate::support::outside;
use crate::support::program::{device, llamatty, stderr, stdout};
use crate::support::reference::{self, relative_error};
use crate::support::vocabularies::write_tokenizer_json;

/// A home that is also a model's folder, with a context of 16.
fn home() -> (TempDir, TinyModel) {
    let home = tempdir().unwrap();
    let model = TinyModel::random(Shape { context: 16, ..Shape::tiny(write_tokenizer_json(home.path())) }, 1);
    model.write_folder(home.path(), Dtype::F32, 1);
    (home, model)
}

fn report(home: &TempDir, args: &str, input: &str) -> Value {
    let run = llamatty(home.path()).args(args.split(' ')).args(["--model", ".", "--json"]).write_stdin(input).assert();
    serde_json::from_str(&stdout(&run.success())).unwrap()
}

#[test]
fn score_gives_the_loss_and_logits_of_ids_past_the_context() {
    let (home, model) = home();
    let ids: Vec<u32> = (0..21).map(|i| i * 37 % 256).collect();
    fs::write(home.path().join("ids.json"), format!("\u{feff}{ids:?}\r\n")).unwrap();
    let report = report(&home, "score --ids ids.json --logits out.npy --quant stored", "");

    let expected =
        [reference::logits(&model, &ids[..16], false), reference::logits(&model, &ids[8..], false).split_off(8)]
            .concat();
    let surprise = |(logits, &next): (&Vec<f64>, &u32)| {
        logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits[next as usize]
    };
    let loss = expected.iter().zip(&ids[1..]).map(surprise).sum::<f64>() / 20.0;
    assert!((report["loss"].as_f64().unwrap() - loss).abs() < 1e-4, "{report} for {loss}");
    assert_eq!(report["tokens"], 21);
    // The divergence is from the CPU, which a GPU does not match to the last bit.
    assert!(report["kl"].as_f64().unwrap().abs() <= if device() == "gpu" { 1e-6 } else { 0.0 }, "{report}");

    let npy = fs::read(home.path().join("out.npy")).unwrap();
    let (header, data) = npy.split_at(10 + usize::from(u16::from_le_bytes([npy[8], npy[9]])));
    assert!(header.starts_with(b"\x93NUMPY\x01\x00") && header.ends_with(b" \n") && header.len() % 64 == 0);
    assert!(String::from_utf8_lossy(header).contains(&format!("'shape': (21, {})", model.shape.vocabulary)));
    assert!(relative_error(&bytemuck::pod_collect_to_vec(data), &expected) < 1e-5);
}

#[test]
fn score_shows_what_quantizing_costs() {
    let kl = report(&home().0, "score", "A text that is longer than the context.")["kl"].as_f64().unwrap();
    assert!(0.0 < kl && kl < 0.01, "{kl}");
}

#[test]
fn bench_counts_the_weights_and_the_cache_in_use() {
    let (home, model) = home();
    let [shallow, deep] =
        [0, 8].map(|depth| report(&home, &format!("bench --prompt 4 --generate 2 --quant stored --depth {depth}"), ""));
    assert_eq!(shallow["device"], device());
    assert!(shallow["prefill_tok_s"].as_f64().unwrap() > 0.0 && shallow["decode_tok_s"].as_f64().unwrap() > 0.0);
    let [shallow, deep] = [shallow, deep].map(|report| report["decode_bytes"].as_u64().unwrap() as usize);
    let Shape { dim, hidden, layers, vocabulary, .. } = model.shape;
    assert!(shallow >= 4 * dim * (vocabulary + layers * 3 * (dim + hidden)));
    assert!(deep - shallow >= 8 * 4 * layers * dim);
}

#[test]
fn bench_runs_a_shape_without_its_weights() {
    let (home, _) = home();
    fs::remove_file(home.path().join("model.safetensors")).unwrap();
    let [q4, q8] = ["q4", "q8"].map(|quant| {
        let args = ["bench", "--shape", "config.json", "--prompt", "9", "--generate", "0", "--json", "--quant", quant];
        let report: Value =
            serde_json::from_str(&stdout(&llamatty(home.path()).args(args).assert().success())).unwrap();
        assert!(report["prefill_tok_s"].as_f64().unwrap() > 0.0);
        report["decode_bytes"].as_u64().unwrap()
    });
    assert!(q4 < q8);
}

#[test]
#[ignore = "measuring the limits takes minutes in a debug build"]
fn the_bench_table_sets_speed_beside_the_limits_of_the_machine() {
    let (home, model) = home();
    let args = ["bench", "--model", ".", "--prompt", "4", "--generate", "4"];
    let table = stdout(&llamatty(home.path()).args(args).assert().success());
    for words in [
        "GMAC/s",
        "GB/s",
        "by 4s",
        &format!(" on {} (", device()),
        &format!("drawing from {} tokens", model.shape.vocabulary),
    ] {
        assert!(table.contains(words), "{table}");
    }
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn quantizing_a_real_model_costs_little() {
    let (home, text) = (tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/LICENSE-MIT"));
    // What llama.cpp's Q8_0 and Q4_0, the files nearest in size, diverge by from its F16 on this text.
    for (quant, most) in [("q8", 0.012), ("q4", 0.858)] {
        let args = ["score", text, "--json", "--model", outside::SMOLLM2, "--quant", quant];
        let report = stdout(&outside::llamatty_online(home.path()).args(args).assert().success());
        assert!(serde_json::from_str::<Value>(&report).unwrap()["kl"].as_f64().unwrap() < most, "{quant}: {report}");
    }
}

#[test]
fn what_cannot_be_measured_is_named() {
    let (home, _) = home();
    fs::write(home.path().join("ids.json"), "[1, 99999]").unwrap();
    for (args, named) in [
        ("score --ids ids.json", "token 99999"),
        ("score --ids config.json", "config.json is not a JSON array"),
        ("score missing.txt", "missing.txt"),
        ("score", "at least two tokens"),
        ("bench", "context of 512 tokens, but there are 16"),
    ] {
        let run = llamatty(home.path()).args(args.split(' ')).args(["--model", "."]).write_stdin("").assert().code(1);
        assert!(stderr(&run).contains(named), "{}", stderr(&run));
    }
}
