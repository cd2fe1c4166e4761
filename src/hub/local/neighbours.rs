//! Where other programs keep their models. These folders are only ever read.

use std::path::{Path, PathBuf};

use super::gguf::{LocalGguf, Owner};
use crate::files::{expand_home, read_text};
use crate::hub::paths::{children, file_name, relative};
use crate::hub::{Repository, catalog};

const LARGEST_SETTINGS: u64 = 1 << 20;
/// The model folders of Ollama's system service, as its installer and the distributions' packages
/// set it up.
const OLLAMA_SERVICES: [&str; 3] =
    ["/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama"];
/// LM Studio's paths have up to four levels: publisher, repository, subfolder and file.
const LM_STUDIO_DEPTH: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Neighbours {
    pub(super) ollama: Vec<PathBuf>,
    pub(super) llama_cpp: Option<PathBuf>,
    home: Option<PathBuf>,
}

impl Neighbours {
    /// `system` is as in [`std::env::consts::OS`].
    pub(in crate::hub) fn from_variables(system: &str, variable: impl Fn(&str) -> Option<String>) -> Self {
        let path = |name| variable(name).filter(|value| !value.is_empty()).map(expand_home);
        let home = path(if system == "windows" { "USERPROFILE" } else { "HOME" });
        let in_home = |rest| home.as_ref().map(|home| home.join(rest));
        let caches = match system {
            "windows" => path("LOCALAPPDATA"),
            "macos" => in_home("Library/Caches"),
            _ => path("XDG_CACHE_HOME").or(in_home(".cache")),
        };
        let services = OLLAMA_SERVICES.into_iter().filter(|_| system == "linux" && home.is_some()).map(PathBuf::from);
        let usual = in_home(".ollama/models").into_iter().chain(services);
        Self {
            ollama: path("OLLAMA_MODELS").map_or(usual.collect(), |folder| vec![folder]),
            llama_cpp: path("LLAMA_CACHE").or(caches.map(|caches| caches.join("llama.cpp"))),
            home,
        }
    }

    /// LM Studio keeps a file as `OWNER/REPO/FILE`.
    pub(super) fn lm_studio_models(&self) -> Vec<LocalGguf> {
        let Some(folder) = self.lm_studio_folder() else { return Vec::new() };
        let model = |path: PathBuf| {
            let relative_path = relative(&path, &folder)?;
            match relative_path.splitn(3, '/').collect::<Vec<_>>()[..] {
                [owner, repo, file] => {
                    LocalGguf::new(path, Owner::LmStudio, Repository::new(&format!("{owner}/{repo}")), file)
                }
                _ => LocalGguf::new(path, Owner::LmStudio, None, &relative_path),
            }
        };
        files_within(&folder, LM_STUDIO_DEPTH).into_iter().filter_map(model).collect()
    }

    fn lm_studio_folder(&self) -> Option<PathBuf> {
        let home = self.home.as_ref()?;
        let read = |path: PathBuf| read_text(&path, LARGEST_SETTINGS).ok();
        let pointed = read(home.join(".lmstudio-home-pointer")).map(|path| home.join(path.trim()));
        let usual = [".cache/lm-studio", ".lmstudio"].map(|name| home.join(name));
        let own = pointed.into_iter().chain(usual).find(|folder| folder.is_dir())?;
        let settings = read(own.join("settings.json")).and_then(|json| json.parse::<serde_json::Value>().ok());
        let chosen = settings.as_ref().and_then(|settings| settings["downloadsFolder"].as_str()).map(PathBuf::from);
        Some(chosen.filter(|folder| folder.is_absolute()).unwrap_or(own.join("models")))
    }

    /// Before llama.cpp took up the hub's layout, it kept `OWNER_REPO_FILE` beside `manifest=OWNER=REPO=TAG.json`.
    pub(super) fn flat_llama_cpp_models(&self) -> Vec<LocalGguf> {
        let paths = self.llama_cpp.as_deref().map(children).unwrap_or_default();
        let noted = paths.iter().filter_map(|path| {
            Repository::new(&file_name(path).strip_prefix("manifest=")?.rsplit_once('=')?.0.replace('=', "/"))
        });
        let listed = catalog::entries().iter().filter_map(|entry| Repository::new(entry.untagged()));
        let known: Vec<_> = noted.chain(listed).collect();
        let model = |path: &PathBuf| {
            let name = file_name(path);
            let within = |repository: &Repository| {
                Some((Some(repository.clone()), name.strip_prefix(&format!("{repository}/").replace('/', "_"))?))
            };
            let (repository, file) =
                known.iter().filter_map(within).min_by_key(|(_, file)| file.len()).unwrap_or((None, name));
            LocalGguf::new(path.clone(), Owner::LlamaCpp, repository, file)
        };
        paths.iter().filter_map(model).collect()
    }
}

/// Lists files up to `depth` levels down. It follows links, because people use them to share models
/// between programs. The depth limit ends any loop.
fn files_within(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let within = |path: PathBuf| if depth > 1 && path.is_dir() { files_within(&path, depth - 1) } else { vec![path] };
    children(folder).into_iter().flat_map(within).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `fs_get_cache_directory` in llama.cpp, and Ollama's FAQ.
    #[test]
    fn each_system_has_its_folders() {
        let variable = |name: &str| ["HOME", "USERPROFILE", "LOCALAPPDATA"].contains(&name).then(|| name.to_owned());
        for (system, llama_cpp, ollama, service) in [
            ("linux", "HOME/.cache/llama.cpp", "HOME/.ollama/models", true),
            ("macos", "HOME/Library/Caches/llama.cpp", "HOME/.ollama/models", false),
            ("windows", "LOCALAPPDATA/llama.cpp", "USERPROFILE/.ollama/models", false),
        ] {
            let found = Neighbours::from_variables(system, variable);
            assert_eq!((found.llama_cpp.unwrap(), &found.ollama[0]), (llama_cpp.into(), &ollama.into()));
            assert_eq!(found.ollama.contains(&"/usr/share/ollama/.ollama/models".into()), service);
        }
        let moved = Neighbours::from_variables("linux", |name| Some(name.into()));
        assert_eq!((moved.ollama, moved.llama_cpp), (vec!["OLLAMA_MODELS".into()], Some("LLAMA_CACHE".into())));
    }
}
