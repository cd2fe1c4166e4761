//! The models that are offered by name.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::generate::SamplingOverrides;
use crate::model::ChatTokenizer;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// What a user types.
    pub name: String,
    /// The repository, with a tag if the model is a GGUF file.
    pub repository: String,
    /// The size of its files, without its draft model.
    pub bytes: u64,
    pub about: String,
    pub licence: String,
    /// What the publisher recommends outside `generation_config.json`.
    #[serde(default)]
    pub sampling: SamplingOverrides,
    /// Whether it is the one to recommend among those of about its size.
    #[serde(default)]
    pub(super) favourite: bool,
    /// The name of its draft model for speculative decoding: a small entry with the same
    /// vocabulary.
    drafter: Option<String>,
}

impl Entry {
    pub fn drafter(&self) -> Option<&'static Self> {
        named(self.drafter.as_ref()?)
    }

    pub(super) fn untagged(&self) -> &str {
        without_tag(&self.repository)
    }

    /// Estimates the size of the loaded weights. A GGUF file keeps its size, and 16-bit weights
    /// shrink to `q8`'s 8.25 bits.
    pub(super) fn memory(&self) -> u64 {
        if self.untagged() == self.repository { self.bytes * 33 / 64 } else { self.bytes }
    }

    /// Returns the size of the download, including the draft model.
    pub fn download_bytes(&self) -> u64 {
        self.bytes + self.drafter().map_or(0, |drafter| drafter.bytes)
    }
}

#[derive(Deserialize)]
struct Catalog {
    model: Vec<Entry>,
}

static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| toml::from_str(include_str!("../../assets/catalog.toml")).expect("the built-in catalog parses"));

/// Returns the entries in the order in which they are shown.
pub fn entries() -> &'static [Entry] {
    &CATALOG.model
}

/// The model to offer first, and the one that commands use when none is named.
pub fn quick_start() -> &'static Entry {
    &entries()[0]
}

/// The entry that `name` opens: its name or its repository, with or without the owner and the tag, in any case.
pub fn named(name: &str) -> Option<&'static Entry> {
    entries().iter().find(|entry| {
        let owned = [entry.repository.as_str(), entry.untagged()];
        let unowned = owned.map(|repository| repository.rsplit('/').next().unwrap_or_default());
        [entry.name.as_str()].iter().chain(&owned).chain(&unowned).any(|known| known.eq_ignore_ascii_case(name))
    })
}

/// Like [`named`], but matches any quantization, since they share their licence, sampling and draft
/// model.
pub fn find(name: &str) -> Option<&'static Entry> {
    named(without_tag(name))
}

fn without_tag(name: &str) -> &str {
    name.split_once(':').map_or(name, |(repository, _)| repository)
}

/// What the catalog recommends for a model, or else what its own files do.
pub fn sampling_for(name: &str, chat_tokenizer: &ChatTokenizer) -> SamplingOverrides {
    let listed = find(name).map(|entry| entry.sampling).filter(|listed| *listed != SamplingOverrides::default());
    listed.unwrap_or_else(|| chat_tokenizer.recommended().into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::ModelName;

    #[test]
    fn every_entry_opens_under_its_id_and_has_a_far_smaller_drafter() {
        for entry in entries() {
            for name in [&entry.name, &entry.repository.to_lowercase(), entry.untagged()] {
                assert_eq!(ModelName::parse(name).unwrap().id(), entry.repository);
            }
            assert_eq!(find(&format!("{}:Q5_K_M", entry.untagged())), Some(entry));
            assert!(
                entry.drafter.is_none() || entry.drafter().unwrap().memory() * 2 < entry.memory(),
                "{}",
                entry.name
            );
        }
    }
}
