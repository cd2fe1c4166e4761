//! The whole tree of a conversation, for programs.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::chat::{Conversation, Id, Node, Reply};
use crate::text::{Message, Part, Role};

pub(super) const FORMAT: &str = "llamatty";
/// Raised when a field changes its meaning or goes away.
pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Document<'a> {
    format: String,
    version: u32,
    pub id: Id,
    pub created: jiff::Timestamp,
    pub title: Option<String>,
    #[serde(default)]
    pub system: String,
    /// The last message of the branch in view.
    pub current: Option<Id>,
    pub messages: Vec<Entry<'a>>,
}

/// One message. It borrows its data for export, and owns it on import.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    id: Id,
    parent: Option<Id>,
    created: jiff::Timestamp,
    role: Role,
    content: Cow<'a, str>,
    #[serde(default)]
    parts: Cow<'a, [Part]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply: Option<Cow<'a, Reply>>,
}

impl<'a> From<&'a Node> for Entry<'a> {
    fn from(Node { id, parent, created, message, reply }: &'a Node) -> Self {
        Self {
            id: *id,
            parent: *parent,
            created: *created,
            role: message.role,
            content: message.content(),
            parts: Cow::from(&message.parts),
            reply: reply.as_ref().map(Cow::Borrowed),
        }
    }
}

impl From<Entry<'_>> for Node {
    /// If `content` and `parts` disagree, `content` wins, since a script that changed it may have known nothing of
    /// parts.
    fn from(Entry { id, parent, created, role, content, parts, reply }: Entry) -> Self {
        let suits_role = |part: &Part| match part {
            Part::Text { .. } => true,
            Part::Reasoning { .. } | Part::Delimiter { .. } => role == Role::Assistant,
            Part::File(_) => role == Role::User,
        };
        let mut message = Message::new(role, "");
        for part in parts.into_owned().into_iter().filter(suits_role) {
            message.push(part);
        }
        if message.content() != content {
            message = Message::parse(role, &content);
        }
        Self { id, parent, created, message, reply: reply.map(Cow::into_owned) }
    }
}

pub fn render(conversation: &Conversation) -> String {
    let document = Document {
        format: FORMAT.into(),
        version: VERSION,
        id: conversation.id,
        created: conversation.created,
        title: conversation.title(),
        system: conversation.system.clone(),
        current: conversation.last().map(|node| node.id),
        messages: conversation.tree().into_iter().map(Entry::from).collect(),
    };
    // Not indented: each token's alternatives would take a hundred lines.
    serde_json::to_string(&document).expect("the document has only strings as keys") + "\n"
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::chat::Ending;
    use crate::chat::conversation::tests::{add, conversation, token};

    #[test]
    fn every_branch_is_written_with_how_it_came_about() {
        let mut conversation = conversation(&["q", "first"]);
        add(&mut conversation, 1, 0xab, "");
        conversation.extend(Id(0xab), token(5, "sec", 0.5));
        conversation.extend(Id(0xab), token(6, "ond", 1.0));
        conversation.set_finish(Id(0xab), Some(Ending::Length));

        let document: Value = serde_json::from_str(&render(&conversation)).unwrap();
        assert_eq!((&document["version"], &document["current"]), (&json!(1), &json!("00000000000000ab")));
        let [question, first, second] = &document["messages"].as_array().unwrap()[..] else { panic!("{document}") };
        assert_eq!((&first["parent"], &second["parent"]), (&question["id"], &question["id"]));
        assert_eq!((&second["role"], &second["content"]), (&json!("assistant"), &json!("second")));
        let reply = &second["reply"];
        assert_eq!(
            [&reply["model"], &reply["seed"], &reply["finish"]],
            [&json!("owner/model"), &json!(7), &json!("length")]
        );
        assert_eq!((&reply["sampling"][1]["token"], &reply["sampling"][1]["temperature"]), (&json!(1), &json!(1.0)));
        assert_eq!(reply["tokens"][1]["id"], 6);
    }
}
