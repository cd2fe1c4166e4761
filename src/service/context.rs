//! What of a conversation the model gets to see.
//!
//! The system prompt stays, and the oldest whole turns leave. Each time turns leave, the model must read the rest
//! again, so they leave half a context at a time. The places to cut are counted from the start of the conversation:
//! they depend on nothing but its text and the sizes, and do not move as it grows.

use crate::model::{ChatTokenizer, ContextSize};
use crate::text::{Message, Role, TokenId, TokenizeError};

/// A reply is left a quarter of the context, up to this many tokens and its own limit.
const MAX_REPLY_ROOM: usize = 1024;
/// About how many tokens a template adds to a message. It only spaces the places to cut.
const MESSAGE_OVERHEAD: usize = 5;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fitted {
    /// The ids of the prompt for the next reply.
    pub prompt: Vec<TokenId>,
    /// How many of the oldest messages, the system prompt aside, are left out.
    pub dropped: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum FitError {
    #[error(
        "the message needs {tokens} tokens with the system prompt, and a context of {context} leaves no room to reply; {}",
        context.remedy(tokens + 1, "shorten it")
    )]
    TooLarge { tokens: usize, context: ContextSize },
    #[error(
        "this reply and its prompt fill the context of {context}; {}",
        context.remedy(context.tokens + 1, "send a new message")
    )]
    NoRoomToGoOn { context: ContextSize },
    #[error(transparent)]
    Tokenize(#[from] TokenizeError),
}

/// The tokens that a prompt shares the context with.
#[derive(Debug, Clone, Copy)]
pub struct ReplySize {
    /// Those that the reply already has.
    pub assistant_prefix: usize,
    /// The most that it may add.
    pub max_tokens: usize,
}

/// Fits `messages` into the context, with room for a reply.
pub fn fit(
    chat_tokenizer: &ChatTokenizer,
    messages: &[Message],
    think: Option<bool>,
    size: ContextSize,
    ReplySize { assistant_prefix, max_tokens }: ReplySize,
) -> Result<Fitted, FitError> {
    let context = size.tokens;
    let (system, turns) = split(messages);
    let without = |dropped: usize| -> Result<Fitted, TokenizeError> {
        let view = if chat_tokenizer.chats() { &in_view(messages, dropped) } else { messages };
        Ok(Fitted { prompt: chat_tokenizer.prompt(view, think)?, dropped })
    };
    let room = (context / 4).min(max_tokens).clamp(1, MAX_REPLY_ROOM);
    // A paused reply keeps the prompt that it began with, until it has used up its room.
    let budget = context.saturating_sub((assistant_prefix / room + 1) * room);

    // A model that only continues text sees the last message alone, by design and not for lack of room.
    let mut fitted = without(0)?;
    if fitted.prompt.len() > budget && chat_tokenizer.chats() {
        let cuts = cuts(chat_tokenizer, system, turns, context - room.min(context))?;
        // Bisects for the first cut that fits, or else the last. The views tried halve in length, so the cost is linear.
        let (mut low, mut high) = (0, cuts.len());
        while low < high {
            let middle = low.midpoint(high);
            let tried = without(cuts[middle])?;
            let fits = tried.prompt.len() <= budget;
            (low, high) = if fits { (low, middle) } else { (middle + 1, high) };
            if fits || middle + 1 == cuts.len() {
                fitted = tried;
            }
        }
    }
    // The last turn alone may take the reply's room, as long as one token is left.
    match fitted.prompt.len() {
        tokens if tokens >= context => Err(FitError::TooLarge { tokens, context: size }),
        tokens if tokens + assistant_prefix >= context => Err(FitError::NoRoomToGoOn { context: size }),
        _ => Ok(fitted),
    }
}

/// `messages` without the oldest `dropped`, the system prompt aside.
///
/// A reply that failed or was stopped before its answer is left out too, since servers refuse it and models imitate
/// it. The user's messages on either side of it become one.
pub fn in_view(messages: &[Message], dropped: usize) -> Vec<Message> {
    let (system, turns) = split(messages);
    let mut view = system.to_vec();
    let mut follows_gap = false;
    for message in &turns[dropped..] {
        let is_empty = message.role == Role::Assistant && message.is_blank();
        match view.last_mut() {
            _ if is_empty => {}
            Some(last) if follows_gap && last.role == message.role => last.append(message),
            _ => view.push(message.clone()),
        }
        follows_gap = is_empty;
    }
    view
}

/// Says that the first `dropped` messages are out of the model's view, and names the files in those that are `new`ly so.
pub fn describe_dropped<'a>(dropped: usize, new: impl Iterator<Item = &'a Message>) -> String {
    let files: Vec<_> = new.flat_map(Message::files).map(|file| file.name.as_str()).collect();
    let messages = if dropped == 1 { "message".into() } else { format!("{dropped} messages") };
    match files[..] {
        [] => format!("the model no longer sees the first {messages}"),
        [_] => format!("the model no longer sees the first {messages}, or the attached file {}", files[0]),
        _ => format!("the model no longer sees the first {messages}, or the attached files {}", files.join(", ")),
    }
}

/// The system prompt, and the turns.
fn split(messages: &[Message]) -> (&[Message], &[Message]) {
    messages.split_at(messages.iter().take_while(|message| message.role == Role::System).count())
}

/// Where in `turns` the view may start: the first turn after each half of the `budget`, then every later turn.
fn cuts(
    chat_tokenizer: &ChatTokenizer,
    system: &[Message],
    turns: &[Message],
    budget: usize,
) -> Result<Vec<usize>, TokenizeError> {
    let size = |message: &Message| Ok(chat_tokenizer.tokenizer().encode(&message.content())?.len() + MESSAGE_OVERHEAD);
    let step = budget.saturating_sub(system.iter().map(size).sum::<Result<usize, TokenizeError>>()?) / 2;
    let (mut steps, mut later) = (Vec::new(), Vec::new());
    let mut since_step = 0;
    for (index, message) in turns.iter().enumerate() {
        if index > 0 && message.role == Role::User {
            if since_step >= step {
                steps.push(index);
                later.clear();
                since_step = 0;
            } else {
                later.push(index);
            }
        }
        since_step += size(message)?;
    }
    Ok([steps, later].concat())
}
