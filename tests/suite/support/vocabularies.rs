//! Tiny vocabularies, written as their real counterparts are.

use std::fs;
use std::path::Path;

use llamatty::model::{ChatTokenizer, Source};
use llamatty::text::TokenId;
use serde_json::{Map, Value, json};

/// Ids 0, 1 and 2 of [`write_tokenizer_json`]. Byte `b` is id `b + 3`, and the merges follow from 259.
const CONTROLS: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const MERGES: [(&str, &str); 9] =
    [("h", "e"), ("Ġ", "t"), ("Ġt", "he"), ("i", "n"), ("Ġ", "a"), ("e", "r"), ("o", "n"), ("l", "l"), ("Ċ", "Ċ")];
const CHATML: &str = "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}\
                      {% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";

/// Writes a byte-level BPE and its ChatML template into `dir`, and returns the size of the vocabulary.
pub fn write_tokenizer_json(dir: &Path) -> usize {
    // GPT-2 spells the bytes that are not visible in Latin-1 with the characters from U+0100 on.
    let mut spare = '\u{100}'..;
    let bytes = (0..=255u8).map(|byte| match byte {
        b'!'..=b'~' | 0xA1..=0xAC | 0xAE.. => char::from(byte).to_string(),
        _ => spare.next().unwrap().to_string(),
    });
    let pieces = CONTROLS.map(String::from).into_iter().chain(bytes).chain(MERGES.map(|(a, b)| format!("{a}{b}")));
    let vocab: Map<String, Value> = pieces.zip(0..).map(|(piece, id)| (piece, json!(id))).collect();
    let added: Vec<Value> = CONTROLS.iter().zip(0..).map(|(content, id)| added_token(id, content, true)).collect();
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let tokenizer = json!({
        "version": "1.0", "added_tokens": added, "pre_tokenizer": byte_level, "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": MERGES.map(|(a, b)| format!("{a} {b}"))},
    });
    let config = json!({"bos_token": CONTROLS[1], "eos_token": CONTROLS[2], "chat_template": CHATML});
    fs::write(dir.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    fs::write(dir.join("tokenizer_config.json"), config.to_string()).unwrap();
    vocab.len()
}

/// One entry of a `tokenizer.json`'s `added_tokens`.
pub fn added_token(id: usize, content: &str, special: bool) -> Value {
    json!({
        "id": id, "content": content, "special": special,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    })
}

/// Writes the first `size` of: three control tokens, 256 bytes, a space, `a` to `z`, then ever longer runs of those.
pub fn write_llama2c_vocabulary(path: &Path, size: usize) {
    let alphabet = || [' '].into_iter().chain('a'..='z');
    let mut pieces = Vec::from(["<unk>", "\n<s>\n", "\n</s>\n"].map(String::from));
    pieces.extend((0..256).map(|byte| format!("<0x{byte:02X}>")));
    pieces.extend(alphabet().map(String::from));
    let mut stem = 259;
    while pieces.len() < size {
        let longer: Vec<String> = alphabet().skip(1).map(|letter| format!("{}{letter}", pieces[stem])).collect();
        pieces.extend(longer);
        stem += 1;
    }
    pieces.truncate(size);

    let mut file = Vec::from((pieces.iter().map(String::len).max().unwrap() as u32).to_le_bytes());
    for (id, piece) in pieces.iter().enumerate() {
        file.extend((-(id as f32)).to_le_bytes());
        file.extend((piece.len() as u32).to_le_bytes());
        file.extend(piece.as_bytes());
    }
    fs::write(path, file).unwrap();
}

/// The model's side of [`write_tokenizer_json`].
pub fn tiny_chat_tokenizer(template: Option<&str>) -> ChatTokenizer {
    let dir = tempfile::tempdir().unwrap();
    write_tokenizer_json(dir.path());
    ChatTokenizer::open(&Source::Folder(dir.path().into()), template).unwrap()
}

/// The ids of `text` in that vocabulary, one for each byte.
pub fn byte_ids(text: &str) -> Vec<TokenId> {
    text.bytes().map(|byte| TokenId::from(byte) + 3).collect()
}
