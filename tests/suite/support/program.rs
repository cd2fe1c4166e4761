//! The real program, cut off from the user's settings, models and network.

use std::path::Path;

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use llamatty::model::{Device, EngineOptions};

/// Where the tests run their models: `gpu` if `LLAMATTY_TEST_DEVICE` says so, and else `cpu`.
pub fn device() -> &'static str {
    if std::env::var("LLAMATTY_TEST_DEVICE").is_ok_and(|device| device == "gpu") { "gpu" } else { "cpu" }
}

/// The defaults, on that device.
pub fn engine_options() -> EngineOptions {
    EngineOptions { device: if device() == "gpu" { Device::Gpu } else { Device::Cpu }, ..Default::default() }
}

/// Works in `home`, and keeps every file there.
pub fn llamatty(home: &Path) -> Command {
    process(home).into()
}

/// As [`llamatty`], for a test that chooses its pipes or its limits.
pub fn process(home: &Path) -> std::process::Command {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_llamatty"));
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        let setting = upper.starts_with("LLAMATTY_") && upper != "LLAMATTY_ISA";
        if setting || upper.starts_with("HF_") || upper.starts_with("HUGGING") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.current_dir(home).env("LLAMATTY_HOME", home).env("HF_HOME", home).env("HF_HUB_OFFLINE", "1");
    // Other programs' models are sought under the home folder, and the machine is not measured.
    command.env("HOME", home).env("USERPROFILE", home).env("LLAMATTY_BANDWIDTH", "20");
    command.env("OLLAMA_MODELS", home.join("ollama")).env("LLAMA_CACHE", home.join("llama.cpp"));
    // The default stays under test, and keeps tiny models on the CPU.
    command.envs((device() == "gpu").then_some(("LLAMATTY_DEVICE", "gpu")));
    command
}

/// What `models list --json` says of the models that need no download.
pub fn listed_here(home: &Path) -> Vec<serde_json::Value> {
    let list = stdout(&llamatty(home).args(["models", "list", "--json"]).assert().success());
    let models: Vec<serde_json::Value> = serde_json::from_str(&list).unwrap();
    models.into_iter().filter(|model| !model["folder"].is_null()).collect()
}

pub fn stdout(run: &Assert) -> String {
    String::from_utf8(run.get_output().stdout.clone()).unwrap()
}

pub fn stderr(run: &Assert) -> String {
    String::from_utf8(run.get_output().stderr.clone()).unwrap()
}
