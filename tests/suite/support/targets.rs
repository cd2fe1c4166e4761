//! Each of our parsers with all that uses its result, for the seeded mutations and for the fuzzer.

use std::fs;
use std::path::{Path, PathBuf};

use llamatty::chat::Id;
use llamatty::chat::transcript::{FORMATS, import};
use llamatty::compute::exact::Exact;
use llamatty::compute::packed::{Layout, Packed};
use llamatty::format::gguf::Header;
use llamatty::generate::DiskCache;
use llamatty::generate::Generator;
use llamatty::model::{CACHE_BLOCK, ChatTokenizer, Engine, EngineOptions, Part, Quant, Row, Source, Spec};
use llamatty::task::Cancel;
use llamatty::text::{Message, Role, Tokenizer};
use serde_json::{Value, json};

use super::gguf_reciter::GgufReciter;
use super::gguf_vocabularies;
use super::models::{Shape, TinyModel};
use super::vocabularies::write_llama2c_vocabulary;

const SHAPE: Shape =
    Shape { dim: 8, hidden: 8, layers: 1, heads: 2, kv_heads: 1, vocabulary: 32, context: 8, tied: true };
const TEXT: &str = " the cat's  1234\n\né漢😀 </s><|im_end|><think>";

/// Takes any bytes without a panic, and says whether the parser accepted them.
pub type Check = Box<dyn FnMut(&[u8]) -> bool>;

pub struct Target {
    /// Inputs that are accepted.
    pub seeds: Vec<Vec<u8>>,
    pub check: Check,
}

impl Target {
    /// It keeps its files in `folder`.
    pub fn named(name: &str, folder: &Path) -> Self {
        let folder = folder.to_owned();
        match name {
            "checkpoint" => checkpoint(folder),
            "vocabulary" => vocabulary(folder),
            "gguf" => gguf(folder),
            "packed" => packed(folder),
            "conversation" => conversation(folder),
            "transcript" => transcript(),
            _ => panic!("no target is named {name:?}"),
        }
    }
}

fn load(path: &Path, quant: Quant, cache_dir: Option<PathBuf>) -> Option<Box<dyn Engine>> {
    let options = EngineOptions { quant, threads: Some(1), cache_dir, ..Default::default() };
    let source = Source::at(path, None).ok()?;
    source.memory_needed(&options).ok()?;
    source.load(&options, &Cancel::default(), &mut |_| {}).ok()
}

fn run(mut engine: Box<dyn Engine>) {
    let (vocabulary, context) = (engine.info().vocabulary, engine.info().context);
    let tokens = &[vocabulary as u32 - 1, 0, 0][..context.min(3)];
    assert_eq!(engine.forward(&Row::run(0, 0, tokens, 1), &Cancel::default()).unwrap().len(), vocabulary);
}

fn speak(chat_tokenizer: &ChatTokenizer) {
    let messages = [Message::new(Role::System, "a"), Message::new(Role::User, TEXT)];
    let Ok(prompt) = chat_tokenizer.prompt(&messages, chat_tokenizer.thinks()) else { return };
    let mut decoder = chat_tokenizer.decoder(&prompt);
    for &id in prompt.iter().chain(&chat_tokenizer.assistant_prefix(&prompt, TEXT).unwrap_or_default()) {
        assert!((id as usize) < chat_tokenizer.tokenizer().size());
        decoder.push(id);
    }
}

/// Writes a checkpoint and its vocabulary.
fn write_model(folder: &Path, shape: Shape, version: i32) -> PathBuf {
    write_llama2c_vocabulary(&folder.join("tokenizer.bin"), shape.vocabulary);
    let path = folder.join("model.bin");
    TinyModel::random(shape, 1).write_checkpoint(&path, version);
    path
}

fn checkpoint(folder: PathBuf) -> Target {
    let seed = |version| fs::read(write_model(&folder, Shape { tied: version == 1, ..SHAPE }, version)).unwrap();
    let (seeds, path) = ((0..3).map(seed).collect(), folder.join("model.bin"));
    let check = move |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let quant = [Quant::Stored, Quant::Q8, Quant::Stored, Quant::Q4][bytes.len() % 4];
        load(&path, quant, None).map(run).is_some()
    };
    Target { seeds, check: Box::new(check) }
}

fn vocabulary(folder: PathBuf) -> Target {
    let path = folder.join("tokenizer.bin");
    let seed = |size| {
        write_llama2c_vocabulary(&path, size);
        fs::read(&path).unwrap()
    };
    let seeds = [3, 20, 400].map(seed).into();
    let check = move |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let Ok(tokenizer) = Tokenizer::from_llama2c(&path) else { return false };
        // Text that is made of its own pieces has the most to merge.
        tokenizer.encode(&(0..tokenizer.size() as u32).map(|id| tokenizer.label(id)).collect::<String>()).unwrap();
        speak(&ChatTokenizer::of_llama2c(tokenizer, "llama2").unwrap());
        true
    };
    Target { seeds, check: Box::new(check) }
}

/// An input is the start of a file, so that mutations are not spent on weights.
fn gguf(folder: PathBuf) -> Target {
    let families = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/families")).unwrap();
    let mut files: Vec<_> = families.filter_map(|it| fs::read(it.unwrap().path().join("model.gguf")).ok()).collect();
    files.sort();
    files.push(GgufReciter::new("word").whole());
    for file in &mut files {
        file.truncate(Header::parse(file).unwrap().tensors.values().map(|tensor| tensor.offset).min().unwrap());
    }
    let keys = json!({"tokenizer.ggml.pre": "smollm", "tokenizer.chat_template": "{{ messages[-1].content }}"});
    files.extend(["merged", "scored"].map(|kind| gguf_vocabularies::file(kind, &keys)));
    let path = folder.join("model.gguf");
    let check = move |start: &[u8]| {
        let _ = Header::parse(start).map(|it| (it.check_types(), it.file_type(), Spec::from_gguf(&it)));
        // This byte makes small, positive numbers in every type.
        fs::write(&path, [start, &[0x3c; 128 << 10]].concat()).unwrap();
        let speaks =
            ChatTokenizer::open(&Source::Gguf(path.clone()), None).map(|chat_tokenizer| speak(&chat_tokenizer)).is_ok();
        load(&path, Quant::Stored, None).map(run).is_some() || speaks
    };
    Target { seeds: files, check: Box::new(check) }
}

fn packed(folder: PathBuf) -> Target {
    let (model, cache) = (write_model(&folder, SHAPE, 1), folder.join("packed"));
    let _ = fs::remove_dir_all(&cache);
    load(&model, Quant::Q8, Some(cache.clone())).unwrap();
    let path = fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();
    let seed = fs::read(&path).unwrap();
    let (header, body) = split_packed(&seed).unwrap();
    let with = |layout| {
        let header = header.to_string().replacen(r#""Q8""#, &json!(layout).to_string(), 3);
        [header.as_bytes(), b"\n", body, &[0; 1024]].concat()
    };
    let seeds = [Layout::Q8, Layout::Q4, Layout::F32, Layout::Bf16, Layout::Exact(Exact::INT8)].map(with).into();
    let recipe = header["recipe"].clone();
    let check = move |bytes: &[u8]| {
        let mended = mend_packed(bytes, &recipe);
        let bytes = mended.as_deref().unwrap_or(bytes);
        fs::write(&path, bytes).unwrap();
        run(load(&model, Quant::Q8, Some(cache.clone())).expect("a bad cache is made again"));
        fs::read(&path).unwrap() == bytes
    };
    Target { seeds, check: Box::new(check) }
}

fn split_packed(file: &[u8]) -> Option<(Value, &[u8])> {
    let (line, body) = file.split_at(file.iter().position(|&byte| byte == b'\n')? + 1);
    Some((serde_json::from_slice(line).ok()?, body))
}

/// Sets the recipe and the checksums right, since they would stop every mutation at the door.
fn mend_packed(file: &[u8], recipe: &Value) -> Option<Vec<u8>> {
    let (mut header, body) = split_packed(file)?;
    *header.get_mut("recipe")? = recipe.clone();
    let mut rest = body;
    for (matrix, rows) in header.get_mut("matrices")?.as_array_mut()?.iter_mut().zip([16, 8, 16, 8, 32]) {
        let layout = serde_json::from_value(matrix.get(0)?.clone()).ok();
        let Some(layout) = layout.filter(|it| !matches!(it, Layout::Exact(exact) if exact.bits > 64)) else { break };
        let length = Packed::size(layout, rows, SHAPE.dim);
        *matrix.get_mut(1)? = crc32fast::hash(rest.split_off(..length)?).into();
    }
    Some([header.to_string().as_bytes(), b"\n", body].concat())
}

/// An input is a block without its checksum. It goes to a float and to an integer cache.
fn conversation(folder: PathBuf) -> Target {
    let (model, ids, cancel) = (write_model(&folder, Shape { context: 300, ..SHAPE }, 1), [1; 256], Cancel::default());
    let mut seeds = Vec::new();
    let mut readers = [Quant::Stored, Quant::Q8].map(|quant| {
        let (mut generator, folder) =
            (Generator::new(load(&model, quant, None).unwrap()), folder.join(format!("{quant:?}")));
        let _ = fs::remove_dir_all(&folder);
        let mut caches = DiskCache::new(folder.clone(), u64::MAX);
        generator.prefix_cache().read(&ids, 0, &cancel).unwrap();
        caches.save(Id(1), generator.prefix_cache(), &ids, &cancel);
        seeds.push(generator.prefix_cache().save(0, Part::Global).unwrap());
        let mut paths = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
        let first = paths.find(|path| fs::read(path).unwrap().starts_with(seeds.last().unwrap())).unwrap();
        (generator, caches, first)
    });
    let check = move |bytes: &[u8]| {
        let mut is_taken = false;
        for (generator, caches, path) in &mut readers {
            let key = path.file_name().unwrap().to_str().unwrap().split_once('-').unwrap().1;
            let checksum = crc32fast::hash(&[key.as_bytes(), bytes].concat());
            fs::write(&path, [bytes, &checksum.to_le_bytes()].concat()).unwrap();
            let (reader, ids) = (generator.prefix_cache(), &ids[..=CACHE_BLOCK]);
            reader.read(&[0], 0, &cancel).unwrap();
            caches.restore(reader, ids, &cancel);
            if reader.shared(ids) > 0 {
                assert_eq!(reader.read(ids, 1, &cancel).unwrap().len(), SHAPE.vocabulary);
                is_taken = true;
            }
        }
        is_taken
    };
    Target { seeds, check: Box::new(check) }
}

fn transcript() -> Target {
    let id = |number: u64| Id(number).to_string();
    let node = |number, parent: Option<u64>, role, content, reply| {
        let created = "2026-01-02T03:04:05Z";
        json!({"id": id(number), "parent": parent.map(id), "created": created, "role": role, "content": content, "reply": reply})
    };
    let logprobs = json!({"top": [{"id": 5, "text": "é", "log_probability": -0.5}], "rest": [[-3.0, 7]]});
    let reply = json!({
        "model": "a/b", "weights": "q8", "system": "", "seed": 7, "finish": "length", "picked": [0],
        "sampling": [{"token": 0, "temperature": 1.0, "top_p": 0.9, "top_k": 4, "min_p": 0.1, "repeat_penalty": 1.1}],
        "tokens": [{"id": 5, "text": "é", "rivals": logprobs}],
    });
    let messages = [
        node(1, None, "user", "# a\n```rust\nb\n```\n<b>[c](d)", Value::Null),
        node(2, Some(1), "assistant", "<think>a</think>é", reply),
        node(3, Some(1), "assistant", "|a|\n|-|\n> * b", Value::Null),
    ];
    let turns =
        json!([{"role": "system", "content": "a"}, {"role": "user", "content": [{"type": "text", "text": "b"}]}]);
    let seeds = [
        json!({
            "format": "llamatty", "version": 1, "id": id(9), "created": "2026-01-02T03:04:05Z", "title": "t",
            "system": "s", "current": id(2), "messages": messages,
        }),
        json!({"title": "t", "system": "s", "messages": turns}),
        turns,
    ];
    let check = |bytes: &[u8]| {
        let now = jiff::Timestamp::UNIX_EPOCH;
        let Ok(conversation) = import(&String::from_utf8_lossy(bytes), now) else { return false };
        for format in FORMATS {
            let text = (format.render)(&conversation);
            if format.extension == "json" {
                assert_eq!(import(&text, now).unwrap().tree(), conversation.tree());
            }
        }
        for reply in conversation.tree().iter().filter_map(|node| node.reply.as_ref()) {
            for (token, change) in reply.tokens.iter().zip(&reply.sampling) {
                token.logprobs.chances(&change.sampling);
            }
        }
        true
    };
    Target { seeds: seeds.map(|seed| seed.to_string().into()).into(), check: Box::new(check) }
}
