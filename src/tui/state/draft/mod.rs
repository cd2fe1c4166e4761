//! The draft: sending it, running it as a command, and getting earlier words back into it.

mod attachments;
mod completion;
mod drops;
mod recall;

pub use attachments::{Attachments, Chip};
pub use completion::{Completion, Offer};
pub use recall::Recall;

use super::{Effect, Focus, HistoryMode, State, Tone};
use crate::files::si;
use crate::text::Message;
use crate::tui::action::{self, Handled};
use crate::tui::dialog::Palette;
use crate::tui::input::Input;
use crate::tui::widget::editor::{Editor, REDO, UNDO};

/// The limit on a draft, far above any context length. All of a draft is laid out, and saved at each change.
const MAX_BYTES: u64 = 4_000_000;
/// The limit on a one-line box. It is lower because a query is matched against every item at each key press.
const MAX_LINE_BYTES: u64 = 4000;

/// Escapes a leading slash, so that a message put back in the draft is not run as a command.
pub(super) fn as_typed(text: String) -> String {
    if text.starts_with('/') && !text.contains('\n') { format!("/{text}") } else { text }
}

/// Undoes the escaping of [`as_typed`].
pub(super) fn as_sent(typed: &str) -> &str {
    if typed.starts_with("//") && !typed.contains('\n') { &typed[1..] } else { typed }
}

fn paragraphs(texts: impl Iterator<Item = String>) -> String {
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}

impl State {
    pub(super) fn edit_draft(&mut self, input: &Input) {
        if !matches!(input.key(), "Up" | "Down") {
            // A cleared text that was recalled is the draft again, and can be deleted for good.
            self.recall.cleared.retain(|text| text != self.draft.text());
        }
        let before_undo = [UNDO, REDO].concat().contains(&input.key()).then(|| self.draft.text().to_owned());
        match (self.draft.handle(input), input.key()) {
            (_, "Up") if self.draft.text().is_empty() && !self.queue.is_empty() => {
                let latest = self.queue.pop_back();
                self.return_messages_to_draft(latest, None);
            }
            (Some(false), "Up") => self.recall.step(-1, &mut self.draft),
            (Some(false), "Down") => self.recall.step(1, &mut self.draft),
            (Some(true), _) => {
                if let Input::Text(text) = input {
                    self.check_for_drop(text);
                } else if let Some(before) = before_undo {
                    self.follow_undo(&before);
                }
                self.complete();
            }
            _ => {}
        }
    }

    pub(super) fn draft_has_focus(&self) -> bool {
        self.dialogs.is_empty() && self.focus == Focus::Draft
    }

    /// Runs after every update, to keep the set-aside text, the attachments and the completion popup in step with the
    /// draft.
    pub(super) fn sync_draft(&mut self) {
        if let Some(text) = self.set_aside.take_if(|_| action::parse(self.draft.text()).is_none())
            && text != self.draft.text()
        {
            self.prepend_to_draft([text]);
        }
        self.attachments.pastes.retain(|(_, pasted)| self.draft.text().contains(pasted));
        self.close_stale_completion();
        self.count_attachments();
    }

    /// Starts a command in the draft for the user to finish. What was there returns afterwards.
    pub(super) fn begin_command(&mut self, command: &str) {
        if self.set_aside.is_none() && !self.draft.text().is_empty() {
            self.set_aside = Some(self.draft.text().into());
        }
        self.draft.set_text(&format!("/{command} "));
        self.set_focus(Focus::Draft);
        self.complete();
    }

    pub fn new_line(&mut self, _: Option<&str>) -> Handled {
        self.edit_draft(&Input::Text("\n".into()));
        Ok(())
    }

    pub(super) fn dialog_editor(&mut self) -> Option<&mut Editor> {
        self.dialogs.iter_mut().rev().find_map(|dialog| dialog.editor())
    }

    /// Returns the editor of the topmost dialog that has one, or else the draft.
    pub(super) fn active_editor(&mut self) -> &mut Editor {
        self.dialogs.iter_mut().rev().find_map(|dialog| dialog.editor()).unwrap_or(&mut self.draft)
    }

    pub fn open_editor(&mut self, what: Option<&str>) -> Handled {
        match what {
            None => {}
            Some("system") if self.dialogs.is_empty() => self.system(None)?,
            Some("system") => {}
            Some(other) => return Err(format!("/editor {other}: expected system, or nothing for the draft")),
        }
        if self.dialogs.last_mut().is_none_or(|dialog| dialog.editor().is_some()) {
            let text = self.active_editor().text().into();
            self.effects.push(Effect::Edit(text));
        }
        Ok(())
    }

    pub(super) fn not_edited(&mut self, problem: String, saved: Option<String>) -> Handled {
        let Some(text) = saved else { return Err(problem) };
        self.recall.remember(&text);
        Err(format!("{problem} Up, in the draft, recalls what it had saved."))
    }

    /// Sends the given text, or else submits the draft.
    pub fn send(&mut self, text: Option<&str>) -> Handled {
        let awaits_files = !self.attachments.reading.is_empty() && action::parse(self.draft.text()).is_none();
        if awaits_files || !self.attachments.pastes.is_empty() {
            self.prepend_to_draft(text.map(|text| as_typed(text.into())));
            self.attachments.held = Some(self.draft.text().into());
            return Ok(());
        }
        if let Some(text) = text {
            return self.enqueue(text);
        }
        let typed = self.draft.text().to_owned();
        self.clear_draft();
        let handled = match action::parse(&typed) {
            Some(("", None)) => self.help(None),
            Some((name, argument)) => action::named(name).and_then(|action| {
                self.run(action, argument)?;
                self.last_command = argument.map(|_| (action.command, typed.clone()));
                Ok(())
            }),
            None => self.enqueue(as_sent(&typed)),
        };
        handled.inspect_err(|_| self.prepend_to_draft([typed]))
    }

    /// Puts a typed command that has failed in the background back in the draft, unless that is in use again.
    pub(super) fn restore_failed_command(&mut self, failed: &[&str]) {
        if let Some((_, typed)) = self.last_command.take_if(|(command, _)| failed.contains(command))
            && self.draft.text().is_empty()
        {
            self.draft.set_text(&typed);
        }
    }

    pub fn palette(&mut self, _: Option<&str>) -> Handled {
        self.dialogs.push(Box::new(Palette::default()));
        Ok(())
    }

    fn enqueue(&mut self, words: &str) -> Handled {
        let message = self.attachments.with(words.into());
        let continues_text = self.model.as_ref().is_some_and(|model| !model.chats) && self.loading.is_none();
        if message.is_blank() && !continues_text {
            return self.end(None);
        }
        self.attachments.clear();
        self.recall.cleared.clear();
        self.queue.push_back(message);
        if self.model.is_none() && self.loading.is_none() {
            self.choose_model(None)?;
        }
        self.end(None)
    }

    /// Clears the draft. Text that a recalled message displaced is set aside, to be restored afterwards.
    pub(super) fn clear_draft(&mut self) {
        let displaced = paragraphs(self.recall.stop_browsing().into_iter().chain(self.set_aside.take()));
        self.set_aside = Some(displaced).filter(|text| !text.is_empty());
        self.recall.remember(self.draft.text());
        self.draft.set_text("");
    }

    /// Clears the draft, but leaves its words in the history.
    pub(super) fn put_draft_away(&mut self) {
        let text = self.draft.text().to_owned();
        if self.history.mode == HistoryMode::On
            && action::parse(&text).is_none()
            && !self.recall.cleared.contains(&text)
        {
            self.recall.cleared.push(text);
        }
        self.clear_draft();
    }

    /// Moves a refused message, and all the messages queued behind it, back into the draft.
    pub(super) fn return_queue_to_draft(&mut self, refused: Option<Message>) {
        let waiting = std::mem::take(&mut self.queue);
        self.return_messages_to_draft(refused.into_iter().chain(waiting), None);
    }

    /// Returns messages, and a draft that [`State::unsent`] gave, to the draft and its attached files.
    pub(super) fn return_messages_to_draft(
        &mut self,
        messages: impl IntoIterator<Item = Message>,
        unsent: Option<Message>,
    ) {
        let mut words: Vec<_> =
            messages.into_iter().map(|message| as_typed(self.attachments.take_from(&message))).collect();
        words.extend(unsent.map(|unsent| self.attachments.take_from(&unsent)));
        self.prepend_to_draft(words);
    }

    /// Returns all unsent text and attachments as one message, including text in dialogs and hidden edits.
    pub(super) fn unsent(&self) -> Message {
        let draft = self.set_aside.as_deref().unwrap_or(self.draft.text());
        let cleared = self.recall.cleared.iter().map(String::as_str).filter(|&text| text != draft);
        let drafts = cleared.chain(self.recall.hidden_edits()).chain([draft]);
        // A command's name is not worth a place in the history.
        let drafts = drafts.filter(|text| !matches!(action::parse(text), Some((_, None)))).map(String::from);
        self.attachments.with(paragraphs(drafts.chain(self.dialogs.iter().filter_map(|dialog| dialog.unsaved_text()))))
    }

    fn prepend_to_draft(&mut self, texts: impl IntoIterator<Item = String>) {
        self.draft.set_text(&paragraphs(texts.into_iter().chain([self.draft.text().to_owned()])));
    }

    /// A paste is refused whole, never cut.
    pub(super) fn check_room_for(&mut self, text: &str) -> Handled {
        let is_line = self.dialogs.last_mut().map_or(self.focus == Focus::Find, |dialog| dialog.editor().is_none());
        let (held, limit) = if is_line { (0, MAX_LINE_BYTES) } else { (self.active_editor().text().len(), MAX_BYTES) };
        let bytes = (held + text.len()) as u64;
        if bytes <= limit {
            return Ok(());
        }
        Err(format!("Nothing was added: the text would have {}, and the limit is {}.", si(bytes), si(limit)))
    }

    pub(super) fn remember_abandoned_text(&mut self, text: String) {
        self.recall.remember(&text);
        self.notify(Tone::Plain, "Nothing was changed. Up recalls what you had written.");
    }
}
