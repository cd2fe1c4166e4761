//! `llamatty run`, which stands in for llama2.c's `run` and `runq`: the same flags, draws and output.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use super::note;
use crate::config::parse;
use crate::files::expand_home;
use crate::generate::Llama2cSampler;
use crate::model::{ChatTokenizer, Device, Engine, EngineOptions, Quant, Row, Source};
use crate::task::Cancel;
use crate::text::{TokenId, Tokenizer, Utf8Stream, printable};

const BOS: TokenId = 1;
const EOS: TokenId = 2;
/// The id of the space as a raw byte.
const SPACE_BYTE: TokenId = 3 + b' ' as TokenId;
const DEFAULT_TOP_P: f32 = 0.9;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub struct Args {
    /// A llama2.c checkpoint, in f32 or int8
    checkpoint: PathBuf,
    /// 0 always takes the likeliest token
    #[arg(short, long, value_name = "X", default_value_t = 1.0, value_parser = number)]
    temperature: f32,
    /// Keep the likeliest tokens that together pass this probability; 0 and 1 are off
    #[arg(short = 'p', long, value_name = "X", default_value_t = DEFAULT_TOP_P, value_parser = number)]
    top_p: f32,
    /// 0 takes the time of day
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    seed: i64,
    /// Positions to run for, the prompt's included; 0 is the model's whole context
    #[arg(short = 'n', long, value_name = "N", default_value_t = 256)]
    steps: i64,
    /// The text to continue, or the first message of a chat
    #[arg(short = 'i', long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The vocabulary [default: the tokenizer.bin or tokN.bin that fits, beside the checkpoint, here or in data/]
    #[arg(short = 'z', long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    #[arg(short, long, value_enum, default_value_t = Mode::Generate)]
    mode: Mode,
    /// The system prompt of a chat
    #[arg(short = 'y', long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// How weights are quantized in memory
    #[arg(long, value_enum, default_value_t = Quant::Auto)]
    quant: Quant,
    /// Threads that run the model [default: one for each physical core]
    #[arg(long, value_name = "N", value_parser = parse::threads)]
    threads: Option<usize>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Continue the prompt
    Generate,
    /// Take turns, in the format of Llama 2 Chat
    Chat,
}

fn number(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|number: &f32| !number.is_nan()).ok_or("expected a number")
}

impl Args {
    /// Values out of range are silently corrected, as scripts written for llama2.c expect.
    fn sampler(&self) -> Llama2cSampler {
        let top_p = if (0.0..=1.0).contains(&self.top_p) { self.top_p } else { DEFAULT_TOP_P };
        // llama2.c reads its seed as a C `int`.
        let seed = match self.seed as i32 {
            0 => SystemTime::UNIX_EPOCH.elapsed().map_or(1, |time| time.as_secs()),
            seed => seed as u64,
        };
        Llama2cSampler::new(self.temperature.max(0.0), top_p, seed)
    }
}

pub fn run(args: Args) -> Result<()> {
    let source = Source::at(&expand_home(&args.checkpoint), args.tokenizer.as_ref().map(expand_home))?;
    ensure!(
        matches!(source, Source::Checkpoint { .. }),
        "{} is no llama2.c checkpoint; `llamatty ask --model` runs a Hugging Face folder",
        args.checkpoint.display()
    );
    let chat_tokenizer = ChatTokenizer::open(&source, Some("none"))?;
    let context = source.spec()?.context;
    let steps = usize::try_from(args.steps).ok().filter(|steps| (1..context).contains(steps)).unwrap_or(context);
    // A GPU rounds differently, and the text must be run.c's.
    let quant = args.quant;
    let threads = args.threads;
    let options = EngineOptions { quant, threads, device: Device::Cpu, context: Some(steps), ..Default::default() };
    let mut session = Session {
        engine: source.load(&options, &Cancel::default(), &mut |_| {})?,
        tokenizer: chat_tokenizer.tokenizer(),
        sampler: args.sampler(),
        characters: Utf8Stream::default(),
        on_terminal: io::stdout().is_terminal(),
        position: 0,
        steps,
    };
    match args.mode {
        Mode::Generate => session.generate(&args.prompt.unwrap_or_default()),
        Mode::Chat => session.chat(args.system, args.prompt),
    }
}

struct Session<'a> {
    engine: Box<dyn Engine>,
    tokenizer: &'a Tokenizer,
    sampler: Llama2cSampler,
    characters: Utf8Stream,
    on_terminal: bool,
    /// How many tokens have been fed, of `steps` at most.
    position: usize,
    steps: usize,
}

impl Session<'_> {
    fn generate(&mut self, prompt: &str) -> Result<()> {
        let mut ids = self.tokenizer.encode_with_bos(prompt)?;
        let mut clock = None;
        'text: while self.position < self.steps {
            // The first pass is of one token and is not timed, since it pays for touching the weights.
            let start = self.position;
            let end = if start == 0 { 1 } else { ids.len().min(self.steps) };
            let drawn = self.feed(&ids[start..end], usize::from(end == ids.len()))?;
            clock.get_or_insert_with(Instant::now);
            ids.extend(drawn);
            for pair in ids[start..=end].windows(2) {
                if pair[1] == BOS {
                    break 'text;
                }
                self.show(pair[0], pair[1])?;
            }
        }
        write("\n")?;
        if let Some(clock) = clock.filter(|_| self.position > 1) {
            note(&format!("achieved tok/s: {:.6}", (self.position - 1) as f64 / clock.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    fn chat(&mut self, system: Option<String>, mut message: Option<String>) -> Result<()> {
        let mut system = or_ask(system, "Enter system prompt (optional): ")?;
        if system.is_some() {
            while self.position < self.steps
                && let Some(message) = or_ask(message.take(), "User: ")?
            {
                let system = system.take().filter(|system| !system.is_empty());
                let preamble = system.map_or_else(String::new, |system| format!("<<SYS>>\n{system}\n<</SYS>>\n\n"));
                write("Assistant: ")?;
                self.turn(&self.tokenizer.encode_with_bos(&format!("[INST] {preamble}{message} [/INST]"))?)?;
            }
        }
        write("\n")
    }

    /// In a chat, llama2.c draws at every position: within the prompt, where only an EOS shows, as a line feed, and
    /// once more after the EOS that ends the reply. Those draws advance the generator, so they are made here too.
    fn turn(&mut self, prompt: &[TokenId]) -> Result<()> {
        let Some((&last, early)) = prompt.split_last() else { return Ok(()) };
        for chunk in early[..early.len().min(self.steps - self.position)].chunks(self.engine.info().batch) {
            let drawn = self.feed(chunk, chunk.len())?;
            write(&"\n".repeat(drawn.iter().filter(|&&id| id == EOS).count()))?;
        }
        let mut token = last;
        while self.position < self.steps {
            let next = self.feed(&[token], 1)?[0];
            if next == EOS { write("\n") } else { self.show(token, next) }?;
            if token == EOS {
                break;
            }
            token = next;
        }
        Ok(())
    }

    /// Feeds `ids` in one pass, and draws a token after each of the last `draws`.
    fn feed(&mut self, ids: &[TokenId], draws: usize) -> Result<Vec<TokenId>> {
        let logits = self.engine.forward(&Row::run(0, self.position, ids, draws), &Cancel::default())?;
        self.position += ids.len();
        logits.chunks(self.tokenizer.size()).map(|logits| Ok(self.sampler.draw(logits)?)).collect()
    }

    fn show(&mut self, previous: TokenId, token: TokenId) -> Result<()> {
        let bytes = self.tokenizer.bytes(token);
        let added_space = previous == BOS && token != SPACE_BYTE && bytes.starts_with(b" ");
        let mut text = self.characters.push(&bytes[usize::from(added_space)..], "");
        text.retain(|c| !c.is_ascii_control() || c.is_whitespace());
        write(&if self.on_terminal { printable(&text) } else { text.as_str().into() })
    }
}

/// The `given` text, or else a line of input. `None` at the end of input.
fn or_ask(given: Option<String>, question: &str) -> Result<Option<String>> {
    if given.is_some() {
        return Ok(given);
    }
    write(question)?;
    let line = io::stdin().lines().next().transpose().context("cannot read a line of UTF-8 text from stdin")?;
    Ok(line.map(|line| line.trim_start_matches('\u{FEFF}').into()))
}

fn write(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}
