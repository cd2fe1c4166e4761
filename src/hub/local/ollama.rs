//! Ollama's models: `manifests/HOST/NAMESPACE/MODEL/TAG` names the layers, which are `blobs/sha256-DIGEST`.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::gguf::{LocalGguf, Owner};
use super::modelfile::Modelfile;
use crate::files::read_text;
use crate::format::gguf::Header;
use crate::hub::blob::is_hash;
use crate::hub::paths::{descendants, relative};
use crate::hub::tag::is_default;
use crate::hub::{Hub, HubError, ModelName, Repository};

const LARGEST_MANIFEST: u64 = 1 << 20;
const LARGEST_MODELFILE_LAYER: u64 = 16 << 20;
/// The template that Ollama gives to a base model.
const PROMPT_ALONE: &str = "{{ .Prompt }}";

/// What Ollama adds to a model's file when it runs it.
#[derive(Debug, Clone, Default)]
pub struct Additions {
    /// Whether Ollama supplies a chat template, which is written in Go's template language.
    chat_format: bool,
    adapter: bool,
}

/// The blobs that hold a Modelfile's lines.
#[derive(Debug, Clone, Default)]
pub struct ModelfileLayers {
    system: Option<PathBuf>,
    parameters: Option<PathBuf>,
    messages: Option<PathBuf>,
}

/// A manifest has layers of its own, or lists one manifest for each of Ollama's engines. An entry
/// of such a list may be only a digest.
#[derive(Deserialize)]
struct Manifest {
    layers: Option<Vec<Layer>>,
    manifests: Option<Vec<Manifest>>,
    digest: Option<String>,
    runner: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

pub fn models(folder: &Path) -> Vec<LocalGguf> {
    let within = |manifests: PathBuf| {
        descendants(&manifests).into_iter().filter_map(move |path| model(folder, &path, &relative(&path, &manifests)?))
    };
    // Where a name is in both, Ollama takes the first.
    ["manifests-v2", "manifests"].into_iter().flat_map(|name| within(folder.join(name))).collect()
}

fn blob(folder: &Path, digest: &str) -> Option<PathBuf> {
    let digest = digest.strip_prefix("sha256:").filter(|digest| is_hash(digest))?;
    Some(folder.join("blobs").join(format!("sha256-{digest}")))
}

/// Returns a manifest's layers. For a list of manifests, it takes the first whose GGUF file is on
/// disk.
fn layers(folder: &Path, manifest: &Path) -> Option<Vec<Layer>> {
    let read = |path: &Path| serde_json::from_str::<Manifest>(&read_text(path, LARGEST_MANIFEST).ok()?).ok();
    let Manifest { layers, manifests, .. } = read(manifest)?;
    let mut listed = manifests.unwrap_or_default();
    listed.sort_by_key(|manifest| manifest.runner.as_deref() != Some("llamacpp"));
    let listed = listed.into_iter().filter_map(|it| it.layers.or_else(|| read(&blob(folder, &it.digest?)?)?.layers));
    layers.into_iter().chain(listed).find(|layers| layer(folder, layers, "model").is_some_and(|path| path.is_file()))
}

fn layer(folder: &Path, layers: &[Layer], kind: &str) -> Option<PathBuf> {
    let media_type = format!("application/vnd.ollama.image.{kind}");
    blob(folder, &layers.iter().find(|layer| layer.media_type == media_type)?.digest)
}

fn model(folder: &Path, manifest: &Path, relative_path: &str) -> Option<LocalGguf> {
    let [host, namespace, model, tag] = relative_path.split('/').collect::<Vec<_>>()[..] else { return None };
    let layers = layers(folder, manifest)?;
    let blob = |kind| layer(folder, &layers, kind);
    let is_a_format = |path: PathBuf| !read_text(&path, LARGEST_MANIFEST).is_ok_and(|text| text.trim() == PROMPT_ALONE);
    let additions =
        Additions { chat_format: blob("template").is_some_and(is_a_format), adapter: blob("adapter").is_some() };
    // What Ollama pulls from the hub is the hub's own file.
    let is_the_hubs = ["hf.co", "huggingface.co"].contains(&host) && !additions.adapter && !is_default(tag);
    Some(LocalGguf {
        path: blob("model")?,
        owner: Owner::Ollama,
        own_name: ModelName::ollama(&format!("{host}/{namespace}/{model}:{tag}"))?,
        repository: Repository::new(&format!("{namespace}/{model}")).filter(|_| is_the_hubs),
        file: tag.into(),
        additions: (!is_the_hubs).then_some(additions),
        modelfile: ModelfileLayers { system: blob("system"), parameters: blob("params"), messages: blob("messages") },
    })
}

impl Hub {
    /// Returns an empty Modelfile unless the name is an Ollama name, since a repository's name
    /// refers only to the hub's file.
    pub fn modelfile(&self, name: &ModelName) -> Result<Modelfile, HubError> {
        let local = if matches!(name, ModelName::Ollama(_)) { self.gguf_file(name) } else { None };
        let layers = local.map(|local| local.modelfile).unwrap_or_default();
        layers.read().map_err(|problem| {
            HubError::unsupported(name.id(), format!("{problem}; create or pull it again with Ollama"))
        })
    }
}

impl ModelfileLayers {
    fn read(&self) -> Result<Modelfile, String> {
        let mut modelfile = Modelfile::from_parameters(&read_json(self.parameters.as_deref())?);
        modelfile.examples = read_json(self.messages.as_deref())?;
        if let Some(path) = &self.system {
            modelfile.defaults.system = Some(read_layer(path)?).filter(|system| !system.is_empty());
        }
        Ok(modelfile)
    }
}

fn read_layer(path: &Path) -> Result<String, String> {
    read_text(path, LARGEST_MODELFILE_LAYER).map_err(|error| error.to_string())
}

fn read_json<T: DeserializeOwned + Default>(path: Option<&Path>) -> Result<T, String> {
    let Some(path) = path else { return Ok(T::default()) };
    serde_json::from_str(&read_layer(path)?).map_err(|error| format!("{} is damaged ({error})", path.display()))
}

impl Additions {
    /// Refuses a file that would not reply here as it does in Ollama.
    pub fn check(&self, header: &Header, path: &Path) -> Result<(), String> {
        let is_ollamas = |key: &&str| [".vision.", ".rope.global.", ".rope.local."].iter().any(|own| key.contains(own));
        if self.adapter {
            Err("needs a LoRA adapter, which is not supported".into())
        } else if let Some(key) = header.keys().find(is_ollamas) {
            Err(format!("is laid out for Ollama's own engine ({key}); take its GGUF from Hugging Face"))
        } else if self.chat_format && header.get("tokenizer.chat_template").text().is_none() {
            let path = path.display();
            Err(format!(
                "has a chat format that only Ollama reads; take its GGUF from Hugging Face, or open {path} with --template"
            ))
        } else {
            Ok(())
        }
    }
}
