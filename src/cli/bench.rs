//! `llamatty bench`: the engine's plain speed, on random tokens.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::fetch;
use super::flags::{self, EngineFlags, ModelFlags};
use crate::compute::cpu::{Cpu, Isa};
use crate::files::expand_home;
use crate::generate::{Sampler, Sampling};
use crate::model::{Engine, Row, Spec, gpu_bandwidth};
use crate::task::Cancel;
use crate::text::TokenId;

#[derive(clap::Args)]
pub struct Args {
    /// Tokens to prefill as one prompt
    #[arg(long, value_name = "N", default_value_t = 512)]
    prompt: u32,
    /// Tokens to decode one at a time
    #[arg(long, value_name = "N", default_value_t = 64)]
    generate: u32,
    /// Tokens already in the KV cache before either
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: u32,
    /// Run random weights in the shape of this config.json, in place of a model
    #[arg(long, value_name = "CONFIG.json", conflicts_with = "model")]
    shape: Option<PathBuf>,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(serde::Serialize)]
struct Figures {
    prefill_tok_s: f64,
    decode_tok_s: f64,
    device: &'static str,
    decode_bytes: u64,
}

/// The table also times passes over this many tokens, each with its logits.
const GROUP: usize = 4;
/// Each measure repeats until it has run this long, and reports its median.
const SECONDS_PER_MEASURE: f64 = 1.0;

pub fn run(args: Args) -> Result<()> {
    let [prompt, generate, depth] = [args.prompt, args.generate, args.depth].map(|count| count as usize);
    let settings = flags::settings(args.model, args.engine, Default::default())?;
    let (spec, source, mut request) = match args.shape.map(expand_home) {
        Some(path) => (Spec::read(&path)?, None, settings.load_request(&path.to_string_lossy())),
        None => fetch::model(&settings).and_then(|(source, request)| Ok((source.spec()?, Some(source), request)))?,
    };
    let needed = depth + prompt.max(generate);
    let context = spec.context_for(Some(*request.engine.context.get_or_insert(needed.max(1))));
    ensure!(
        needed <= context,
        "this needs a context of {needed} tokens, but there are {context}; lower --prompt, --generate or --depth"
    );
    let mut engine = match source {
        Some(source) => fetch::engine(&source, &request)?,
        None => spec.load_random(&request.engine)?,
    };
    let info = engine.info().clone();
    let mut random = fastrand::Rng::with_seed(0);
    let tokens: Vec<TokenId> = (0..needed).map(|_| random.u32(..info.vocabulary as u32)).collect();

    engine.forward(&Row::run(0, 0, &tokens[..depth], 0), &Cancel::default())?;
    let prefill_tok_s =
        rate(&mut *engine, &tokens, &Row::run(0, depth, &tokens[depth..][..prompt], 1), prompt.min(info.batch))?;
    let decode_tok_s = rate(&mut *engine, &tokens, &Row::run(0, depth, &tokens[depth..][..generate], generate), 1)?;
    let length = depth + generate.div_ceil(2);
    let cache_bytes = (info.cache_bytes_per_position * length as u64) as f64 * spec.attended_share(length);
    let decode_bytes = info.weight_bytes + cache_bytes as u64;

    let mut out = io::stdout();
    if args.json {
        let figures = Figures { prefill_tok_s, decode_tok_s, device: info.device, decode_bytes };
        return Ok(writeln!(out, "{}", serde_json::to_string(&figures)?)?);
    }
    let grouped = &tokens[depth..][..generate / GROUP * GROUP];
    let grouped_tok_s = rate(&mut *engine, &tokens, &Row::run(0, depth, grouped, generate), GROUP)?;
    engine.release(0);
    let logits = engine.forward(&Row::run(0, 0, &[0], 1), &Cancel::default())?.to_vec();
    let mut sampler = Sampler::new(0);
    let sampling = Sampling::default();
    let draw = median_seconds(|| timed(|| Ok(sampler.draw(&logits, &sampling, &[], 0).map(drop)?)))?;
    drop(engine);

    let (owner, peak, bandwidth) = if info.is_on_gpu() {
        ("GPU", None, Some(gpu_bandwidth()?))
    } else {
        let mut cpu = Cpu::new(Isa::choose().map_err(anyhow::Error::msg)?, request.engine.threads);
        // Without the memory to measure the bandwidth, the table leaves that share out.
        ("machine", Some(cpu.integer_peak()), cpu.read_bandwidth().ok())
    };
    let beside = |used: f64, unit: &str, most: Option<f64>| {
        let share = most.map(|most| format!(", {:.0}% of this {owner}'s {:.1}", 100.0 * used / most, most / 1e9));
        format!("{:.1} {unit}{}", used / 1e9, share.unwrap_or_default())
    };
    let products = beside(prefill_tok_s * spec.layer_parameters() as f64, "GMAC/s", peak);
    let bytes = beside(decode_tok_s * decode_bytes as f64, "GB/s", bandwidth);
    let cost =
        format!("a pass takes {:.2} times as long as over one token", GROUP as f64 * decode_tok_s / grouped_tok_s);
    writeln!(out, "{} {} on {} ({}), at depth {depth}", request.model, info.weights, info.device, info.device_detail)?;
    for (name, tokens, rate, remark) in [
        ("prefill", prompt, prefill_tok_s, products),
        ("decode", generate, decode_tok_s, bytes),
        (&format!("by {GROUP}s"), grouped.len(), grouped_tok_s, cost),
    ] {
        if tokens > 0 {
            writeln!(out, "{name:<8}{tokens:>6} tokens {rate:>9.1} tok/s   {remark}")?;
        }
    }
    Ok(writeln!(out, "drawing from {} tokens takes {:.0} µs", logits.len(), draw * 1e6)?)
}

/// Rows a second, fed `per_pass` at a time. Each repetition starts from the `tokens` before the rows, and reuses no more.
fn rate(engine: &mut dyn Engine, tokens: &[TokenId], rows: &[Row], per_pass: usize) -> Result<f64> {
    let Some(first) = rows.first() else { return Ok(0.0) };
    let cancel = Cancel::default();
    let mut run = |rows: &[Row]| {
        let reached = engine.rewind(0, first.position);
        engine.forward(&Row::run(0, reached, &tokens[reached..first.position], 0), &cancel)?;
        engine.checkpoint(0);
        timed(|| Ok(rows.chunks(per_pass).try_for_each(|pass| engine.forward(pass, &cancel).map(drop))?))
    };
    run(&rows[..per_pass.min(32)])?;
    Ok(rows.len() as f64 / median_seconds(|| run(rows))?)
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

fn median_seconds(mut measure: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let mut times = Vec::new();
    let began = Instant::now();
    while began.elapsed().as_secs_f64() < SECONDS_PER_MEASURE || times.is_empty() {
        times.push(measure()?);
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}
