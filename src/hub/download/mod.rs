//! Downloads the files of a repository that are not in the cache yet.

mod client;
mod gguf;
mod listing;
mod redirect;
mod retries;
mod transfer;

use std::path::PathBuf;

use self::client::Client;
use self::listing::Listing;
use super::blob::RemoteFile;
use super::cache::{CONFIG, INDEX, RepoCache, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS, shards};
use super::source::check_memory;
use super::{Hub, HubError, Need, Repository, Tag};
use crate::model::{EngineOptions, Source, Spec};
use crate::task::{Cancel, Progress, Stage};

/// These are fetched if they exist. They come before [`TOKENIZER`], so that a snapshot with that
/// file has them too.
const OPTIONAL: [&str; 4] =
    ["generation_config.json", "special_tokens_map.json", "chat_template.jinja", TOKENIZER_CONFIG];
/// The size limit for the files that are fetched before disk space is checked.
const MAX_DESCRIPTION_BYTES: u64 = 64 << 20;

impl Hub {
    pub(super) fn download(
        &self,
        repository: &Repository,
        tag: Option<&Tag>,
        need: Need,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<PathBuf, HubError> {
        if self.offline {
            return Err(HubError::Offline(repository.clone()));
        }
        let client = Client::new(self, repository, cancel);
        let listing = Listing::fetch(&client)?;
        // Many GGUF repositories have a `config.json` too, so the weights decide.
        let is_gguf =
            tag.is_some() || !(listing.has(WEIGHTS) || listing.has(INDEX) || listing.gguf_models().is_empty());
        let download = Download { client, store: RepoCache::new(&self.cache, &listing.repository), listing };
        if is_gguf {
            return download.gguf(tag, need, progress);
        }
        let files = download.plan(need)?;
        download.fetch(&files, progress)?;
        download.store.set_main(&download.listing.commit)?;
        Ok(download.snapshot())
    }
}

struct Download<'a> {
    client: Client<'a>,
    listing: Listing,
    store: RepoCache,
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
        config
            .and_then(|json| Spec::from_config(&json))
            .map_err(|problem| HubError::unsupported(repository, format!("its {CONFIG} {problem}")))?;
        check_memory(repository.to_string(), Source::Folder(self.snapshot()).memory_needed(options)?)
    }

    fn weight_names(&self) -> Result<Vec<String>, HubError> {
        if self.listing.has(WEIGHTS) || !self.listing.has(INDEX) {
            return Ok(vec![WEIGHTS.into()]);
        }
        self.fetch_description(&self.listing.file(INDEX, &self.client)?)?;
        let names = shards(&self.snapshot()).map_err(|error| {
            HubError::unsupported(self.client.repository, format!("its {INDEX} cannot be read: {error}"))
        })?;
        Ok(names.into_iter().collect())
    }

    fn fetch(&self, files: &[RemoteFile], progress: &mut dyn FnMut(Progress)) -> Result<(), HubError> {
        let commit = &self.listing.commit;
        let total = files.iter().map(|file| file.size).fold(0, u64::saturating_add);
        let on_disk: Vec<_> = files.iter().map(|file| self.store.bytes_on_disk(commit, file)).collect();
        let mut done = on_disk.iter().sum();
        self.check_room(total - done)?;
        let mut report = |done| progress(Progress { stage: Stage::Downloading, done, total });
        report(done);
        for (file, on_disk) in files.iter().zip(on_disk) {
            let others = done - on_disk;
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
