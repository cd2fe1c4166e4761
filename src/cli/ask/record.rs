//! The conversation of `ask --save` and `ask --resume`.

use std::time::{Duration, Instant};

use anyhow::ensure;
use jiff::Timestamp;

use crate::chat::store::{Draft, Store, StoreError, Tracker};
use crate::chat::{Conversation, Ending, Id, Reply};
use crate::cli::note;
use crate::config::Settings;
use crate::generate::Token;
use crate::text::{Message, Role};
use crate::worker::{ModelInfo, Outcome};

/// Half of the second that a crash may cost.
const SAVE_EVERY: Duration = Duration::from_millis(500);

pub struct Record {
    pub conversation: Conversation,
    /// The one that a resumed conversation was held with.
    pub model: Option<String>,
    store: Store,
    tracker: Tracker,
    reply: Id,
    saved: Instant,
}

fn fresh_id() -> Id {
    Id(fastrand::u64(..))
}

impl Record {
    /// `resume` is the flag, and the id if it has one.
    pub fn open(settings: &Settings, resume: Option<Option<&str>>) -> anyhow::Result<Self> {
        ensure!(settings.keeps_history(), "the settings say history = false; remove that to use --save or --resume");
        let path = settings.folders.history();
        if resume.is_none() && !path.exists() {
            note(&format!("Conversations are kept in {}", path.display()));
        }
        let store = if resume.is_some() { Store::open_existing(&path)? } else { Store::open(&path)? };
        let (tracker, conversation, model) = match resume.map(|id| store.open_by(id)).transpose()? {
            Some(mut stored) => {
                // They stay in the store, for the chat.
                stored.drafts.clear();
                (Tracker::resuming(fresh_id(), &stored), stored.conversation, stored.model)
            }
            None => (Tracker::new(fresh_id()), Conversation::new(fresh_id(), Timestamp::now(), String::new()), None),
        };
        Ok(Self { conversation, model, store, tracker, reply: fresh_id(), saved: Instant::now() })
    }

    /// Puts the question on disk, and returns what the model is to see.
    pub fn begin(&mut self, question: Message, model: &ModelInfo, seed: u64) -> Result<Vec<Message>, StoreError> {
        let (conversation, now) = (&mut self.conversation, Timestamp::now());
        conversation.add(usize::MAX, fresh_id(), now, question, None);
        let messages = conversation.messages(usize::MAX);
        let reply = Reply::new(&model.id, &model.weights, &conversation.system, seed);
        conversation.add(usize::MAX, self.reply, now, Message::new(Role::Assistant, ""), Some(reply));
        self.save().map(|()| messages)
    }

    pub fn extend(&mut self, token: Token) -> Result<(), StoreError> {
        self.conversation.extend(self.reply, token);
        if self.saved.elapsed() < SAVE_EVERY { Ok(()) } else { self.save() }
    }

    /// `None` is a reply that its reader left.
    pub fn end(&mut self, outcome: Option<&Outcome>) -> Result<(), StoreError> {
        match outcome {
            // Or else it would be in the way of every later question.
            Some(Outcome::Refused(_)) => drop([self.conversation.withdraw(), self.conversation.withdraw()]),
            Some(&Outcome::Replied(finish)) => self.conversation.set_finish(self.reply, Some(finish.into())),
            Some(Outcome::Failed(_)) => self.conversation.set_finish(self.reply, Some(Ending::Failed)),
            _ => self.conversation.set_finish(self.reply, Some(Ending::Interrupted)),
        }
        self.save()
    }

    fn save(&mut self) -> Result<(), StoreError> {
        while let Some(update) = self.tracker.changes(&self.conversation, None, Draft::default(), Timestamp::now())
            && !self.store.write(&update)?
        {
            self.tracker.start_again();
        }
        self.saved = Instant::now();
        Ok(())
    }
}
