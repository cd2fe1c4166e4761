//! Syntax highlighting on its own thread. Code is shown at once, and coloured in a later frame.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use crossbeam_channel::{Receiver, Sender};

use super::rich::{Role, Runs, TextStyle};
use crate::chat::markup::highlight::Highlighter;
use crate::task;

/// A byte offset into the code, and the runs from there on.
type Answer = (usize, Runs);

/// A request continues from the last complete line of the block's previous request.
struct Request {
    /// Where to answer. The pointer also identifies the block, and is dead once the block has been dropped.
    answers: Weak<Sender<Answer>>,
    language: String,
    start: usize,
    code: String,
}

static ARRIVALS: LazyLock<(Sender<()>, Receiver<()>)> = LazyLock::new(|| crossbeam_channel::bounded(1));

static REQUESTS: LazyLock<Sender<Request>> = LazyLock::new(|| {
    let (sender, requests) = crossbeam_channel::unbounded();
    // Without the thread, code merely stays plain.
    let _ = task::spawn("highlight", move || serve(&requests));
    sender
});

/// Receives a message whenever new colours are ready to draw.
pub fn arrivals() -> &'static Receiver<()> {
    &ARRIVALS.1
}

fn serve(requests: &Receiver<Request>) {
    let mut highlighters = Highlighters::default();
    for Request { answers, language, start, code } in requests {
        let Some(sender) = answers.upgrade() else { continue };
        let highlighter = highlighters.of(answers, &language);
        let (lines, last) = code.split_at(whole_lines(&code));
        let mut pieces = highlighter.read(lines);
        pieces.extend(highlighter.clone().read(last));
        let runs = pieces.into_iter().scan(start, |end, (length, class)| {
            *end += length;
            Some((*end, TextStyle::default().with_role(class.map_or(Role::Text, Role::Syntax))))
        });
        let _ = sender.send((start, runs.collect()));
        let _ = ARRIVALS.0.try_send(());
    }
}

/// One for each block of code, kept until some time after the block is gone.
#[derive(Default)]
struct Highlighters {
    by_block: HashMap<*const Sender<Answer>, (Weak<Sender<Answer>>, Highlighter)>,
    /// How many the last sweep left. Sweeping only when they have doubled keeps the time linear.
    survivors: usize,
}

impl Highlighters {
    fn of(&mut self, block: Weak<Sender<Answer>>, language: &str) -> &mut Highlighter {
        if self.by_block.len() > 2 * self.survivors {
            self.by_block.retain(|_, (block, _)| block.strong_count() > 0);
            self.survivors = self.by_block.len();
        }
        &mut self.by_block.entry(block.as_ptr()).or_insert_with(|| (block, Highlighter::new(language))).1
    }
}

fn whole_lines(code: &str) -> usize {
    code.rfind('\n').map_or(0, |at| at + 1)
}

/// The colours of one block of code, as far as they are known.
pub struct Colors {
    pub runs: Runs,
    /// How many bytes the highlighter has consumed for good. They must not change.
    pub passed: usize,
    pub awaited: usize,
    sender: Arc<Sender<Answer>>,
    answers: Receiver<Answer>,
}

impl Default for Colors {
    fn default() -> Self {
        let (sender, answers) = crossbeam_channel::unbounded();
        Self { runs: Runs::new(), passed: 0, awaited: 0, sender: Arc::new(sender), answers }
    }
}

impl Colors {
    pub fn ask(&mut self, language: &str, code: &str) {
        let start = self.passed;
        let code = &code[self.passed..];
        self.passed += whole_lines(code);
        self.awaited += 1;
        let answers = Arc::downgrade(&self.sender);
        let _ = REQUESTS.send(Request { answers, language: language.into(), start, code: code.into() });
    }

    /// Takes what has arrived, and returns the first byte whose colour may have changed.
    pub fn receive(&mut self) -> Option<usize> {
        let mut first = None;
        while self.awaited > 0
            && let Ok((start, runs)) = self.answers.try_recv()
        {
            self.awaited -= 1;
            self.runs.truncate(self.runs.partition_point(|&(end, _)| end <= start));
            self.runs.extend(runs);
            first.get_or_insert(start);
        }
        first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sweeps_visit_each_block_a_few_times_and_forget_those_that_are_gone() {
        let mut highlighters = Highlighters::default();
        let blocks: Vec<Colors> = (0..1000).map(|_| Colors::default()).collect();
        let mut visits = 0;
        for block in &blocks {
            // A block that is gone shows whether there was a sweep.
            let gone = Arc::downgrade(&Colors::default().sender);
            highlighters.of(gone.clone(), "");
            highlighters.of(Arc::downgrade(&block.sender), "");
            if !highlighters.by_block.contains_key(&gone.as_ptr()) {
                visits += highlighters.by_block.len();
            }
        }
        assert!(visits <= 4 * blocks.len(), "{visits}");
        assert!(highlighters.by_block.len() < 2 * blocks.len());
    }
}
