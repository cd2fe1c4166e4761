//! `llamatty ask`: one reply on stdout, for scripts.
//!
//! Ctrl+C needs no handler: every token is already flushed, and a shell loop stops only if the signal ends us.

mod output;
mod record;

use std::io::{self, IsTerminal};

use self::output::Output;
use self::record::Record;
use super::fetch::Meter;
use super::flags::{self, EndpointFlag, EngineFlags, ModelFlags, ReplyFlags};
use super::{note, usage_error};
use crate::config::ReplySettings;
use crate::files::read_text_from;
use crate::generate::Finish;
use crate::hub::Hub;
use crate::service::{
    Engines, Event, Failure, Job, JobId, JobTable, LoadRequest, Local, ModelInfo, Outcome, Past, RemoteId, ReplyRequest,
};
use crate::task::Cancelled;
use crate::text::{Message, Role};

pub const NO_THINKING_SWITCH: &str = "llamatty: this model has no switch for thinking, so --think changes nothing";
/// Far more than any context holds.
const MAX_STDIN_BYTES: u64 = 8 << 20;
const LOAD: JobId = 0;
const REPLY: JobId = 1;
const SAVE_KV_CACHE: JobId = 2;
const AWAIT_DRAFT_MODEL: JobId = 3;

#[derive(clap::Args)]
pub struct Args {
    /// What to ask. Piped input is added after it, and - stands for that alone
    prompt: Option<String>,
    /// Leave stdin unread, as in a `while read` loop
    #[arg(long)]
    no_stdin: bool,
    /// Write a line of JSON for each token, then one for the whole reply
    #[arg(long)]
    json: bool,
    /// Keep the conversation in the history
    #[arg(long)]
    save: bool,
    /// Go on with a stored conversation, by its id or the start of that [default: the latest]
    #[arg(long, value_name = "ID")]
    resume: Option<Option<String>>,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    endpoint: EndpointFlag,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    reply: ReplyFlags,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    // In `ask --resume "And then?"`, the value is the prompt and not an id.
    if let (None, Some(id)) = (&args.prompt, &mut args.resume) {
        args.prompt = id.take_if(|id| !id.chars().all(|c| c.is_ascii_hexdigit()));
    }
    let has_own_system = args.reply.system.is_some();
    let mut resume_flags = args.model.for_resuming();
    let has_think_flag = args.reply.think.is_some();
    let mut settings = flags::settings(args.model, args.engine, args.reply)?;
    let names_stdin = args.prompt.take_if(|prompt| prompt == "-" && !args.no_stdin).is_some();
    let prompt = whole_prompt(args.prompt, names_stdin || !(args.no_stdin || io::stdin().is_terminal()))?;
    let resume = args.resume.as_ref().map(Option::as_deref);
    let mut record = (args.save || resume.is_some()).then(|| Record::open(&settings, resume)).transpose()?;
    let hub = Hub::from_environment();
    let resumed_model = record.as_ref().and_then(|record| record.model.as_deref());
    resume_flags += &args.endpoint.apply(&mut settings, resumed_model)?;
    if resume.is_some() && args.endpoint.endpoint.is_none() {
        ensure_local_model(settings.named_model().or(resumed_model))?;
    }
    let resumed_model = resumed_model.filter(|model| hub.holds(model));
    let name = settings.named_model().or(resumed_model).unwrap_or(settings.model());
    let local = Local::new(hub).with_caches(record.as_ref().and(settings.caches()));
    let service = JobTable::spawn(Engines::new(local, settings.endpoints()));
    let mut meter = Meter::new(name);
    let request = settings.load_request(name);
    let model = load(&service, request.clone(), &mut meter)?;
    settings.remember_tokenizer(&request);
    if has_think_flag && model.thinks.is_none() {
        meter.clear();
        note(NO_THINKING_SWITCH);
    }

    let ReplySettings { sampling, seed, max_tokens, system, stop, think } =
        settings.for_model(&model.id, &model.recommended);
    let resumed_sampling = record.as_ref().and_then(|record| record.sampling);
    let sampling = resumed_sampling.map_or(sampling, |resumed| settings.flag_sampling().over(resumed));
    // Small enough to pass unrounded through any JSON reader.
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    let question = Message::new(Role::User, prompt);
    let request = ReplyRequest { sampling, seed, max_tokens, stop, think, ..ReplyRequest::default() };
    let request = match &mut record {
        Some(record) => {
            if resume.is_none() || has_own_system {
                record.conversation.system = system.unwrap_or_default();
            }
            record.begin(question, &model, request)?
        }
        None => {
            let system = system.map(|system| Message::new(Role::System, system));
            ReplyRequest { messages: system.into_iter().chain([question]).collect(), ..request }
        }
    };
    service.send(REPLY, Job::Reply(request));

    let mut output = Output::new(args.json, model.remedy_for_dropped_turns());
    let outcome = output.stream(&service, &mut meter, record.as_mut());
    let stored = record.map(|record| record.end(outcome.as_ref().ok())).transpose()?;
    let conversation = stored.as_ref().map(|stored| stored.id);
    let finish = match outcome? {
        Outcome::Replied(finish) => finish,
        other => return Err(failure(other)),
    };
    if args.json {
        output.summarize(finish, seed, conversation)?;
    } else if let Some(id) = conversation.filter(|_| io::stderr().is_terminal()) {
        note(&format!("To go on with this conversation: llamatty ask --resume {id}{resume_flags}"));
    }
    match finish {
        Finish::Stop => {}
        Finish::Length if model.remote.is_some() && output.tokens() < max_tokens => {
            note("llamatty: the reply was cut short by --max-tokens, or by the endpoint's own limit or context")
        }
        Finish::Length => {
            note(&format!("llamatty: the reply was cut short at {max_tokens} tokens; raise --max-tokens"))
        }
        Finish::ContextFull => {
            let context = model.context_size();
            let remedy = context.remedy(context.tokens + 1, "shorten the prompt");
            note(&format!("llamatty: the reply was cut short by the context of {context}; {remedy}"));
        }
    }
    if let Some(stored) = stored {
        let past = Past { messages: stored.messages(usize::MAX), think, max_tokens, kept_as: conversation };
        service.send(SAVE_KV_CACHE, Job::Keep(past.into()));
        service.reports().recv()?;
    }
    service.send(AWAIT_DRAFT_MODEL, Job::Settle);
    service.reports().recv()?;
    Ok(())
}

/// A script cannot be asked for consent, so sending a stored conversation to an endpoint requires `--endpoint`.
fn ensure_local_model(model: Option<&str>) -> anyhow::Result<()> {
    let Some(RemoteId { endpoint, .. }) = model.and_then(RemoteId::parse) else { return Ok(()) };
    anyhow::bail!(
        "this would send a stored conversation to an endpoint; add --endpoint {} to do so, or --model for a local model",
        shell_words::quote(endpoint)
    )
}

fn whole_prompt(given: Option<String>, read_stdin: bool) -> anyhow::Result<String> {
    let piped = if read_stdin { read_text_from(io::stdin(), "stdin", MAX_STDIN_BYTES)? } else { String::new() };
    match (given, piped.trim_end_matches('\n')) {
        (None, "") => Err(usage_error("there is nothing to ask; give a prompt, or pipe one in")),
        (Some(given), "") => Ok(given),
        (Some(given), piped) if !given.is_empty() => Ok(format!("{given}\n\n{piped}")),
        (_, piped) => Ok(piped.into()),
    }
}

fn load(service: &JobTable, request: LoadRequest, meter: &mut Meter) -> anyhow::Result<ModelInfo> {
    service.send(LOAD, Job::Load(request));
    let mut model = None;
    loop {
        match service.reports().recv()?.event {
            Event::Progress(progress) => meter.show(progress),
            Event::Loaded(info) => model = Some(info),
            Event::Warning(warning) => {
                meter.clear();
                note(&format!("llamatty: {warning}"));
            }
            Event::Ended(outcome) => return model.ok_or_else(|| failure(outcome)),
            _ => {}
        }
    }
}

fn failure(outcome: Outcome) -> anyhow::Error {
    match outcome {
        Outcome::Failed(Failure { message, .. }) | Outcome::Refused(message) => anyhow::anyhow!(message),
        _ => Cancelled.into(),
    }
}
