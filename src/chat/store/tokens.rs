//! A run of tokens as bytes, without loss. docs/formats.md gives the layout, which must not change.

use crate::chat::ReplyToken;
use crate::generate::{TokenLogprob, TopLogprobs};

pub fn encode(tokens: &[ReplyToken]) -> Vec<u8> {
    let mut out = Writer(Vec::new());
    for ReplyToken { id, text, logprobs } in tokens {
        let TopLogprobs { top, rest } = &**logprobs;
        out.number(*id).text(text).number(top.len() as u32);
        for alternative in top {
            out.number(alternative.id).text(&alternative.text).float(alternative.logprob);
        }
        out.number(rest.len() as u32);
        for &(mean, count) in rest {
            out.float(mean).number(count);
        }
    }
    out.0
}

/// `None` for bytes that [`encode`] did not write.
pub fn decode(bytes: &[u8]) -> Option<Vec<ReplyToken>> {
    let mut bytes = Reader(bytes);
    std::iter::from_fn(|| (!bytes.0.is_empty()).then(|| bytes.token())).collect()
}

struct Writer(Vec<u8>);

impl Writer {
    /// LEB128: seven bits a byte, lowest first.
    fn number(&mut self, mut number: u32) -> &mut Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u32).0.extend(text.as_bytes());
        self
    }

    fn float(&mut self, float: f32) -> &mut Self {
        self.0.extend(float.to_le_bytes());
        self
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn token(&mut self) -> Option<ReplyToken> {
        let id = self.number()?;
        let text = self.text()?;
        let top = self.list(|it| Some(TokenLogprob { id: it.number()?, text: it.text()?, logprob: it.float()? }))?;
        let rest = self.list(|it| Some((it.float()?, it.number()?)))?;
        Some(ReplyToken { id, text, logprobs: TopLogprobs { top, rest }.into() })
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    fn number(&mut self) -> Option<u32> {
        let length = 1 + self.0.iter().take(5).position(|&byte| byte < 0x80)?;
        let bytes = self.0.split_off(..length)?;
        bytes.iter().rfold(0, |number: u64, byte| number << 7 | u64::from(byte & 0x7f)).try_into().ok()
    }

    fn text(&mut self) -> Option<String> {
        let length = self.number()? as usize;
        String::from_utf8(self.0.split_off(..length)?.to_vec()).ok()
    }

    fn float(&mut self) -> Option<f32> {
        Some(f32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_the_documented_one_and_a_cut_run_is_refused() {
        let top = vec![TokenLogprob { id: 5, text: "a".into(), logprob: -2.0 }];
        let token =
            ReplyToken { id: 300, text: "é".into(), logprobs: TopLogprobs { top, rest: vec![(-1.0, 128)] }.into() };
        let bytes = [0xac, 2, 2, 0xc3, 0xa9, 1, 5, 1, b'a', 0, 0, 0, 0xc0, 1, 0, 0, 0x80, 0xbf, 0x80, 1];
        assert_eq!(encode(std::slice::from_ref(&token)), bytes);
        assert_eq!(decode(&bytes), Some(vec![token]));
        assert!((1..bytes.len()).all(|length| decode(&bytes[..length]).is_none()));
        assert_eq!(decode(&[1, 0, 0xff, 0xff, 0xff, 0xff, 0x0f]), None);
    }
}
