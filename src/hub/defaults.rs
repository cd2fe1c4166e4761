//! A model's own defaults, which apply where the user has set nothing.

use crate::generate::SamplingOverrides;

/// From the model's own files, its catalog entry or its Modelfile.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ModelDefaults {
    pub sampling: SamplingOverrides,
    pub seed: Option<u64>,
    pub max_tokens: Option<usize>,
    pub system: Option<String>,
    pub stop: Vec<String>,
}

impl From<SamplingOverrides> for ModelDefaults {
    fn from(sampling: SamplingOverrides) -> Self {
        Self { sampling, ..Self::default() }
    }
}
