//! One reply in the making. It takes logits and gives tokens, and knows nothing of who runs the model or how.

use super::stop::StopFilter;
use super::{BrokenLogits, Finish, Sampler, Sampling, Token};
use crate::model::Language;
use crate::text::{Decoder, TokenId};

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub prompt: &'a [TokenId],
    /// What the reply already says. The rest is drawn just as if it had never paused.
    pub opening: &'a [TokenId],
    /// Follows the opening in place of a drawn token, and is reported like one.
    pub picked: Option<TokenId>,
    pub seed: u64,
    /// The most tokens to add to the opening.
    pub max_tokens: usize,
    pub stop: &'a [String],
}

pub(super) struct Reply<'a> {
    language: &'a Language,
    request: Request<'a>,
    context: usize,
    /// The prompt, the opening and every token drawn.
    ids: Vec<TokenId>,
    sampler: Sampler,
    decoder: Decoder<'a>,
    filter: StopFilter<'a>,
    stopped: bool,
}

impl<'a> Reply<'a> {
    pub fn new(language: &'a Language, request: Request<'a>, context: usize) -> Self {
        let mut decoder = language.decoder(request.prompt);
        // The opening may end in the middle of a character.
        request.opening.iter().for_each(|&id| drop(decoder.push(id)));
        Self {
            language,
            request,
            context,
            ids: [request.prompt, request.opening].concat(),
            sampler: Sampler::new(request.seed),
            decoder,
            filter: StopFilter::new(request.stop),
            stopped: false,
        }
    }

    /// What the model must have read before the next draw.
    pub fn ids(&self) -> &[TokenId] {
        &self.ids
    }

    /// Why no more can be drawn, once that is so.
    pub fn finish(&self) -> Option<Finish> {
        let drawn = self.ids.len() - self.request.prompt.len() - self.request.opening.len();
        if self.stopped {
            Some(Finish::Stop)
        } else if drawn >= self.request.max_tokens {
            Some(Finish::Length)
        } else {
            (self.ids.len() >= self.context).then_some(Finish::ContextFull)
        }
    }

    /// Draws the token that follows [`Self::ids`].
    pub fn draw(&mut self, logits: &[f32], sampling: Sampling) -> Result<(), BrokenLogits> {
        let tokenizer = self.language.tokenizer();
        // Models pad their output to a round size, with rows that stand for nothing.
        let logits = &logits[..logits.len().min(tokenizer.size())];
        let index = self.ids.len() - self.request.prompt.len();
        let (id, mut rivals) =
            self.sampler.draw_unless(self.request.picked.take(), logits, &sampling, &self.ids, index)?;
        self.ids.push(id);
        self.stopped = self.language.is_end(id) || {
            rivals.top.iter_mut().for_each(|rival| rival.text = tokenizer.label(rival.id));
            self.filter.push(Token { id, text: self.decoder.push(id), sampling, rivals })
        };
        Ok(())
    }

    /// The tokens that are sure to be part of the reply, and have not been taken yet.
    pub fn settled(&mut self) -> impl Iterator<Item = Token> {
        std::iter::from_fn(|| self.filter.pop())
    }

    /// Ends the reply, for whatever reason, and gives the tokens that were held back.
    pub fn close(&mut self) -> impl Iterator<Item = Token> {
        self.filter.close();
        self.settled()
    }
}
