//! The optional settings of a request, which can be left out if a server refuses them.

/// Ordered by how much a reply suffers without it, the least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Logprobs,
    Usage,
    Stop,
    MaxTokens,
    MaxCompletionTokens,
    Seed,
    Think,
    MinP,
    TopK,
    RepeatPenalty,
    FrequencyPenalty,
    PresencePenalty,
    TopP,
    Temperature,
    Stream,
}

/// A setting that an endpoint's model does not take.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Unavailable {
    pub setting: Setting,
    /// The value that was refused, where another is worth trying.
    pub value: Option<f32>,
}

impl Unavailable {
    pub fn covers(&self, setting: Setting, value: Option<f32>) -> bool {
        self.setting == setting && (self.value.is_none() || self.value == value)
    }
}

impl Setting {
    /// The name shown to the user.
    pub fn name(self) -> &'static str {
        match self {
            Self::Logprobs => "logprobs",
            Self::Usage => "usage",
            Self::Stop => "stop",
            Self::MaxTokens | Self::MaxCompletionTokens => "max-tokens",
            Self::Seed => "seed",
            Self::Think => "think",
            Self::MinP => "min-p",
            Self::TopK => "top-k",
            Self::RepeatPenalty => "repeat-penalty",
            Self::FrequencyPenalty => "frequency-penalty",
            Self::PresencePenalty => "presence-penalty",
            Self::TopP => "top-p",
            Self::Temperature => "temperature",
            Self::Stream => "stream",
        }
    }

    /// The words by which a server's error may name it, whether by its field or by an internal name.
    pub(super) fn stems(self) -> &'static [&'static str] {
        match self {
            Self::Logprobs => &["logprob"],
            Self::Usage => &["stream_options", "include_usage"],
            Self::MaxTokens | Self::MaxCompletionTokens => &["max_tokens", "max_completion_tokens", "max_new_tokens"],
            Self::Seed => &["seed"],
            Self::Think => &["chat_template", "enable_thinking", "reasoning_effort"],
            Self::MinP => &["min_p"],
            Self::TopK => &["top_k"],
            Self::RepeatPenalty => &["repetition_penalty", "repeat_penalty"],
            Self::FrequencyPenalty => &["frequency_penalty"],
            Self::PresencePenalty => &["presence_penalty"],
            Self::TopP => &["top_p"],
            Self::Temperature => &["temperature"],
            // These words turn up in errors of every kind.
            Self::Stop | Self::Stream => &[],
        }
    }
}
