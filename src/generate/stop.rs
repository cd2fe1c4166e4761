//! Stop strings. A token is held back while its text may turn out to begin one.

use std::collections::VecDeque;

use super::Token;
use crate::text::thinking::ThinkingFilter;

pub struct StopFilter {
    stops: Vec<String>,
    /// Finds the answer, if stop strings apply to that alone. What was said before the first token has no label.
    thinking: Option<ThinkingFilter<Option<Token>>>,
    tokens: VecDeque<Token>,
    /// The texts of `tokens`, joined.
    text: String,
    /// How many bytes at the end of `text` may begin a stop string.
    doubtful: usize,
}

impl StopFilter {
    /// Looks for `stops` in all of the text.
    pub fn new(stops: &[String]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self { stops, thinking: None, tokens: VecDeque::new(), text: String::new(), doubtful: 0 }
    }

    /// Skips the thinking of a reply that has already `said` this much.
    pub fn for_answer(stops: &[String], said: &str) -> Self {
        let mut filter = Self::new(stops);
        // Without stop strings, no token needs to wait until it is clear whether it opens the thinking.
        if !filter.stops.is_empty() {
            filter.thinking.insert(ThinkingFilter::default()).push(None, said);
        }
        filter
    }

    /// Returns whether `token` completed a stop string, which is then cut off with all that follows it.
    pub fn push(&mut self, token: Token) -> bool {
        let text = token.text.clone();
        let pieces = match &mut self.thinking {
            Some(thinking) => thinking.push(Some(token), &text),
            None => vec![(Some(token), text)],
        };
        self.search(pieces)
    }

    /// Takes tokens, each with the end of its text that counts, up to the first that completes a stop string.
    fn search(&mut self, pieces: Vec<(Option<Token>, String)>) -> bool {
        for (token, answer) in pieces {
            let Some(token) = token else { continue };
            self.text.push_str(&token.text);
            self.tokens.push_back(token);
            // No thinking follows a part of the answer, so these two lie side by side.
            let start = self.text.len() - answer.len() - self.doubtful;
            let unsettled = &self.text[start..];
            if let Some(found) = self.stops.iter().filter_map(|stop| unsettled.find(stop)).min() {
                self.cut(start + found);
                return true;
            }
            let mut tails = unsettled.char_indices().map(|(at, _)| &unsettled[at..]);
            self.doubtful = tails.find(|tail| self.stops.iter().any(|stop| stop.starts_with(tail))).map_or(0, str::len);
        }
        false
    }

    fn cut(&mut self, length: usize) {
        self.text.truncate(length);
        self.doubtful = 0;
        let mut left = length;
        self.tokens.retain_mut(|token| {
            let keep = left > 0;
            token.text.truncate(left);
            left -= token.text.len();
            keep
        });
    }

    /// No more tokens will come, so those held back began nothing. Returns whether they held a whole stop string.
    pub fn close(&mut self) -> bool {
        let undecided = self.thinking.as_mut().map(ThinkingFilter::release).unwrap_or_default();
        let has_stopped = self.search(undecided);
        self.doubtful = 0;
        has_stopped
    }

    /// The next token that is sure to be part of the reply.
    pub fn pop(&mut self) -> Option<Token> {
        let token = self.tokens.pop_front_if(|token| token.text.len() + self.doubtful <= self.text.len())?;
        self.text.drain(..token.text.len());
        Some(token)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::thinking::split;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_reply_ends_before_the_first_stop_string_of_its_answer_however_it_is_cut(
            reply in "\n?(<think>)?(</think>|</th|<|\n| |a|b|漢){0,10}",
            stop in "(<|>|t|\n|a|b|漢){1,2}",
            step in 1..12_usize,
        ) {
            let answer = split(&reply).1;
            let end = answer.find(&stop).map(|at| reply.len() - answer.len() + at);

            let mut filter = StopFilter::for_answer(&[stop], "");
            let mut said = String::new();
            let mut has_stopped = false;
            for piece in reply.chars().collect::<Vec<_>>().chunks(step) {
                let text = String::from_iter(piece);
                has_stopped = filter.push(Token { id: 0, text, sampling: <_>::default(), logprobs: <_>::default() });
                said.extend(std::iter::from_fn(|| filter.pop()).map(|token| token.text));
                if has_stopped {
                    break;
                }
            }
            has_stopped |= filter.close();
            said.extend(std::iter::from_fn(|| filter.pop()).map(|token| token.text));
            prop_assert_eq!((has_stopped, &said[..]), (end.is_some(), &reply[..end.unwrap_or(reply.len())]));
        }
    }
}
