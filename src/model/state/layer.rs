//! The kinds of state that a layer can have.

use std::ops::Range;

use super::ring::{Ring, RingSize};
use crate::compute::{Backend, CACHE_PAGE};
use crate::model::{LayerSpec, MixerSpec, Spec};

pub enum LayerState<KvCache> {
    /// Keys and values for every position.
    FullKv(KvCache),
    /// Keys and values for a sliding window, and for the windows of the checkpoints.
    WindowedKv(KvCache, Ring),
}

/// The state of a block of positions is saved in two parts, which are needed for different lengths of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    /// The layers that keep every position. Resuming anywhere after the block needs this part.
    Global,
    /// The layers that do not. Only resuming within [`RingSize::blocks`] of the block needs this part.
    Local,
}

impl Part {
    pub const ALL: [Self; 2] = [Self::Global, Self::Local];
}

impl<KvCache> LayerState<KvCache> {
    pub(super) fn new<B>(spec: &Spec, layer: &LayerSpec, ring: Option<RingSize>, backend: &mut B) -> Self
    where
        B: Backend<KvCache = KvCache>,
    {
        match layer.mixer {
            MixerSpec::Attention(attention) => {
                let cache = backend.kv_cache(attention.heads);
                match ring.filter(|_| attention.slides_within(spec.context)) {
                    Some(size) => Self::WindowedKv(cache, Ring::new(size)),
                    None => Self::FullKv(cache),
                }
            }
        }
    }

    pub fn kv_cache(&self) -> &KvCache {
        let (Self::FullKv(cache) | Self::WindowedKv(cache, _)) = self;
        cache
    }

    pub fn kv_cache_mut(&mut self) -> &mut KvCache {
        let (Self::FullKv(cache) | Self::WindowedKv(cache, _)) = self;
        cache
    }

    pub(super) fn part(&self) -> Part {
        match self {
            Self::FullKv(_) => Part::Global,
            Self::WindowedKv(..) => Part::Local,
        }
    }

    /// The last position up to `position` from which this layer can resume.
    pub(super) fn resume_point(&self, position: usize) -> usize {
        match self {
            Self::FullKv(_) => position,
            Self::WindowedKv(_, ring) => ring.resume_point(position),
        }
    }

    /// Whether it holds a block that the sequence has reached.
    pub(super) fn holds(&self, block: usize) -> bool {
        match self {
            Self::FullKv(_) => true,
            Self::WindowedKv(_, ring) => ring.holds(block),
        }
    }

    /// The pages that it holds, if the sequence has this `length`.
    pub(super) fn pages(&self, length: usize) -> Vec<usize> {
        match self {
            Self::FullKv(_) => (0..length.div_ceil(CACHE_PAGE)).collect(),
            Self::WindowedKv(_, ring) => ring.pages(),
        }
    }

    pub(super) fn mark_stored(&mut self, positions: Range<usize>) {
        if let Self::WindowedKv(_, ring) = self {
            ring.mark_stored(positions);
        }
    }

    pub(super) fn truncate(&mut self, length: usize) {
        if let Self::WindowedKv(_, ring) = self {
            ring.truncate(length);
        }
    }

    /// Lets go of all but these pages, if it does not need every position.
    pub(super) fn retain_pages(&mut self, pages: &[usize]) {
        if let Self::WindowedKv(_, ring) = self {
            ring.retain_pages(pages);
        }
    }
}
