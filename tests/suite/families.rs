//! Each family and rope scaling, against the logits that transformers and llama.cpp give.

use std::fs;
use std::path::{Path, PathBuf};

use half::bf16;
use llamatty::model::{Engine, EngineOptions, Part, Quant, Row, Source, Spec};
use llamatty::task::{Cancel, Stage};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::{TempDir, tempdir};

use crate::support::program::engine_options;
use crate::support::reference::relative_error;
use crate::support::vocabularies::write_tokenizer_json;

/// As in `families.py`.
const STRIDE: usize = 47;
const PRECISE: f64 = 2e-5;
const CONTEXT: usize = 512;

/// One folder that `tests/fixtures/families.py` made.
struct Case(PathBuf);

impl Case {
    fn named(name: &str) -> Self {
        Self(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/families").join(name))
    }

    fn stored<T: bytemuck::Pod>(&self, name: &str) -> Vec<T> {
        let file = fs::read(self.0.join("expected.safetensors")).unwrap();
        bytemuck::pod_collect_to_vec(SafeTensors::deserialize(&file).unwrap().tensor(name).unwrap().data())
    }

    /// The last part, if it is split.
    fn gguf(&self) -> PathBuf {
        let files = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension().unwrap() == "gguf").max().unwrap()
    }

    /// A copy that has a tokenizer, and this file for its `config.json`.
    fn folder(&self, config: &str) -> TempDir {
        let folder = tempdir().unwrap();
        fs::copy(self.0.join(config), folder.path().join("config.json")).unwrap();
        fs::copy(self.0.join("model.safetensors"), folder.path().join("model.safetensors")).unwrap();
        write_tokenizer_json(folder.path());
        folder
    }

    fn all_logits(&self, engine: &mut dyn Engine) -> Vec<f32> {
        let tokens = self.stored::<u32>("tokens");
        engine.forward(&Row::run(0, 0, &tokens, tokens.len()), &Cancel::default()).unwrap().to_vec()
    }

    /// How far the engine is from what `peer` gave with the same context.
    fn error(&self, engine: &mut dyn Engine, peer: &str) -> f64 {
        let (mut tokens, context) = (self.stored::<u32>("tokens"), engine.info().context);
        tokens.truncate(context);
        let mut rows = Row::run(0, 0, &tokens, 0);
        rows.iter_mut().rev().step_by(STRIDE).for_each(|row| row.needs_logits = true);
        let expected = widened(self.stored(&format!("{peer} {context}")));
        relative_error(engine.forward(&rows, &Cancel::default()).unwrap(), &[expected])
    }
}

fn widened(values: Vec<f32>) -> Vec<f64> {
    values.into_iter().map(f64::from).collect()
}

fn options(quant: Quant, context: usize) -> EngineOptions {
    EngineOptions { quant, context: Some(context), threads: Some(1), ..engine_options() }
}

fn load(path: &Path, options: &EngineOptions) -> Box<dyn Engine> {
    Source::at(path, None).unwrap().load(options, &Cancel::default(), &mut |_| {}).unwrap()
}

fn gives_the_logits_of_others(name: &str, context: usize) {
    let (case, options) = (Case::named(name), options(Quant::Stored, context));
    let spellings = ["config.json", "config-new.json"].map(|config| Spec::read(&case.0.join(config)).unwrap());
    assert_eq!(spellings[0], spellings[1]);
    let error = case.error(&mut *load(&case.0, &options), "transformers");
    assert!(error < PRECISE, "safetensors: {error}");

    // llama.cpp passes over the YaRN options in its own files, and takes GELU from a table of f16.
    let peer = if name.ends_with("yarn-options") { "transformers" } else { "llama.cpp" };
    let mut engine = load(&case.gguf(), &options);
    let error = case.error(&mut *engine, peer);
    assert!(error < if name.starts_with("gemma") { 2e-3 } else { PRECISE }, "GGUF: {error}");
    assert_eq!(engine.info().weights, "BF16");
}

/// Copies a file of bf16 weights, with as much noise in the layers' matrices as the best sixteen levels would cause.
fn add_rounding_noise(from: &Path, to: &Path, seed: u64) {
    /// The share of a bell curve's variance that is lost, from Max, "Quantizing for minimum distortion" (1960).
    const DISTORTION: f32 = 0.0095;
    let file = fs::read(from).unwrap();
    let mut tensors = SafeTensors::deserialize(&file).unwrap().tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rounded = Vec::new();
    for (name, view) in tensors {
        assert_eq!(view.dtype(), Dtype::BF16);
        let stored: Vec<bf16> = bytemuck::pod_collect_to_vec(view.data());
        let mut values: Vec<_> = stored.into_iter().map(f32::from).collect();
        if name.contains("layers.") && view.shape().len() == 2 {
            let variance = values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32;
            let width = (12.0 * DISTORTION * variance).sqrt();
            for value in &mut values {
                *value += width * (random.f32() - 0.5);
            }
        }
        rounded.push((name, view.shape().to_vec(), values));
    }
    let views = rounded.iter().map(|(name, shape, values)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    fs::write(to, safetensors::serialize(views, None).unwrap()).unwrap();
}

/// Rounding also takes the cache to 16 bits, and runs the model on another back end first.
fn quantizes_and_keeps_its_bits(name: &str) {
    let case = Case::named(name);
    let folder = case.folder("config-new.json");
    let mut engine = load(folder.path(), &options(Quant::Q8, CONTEXT));
    let error = case.error(&mut *engine, "transformers");
    assert!(error < 0.08 && engine.info().weights == "q8", "{}: {error}", engine.info().weights);

    // Random weights amplify any rounding, so four bits are held against what ideal rounding does to the same model.
    let logits = |path: &Path| case.all_logits(&mut *load(path, &options(Quant::Stored, CONTEXT)));
    let exact = [widened(logits(&case.0))];
    let ideal_errors = [1, 2, 3].map(|seed| {
        add_rounding_noise(&case.0.join("model.safetensors"), &folder.path().join("model.safetensors"), seed);
        relative_error(&logits(folder.path()), &exact)
    });
    let ideal = ideal_errors.iter().sum::<f64>() / 3.0;
    // GGUF leaves out the windows of some families, so its model may differ from the one that was measured.
    let original = case.folder("config-new.json");
    for (path, allowed) in [(original.path(), ideal), (&case.gguf(), 1.25 * ideal)] {
        let mut engine = load(path, &options(Quant::Q4, CONTEXT));
        let error = relative_error(&case.all_logits(&mut *engine), &[widened(logits(path))]);
        assert_eq!(engine.info().weights, "q4");
        assert!(error < allowed, "{path:?}: {error}, where ideal rounding gives {ideal}");
    }

    let (tokens, go) = (case.stored::<u32>("tokens"), Cancel::default());
    let mut whole = load(&case.0, &options(Quant::Stored, CONTEXT));
    let expected = whole.forward(&Row::run(0, 0, &tokens, tokens.len() - 192), &go).unwrap().to_vec();
    let mut pieced = load(&case.0, &EngineOptions { threads: Some(3), ..options(Quant::Stored, CONTEXT) });
    whole.release(0);
    whole.forward(&Row::run(0, 0, &tokens[..200], 0), &go).unwrap();
    for part in Part::ALL {
        assert!((0..3).all(|block| pieced.restore(1, block, part, &whole.save(0, block, part).unwrap())));
    }
    let mut found = Vec::new();
    for ends in [192, 193, 250, 259, 274, 275, 277, tokens.len()].windows(2) {
        let fed = &tokens[ends[0]..ends[1]];
        let rows = [Row::run(0, 0, &tokens[..2], 0), Row::run(1, ends[0], fed, fed.len())].concat();
        pieced.release(0);
        found.extend_from_slice(pieced.forward(&rows, &go).unwrap());
    }
    assert!(found == expected);

    let mut random = Spec::read(&case.0.join("config.json")).unwrap().load_random(&options(Quant::Q4, 8)).unwrap();
    assert!(random.forward(&Row::run(0, 0, &tokens[..8], 1), &go).unwrap().iter().all(|logit| logit.is_finite()));
}

macro_rules! cases {
    ($check:expr; $($name:ident)*) => {$(
        #[test]
        fn $name() {
            $check(&stringify!($name).replace('_', "-"));
        }
    )*};
}

mod logits {
    cases!(|name| super::gives_the_logits_of_others(name, super::CONTEXT);
        llama2 llama2_linear llama3 mistral qwen2 qwen2_window qwen2_yarn qwen3 qwen3_yarn_options smollm3 phi3
        phi4_mini gemma3_text gemma3);
}

mod quantized_and_in_pieces {
    cases!(super::quantizes_and_keeps_its_bits; llama3 mistral qwen2_window qwen3 smollm3 phi4_mini gemma3_text);
}

#[test]
fn longrope_follows_the_context_and_so_do_the_caches() {
    gives_the_logits_of_others("phi4-mini", 256);

    let (folder, cache) = (Case::named("phi4-mini").folder("config.json"), tempdir().unwrap());
    let source = Source::at(folder.path(), None).unwrap();
    let [short, shorter, long] = [256, 100, 257].map(|context| {
        let options = EngineOptions { cache_dir: Some(cache.path().into()), ..options(Quant::Q8, context) };
        let mut quantized = false;
        let engine =
            source.load(&options, &Cancel::default(), &mut |step| quantized |= step.stage == Stage::Loading).unwrap();
        (quantized, engine.fingerprint().unwrap().to_owned())
    });
    assert_eq!([short.0, shorter.0, long.0], [true, false, true]);
    assert!(short.1 == shorter.1 && short.1 != long.1);
}

#[test]
fn gemma_is_found_under_its_newer_prefix_too() {
    let case = Case::named("gemma3");
    let folder = case.folder("config.json");
    let path = folder.path().join("model.safetensors");
    let file = fs::read(&path).unwrap();
    let tensors = SafeTensors::deserialize(&file).unwrap().tensors();
    assert!(tensors.iter().any(|(name, _)| name == "language_model.model.norm.weight"));
    let renamed = |(name, view): (String, _)| (name.replace("language_model.model.", "model.language_model."), view);
    fs::write(&path, safetensors::serialize(tensors.into_iter().map(renamed), None).unwrap()).unwrap();
    assert!(case.error(&mut *load(folder.path(), &options(Quant::Stored, CONTEXT)), "transformers") < PRECISE);
}
