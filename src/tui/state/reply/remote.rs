//! Remote models: asking for consent before a conversation goes to an endpoint, and the features that endpoints lack.

use std::collections::HashSet;

use crate::chat::{Id, Node, Origin, Turn};
use crate::service::{JobId, ModelInfo, RemoteId, RemoteInfo};
use crate::text::Role;
use crate::tui::action::{Handled, shortcut};
use crate::tui::dialog::Confirm;
use crate::tui::state::{KNOBS, Knob, Message, State, Tone};

#[derive(Default)]
pub struct Consent {
    /// The conversation that may go to the endpoint in use.
    pub given: Option<Id>,
    /// How many dialogs were open before the consent dialog.
    dialogs_beneath: usize,
}

impl State {
    pub fn remote(&self) -> Option<&RemoteInfo> {
        self.model.as_ref()?.remote.as_ref()
    }

    /// Every reply passes through here, so no way of opening a conversation or a model bypasses the question.
    pub(super) fn ask_for_consent(&mut self, turn: &mut Turn) {
        let is_agreed = self.consent.given == Some(self.conversation.id);
        let Some(remote) = self.remote().filter(|remote| !is_agreed && self.is_new_to(remote, turn.origin)) else {
            return;
        };
        let question = format!(
            "Send this conversation to {}? Its earlier messages, their attached files and the system prompt would \
             leave this machine.",
            remote.host
        );
        turn.await_consent();
        self.consent.dialogs_beneath = self.dialogs.len();
        self.dialogs.push(Box::new(Confirm::new(question, "send", Message::Consented(turn.job))));
    }

    /// Whether the conversation has messages, apart from the new turn, that were not exchanged with this endpoint.
    fn is_new_to(&self, remote: &RemoteInfo, origin: Origin) -> bool {
        let fresh = if matches!(origin, Origin::Sent) { 2 } else { 1 };
        let fresh: Vec<_> = self.conversation.path().rev().take(fresh).map(|node| node.id).collect();
        let mut earlier = self.conversation.tree();
        earlier.retain(|node| !fresh.contains(&node.id));
        let wrote = |node: &Node| {
            let id = node.reply.as_ref().and_then(|reply| RemoteId::parse(&reply.model));
            id.is_some_and(|id| id.endpoint == remote.endpoint)
        };
        let answered: HashSet<_> = earlier.iter().filter(|node| wrote(node)).filter_map(|node| node.parent).collect();
        !earlier.iter().all(|node| wrote(node) || node.message.role == Role::User && answered.contains(&node.id))
    }

    pub fn consented(&mut self, job: JobId) {
        if let Some(turn) = self.turn.as_mut().filter(|turn| turn.job == job && turn.awaits_consent()) {
            self.consent.given = Some(self.conversation.id);
            turn.consent();
        }
    }

    /// Treats a consent dialog that was closed without a yes as a refusal.
    pub fn check_consent_refused(&mut self) {
        if self.turn.as_ref().is_some_and(Turn::awaits_consent) && self.dialogs.len() <= self.consent.dialogs_beneath {
            self.fail_turn();
            self.notify(Tone::Plain, format!("Nothing was sent. {} chooses another model.", shortcut("model")));
        }
    }

    /// Fails on an endpoint, because `what` needs an assistant prefix, which OpenAI's protocol does not support.
    pub(super) fn check_is_local(&self, what: &str) -> Handled {
        let remedy = format!("{} writes the reply anew.", shortcut("retry"));
        self.remote().map_or(Ok(()), |_| Err(format!("{what} is unavailable on an endpoint; {remedy}")))
    }

    /// Records what a reply has revealed about the model, such as settings that the endpoint rejects.
    pub fn update_model(&mut self, updated: ModelInfo) {
        if let Some(model) = self.model.as_mut().filter(|model| model.id == updated.id) {
            *model = updated;
        }
    }

    /// Returns false if the endpoint is known to reject this setting at its current value.
    pub fn applies(&self, knob: &Knob) -> bool {
        let value = Some((knob.value)(&self.sampling()));
        self.remote().is_none_or(|remote| !remote.unavailable.iter().any(|known| known.covers(knob.setting, value)))
    }

    /// Tells the user that an endpoint's sampling cannot change in the middle of a reply.
    pub fn notify_remote_sampling(&mut self) {
        if self.remote().is_none() {
            return;
        }
        let mut text = "On an endpoint, sampling changes from the next reply.".to_owned();
        let lacking: Vec<_> = KNOBS.iter().filter(|knob| !self.applies(knob)).map(|knob| knob.label).collect();
        if !lacking.is_empty() {
            text += &format!(" Unavailable there: {}.", lacking.join(", "));
        }
        // A success notice, such as one about a preset, is extended rather than replaced.
        match self.notice.as_mut().filter(|notice| notice.tone == Tone::Success) {
            Some(notice) if !notice.text.ends_with(&text) => notice.text += &format!(" {text}"),
            _ => self.notify(Tone::Plain, text),
        }
    }
}
