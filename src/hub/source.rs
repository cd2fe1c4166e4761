//! From a model's name to its files on this machine.

use std::path::PathBuf;

use super::cache::RepoCache;
use super::local::gguf::{LocalGguf, Owner};
use super::{Hub, HubError, ModelName};
use crate::format::gguf::Gguf;
use crate::model::{EngineOptions, LoadError, Memory, Source};
use crate::task::{Cancel, Progress};

/// Which of a model's files are wanted.
#[derive(Debug, Clone, Copy)]
pub enum Need<'a> {
    Tokenizer,
    /// The weights too, if they can be run with these options.
    Weights(&'a EngineOptions),
}

impl Hub {
    /// Finds a model, and downloads any missing files. If all are present, the network is not used.
    pub fn source(
        &self,
        name: &ModelName,
        tokenizer: Option<PathBuf>,
        need: Need,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Source, HubError> {
        let path = match (self.find(name, need)?, name.repository()) {
            (Some(path), _) => path,
            (None, Some(repository)) => self.download(repository, name.tag(), need, cancel, progress)?,
            (None, None) => return Err(HubError::NotInOllama(name.short())),
        };
        let source = Source::at(&path, tokenizer)?;
        if let Need::Weights(options) = need {
            check_memory(name.short(), source.memory_needed(options)?)?;
        }
        Ok(source)
    }

    fn find(&self, name: &ModelName, need: Need) -> Result<Option<PathBuf>, HubError> {
        let with_weights = matches!(need, Need::Weights(_));
        if let ModelName::Path(path) = name {
            return Ok(Some(path.clone()));
        }
        if let Some(snapshot) = self.snapshot(name, with_weights) {
            return Ok(Some(snapshot));
        }
        let start = || {
            let repository = name.repository().filter(|_| !with_weights)?;
            let starts =
                LocalGguf::within(&RepoCache::new(&self.cache, repository).starts(), Owner::HuggingFace, repository);
            LocalGguf::find(&starts, name).cloned()
        };
        let Some(LocalGguf { path, additions, .. }) = self.gguf_file(name).or_else(start) else { return Ok(None) };
        if let Some(additions) = additions {
            let checked = additions.check(Gguf::open(&path).map_err(LoadError::from)?.header(), &path);
            checked.map_err(|problem| HubError::unsupported(name.id(), format!("it {problem}")))?;
        }
        Ok(Some(path))
    }
}

/// Refuses only a model that exceeds the total memory, since other programs can be swapped out or
/// closed.
pub(super) fn check_memory(model: String, needed: u64) -> Result<(), HubError> {
    let total = Memory::measure().total;
    if needed > total { Err(HubError::NoMemory { model, needed, total }) } else { Ok(()) }
}
