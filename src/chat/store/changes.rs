//! What the store lacks of a conversation. It is found by comparing, so no feature has to say what it changed.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{Draft, Stored};
use crate::chat::{Conversation, Ending, Id, Node, Reply};

/// Remembers how much of one conversation has been handed to the store.
#[derive(Debug)]
pub struct Tracker {
    author: Id,
    head: Option<Head>,
    marks: HashMap<Id, Mark>,
    draft: Draft,
    /// The authors of the stored drafts that this one took over.
    inherited: Vec<Id>,
}

/// A message's text only grows, and only by tokens, so this tells its versions apart.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Mark {
    tokens: usize,
    finish: Option<Ending>,
    picks: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Head {
    pub id: Id,
    pub created: Timestamp,
    pub name: Option<String>,
    pub opening: String,
    pub model: Option<String>,
    pub current: Option<Id>,
    pub system: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Update {
    pub(super) author: Id,
    pub(super) head: Head,
    /// Whether it builds on what the store was given before.
    pub(super) is_partial: bool,
    /// `None` leaves the conversation where it is in the list.
    pub(super) updated: Option<Timestamp>,
    /// Parents first.
    pub(super) messages: Vec<Growth>,
    pub(super) withdrawn: Vec<Id>,
    pub(super) draft: Option<Draft>,
    pub(super) inherited: Vec<Id>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Growth {
    /// With all of its text, but without the tokens that the store has.
    pub node: Node,
    /// How many those are. `None` for a new message.
    pub known: Option<usize>,
}

impl Tracker {
    /// For a conversation that the store lacks. `author` must be fresh.
    pub fn new(author: Id) -> Self {
        Self { author, head: None, marks: HashMap::new(), draft: Draft::default(), inherited: Vec::new() }
    }

    /// For one that came from the store. The first update replaces its drafts.
    pub fn resuming(author: Id, stored: &Stored) -> Self {
        Self {
            head: Some(Head::of(&stored.conversation, stored.model.as_deref(), &Draft::default())),
            marks: stored.conversation.tree().into_iter().map(|node| (node.id, Mark::of(node))).collect(),
            inherited: stored.drafts.iter().map(|(author, _)| *author).collect(),
            ..Self::new(author)
        }
    }

    /// Makes the next update hold everything.
    pub fn start_again(&mut self) {
        *self = Self::new(self.author);
    }

    /// Makes the next update hold the draft again, which another program may have taken over and cleared.
    pub fn reclaim_draft(&mut self) {
        if !self.draft.is_empty() {
            self.inherited.push(self.author);
        }
    }

    /// Whether there is anything to resume.
    pub fn holds_words(&self) -> bool {
        !(self.marks.is_empty() && self.draft.is_empty() && self.inherited.is_empty())
    }

    /// What has changed since the last call, if anything has.
    pub fn changes(
        &mut self,
        conversation: &Conversation,
        model: Option<&str>,
        draft: Draft,
        now: Timestamp,
    ) -> Option<Update> {
        let (held_words, is_partial, tree) = (self.holds_words(), !self.marks.is_empty(), conversation.tree());
        let grown = |node: &&Node| {
            let before = self.marks.insert(node.id, Mark::of(node));
            (before != Some(Mark::of(node))).then(|| Growth::of(node, before.map(|mark| mark.tokens)))
        };
        let messages: Vec<_> = tree.iter().filter_map(grown).collect();
        let withdrawn: Vec<_> = self.marks.extract_if(|&id, _| !conversation.has(id)).map(|(id, _)| id).collect();

        let head = Head::of(conversation, model, &draft);
        let inherited = std::mem::take(&mut self.inherited);
        let draft = (draft != self.draft || !inherited.is_empty()).then(|| {
            self.draft.clone_from(&draft);
            draft
        });
        let has_new_words =
            !messages.is_empty() || draft.as_ref().is_some_and(|it| !it.is_empty() && inherited.is_empty());
        let is_same =
            messages.is_empty() && withdrawn.is_empty() && draft.is_none() && self.head.as_ref() == Some(&head);
        if is_same || !(held_words || self.holds_words()) {
            return None;
        }
        self.head = Some(head.clone());
        let updated = has_new_words.then_some(now);
        Some(Update { author: self.author, head, is_partial, updated, messages, withdrawn, draft, inherited })
    }
}

impl Mark {
    fn of(node: &Node) -> Self {
        let reply = node.reply.as_ref();
        Self {
            tokens: reply.map_or(0, |reply| reply.tokens.len()),
            finish: reply.and_then(|reply| reply.finish),
            picks: reply.map_or(0, |reply| reply.picked.len()),
        }
    }
}

impl Head {
    fn of(conversation: &Conversation, model: Option<&str>, draft: &Draft) -> Self {
        let unsent = || Conversation::title_from(draft.queue.first().unwrap_or(&draft.text));
        Self {
            id: conversation.id,
            created: conversation.created,
            name: conversation.name.clone(),
            opening: conversation.opening().or_else(unsent).unwrap_or_default(),
            model: model.or(conversation.model()).map(String::from),
            current: conversation.last().map(|node| node.id),
            system: conversation.system.clone(),
        }
    }
}

impl Growth {
    fn of(node: &Node, known: Option<usize>) -> Self {
        let reply = node.reply.as_ref().map(|reply| Reply {
            sampling: reply.sampling.clone(),
            finish: reply.finish,
            picked: reply.picked.clone(),
            tokens: reply.tokens.iter().skip(known.unwrap_or(0)).cloned().collect(),
            ..Reply::new(&reply.model, &reply.weights, &reply.system, reply.seed)
        });
        Self { node: Node { content: node.content.clone(), reply, ..*node }, known }
    }
}

impl Update {
    /// All of a conversation.
    pub(super) fn whole(stored: &Stored) -> Self {
        let Stored { conversation, updated, model, drafts } = stored;
        let no_draft = Draft::default();
        Self {
            author: conversation.id,
            head: Head::of(conversation, model.as_deref(), drafts.first().map_or(&no_draft, |(_, draft)| draft)),
            is_partial: false,
            updated: Some(*updated),
            messages: conversation.tree().into_iter().map(|node| Growth::of(node, None)).collect(),
            withdrawn: Vec::new(),
            draft: None,
            inherited: Vec::new(),
        }
    }

    /// Takes in the next update of the same author, so that a store that fails for long holds up one draft, not each.
    pub(super) fn absorb(&mut self, next: Self) -> Option<Self> {
        if self.author != next.author || !next.is_partial && self.is_partial {
            return Some(next);
        }
        self.messages.extend(next.messages);
        self.withdrawn.extend(next.withdrawn);
        self.inherited.extend(next.inherited);
        (self.head, self.updated) = (next.head, next.updated.or(self.updated));
        self.draft = next.draft.or(self.draft.take());
        None
    }
}
