//! From a model's name to its files on this machine.

use std::path::PathBuf;

use super::cache::Store;
use super::local::held::{Held, Owner};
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
    /// Finds a model, and downloads what it lacks. A model that is here never touches the network.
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
            let starts = Held::within(&Store::new(&self.cache, repository).starts(), Owner::HuggingFace, repository);
            Held::find(&starts, name).cloned()
        };
        let Some(Held { path, additions, .. }) = self.gguf_file(name).or_else(start) else { return Ok(None) };
        if let Some(additions) = additions {
            let checked = additions.check(Gguf::open(&path).map_err(LoadError::from)?.header(), &path);
            checked.map_err(|problem| HubError::unsupported(name.id(), format!("it {problem}")))?;
        }
        Ok(Some(path))
    }
}

/// Refuses only what could never fit: what other programs hold now can be swapped out or closed.
pub(super) fn check_memory(model: String, needed: u64) -> Result<(), HubError> {
    let total = Memory::measure().total;
    if needed > total { Err(HubError::NoMemory { model, needed, total }) } else { Ok(()) }
}
