//! Read-ahead: hints that let the service prefill the next prompt while the user types.

use std::sync::Arc;

use unicode_segmentation::UnicodeSegmentation;

use crate::chat::store::Request;
use crate::chat::{Ending, Id};
use crate::service::{Past, PrefillHint};
use crate::text::Message;
use crate::tui::action;
use crate::tui::state::draft::as_sent;
use crate::tui::state::{Effect, HistoryMode, State};

/// A draft with more bytes than this per token of context cannot fit, so it is not copied at each key press.
const BYTES_PER_TOKEN: usize = 16;

#[derive(Default)]
pub struct ReadAhead {
    /// Set by `read_ahead = false`. Hints are still sent, without the draft, so that the service can save the KV cache.
    pub is_off: bool,
    /// The latest hint, and the id of the last message in it, which identifies all the messages before it.
    sent: Option<(PrefillHint, Option<Id>)>,
    /// The latest reply that the model has worked on.
    written: Option<Id>,
}

impl State {
    /// Runs after every update, and sends a hint if the likely next prompt has changed.
    pub fn update_prefill_hint(&mut self) {
        // A reply or a load cancels the service's hint.
        let Some(model) = self.model.as_ref().filter(|_| self.turn.is_none() && self.loading.is_none()) else {
            self.ahead.sent = None;
            self.ahead.written = self.turn.as_ref().map(|turn| turn.message);
            return;
        };
        let (depth, draft) = self.next_message(model.context.saturating_mul(BYTES_PER_TOKEN));
        let last = depth.checked_sub(1).and_then(|depth| self.conversation.at(depth));
        let ending =
            last.filter(|node| self.ahead.written == Some(node.id)).and_then(|node| node.reply.as_ref()?.finish);
        // A reply that was cut short is likely to be continued, so its KV cache is left as it is.
        let may_continue = draft.is_empty() && matches!(ending, Some(Ending::Interrupted | Ending::Length));
        let last = last.map(|node| node.id);
        let draft = (!self.ahead.is_off && !may_continue).then_some(draft);
        let is_stored = self.history.mode == HistoryMode::On && self.history.write_error.is_none();
        let kept_as = self.resumable().filter(|_| is_stored);
        let think = self.thinks();

        let max_tokens = self.reply_settings().max_tokens;
        let system = self.conversation.messages(0);
        let sent = self.ahead.sent.as_ref().filter(|(PrefillHint { past, .. }, sent_last)| {
            (*sent_last, past.kept_as, past.think, past.messages.len()) == (last, kept_as, think, system.len() + depth)
                && past.max_tokens == max_tokens
                && past.messages.starts_with(&system)
        });
        let past = match sent {
            Some((hint, _)) if hint.draft == draft => return,
            Some((hint, _)) => hint.past.clone(),
            None => Arc::new(Past { messages: self.conversation.messages(depth), think, max_tokens, kept_as }),
        };
        // The service must stop saving the previous conversation's KV cache at once, since it may be deleted next.
        if self.ahead.sent.as_ref().is_some_and(|(sent, _)| sent.past.kept_as.is_some_and(|id| Some(id) != kept_as)) {
            self.effects.push(Effect::Expect(None));
        }
        let hint = PrefillHint { past, draft };
        self.effects.push(Effect::Expect(Some(hint.clone())));
        self.ahead.sent = Some((hint, last));
    }

    /// Returns how many messages precede the next one, and its text without the last word. The text is empty if the
    /// message has more than `most` bytes.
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

    /// Deletes the open conversation's KV cache from disk, after telling the service to stop writing to it.
    pub fn remove_cache(&mut self) {
        self.ahead.sent = None;
        self.effects.extend([Effect::Expect(None), Effect::Store(Request::RemoveCache(self.conversation.id))]);
    }
}
