//! From a model's name to its files on this machine.

use std::path::PathBuf;

use super::cache::{CONFIG, INDEX, Store, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS, shards};
use super::client::Client;
use super::listing::{Listing, RemoteFile};
use super::{Hub, HubError, ModelName, Repository, transfer};
use crate::model::Memory;
use crate::model::{EngineOptions, Source, Spec};
use crate::task::{Cancel, Progress, Stage};

/// Fetched where the repository has them, and before [`TOKENIZER`], so that a snapshot with that file has these too.
const OPTIONAL: [&str; 4] =
    ["generation_config.json", "special_tokens_map.json", "chat_template.jinja", TOKENIZER_CONFIG];
/// For the files that are fetched before disk space is checked.
const MAX_DESCRIPTION_BYTES: u64 = 64 << 20;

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
        let path = match name {
            ModelName::Path(path) => path.clone(),
            ModelName::Repository(repository) => {
                match Store::new(&self.cache, repository).find(matches!(need, Need::Weights(_))) {
                    Some(snapshot) => snapshot,
                    None => self.download(repository, need, cancel, progress)?,
                }
            }
        };
        let source = Source::at(&path, tokenizer)?;
        if let Need::Weights(options) = need {
            check_memory(name.short(), &source, options)?;
        }
        Ok(source)
    }

    fn download(
        &self,
        repository: &Repository,
        need: Need,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<PathBuf, HubError> {
        if self.offline {
            return Err(HubError::Offline(repository.clone()));
        }
        let client = Client::new(self, repository, cancel);
        let listing = Listing::fetch(&client)?;
        let download = Download { client, listing, store: Store::new(&self.cache, repository) };
        let files = download.plan(need)?;
        download.fetch(&files, progress)?;
        download.store.set_main(&download.listing.commit)?;
        Ok(download.snapshot())
    }
}

struct Download<'a> {
    client: Client<'a>,
    listing: Listing,
    store: Store,
}

impl Download<'_> {
    fn snapshot(&self) -> PathBuf {
        self.store.snapshot(&self.listing.commit)
    }

    /// Fetches the small files that describe the model, refuses one that could not run, and lists the rest.
    fn plan(&self, need: Need) -> Result<Vec<RemoteFile>, HubError> {
        let config = self.listing.file(CONFIG, &self.client)?;
        self.store.create()?;
        self.fetch_description(&config)?;
        let (present, absent): (Vec<_>, Vec<_>) = OPTIONAL.into_iter().partition(|name| self.listing.has(name));
        let mut names: Vec<_> = present.into_iter().chain([TOKENIZER]).map(String::from).collect();
        if let Need::Weights(options) = need {
            self.check_model(options)?;
            names.extend(self.weight_names()?);
        }
        absent.iter().try_for_each(|name| self.store.note_absent(&self.listing.commit, name))?;
        names.iter().map(|name| self.listing.file(name, &self.client)).collect()
    }

    fn fetch_description(&self, file: &RemoteFile) -> Result<(), HubError> {
        if file.size > MAX_DESCRIPTION_BYTES {
            return Err(self.client.nonsense(format!("{} has {} bytes", file.name, file.size)));
        }
        transfer::fetch(&self.client, &self.store, &self.listing.commit, file, &mut |_| {})
    }

    fn check_model(&self, options: &EngineOptions) -> Result<(), HubError> {
        let repository = self.client.repository;
        let config =
            std::fs::read_to_string(self.snapshot().join(CONFIG)).map_err(|error| format!("cannot be read: {error}"));
        config.and_then(|json| Spec::from_config(&json)).map_err(|problem| HubError::Unsupported {
            repository: repository.clone(),
            cause: format!("its {CONFIG} {problem}"),
        })?;
        check_memory(repository.to_string(), &Source::Folder(self.snapshot()), options)
    }

    fn weight_names(&self) -> Result<Vec<String>, HubError> {
        if self.listing.has(WEIGHTS) || !self.listing.has(INDEX) {
            return Ok(vec![WEIGHTS.into()]);
        }
        self.fetch_description(&self.listing.file(INDEX, &self.client)?)?;
        let names = shards(&self.snapshot()).map_err(|error| HubError::Unsupported {
            repository: self.client.repository.clone(),
            cause: format!("its {INDEX} cannot be read: {error}"),
        })?;
        Ok(names.into_iter().collect())
    }

    fn fetch(&self, files: &[RemoteFile], progress: &mut dyn FnMut(Progress)) -> Result<(), HubError> {
        let commit = &self.listing.commit;
        let total = files.iter().map(|file| file.size).fold(0, u64::saturating_add);
        let held: Vec<_> = files.iter().map(|file| self.store.bytes_held(commit, file)).collect();
        let mut done = held.iter().sum();
        self.check_room(total - done)?;
        let mut report = |done| progress(Progress { stage: Stage::Downloading, done, total });
        report(done);
        for (file, held) in files.iter().zip(held) {
            let others = done - held;
            transfer::fetch(&self.client, &self.store, commit, file, &mut |bytes| report(others + bytes))?;
            done = others + file.size;
        }
        report(total);
        Ok(())
    }

    fn check_room(&self, needed: u64) -> Result<(), HubError> {
        match fs4::available_space(&self.store.folder) {
            Ok(free) if free < needed => {
                let cache = self.store.folder.parent().unwrap_or(&self.store.folder).into();
                Err(HubError::NoRoom { repository: self.client.repository.clone(), cache, needed, free })
            }
            _ => Ok(()),
        }
    }
}

/// Refuses only what could never fit: what other programs hold now can be swapped out or closed.
fn check_memory(model: String, source: &Source, options: &EngineOptions) -> Result<(), HubError> {
    let (needed, total) = (source.memory_needed(options)?, Memory::measure().total);
    if needed > total { Err(HubError::NoMemory { model, needed, total }) } else { Ok(()) }
}
