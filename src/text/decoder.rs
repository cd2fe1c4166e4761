//! Tokens to text, as they arrive.

use super::{TokenId, Tokenizer};

/// An incremental UTF-8 decoder, which holds back incomplete characters.
#[derive(Debug, Default)]
pub struct Utf8Stream {
    /// The start of a character whose end has not come yet.
    unfinished: Vec<u8>,
}

impl Utf8Stream {
    /// Returns the characters that `bytes` complete, with `replacement` for each invalid sequence.
    pub fn push(&mut self, bytes: &[u8], replacement: &str) -> String {
        let bytes = [&std::mem::take(&mut self.unfinished), bytes].concat();
        let mut text = String::new();
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            text.push_str(chunk.valid());
            match str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(cut) if cut.error_len().is_none() && chunks.peek().is_none() => {
                    self.unfinished = chunk.invalid().into()
                }
                Err(_) => text.push_str(replacement),
            }
        }
        text
    }
}

/// Decodes a reply token by token. Hidden control tokens have no text, and an incomplete last
/// character is dropped.
pub struct Decoder<'a> {
    tokenizer: &'a Tokenizer,
    stream: Utf8Stream,
    skip_space: bool,
}

impl<'a> Decoder<'a> {
    /// With `skip_space`, a leading space is dropped, because the tokenizer added it.
    pub fn new(tokenizer: &'a Tokenizer, skip_space: bool) -> Self {
        Self { tokenizer, stream: Utf8Stream::default(), skip_space }
    }

    pub fn push(&mut self, id: TokenId) -> String {
        if self.tokenizer.controls().get(id).is_some_and(|control| control.hidden) {
            return String::new();
        }
        let bytes = self.tokenizer.bytes(id);
        let skip = std::mem::take(&mut self.skip_space) && bytes.starts_with(b" ");
        self.stream.push(&bytes[usize::from(skip)..], "\u{FFFD}")
    }
}

#[cfg(test)]
mod tests {
    use super::Utf8Stream;

    #[test]
    fn any_split_of_any_bytes_decodes_as_the_whole_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let alphabet = [b'a', 0xC3, 0xA9, 0xE6, 0xF0, 0x9F, 0x98, 0x80, 0xFF];
            let bytes: Vec<u8> = (0..12).map(|_| random.choice(alphabet).unwrap()).chain([b'.']).collect();
            let mut stream = Utf8Stream::default();
            let text: String = bytes.chunks(random.usize(1..5)).map(|chunk| stream.push(chunk, "\u{FFFD}")).collect();
            assert_eq!(text, String::from_utf8_lossy(&bytes));
        }
    }
}
