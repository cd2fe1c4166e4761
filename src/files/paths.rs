//! Paths as people type them, as terminals paste them, and as a message names them.

use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

/// Expands a leading `~`. No shell does that for a path in the config file or one typed in the
/// chat.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Splits as a shell would, except that on Windows a backslash belongs to a path.
pub fn shell_split(line: &str) -> Result<Vec<String>, shell_words::ParseError> {
    shell_words::split(&line.replace('\\', if cfg!(windows) { "/" } else { "\\" }))
}

/// Parses what a terminal pastes for dropped files: quoted or escaped words, or `file:` URLs.
pub fn dropped_paths(text: &str) -> Vec<PathBuf> {
    // URLs are tried first, because a quote in one would be taken for shell quoting.
    if text.split_whitespace().all(|word| path_in_address(word).is_some()) {
        return text.split_whitespace().filter_map(path_in_address).collect();
    }
    let words = shell_split(text).unwrap_or_default();
    words.iter().map(|word| path_in_address(word).unwrap_or_else(|| expand_home(word))).collect()
}

/// Parses a single path that was either typed, perhaps with unquoted spaces, or dropped.
pub fn typed_path(text: &str) -> PathBuf {
    match &dropped_paths(text)[..] {
        [only] => only.clone(),
        _ => path_in_address(text).unwrap_or_else(|| expand_home(text)),
    }
}

fn path_in_address(address: &str) -> Option<PathBuf> {
    let rest = address.strip_prefix("file://")?;
    let path = percent_decode_str(rest.strip_prefix("localhost").unwrap_or(rest)).decode_utf8().ok()?;
    let below_root = path.strip_prefix('/')?;
    Some(if cfg!(windows) { below_root } else { &path }.into())
}

/// Returns the path relative to the working folder. A path outside it is shown as given, with `~`
/// for the home folder.
pub fn display_name(path: &Path) -> String {
    let folder = std::env::current_dir().unwrap_or_default();
    // The working folder is known with its links resolved, and a dropped path may go through one.
    let resolved = path.parent().and_then(|parent| Some(parent.canonicalize().ok()?.join(path.file_name()?)));
    let inside = path.strip_prefix(&folder).ok().or_else(|| resolved.as_ref()?.strip_prefix(&folder).ok());
    let at_home = || Some(Path::new("~").join(path.strip_prefix(std::env::home_dir()?).ok()?));
    let name = inside.map(PathBuf::from).or_else(at_home).unwrap_or_else(|| path.into());
    let name: PathBuf = name.components().filter(|part| *part != Component::CurDir).collect();
    name.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_leading_tilde_is_home() {
        assert_eq!(expand_home("~/a b"), std::env::home_dir().unwrap().join("a b"));
        assert_eq!(expand_home("~a/~"), Path::new("~a/~"));
    }

    #[cfg(unix)]
    #[test]
    fn each_terminal_s_spelling_of_a_drop_gives_the_path() {
        for (text, path) in [
            ("/a/b.txt ", "/a/b.txt"),
            (r"/a/my\ b.txt", "/a/my b.txt"),
            (r"'/a/it'\''s.txt' ", "/a/it's.txt"),
            (r#""/a/my b.txt""#, "/a/my b.txt"),
            ("file:///a/my%20b.txt\r\n", "/a/my b.txt"),
            ("file://localhost/a/it's%E6%BC%A2", "/a/it's漢"),
        ] {
            assert_eq!(dropped_paths(text), [Path::new(path)], "{text}");
        }
        assert_eq!(dropped_paths("'/a b' /c\nfile:///d"), ["/a b", "/c", "/d"].map(Path::new));
        assert_eq!([typed_path("my notes.md"), typed_path("it's.md")], ["my notes.md", "it's.md"].map(Path::new));
    }
}
