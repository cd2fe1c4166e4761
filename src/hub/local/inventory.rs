//! The models to choose from.

use std::path::{Path, PathBuf};

use super::gguf::{self, LocalGguf, Owner};
use crate::format::gguf::Gguf;
use crate::hub::cache::RepoCache;
use crate::hub::paths::children;
use crate::hub::{Hub, ModelName, catalog};
use crate::model::{Memory, Source};
use crate::text::printable;

#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
pub struct Listed {
    /// The shortest name that opens it.
    pub name: String,
    /// The id that it has once loaded.
    pub id: String,
    /// The size on disk, or else the size of the download, including the draft model.
    pub bytes: u64,
    pub about: String,
    /// Its folder or file, once it needs no download.
    #[serde(rename = "folder")]
    pub path: Option<PathBuf>,
    pub keeper: Option<Owner>,
    /// Why it cannot run.
    pub problem: Option<String>,
    /// Whether it is too large for this machine's memory.
    pub too_large: bool,
    /// Whether it is the catalog's best model for this machine.
    pub best: bool,
}

impl From<&catalog::Entry> for Listed {
    fn from(entry: &catalog::Entry) -> Self {
        let name = entry.name.clone();
        let id = entry.repository.clone();
        let about = entry.about.clone();
        Self { name, id, about, bytes: entry.download_bytes(), ..Self::default() }
    }
}

impl Hub {
    /// Lists the models of [`Hub::survey`] that can run.
    pub fn models(&self) -> Vec<Listed> {
        self.survey().into_iter().filter(|model| model.problem.is_none()).collect()
    }

    /// Lists the models on this machine, then the rest of the catalog, then the GGUF files that
    /// cannot run. This does not use the network.
    pub fn survey(&self) -> Vec<Listed> {
        let files = self.gguf_files(None);
        let memory = Memory::measure().total;
        let folders = RepoCache::all(&self.cache).into_iter().filter_map(|(repository, store)| {
            let folder = store.find(true)?;
            let name = ModelName::on_hub(repository, None);
            let known = catalog::named(&name.id()).is_some() || Source::Folder(folder.clone()).spec().is_ok();
            known.then(|| Listed::at(&name, folder, Owner::HuggingFace))
        });
        let described = files.iter().filter_map(|local| Some(Listed::of_file(&local.name(&files)?, local, memory)));
        let mut models: Vec<Listed> = Vec::new();
        for model in folders.chain(described) {
            if models.iter().all(|earlier| earlier.id != model.id) {
                models.push(model);
            }
        }
        let lacks = |entry: &&catalog::Entry| models.iter().all(|model| model.id != entry.repository);
        let to_download = catalog::entries().iter().filter(lacks).map(|entry| Listed {
            bytes: entry.bytes + entry.drafter().filter(lacks).map_or(0, |drafter| drafter.bytes),
            too_large: entry.memory() > memory,
            ..entry.into()
        });
        models.extend(to_download.collect::<Vec<_>>());
        let index = |model: &Listed| catalog::entries().iter().position(|entry| entry.repository == model.id);
        models.sort_by_key(|model| (model.problem.is_some(), model.path.is_none(), index(model).unwrap_or(usize::MAX)));
        models
    }

    /// Whether a model can be opened with no download.
    pub fn holds(&self, model: &str) -> bool {
        ModelName::parse(model).is_ok_and(|name| self.locate(&name).is_some())
    }

    /// A model's folder or first file, if it is on this machine.
    pub fn locate(&self, name: &ModelName) -> Option<PathBuf> {
        match name {
            ModelName::Path(path) => Some(path.clone()),
            _ => self.snapshot(name, true).or_else(|| Some(self.gguf_file(name)?.path)),
        }
    }

    /// Resolves a name to the id that the list shows for its file. That id keeps its meaning when
    /// other quantizations are downloaded.
    pub fn pin(&self, name: ModelName) -> ModelName {
        if name.repository().is_none() || self.snapshot(&name, true).is_some() {
            return name;
        }
        let files = self.gguf_files(name.repository());
        LocalGguf::find(&files, &name).and_then(|local| local.name(&files)).unwrap_or(name)
    }

    /// Finds the cached folder of safetensors files. Only a name without a tag can refer to one.
    pub(in crate::hub) fn snapshot(&self, name: &ModelName, with_weights: bool) -> Option<PathBuf> {
        let ModelName::Repository(repository) = name else { return None };
        RepoCache::new(&self.cache, repository).find(with_weights)
    }
}

impl Listed {
    fn at(name: &ModelName, path: PathBuf, owner: Owner) -> Self {
        let id = name.id();
        let bare = catalog::named(&id).map_or(Self { name: id.clone(), id, ..Self::default() }, Self::from);
        Self { bytes: bytes_on_disk(&path), path: Some(path), keeper: Some(owner), ..bare }
    }

    fn of_file(name: &ModelName, local: &LocalGguf, memory: u64) -> Self {
        let mut listed = Self::at(name, local.path.clone(), local.owner);
        listed.too_large = listed.bytes > memory;
        match describe(local) {
            Ok(about) if listed.about.is_empty() => listed.about = about,
            Ok(_) => {}
            Err(problem) => listed.problem = Some(printable(&problem).into()),
        }
        listed
    }
}

fn describe(local: &LocalGguf) -> Result<String, String> {
    let gguf = Gguf::open(&local.path).map_err(|error| error.to_string())?;
    let spec = gguf::check(gguf.header())?;
    gguf.tensors().try_for_each(|(_, tensor)| tensor.encoding().map(drop))?;
    if let Some(additions) = &local.additions {
        additions.check(gguf.header(), &local.path)?;
    }
    let size = match spec.parameters() as f64 / 1e6 {
        millions @ ..1000.0 => format!("{millions:.0}M"),
        millions => format!("{:.1}B", millions / 1000.0),
    };
    let kind = gguf.header().file_type().map(|kind| format!(" as {kind}"));
    Ok(format!("{size} parameters{}", kind.unwrap_or_default()))
}

/// The size of a file with its other parts, or of the files at the top of a folder, through links.
pub fn bytes_on_disk(path: &Path) -> u64 {
    let paths = children(path).into_iter().chain(gguf::parts(path));
    paths.filter_map(|path| path.metadata().ok()).filter(|data| data.is_file()).map(|data| data.len()).sum()
}
