//! Which server software an endpoint runs. Servers differ in the settings that OpenAI's protocol lacks.

use serde_json::Value;

use super::setting::Setting;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// SGLang speaks it too.
    Vllm,
    Llamatty,
    LlamaCpp,
    Ollama,
    Other,
}

impl Dialect {
    /// Recognizes a server by an entry in its list of models.
    pub fn of(entry: &Value) -> Self {
        match entry["owned_by"].as_str().unwrap_or_default() {
            // This comes first, since any of the names below can be a namespace too.
            owner if entry["id"].as_str().and_then(ollama_namespace) == Some(owner) => Self::Ollama,
            "library" => Self::Ollama,
            "vllm" | "sglang" => Self::Vllm,
            "llamatty" => Self::Llamatty,
            "llamacpp" => Self::LlamaCpp,
            _ => Self::Other,
        }
    }

    /// The settings that such a server silently ignores.
    pub fn ignores(self) -> &'static [Setting] {
        match self {
            Self::Ollama => &[Setting::TopK, Setting::MinP, Setting::RepeatPenalty],
            _ => &[],
        }
    }
}

/// Ollama's ids are `[[HOST/]NAMESPACE/]MODEL:TAG`, and it gives the namespace as the owner.
fn ollama_namespace(id: &str) -> Option<&str> {
    let (path, model) = id.rsplit_once('/')?;
    path.rsplit('/').next().filter(|_| model.contains(':'))
}
