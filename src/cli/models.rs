//! `llamatty models`: the models on this machine and in the catalog.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, bail, ensure};

use super::fetch::{self, Meter};
use super::flags::{self, EngineFlags, ModelFlags};
use super::{note, usage_error};
use crate::config::{Folders, Settings};
use crate::files::si;
use crate::hub::{Hub, HubError, Machine, ModelName, Removal, bytes_on_disk, catalog};
use crate::model::{ChatTokenizer, EngineOptions, Quant, Source, Spec};
use crate::service::{Speculation, pull_drafter};
use crate::text::printable;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the catalog, and what the Hugging Face cache, Ollama, LM Studio and llama.cpp hold
    #[command(alias = "ls")]
    List(Listing),
    /// Download a model and its draft model, make them ready to start, and print the model's path
    Pull(Target),
    /// Describe a model, without the network
    Info(Target),
    /// Delete the files of a model that llamatty downloaded or packed
    #[command(aliases = ["rm", "delete"])]
    Remove {
        #[command(flatten)]
        target: Target,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        /// Only show what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete llamatty's caches and unfinished downloads
    Prune {
        /// Only show what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct Listing {
    /// Write a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Target {
    /// A name from `llamatty models list`, an owner/repo or owner/repo:Q4_K_M, a folder, a .gguf, or a llama2.c checkpoint
    #[arg(value_name = "MODEL", conflicts_with = "model")]
    name: Option<String>,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Target {
    fn settings(self) -> anyhow::Result<Settings> {
        let model = ModelFlags { model: self.name.or(self.model.model), ..self.model };
        Ok(flags::settings(model, self.engine, Default::default())?)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let hub = Hub::from_environment();
    match args.action.unwrap_or(Action::List(args.listing)) {
        Action::List(Listing { json }) => list(&hub, json),
        Action::Pull(target) => pull(&target.settings()?),
        Action::Info(target) => info(&hub, &target.settings()?),
        Action::Remove { target, yes, dry_run } => {
            // The default model is never assumed here.
            let model = target.name.or(target.model.model).ok_or_else(|| usage_error("name a model to remove"))?;
            remove(&hub, &model, yes, dry_run)
        }
        Action::Prune { dry_run } => {
            let folders = Folders::find()?;
            let removal = hub.plan_pruning(&[&folders.packed(), &folders.conversation_caches(), &folders.gpu_notes()]);
            show(&removal)?;
            delete(removal, dry_run)
        }
    }
}

fn list(hub: &Hub, json: bool) -> anyhow::Result<()> {
    /// Longer names, such as paths, overflow their column rather than widening it for every row.
    const WIDEST_NAME: usize = 56;
    let mut models = hub.survey();
    Machine::measure(&Folders::find()?.bandwidth()).mark_best(&mut models);
    let mut out = io::stdout().lock();
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&models)?)?);
    }
    let width = models.iter().map(|model| model.name.len()).filter(|&width| width <= WIDEST_NAME).max().unwrap_or(0);
    writeln!(out, "{:width$}  {:>8}  {:9}  ABOUT", "NAME", "SIZE", "HERE")?;
    for model in models {
        let here = model.keeper.map_or("no", |keeper| keeper.program().unwrap_or("yes"));
        let about = match model.problem {
            Some(problem) => format!("Cannot run: {problem}"),
            None if model.too_large => format!("Too large for this machine. {}", model.about),
            None if model.best => format!("Best for this machine. {}", model.about),
            None => model.about,
        };
        let row = format!("{:width$}  {:>8}  {here:9}  {about}", model.name, si(model.bytes));
        writeln!(out, "{}", printable(row.trim_end()))?;
    }
    Ok(())
}

fn pull(settings: &Settings) -> anyhow::Result<()> {
    let (source, request) = fetch::model(settings)?;
    ChatTokenizer::open(&source, request.template.as_deref())?;
    // Loading once proves that it runs, and leaves its packed weights for the next start.
    fetch::engine(&source, &request)?;
    let mut meter = Meter::new("its draft model");
    if let Err(error) = pull_drafter(&Hub::from_environment(), &request, &source, &mut |progress| meter.show(progress))
    {
        ensure!(request.draft == Speculation::Auto, error);
        meter.clear();
        note(&format!("llamatty: the model is ready, but replies will be slower without its draft model: {error}"));
    }
    meter.clear();
    settings.remember_tokenizer(&request);
    Ok(writeln!(io::stdout(), "{}", source.path().display())?)
}

fn info(hub: &Hub, settings: &Settings) -> anyhow::Result<()> {
    let model = settings.model();
    let name = hub.pin(ModelName::parse(model)?);
    let mut fields = vec![("model", name.id())];
    let entry = catalog::find(&name.id());
    let listed = catalog::named(&name.id());
    fields.extend(listed.map(|entry| ("name", entry.name.clone())));
    if let Some(entry) = entry {
        fields.extend([("about", entry.about.clone()), ("licence", entry.licence.clone())]);
    }
    if let Some(drafter) = entry.and_then(catalog::Entry::drafter) {
        let absence = if hub.holds(&drafter.repository) { "" } else { "; `models pull` fetches it with the model" };
        fields.push(("drafter", format!("{}{absence}", drafter.name)));
    }
    match (hub.locate(&name), listed) {
        (Some(path), _) => fields.extend(fields_of(&Source::at(&path, None)?, &settings.folders)?),
        (None, Some(entry)) => {
            fields.push(("download", format!("{}; not on this machine yet", si(entry.download_bytes()))))
        }
        (None, None) if name.repository().is_none() => bail!(HubError::NotInOllama(name.short())),
        (None, None) => bail!("{model} is not on this machine; `llamatty models pull {model}` downloads it"),
    }
    Ok(fields.iter().try_for_each(|(label, text)| writeln!(io::stdout(), "{label:12}{text}"))?)
}

fn fields_of(source: &Source, folders: &Folders) -> anyhow::Result<Vec<(&'static str, String)>> {
    let spec = source.spec()?;
    let memory = |quant| source.memory_needed(&EngineOptions { quant, ..Default::default() }).map(si);
    Ok(vec![
        ("path", source.path().display().to_string()),
        ("on disk", si(bytes_on_disk(source.path()))),
        ("packed", si(source.packed_files(&folders.packed()).iter().map(|path| bytes_on_disk(path)).sum())),
        (
            "in memory",
            format!(
                "about {} as q4, {} as q8, {} as stored",
                memory(Quant::Q4)?,
                memory(Quant::Q8)?,
                memory(Quant::Stored)?
            ),
        ),
        ("parameters", format!("{:.1} million", spec.parameters() as f64 / 1e6)),
        ("layers", spec.layers.len().to_string()),
        ("width", format!("{}, feed-forward {}", spec.dim, spec.widest(|layer| layer.hidden))),
        ("heads", describe_heads(&spec)),
        ("vocabulary", spec.vocabulary.to_string()),
        ("context", spec.context.to_string()),
    ])
}

fn remove(hub: &Hub, model: &str, yes: bool, dry_run: bool) -> anyhow::Result<()> {
    let removal = hub.plan_removal(&ModelName::parse(model)?, &Folders::find()?.packed())?;
    if removal.files.is_empty() {
        bail!("llamatty has downloaded or packed no file of {model}, and deletes no others");
    }
    show(&removal)?;
    if !yes && !dry_run && io::stdin().is_terminal() {
        write!(io::stderr(), "Delete these {} files, {} in all? [y/N] ", removal.files.len(), si(removal.bytes()))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer; pass --yes")?;
        if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            note("Nothing was deleted");
            return Ok(());
        }
    }
    delete(removal, dry_run)
}

fn show(removal: &Removal) -> io::Result<()> {
    let mut files = removal.files.iter();
    match files.try_for_each(|(path, bytes)| writeln!(io::stdout(), "{:>8}  {}", si(*bytes), path.display())) {
        // A closed pipe would end the program with status 0, so it must not do so before the files
        // are deleted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

fn delete(removal: Removal, dry_run: bool) -> anyhow::Result<()> {
    let size = si(removal.bytes());
    if dry_run {
        note(&format!("Would free {size}"));
    } else {
        removal.carry_out()?;
        note(&format!("Freed {size}"));
    }
    Ok(())
}

/// Each arrangement of heads that any layer has.
fn describe_heads(spec: &Spec) -> String {
    let mut kinds = Vec::new();
    for heads in spec.attention_layers().map(|layer| layer.heads) {
        let kind = format!("{} of size {}, {} for keys and values", heads.query, heads.size, heads.key_value);
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    kinds.join("; ")
}
