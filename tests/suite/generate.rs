//! Replies, mostly from a scripted engine: what is fed, what is reported, and why a reply ends.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use llamatty::compute::DeviceFault;
use llamatty::generate::{Finish, GenerateError, Generator, Request, Sampling, Step, Token};
use llamatty::model::{Engine, EngineInfo, LoadError, PassError, Row, SequenceId};
use llamatty::task::{Cancel, Cancelled, Progress};
use llamatty::text::TokenId;
use serde_json::Value;

use crate::support::outside::{self, SMOLLM2, llamatty_online};
use crate::support::program::stdout;
use crate::support::vocabularies::{byte_ids, tiny_chat_tokenizer};

/// Wider than the tokenizer, as real models are.
const VOCABULARY: usize = 280;
const END_OF_TEXT: TokenId = 0;
const END_OF_TURN: TokenId = 2;
const PROMPT: [TokenId; 3] = [1, END_OF_TURN, 1];
const REQUEST: Request = Request {
    prompt: &PROMPT,
    assistant_prefix: &[],
    picked: None,
    seed: 1,
    max_tokens: 100,
    stop: &[],
    is_raw: false,
    logit_bias: &[],
};

/// Makes logits from all the ids in the cache.
type Script = Box<dyn Fn(&[TokenId]) -> Vec<f32> + Send>;

struct Scripted {
    info: EngineInfo,
    script: Script,
    cache: Vec<TokenId>,
    logits: Vec<f32>,
    /// The rows in each pass.
    passes: Arc<Mutex<Vec<usize>>>,
}

impl Engine for Scripted {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn forward(&mut self, rows: &[Row], _: &Cancel) -> Result<&[f32], PassError> {
        self.passes.lock().unwrap().push(rows.len());
        self.logits.clear();
        for row in rows {
            assert!(row.position == self.cache.len() && row.position < self.info.context);
            self.cache.push(row.token);
            if row.needs_logits {
                self.logits.extend((self.script)(&self.cache));
            }
        }
        Ok(&self.logits)
    }

    fn rewind(&mut self, _: SequenceId, position: usize) -> usize {
        self.cache.truncate(position);
        self.cache.len()
    }

    fn release(&mut self, _: SequenceId) {
        self.cache.clear();
    }
}

/// A GPU that is lost after so many passes. Each attempt to replace it has the next of the `outcomes`.
struct Doomed {
    engine: Scripted,
    passes: usize,
    outcomes: Vec<Result<Scripted, LoadError>>,
}

impl Engine for Doomed {
    fn info(&self) -> &EngineInfo {
        &self.engine.info
    }

    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        self.passes = self.passes.checked_sub(1).ok_or(DeviceFault("lost".into()))?;
        self.engine.forward(rows, cancel)
    }

    fn rewind(&mut self, sequence: SequenceId, position: usize) -> usize {
        self.engine.rewind(sequence, position)
    }

    fn release(&mut self, _: SequenceId) {}

    fn replacement(&mut self, _: &Cancel, _: &mut dyn FnMut(Progress)) -> Result<Box<dyn Engine>, LoadError> {
        Ok(Box::new(self.outcomes.remove(0)?))
    }
}

fn generator(context: usize, script: Script) -> (Generator, Arc<Mutex<Vec<usize>>>) {
    let engine = scripted(context, script);
    let passes = engine.passes.clone();
    (Generator::new(Box::new(engine)), passes)
}

fn scripted(context: usize, script: Script) -> Scripted {
    let info = EngineInfo {
        vocabulary: VOCABULARY,
        context,
        context_limit: context,
        batch: 4,
        weights: "none".into(),
        device: "cpu",
        device_detail: String::new(),
        weight_bytes: 0,
        cache_bytes_per_position: 0,
        ring: None,
    };
    Scripted { info, script, cache: Vec::new(), logits: Vec::new(), passes: Arc::default() }
}

/// Answers [`PROMPT`] with `reply`, and then ends its turn. It likes a padding row even better.
fn saying(reply: Vec<TokenId>) -> Script {
    Box::new(move |ids| {
        let mut logits = vec![0.0; VOCABULARY];
        logits[*reply.get(ids.len().wrapping_sub(PROMPT.len())).unwrap_or(&END_OF_TURN) as usize] = 50.0;
        logits[VOCABULARY - 1] = 99.0;
        logits
    })
}

/// Never ends, and its logits depend on every id in the cache.
fn babbling() -> Script {
    Box::new(|ids| {
        let hash = ids.iter().fold(0, |hash: u64, &id| hash.wrapping_mul(1021).wrapping_add(id.into()));
        let mut random = fastrand::Rng::with_seed(hash);
        (0..VOCABULARY).map(|id| if id < 3 { -99.0 } else { random.f32() * 4.0 }).collect()
    })
}

/// Runs a reply, and cancels it once `limit` tokens have been drawn.
fn reply(generator: &mut Generator, request: Request, limit: usize) -> (Vec<Token>, Result<Finish, GenerateError>) {
    let (cancel, mut drawn, mut tokens) = (Cancel::default(), 0, Vec::new());
    let mut sampling = || {
        drawn += 1;
        if drawn == limit {
            cancel.cancel();
        }
        Sampling { repeat_penalty: 1.3, presence_penalty: 0.5, frequency_penalty: 0.5, ..Sampling::default() }
    };
    let finish = generator.reply(&tiny_chat_tokenizer(None), request, &cancel, &mut sampling, &mut |step| {
        if let Step::Token(token) = step {
            tokens.push(token);
        }
    });
    (tokens, finish)
}

fn texts(tokens: &[Token]) -> Vec<&str> {
    tokens.iter().map(|token| token.text.as_str()).collect()
}

fn ids(tokens: &[Token]) -> Vec<TokenId> {
    tokens.iter().map(|token| token.id).collect()
}

#[test]
fn every_end_token_stops_a_reply_unseen_but_not_a_prompt() {
    for end in [END_OF_TURN, END_OF_TEXT] {
        let script = saying([byte_ids("ok"), vec![end], byte_ids("more")].concat());
        let (tokens, finish) = reply(&mut generator(64, script).0, REQUEST, 99);
        assert_eq!((texts(&tokens), finish.unwrap()), (vec!["o", "k"], Finish::Stop));
        assert_eq!(tokens[0].logprobs.top[0].text, "o");
    }
}

#[test]
fn a_character_split_over_tokens_comes_whole_even_across_a_pause() {
    let (mut generator, _) = generator(64, saying(byte_ids("😀")));
    assert_eq!(texts(&reply(&mut generator, REQUEST, 99).0), ["", "", "", "😀"]);
    let (head, stopped) = reply(&mut generator, REQUEST, 2);
    assert!(matches!(stopped, Err(GenerateError::Cancelled(_))));
    assert_eq!(texts(&head), ["", ""]);
    assert_eq!(texts(&reply(&mut generator, Request { assistant_prefix: &ids(&head), ..REQUEST }, 99).0), ["", "😀"]);
}

#[test]
fn a_picked_token_comes_next_even_inside_a_character_or_as_the_end() {
    let (mut generator, _) = generator(64, saying(byte_ids("😀!")));
    let other = byte_ids("😎");
    let request = Request { assistant_prefix: &other[..3], picked: Some(other[3]), ..REQUEST };
    let (tokens, _) = reply(&mut generator, request, 99);
    assert_eq!(texts(&tokens), ["😎", "!"]);
    let logprobs = &tokens[0].logprobs.top;
    assert_eq!((&*logprobs[0].text, logprobs.last().unwrap().id), ("<0x80>", other[3]));

    let (tokens, finish) = reply(&mut generator, Request { picked: Some(END_OF_TURN), ..request }, 99);
    assert_eq!((tokens, finish.unwrap()), (vec![], Finish::Stop));
    let (_, foreign) = reply(&mut generator, Request { picked: Some(1 << 20), ..request }, 99);
    assert!(matches!(foreign, Err(GenerateError::ForeignToken(_))));
}

#[test]
fn picking_the_token_that_was_drawn_gives_the_same_reply() {
    let (mut generator, request) = (generator(64, babbling()).0, Request { max_tokens: 8, ..REQUEST });
    let (whole, _) = reply(&mut generator, request, 99);
    let fork = Request { assistant_prefix: &ids(&whole[..3]), picked: Some(whole[3].id), max_tokens: 5, ..request };
    assert_eq!(reply(&mut generator, fork, 99).0, whole[3..]);
}

#[test]
fn a_seed_names_a_reply_whatever_the_cache_holds_and_wherever_it_paused() {
    let request = Request { max_tokens: 12, ..REQUEST };
    let (whole, _) = reply(&mut generator(64, babbling()).0, request, 99);
    let (mut used, _) = generator(64, babbling());
    assert_ne!(ids(&reply(&mut used, Request { seed: 2, ..request }, 99).0), ids(&whole));
    for pause in 1..12 {
        let (head, _) = reply(&mut used, request, pause);
        let (tail, _) =
            reply(&mut used, Request { assistant_prefix: &ids(&head), max_tokens: 12 - pause, ..request }, 99);
        assert_eq!([head, tail].concat(), whole);
    }
}

#[test]
fn only_what_is_new_is_fed_and_in_batches() {
    let (mut generator, passes) = generator(64, babbling());
    let mut passes_for = |prompt: &str| {
        reply(&mut generator, Request { prompt: &byte_ids(prompt), max_tokens: 1, ..REQUEST }, 99).1.unwrap();
        std::mem::take(&mut *passes.lock().unwrap())
    };
    assert_eq!(passes_for("0123456789"), [4, 4, 2]);
    assert_eq!(passes_for("0123456789abcd"), [4]);
    assert_eq!(passes_for("0123456789abcd"), [1]);
    assert_eq!(passes_for("0123X56789"), [4, 2]);
}

#[test]
fn each_step_is_reported_before_the_next_pass_and_sampling_can_change_between_tokens() {
    let (mut generator, passes) = generator(64, babbling());
    let (temperature, mut seen) = (Cell::new(0.0), Vec::new());
    let request = Request { prompt: &byte_ids("012345"), max_tokens: 2, ..REQUEST };
    let mut sampling = || Sampling { temperature: temperature.get(), ..Sampling::default() };
    let finish = generator.reply(&tiny_chat_tokenizer(None), request, &Cancel::default(), &mut sampling, &mut |step| {
        let step = match step {
            Step::Pass(_) | Step::Reloading(_) | Step::Moved(_) => return,
            Step::Prefill(progress) => format!("{}/{}", progress.done, progress.total),
            Step::Token(token) => format!("t={} was {}", token.sampling.temperature, temperature.replace(1.5)),
        };
        seen.push(format!("{step} after {}", passes.lock().unwrap().len()));
    });
    assert_eq!(finish.unwrap(), Finish::Length);
    assert_eq!(seen, ["0/6 after 0", "4/6 after 1", "6/6 after 2", "t=0 was 0 after 2", "t=1.5 was 1.5 after 3"]);
}

#[test]
fn the_edge_of_the_context_gives_a_reply_or_a_clear_message() {
    let (mut generator, _) = generator(8, babbling());
    let mut with_prompt_of = |length| {
        let (tokens, finish) = reply(&mut generator, Request { prompt: &vec![9; length], ..REQUEST }, 99);
        finish.map(|finish| (tokens.len(), finish)).map_err(|error| error.to_string())
    };
    assert_eq!(with_prompt_of(3), Ok((5, Finish::ContextFull)));
    assert_eq!(with_prompt_of(7), Ok((1, Finish::ContextFull)));
    assert_eq!(with_prompt_of(8), Ok((0, Finish::ContextFull)));
    assert!(with_prompt_of(9).unwrap_err().contains("9 tokens but the context holds 8"));
    assert!(with_prompt_of(0).unwrap_err().contains("no tokens"));
}

#[test]
fn a_reply_is_its_text_up_to_the_first_stop_string() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let mut text = |parts| (0..parts).map(|_| random.choice(["h", "e", " t", "é"]).unwrap()).collect::<String>();
        let (said, stop) = (text(14), [text(3), text(2)[..].trim_start().to_owned(), String::new()]);
        let script = chat_tokenizer.tokenizer().encode(&said).unwrap();
        // The reply ends with the first token that completes a stop string.
        let expected = (1..=script.len()).find_map(|count| {
            let bytes: Vec<u8> =
                script[..count].iter().flat_map(|&id| chat_tokenizer.tokenizer().bytes(id).to_vec()).collect();
            stop[..2].iter().filter_map(|stop| String::from_utf8_lossy(&bytes).find(stop)).min()
        });
        let (tokens, finish) = reply(&mut generator(64, saying(script)).0, Request { stop: &stop, ..REQUEST }, 99);
        assert_eq!(texts(&tokens).concat(), said[..expected.unwrap_or(said.len())], "{said:?} until {stop:?}");
        assert_eq!(finish.unwrap(), Finish::Stop);
    }
}

#[test]
fn text_held_back_for_a_stop_string_is_not_lost_when_the_reply_is_cut_short() {
    let (mut generator, _) = generator(64, saying(byte_ids("a STOP")));
    let request = Request { stop: &["STOP".into()], ..REQUEST };
    assert_eq!(texts(&reply(&mut generator, request, 4).0).concat(), "a ST");
    assert_eq!(texts(&reply(&mut generator, Request { max_tokens: 5, ..request }, 99).0).concat(), "a STO");
}

fn doomed(passes: usize, failures: Vec<LoadError>) -> Generator {
    let outcomes = failures.into_iter().map(Err).chain([Ok(scripted(64, babbling()))]).collect();
    Generator::new(Box::new(Doomed { engine: scripted(64, babbling()), passes, outcomes }))
}

#[test]
fn a_reply_goes_on_unchanged_whichever_pass_loses_the_gpu() {
    let request = Request { prompt: &byte_ids("0123456789"), max_tokens: 6, ..REQUEST };
    let expected = ids(&reply(&mut generator(64, babbling()).0, request, 99).0);
    // Three passes read the prompt, and five more finish the reply.
    for passes in 0..8 {
        let (mut tokens, mut moves) = (Vec::new(), Vec::new());
        let mut report = |step| match step {
            Step::Token(token) => tokens.push(token.id),
            Step::Moved(moved) => moves.push(moved.to_string()),
            _ => {}
        };
        let mut sampling = || Sampling { repeat_penalty: 1.3, ..Sampling::default() };
        let (mut generator, chat_tokenizer) = (doomed(passes, Vec::new()), tiny_chat_tokenizer(None));
        let finish = generator.reply(&chat_tokenizer, request, &Cancel::default(), &mut sampling, &mut report);
        assert_eq!((&tokens, finish.unwrap()), (&expected, Finish::Length), "after {passes}");
        assert_eq!(moves, ["the GPU failed (lost), so the model now runs on the CPU"]);
    }
}

#[test]
fn a_move_to_the_cpu_that_is_stopped_or_fails_keeps_what_was_said_and_is_tried_again() {
    let request = Request { max_tokens: 6, ..REQUEST };
    let expected = ids(&reply(&mut generator(64, babbling()).0, request, 99).0);
    let mut generator = doomed(2, vec![LoadError::Unavailable("no memory".into()), Cancelled.into()]);
    let (tokens, finish) = reply(&mut generator, request, 99);
    assert_eq!(ids(&tokens), expected[..2]);
    assert_eq!(finish.unwrap_err().to_string(), "the GPU failed (lost), and the CPU cannot take over: no memory");
    assert!(matches!(reply(&mut generator, request, 99).1, Err(GenerateError::Cancelled(_))));
    assert_eq!(ids(&reply(&mut generator, request, 99).0), expected);
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn smollm2_replies_with_the_ids_of_transformers() {
    let home = tempfile::tempdir().unwrap();
    for case in outside::json::<Vec<Value>>("smollm2/greedy.json") {
        let mut ask = llamatty_online(home.path());
        ask.args(["ask", "--json", "--no-stdin", "--model", SMOLLM2, "--quant", "stored", "-t", "0", "-n", "40"]);
        for message in case["messages"].as_array().unwrap() {
            ask.args((message["role"] == "system").then_some("--system")).arg(message["content"].as_str().unwrap());
        }
        let output = stdout(&ask.assert().success());
        let mut tokens: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        tokens.pop();
        assert_eq!(tokens.iter().map(|token| token["id"].clone()).collect::<Value>(), case["reply_ids"]);
        assert_eq!(tokens.iter().map(|token| token["text"].as_str().unwrap()).collect::<String>(), case["reply"]);
    }
}
