//! State that is remembered between runs. It is only a convenience, so failures to read or write it
//! are ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Folders;
use crate::files::write_atomically;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// The id of the last chat's model.
    pub last_model: Option<String>,
    /// The vocabulary that `-z` named, by checkpoint.
    pub tokenizers: BTreeMap<String, PathBuf>,
}

fn path(folders: &Folders) -> PathBuf {
    folders.data.join("state.json")
}

impl State {
    pub fn read(folders: &Folders) -> Self {
        std::fs::read(path(folders)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    /// Starts from the file as it is now, which another instance may have changed.
    pub fn update(folders: &Folders, change: impl FnOnce(&mut Self)) {
        let before = Self::read(folders);
        let mut state = before.clone();
        change(&mut state);
        if state != before
            && let Ok(bytes) = serde_json::to_vec_pretty(&state)
        {
            let _ = write_atomically(&path(folders), &bytes);
        }
    }
}
