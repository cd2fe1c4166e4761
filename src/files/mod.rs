//! Reading users' text files and paths, and writing files so that a crash cannot damage them.

mod paths;
mod replacement;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytesize::ByteSize;
use encoding_rs::{Encoding, UTF_8};
pub use paths::{display_name, dropped_paths, expand_home, shell_split, typed_path};
pub use replacement::{Replacement, is_stream, write_atomically};

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("cannot read {name}: {cause}")]
    Unreadable { name: String, cause: io::Error },
    #[error("{name} is larger than the limit of {}; give a part of it", ByteSize(*.limit))]
    TooLarge { name: String, limit: u64 },
    #[error("{name} is binary, or text in an unknown encoding; save it as UTF-8")]
    NotText { name: String },
}

/// Reads a user's text file of at most `limit` bytes, as [`read_text_from`] does.
pub fn read_text(path: &Path, limit: u64) -> Result<String, TextError> {
    let name = path.display().to_string();
    match File::open(path) {
        Ok(file) if file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > limit) => {
            Err(TextError::TooLarge { name, limit })
        }
        Ok(file) => read_text_from(file, &name, limit),
        Err(cause) => Err(TextError::Unreadable { name, cause }),
    }
}

/// Reads the file that a command line names, where `-` is stdin.
pub fn read_argument(path: &Path, limit: u64) -> Result<String, TextError> {
    if path == "-" { read_text_from(io::stdin(), "stdin", limit) } else { read_text(&expand_home(path), limit) }
}

/// Reads UTF-8, or UTF-16 with a byte-order mark, and gives it without the mark and with `\n` for every line ending.
pub fn read_text_from(reader: impl Read, name: &str, limit: u64) -> Result<String, TextError> {
    let name = name.to_owned();
    let mut bytes = Vec::new();
    if let Err(cause) = reader.take(limit.saturating_add(1)).read_to_end(&mut bytes) {
        return Err(TextError::Unreadable { name, cause });
    }
    if bytes.len() as u64 > limit {
        return Err(TextError::TooLarge { name, limit });
    }
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    match encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]) {
        Some(text) if !text.contains('\0') => Ok(with_line_feeds(&text)),
        _ => Err(TextError::NotText { name }),
    }
}

/// `text` with `\n` for every line ending.
pub fn with_line_feeds(text: &str) -> String {
    let mut pieces = text.split('\r');
    let mut clean = String::with_capacity(text.len());
    clean.extend(pieces.next());
    clean.extend(pieces.flat_map(|piece| ["\n", piece.strip_prefix('\n').unwrap_or(piece)]));
    clean
}

/// A size as people read it, in decimal units.
pub fn si(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(bytes: &[u8]) -> Result<String, TextError> {
        read_text_from(bytes, "notes.txt", 1000)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_way_of_saving_reads_the_same(text in "[a-z \né漢😀]{0,40}") {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), text.replace('\n', "\r").as_bytes(), windows.as_bytes(), &little, &big] {
                prop_assert_eq!(&read(bytes).unwrap(), &text);
            }
        }
    }

    #[test]
    fn other_encodings_and_binary_files_are_refused() {
        for bytes in [&b"caf\xe9"[..], b"a\0b\0", b"\xff\xfea"] {
            assert!(matches!(read(bytes), Err(TextError::NotText { .. })), "{bytes:?}");
        }
    }

    #[test]
    fn the_limit_is_exact_and_ends_an_endless_input() {
        assert!(read(&[b'a'; 1000]).is_ok());
        assert!(matches!(read_text_from(io::repeat(b'a'), "stdin", 1000), Err(TextError::TooLarge { .. })));
    }
}
