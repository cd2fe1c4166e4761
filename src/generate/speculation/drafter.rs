//! The draft model. It sees only a window at the end of the conversation, so a long one costs it no
//! more than a short one.

use crate::generate::prefix_cache::PrefixCache;
use crate::model::{Engine, PassError};
use crate::task::Cancel;
use crate::text::TokenId;

/// The first tokens are always kept. Models use them as attention sinks, and produce nonsense
/// without them.
const ANCHOR: usize = 4;
/// The limits on the window's length when it is moved.
const SHORTEST: usize = 32;
pub const LONGEST: usize = 384;

pub struct Drafter {
    pub prefix_cache: PrefixCache,
    /// Where in the conversation its window starts, after the anchor.
    start: usize,
}

/// The tokens that the draft model needs in its KV cache to be up to date.
pub struct View {
    start: usize,
    ids: Vec<TokenId>,
    /// How many of them still need prefill.
    pub unread: usize,
}

impl Drafter {
    pub fn new(engine: Box<dyn Engine>) -> Self {
        Self { prefix_cache: PrefixCache::new(engine), start: ANCHOR }
    }

    /// Chooses the window on `ids`. The window moves if more than `most_unread` of its tokens need
    /// prefill, or if it has grown too long.
    pub fn view(&self, ids: &[TokenId], most_unread: usize) -> View {
        let capacity = self.prefix_cache.info().context.min(3 * LONGEST);
        let width = most_unread.clamp(SHORTEST, LONGEST).min(capacity / 2);
        let from = |start: usize| {
            let ids = [&ids[..ANCHOR.min(ids.len())], &ids[start.min(ids.len())..]].concat();
            View { start, unread: ids.len() - self.prefix_cache.shared(&ids), ids }
        };
        let fits = (self.start == ANCHOR || self.start < ids.len()) && ids.len() + ANCHOR <= self.start + capacity;
        let kept = fits.then(|| from(self.start)).filter(|view| view.unread <= width);
        kept.unwrap_or_else(|| from(ids.len().saturating_sub(width).max(ANCHOR)))
    }

    /// Returns the logits of the last `wanted` tokens.
    pub fn read(&mut self, view: &View, wanted: usize, cancel: &Cancel) -> Result<&[f32], PassError> {
        self.start = view.start;
        self.prefix_cache.engine.narrow_to(&view.ids[view.ids.len() - view.unread..]);
        self.prefix_cache.read(&view.ids, wanted, cancel)
    }
}
