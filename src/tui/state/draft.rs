//! The draft: sending it, running it as a command, and getting earlier words back into it.

use super::{State, Tone};
use crate::tui::action::{self, Handled};
use crate::tui::dialog::Palette;
use crate::tui::editor::Editor;
use crate::tui::keys::Input;

/// Earlier drafts, which Up and Down step through.
#[derive(Default)]
pub struct Recall {
    entries: Vec<String>,
    /// While stepping: the entries as edited since, then the draft that was there before, and which is showing.
    browsing: Option<(Vec<String>, usize)>,
}

impl Recall {
    pub(super) fn remember(&mut self, text: &str) {
        // The draft that was set aside for an earlier message is not lost by sending that message.
        let set_aside = self.browsing.take().filter(|(texts, at)| at + 1 < texts.len()).and_then(|(mut t, _)| t.pop());
        for text in set_aside.as_deref().into_iter().chain([text]) {
            if !text.trim().is_empty() && self.entries.last().is_none_or(|last| last != text) {
                self.entries.push(text.into());
            }
        }
    }

    fn step(&mut self, step: isize, draft: &mut Editor) {
        let fresh = || ([&self.entries[..], &[String::new()]].concat(), self.entries.len());
        let (texts, at) = self.browsing.get_or_insert_with(fresh);
        if let Some(next) = at.checked_add_signed(step).filter(|&next| next < texts.len()) {
            texts[*at] = draft.text().into();
            draft.set_text(&texts[next]);
            *at = next;
        }
    }
}

/// A message as a draft that would send it again, and not run as a command.
pub(super) fn as_typed(text: String) -> String {
    if text.starts_with('/') && !text.contains('\n') { format!("/{text}") } else { text }
}

impl State {
    pub(super) fn edit_draft(&mut self, input: &Input) {
        match (self.draft.handle(input), input.key()) {
            (Some(false), "Up") => self.recall.step(-1, &mut self.draft),
            (Some(false), "Down") => self.recall.step(1, &mut self.draft),
            _ => {}
        }
    }

    /// Sends the given text, or else submits the draft.
    pub fn send(&mut self, text: Option<&str>) -> Handled {
        if let Some(text) = text {
            return self.enqueue(text);
        }
        let typed = self.draft.text().to_owned();
        self.clear_draft();
        let handled = match action::parse(&typed) {
            Some(("", None)) => self.help(None),
            Some((name, argument)) => action::named(name).and_then(|action| self.run(action, argument)),
            None if typed.starts_with("//") && !typed.contains('\n') => self.enqueue(&typed[1..]),
            None => self.enqueue(&typed),
        };
        handled.inspect_err(|_| self.give_back([typed]))
    }

    pub fn palette(&mut self, _: Option<&str>) -> Handled {
        self.dialogs.push(Box::new(Palette::default()));
        Ok(())
    }

    fn enqueue(&mut self, text: &str) -> Handled {
        let continues_text = self.model.as_ref().is_some_and(|model| !model.chats) && self.loading.is_none();
        if text.trim().is_empty() && !continues_text {
            return self.end(None);
        }
        self.queue.push_back(text.into());
        if self.model.is_none() && self.loading.is_none() {
            self.choose_model(None)?;
        }
        self.end(None)
    }

    pub(super) fn clear_draft(&mut self) {
        self.recall.remember(self.draft.text());
        self.draft.set_text("");
    }

    /// Returns words that did not reach the model to the draft, followed by all that waited behind them.
    pub(super) fn give_back_with_queue(&mut self, refused: Option<String>) {
        let waiting = std::mem::take(&mut self.queue);
        self.give_back(refused.into_iter().chain(waiting).map(as_typed));
    }

    pub(super) fn give_back(&mut self, texts: impl IntoIterator<Item = String>) {
        let texts = texts.into_iter().chain([self.draft.text().to_owned()]);
        self.draft.set_text(&texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n"));
    }

    pub(super) fn keep_abandoned(&mut self, text: String) {
        self.recall.remember(&text);
        self.notify(Tone::Plain, "Nothing was changed. Up recalls what you had written.");
    }
}
