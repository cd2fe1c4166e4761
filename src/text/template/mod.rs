//! Chat templates, rendered as transformers renders them.

mod escape;
mod roles;
mod sandbox;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind, State, Value, context};

use self::escape::Escaper;
use self::sandbox::{Sandbox, affordable, refusal};
use super::tokenizer::check_room_for_text;
use super::{FlatMessage, Message, Role, TokenId, TokenizeError, Tokenizer};

/// About how often a conversation is held in memory while it is rendered.
const COPIES_OF_TEXT: usize = 6;
const WIDEST_INDENT: usize = 16;
const LONGEST_DATE_FORMAT: usize = 256;
/// A message that shows what a template does with it.
const SAMPLE: &str = "a sample message";

pub struct Template {
    sandbox: Sandbox,
    /// Where it came from, for error messages.
    origin: String,
    has_system_role: bool,
}

impl Template {
    /// The formats that `--template` knows by name, with their sources.
    pub const BUILT_IN: [(&str, &str); 3] = [
        ("chatml", include_str!("../../../assets/templates/chatml.jinja")),
        ("llama2", include_str!("../../../assets/templates/llama2.jinja")),
        ("zephyr", include_str!("../../../assets/templates/zephyr.jinja")),
    ];

    /// `special_tokens` are the variables that name tokens, such as `("bos_token", "<s>")`.
    pub fn new<'a>(
        origin: &str,
        source: &str,
        special_tokens: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, TokenizeError> {
        let failed = |error| failure(origin, &error);
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment.add_filter("tojson", tojson);
        // Templates ask this of `tools`, and Python's None is not.
        environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        for (name, spelling) in special_tokens {
            environment.add_global(name.to_owned(), spelling);
        }
        let sandbox = Sandbox::new(environment, &as_minijinja(source))?;
        sandbox.check_syntax().map_err(failed)?;
        let template = Self { sandbox, origin: origin.into(), has_system_role: true };
        // Without the role, some templates raise an error and others drop the message.
        let sample = template.sample(&[(Role::System, SAMPLE), (Role::User, "Hi")], None);
        Ok(Self { has_system_role: sample.is_some_and(|text| text.contains(SAMPLE)), ..template })
    }

    /// The text of the prompt for the next reply. `think` is the switch of reasoning models.
    pub fn render(&self, messages: &[Message], think: Option<bool>) -> Result<String, TokenizeError> {
        self.render_flat(&Vec::from_iter(messages.iter().map(FlatMessage::from)), think)
    }

    fn render_flat(&self, messages: &[FlatMessage], think: Option<bool>) -> Result<String, TokenizeError> {
        // Fuel bounds a render's time and memory. Real templates need under a tenth of this.
        let fuel = 1_000_000 + messages.iter().map(|message| 2_000 + 2 * message.content.len() as u64).sum::<u64>();
        let variables = context! {
            messages => Serde(messages),
            add_generation_prompt => true,
            enable_thinking => think.map_or(Value::UNDEFINED, Value::from),
            tools => (),
            documents => (),
        };
        self.sandbox.render(variables, fuel).map_err(|error| failure(&self.origin, &error))
    }

    /// The ids of that prompt, in which only the template's own words can be control tokens.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        think: Option<bool>,
    ) -> Result<Vec<TokenId>, TokenizeError> {
        check_room_for_text(COPIES_OF_TEXT * messages.iter().map(Message::size).sum::<usize>())?;
        let messages: Vec<_> = messages.iter().map(FlatMessage::from).collect();
        let escaper = Escaper::new(tokenizer, &messages)?;
        let mut escaped: Vec<_> = messages.into_iter().map(|message| escaper.escape(&message)).collect();
        if !self.has_system_role {
            escaped = roles::without_system(escaped);
        } else if escaped.iter().skip(1).any(|message| message.role == Role::System) && !self.keeps_later_system() {
            escaped = roles::with_system_only_first(escaped);
        }
        let rendered = self.render_flat(&escaped, think).or_else(|error| {
            // Many templates insist that the user speaks first, and that the two take turns.
            let turns = roles::alternating(&escaped);
            if turns == escaped { Err(error) } else { self.render_flat(&turns, think).map_err(|_| error) }
        });
        escaper.encode(&rendered?)
    }

    /// Whether system messages after the first message stay where they are. Some templates refuse, drop or move them.
    fn keeps_later_system(&self) -> bool {
        use Role::{Assistant, System, User};
        let roles = [System, System, User, Assistant, System, User, System];
        let texts: Vec<_> = (0..roles.len()).map(|index| format!("{SAMPLE} {index}")).collect();
        let messages: Vec<_> = roles.into_iter().zip(&texts).map(|(role, text)| (role, text.as_str())).collect();
        let Some(rendered) = self.sample(&messages, None) else { return false };
        let places: Option<Vec<_>> = texts.iter().map(|text| rendered.find(text)).collect();
        places.is_some_and(|places| places.is_sorted())
    }

    /// The control token that this template puts after a reply.
    pub fn end_of_turn(&self, tokenizer: &Tokenizer) -> Option<TokenId> {
        let rendered = self.sample(&[(Role::User, "Hi"), (Role::Assistant, SAMPLE), (Role::User, "Bye")], None)?;
        let (_, after) = rendered.split_once(SAMPLE)?;
        Some(tokenizer.controls().leading(after.trim_start())?.id)
    }

    /// Where thinking has a switch, whether it is on when left alone.
    pub fn thinks(&self) -> Option<bool> {
        let [on, off, alone] = [Some(true), Some(false), None].map(|think| self.sample(&[(Role::User, SAMPLE)], think));
        (on != off).then_some(alone != off)
    }

    fn sample(&self, messages: &[(Role, &str)], think: Option<bool>) -> Option<String> {
        let messages: Vec<_> = messages.iter().map(|&(role, content)| Message::new(role, content)).collect();
        self.render(&messages, think).ok()
    }
}

fn failure(origin: &str, error: &Error) -> TokenizeError {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it takes too much time or memory".into(),
        (kind, detail) => detail.map_or_else(|| kind.to_string(), String::from),
    };
    let line = error.line().map_or_else(String::new, |line| format!(" (line {line})"));
    TokenizeError::Template { origin: origin.into(), cause: cause + &line }
}

/// Python's Jinja reads every line ending as a line feed, and transformers adds a `generation` block for training.
fn as_minijinja(source: &str) -> String {
    let mut source = source.replace("\r\n", "\n");
    for (open, close) in [("{%", "%}"), ("{%-", "%}"), ("{%", "-%}"), ("{%-", "-%}")] {
        for (theirs, ours) in [("generation", "if true"), ("endgeneration", "endif")] {
            source = source.replace(&format!("{open} {theirs} {close}"), &format!("{open} {ours} {close}"));
        }
    }
    source
}

fn raise_exception(message: String) -> Result<Value, Error> {
    Err(refusal(message))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    affordable(format.len() <= LONGEST_DATE_FORMAT)?;
    jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(refusal)
}

/// Python's `json.dumps`, which unlike Jinja's filter does not escape HTML.
fn tojson(state: &State, value: &Value, indent: Option<Value>, options: Kwargs) -> Result<String, Error> {
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(refusal("tojson(ensure_ascii=true) is not supported"));
    }
    let indent = indent.or(options.get("indent")?);
    affordable(indent.as_ref().and_then(Value::as_usize).is_none_or(|width| width <= WIDEST_INDENT))?;
    sandbox::weigh(state, value, 0)?;
    let json = minijinja::filters::tojson(value, indent, options)?.to_string();
    let unescape = |part: &str| {
        "<>&'".chars().fold(part.to_owned(), |part, c| part.replace(&format!("\\u{:04x}", c as u32), &c.to_string()))
    };
    // What follows an escaped backslash is no escape.
    Ok(json.split(r"\\").map(unescape).collect::<Vec<_>>().join(r"\\"))
}
