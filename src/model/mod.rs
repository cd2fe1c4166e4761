//! What a model is, how it is loaded, and its forward pass.

mod chat_tokenizer;
mod context_size;
mod engine;
#[cfg(feature = "gpu")]
mod gpu;
#[cfg(not(feature = "gpu"))]
#[path = "gpu/absent.rs"]
mod gpu;
mod layers;
mod load;
mod memory;
mod options;
mod runner;
mod scoring;
mod shortlist;
mod source;
mod spec;
mod state;
mod tensors;
mod transformer;
mod weights;

pub use crate::compute::CACHE_BLOCK;
pub use chat_tokenizer::{ChatTokenizer, ChatTokenizerError, PendingChatTokenizer, Recommended};
pub use context_size::ContextSize;
pub use engine::{Engine, EngineInfo, Pace, PassError, Row, SequenceId};
pub use gpu::{gpu_bandwidth, has_loaded_drivers};
pub use memory::Memory;
pub use options::{Device, EngineOptions, Quant};
pub use scoring::{divergence, log_sum_exp};
pub use source::{LoadError, Source};
pub use spec::{AttentionSpec, Family, LayerSpec, MixerSpec, Rope, Spec};
pub use state::{Part, REWIND_MARGIN, RingSize};
