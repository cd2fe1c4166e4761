//! Loading models in each format, and the forward pass.

use std::fs;
use std::path::Path;

use llamatty::format::llama2c::{Checkpoint, Section};
use llamatty::model::{Engine, EngineOptions, LoadError, PassError, Quant, Row, Source};
use llamatty::task::{Cancel, Progress, Stage};
use safetensors::Dtype;
use tempfile::tempdir;

use crate::support::models::{Shape, TinyModel};
use crate::support::outside;
use crate::support::program::engine_options;
use crate::support::reference::{self, relative_error};
use crate::support::vocabularies::write_tokenizer_json;

/// Ten roundings of about 1% each, which random weights amplify. A fault in the packing gives an error near 1.
const Q8_ERROR: f64 = 0.08;
const TOKENS: [u32; 11] = [1, 77, 3, 200, 200, 15, 0, 91, 255, 42, 7];

fn options(quant: Quant, threads: usize) -> EngineOptions {
    EngineOptions { quant, threads: Some(threads), ..engine_options() }
}

fn try_load(path: &Path, options: &EngineOptions) -> Result<Box<dyn Engine>, String> {
    let source = Source::at(path, None).map_err(|error| error.to_string())?;
    source.load(options, &Cancel::default(), &mut |_| {}).map_err(|error| error.to_string())
}

fn load(path: &Path, quant: Quant) -> Box<dyn Engine> {
    try_load(path, &options(quant, 2)).unwrap()
}

fn logits(engine: &mut dyn Engine, tokens: &[u32]) -> Vec<f32> {
    assert_eq!(engine.rewind(0, 0), 0);
    engine.forward(&Row::run(0, 0, tokens, tokens.len()), &Cancel::default()).unwrap().to_vec()
}

/// A folder with a tokenizer, and a context short enough that calibration is quick.
fn write_folder(folder: &Path, seed: u64, change: impl FnOnce(Shape) -> Shape) -> TinyModel {
    let model = TinyModel::random(change(Shape { context: 64, ..Shape::tiny(write_tokenizer_json(folder)) }), seed);
    model.write_folder(folder, Dtype::BF16, 1);
    model
}

#[test]
fn folders_give_the_reference_logits() {
    for (dtype, shards, tied, name) in
        [(Dtype::F32, 1, true, "f32"), (Dtype::F16, 3, false, "f16"), (Dtype::BF16, 2, true, "bf16")]
    {
        let folder = tempdir().unwrap();
        let model = TinyModel::random(Shape { tied, dim: 36, heads: 6, hidden: 51, ..Shape::tiny(259) }, 1);
        model.write_folder(folder.path(), dtype, shards);
        let mut engine = load(folder.path(), Quant::Stored);
        assert_eq!(engine.info().weights, name);
        assert!(relative_error(&logits(&mut *engine, &TOKENS), &reference::logits(&model, &TOKENS, false)) < 1e-5);
    }
}

#[test]
fn q8_is_the_default_and_stays_close() {
    for tied in [true, false] {
        let folder = tempdir().unwrap();
        let model = write_folder(folder.path(), 2, |shape| Shape { tied, hidden: 150, ..shape });
        let mut engine = load(folder.path(), Quant::Auto);
        assert_eq!(engine.info().weights, "q8");
        let error = relative_error(&logits(&mut *engine, &TOKENS), &reference::logits(&model, &TOKENS, false));
        assert!(error < Q8_ERROR, "{error}");
    }
}

/// Multiplies the logits, and so the divergence that any rounding causes by its square.
fn sharpen(folder: &Path, factor: f32) -> TinyModel {
    let mut model = write_folder(folder, 12, |shape| shape);
    model.tensors.get_mut("model.norm").unwrap().1.iter_mut().for_each(|gain| *gain *= factor);
    model.write_folder(folder, Dtype::BF16, 1);
    model
}

#[test]
fn a_model_that_quantizes_badly_gets_more_bits() {
    let folder = tempdir().unwrap();
    let mut seen = Vec::new();
    for doublings in [-2, 0, 1, 2, 3, 4, 10] {
        let model = sharpen(folder.path(), 2_f32.powi(doublings));
        let mut engine = load(folder.path(), Quant::Q4);
        let error = relative_error(&logits(&mut *engine, &TOKENS), &reference::logits(&model, &TOKENS, false));
        seen.push(["q4", "q4+q8", "q8", "bf16"].iter().position(|name| *name == engine.info().weights).unwrap());
        assert!(error < [0.3, 0.3, Q8_ERROR, 1e-5][seen[seen.len() - 1]], "{seen:?}: {error}");
    }
    assert!(seen.is_sorted() && seen[0] == 0 && seen.contains(&2), "{seen:?}");
    assert_eq!(load(folder.path(), Quant::Q8).info().weights, "bf16");
}

#[test]
fn quantizing_shows_progress_and_can_be_stopped() {
    let (folder, cache) = (tempdir().unwrap(), tempdir().unwrap());
    sharpen(folder.path(), 0.25);
    let source = Source::at(folder.path(), None).unwrap();
    let options = EngineOptions { cache_dir: Some(cache.path().into()), ..options(Quant::Q4, 2) };
    let cancel = Cancel::default();
    let stopped = source.load(&options, &cancel, &mut |progress| _ = (progress.done > 50).then(|| cancel.cancel()));
    assert!(matches!(stopped, Err(LoadError::Cancelled(_))) && source.packed_files(cache.path()).is_empty());

    let mut done = Vec::new();
    let mut note =
        |Progress { stage, done: now, total }| done.extend((stage == Stage::Loading).then_some((now, total)));
    source.load(&options, &Cancel::default(), &mut note).unwrap();
    assert!(done.is_sorted() && done.len() > 10 && done.last() == Some(&(100, 100)), "{done:?}");
}

#[test]
fn checkpoints_of_every_version_give_the_reference_logits() {
    // With groups of 32, a width of 44 makes them straddle rows, and one of 96 does not.
    for (version, tied, hidden) in
        [(0, true, 44), (0, false, 44), (1, true, 44), (1, false, 44), (2, true, 44), (2, false, 96)]
    {
        let folder = tempdir().unwrap();
        let (mut model, path) =
            (TinyModel::random(Shape { tied, hidden, ..Shape::tiny(300) }, 3), folder.path().join("model.bin"));
        model.write_checkpoint(&path, version);
        let error =
            relative_error(&logits(&mut *load(&path, Quant::Auto), &TOKENS), &reference::logits(&model, &TOKENS, true));
        assert!(error < if version == 2 { 0.03 } else { 1e-5 }, "version {version}: {error}");
    }
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn the_int8_export_gives_the_logits_of_its_own_weights() {
    use Section::*;
    let path = outside::path("llama2c/stories260K-v2.bin");
    let checkpoint = Checkpoint::open(&path).unwrap();
    let shape =
        Shape { dim: 64, hidden: 172, layers: 5, heads: 8, kv_heads: 4, vocabulary: 512, context: 512, tied: true };
    let mut model = TinyModel::random(shape, 0);
    let sections = [
        ("embed", Embedding),
        ("model.norm", FinalNorm),
        ("input_", AttentionNorm),
        ("post_", FeedForwardNorm),
        ("q_proj", Query),
        ("k_proj", Key),
        ("v_proj", Value),
        ("o_proj", AttentionOutput),
        ("gate_", Gate),
        ("up_", Up),
        ("down_", Down),
    ];
    for (name, (_, values)) in &mut model.tensors {
        let (_, section) = sections.iter().find(|(part, _)| name.contains(part)).unwrap();
        let layer = name.split('.').find_map(|part| part.parse().ok()).unwrap_or(0);
        *values = checkpoint.tensor(*section, layer).unwrap().to_vec();
    }
    let found = logits(&mut *load(&path, Quant::Auto), &TOKENS);
    let error = relative_error(&found, &reference::logits(&model, &TOKENS, true));
    assert!(error < 0.015, "{error}");

    // The f32 file, which is read by other code, shows that the weights were decoded rightly.
    let original = logits(&mut *load(&outside::path("llama2c/stories260K.bin"), Quant::Auto), &TOKENS);
    assert!(relative_error(&original, &reference::logits(&model, &TOKENS, true)) < 0.02);
}

#[test]
fn logits_are_the_same_bits_for_any_batches_threads_and_neighbours() {
    let folder = tempdir().unwrap();
    write_folder(folder.path(), 4, |shape| Shape { context: 300, dim: 24, heads: 6, ..shape });
    let mut random = fastrand::Rng::with_seed(5);
    let tokens: Vec<u32> = (0..280).map(|_| random.u32(..256)).collect();
    for quant in [Quant::Stored, Quant::Q8, Quant::Q4] {
        let mut whole = try_load(folder.path(), &options(quant, 1)).unwrap();
        let (expected, vocabulary) = (logits(&mut *whole, &tokens), whole.info().vocabulary);
        for (threads, longest) in [(2, 2), (3, 11), (7, 200)] {
            let mut engine = try_load(folder.path(), &options(quant, threads)).unwrap();
            let mut done = 0;
            while done < tokens.len() {
                // Another sequence shares the pass, and ours runs on into tokens that are then taken back.
                let count = random.usize(1..=longest).min(tokens.len() - done);
                let (wanted, extra) = (random.usize(..=count), random.usize(..3));
                let fed = [&tokens[done..][..count], &TOKENS[..extra]].concat();
                let rows = [Row::run(1, 0, &TOKENS[..extra], 0), Row::run(0, done, &fed, wanted + extra)].concat();
                assert_eq!([engine.rewind(1, 0), engine.rewind(0, done)], [0, done]);
                let found = &engine.forward(&rows, &Cancel::default()).unwrap()[..wanted * vocabulary];
                done += count;
                assert!(found == &expected[(done - wanted) * vocabulary..done * vocabulary], "{quant:?} at {done}");
            }
        }
    }
}

#[test]
fn bad_rows_and_a_stop_are_errors_that_leave_the_engine_usable() {
    let folder = tempdir().unwrap();
    write_folder(folder.path(), 6, |shape| shape);
    let mut engine = load(folder.path(), Quant::Stored);
    let (expected, go, stop) = (logits(&mut *engine, &TOKENS), Cancel::default(), Cancel::default());
    stop.cancel();
    let earlier = engine.forward(&Row::run(0, 3, &[1], 1), &go);
    assert!(matches!(earlier, Err(PassError::Position { position: 3, length: 11 })));
    assert_eq!([99, 0].map(|position| engine.rewind(0, position)), [11, 0]);
    assert!(matches!(engine.forward(&Row::run(0, 0, &[9999], 1), &go), Err(PassError::UnknownToken { .. })));
    assert!(matches!(engine.forward(&Row::run(0, 0, &[1; 65], 1), &go), Err(PassError::ContextFull { .. })));
    assert!(matches!(engine.forward(&Row::run(0, 0, &[1; 5], 1), &stop), Err(PassError::Cancelled(_))));
    assert!(matches!(
        engine.forward(&Row::run(0, 1, &[1], 1), &go),
        Err(PassError::Position { position: 1, length: 0 })
    ));
    engine.release(0);
    assert_eq!(logits(&mut *engine, &TOKENS), expected);
}

#[test]
fn packed_weights_are_reused_until_they_are_damaged_or_stale() {
    let (folder, cache) = (tempdir().unwrap(), tempdir().unwrap());
    write_folder(folder.path(), 7, |shape| shape);
    let source = Source::at(folder.path(), None).unwrap();
    let options = EngineOptions { cache_dir: Some(cache.path().into()), ..options(Quant::Q8, 2) };
    let start = || {
        let mut quantized = false;
        let mut engine =
            source.load(&options, &Cancel::default(), &mut |step| quantized |= step.stage == Stage::Loading).unwrap();
        (quantized, logits(&mut *engine, &TOKENS))
    };
    let (_, first) = start();
    assert_eq!(start(), (false, first.clone()));

    let [file] = &source.packed_files(cache.path())[..] else { panic!("there is not one packed file") };
    let sound = fs::read(file).unwrap();
    let flipped = |at: usize| [&sound[..at], &[sound[at] ^ 1], &sound[at + 1..]].concat();
    for damaged in [flipped(20), flipped(sound.len() / 2), sound[..sound.len() - 1].to_vec(), Vec::new()] {
        fs::write(file, damaged).unwrap();
        assert_eq!(start(), (true, first.clone()));
    }

    let retrained = write_folder(folder.path(), 8, |shape| shape);
    let (quantized, found) = start();
    assert!(quantized && relative_error(&found, &reference::logits(&retrained, &TOKENS, false)) < Q8_ERROR);
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_time() {
    let folder = tempdir().unwrap();
    write_folder(folder.path(), 9, |shape| shape);
    let options = EngineOptions { cache_dir: Some(folder.path().join("config.json/packed")), ..options(Quant::Q8, 1) };
    assert_eq!(try_load(folder.path(), &options).unwrap().info().weights, "q8");
}

#[test]
fn rewriting_an_open_checkpoint_changes_nothing() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.bin");
    TinyModel::random(Shape::tiny(300), 10).write_checkpoint(&path, 0);
    let mut engine = load(&path, Quant::Auto);
    let before = logits(&mut *engine, &TOKENS);
    fs::write(&path, b"").unwrap();
    assert_eq!(logits(&mut *engine, &TOKENS), before);
}

#[test]
fn damaged_folders_get_an_error_that_names_the_file_and_the_cause() {
    type Damage = fn(Vec<u8>) -> Vec<u8>;
    let widen: Damage =
        |json| String::from_utf8(json).unwrap().replace("\"intermediate_size\":44", "\"intermediate_size\":45").into();
    let cases: [(&str, Damage, [&str; 2]); 5] = [
        ("model.safetensors", |bytes| bytes[..bytes.len() - 1].to_vec(), ["model.safetensors", "download it again"]),
        ("model.safetensors", |bytes| [&[0xff; 8], &bytes[8..]].concat(), ["model.safetensors", "not a safetensors"]),
        ("model.safetensors", |_| b"version https://git-lfs.github.com/spec/v1".to_vec(), ["model.safetensors", "LFS"]),
        ("config.json", |_| b"{".to_vec(), ["config.json", "not valid JSON"]),
        ("config.json", widen, ["gate_proj", "[45, 32]"]),
    ];
    for (name, damage, words) in cases {
        let folder = tempdir().unwrap();
        write_folder(folder.path(), 11, |shape| shape);
        let path = folder.path().join(name);
        fs::write(&path, damage(fs::read(&path).unwrap())).unwrap();
        let error = try_load(folder.path(), &options(Quant::Auto, 1)).err().unwrap();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
}
