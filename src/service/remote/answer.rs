//! A server's answer to a chat request, token by token.

use std::collections::VecDeque;

use serde_json::Value;

use super::Endpoint;
use super::fault::Fault;
use super::http::Lines;
use super::stream::Stream;
use crate::generate::{Sampling, Token};
use crate::task::Cancel;

pub struct Answer<'a> {
    pub stream: Stream,
    lines: Lines<'a>,
    tokens: VecDeque<Token>,
}

impl<'a> Answer<'a> {
    /// Waits for the first token, since a server may still refuse the request after sending status 200.
    pub fn request(endpoint: &Endpoint, body: &Value, sampling: Sampling, cancel: &'a Cancel) -> Result<Self, Fault> {
        let lines = Lines::request(endpoint, endpoint.url("chat/completions"), Some(body), cancel)?;
        let mut answer = Self { stream: Stream::new(sampling), lines, tokens: VecDeque::new() };
        answer.fill()?;
        Ok(answer)
    }

    pub fn next(&mut self) -> Result<Option<Token>, Fault> {
        self.fill()?;
        Ok(self.tokens.pop_front())
    }

    /// Reads until there is a token, or the answer has ended.
    fn fill(&mut self) -> Result<(), Fault> {
        while self.tokens.is_empty() && !self.stream.is_done {
            match self.lines.next() {
                Ok(Some(line)) => self.tokens.extend(self.stream.read(&line)?),
                // The finish reason has arrived, so a stream that breaks off now loses only the usage counts.
                _ if self.stream.finish.is_some() => self.stream.is_done = true,
                Ok(None) => self.tokens.extend(self.stream.end()?),
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }
}
