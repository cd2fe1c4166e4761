//! Walking other programs' folders, and checking that an untrusted file name stays inside its
//! folder.

use std::fs;
use std::path::{Path, PathBuf};

pub(super) fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Returns `path` relative to `folder`, with forward slashes.
pub(super) fn relative(path: &Path, folder: &Path) -> Option<String> {
    let steps: Option<Vec<_>> = path.strip_prefix(folder).ok()?.iter().map(|step| step.to_str()).collect();
    Some(steps?.join("/"))
}

/// Lists a folder's entries in sorted order. An unreadable folder has none.
pub(super) fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The files and links at any depth. Links are not followed.
pub(super) fn descendants(folder: &Path) -> Vec<PathBuf> {
    let within = |path: PathBuf| if path.is_dir() && !path.is_symlink() { descendants(&path) } else { vec![path] };
    children(folder).into_iter().flat_map(within).collect()
}

pub(super) fn is_plain_path(path: &str) -> bool {
    path.split('/').all(is_plain_name)
}

/// Whether `name` is a file inside its folder on every platform. Windows drops a trailing dot or
/// space, and reserves some names for devices.
fn is_plain_name(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let is_port = ["COM", "LPT"].iter().any(|port| stem.strip_prefix(port).is_some_and(|it| it.chars().count() == 1));
    !(name.is_empty()
        || name.ends_with(['.', ' '])
        || name.contains(|c: char| c.is_control() || r#"/\:*?"<>|"#.contains(c))
        || is_port
        || ["CON", "PRN", "AUX", "NUL"].contains(&&*stem))
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_plain_name_is_one_step_down(name in r"[./\\:a ]{0,4}") {
            let one_step = matches!(Path::new(&name).components().collect::<Vec<_>>()[..], [Component::Normal(_)]);
            prop_assert!(!is_plain_name(&name) || (one_step && !name.contains(['\\', ':'])));
        }
    }
}
