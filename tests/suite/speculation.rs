//! Drafting changes the number of passes, and nothing else.

use std::path::Path;
use std::sync::{Arc, Mutex};

use llamatty::generate::{Finish, Generator, Pass, Request, Sampling, Scheduler, Step, Token};
use llamatty::model::{ChatTokenizer, Engine, EngineInfo, EngineOptions, PassError, Quant, Row, SequenceId, Source};
use llamatty::task::Cancel;
use llamatty::text::TokenId;
use safetensors::Dtype;
use serde_json::Value;

use crate::support::hub::{Fault, StandIn};
use crate::support::models::{Shape, TinyModel};
use crate::support::program::{engine_options, llamatty, stderr, stdout};
use crate::support::reciter::{write_chanter, write_reciter};
use crate::support::vocabularies::{tiny_chat_tokenizer, write_llama2c_vocabulary, write_tokenizer_json};

/// An engine that several generators use in turn.
#[derive(Clone)]
struct Lent {
    engine: Arc<Mutex<Box<dyn Engine>>>,
    info: EngineInfo,
    logits: Vec<f32>,
    spoil: fn(&mut [f32]),
}

impl Lent {
    fn load(folder: &Path, quant: Quant, threads: usize) -> Self {
        let options = EngineOptions { quant, threads: Some(threads), ..engine_options() };
        let engine = Source::Folder(folder.into()).load(&options, &Cancel::default(), &mut |_| {}).unwrap();
        Self { info: engine.info().clone(), engine: Arc::new(Mutex::new(engine)), logits: Vec::new(), spoil: |_| {} }
    }

    /// As a main model, it claims to be so large that drafts pay, whatever the clock says in a short test.
    fn generator(&self) -> Generator {
        Generator::new(Box::new(Self {
            info: EngineInfo { weight_bytes: 1 << 50, ..self.info.clone() },
            ..self.clone()
        }))
    }

    fn generator_with(&self, drafter: &Self) -> Generator {
        let (mut generator, mut drafter) = (self.generator(), Some(Box::new(drafter.clone()) as Box<dyn Engine>));
        generator.draft_with(move || drafter.take());
        generator
    }
}

impl Engine for Lent {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        self.logits = self.engine.lock().unwrap().forward(rows, cancel)?.to_vec();
        (self.spoil)(&mut self.logits);
        Ok(&self.logits)
    }

    fn rewind(&mut self, sequence: SequenceId, position: usize) -> usize {
        self.engine.lock().unwrap().rewind(sequence, position)
    }

    fn release(&mut self, _: SequenceId) {}
}

fn write_model(folder: &Path, seed: u64, context: usize) {
    let shape = Shape { dim: 16, hidden: 16, heads: 2, context, ..Shape::tiny(write_tokenizer_json(folder)) };
    TinyModel::random(shape, seed).write_folder(folder, Dtype::F32, 1);
}

/// Draws with the first of `samplings`, and from token `change` on with the second. Adds its passes to `total`.
fn reply(
    generator: &mut Generator,
    chat_tokenizer: &ChatTokenizer,
    request: Request,
    (samplings, change): ([Sampling; 2], usize),
    total: &mut Pass,
) -> (Vec<Token>, Finish) {
    let (mut tokens, mut draws) = (Vec::new(), 0..);
    let mut sampling = || samplings[usize::from(draws.next().unwrap() >= change)];
    let mut report = |step| match step {
        Step::Token(token) => tokens.push(token),
        Step::Pass(pass) => {
            *total = Pass { drafted: total.drafted + pass.drafted, accepted: total.accepted + pass.accepted }
        }
        Step::Prefill(_) | Step::Reloading(_) | Step::Moved(_) => {}
    };
    let finish = generator.reply(chat_tokenizer, request, &Cancel::default(), &mut sampling, &mut report).unwrap();
    (tokens, finish)
}

#[test]
fn tokens_and_logprobs_are_the_same_for_any_drafts_and_threads() {
    let folders = [(1, 40), (2, 12)].map(|(seed, context)| {
        let folder = tempfile::tempdir().unwrap();
        write_model(folder.path(), seed, context);
        folder
    });
    let mains = [1, 2, 3].map(|threads| Lent::load(folders[0].path(), Quant::Q8, threads));
    let twin = Lent::load(folders[0].path(), Quant::Q4, 2);
    let drafters = [
        Lent { spoil: |logits| logits.iter_mut().for_each(|logit| *logit *= 3.0), ..twin.clone() },
        // A stranger, whose context is shorter than the conversation.
        Lent::load(folders[1].path(), Quant::Stored, 1),
        Lent { spoil: |logits| logits.fill(f32::NAN), ..twin },
    ];
    let (chat_tokenizer, mut random, mut totals) =
        (tiny_chat_tokenizer(None), fastrand::Rng::with_seed(1), [Pass::default(); 5]);
    for seed in 0..300 {
        let mut sampling = || Sampling {
            temperature: random.choice([0.0, 0.1, 0.3, 0.7, 1.5]).unwrap(),
            top_p: random.choice([0.3, 0.9, 1.0]).unwrap(),
            top_k: random.choice([0, 3]).unwrap(),
            min_p: random.choice([0.0, 0.2]).unwrap(),
            repeat_penalty: random.choice([1.0, 1.0, 1.4]).unwrap(),
            presence_penalty: random.choice([0.0, 0.0, 1.5]).unwrap(),
            frequency_penalty: random.choice([0.0, 0.0, -0.3, 0.4]).unwrap(),
        };
        let settings = ([sampling(), sampling()], random.usize(..16));
        let prompt: Vec<TokenId> = (0..random.choice([1, 4, 30]).unwrap()).map(|_| random.u32(3..9)).collect();
        let logit_bias: &[_] = if seed % 3 == 0 { &[(4, 2.0), (5, -100.0)] } else { &[] };
        let request = Request { prompt: &prompt, seed, max_tokens: 14, logit_bias, ..Request::default() };
        let mut plain = |request| reply(&mut mains[0].generator(), &chat_tokenizer, request, settings, &mut totals[4]);
        let mut expected = plain(request);
        let stop = [expected.0.iter().skip(8).take(2).map(|token| token.text.as_str()).collect::<String>()];
        let request = if seed % 5 == 0 { Request { stop: &stop, ..request } } else { request };
        if !request.stop.is_empty() {
            expected = plain(request);
        }

        let (main, way) = (random.choice(&mains).unwrap(), random.choice([0, 0, 1, 2, 3]).unwrap());
        let mut generator = drafters.get(way).map_or_else(|| main.generator(), |drafter| main.generator_with(drafter));
        generator.draft_by_lookup();
        if random.bool() {
            generator.read_ahead(&prompt[..prompt.len() / 2], &Cancel::default()).unwrap();
        }
        assert_eq!(
            reply(&mut generator, &chat_tokenizer, request, settings, &mut totals[way]),
            expected,
            "seed {seed}"
        );
    }
    let [twin, .., lookup, off] = totals;
    assert!(twin.accepted > 200 && twin.drafted > twin.accepted, "{twin:?}");
    assert!(lookup.accepted > 0 && lookup.drafted > lookup.accepted, "{lookup:?}");
    assert_eq!(off.drafted, 0);
}

#[test]
fn a_narrowed_engine_keeps_the_logits_of_common_and_named_tokens() {
    const VOCABULARY: usize = 21_001;
    let folder = tempfile::tempdir().unwrap();
    for tied in [true, false] {
        let shape = Shape { dim: 8, heads: 2, layers: 1, tied, ..Shape::tiny(VOCABULARY) };
        TinyModel::random(shape, 3).write_folder(folder.path(), Dtype::BF16, 1);
        let lent = Lent::load(folder.path(), Quant::Stored, 2);
        let (mut engine, rows) = (lent.engine.lock().unwrap(), Row::run(0, 0, &[20_000, 7], 2));
        let whole = engine.forward(&rows, &Cancel::default()).unwrap().to_vec();
        engine.narrow_to(&(5000..20_000).collect::<Vec<_>>());
        engine.narrow_to(&[21_000, 4500, 99_999]);
        engine.release(0);
        let narrowed = engine.forward(&rows, &Cancel::default()).unwrap();
        for (whole, narrowed) in whole.chunks(VOCABULARY).zip(narrowed.chunks(VOCABULARY)) {
            assert!([0, 4000, 4500, 19_999, 21_000].iter().all(|&id| narrowed[id] == whole[id]));
            assert!(
                narrowed.iter().zip(whole).all(|(narrowed, whole)| narrowed == whole || *narrowed == f32::NEG_INFINITY)
            );
            assert!(narrowed.iter().filter(|logit| logit.is_finite()).count() < VOCABULARY / 2);
        }
    }
}

#[test]
fn ask_gives_the_same_tokens_with_every_kind_of_draft() {
    let home = tempfile::tempdir().unwrap();
    write_chanter(&home.path().join("model"), &["one", "two", "three"]);
    let ask = |draft| {
        let args = ["ask", "?", "--model", "model", "--json", "-n", "30", "--quant", "stored", "--draft", draft];
        let output = stdout(&llamatty(home.path()).args(args).assert().success());
        let mut lines: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        (lines.pop().unwrap(), lines)
    };
    let (summary, expected) = ask("off");
    assert_eq!((&summary["drafted"], expected.len()), (&0.into(), 30));
    for draft in ["auto", "Lookup", "model"] {
        let (summary, tokens) = ask(draft);
        assert!(tokens == expected && summary["accepted"].as_u64() <= summary["drafted"].as_u64(), "{draft}");
    }
}

#[test]
fn a_named_drafter_that_cannot_serve_is_an_error_that_says_why() {
    let home = tempfile::tempdir().unwrap();
    write_reciter(&home.path().join("model"), &["Hello"]);
    TinyModel::random(Shape::tiny(300), 1).write_checkpoint(&home.path().join("other.bin"), 0);
    write_llama2c_vocabulary(&home.path().join("tokenizer.bin"), 300);
    let mut tokenizer: Value =
        serde_json::from_slice(&std::fs::read(home.path().join("model/tokenizer.json")).unwrap()).unwrap();
    tokenizer["model"]["vocab"].as_object_mut().unwrap().values_mut().for_each(|id| {
        *id = id.as_u64().map(|id| if (3..259).contains(&id) { 261 - id } else { id }).into();
    });
    std::fs::write(home.path().join("model/tokenizer.json"), tokenizer.to_string()).unwrap();
    for (draft, cause) in [("other.bin", "of its 300 tokens"), ("missing.bin", "no file or folder")] {
        let run = llamatty(home.path()).args(["ask", "?", "--model", "model", "--draft", draft]).assert().code(1);
        assert!(
            stderr(&run).contains(&format!("cannot draft with {draft}")) && stderr(&run).contains(cause),
            "{}",
            stderr(&run)
        );
    }
}

#[test]
fn the_drafter_is_fetched_only_with_its_model_and_never_holds_up_a_reply() {
    const DRAFTER_LISTING: &str = "SmolLM2-135M-Instruct/revision/main";
    let home = tempfile::tempdir().unwrap();
    write_reciter(&home.path().join("served"), &["Hello"]);
    let server = StandIn::serve(&home.path().join("served"));
    let run = |args: &[&str]| {
        llamatty(home.path()).env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &server.url).args(args).assert().success()
    };
    server.fail(DRAFTER_LISTING, [Fault::Silence]);
    run(&["ask", "?"]).stdout("Hello\n");
    server.state().faults.clear();
    server.state().requests.clear();
    run(&["ask", "?"]).stdout("Hello\n");
    assert!(server.requests("").is_empty());
    assert!(stdout(&run(&["models", "info"])).contains("smollm2-135m; `models pull` fetches it"));

    server.fail(DRAFTER_LISTING, [Fault::Answer(404, String::new())]);
    assert!(stderr(&run(&["models", "pull"])).contains("slower without its draft model"));
    run(&["models", "pull"]);
    assert!(stdout(&run(&["models", "remove", "smollm2-135m", "--dry-run"])).contains("-q4"));
}

#[test]
fn replies_that_share_passes_and_prefixes_are_those_that_they_would_be_alone() {
    let folder = tempfile::tempdir().unwrap();
    write_model(folder.path(), 1, 200);
    let (chat_tokenizer, mut random) = (tiny_chat_tokenizer(None), fastrand::Rng::with_seed(2));
    let prompts: Vec<Vec<TokenId>> = (0..14)
        .map(|_| {
            (3..3 + random.choice([0, 70, 140]).unwrap())
                .chain((0..random.usize(1..9)).map(|_| random.u32(3..9)))
                .collect()
        })
        .collect();
    let request = |index: usize| Request {
        prompt: &prompts[index],
        seed: index as u64,
        max_tokens: 3 + index,
        ..Request::default()
    };

    let mut generator = Source::Folder(folder.path().into())
        .load(&Default::default(), &Cancel::default(), &mut |_| {})
        .map(Generator::new)
        .unwrap();
    generator.draft_by_lookup();
    let (mut scheduler, mut waiting) = (Scheduler::new(&mut generator, &chat_tokenizer, 3), 0..prompts.len());
    let (mut placed, mut said, mut reused) = ([0; 3], vec![Vec::new(); prompts.len()], 0);
    while !(waiting.is_empty() && scheduler.is_empty()) {
        if let Some(index) = (scheduler.has_room() && random.bool()).then(|| waiting.next()).flatten() {
            let (place, cached) = scheduler.admit(request(index)).unwrap();
            (placed[place], reused) = (index, reused + cached);
            if index == 5 {
                scheduler.leave(place);
            }
        }
        let ended = scheduler.step(&Cancel::default(), &mut |_| Sampling::default(), &mut |place, step| {
            if let Step::Token(token) = step {
                said[placed[place]].push(token);
            }
        });
        assert!(ended.iter().all(|(_, outcome)| outcome.is_ok()));
    }
    assert!(reused > 500 && said[5].is_empty(), "{reused}");
    for index in (0..prompts.len()).filter(|&index| index != 5) {
        let settings = ([Sampling::default(); 2], 0);
        assert_eq!(
            said[index],
            reply(&mut generator, &chat_tokenizer, request(index), settings, &mut Pass::default()).0
        );
    }
}
