//! The conversation and the history: saving it as it changes, opening a stored one, and keeping one private.

mod departure;

use std::path::PathBuf;

use jiff::Timestamp;

pub use departure::Departure;

use super::{Effect, State, Tone};
use crate::chat::store::{Answer, Draft, Request, SAVE_DELAY, Snapshot, Stored, Tracker};
use crate::chat::{Conversation, Ending, Id, TurnState};
use crate::service::RemoteId;
use crate::text::Role;
use crate::tui::action::{Handled, shortcut};
use crate::tui::dialog::HistoryScreen;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum HistoryMode {
    /// `history = false`.
    #[default]
    Off,
    /// The history can be read, but nothing from this chat is written to it.
    Private,
    On,
}

#[derive(Default)]
pub struct History {
    pub mode: HistoryMode,
    /// Why the last write failed, until one succeeds.
    pub write_error: Option<String>,
    /// The path of the history file, if this run creates it.
    pub new_file: Option<PathBuf>,
    /// Whether the last write failed and left text of this conversation unsaved.
    has_unsaved_text: bool,
    /// Whether the store has been told which conversation is open.
    is_tracked: bool,
    /// Whether any text of this conversation has been sent to the store.
    has_words: bool,
    /// Whether the store has ever been given a draft, of which `/private` must leave no trace.
    has_stored_draft: bool,
    due: Option<Timestamp>,
    last_save: u64,
    /// The number of the save that must finish before the chat quits.
    quit_after_save: Option<u64>,
    /// The length of the message queue at the last write.
    queued: usize,
    /// How many deletions can be undone.
    removed: usize,
}

impl History {
    pub(super) fn due(&self) -> Option<Timestamp> {
        self.due
    }
}

impl State {
    pub fn browse_history(&mut self, query: Option<&str>) -> Handled {
        self.check_history_is_on()?;
        self.save_now();
        let screen =
            HistoryScreen::new(query.unwrap_or_default(), self.conversation.id, self.history.removed, self.now);
        self.dialogs.push(Box::new(screen));
        Ok(())
    }

    pub fn resume(&mut self, id: Option<&str>) -> Handled {
        let Some(id) = id else { return self.browse_history(None) };
        self.check_history_is_on()?;
        self.ask_store(Request::Load(id.into()));
        Ok(())
    }

    pub fn rename(&mut self, title: Option<&str>) -> Handled {
        self.conversation.name = title.map(String::from);
        self.save_now();
        self.notify(Tone::Success, if title.is_some() { "Renamed." } else { "The first message is the title again." });
        Ok(())
    }

    /// Never a toggle: a second `/private` must not store what the first one kept out.
    pub fn private(&mut self, switch: Option<&str>) -> Handled {
        self.check_history_is_on()?;
        let text = match switch {
            None | Some("on") => {
                // Unsent text is private too, so any stored draft is wiped.
                let wipe = std::mem::take(&mut self.history.has_stored_draft);
                self.save_with(Draft::default(), wipe);
                self.history.mode = HistoryMode::Private;
                self.remove_cache();
                match self.resumable() {
                    Some(_) => format!("What was said before stays stored; {} can delete it.", shortcut("history")),
                    None => "/private off stores this conversation after all.".into(),
                }
            }
            Some("off") => {
                self.history.mode = HistoryMode::On;
                self.save_now();
                "This conversation is stored, all of it.".into()
            }
            Some(other) => return Err(format!("/private {other}: expected on or off")),
        };
        self.notify(Tone::Plain, text);
        Ok(())
    }

    fn check_history_is_on(&self) -> Handled {
        let is_on = self.history.mode != HistoryMode::Off;
        is_on.then_some(()).ok_or_else(|| "There is no history, because the settings say history = false.".into())
    }

    /// The conversation's id, if the store has been given any of it.
    pub fn resumable(&self) -> Option<Id> {
        self.history.has_words.then_some(self.conversation.id)
    }

    /// Ends the reply and writes what is left. Call it last, however the chat ends.
    pub fn close(&mut self) -> Vec<Effect> {
        self.interrupt();
        self.save_now();
        std::mem::take(&mut self.effects)
    }

    /// Runs after every update. A sent message is saved at once, and other changes after `SAVE_DELAY`.
    pub(super) fn autosave(&mut self, may_have_changed: bool) {
        let asked: Vec<_> = self.dialogs.iter_mut().flat_map(|dialog| dialog.take_requests()).collect();
        for request in asked {
            if let Request::Rename(id, name) = &request
                && *id == self.conversation.id
            {
                self.conversation.name.clone_from(name);
            }
            self.ask_store(request);
        }
        if self.history.mode != HistoryMode::On {
            return self.start_turn();
        }
        let is_new_turn =
            self.turn.as_ref().is_some_and(|turn| matches!(turn.state, TurnState::Saving { save: None, .. }));
        let is_due = self.history.due.is_some_and(|due| due <= self.now);
        if is_new_turn || is_due || self.queue.len() != self.history.queued {
            self.save_now();
        } else if may_have_changed {
            self.history.due.get_or_insert(self.now + SAVE_DELAY);
        }
        if let Some(turn) = &mut self.turn
            && let TurnState::Saving { save, .. } = &mut turn.state
        {
            save.get_or_insert(self.history.last_save);
        }
        // A reply does not wait for its save while the store is failing.
        if self.history.write_error.is_some() {
            self.start_turn();
        }
    }

    fn stored_draft(&self) -> Draft {
        Draft { queue: self.queue.iter().cloned().collect(), unsent: self.unsent() }
    }

    fn save_now(&mut self) {
        self.save_with(self.stored_draft(), false);
    }

    fn save_with(&mut self, draft: Draft, wipe: bool) {
        self.history.due = None;
        self.history.queued = draft.queue.len();
        if self.history.mode != HistoryMode::On {
            return;
        }
        if !self.history.is_tracked {
            let author = self.next_id();
            self.track(Tracker::new(author));
        }
        let model = self.ready_model().ok();
        let snapshot = Snapshot {
            conversation: self.conversation.clone(),
            model: model.map(|model| model.id.clone()),
            sampling: model.map(|_| self.sampling()),
            draft,
            taken: self.now,
        };
        self.history.has_words = !snapshot.is_empty();
        self.history.has_stored_draft |= !snapshot.draft.is_empty();
        self.history.last_save += 1;
        self.ask_store(Request::Save { number: self.history.last_save, snapshot: snapshot.into(), wipe });
    }

    fn track(&mut self, tracker: Tracker) {
        self.history.is_tracked = true;
        self.ask_store(Request::Track(tracker.into()));
    }

    /// Stops saving the open conversation under its current tracker.
    fn untrack(&mut self) {
        self.history.is_tracked = false;
        self.history.has_words = false;
        self.history.has_unsaved_text = false;
    }

    fn ask_store(&mut self, request: Request) {
        self.effects.push(Effect::Store(request));
    }

    /// Call this before replacing the conversation. The draft moves to the new one.
    pub(super) fn leave_conversation(&mut self) {
        self.save_with(Draft::default(), false);
        self.untrack();
    }

    pub(super) fn on_store_answer(&mut self, answer: Answer) -> Handled {
        let is_handled_by_dialog = self.dialogs.last_mut().is_some_and(|dialog| dialog.on_store_answer(&answer));
        match answer {
            Answer::Saved(number, outcome) => {
                self.history.has_unsaved_text = outcome.as_ref().is_err_and(|unsaved| unsaved.has_words);
                self.history.write_error = outcome.err().map(|unsaved| unsaved.error.to_string());
                if let Some(turn) = &self.turn
                    && matches!(turn.state, TurnState::Saving { save: Some(save), .. } if save <= number)
                {
                    self.start_turn();
                }
                if self.history.quit_after_save.take_if(|save| *save <= number).is_some() {
                    self.ask_or_depart(Departure::Quit);
                }
            }
            Answer::Loaded(stored) => {
                if is_handled_by_dialog {
                    self.dialogs.pop();
                }
                if stored.conversation.id != self.conversation.id {
                    self.ask_or_depart(Departure::Open(stored));
                }
            }
            Answer::Removed(id) => {
                self.history.removed += 1;
                if id == self.conversation.id {
                    self.untrack();
                    self.remove_cache();
                    if self.history.mode == HistoryMode::On {
                        self.interrupt();
                        self.conversation = Conversation::new(id, self.now, self.conversation.system.clone());
                        self.start_over();
                    }
                }
            }
            Answer::Restored(_) => self.history.removed = self.history.removed.saturating_sub(1),
            Answer::Failed(error) if !is_handled_by_dialog => return Err(error.to_string()),
            _ => {}
        }
        Ok(())
    }

    /// Shows a stored conversation with its drafts. Nothing is sent until the user says so.
    pub fn reopen(&mut self, mut stored: Stored) {
        self.interrupt();
        if self.history.mode == HistoryMode::On && self.history.write_error.is_none() {
            // The draft stays with the conversation that it was written for.
            self.save_now();
            self.untrack();
            self.queue.clear();
            self.clear_draft();
            self.set_aside = None;
            self.attachments.clear();
        }
        // Reset the screen as for a new conversation.
        self.start_over();

        let unfinished = stored
            .conversation
            .tree()
            .into_iter()
            .filter(|node| node.reply.as_ref().is_some_and(|it| it.finish.is_none()));
        for id in unfinished.map(|node| node.id).collect::<Vec<_>>() {
            stored.conversation.set_finish(id, Some(Ending::Interrupted));
        }
        self.conversation = stored.conversation.clone();
        self.reopened_sampling = stored.sampling.map(|sampling| self.flag_sampling.over(sampling));
        if let Some(sampling) = self.reopened_sampling {
            self.override_sampling(sampling);
        }
        for node in self.conversation.path().filter(|node| node.message.role == Role::User) {
            self.recall.remember(&super::draft::as_typed(node.message.text().into()));
        }
        let inherited: Vec<_> = stored.drafts.iter().map(|(author, _)| *author).collect();
        // Two chats that had the conversation open may have stored identical drafts.
        stored.drafts.dedup_by(|(_, one), (_, other)| one == other);
        for (_, Draft { queue, unsent }) in std::mem::take(&mut stored.drafts).into_iter().rev() {
            self.return_messages_to_draft(queue, Some(unsent));
        }
        let saved = stored.snapshot(if inherited.is_empty() { Draft::default() } else { self.stored_draft() });
        self.history.has_words = true;
        self.history.has_stored_draft |= !inherited.is_empty();
        let author = self.next_id();
        self.track(Tracker::resuming(author, saved, inherited));
        self.measure();
    }

    pub(super) fn notify_model_missing(&mut self, model: &str) {
        let remedy = RemoteId::parse(model).map_or("", |_| " An endpoint opens only when you choose it.");
        let text = format!("This conversation was held with {model}, which is not on this machine.{remedy}");
        self.notify(Tone::Plain, text);
    }
}
