//! What a user means by a model's name.

use std::fmt;
use std::path::{Path, PathBuf};

use super::catalog;
use super::tag::{self, Tag};
use crate::files::expand_home;
use crate::spelling::nearest;

const FILE_ENDINGS: [&str; 7] = [".bin", ".gguf", ".safetensors", ".json", ".pt", ".pth", ".model"];
/// What may stand before a pasted `owner/repo`, after any `https://`.
const HUB_PREFIXES: [&str; 4] = ["hf.co/", "huggingface.co/", "www.huggingface.co/", "hf://"];
const OLLAMA_PREFIX: &str = "ollama:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ModelName {
    /// A repository's safetensors weights, or else its default GGUF file.
    Repository(Repository),
    /// One of a repository's GGUF files.
    Tagged(Repository, Tag),
    /// As `ollama list` shows it, in lower case.
    Ollama(String),
    /// An absolute path, which existed when the name was parsed.
    Path(PathBuf),
}

/// A valid `owner/repo`, which is safe to use in a path or a URL. As on the hub, letter case does not count.
#[derive(Debug, Clone)]
pub struct Repository(String);

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("there is no file or folder at {0}; check the path")]
    NoSuchPath(String),
    #[error("{0} is not the address of a repository, or of a GGUF file on its main branch; give owner/repo:TAG")]
    Address(String),
    #[error("no model is named {name:?}; did you mean {meant}?")]
    Misspelt { name: String, meant: &'static str },
    #[error(
        "no model is named {0:?}; give a name from `llamatty models list`, an owner/repo[:TAG], a folder or a file"
    )]
    Unknown(String),
}

impl ModelName {
    pub fn parse(name: &str) -> Result<Self, NameError> {
        let path = expand_home(name);
        if let Some(path) = std::path::absolute(&path).ok().filter(|path| path.exists()) {
            return Ok(Self::Path(path.components().collect()));
        }
        let address = without_prefix(name, "https://").or(without_prefix(name, "http://")).unwrap_or(name);
        if let Some(rest) = HUB_PREFIXES.iter().find_map(|prefix| without_prefix(address, prefix)) {
            return Self::at_address(rest).ok_or_else(|| NameError::Address(name.into()));
        }
        if let Some(name) = without_prefix(name, OLLAMA_PREFIX).and_then(Self::ollama) {
            return Ok(name);
        }
        let (untagged, tag) = split_tag(name).unwrap_or((name, None));
        if let Some(entry) = catalog::named(untagged) {
            return Ok(Self::on_hub(Repository(entry.untagged().into()), tag));
        }
        if looks_like_a_path(untagged) {
            return Err(NameError::NoSuchPath(path.display().to_string()));
        }
        if let Some(repository) = Repository::new(untagged) {
            return Ok(Self::on_hub(repository, tag));
        }
        if let Some(name) = Self::ollama(name).filter(|_| untagged != name && !name.contains('/')) {
            return Ok(name);
        }
        Err(match nearest(name, catalog::entries().iter().map(|entry| entry.name.as_str())) {
            Some(meant) => NameError::Misspelt { name: name.into(), meant },
            None => NameError::Unknown(name.into()),
        })
    }

    /// A repository in the catalog gets the catalog's spelling, and also its tag if none was given.
    pub(super) fn on_hub(repository: Repository, tag: Option<Tag>) -> Self {
        let listed = catalog::named(&repository.0).and_then(|entry| split_tag(&entry.repository));
        let (repository, usual) = listed.map_or((repository, None), |(name, tag)| (Repository(name.into()), tag));
        match tag.or(usual) {
            Some(tag) => Self::Tagged(repository, tag),
            None => Self::Repository(repository),
        }
    }

    /// `address` is what follows the hub's host.
    fn at_address(address: &str) -> Option<Self> {
        let steps: Vec<_> = address.split(['?', '#']).next()?.trim_end_matches('/').split('/').collect();
        let (repository, rest) = steps.split_at_checked(2)?;
        let repository = repository.join("/");
        let (repository, tag) = split_tag(&repository)?;
        let tag = match rest {
            [] | ["tree", "main"] => tag,
            ["blob" | "resolve", "main", .., file] if file.ends_with(".gguf") => {
                let is_listed = |tag: &Tag| catalog::named(&format!("{repository}:{tag}")).is_some();
                Some(Tag::all_of(file).find(is_listed).or(Tag::new(file))?)
            }
            _ => return None,
        };
        Some(Self::on_hub(Repository::new(repository)?, tag))
    }

    pub(super) fn ollama(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let name = ["registry.ollama.ai/", "ollama.com/", "library/"]
            .iter()
            .fold(&*name, |name, usual| name.trim_start_matches(usual));
        let is_valid = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c));
        is_valid.then(|| Self::Ollama(format!("{name}{}", if name.contains(':') { "" } else { ":latest" })))
    }

    pub fn repository(&self) -> Option<&Repository> {
        if let Self::Repository(repository) | Self::Tagged(repository, _) = self { Some(repository) } else { None }
    }

    pub fn tag(&self) -> Option<&Tag> {
        if let Self::Tagged(_, tag) = self { Some(tag) } else { None }
    }

    /// Returns a name that opens the same model from any working folder.
    pub fn id(&self) -> String {
        match self {
            Self::Repository(repository) => repository.to_string(),
            Self::Tagged(repository, tag) => format!("{repository}:{tag}"),
            Self::Ollama(name) => format!("{OLLAMA_PREFIX}{name}"),
            Self::Path(path) => path.display().to_string(),
        }
    }

    /// Returns a name for display. It omits the quantization, which is shown next to it.
    pub fn short(&self) -> String {
        let whole = match self {
            Self::Tagged(repository, _) => repository.0.trim_end_matches("-GGUF").trim_end_matches("-gguf").into(),
            Self::Ollama(name) => name.clone(),
            _ => self.id(),
        };
        Path::new(&whole).file_name().map_or(whole.clone(), |name| name.to_string_lossy().into_owned())
    }

    /// [`Self::short`] for the screen, where a file's format is of no interest.
    pub fn title(&self) -> String {
        let mut title = self.short();
        title.truncate(title.to_ascii_lowercase().strip_suffix(".gguf").map_or(title.len(), str::len));
        title
    }
}

fn without_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// Splits `name:tag`. Returns `None` if the text after the colon is not a valid tag.
fn split_tag(name: &str) -> Option<(&str, Option<Tag>)> {
    match name.split_once(':') {
        None => Some((name, None)),
        Some((name, tag)) if tag::is_default(tag) => Some((name, None)),
        Some((name, tag)) => Some((name, Some(Tag::new(tag)?))),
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

impl PartialEq for Repository {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl Eq for Repository {}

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
    fn pasted_names_come_to_one_id() {
        for (name, id) in [
            ("a/b:q4_k_m", "a/b:Q4_K_M"),
            ("a/b:ud-q4_k_xl", "a/b:UD-Q4_K_XL"),
            ("a/b:latest", "a/b"),
            ("HF.co/a/b:Q8_0", "a/b:Q8_0"),
            ("https://huggingface.co/a/b/", "a/b"),
            ("https://huggingface.co/a/b/tree/main", "a/b"),
            ("https://huggingface.co/a/b/resolve/main/c/d-Q8_0-00002-of-00002.gguf?download=true", "a/b:d-Q8_0"),
            ("hf.co/unsloth/Qwen3-1.7B-GGUF/blob/main/Qwen3-1.7B-Q4_K_M.gguf", "unsloth/Qwen3-1.7B-GGUF:Q4_K_M"),
            ("qwen3-1.7b:q8_0", "unsloth/Qwen3-1.7B-GGUF:Q8_0"),
            ("llama3.2:3B", "ollama:llama3.2:3b"),
            ("ollama:registry.ollama.ai/library/phi4", "ollama:phi4:latest"),
            ("ollama:someone/model:v1", "ollama:someone/model:v1"),
        ] {
            assert_eq!(
                (ModelName::parse(name).unwrap().id(), ModelName::parse(id).unwrap().id()),
                (id.into(), id.into())
            );
        }
        assert_eq!(ModelName::parse("qwen3-1.7b").unwrap().short(), "Qwen3-1.7B");
    }

    #[test]
    fn a_mistyped_path_is_not_a_repository() {
        // Tests run in the package's folder, which has `src`.
        for name in [
            "out/model.bin",
            "./a",
            "../a",
            "/a",
            "~/no such",
            "a/b/c",
            "a/b/",
            "src/modle",
            "a\\b",
            "a.GGUF",
            "src/a:Q8_0",
            "C:/a.gguf",
        ] {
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
    fn a_title_drops_the_format_and_nothing_else() {
        for (path, title) in [("/a/Phi-3.5-Q8_0.gguf", "Phi-3.5-Q8_0"), ("/é.GGUF", "é"), ("/a/Phi-3.5", "Phi-3.5")] {
            assert_eq!(ModelName::Path(path.into()).title(), title);
        }
    }

    #[test]
    fn other_names_get_advice() {
        assert!(matches!(ModelName::parse("smolm2-135m"), Err(NameError::Misspelt { meant: "smollm2-135m", .. })));
        for name in ["hf.co/a", "https://hf.co/a/b/tree/dev", "hf.co/a/b/blob/main/README.md", "hf.co/../b"] {
            assert!(matches!(ModelName::parse(name), Err(NameError::Address(_))), "{name}");
        }
        for name in ["", "gpt", "a/b--c", "a/b?c", "a b/c", "a/b:", "a/b:Q4?", "ollama:"] {
            assert!(matches!(ModelName::parse(name), Err(NameError::Unknown(_))), "{name}");
        }
    }
}
