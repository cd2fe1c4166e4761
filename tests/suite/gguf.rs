//! The GGUF container, and what is made of a header alone.

use std::fs;
use std::path::Path;

use llamatty::format::gguf::{Gguf, Header, HeaderError, Value, part_names};
use llamatty::model::{EngineOptions, Quant, Row, Source, Spec};
use llamatty::task::Cancel;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tempfile::tempdir;

/// Written by llama.cpp's converter.
fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/families").join(name)).unwrap()
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// A value's kind and bytes, as the specification has them.
fn encode(value: &serde_json::Value) -> (u32, Vec<u8>) {
    match value {
        serde_json::Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        serde_json::Value::String(string) => (8, text(string)),
        serde_json::Value::Array(values) => {
            let (kinds, elements): (Vec<_>, Vec<_>) = values.iter().map(encode).unzip();
            (9, [&kinds[0].to_le_bytes()[..], &(values.len() as u64).to_le_bytes(), &elements.concat()].concat())
        }
        _ if value.is_u64() => (10, value.as_u64().unwrap().to_le_bytes().into()),
        _ => (12, value.as_f64().unwrap().to_le_bytes().into()),
    }
}

/// The header of a small model, with `settings` added. Keys outside `general` get the architecture before them.
fn header(architecture: &str, settings: serde_json::Value, tensors: &[(&str, u32)]) -> Header {
    let mut keys = json!({
        "general.architecture": architecture, "embedding_length": 64, "feed_forward_length": 96, "block_count": 2,
        "attention.head_count": 4, "context_length": 4096,
    });
    let keys = keys.as_object_mut().unwrap();
    keys.extend(settings.as_object().unwrap().clone());
    let counts = [tensors.len() + 1, keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut bytes = [b"GGUF\x03\0\0\0", &counts[..]].concat();
    for (key, value) in keys {
        let key = if key.starts_with("general.") { key.clone() } else { format!("{architecture}.{key}") };
        let (kind, value) = encode(value);
        bytes.extend([text(&key), kind.to_le_bytes().into(), value].concat());
    }
    for (name, kind) in [("token_embd.weight", 0)].iter().chain(tensors) {
        let shape = [64_u64, 100].map(u64::to_le_bytes).concat();
        bytes.extend([&text(name)[..], &2_u32.to_le_bytes(), &shape, &kind.to_le_bytes(), &[0; 8]].concat());
    }
    Header::parse(&bytes).unwrap()
}

/// Loads a file with these bytes, and runs a token through it.
fn run(bytes: &[u8]) -> Result<Vec<f32>, String> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("tiny.gguf");
    fs::write(&path, bytes).unwrap();
    let options = EngineOptions { threads: Some(1), ..Default::default() };
    let loaded = Source::at(&path, None).unwrap().load(&options, &Cancel::default(), &mut |_| {});
    let mut engine = loaded.map_err(|error| error.to_string())?;
    Ok(engine.forward(&Row::run(0, 0, &[0], 1), &Cancel::default()).unwrap().to_vec())
}

/// `file` with `bytes` written so far past the end of the first `mark`.
fn patched(file: &[u8], mark: &str, past: usize, bytes: &[u8]) -> Vec<u8> {
    let at = file.windows(mark.len()).position(|window| window == mark.as_bytes()).unwrap() + mark.len() + past;
    [&file[..at], bytes, &file[at + bytes.len()..]].concat()
}

#[test]
fn versions_2_and_3_are_read_and_others_are_named() {
    let file = fixture("qwen3/model.gguf");
    let version = |bytes: [u8; 4]| run(&patched(&file, "GGUF", 0, &bytes));
    assert_eq!(version([2, 0, 0, 0]).unwrap(), run(&file).unwrap());
    for (bytes, named) in [([1, 0, 0, 0], "version 1"), ([4, 0, 0, 0], "version 4"), ([0, 0, 0, 3], "big-endian")] {
        assert!(version(bytes).unwrap_err().contains(named));
    }
    assert!(run(b"<html>").unwrap_err().contains("not a GGUF file"));
    assert!(run(b"version https://git-lfs.github.com/spec/v1").unwrap_err().contains("LFS"));
}

#[test]
fn values_of_each_kind_are_read() {
    let header = header("x", json!({"a": -1.5, "b": true, "c": [["é"], ["y", "z"]], "d": u64::MAX}), &[]);
    assert_eq!((header.get("x.a").float(), header.get("x.b").flag()), (Some(-1.5), Some(true)));
    let texts: Vec<_> =
        header.get("x.c").array().unwrap().flat_map(|row| row.array().unwrap()).map(Value::text).collect();
    assert_eq!(texts, ["é", "y", "z"].map(Some));
    assert_eq!((header.get("x.d").integer::<u64>(), header.get("x.d").integer::<u32>()), (Some(u64::MAX), None));
    assert_eq!((header.get("x.e"), &header.tensors["token_embd.weight"].shape[..]), (Value::Absent, &[100, 64][..]));
}

#[test]
fn a_file_cut_anywhere_asks_for_another_download() {
    let file = fixture("qwen3/model.gguf");
    let data = Header::parse(&file).unwrap().tensors.values().map(|tensor| tensor.offset).min().unwrap();
    // The header ends somewhere in the 32 bytes before the data.
    for length in (0..data - 32).step_by(7) {
        assert_eq!(Header::parse(&file[..length]).unwrap_err(), HeaderError::Short);
    }
    assert!(Spec::from_gguf(&Header::parse(&file[..data]).unwrap()).is_ok());
    for length in [5, data / 2, data, file.len() / 2, file.len() - 1] {
        let error = run(&file[..length]).unwrap_err();
        assert!(error.contains("tiny.gguf") && error.contains("download it again"), "{error}");
    }
}

#[test]
fn sizes_that_lie_are_refused() {
    let (file, huge) = (fixture("qwen3/model.gguf"), (1_u64 << 60).to_le_bytes());
    for (mark, past, bytes, named) in [
        ("GGUF", 4, &huge[..], "claims"),
        ("GGUF", 12, &huge, "claims"),
        ("GGUF", 20, &huge, "middle of its header"),
        ("tokenizer.ggml.scores", 8, &huge, "middle of its header"),
        ("qwen3.block_count", 0, &[99], "unknown kind 99"),
        ("qwen3.block_count", 4, &[0xff; 4], "number of layers"),
        ("qwen3.block_count", 4, &[3], "no tensor blk.2."),
        ("qwen3.block_count", 4, &[1], "the tensor \"blk.1."),
        ("qwen3.feed_forward_length", 4, &[0, 0, 8], "shape"),
        ("token_embd.weight", 0, &[9], "9 dimensions"),
        ("token_embd.weight", 12, &huge, "vocabulary"),
        ("token_embd.weight", 12, &[0, 0, 8], "past its end"),
        ("token_embd.weight", 20, &[12], "whole blocks"),
        ("token_embd.weight", 24, &huge, "past its end"),
        ("token_embd.weight", 24, &[1], "not aligned"),
        ("blk.1.attn_q.weight", 24, &[0; 8], "overlapping"),
    ] {
        let error = run(&patched(&file, mark, past, bytes)).unwrap_err();
        assert!(error.contains("tiny.gguf") && error.contains(named), "{mark} + {past}: {error}");
    }
}

#[test]
fn a_split_model_is_whole_from_any_part_and_names_one_that_is_missing() {
    let (folder, names) = (tempdir().unwrap(), part_names("model-00002-of-00003.gguf"));
    assert_eq!(names, [1, 2, 3].map(|part| format!("model-0000{part}-of-00003.gguf")));
    assert_eq!(part_names("model-00004-of-00003.gguf"), ["model-00004-of-00003.gguf"]);
    let paths: Vec<_> = names.iter().map(|name| folder.path().join(name)).collect();
    names.iter().zip(&paths).for_each(|(name, path)| fs::write(path, fixture(&format!("llama3/{name}"))).unwrap());

    // The first part has no tensors, so only the others show that the output layer is not the embedding table.
    let first = Header::parse(&fs::read(&paths[0]).unwrap()).unwrap();
    assert!(first.tensors.is_empty() && Spec::from_gguf(&first).unwrap().vocabulary == 259);
    assert!(paths.iter().all(|path| !Source::Gguf(path.clone()).spec().unwrap().tied));

    fs::copy(&paths[1], &paths[2]).unwrap();
    assert!(Gguf::open(&paths[0]).err().unwrap().to_string().contains("00003.gguf: is not part 3"));
    fs::write(&paths[2], fixture(&format!("llama3/{}", names[2]))).unwrap();

    let renamed = folder.path().join("model.gguf");
    fs::rename(&paths[1], &renamed).unwrap();
    let error = |path| Gguf::open(path).err().unwrap().to_string();
    assert!(error(&paths[0]).contains(&names[1]) && error(&renamed).contains("-00001-of-00003.gguf"));
}

#[test]
fn what_would_run_wrongly_is_refused_by_name_from_the_header() {
    for (architecture, settings, tensors, named) in [
        ("qwen3moe", json!({}), &[][..], "qwen3moe"),
        ("gemma2", json!({}), &[], "gemma2"),
        ("clip", json!({}), &[], "mmproj"),
        ("llama", json!({"general.type": "adapter"}), &[], "LoRA"),
        ("llama", json!({"expert_count": 8}), &[], "expert_count"),
        ("qwen3", json!({"pooling_type": 3}), &[], "pooling_type"),
        ("llama", json!({"attention.causal": false}), &[], "causal"),
        ("gemma3", json!({"final_logit_softcapping": 30.0}), &[], "softcapping"),
        ("llama", json!({"rope.scaling.type": "dynamic"}), &[], "dynamic"),
        ("llama", json!({"rope.dimension_count": 18}), &[], "rotates 18"),
        ("llama", json!({"rope.freq_base": -1.0}), &[], "rope base"),
        ("llama", json!({"attention.head_count_kv": [4, 2]}), &[], "head_count_kv"),
        ("llama", json!({"attention.value_length": 8}), &[], "values of size 8"),
        ("llama", json!({}), &[("blk.0.attn_output.bias", 0)], "blk.0.attn_output.bias"),
        ("qwen2", json!({}), &[("blk.1.attn_q_norm.weight", 0)], "attn_q_norm"),
        ("llama", json!({}), &[("blk.0.ffn_up.weight", 16)], "IQ2_XXS"),
    ] {
        let error = Spec::from_gguf(&header(architecture, settings, tensors)).unwrap_err();
        assert!(error.contains(named), "{error}");
    }
    assert!(Spec::from_gguf(&header("llama", json!({"expert_count": 0, "attention.causal": true}), &[])).is_ok());
}

#[test]
fn gemma_gets_what_its_files_leave_out() {
    let spec = |settings, tensors| Spec::from_gguf(&header("gemma3", settings, tensors)).unwrap();
    // The published `query_pre_attn_scalar` of the 27B model is 168.
    let largest = json!({
        "block_count": 62, "embedding_length": 5376, "attention.head_count": 32, "attention.key_length": 128,
    });
    assert_eq!(spec(largest, &[]).attention_layers().next().unwrap().scale, 168_f32.sqrt().recip());

    // As Ollama writes the 4B and the 1B model, and as llama.cpp does.
    let with_vision = spec(json!({"vision.block_count": 27}), &[("v.post_layernorm.weight", 0)]);
    assert_eq!(with_vision, spec(json!({"rope.freq_base": 1e6, "rope.scaling.factor": 8.0}), &[]));
    let capped = json!({
        "block_count": 26, "rope.global.freq_base": 5e5, "rope.local.freq_base": 1e3, "final_logit_softcapping": 30.0,
    });
    assert_eq!(
        spec(capped, &[]),
        spec(json!({"block_count": 26, "rope.freq_base": 5e5, "rope.freq_base_swa": 1e3}), &[])
    );
}

#[test]
fn the_memory_needed_covers_the_weights_and_a_conversation() {
    let source = Source::Gguf(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/families/qwen3/model.gguf"));
    let needed = |context| source.memory_needed(&EngineOptions { quant: Quant::Stored, context, ..Default::default() });
    let (least, most) = (needed(Some(1)).unwrap(), needed(None).unwrap());
    assert!((1.0..1.05).contains(&(least as f64 / (2 * source.spec().unwrap().parameters()) as f64)));
    // Two layers of two heads of size 20, for keys and for values, in two bytes.
    assert!(most - least >= 1023 * 2 * 2 * 20 * 2 * 2);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_header_runs_or_gets_an_error_that_names_the_file(
        case in prop::sample::select(vec!["qwen2-yarn", "phi4-mini", "gemma3-text"]),
        changes in prop::collection::vec((any::<bool>(), 0..1000_usize, any::<u8>()), 1..4),
    ) {
        let mut file = fixture(&format!("{case}/model.gguf"));
        let data = Header::parse(&file).unwrap().tensors.values().map(|tensor| tensor.offset).min().unwrap();
        // The settings come first and the tensors last. Between them is the vocabulary.
        for (in_tensors, place, byte) in changes {
            file[if in_tensors { data - 1 - place } else { place }] = byte;
        }
        match run(&file) {
            Ok(logits) => prop_assert!((1..=259).contains(&logits.len())),
            Err(error) => prop_assert!(error.contains("tiny.gguf"), "{error}"),
        }
    }
}
