//! Data and models that are no part of the project, for the tests that are ignored by default.

use std::path::{Path, PathBuf};

use assert_cmd::Command;

pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// A path within the folder that `LLAMATTY_TEST_DATA` names.
pub fn path(name: &str) -> PathBuf {
    let folder = std::env::var_os("LLAMATTY_TEST_DATA").expect("LLAMATTY_TEST_DATA names the folder of test data");
    std::path::absolute(folder).unwrap().join(name)
}

pub fn json<T: serde::de::DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&std::fs::read(path(name)).unwrap()).unwrap()
}

/// The real program with its settings in `home`, but with this machine's Hugging Face cache and network.
pub fn llamatty_online(home: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_llamatty"));
    command.current_dir(home).env("LLAMATTY_HOME", home).env("LLAMATTY_DEVICE", super::program::device());
    command
}
