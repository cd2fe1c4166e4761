//! The GGUF files on this machine, whichever program fetched them, and the names that open them.

use std::path::{Path, PathBuf};

use super::ollama::{self, Additions, ModelfileLayers};
use crate::format::gguf::{Header, part_names};
use crate::hub::cache::RepoCache;
use crate::hub::paths::{descendants, file_name, relative};
use crate::hub::tag::{self, Tag};
use crate::hub::{Hub, ModelName, Repository};
use crate::model::{ChatTokenizer, Spec};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// The Hugging Face cache, where llamatty's own downloads go.
    HuggingFace,
    LlamaCpp,
    LmStudio,
    Ollama,
}

impl Owner {
    /// The other program's name.
    pub fn program(self) -> Option<&'static str> {
        match self {
            Self::HuggingFace => None,
            Self::LlamaCpp => Some("llama.cpp"),
            Self::LmStudio => Some("LM Studio"),
            Self::Ollama => Some("Ollama"),
        }
    }
}

/// A GGUF model on this machine.
#[derive(Debug, Clone)]
pub struct LocalGguf {
    /// The path of the first part.
    pub path: PathBuf,
    pub owner: Owner,
    /// The name that opens it when no repository and tag do.
    pub own_name: ModelName,
    /// The repository that it came from, if that is certain. `file` is its name there.
    pub repository: Option<Repository>,
    pub file: String,
    pub additions: Option<Additions>,
    pub modelfile: ModelfileLayers,
}

impl LocalGguf {
    /// Returns `None` unless the file is a model and all of its parts exist.
    pub fn new(path: PathBuf, owner: Owner, repository: Option<Repository>, file: &str) -> Option<Self> {
        let path = std::path::absolute(path).ok()?;
        let is_whole = tag::is_model(file) && parts(&path).iter().all(|part| part.is_file());
        let own_name = ModelName::Path(path.clone());
        is_whole.then(|| Self {
            path,
            owner,
            own_name,
            repository,
            file: file.into(),
            additions: None,
            modelfile: ModelfileLayers::default(),
        })
    }

    /// Lists the models under a folder that mirrors a repository.
    pub fn within(folder: &Path, owner: Owner, repository: &Repository) -> Vec<Self> {
        let model = |path: &PathBuf| Self::new(path.clone(), owner, Some(repository.clone()), &relative(path, folder)?);
        descendants(folder).iter().filter_map(model).collect()
    }

    /// Finds the model that `name` refers to.
    pub fn find<'a>(all: &'a [Self], name: &ModelName) -> Option<&'a Self> {
        let Some(repository) = name.repository() else { return all.iter().find(|local| local.own_name == *name) };
        let (own, files): (Vec<_>, Vec<_>) = all
            .iter()
            .filter(|local| local.repository.as_ref() == Some(repository))
            .map(|local| (local, &local.file))
            .unzip();
        Some(own[tag::choose(&files, name.tag())?])
    }

    /// Returns the shortest name that refers to this model among `all`. A second copy of a file has
    /// none.
    pub fn name(&self, all: &[Self]) -> Option<ModelName> {
        let Some(repository) = &self.repository else { return Some(self.own_name.clone()) };
        let first = all.iter().find(|local| local.repository == self.repository && local.file == self.file)?;
        let opens_this = |name: &ModelName| Self::find(all, name).is_some_and(|local| local.path == self.path);
        let mut tagged = Tag::all_of(&self.file).map(|tag| ModelName::on_hub(repository.clone(), Some(tag)));
        (first.path == self.path).then(|| tagged.find(opens_this).unwrap_or(self.own_name.clone()))
    }
}

impl Hub {
    /// Lists the GGUF models in order of preference. With `only`, other repositories' snapshots are
    /// not searched.
    pub(super) fn gguf_files(&self, only: Option<&Repository>) -> Vec<LocalGguf> {
        let in_cache = |cache: &Path, owner| -> Vec<LocalGguf> {
            let stores = RepoCache::all(cache).into_iter().filter(|(name, _)| only.is_none_or(|only| only == name));
            let snapshots =
                stores.flat_map(|(name, store)| store.snapshots().into_iter().map(move |at| (name.clone(), at)));
            snapshots.flat_map(|(repository, snapshot)| LocalGguf::within(&snapshot, owner, &repository)).collect()
        };
        let mut all = in_cache(&self.cache, Owner::HuggingFace);
        all.extend(self.neighbours.llama_cpp.iter().flat_map(|cache| in_cache(cache, Owner::LlamaCpp)));
        all.extend(self.neighbours.flat_llama_cpp_models());
        all.extend(self.neighbours.lm_studio_models());
        all.extend(self.neighbours.ollama.iter().flat_map(|folder| ollama::models(folder)));
        all
    }

    pub(in crate::hub) fn gguf_file(&self, name: &ModelName) -> Option<LocalGguf> {
        LocalGguf::find(&self.gguf_files(name.repository()), name).cloned()
    }
}

/// The files of the model that `path` is a part of.
pub fn parts(path: &Path) -> Vec<PathBuf> {
    match &part_names(file_name(path))[..] {
        [_] => vec![path.into()],
        names => names.iter().map(|name| path.with_file_name(name)).collect(),
    }
}

/// Checks from the header of a model's first file that the model can run.
pub fn check(header: &Header) -> Result<Spec, String> {
    let spec = Spec::from_gguf(header)?;
    header.check_types()?;
    ChatTokenizer::check_gguf(header)?;
    Ok(spec)
}
