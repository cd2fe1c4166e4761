//! What a local model does between jobs: it prefills the start of the next prompt, and saves its KV cache to disk.

use super::{Past, Pause, PrefillHint};
use crate::generate::DiskCache;
use crate::generate::Generator;
use crate::model::{CACHE_BLOCK, ChatTokenizer, ContextSize};
use crate::service::context::{FitError, ReplySize, fit, in_view};
use crate::text::{Message, Role, TokenId};

/// Stands in for what the user has yet to type. Tokens that change when it is appended are not worth reading ahead.
const NEXT_WORD: &str = " x";

/// The start of the next prompt, as far as it is known.
struct Start {
    ids: Vec<TokenId>,
    /// How many of them come before the unsent text. Only those may go to disk.
    sent: usize,
}

impl Start {
    fn of(chat_tokenizer: &ChatTokenizer, context: ContextSize, past: &Past, draft: &str) -> Result<Self, FitError> {
        let with = |text: &str| [&past.messages[..], &[Message::new(Role::User, text)]].concat();
        let reply = ReplySize { assistant_prefix: 0, max_tokens: past.max_tokens };
        // The length of the unsent text affects which turns stay in view.
        let fitted = fit(chat_tokenizer, &with(&format!("{draft}{NEXT_WORD}")), past.think, context, reply)?;
        let agreeing = |text| -> Result<usize, FitError> {
            let ids = chat_tokenizer.prompt(&in_view(&with(text), fitted.dropped), past.think)?;
            Ok(ids.iter().zip(&fitted.prompt).take_while(|(one, other)| one == other).count())
        };
        let settled = agreeing(draft)?;
        let sent = agreeing("")?;
        Ok(Self { ids: fitted.prompt[..settled].to_vec(), sent: sent.min(settled) })
    }
}

/// Errors are ignored, since the reply will meet them again and can report them.
pub fn prepare(
    generator: &mut Generator,
    chat_tokenizer: &ChatTokenizer,
    mut caches: Option<&mut DiskCache>,
    PrefillHint { past, draft }: &PrefillHint,
    pause: &Pause,
) {
    let context = generator.info().context_size();
    let cancel = &pause.cancel;
    let start = |draft| Start::of(chat_tokenizer, context, past, draft);
    let Ok(Start { ids, sent }) = start(draft.as_deref().unwrap_or_default()).or_else(|_| start("")) else { return };
    let prefix_cache = generator.prefix_cache();
    if let Some(caches) = caches.as_mut().filter(|_| draft.is_some()) {
        caches.restore(prefix_cache, &ids, cancel);
    }
    for step in 0.. {
        match (&mut caches, past.kept_as) {
            (Some(caches), Some(conversation)) => caches.save(conversation, prefix_cache, &ids[..sent], cancel),
            (Some(caches), None) => caches.look_again(),
            (None, _) => {}
        }
        let read = prefix_cache.shared(&ids);
        // Steps are short, so that little is lost when a job cuts one off. One always runs, however fast keys come.
        if draft.is_none() || (step > 0 && pause.is_over()) {
            return;
        } else if read == ids.len() {
            break;
        } else if prefix_cache.read(&ids[..ids.len().min(read + CACHE_BLOCK)], 0, cancel).is_err() {
            return;
        }
    }
    // Only the drafter has anything left to read.
    let _ = generator.read_ahead(&ids, cancel);
}
