//! A reply's tokens on their way out: each gets its typed deltas, and the reply ends before a stop string.
//!
//! Stop strings apply to the answer alone. A token is held back while it may turn out to begin one, or a delimiter.

use std::collections::VecDeque;

use super::Token;
use crate::text::reply::{Delta, ReplyFormat, ReplyParser};

pub struct StopFilter {
    /// What the reply said before its first token is no token's.
    parser: ReplyParser<Option<Token>>,
    stops: Vec<String>,
    /// Parsed, and not yet given out.
    tokens: VecDeque<Token>,
    /// The end of the answer that may begin a stop string. It may reach back before the first token.
    undecided: String,
    has_stopped: bool,
}

impl StopFilter {
    /// For a reply that has already `said` this much.
    pub fn new(format: ReplyFormat, stops: &[String], said: &str) -> Self {
        let mut filter = Self {
            parser: ReplyParser::new(format),
            stops: stops.iter().filter(|stop| !stop.is_empty()).cloned().collect(),
            tokens: VecDeque::new(),
            undecided: String::new(),
            has_stopped: false,
        };
        filter.parser.push(None, said);
        filter
    }

    /// Returns whether `token` completed a stop string, which is then cut off with all that follows it.
    ///
    /// A token that has deltas already, from a server that parses replies itself, keeps them.
    pub fn push(&mut self, token: Token) -> bool {
        if token.deltas.is_empty() {
            let text = token.text.clone();
            self.parser.push(Some(token), &text);
            self.take_parsed();
        } else {
            self.parser.flush();
            self.take_parsed();
            self.search(token);
        }
        self.has_stopped
    }

    /// No more tokens will come, so those held back began nothing. Returns whether they held a whole stop string.
    pub fn close(&mut self) -> bool {
        self.parser.flush();
        self.take_parsed();
        self.undecided.clear();
        self.has_stopped
    }

    /// The next token that is sure to be part of the reply.
    pub fn pop(&mut self) -> Option<Token> {
        let later: usize = self.tokens.iter().skip(1).map(|token| token.answer().len()).sum();
        self.tokens.pop_front_if(|token| later >= self.undecided.len() || token.answer().is_empty())
    }

    fn take_parsed(&mut self) {
        while let Some((token, deltas)) = self.parser.pop() {
            match token {
                Some(token) => self.search(Token { deltas, ..token }),
                None => {
                    self.undecided = Token { deltas, ..Token::default() }.answer();
                    self.keep_undecided_end();
                }
            }
        }
    }

    fn search(&mut self, token: Token) {
        if self.has_stopped {
            return;
        }
        self.undecided += &token.answer();
        self.tokens.push_back(token);
        match self.stops.iter().filter_map(|stop| self.undecided.find(stop)).min() {
            Some(start) => self.cut(self.undecided.len() - start),
            None => self.keep_undecided_end(),
        }
    }

    fn keep_undecided_end(&mut self) {
        let longest = self.stops.iter().map(String::len).max().unwrap_or(0);
        let text = &self.undecided;
        let may_begin_stop = |&at: &usize| {
            let is_start = |stop: &String| stop.len() > text.len() - at && stop.starts_with(&text[at..]);
            text.is_char_boundary(at) && self.stops.iter().any(is_start)
        };
        let start = (text.len().saturating_sub(longest)..text.len()).find(may_begin_stop).unwrap_or(text.len());
        self.undecided.drain(..start);
    }

    /// Removes the last `bytes` of the answer, and whatever follows their start.
    fn cut(&mut self, mut bytes: usize) {
        self.has_stopped = true;
        self.undecided.clear();
        while bytes > 0
            && let Some(mut token) = self.tokens.pop_back()
        {
            while bytes > 0
                && let Some(delta) = token.deltas.pop()
            {
                if let Delta::Text(mut text) = delta {
                    let kept = text.len().saturating_sub(bytes);
                    bytes -= text.len() - kept;
                    text.truncate(kept);
                    token.deltas.extend((kept > 0).then_some(Delta::Text(text)));
                }
            }
            token.text = token.deltas.iter().map(Delta::text).collect();
            self.tokens.extend((!token.text.is_empty()).then_some(token));
        }
        // A token without text is the start of a character, which is gone now.
        while self.tokens.pop_back_if(|token| token.text.is_empty()).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::{Message, Role};

    /// Whether it stopped, and the text of the tokens that came out.
    fn run(stop: &str, said: &str, pieces: impl Iterator<Item = String>) -> (bool, String) {
        let mut filter = StopFilter::new(ReplyFormat::ThinkTags, &[stop.into()], said);
        let mut text = String::new();
        for piece in pieces {
            let has_stopped = filter.push(Token::new(0, piece, <_>::default(), <_>::default()));
            text.extend(std::iter::from_fn(|| filter.pop()).map(|token| token.text));
            if has_stopped {
                break;
            }
        }
        let has_stopped = filter.close();
        text.extend(std::iter::from_fn(|| filter.pop()).map(|token| token.text));
        (has_stopped, text)
    }

    #[test]
    fn a_stop_string_may_begin_before_a_pause_but_not_end_there() {
        let pieces = || ["xt", ": more"].map(String::from).into_iter();
        assert_eq!(run("Next:", "Four. Ne", pieces()), (true, String::new()));
        assert_eq!(run("Next:", "Four. Next:", pieces()), (false, "xt: more".into()));
        assert_eq!(run("Next:", "<think>Ne", pieces()), (false, "xt: more".into()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_reply_ends_before_the_first_stop_string_of_its_answer_however_it_is_cut(
            reply in "\n?(<think>)?(</think>|</th|<|\n| |a|b|漢){0,10}",
            stop in "(<|>|t|\n|a|b|漢){1,2}",
            step in 1..12_usize,
        ) {
            let answer = Message::parse(Role::Assistant, &reply).text().into_owned();
            let end = answer.find(&stop).map(|at| reply.len() - answer.len() + at);
            let chars: Vec<_> = reply.chars().collect();
            let outcome = run(&stop, "", chars.chunks(step).map(String::from_iter));
            prop_assert_eq!(outcome, (end.is_some(), reply[..end.unwrap_or(reply.len())].into()));
        }
    }
}
