//! Rearranges a conversation for a template that is strict about roles. No text is lost, and all keeps its order.

use crate::text::{FlatMessage, Role};

/// Puts each system message at the head of the user's turn that follows it, or else makes it a turn of the user's.
pub fn without_system(messages: Vec<FlatMessage>) -> Vec<FlatMessage> {
    let mut turns: Vec<FlatMessage> = Vec::new();
    let mut after_system = false;
    for FlatMessage { role, content } in messages {
        match turns.last_mut() {
            _ if role == Role::System && content.is_empty() => continue,
            Some(turn) if after_system && role != Role::Assistant => append(turn, &content),
            _ => turns.push(FlatMessage::new(if role == Role::System { Role::User } else { role }, content)),
        }
        after_system = role == Role::System;
    }
    turns
}

/// Joins the system messages at the start into one, and treats the later ones as [`without_system`] does.
pub fn with_system_only_first(mut messages: Vec<FlatMessage>) -> Vec<FlatMessage> {
    let leading = messages.iter().take_while(|message| message.role == Role::System).count();
    let later = without_system(messages.split_off(leading));
    messages.retain(|message| !message.content.is_empty());
    [joined(&messages), later].concat()
}

/// Joins neighbours of one role, and gives the user an empty turn if theirs is not the first after any system prompt.
pub fn alternating(messages: &[FlatMessage]) -> Vec<FlatMessage> {
    let mut turns = joined(messages);
    let first = turns.iter().take_while(|turn| turn.role == Role::System).count();
    if turns.get(first).is_none_or(|turn| turn.role != Role::User) {
        turns.insert(first, FlatMessage::new(Role::User, ""));
    }
    turns
}

fn joined(messages: &[FlatMessage]) -> Vec<FlatMessage> {
    let mut turns: Vec<FlatMessage> = Vec::new();
    for message in messages {
        match turns.last_mut() {
            Some(turn) if turn.role == message.role => append(turn, &message.content),
            _ => turns.push(message.clone()),
        }
    }
    turns
}

fn append(turn: &mut FlatMessage, text: &str) {
    turn.content += "\n\n";
    turn.content += text;
}
