//! Presets for the system prompt: the built-in ones, and the user's, which have one file each.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::MAX_FILE_BYTES;
use crate::files::read_text;

const EXTENSIONS: [&str; 2] = ["md", "txt"];
const MAX_NAME_CHARS: usize = 60;

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../assets/prompts/", $name, ".md")))),*] };
}

const BUILT_IN: [(&str, &str); 8] =
    built_in!["concise", "tutor", "programmer", "reviewer", "proofreader", "summarizer", "translator", "storyteller"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prompt {
    pub name: String,
    /// The prompt, or the reason why its file cannot be read.
    pub text: Result<String, String>,
    pub is_own: bool,
}

/// Returns the user's presets sorted by name, then the built-in ones that they do not replace.
pub fn all(folder: &Path) -> Vec<Prompt> {
    let own = own_files(folder);
    let read = |(name, path): (&String, &PathBuf)| {
        let text = read_text(path, MAX_FILE_BYTES).map(|text| text.trim().into()).map_err(|error| error.to_string());
        Prompt { name: name.clone(), text, is_own: true }
    };
    let built_in = BUILT_IN.into_iter().filter(|(name, _)| !own.contains_key(*name));
    let built_in =
        built_in.map(|(name, text)| Prompt { name: name.into(), text: Ok(text.trim().into()), is_own: false });
    own.iter().map(read).chain(built_in).collect()
}

/// Returns the file for the user's preset of this name, whether or not it exists.
pub fn path_of(folder: &Path, name: &str) -> Result<PathBuf, String> {
    let is_plain = |c: char| !c.is_control() && !r#"/\:*?"<>|"#.contains(c);
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.starts_with('.') || !name.chars().all(is_plain) {
        return Err(format!(
            "A preset's name is a file name: up to {MAX_NAME_CHARS} characters, with no dot first and none of /\\:*?\"<>|"
        ));
    }
    Ok(own_files(folder).remove(name).unwrap_or_else(|| folder.join(format!("{name}.md"))))
}

fn own_files(folder: &Path) -> BTreeMap<String, PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let named = |path: PathBuf| {
        let name = path.file_stem()?.to_string_lossy().into_owned();
        let extension = path.extension()?;
        let is_text = EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
        (is_text && !name.starts_with('.') && path.is_file()).then_some((name, path))
    };
    paths.filter_map(named).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_files_come_first_and_replace_built_in_presets() {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in [("tutor.txt", &b"\xef\xbb\xbfMine.\r\n"[..]), ("bad.md", b"\0"), ("x.png", b"no")] {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        let prompts = all(folder.path());
        assert!(prompts[0].text.as_ref().is_err_and(|problem| problem.contains("bad.md is binary")));
        assert_eq!(prompts[1], Prompt { name: "tutor".into(), text: Ok("Mine.".into()), is_own: true });
        assert_eq!(prompts.len(), BUILT_IN.len() + 1);
        assert_eq!(path_of(folder.path(), "tutor"), Ok(folder.path().join("tutor.txt")));
    }

    #[test]
    fn a_name_stays_in_the_folder() {
        for name in ["", "../up", "a/b", "a\\b", ".hidden", "C:x"] {
            assert!(path_of(Path::new("prompts"), name).is_err(), "{name}");
        }
        assert_eq!(path_of(Path::new("prompts"), "海賊 v1.2"), Ok(Path::new("prompts").join("海賊 v1.2.md")));
    }
}
