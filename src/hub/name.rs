//! What a user means by a model's name.

use std::fmt;
use std::path::{Path, PathBuf};

use super::catalog;
use crate::files::expand_home;
use crate::spelling::nearest;

const FILE_ENDINGS: [&str; 7] = [".bin", ".gguf", ".safetensors", ".json", ".pt", ".pth", ".model"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ModelName {
    Repository(Repository),
    /// Absolute, and there when it was named.
    Path(PathBuf),
}

/// A valid `owner/repo`, which is safe to use in a path or a URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repository(String);

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("there is no file or folder at {0}; check the path")]
    NoSuchPath(String),
    #[error("{0} names a GGUF file, which this version cannot run; name a repository with safetensors weights")]
    Gguf(String),
    #[error("no model is named {name:?}; did you mean {meant}?")]
    Misspelt { name: String, meant: &'static str },
    #[error("no model is named {0:?}; give a name from `llamatty models list`, an owner/repo, a folder or a .bin file")]
    Unknown(String),
}

impl ModelName {
    pub fn parse(name: &str) -> Result<Self, NameError> {
        let path = expand_home(name);
        if let Some(path) = std::path::absolute(&path).ok().filter(|path| path.exists()) {
            return Ok(Self::Path(path.components().collect()));
        }
        if let Some(entry) = catalog::find(name) {
            return Ok(Self::Repository(Repository(entry.repository.clone())));
        }
        if looks_like_a_path(name) {
            return Err(NameError::NoSuchPath(path.display().to_string()));
        }
        if let Some(repository) = Repository::new(name) {
            return Ok(Self::Repository(repository));
        }
        if name.split_once(':').is_some_and(|(repository, _)| Repository::new(repository).is_some()) {
            return Err(NameError::Gguf(name.into()));
        }
        Err(match nearest(name, catalog::entries().iter().map(|entry| entry.name.as_str())) {
            Some(meant) => NameError::Misspelt { name: name.into(), meant },
            None => NameError::Unknown(name.into()),
        })
    }

    /// Opens the same model again from any folder.
    pub fn id(&self) -> String {
        match self {
            Self::Repository(repository) => repository.to_string(),
            Self::Path(path) => path.display().to_string(),
        }
    }

    /// For people.
    pub fn short(&self) -> String {
        let id = self.id();
        Path::new(&id).file_name().map_or(id.clone(), |name| name.to_string_lossy().into_owned())
    }
}

/// A mistyped path must not be sent to the hub, where a stranger could own a repository of that name.
fn looks_like_a_path(name: &str) -> bool {
    let in_a_folder_here = name.split_once('/').is_some_and(|(first, _)| Path::new(first).is_dir());
    in_a_folder_here
        || name.starts_with(['.', '/', '~'])
        || name.ends_with('/')
        || name.contains('\\')
        || name.matches('/').count() > 1
        || FILE_ENDINGS.iter().any(|ending| name.to_ascii_lowercase().ends_with(ending))
}

impl Repository {
    /// Follows the hub's own rules for names, under which the cache's `--` can only be a separator.
    pub fn new(name: &str) -> Option<Self> {
        let valid = |part: &str| {
            (1..=96).contains(&part.len())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !(part.starts_with(['-', '.']) || part.ends_with(['-', '.']))
                && !(part.contains("--") || part.contains(".."))
        };
        let (owner, repo) = name.split_once('/')?;
        (valid(owner) && valid(repo)).then(|| Self(name.into()))
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catalog_model_has_one_id_under_all_its_names() {
        for name in ["smollm2-360m", "SmolLM2-360M-Instruct", "huggingfacetb/smollm2-360m-instruct"] {
            assert_eq!(ModelName::parse(name).unwrap().id(), "HuggingFaceTB/SmolLM2-360M-Instruct");
        }
    }

    #[test]
    fn a_mistyped_path_is_not_a_repository() {
        // Tests run in the package's folder, which has `src`.
        for name in ["out/model.bin", "./a", "../a", "/a", "~/no such", "a/b/c", "a/b/", "src/modle", "a\\b", "a.GGUF"]
        {
            assert!(matches!(ModelName::parse(name), Err(NameError::NoSuchPath(_))), "{name}");
        }
        assert!(matches!(ModelName::parse("Qwen/Qwen2.5-0.5B"), Ok(ModelName::Repository(_))));
    }

    #[test]
    fn a_path_becomes_absolute() {
        let name = ModelName::parse("./src/").unwrap();
        assert_eq!(name, ModelName::Path(std::env::current_dir().unwrap().join("src")));
        assert_eq!(name.short(), "src");
    }

    #[test]
    fn other_names_get_advice() {
        assert!(matches!(ModelName::parse("smolm2-135m"), Err(NameError::Misspelt { meant: "smollm2-135m", .. })));
        assert!(matches!(ModelName::parse("a/b:Q4_K_M"), Err(NameError::Gguf(_))));
        for name in ["", "gpt", "a/b--c", "a/b?c", "a b/c"] {
            assert!(matches!(ModelName::parse(name), Err(NameError::Unknown(_))), "{name}");
        }
    }
}
