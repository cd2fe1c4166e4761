//! Streams a reply to stdout, as text or as lines of JSON.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use crossbeam_channel::{at, never, select_biased};
use serde_json::json;

use super::record::Record;
use crate::chat::Id;
use crate::cli::fetch::Meter;
use crate::cli::note;
use crate::generate::{Finish, Pass};
use crate::service::context::describe_dropped;
use crate::service::{Event, Fit, JobTable, Outcome};
use crate::text::{TokenId, printable};

#[derive(Default)]
pub struct Output {
    json: bool,
    remedy_for_dropped_turns: String,
    /// How many messages have been reported on stderr as dropped from the context.
    dropped: usize,
    /// The last thing written did not end its line.
    mid_line: bool,
    prompt_tokens: usize,
    /// When each token was sampled.
    times: Vec<Duration>,
    /// The drafted and accepted tokens of speculative decoding, summed over all forward passes.
    drafts: Pass,
}

impl Output {
    pub fn new(json: bool, remedy_for_dropped_turns: String) -> Self {
        Self { json, remedy_for_dropped_turns, ..Self::default() }
    }

    /// How many tokens were generated, including reasoning tokens.
    pub fn tokens(&self) -> usize {
        self.times.len()
    }

    pub fn stream(
        &mut self,
        service: &JobTable,
        meter: &mut Meter,
        mut record: Option<&mut Record>,
    ) -> anyhow::Result<Outcome> {
        let outcome = loop {
            let due = record.as_ref().and_then(|record| record.due);
            let event = select_biased! {
                recv(due.map_or_else(never, at)) -> _ => {
                    if let Some(record) = &mut record {
                        record.save();
                    }
                    continue;
                }
                recv(service.reports()) -> report => report?.event,
            };
            match event {
                // After the first token, a progress bar would overwrite the reply's last line.
                Event::Progress(progress) if self.times.is_empty() => meter.show(progress),
                Event::Moved(moved) => self.warn(&moved.to_string(), meter),
                Event::Warning(warning) => self.warn(&warning, meter),
                Event::Fitted(Fit { prompt_tokens, dropped }) => {
                    self.prompt_tokens = prompt_tokens;
                    if let Some(record) = record.as_ref().filter(|_| dropped > self.dropped) {
                        self.dropped = dropped;
                        let gone = record.conversation.path().take(dropped).map(|node| &node.message);
                        self.warn(
                            &format!("{}; {}", describe_dropped(dropped, gone), self.remedy_for_dropped_turns),
                            meter,
                        );
                    }
                }
                Event::Token { token, elapsed } => {
                    meter.clear();
                    self.times.push(elapsed);
                    let id = token.id;
                    let answer = token.answer();
                    if let Some(record) = &mut record {
                        record.extend(token);
                    }
                    self.write_token(id, answer)?;
                }
                Event::Pass(Pass { drafted, accepted }) => {
                    self.drafts.drafted += drafted;
                    self.drafts.accepted += accepted;
                }
                Event::Ended(outcome) => break outcome,
                _ => {}
            }
        };
        meter.clear();
        if self.mid_line {
            self.write("\n")?;
        }
        Ok(outcome)
    }

    fn warn(&self, warning: &str, meter: &mut Meter) {
        meter.clear();
        let shares_line = self.mid_line && io::stdout().is_terminal() && io::stderr().is_terminal();
        note(&format!("{}llamatty: {warning}", if shares_line { "\n" } else { "" }));
    }

    fn write_token(&mut self, id: TokenId, text: String) -> io::Result<()> {
        self.write(&if self.json { format!("{}\n", json!({"id": id, "text": text})) } else { text })
    }

    pub fn summarize(&mut self, finish: Finish, seed: u64, conversation: Option<Id>) -> io::Result<()> {
        // The time to the first token is prefill, so the decode rate is measured from that token on.
        let rate = match self.times[..] {
            [first, .., last] if last > first => (self.times.len() - 1) as f64 / (last - first).as_secs_f64(),
            _ => 0.0,
        };
        let mut summary = json!({
            "finish": if finish == Finish::Stop { "stop" } else { "length" },
            "prompt_tokens": self.prompt_tokens,
            "tokens": self.tokens(),
            "seed": seed,
            "tok_s": (rate * 100.0).round() / 100.0,
            "drafted": self.drafts.drafted,
            "accepted": self.drafts.accepted,
        });
        if let Some(id) = conversation {
            summary["conversation"] = json!(id);
        }
        self.write(&format!("{summary}\n"))
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        let text = if self.json { with_controls_escaped(text).into() } else { printable(text) };
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
        }
        let mut stdout = io::stdout().lock();
        stdout.write_all(text.as_bytes())?;
        stdout.flush()
    }
}

/// Escapes every character that a terminal could interpret. JSON itself requires that only below U+0020.
fn with_controls_escaped(json: &str) -> String {
    let escape = |c: char| {
        let plain = c.to_string();
        if printable(&plain) == plain { plain } else { format!("\\u{:04x}", u32::from(c)) }
    };
    json.chars().map(escape).collect()
}
