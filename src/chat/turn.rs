//! The life of one reply, from its request to its ending. The chat and `ask` both go through it.

use super::{Conversation, Ending, Id};
use crate::generate::Token;
use crate::service::{JobId, ReplyRequest};
use crate::task::Progress;
use crate::text::Message;

pub struct Turn {
    pub job: JobId,
    /// The id of the reply.
    pub message: Id,
    pub state: TurnState,
    pub origin: Origin,
    /// The last message in view before the turn, which is in view again if the turn is undone.
    pub viewed: Option<Id>,
    /// The progress of prefill or loading. The next token clears it.
    pub progress: Option<Progress>,
}

/// The states of a turn, in order. The first two hold the request until it can be sent to the service.
pub enum TurnState {
    /// The user has yet to agree that the conversation may go to an endpoint.
    AwaitingConsent(ReplyRequest),
    /// The question is saved first, so that it survives if running the model kills the process.
    Saving {
        request: ReplyRequest,
        /// The number of the save that has the question, once that is under way.
        save: Option<u64>,
    },
    Prefill,
    Streaming {
        tokens: u32,
    },
}

/// What to undo if the model refuses.
#[derive(Clone, Copy)]
pub enum Origin {
    /// A new message and its reply.
    Sent,
    /// Another reply to a message that was there.
    Branched,
    /// A copy of a reply that must stay as it was, for the model to continue.
    Copied,
    /// The continuation of a reply that had this ending.
    Reopened(Option<Ending>),
}

impl Turn {
    /// `message` is the reply, and must be last in view. The messages before it become the request's prompt.
    pub fn new(job: JobId, message: Id, origin: Origin, conversation: &Conversation, request: ReplyRequest) -> Self {
        let messages = conversation.messages(conversation.path().len() - 1);
        let state = TurnState::Saving { request: ReplyRequest { messages, ..request }, save: None };
        Self { job, message, state, origin, viewed: None, progress: None }
    }

    pub fn await_consent(&mut self) {
        if let TurnState::Saving { request, .. } = &mut self.state {
            self.state = TurnState::AwaitingConsent(std::mem::take(request));
        }
    }

    pub fn awaits_consent(&self) -> bool {
        matches!(self.state, TurnState::AwaitingConsent(_))
    }

    pub fn consent(&mut self) {
        if let TurnState::AwaitingConsent(request) = &mut self.state {
            self.state = TurnState::Saving { request: std::mem::take(request), save: None };
        }
    }

    /// Moves from `Saving` to `Prefill`, and returns the request to send. In any other state it does nothing.
    pub fn start(&mut self) -> Option<ReplyRequest> {
        let TurnState::Saving { request, .. } = &mut self.state else { return None };
        let request = std::mem::take(request);
        self.state = TurnState::Prefill;
        Some(request)
    }

    /// How many tokens this turn has added to the reply.
    pub fn tokens(&self) -> u32 {
        if let TurnState::Streaming { tokens } = self.state { tokens } else { 0 }
    }

    pub fn extend(&mut self, conversation: &mut Conversation, token: Token) {
        self.state = TurnState::Streaming { tokens: self.tokens() + 1 };
        self.progress = None;
        conversation.extend(self.message, token);
    }

    pub fn end(self, conversation: &mut Conversation, ending: Ending) {
        conversation.set_finish(self.message, Some(ending));
    }

    /// Takes back a turn that has no token yet, and returns the message that began it, if one did.
    pub fn undo(self, conversation: &mut Conversation) -> Option<Message> {
        let mut sent = None;
        match self.origin {
            Origin::Reopened(ending) => conversation.set_finish(self.message, ending),
            Origin::Branched | Origin::Copied => {
                conversation.withdraw();
            }
            Origin::Sent => {
                conversation.withdraw();
                sent = conversation.withdraw().map(|node| node.message);
            }
        }
        if let Some(id) = self.viewed {
            conversation.select(id);
        }
        sent
    }
}
