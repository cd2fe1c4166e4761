//! A conversation from JSON: our own transcript, or the usual array of roles and contents.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::json::{Document, FORMAT, VERSION};
use crate::chat::{Conversation, Id, Node};
use crate::text::{Message, Role};

const SHAPES: &str = r#"expected a llamatty transcript, or an array such as [{"role": "user", "content": "Hi"}]"#;

/// Parses and validates a conversation. An error says what is wrong and where. Undated messages get the time `now`.
pub fn import(text: &str, now: Timestamp) -> Result<Conversation, String> {
    #[derive(Deserialize)]
    struct Label {
        format: Option<Value>,
        version: Option<Value>,
    }
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| format!("it is not JSON ({error}); {SHAPES}"))?;
    let label = serde_json::from_str::<Label>(text).ok().filter(|_| text.trim_start().starts_with('{'));
    let conversation = match label.filter(|label| label.format.as_ref().is_some_and(|format| format == FORMAT)) {
        Some(label) if label.version.as_ref().and_then(Value::as_u64).is_some_and(|it| it > VERSION.into()) => {
            return Err("it was written by a newer llamatty; upgrade to import it".into());
        }
        Some(_) => from_document(serde_json::from_str(text).map_err(|error| error.to_string())?)?,
        None => from_turns(&serde_json::from_str(text).map_err(|error| error.to_string())?, now)?,
    };
    if conversation.last().is_some() { Ok(conversation) } else { Err("it holds no messages".into()) }
}

fn from_document(document: Document) -> Result<Conversation, String> {
    let mut conversation = Conversation::new(document.id, document.created, document.system);
    for (number, node) in (1..).zip(document.messages.into_iter().map(Node::from)) {
        check(&node).and_then(|()| Ok(conversation.restore(node)?)).map_err(|fault| at(number, &fault))?;
    }
    if let Some(current) = document.current.filter(|&id| !conversation.has(id)) {
        return Err(format!("\"current\" is {current}, which no message has as its id"));
    }
    conversation.restore_view(document.current);
    conversation.name = document.title.filter(|title| Some(title) != conversation.opening().as_ref());
    Ok(conversation)
}

fn at(number: usize, fault: &str) -> String {
    format!("message {number}: {fault}")
}

fn check(node: &Node) -> Result<(), String> {
    let reply = match (node.message.role, &node.reply) {
        (Role::System, _) => return Err("the system prompt belongs in \"system\"".into()),
        (Role::User, Some(_)) => return Err("only the assistant's messages have a \"reply\"".into()),
        (_, None) => return Ok(()),
        (_, Some(reply)) => reply,
    };
    if reply.tokens.iter().try_rfold(&*node.message.content(), |rest, token| rest.strip_suffix(&token.text)).is_none() {
        return Err("its tokens do not spell its content; remove its \"reply\" to import it as text".into());
    }
    let is_ordered = reply.sampling.is_sorted_by(|a, b| a.token < b.token);
    if !is_ordered || reply.sampling.last().is_some_and(|change| change.token > reply.tokens.len()) {
        return Err("its changes of sampling are out of order, or lie past its last token".into());
    }
    if reply.picked.iter().any(|&token| token > reply.tokens.len()) {
        return Err("a picked token lies past its last".into());
    }
    let mut logprobs = reply.tokens.iter().map(|token| &token.logprobs);
    if !logprobs.all(|it| it.top.iter().map(|it| it.logprob).chain(it.rest.iter().map(|it| it.0)).all(f32::is_finite)) {
        return Err("a log-probability is out of range".into());
    }
    reply.sampling.iter().try_for_each(|change| change.sampling.validate()).map_err(|error| error.to_string())
}

fn from_turns(json: &Value, now: Timestamp) -> Result<Conversation, String> {
    let turns = json.get("messages").unwrap_or(json).as_array().ok_or(SHAPES)?;
    let mut conversation = Conversation::new(Id(fastrand::u64(..)), now, String::new());
    conversation.name = json["title"].as_str().filter(|title| !title.trim().is_empty()).map(String::from);
    let mut system: Vec<String> = Vec::new();
    if !json["system"].is_null() {
        system.push(text_of(&json["system"]).map_err(|fault| format!("\"system\": {fault}"))?);
    }
    for (number, turn) in (1..).zip(turns) {
        match message_of(turn).map_err(|fault| at(number, &fault))? {
            message if message.role == Role::System => system.push(message.content().into()),
            message => conversation.add(usize::MAX, Id(fastrand::u64(..)), now, message, None),
        }
    }
    conversation.system = system.join("\n\n");
    Ok(conversation)
}

fn message_of(turn: &Value) -> Result<Message, String> {
    let role = match turn["role"].as_str().map(|role| role.trim().to_lowercase()).as_deref() {
        Some("system" | "developer") => Role::System,
        Some("user") => Role::User,
        Some("assistant") => Role::Assistant,
        Some(other) => return Err(format!("its role is {other:?}; expected system, user or assistant")),
        None => return Err(format!("it has no \"role\"; {SHAPES}")),
    };
    Ok(Message::parse(role, &text_of(&turn["content"])?))
}

fn text_of(content: &Value) -> Result<String, String> {
    let parts = content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice);
    let texts: Option<Vec<_>> = parts.iter().map(|part| part.as_str().or(part["text"].as_str())).collect();
    let fault = r#"its content is not all text; expected a string, or parts such as {"type": "text", "text": "Hi"}"#;
    Ok(texts.ok_or(fault)?.join("\n"))
}
