//! One reply in the making. It takes logits and gives tokens, and knows nothing of who runs the model or how.

use super::sampling::{History, Noise};
use super::stop::StopFilter;
use super::{Finish, GenerateError, Sampler, Sampling, Token, TopLogprobs};
use crate::model::{ChatTokenizer, EngineInfo, PassError};
use crate::text::reply::ReplyFormat;
use crate::text::{Decoder, TokenId};

#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    pub prompt: &'a [TokenId],
    /// What the reply already says. The rest is drawn just as if it had never paused.
    pub assistant_prefix: &'a [TokenId],
    /// Follows the assistant prefix in place of a drawn token, and is reported like one.
    pub picked: Option<TokenId>,
    pub seed: u64,
    /// The most tokens to add to the assistant prefix.
    pub max_tokens: usize,
    pub stop: &'a [String],
    /// Whether the reply is plain text, in which thinking is not told from the answer. Stop strings then apply to all.
    pub is_raw: bool,
    /// Added to these tokens' logits before every draw.
    pub logit_bias: &'a [(TokenId, f32)],
}

pub(super) struct Reply<'a> {
    chat_tokenizer: &'a ChatTokenizer,
    prompt_length: usize,
    /// The length of the prompt and the assistant prefix.
    given: usize,
    picked: Option<TokenId>,
    seed: u64,
    max_tokens: usize,
    context: usize,
    vocabulary: usize,
    /// The prompt, the assistant prefix and every token drawn.
    ids: Vec<TokenId>,
    logit_bias: Vec<(TokenId, f32)>,
    sampler: Sampler,
    decoder: Decoder<'a>,
    /// Goes before the text of the first token.
    lead: String,
    filter: StopFilter,
    stopped: bool,
}

impl<'a> Reply<'a> {
    pub fn new(
        chat_tokenizer: &'a ChatTokenizer,
        request: Request,
        engine: &EngineInfo,
    ) -> Result<Self, GenerateError> {
        let (context, vocabulary) = (engine.context, engine.vocabulary.min(chat_tokenizer.tokenizer().size()));
        if let Some(&id) = request.assistant_prefix.iter().chain(&request.picked).find(|&&id| id as usize >= vocabulary)
        {
            return Err(GenerateError::ForeignToken(id));
        }
        // One bad row would fail the pass for every reply that shares it.
        if let Some(&token) = request.prompt.iter().find(|&&id| id as usize >= engine.vocabulary) {
            return Err(PassError::UnknownToken { token, vocabulary: engine.vocabulary }.into());
        }
        let given = match request.prompt.len() + request.assistant_prefix.len() {
            0 => return Err(GenerateError::EmptyPrompt),
            tokens if tokens > context => {
                return Err(GenerateError::TooLong { tokens, context: engine.context_size() });
            }
            tokens => tokens,
        };
        // The assistant prefix may end in the middle of a character, or of the thinking.
        let (said, decoder) = chat_tokenizer.resume(request.prompt, request.assistant_prefix);
        let format = if request.is_raw { ReplyFormat::Plain } else { chat_tokenizer.reply_format() };
        // Where the prompt opens the thinking, the first token brings that tag along, so that all replies read alike.
        let (lead, said) = match request.assistant_prefix {
            [] if request.is_raw => Default::default(),
            [] => (said, String::new()),
            _ => (String::new(), said),
        };
        let filter = StopFilter::new(format, request.stop, &said);
        Ok(Self {
            chat_tokenizer,
            prompt_length: request.prompt.len(),
            given,
            picked: request.picked,
            seed: request.seed,
            max_tokens: request.max_tokens,
            context,
            vocabulary,
            ids: [request.prompt, request.assistant_prefix].concat(),
            logit_bias: request.logit_bias.to_vec(),
            sampler: Sampler::new(request.seed),
            decoder,
            lead,
            filter,
            stopped: false,
        })
    }

    /// What the model must have read before the next draw.
    pub fn ids(&self) -> &[TokenId] {
        &self.ids
    }

    /// How many tokens have been added to the assistant prefix.
    pub fn drawn(&self) -> usize {
        self.ids.len() - self.given
    }

    /// How many more the limit and the context allow.
    pub fn room(&self) -> usize {
        (self.max_tokens - self.drawn()).min(self.context - self.ids.len())
    }

    /// Why no more can be drawn, once that is so.
    pub fn finish(&self) -> Option<Finish> {
        if self.stopped {
            Some(Finish::Stop)
        } else if self.drawn() >= self.max_tokens {
            Some(Finish::Length)
        } else {
            (self.ids.len() >= self.context).then_some(Finish::ContextFull)
        }
    }

    pub fn ends_with(&self, id: TokenId) -> bool {
        self.chat_tokenizer.is_end(id)
    }

    /// The noise with which the token at `position` of the context is drawn.
    pub fn noise(&self, position: usize) -> Noise {
        Noise::new(self.seed, position - self.prompt_length)
    }

    /// What the penalties go by after `ids`, which are [`Self::ids`] and any drafts.
    pub fn history<'b>(&'b self, ids: &'b [TokenId]) -> History<'b> {
        History { ids, reply_length: ids.len() - self.prompt_length, logit_bias: &self.logit_bias }
    }

    /// Models pad their output to a round size, with rows that stand for nothing. These are the others.
    pub fn spoken<'b>(&self, logits: &'b [f32]) -> &'b [f32] {
        &logits[..logits.len().min(self.vocabulary)]
    }

    /// Draws the token that follows [`Self::ids`]. The alternatives that it returns have no text.
    pub fn draw(&mut self, logits: &[f32], sampling: Sampling) -> Result<TopLogprobs, GenerateError> {
        sampling.validate()?;
        let (tokenizer, logits) = (self.chat_tokenizer.tokenizer(), self.spoken(logits));
        let reply_length = self.ids.len() - self.prompt_length;
        let history = History { ids: &self.ids, reply_length, logit_bias: &self.logit_bias };
        let (id, mut logprobs) = self.sampler.draw_unless(self.picked.take(), logits, &sampling, history)?;
        self.ids.push(id);
        let bare = logprobs.clone();
        self.stopped = self.ends_with(id) || {
            logprobs.top.iter_mut().for_each(|alternative| alternative.text = tokenizer.label(alternative.id));
            let text = std::mem::take(&mut self.lead) + &self.decoder.push(id);
            self.filter.push(Token::new(id, text, sampling, logprobs))
        };
        Ok(bare)
    }

    /// The tokens that are sure to be part of the reply, and have not been taken yet.
    pub fn settled(&mut self) -> impl Iterator<Item = Token> {
        std::iter::from_fn(|| self.filter.pop())
    }

    /// Ends the reply, for whatever reason, and gives the tokens that were held back.
    pub fn close(&mut self) -> impl Iterator<Item = Token> {
        self.stopped |= self.filter.close();
        self.settled()
    }
}
