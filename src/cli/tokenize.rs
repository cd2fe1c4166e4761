//! `llamatty tokenize`: the ids that a model would be given.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::ask::NO_THINKING_SWITCH;
use super::flags::{self, ModelFlags, ReplyFlags};
use super::{fetch, note};
use crate::config::parse;
use crate::files::{expand_home, read_text_from};
use crate::model::ChatTokenizer;
use crate::text::{Message, Tokenizer};

const MAX_INPUT_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Read a JSON array of {"role", "content"} messages, and give the prompt for the next reply
    #[arg(long)]
    chat: bool,
    /// Whether a reasoning model thinks before it answers
    #[arg(long, value_name = "on|off", value_parser = parse::switch)]
    think: Option<bool>,
    #[command(flatten)]
    model: ModelFlags,
}

pub fn run(Args { chat, think, model }: Args) -> Result<()> {
    let has_think_flag = think.is_some();
    let (chat_tokenizer, think) = match (&model.model, &model.tokenizer) {
        (None, Some(vocabulary)) => {
            let tokenizer = Tokenizer::from_llama2c(&expand_home(vocabulary))?;
            (ChatTokenizer::of_llama2c(tokenizer, model.template.as_deref().unwrap_or("llama2"))?, think)
        }
        _ => {
            let settings = flags::settings(model, Default::default(), ReplyFlags { think, ..Default::default() })?;
            let (source, request) = fetch::tokenizer(&settings)?;
            let chat_tokenizer = ChatTokenizer::open(&source, request.template.as_deref())?;
            settings.remember_tokenizer(&request);
            (chat_tokenizer, settings.for_model(&request.model, &Default::default()).think)
        }
    };
    if has_think_flag && chat_tokenizer.thinks().is_none() {
        note(NO_THINKING_SWITCH);
    }
    let ids = if chat {
        let messages: Vec<Message> = serde_json::from_str(&read_text_from(io::stdin(), "stdin", MAX_INPUT_BYTES)?)
            .context(r#"--chat takes messages on stdin, such as [{"role": "user", "content": "Hi"}]"#)?;
        chat_tokenizer.prompt(&messages, think)?
    } else {
        chat_tokenizer.tokenizer().encode_with_bos(&read_verbatim()?)?
    };
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&ids)?)?)
}

/// Unlike other input, this keeps its byte-order mark and carriage returns, since they are tokens too.
fn read_verbatim() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
    ensure!(bytes.len() as u64 <= MAX_INPUT_BYTES, "stdin is larger than the limit of {}", ByteSize(MAX_INPUT_BYTES));
    String::from_utf8(bytes).context("stdin is not UTF-8 text; convert it first")
}
