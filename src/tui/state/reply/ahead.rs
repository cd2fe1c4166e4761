//! Telling the service what is likely to be sent next, so that it can read while the user types.

use std::sync::Arc;

use unicode_segmentation::UnicodeSegmentation;

use crate::chat::store::Request;
use crate::chat::{Ending, Id};
use crate::service::{Past, PrefillHint};
use crate::text::Message;
use crate::tui::action;
use crate::tui::state::draft::as_sent;
use crate::tui::state::{Effect, Keeping, State};

/// No context holds a text with more bytes than this for each of its tokens, so it is not worth copying at each key.
const BYTES_PER_TOKEN: usize = 16;

#[derive(Default)]
pub struct Ahead {
    /// `read_ahead = false`. The service still hears of the conversation, to save its cache.
    pub is_off: bool,
    /// What the service has been told, and the last message of its past, which stands for all before it.
    told: Option<(PrefillHint, Option<Id>)>,
    /// The latest reply that the model has worked on.
    written: Option<Id>,
}

impl State {
    /// Follows every message.
    pub fn look_ahead(&mut self) {
        // A reply or a load ends what the service was told.
        let Some(model) = self.model.as_ref().filter(|_| self.turn.is_none() && self.loading.is_none()) else {
            (self.ahead.told, self.ahead.written) = (None, self.turn.as_ref().map(|turn| turn.message));
            return;
        };
        let (depth, draft) = self.next_message(model.context.saturating_mul(BYTES_PER_TOKEN));
        let last = depth.checked_sub(1).and_then(|depth| self.conversation.at(depth));
        let ending =
            last.filter(|node| self.ahead.written == Some(node.id)).and_then(|node| node.reply.as_ref()?.finish);
        // A reply that was cut short may well be continued, from the cache as it is.
        let may_go_on = draft.is_empty() && matches!(ending, Some(Ending::Interrupted | Ending::Length));
        let (last, draft) = (last.map(|node| node.id), (!self.ahead.is_off && !may_go_on).then_some(draft));
        let is_stored = self.history.keeping == Keeping::On && self.history.trouble.is_none();
        let (kept_as, think) = (self.resumable().filter(|_| is_stored), self.thinks());

        let max_tokens = self.reply_settings().max_tokens;
        let system = self.conversation.messages(0);
        let told = self.ahead.told.as_ref().filter(|(PrefillHint { past, .. }, told_last)| {
            (*told_last, past.kept_as, past.think, past.messages.len()) == (last, kept_as, think, system.len() + depth)
                && past.max_tokens == max_tokens
                && past.messages.starts_with(&system)
        });
        let past = match told {
            Some((hint, _)) if hint.draft == draft => return,
            Some((hint, _)) => hint.past.clone(),
            None => Arc::new(Past { messages: self.conversation.messages(depth), think, max_tokens, kept_as }),
        };
        // Saving a conversation that has been left must stop at once, since it may be deleted next.
        if self.ahead.told.as_ref().is_some_and(|(told, _)| told.past.kept_as.is_some_and(|id| Some(id) != kept_as)) {
            self.effects.push(Effect::Expect(None));
        }
        let hint = PrefillHint { past, draft };
        self.effects.push(Effect::Expect(Some(hint.clone())));
        self.ahead.told = Some((hint, last));
    }

    /// How many messages the next one will follow, and what is settled of it, unless that is over `most` bytes.
    fn next_message(&self, most: usize) -> (usize, String) {
        let edit = self.dialogs.iter().find_map(|dialog| dialog.question());
        let (depth, message) = match edit.and_then(|(id, message)| Some((self.depth_of(id).ok()?, message))) {
            Some(edit) => edit,
            None => {
                let typed = self.set_aside.as_deref().unwrap_or(self.draft.text());
                let words = if action::parse(typed).is_some() { "" } else { as_sent(typed) };
                // One byte over the limit is enough to tell, and a longer draft is not worth copying.
                let words = &words[..words.ceil_char_boundary(most.saturating_add(1))];
                (self.conversation.path().len(), self.attachments.with(words.into()))
            }
        };
        if message.size() > most {
            return (depth, String::new());
        }
        // The last word may still grow, and its tokens change as it does.
        let words = message.text();
        let settled = words.split_word_bound_indices().next_back().map_or(0, |(start, _)| start);
        (depth, Message::from_user(message.files().cloned(), words[..settled].trim_end()).content().into())
    }

    /// Has the open conversation's cache deleted from the disk, once the service has been stopped from adding to it.
    pub fn remove_cache(&mut self) {
        self.ahead.told = None;
        self.effects.extend([Effect::Expect(None), Effect::Store(Request::RemoveCache(self.conversation.id))]);
    }
}
