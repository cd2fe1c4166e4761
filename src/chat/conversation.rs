//! A conversation as a tree of messages. Text is only ever added: another answer is another branch.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Ending, Id, Reply};
use crate::generate::{Sampling, Token};
use crate::text::{Message, Role};

const TITLE_CHARS: usize = 60;

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub id: Id,
    /// `None` for a message that opens the conversation.
    pub parent: Option<Id>,
    pub created: Timestamp,
    pub message: Message,
    /// Present when a model wrote the message.
    pub reply: Option<Reply>,
}

impl Node {
    /// How many tokens a model wrote in it.
    pub fn tokens(&self) -> usize {
        self.reply.as_ref().map_or(0, |reply| reply.tokens.len())
    }
}

/// A clone shares the messages, so it is cheap to hand one to another thread.
#[derive(Debug, Clone, PartialEq)]
pub struct Conversation {
    pub id: Id,
    pub created: Timestamp,
    /// Empty for none.
    pub system: String,
    /// The title, if the user gave one.
    pub name: Option<String>,
    nodes: HashMap<Id, SharedNode>,
    /// Oldest first. The key `None` holds the opening messages.
    children: HashMap<Option<Id>, Vec<Id>>,
    /// The branch in view, from its first message to its last.
    path: Vec<Id>,
}

#[derive(Debug, Clone)]
struct SharedNode(Arc<Node>);

impl PartialEq for SharedNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Conversation {
    pub fn new(id: Id, created: Timestamp, system: String) -> Self {
        Self { id, created, system, name: None, nodes: HashMap::new(), children: HashMap::new(), path: Vec::new() }
    }

    /// The messages of the branch in view.
    pub fn path(&self) -> impl DoubleEndedIterator<Item = &Node> + ExactSizeIterator {
        self.path.iter().map(|id| &*self.nodes[id].0)
    }

    /// One message of the branch in view.
    pub fn at(&self, depth: usize) -> Option<&Node> {
        self.get(*self.path.get(depth)?)
    }

    pub fn last(&self) -> Option<&Node> {
        self.path().next_back()
    }

    /// Every message of every branch, each after its parent and its elder siblings.
    pub fn tree(&self) -> Vec<&Node> {
        let mut found: Vec<&Node> = Vec::with_capacity(self.nodes.len());
        let mut waiting: Vec<&Id> = self.children(None).iter().rev().collect();
        while let Some(id) = waiting.pop() {
            found.push(&self.nodes[id].0);
            waiting.extend(self.children(Some(*id)).iter().rev());
        }
        found
    }

    /// A message's index among its siblings, and the ids of all the siblings, oldest first.
    pub fn branches(&self, node: &Node) -> (usize, &[Id]) {
        let siblings = self.children(node.parent);
        (siblings.iter().position(|&id| id == node.id).unwrap_or(0), siblings)
    }

    /// A message of any branch.
    pub fn get(&self, id: Id) -> Option<&Node> {
        self.nodes.get(&id).map(|node| &*node.0)
    }

    fn get_mut(&mut self, id: Id) -> Option<&mut Node> {
        self.nodes.get_mut(&id).map(|node| Arc::make_mut(&mut node.0))
    }

    pub fn has(&self, id: Id) -> bool {
        self.nodes.contains_key(&id)
    }

    pub fn title(&self) -> Option<String> {
        self.name.clone().or_else(|| self.opening())
    }

    /// The default title: the start of the first message that is not blank, on one line.
    pub(super) fn opening(&self) -> Option<String> {
        self.path().find_map(|node| Self::title_from(&node.message))
    }

    pub(super) fn title_from(message: &Message) -> Option<String> {
        let text = match message.files().next() {
            Some(file) if message.text().trim().is_empty() => file.label().into(),
            _ => message.text(),
        };
        let line = text.trim_start().lines().next()?;
        Some(match line.char_indices().nth(TITLE_CHARS) {
            Some((end, _)) => format!("{}…", line[..end].trim_end()),
            None => line.trim_end().to_owned(),
        })
    }

    /// The model that wrote the last reply in view.
    pub fn model(&self) -> Option<&str> {
        self.path().rev().find_map(|node| Some(&*node.reply.as_ref()?.model))
    }

    /// The sampling settings of the last generated token in view.
    pub fn sampling(&self) -> Option<Sampling> {
        self.path().rev().find_map(|node| Some(node.reply.as_ref()?.sampling.last()?.sampling))
    }

    /// What a model is shown: the system prompt, then the first `depth` messages of the branch in view.
    pub fn messages(&self, depth: usize) -> Vec<Message> {
        let system = (!self.system.is_empty()).then(|| Message::new(Role::System, &*self.system));
        system.into_iter().chain(self.path().take(depth).map(|node| node.message.clone())).collect()
    }

    /// Adds a message after the first `depth` of the branch in view, and brings it into view.
    /// Whatever followed there stays, as another branch.
    pub fn add(&mut self, depth: usize, id: Id, created: Timestamp, message: Message, reply: Option<Reply>) {
        self.path.truncate(depth);
        let parent = self.path.last().copied();
        let node = Node { id, parent, created, message, reply };
        self.nodes.insert(id, SharedNode(node.into()));
        self.children.entry(parent).or_default().push(id);
        self.path.push(id);
    }

    /// Adds a message that was read from the store or a transcript. After the last one, call [`Self::restore_view`].
    pub(super) fn restore(&mut self, node: Node) -> Result<(), &'static str> {
        if self.has(node.id) {
            return Err("an earlier message has the same id");
        }
        if node.parent.is_some_and(|parent| !self.has(parent)) {
            return Err("its parent is not among the messages before it");
        }
        self.children.entry(node.parent).or_default().push(node.id);
        self.nodes.insert(node.id, SharedNode(node.into()));
        Ok(())
    }

    /// Shows the branch of `current`, or without it the newest.
    pub(super) fn restore_view(&mut self, current: Option<Id>) {
        if let Some(id) = current.filter(|&id| self.has(id)).or(self.children(None).last().copied()) {
            self.select(id);
        }
    }

    /// Shows the branch through a message. Below it, the branch follows the newest child at each step.
    pub fn select(&mut self, id: Id) {
        let Some(node) = self.get(id) else { return };
        let ancestors = std::iter::successors(node.parent, |id| self.nodes[id].0.parent);
        let mut path: Vec<Id> = ancestors.collect();
        path.reverse();
        path.extend(std::iter::successors(Some(id), |&id| self.children(Some(id)).last().copied()));
        self.path = path;
    }

    /// Removes the last message in view, after a model refused it. The view moves to a sibling if there is one.
    pub fn withdraw(&mut self) -> Option<Node> {
        let id = self.path.pop()?;
        let node = Arc::unwrap_or_clone(self.nodes.remove(&id)?.0);
        let siblings = self.children.entry(node.parent).or_default();
        siblings.retain(|&sibling| sibling != id);
        match siblings.last() {
            Some(&newest) => self.select(newest),
            None => {
                self.children.remove(&node.parent);
            }
        }
        Some(node)
    }

    /// Adds a token to the end of a reply.
    pub fn extend(&mut self, id: Id, mut token: Token) {
        if let Some(Node { message, reply: Some(reply), .. }) = self.get_mut(id) {
            message.extend(std::mem::take(&mut token.deltas));
            reply.push(token);
        }
    }

    /// Ends a reply, or with `None` opens it again.
    pub fn set_finish(&mut self, id: Id, finish: Option<Ending>) {
        if let Some(Node { reply: Some(reply), .. }) = self.get_mut(id) {
            reply.finish = finish;
            // A pick that added no token, such as end-of-turn, must not mark the next token sampled there as picked.
            reply.picked.retain(|&index| finish.is_some() || index < reply.tokens.len());
        }
    }

    fn children(&self, parent: Option<Id>) -> &[Id] {
        self.children.get(&parent).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::generate::TopLogprobs;
    use crate::text::reply::Delta;

    /// Messages 1, 2, … with these texts, from the user and a model by turns.
    pub fn conversation(texts: &[&str]) -> Conversation {
        let mut conversation = Conversation::new(Id(0), Timestamp::UNIX_EPOCH, String::new());
        for (depth, text) in texts.iter().enumerate() {
            add(&mut conversation, depth, depth as u64 + 1, text);
        }
        conversation
    }

    pub fn add(conversation: &mut Conversation, depth: usize, id: u64, text: &str) {
        let role = [Role::User, Role::Assistant][depth % 2];
        let reply = (role == Role::Assistant).then(|| Reply::new("owner/model", "q8", "", 7));
        conversation.add(depth, Id(id), Timestamp::UNIX_EPOCH, Message::parse(role, text), reply);
    }

    pub fn token(id: u32, text: &str, temperature: f32) -> Token {
        let sampling = Sampling { temperature, ..Sampling::default() };
        Token {
            deltas: vec![Delta::Text(text.into())],
            ..Token::new(id, text.into(), sampling, TopLogprobs::default())
        }
    }

    fn texts<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<String> {
        nodes.into_iter().map(|node| node.message.content().into()).collect()
    }

    #[test]
    fn a_new_branch_overwrites_nothing() {
        let mut conversation = conversation(&["q", "a", "more", "b"]);
        add(&mut conversation, 1, 9, "other");
        assert_eq!(texts(conversation.path()), ["q", "other"]);
        assert_eq!(texts(conversation.tree()), ["q", "a", "more", "b", "other"]);
        assert_eq!(conversation.branches(conversation.last().unwrap()), (1, &[Id(2), Id(9)][..]));
        conversation.select(Id(2));
        assert_eq!(texts(conversation.path()), ["q", "a", "more", "b"]);
    }

    #[test]
    fn withdrawing_a_branch_shows_the_one_before() {
        let mut conversation = conversation(&["q", "a"]);
        let before = conversation.clone();
        add(&mut conversation, 1, 9, "other");
        assert_eq!(conversation.withdraw().unwrap().message.content(), "other");
        assert_eq!(conversation, before);
    }

    #[test]
    fn a_reply_records_the_token_at_which_sampling_changed() {
        let mut conversation = conversation(&["q", ""]);
        for (text, temperature) in [("a", 0.5), ("b", 0.5), ("c", 1.0), ("d", 1.0), ("e", 0.5)] {
            conversation.extend(Id(2), token(0, text, temperature));
        }
        let node = conversation.last().unwrap();
        let changes = node.reply.as_ref().unwrap().sampling.iter().map(|at| (at.token, at.sampling.temperature));
        assert_eq!(changes.collect::<Vec<_>>(), [(0, 0.5), (2, 1.0), (4, 0.5)]);
        assert_eq!(node.message.content(), "abcde");
    }

    #[test]
    fn the_title_is_the_first_line_that_says_something() {
        assert_eq!(conversation(&[]).title(), None);
        assert_eq!(conversation(&["", "\n Once upon\na time"]).title().unwrap(), "Once upon");
        assert_eq!(conversation(&[&"漢".repeat(61)]).title().unwrap(), "漢".repeat(60) + "…");
    }
}
