//! The server-sent events of a reply, as tokens.

use serde_json::Value;

use super::content::Content;
use super::fault::Fault;
use super::http::MAX_LINE_BYTES;
use crate::generate::{Finish, Sampling, Token, TokenLogprob, TopLogprobs};
use crate::text::TokenId;
use crate::text::reply::Delta;
use crate::text::reply::think_tags::ThinkTags;

const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_TOP_LOGPROBS: usize = 20;
const MAX_LABEL_CHARS: usize = 64;
/// Stands in for minus infinity, which a transcript could not hold.
const MIN_LOGPROB: f64 = -9999.0;

#[derive(Default)]
pub struct Stream {
    pub finish: Option<Finish>,
    pub prompt_tokens: Option<usize>,
    /// Whether the response is complete.
    pub is_done: bool,
    /// Whether any line was an event.
    has_begun: bool,
    /// The lines before the first event. A server that does not stream gives its whole answer in them.
    unstreamed: String,
    sampling: Sampling,
    tags: ThinkTags,
    text_bytes: usize,
}

impl Stream {
    pub fn new(sampling: Sampling) -> Self {
        Self { sampling, ..Self::default() }
    }

    pub fn read(&mut self, line: &str) -> Result<Vec<Token>, Fault> {
        let data = match line.split_once(':').map(|(field, data)| (field, data.trim())) {
            Some(("data", data)) if !data.is_empty() => data,
            // Earlier versions of llama-server.
            Some(("error", data)) => return Err(Fault::refusal(200, None, data)),
            _ if self.has_begun => return Ok(Vec::new()),
            _ if (self.unstreamed.len() + line.len()) as u64 > MAX_LINE_BYTES => return Err(Fault::TooLarge),
            _ => {
                self.unstreamed += line;
                return Ok(Vec::new());
            }
        };
        self.has_begun = true;
        self.is_done = data == "[DONE]";
        if self.is_done {
            return Ok(Vec::new());
        }
        let parse_fault = if line.ends_with('\n') { Fault::WrongProtocol } else { Fault::Disconnected };
        let chunk: Value = serde_json::from_str(data).map_err(|_| parse_fault)?;
        self.read_chunk(&chunk)
    }

    /// Handles a body that ended without `[DONE]`: either a broken stream, or a response that was not streamed.
    pub fn end(&mut self) -> Result<Vec<Token>, Fault> {
        if self.has_begun {
            return Err(Fault::Disconnected);
        }
        self.is_done = true;
        let whole: Value = serde_json::from_str(&self.unstreamed).map_err(|_| Fault::WrongProtocol)?;
        let tokens = self.read_chunk(&whole)?;
        whole["choices"][0].get("message").map(|_| tokens).ok_or(Fault::WrongProtocol)
    }

    fn read_chunk(&mut self, chunk: &Value) -> Result<Vec<Token>, Fault> {
        if !chunk["error"].is_null() || chunk["object"] == "error" {
            return Err(Fault::refusal(200, None, &chunk.to_string()));
        }
        let counted = prompt_tokens(chunk).and_then(|count| u32::try_from(count).ok());
        self.prompt_tokens = counted.map(|count| count as usize).or(self.prompt_tokens);
        let choice = &chunk["choices"][0];
        self.finish = match choice["finish_reason"].as_str() {
            None | Some("") => self.finish,
            Some("length") => Some(Finish::Length),
            Some(reason @ ("abort" | "error" | "content_filter")) => return Err(Fault::abandoned(reason)),
            Some(_) => Some(Finish::Stop),
        };
        self.tokens(choice)
    }

    fn tokens(&mut self, choice: &Value) -> Result<Vec<Token>, Fault> {
        let Content { reasoning, answer } = Content::of(choice.get("delta").unwrap_or(&choice["message"]))?;
        self.text_bytes += reasoning.len() + answer.len();
        if self.text_bytes > MAX_TEXT_BYTES {
            return Err(Fault::TooLarge);
        }
        let entries = choice["logprobs"]["content"].as_array().map_or(&[][..], Vec::as_slice);
        let text = [&*reasoning, &answer].concat();
        // The token that ends the turn is no part of the reply.
        if text.is_empty() && (entries.is_empty() || self.finish.is_some()) {
            return Ok(Vec::new());
        }
        let token = |id, logprobs| Token::new(id, String::new(), self.sampling, logprobs);
        let mut tokens: Vec<_> = entries.iter().map(|entry| token(id(entry), logprobs(entry))).collect();
        if tokens.is_empty() {
            tokens.push(token(crc32fast::hash(text.as_bytes()), TopLogprobs::default()));
        }
        let spells = |text: &str| !entries.is_empty() && entries.iter().map(label).collect::<String>() == text;
        if answer.is_empty() && spells(&reasoning) {
            for (token, entry) in tokens.iter_mut().zip(entries) {
                self.set_text(token, label(entry), "");
            }
        } else if reasoning.is_empty() && spells(&answer) {
            for (token, entry) in tokens.iter_mut().zip(entries) {
                self.set_text(token, "", label(entry));
            }
        } else if let Some(last) = tokens.last_mut() {
            // The chunk's text is authoritative. The logprobs' tokens differ from it when they split a character, or
            // when the server holds text back.
            self.set_text(last, &reasoning, &answer);
        }
        Ok(tokens)
    }

    /// A server that sends no separate reasoning may leave think tags in the answer, so then our own parser gets the
    /// text.
    fn set_text(&mut self, token: &mut Token, reasoning: &str, answer: &str) {
        if !reasoning.is_empty() {
            token.deltas.extend(self.tags.frame_reasoning(reasoning));
        }
        if !self.tags.has_reasoned() {
            token.text = answer.into();
            return;
        }
        if !answer.is_empty() {
            token.deltas.extend(self.tags.frame_answer(answer));
        }
        token.text = token.deltas.iter().map(Delta::text).collect();
    }
}

/// llama-server's timings count the cached prompt tokens separately.
fn prompt_tokens(chunk: &Value) -> Option<u64> {
    let timings = &chunk["timings"];
    let from_timings = || timings["prompt_n"].as_u64()?.checked_add(timings["cache_n"].as_u64()?);
    chunk["usage"]["prompt_tokens"].as_u64().or_else(from_timings)
}

fn label(entry: &Value) -> &str {
    entry["token"].as_str().unwrap_or_default()
}

/// Few servers give ids. A checksum tells one position's alternatives apart just as well.
fn id(entry: &Value) -> TokenId {
    let given = entry["id"].as_u64().and_then(|id| id.try_into().ok());
    given.unwrap_or_else(|| crc32fast::hash(format!("{}{}", entry["token"], entry["bytes"]).as_bytes()))
}

fn logprobs(entry: &Value) -> TopLogprobs {
    let alternative = |entry: &Value| {
        let logprob = entry["logprob"].as_f64()?.clamp(MIN_LOGPROB, 0.0) as f32;
        Some(TokenLogprob { id: id(entry), text: label(entry).chars().take(MAX_LABEL_CHARS).collect(), logprob })
    };
    let listed = entry["top_logprobs"].as_array().into_iter().flatten();
    let mut top: Vec<_> = listed.take(MAX_TOP_LOGPROBS).filter_map(alternative).collect();
    let least = top.iter().map(|alternative| alternative.logprob.exp()).reduce(f32::min);
    let sampled = alternative(entry).filter(|sampled| top.iter().all(|alternative| alternative.id != sampled.id));
    top.extend(sampled);
    top.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
    // Of the unlisted tokens we know only the total probability, and that none is likelier than a listed one.
    let tail_mass = 1.0 - top.iter().map(|alternative| alternative.logprob.exp()).sum::<f32>();
    let rest = least.filter(|_| tail_mass > 1e-6).map(|least| {
        let count = (tail_mass / least).ceil().clamp(1.0, 1e6);
        ((tail_mass / count).ln(), count as u32)
    });
    TopLogprobs { top, rest: rest.into_iter().collect() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::text::{Message, Role};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn thinking_and_answer_arrive_whole_whatever_the_logprobs_say(
            thoughts in prop::collection::vec("[a漢]{1,3}", 0..4),
            answers in prop::collection::vec("[b漢]{1,3}", 1..4),
            labels in prop::collection::vec(("[ab漢]{0,2}", any::<f64>()), 0..3),
            field in "reasoning|reasoning_content|content",
        ) {
            let entries: Vec<_> = labels.iter().map(|(token, logprob)| json!({"token": token, "logprob": logprob})).collect();
            let reasoning = |text| match field.as_str() {
                "content" => json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}),
                _ => json!({&field: text, "content": ""}),
            };
            let deltas = thoughts.iter().map(reasoning).chain(answers.iter().map(|text| json!({"content": text})));
            let mut stream = Stream::default();
            let mut reply = Message::new(Role::Assistant, "");
            for delta in deltas {
                let chunk = json!({"choices": [{"delta": delta, "logprobs": {"content": entries}}]});
                for token in stream.read(&format!("data: {chunk}\r\n")).unwrap() {
                    prop_assert!(token.logprobs.top.iter().all(|alternative| alternative.logprob.is_finite()));
                    reply.extend(if token.deltas.is_empty() { vec![Delta::Text(token.text)] } else { token.deltas });
                }
            }
            prop_assert_eq!(reply.reasoning().map(|it| it.text).unwrap_or_default(), thoughts.concat());
            prop_assert_eq!(reply.text(), answers.concat());
        }
    }
}
