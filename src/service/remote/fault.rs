//! What goes wrong with an endpoint, and how the user is told.

use serde_json::Value;

use super::Endpoint;
use crate::service::Outcome;

const MAX_QUOTED_CHARS: usize = 300;
/// How servers say that a prompt is too long.
const TOO_LONG_PHRASES: [&str; 7] = [
    "context length",
    "context_length",
    "context size",
    "context window",
    "maximum model length",
    "too long",
    "max_tokens' or",
];

#[derive(Debug, PartialEq)]
pub enum Fault {
    Stopped,
    Unreachable(String),
    UnsendableKey,
    /// Why this machine would not start the request's thread.
    NoThread(String),
    Refused(Refusal),
    PromptTooLong(String),
    /// The reply holds a part of this type, which is neither text nor reasoning.
    UnknownPart(String),
    Stalled,
    Disconnected,
    TooLarge,
    /// The answer is not in OpenAI's protocol.
    WrongProtocol,
    NoModels,
}

/// An error that a server sent.
#[derive(Debug, Default, PartialEq)]
pub struct Refusal {
    /// 200 for one that came within a stream.
    pub status: u16,
    /// The status that its body gives.
    pub code: Option<u64>,
    /// The seconds that it asks us to wait.
    pub wait: Option<u32>,
    pub words: String,
    /// The field that it names as the cause, if any.
    pub param: String,
}

impl Refusal {
    /// Whether the server finds fault with the request, so that it would refuse the same one again.
    pub fn blames_request(&self) -> bool {
        matches!((self.status, self.code), (400 | 422, _) | (200, Some(400 | 422)))
    }

    /// Servers also refuse a setting as forbidden, as their own failure, or once the stream has begun.
    pub fn may_concern_a_setting(&self) -> bool {
        matches!(self.status, 200 | 400 | 403 | 422 | 500 | 501)
    }
}

impl Fault {
    /// The server gave up in the middle of a stream.
    pub fn abandoned(reason: &str) -> Self {
        Self::Refused(Refusal { status: 200, words: reason.into(), ..Refusal::default() })
    }

    /// `body` is an error in any server's shape. A `status` of 200 is one that came within a stream.
    pub fn refusal(status: u16, wait: Option<u32>, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let places = [&json["error"]["message"], &json["error"], &json["message"], &json["detail"]];
        let is_page = body.trim_start().starts_with('<');
        let words = places.into_iter().find_map(Value::as_str).unwrap_or(if is_page { "" } else { body }).trim().into();
        let error = json.get("error").unwrap_or(&json);
        let param = error["param"].as_str().unwrap_or_default().into();
        let lower = body.to_lowercase();
        match status {
            200 | 400 | 422 | 500 if TOO_LONG_PHRASES.iter().any(|sign| lower.contains(sign)) => {
                Self::PromptTooLong(words)
            }
            413 => Self::PromptTooLong(words),
            _ => Self::Refused(Refusal { status, code: error["code"].as_u64(), wait, words, param }),
        }
    }

    pub fn outcome(self, endpoint: &Endpoint) -> Outcome {
        let Endpoint { host, key_variable, stall_timeout, .. } = endpoint;
        // Secrets are removed before truncating, which could otherwise leave half of one.
        let quote = |words: &str| match endpoint.without_secrets(words) {
            words if words.is_empty() => words,
            words => {
                let plain = words.chars().map(|c| if c.is_control() { ' ' } else { c });
                format!(" ({})", plain.take(MAX_QUOTED_CHARS).collect::<String>())
            }
        };
        let message: String = match self {
            Self::NoThread(cause) => cause,
            Self::Stopped => return Outcome::Stopped,
            Self::PromptTooLong(words) => {
                return Outcome::Refused(format!(
                    "the conversation is too long for the context of {host}{}; shorten the message or start a new one",
                    quote(&words)
                ));
            }
            Self::Unreachable(cause) => {
                format!("cannot reach {host}{}; check the address, and that the server is running", quote(&cause))
            }
            Self::UnsendableKey => format!("{key_variable} has a character that no key can have; set it again"),
            Self::Refused(Refusal { status: status @ (401 | 403), words, .. }) => {
                let remedy = if endpoint.authorization().is_some() { "a valid key" } else { "its key" };
                format!("{host} denied access with {status}{}; set {key_variable} to {remedy}", quote(&words))
            }
            Self::Refused(Refusal { status: status @ (429 | 503), wait, words, .. }) => {
                let when = wait.map_or("a moment".into(), |seconds| format!("{seconds} s"));
                format!("{host} is busy, and answered {status}{}; try again in {when}", quote(&words))
            }
            Self::Refused(Refusal { status: status @ 300..=399, .. }) => {
                format!("{host} answered with a redirect ({status}), which is never followed; give the final URL")
            }
            Self::Refused(Refusal { status: 404, words, .. }) => {
                format!("{host} answered 404{}; check the model's name, and the URL's /v1", quote(&words))
            }
            Self::Refused(Refusal { status: 200, words, .. }) => {
                format!("{host} gave up on the reply{}; try again", quote(&words))
            }
            Self::Refused(Refusal { status, words, .. }) => format!("{host} answered {status}{}", quote(&words)),
            Self::UnknownPart(name) => {
                format!(
                    "{host} sent a part of the reply that is not text or thinking{}; choose another model",
                    quote(&name)
                )
            }
            Self::Stalled => format!(
                "{host} stalled: nothing came for {} s; try again, or raise endpoint_timeout",
                stall_timeout.as_secs()
            ),
            Self::Disconnected => format!("the connection to {host} broke before the answer was complete; try again"),
            Self::TooLarge => format!("{host} sent more than any answer needs, and was cut off; check the server"),
            Self::WrongProtocol => format!("{host} does not answer in OpenAI's chat protocol; check the URL's /v1"),
            Self::NoModels => format!("{host} lists no models; name one with --model"),
        };
        Outcome::Failed(message.into())
    }
}
