//! Branches of a conversation: forking from an alternative token, editing a message, and stepping between versions.

use crate::chat::Origin;
use crate::chat::{Id, Node};
use crate::service::AssistantPrefix;
use crate::text::{Message, Role, TokenId};
use crate::tui::action::{Handled, shortcut};
use crate::tui::dialog::{MessageEditor, TokenView};
use crate::tui::state::{State, Tone};

/// A token to put in the place of token number `index` of a reply.
#[derive(Debug, Clone, PartialEq)]
pub struct Pick {
    pub message: Id,
    pub index: usize,
    pub id: TokenId,
    pub label: String,
}

impl State {
    pub fn inspect(&mut self, _: Option<&str>) -> Handled {
        let node = self.chosen().ok_or("There is no reply to inspect yet.")?;
        if node.reply.as_ref().is_none_or(|reply| reply.tokens.is_empty() && reply.finish.is_some()) {
            return Err("This message has no tokens to inspect: only a reply that a model wrote here has.".into());
        }
        let depth = self.depth_of(node.id)?;
        self.dialogs.push(Box::new(TokenView::new(node.id, depth)));
        Ok(())
    }

    pub(super) fn depth_of(&self, message: Id) -> Result<usize, String> {
        self.conversation.path().rposition(|node| node.id == message).ok_or("That reply is no longer in view.".into())
    }

    /// Forks a reply at a token. The new branch keeps the seed, so the picked token is the only cause of any
    /// difference.
    pub fn fork(&mut self, Pick { message, index, id, label }: Pick) -> Handled {
        self.check_is_local("Branching from a token")?;
        let depth = self.depth_of(message)?;
        let model = self.ready_model()?.clone();
        let written = self.conversation.at(depth).and_then(|node| Some((&node.message, node.reply.as_ref()?)));
        let (said, reply) = written.ok_or("That message has no tokens.")?;
        let before = reply.message_before(index, said);
        if let Some(existing) = self.identical_branch(message, index, id) {
            let text = if existing == message {
                "That is the token that was drawn, so the reply would be the same. Pick another, or turn a knob."
            } else {
                self.interrupt();
                self.conversation.select(existing);
                self.measure();
                "This version has that token already."
            };
            self.notify(Tone::Plain, text);
        } else if reply.model == model.id {
            let kept = reply.tokens[..index].iter().map(|token| token.id).collect();
            let assistant_prefix =
                AssistantPrefix::Fork { text: reply.message_before(0, said).content().into(), kept, picked: id };
            let mut reply = reply.forked_at(index);
            reply.weights = model.weights;
            reply.system = self.conversation.system.clone();
            self.interrupt();
            self.add_reply(depth, before, reply, assistant_prefix, Origin::Branched);
        } else if is_plain_text(&label) {
            // Token ids from another model are meaningless to this one, so the fork continues from text.
            self.interrupt();
            let text = if before.parts.is_empty() { label.trim_start().into() } else { before.content() + &*label };
            self.begin_reply(depth, Message::parse(Role::Assistant, &text), Origin::Branched);
            let words =
                "did not write this reply, so it goes on from the text. Earlier logprobs stay in the old branch.";
            self.notify(Tone::Plain, format!("{} {words}", model.name));
        } else {
            let author = &reply.model;
            let key = shortcut("model");
            return Err(format!("{label} is no whole text, and only {author} can go on from it; {key} opens a model."));
        }
        self.end(None)
    }

    /// Returns an existing version of `message` that forking with token `id` at `index` would reproduce.
    fn identical_branch(&self, message: Id, index: usize, id: TokenId) -> Option<Id> {
        let node = self.conversation.get(message)?;
        let forked = node.reply.as_ref()?;
        let model = self.model.as_ref()?;
        let ids = forked.tokens[..index].iter().map(|token| token.id).chain([id]);
        let is_identical = |other: &Node| {
            let Some(reply) = &other.reply else { return false };
            reply.tokens.iter().map(|token| token.id).take(index + 1).eq(ids.clone())
                && reply.message_before(0, &other.message) == forked.message_before(0, &node.message)
                && (&reply.model, &reply.weights, reply.seed) == (&model.id, &model.weights, forked.seed)
                && reply.system == self.conversation.system
                && reply.picked.iter().all(|&picked| picked <= index)
                && (index..reply.tokens.len()).all(|token| reply.sampling_at(token) == self.sampling())
        };
        let versions = self.conversation.branches(node).1.iter().filter_map(|&id| self.conversation.get(id));
        [node].into_iter().chain(versions).find(|other| is_identical(other)).map(|existing| existing.id)
    }

    pub fn edit(&mut self, which: Option<&str>) -> Handled {
        let last = |role| {
            self.conversation.path().take(self.depth_through_selection()).rfind(|node| node.message.role == role)
        };
        let node = match which {
            None => self.selected().or_else(|| last(Role::User)).ok_or("There is no message to edit yet.")?,
            Some("reply") => last(Role::Assistant).ok_or("There is no reply to edit yet.")?,
            Some(other) => return Err(format!("/edit {other}: expected reply, or nothing")),
        };
        self.dialogs.push(Box::new(MessageEditor::new(node)));
        Ok(())
    }

    pub fn edited(&mut self, id: Id, message: Message) -> Handled {
        let found = self.conversation.path().enumerate().find(|(_, node)| node.id == id);
        let Some((depth, role)) = found.map(|(depth, node)| (depth, node.message.role)) else {
            // The model refused the message while it was being edited.
            self.remember_abandoned_text(message.text().into());
            return Ok(());
        };
        if role == Role::User
            && let Err(problem) = self.ready_model()
        {
            self.remember_abandoned_text(message.text().into());
            return Err(format!("{problem} Up recalls what you had written."));
        }
        self.interrupt();
        if role == Role::User {
            self.ask(depth, message);
        } else {
            let id = self.next_id();
            self.conversation.add(depth, id, self.now, message, None);
            self.measure();
            self.notify(Tone::Success, "The edit is a new branch. /continue lets the model go on from it.");
        }
        self.return_to_end()
    }

    /// Steps to another version of the selected message, else of the latest that has any.
    pub fn branch(&mut self, direction: Option<&str>) -> Handled {
        let step = match direction {
            Some("+") | None => 1,
            Some("-") => -1,
            Some(other) => return Err(format!("/branch {other}: expected - or +")),
        };
        let conversation = &self.conversation;
        let fork = || conversation.path().rposition(|node| conversation.branches(node).1.len() > 1);
        let depth = self.transcript.selection().map(|selection| selection.depth).or_else(fork);
        self.step_branch(depth.ok_or("There is only one answer; /retry makes another.")?, step);
        Ok(())
    }

    pub fn step_branch(&mut self, depth: usize, step: isize) {
        let Some((at, ids)) = self.conversation.at(depth).map(|node| self.conversation.branches(node)) else { return };
        if ids.len() == 1 {
            let text = format!("This message has no other version; /edit or {} makes one.", shortcut("retry"));
            return self.notify(Tone::Plain, text);
        }
        let id = ids[(at + ids.len()).saturating_add_signed(step) % ids.len()];
        self.interrupt();
        self.conversation.select(id);
        self.transcript.stay_at(depth);
        self.measure();
    }
}

/// Whether an alternative's label is literal text, rather than a control token's name or a byte such as `<0xE2>`.
fn is_plain_text(label: &str) -> bool {
    !(label.contains("<0x") || label.len() > 2 && label.starts_with('<') && label.ends_with('>'))
}
