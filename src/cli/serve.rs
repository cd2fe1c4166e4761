//! `llamatty serve`: the engine behind OpenAI's protocol.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use anyhow::Context;

use super::fetch::Meter;
use super::flags::{self, EngineFlags, ModelFlags, ReplyFlags};
use super::{note, usage_error};
use crate::hub::Hub;
use crate::model::Source;
use crate::server::{self, Guard, Model, Options, ServerEvent};
use crate::service::LoadedModel;

/// Not a flag, which other users could read in the list of processes.
const KEY_VARIABLE: &str = "LLAMATTY_API_KEY";

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on. Any but loopback needs a key in LLAMATTY_API_KEY
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = address)]
    host: IpAddr,
    /// 0 takes any free port
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,
    /// Replies that run together [default: 8, where memory allows]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    parallel: Option<u16>,
    /// Requests that may wait for their turn; more are answered with 429
    #[arg(long, value_name = "N", default_value_t = 64)]
    queue: u16,
    /// Accept this name in the Host header; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Accept calls from this web origin, such as http://localhost:3000; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    reply: ReplyFlags,
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    if text == "localhost" {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.trim_matches(['[', ']']).parse().map_err(|_| "give an IP address, or localhost")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let key = std::env::var_os(KEY_VARIABLE).map(|key| key.to_string_lossy().trim().to_owned());
    let key = key.filter(|key| !key.is_empty());
    let is_public = !args.host.to_canonical().is_loopback();
    if is_public && key.is_none() {
        let host = args.host;
        return Err(usage_error(&format!(
            "other machines can reach {host}, so it needs an API key; set {KEY_VARIABLE}"
        )));
    }
    let settings = flags::settings(args.model, args.engine, args.reply)?;
    let address = SocketAddr::new(args.host, args.port);
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address} (see --host and --port)"))?;
    note(&format!("Listening on http://{}/v1", listener.local_addr()?));

    let mut meter = Meter::new(settings.model());
    let tell = move |event: ServerEvent| match event {
        ServerEvent::Loading(progress) => meter.show(progress),
        ServerEvent::Ready(Model { name, loaded, .. }) => {
            let LoadedModel { info, slots, .. } = &**loaded;
            meter.clear();
            let how = format!("with a context of {}, {slots} at a time, on the {}", info.context, info.device);
            note(&format!("Serving {name} {how}. Ctrl+C stops it"));
        }
        ServerEvent::Trouble(message) => note(&format!("llamatty: {message}")),
    };
    let options = Options {
        settings,
        hub: Hub::from_environment(),
        loader: Box::new(Source::load),
        parallel: args.parallel.map(usize::from),
        queue: args.queue.into(),
        guard: Guard { key, hosts: args.allow_host, origins: args.allow_origin, is_public },
    };
    server::run(listener, options, tell, server::interrupted())
}
