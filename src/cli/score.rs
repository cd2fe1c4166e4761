//! `llamatty score`: how well a model predicts a text, and what quantizing it costs.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::fetch::{self, Meter};
use super::flags::{self, EngineFlags, ModelFlags};
use super::note;
use super::usage_error;
use crate::files::{Replacement, expand_home, read_argument, read_text_from};
use crate::model::{self, ChatTokenizer, Device, Quant, Row, log_sum_exp};
use crate::task::{Cancel, Progress, Stage};
use crate::text::TokenId;

const MAX_INPUT_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The text; without it, or with -, stdin
    file: Option<PathBuf>,
    /// Score this JSON array of token ids in place of a text
    #[arg(long, value_name = "FILE.json", conflicts_with = "file")]
    ids: Option<PathBuf>,
    /// Write every position's logits, as f32 [positions, vocabulary]
    #[arg(long, value_name = "OUT.npy")]
    logits: Option<PathBuf>,
    /// Leave out the KL divergence, which runs the stored weights on the CPU too and takes most of the time
    #[arg(long)]
    no_kl: bool,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

pub fn run(args: Args) -> Result<()> {
    let input = match args.ids.as_ref().or(args.file.as_ref()) {
        Some(path) => read_argument(path, MAX_INPUT_BYTES)?,
        None if io::stdin().is_terminal() => return Err(usage_error("name a file to score, or pipe a text in")),
        None => read_text_from(io::stdin(), "stdin", MAX_INPUT_BYTES)?,
    };
    let (source, mut request) = fetch::model(&flags::settings(args.model, args.engine, Default::default())?)?;
    let tokens: Vec<TokenId> = match &args.ids {
        Some(path) => serde_json::from_str(&input)
            .with_context(|| format!("{} is not a JSON array of token ids", path.display()))?,
        None => ChatTokenizer::open(&source, Some("none"))?.tokenizer().encode_with_bos(&input)?,
    };
    let spec = source.spec()?;
    let vocabulary = spec.vocabulary;
    if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
        bail!("token {token} is outside the model's vocabulary of {vocabulary}");
    }
    ensure!(
        tokens.len() > 1 || (args.logits.is_some() && !tokens.is_empty()),
        "scoring needs at least two tokens, but there are {}",
        tokens.len()
    );
    let mut npy = args.logits.map(|path| Npy::create(expand_home(path), [tokens.len(), vocabulary])).transpose()?;

    let mut engine = fetch::engine(&source, &request)?;
    let is_reference = source.quant_for(request.engine.quant, &spec) == Quant::Stored && !engine.info().is_on_gpu();
    request.engine.quant = Quant::Stored;
    request.engine.device = Device::Cpu;
    let mut stored = (!is_reference && !args.no_kl).then(|| fetch::engine(&source, &request)).transpose()?;
    let info = engine.info().clone();
    let cancel = Cancel::default();
    let mut meter = Meter::new(&request.model);
    let mut loss = 0.0;
    let mut divergence = 0.0;
    let mut done = 0;
    if let Some(warning) = info.context_size().warning(request.engine.context) {
        note(&format!("llamatty: {warning}"));
    }
    for window in windows(&tokens, info.context) {
        engine.release(0);
        if let Some(stored) = &mut stored {
            stored.release(0);
        }
        for batch in window.chunks(info.batch) {
            let logits = engine.forward(batch, &cancel)?;
            if let Some(npy) = &mut npy {
                npy.append(logits)?;
            }
            let reference = stored.as_mut().map(|stored| stored.forward(batch, &cancel)).transpose()?;
            for (row, logits) in logits.chunks(vocabulary).enumerate() {
                done += 1;
                let normalizer = log_sum_exp(logits);
                ensure!(normalizer.is_finite(), "the model's output is not a number; its weights may be damaged");
                loss += tokens.get(done).map_or(0.0, |&next| normalizer - f64::from(logits[next as usize]));
                divergence +=
                    reference.map_or(0.0, |all| model::divergence(&all[row * vocabulary..][..vocabulary], logits));
            }
            meter.show(Progress { stage: Stage::Prefill, done: done as u64, total: tokens.len() as u64 });
        }
    }
    meter.clear();
    if let Some(npy) = npy {
        npy.finish()?;
    }

    let loss = loss / (done - 1).max(1) as f64;
    let divergence = (!args.no_kl).then_some(divergence / done as f64);
    let report = if args.json {
        serde_json::json!({"tokens": done, "loss": loss, "perplexity": loss.exp(), "kl": divergence}).to_string()
    } else {
        let kl = divergence.map(|kl| format!("\nKL          {kl:.6} ({} from the stored weights)", info.weights));
        format!("tokens      {done}\nloss        {loss:.4}\nperplexity  {:.3}{}", loss.exp(), kl.unwrap_or_default())
    };
    Ok(writeln!(io::stdout(), "{report}")?)
}

/// Rows that give each token's logits once. Past the context, a window starts with half a context of what came before.
fn windows(tokens: &[TokenId], context: usize) -> impl Iterator<Item = Vec<Row>> {
    let mut done = 0_usize;
    std::iter::from_fn(move || {
        let start = done.saturating_sub(context / 2);
        let end = tokens.len().min(start + context);
        let new = end - std::mem::replace(&mut done, end);
        (new > 0).then(|| Row::run(0, 0, &tokens[start..end], new))
    })
}

/// A NumPy array of f32, written as it is produced.
struct Npy {
    path: PathBuf,
    file: Replacement,
}

impl Npy {
    fn create(path: PathBuf, [rows, columns]: [usize; 2]) -> Result<Self> {
        /// The format asks that data start at a multiple of 64 bytes. Ten come before the description.
        const DESCRIPTION_BYTES: u16 = 128 - 10;
        let description = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {columns})}}");
        let padded = format!("{description:0$}\n", usize::from(DESCRIPTION_BYTES) - 1);
        let file = Replacement::of(&path).with_context(|| format!("cannot write {}", path.display()))?;
        let mut npy = Self { path, file };
        npy.append(&[b"\x93NUMPY\x01\x00", &DESCRIPTION_BYTES.to_le_bytes()[..], padded.as_bytes()].concat())?;
        Ok(npy)
    }

    fn finish(self) -> Result<()> {
        self.file.finish().with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn append<T: bytemuck::Pod>(&mut self, values: &[T]) -> Result<()> {
        self.file
            .write_all(bytemuck::cast_slice(values))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
