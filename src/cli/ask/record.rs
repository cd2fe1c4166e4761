//! The conversation of `ask --save` and `ask --resume`.

use std::time::{Duration, Instant};

use anyhow::ensure;
use jiff::Timestamp;

use super::REPLY;
use crate::chat::store::{
    Answer, Draft, Request, SAVE_DELAY, Snapshot, Store, StoreError, StoreWriter, Stored, Tracker, Unsaved,
};
use crate::chat::{Conversation, Ending, Id, Origin, Reply, Turn};
use crate::cli::note;
use crate::config::Settings;
use crate::generate::{Sampling, Token};
use crate::service::{ModelInfo, Outcome, ReplyRequest};
use crate::text::{Message, Role};

/// How long a finished reply waits for another program to unlock the store.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(120);

pub struct Record {
    pub conversation: Conversation,
    /// The model that the conversation last used.
    pub model: Option<String>,
    pub sampling: Option<Sampling>,
    /// When the tokens that have come since the last save are to be saved.
    pub due: Option<Instant>,
    writer: StoreWriter,
    last_save: u64,
    turn: Option<Turn>,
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
        let (tracker, stored) = match resume {
            Some(id) => {
                let stored = Store::open_to_read(&path)?.open_by(id)?;
                // Its drafts stay in the store, for the chat.
                (Tracker::resuming(fresh_id(), stored.snapshot(Draft::default()), Vec::new()), stored)
            }
            None => {
                let now = Timestamp::now();
                (Tracker::new(fresh_id()), Stored::new(Conversation::new(fresh_id(), now, String::new()), now))
            }
        };
        let writer = StoreWriter::spawn(path, settings.folders.conversation_caches())?;
        writer.send(Request::Track(tracker.into()));
        let Stored { conversation, model, sampling, .. } = stored;
        Ok(Self { conversation, model, sampling, due: None, writer, last_save: 0, turn: None })
    }

    /// Saves the question, and returns the request with the whole conversation as its prompt. A locked store only
    /// causes a warning, because a later save can succeed.
    pub fn begin(
        &mut self,
        question: Message,
        model: &ModelInfo,
        request: ReplyRequest,
    ) -> Result<ReplyRequest, StoreError> {
        let now = Timestamp::now();
        self.conversation.add(usize::MAX, fresh_id(), now, question, None);
        let reply = Reply::new(&model.id, &model.weights, &self.conversation.system, request.seed);
        let id = fresh_id();
        self.conversation.add(usize::MAX, id, now, Message::new(Role::Assistant, ""), Some(reply));
        self.model = Some(model.id.clone());
        self.sampling = Some(request.sampling);
        let mut turn = Turn::new(REPLY, id, Origin::Sent, &self.conversation, request);
        match self.save_and_wait() {
            Err(StoreError::Locked(path)) => {
                note(&format!("llamatty: another program keeps {} locked, so this is saved later", path.display()));
            }
            outcome => outcome?,
        }
        let request = turn.start().expect("a new turn waits only to be saved");
        self.turn = Some(turn);
        Ok(request)
    }

    pub fn extend(&mut self, token: Token) {
        if let Some(turn) = &mut self.turn {
            turn.extend(&mut self.conversation, token);
        }
        self.due.get_or_insert_with(|| Instant::now() + SAVE_DELAY);
    }

    /// Returns the conversation once it is on disk. `outcome` is `None` if streaming failed, as on a closed pipe.
    pub fn end(mut self, outcome: Option<&Outcome>) -> Result<Conversation, StoreError> {
        if let Some(turn) = self.turn.take() {
            let conversation = &mut self.conversation;
            match outcome {
                // A question that does not fit the context would make every later one fail too.
                Some(Outcome::Refused(_)) => {
                    turn.undo(conversation);
                }
                Some(&Outcome::Replied(finish)) => turn.end(conversation, finish.into()),
                Some(Outcome::Failed(_)) => turn.end(conversation, Ending::Failed),
                _ => turn.end(conversation, Ending::Interrupted),
            }
        }
        let deadline = Instant::now() + MAX_LOCK_WAIT;
        while matches!(self.save_and_wait(), Err(StoreError::Locked(_))) && Instant::now() < deadline {}
        self.writer.finish()?;
        Ok(self.conversation)
    }

    /// Starts a save without waiting for it. If it fails, a later save writes the same changes.
    pub fn save(&mut self) {
        self.due = None;
        self.last_save += 1;
        let snapshot = Snapshot {
            conversation: self.conversation.clone(),
            model: self.model.clone(),
            sampling: self.sampling,
            draft: Draft::default(),
            taken: Timestamp::now(),
        };
        self.writer.send(Request::Save { number: self.last_save, snapshot: snapshot.into(), wipe: false });
    }

    fn save_and_wait(&mut self) -> Result<(), StoreError> {
        self.save();
        let outcome = self.writer.answers().iter().find_map(|answer| match answer {
            Answer::Saved(number, outcome) if number == self.last_save => Some(outcome),
            _ => None,
        });
        outcome.unwrap_or(Ok(())).map_err(|Unsaved { error, .. }| error)
    }
}
