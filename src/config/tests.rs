use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use super::layer::KEYS;
use super::*;
use crate::generate::SamplingOverrides;

const EXAMPLE: &str = include_str!("../../config.example.toml");

fn load(file: &str, variables: &[(&str, &str)], flags: Flags) -> (TempDir, Result<Settings, ConfigError>) {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("config.toml"), file).unwrap();
    let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    let settings = Settings::load_from(flags, Folders::under(home.path()), variable);
    (home, settings)
}

fn from_file(file: &str) -> Settings {
    load(file, &[], Flags::default()).1.unwrap()
}

fn reply(settings: &Settings) -> ReplySettings {
    settings.for_model("smollm2-360m", &ModelDefaults::default())
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let settings = from_file("");
    let sampling = Sampling {
        temperature: 0.7,
        top_p: 0.9,
        top_k: 0,
        min_p: 0.0,
        repeat_penalty: 1.0,
        presence_penalty: 0.0,
        frequency_penalty: 0.0,
    };
    let expected = ReplySettings { sampling, seed: None, max_tokens: 4096, system: None, stop: vec![], think: None };
    assert_eq!(reply(&settings), expected);
    assert_eq!(id_of(settings.model()), "HuggingFaceTB/SmolLM2-360M-Instruct");
}

#[test]
fn a_repositorys_section_is_for_all_its_quantizations_after_their_own() {
    let settings = from_file("[models.'O/R']\nseed = 1\ntop_k = 5\n[models.'hf.co/o/r:q8_0']\nseed = 2");
    for (model, seed, top_k) in [("o/r:Q8_0", Some(2), 5), ("o/r:Q4_K_M", Some(1), 5), ("o/other:Q8_0", None, 0)] {
        let reply = settings.for_model(model, &ModelDefaults::default());
        assert_eq!((reply.seed, reply.sampling.top_k), (seed, top_k));
    }
}

#[test]
fn the_example_shows_the_real_defaults() {
    let lines = EXAMPLE.lines().filter_map(|line| line.strip_prefix('#'));
    let defaults: Vec<_> = lines.filter(|line| line.starts_with(char::is_alphabetic)).collect();
    assert_eq!(defaults.len(), 16);
    let shown = from_file(&defaults.join("\n"));
    let real = from_file("");
    assert_eq!(reply(&shown), reply(&real));
    assert_eq!(shown.reads_ahead(), real.reads_ahead());
    assert_eq!(shown.caches(), Settings { folders: shown.folders.clone(), ..real.clone() }.caches());
    let request = |settings: &Settings| {
        let request = settings.load_request(settings.model());
        LoadRequest { engine: EngineOptions { cache_dir: None, gpu_notes: None, ..request.engine.clone() }, ..request }
    };
    assert_eq!(request(&shown), request(&real));
}

#[test]
fn the_example_shows_every_setting_with_a_valid_value() {
    let lines = EXAMPLE.lines().map(|line| line.trim_start_matches(['#', ' ']));
    let lines: Vec<_> = lines.filter(|line| line.starts_with('[') || line.contains(" = ")).collect();
    for key in KEYS {
        assert!(lines.iter().any(|line| line.starts_with(&format!("{} = ", key.name))), "{}", key.name);
    }
    assert_eq!(from_file(&lines.join("\n")).model(), "smollm2-1.7b");
}

#[test]
fn each_source_beats_those_below_it() {
    let file = "temperature = 4\ntop_p = 0.4\ntop_k = 4\nmin_p = 0.4\n\
                [models.\"HuggingFaceTB/SmolLM2-360M-Instruct\"]\ntemperature = 3\ntop_p = 0.3\ntop_k = 3\ncontext = 64";
    let variables = [("LLAMATTY_TEMPERATURE", "2"), ("LLAMATTY_TOP_P", "0.2"), ("LLAMATTY_TOP_K", "")];
    let mut flags = Flags::default();
    flags.layer.sampling.temperature = Some(1.0);
    let settings = load(file, &variables, flags).1.unwrap();
    let recommended = SamplingOverrides { min_p: Some(0.5), repeat_penalty: Some(5.0), ..Default::default() };
    assert_eq!(
        settings.for_model("smollm2-360m", &recommended.into()).sampling,
        Sampling { temperature: 1.0, top_p: 0.2, top_k: 3, min_p: 0.4, repeat_penalty: 5.0, ..Sampling::default() }
    );
    assert_eq!(settings.load_request("smollm2-360m").engine.context, Some(64));
    assert_eq!(settings.load_request("smollm2-135m").engine.context, None);
}

#[test]
fn a_preset_ranks_just_below_the_source_that_names_it() {
    let layer = Layer { preset: Some("exact".into()), seed: Some(1), ..Default::default() };
    let file = "stop = ['a', 'b']\n[presets.exact]\nseed = 2\nmax_tokens = 2\nstop = []";
    let (_, settings) = load(file, &[("LLAMATTY_MAX_TOKENS", "3")], Flags { layer, ..Default::default() });
    let chosen = reply(&settings.unwrap());
    assert_eq!((chosen.seed, chosen.max_tokens, chosen.stop.len()), (Some(1), 2, 0));
    assert_eq!(reply(&from_file(file)).stop, ["a", "b"]);
}

#[test]
fn a_built_in_preset_serves_unless_the_file_has_one_of_its_name() {
    assert_eq!(reply(&from_file("preset = 'greedy'")).sampling.temperature, 0.0);
    let settings = from_file("preset = 'greedy'\n[presets.greedy]\ntop_k = 1");
    assert_eq!(reply(&settings).sampling, Sampling { top_k: 1, ..Sampling::default() });
    assert_eq!(settings.presets().iter().filter(|preset| preset.name == "greedy").count(), 1);
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_remedy() {
    for (file, expected) in [
        ("\n\ntemprature = 1", "line 3: no setting is named \"temprature\"; did you mean temperature?"),
        ("[models.a]\n\ntop-p = 1", "line 3: no setting is named \"top-p\"; did you mean top_p?"),
        ("\n[modles.a]", "line 2: no setting is named \"modles\"; did you mean models?"),
        ("seed = 1\ntop_p = 1.5", "line 2: top_p is \"1.5\"; expected a number from 0 to 1"),
        ("temperature = nan", "line 1: temperature is \"NaN\"; expected a number, 0 or more"),
        ("quant = 'q3'", "expected one of auto, stored, q8"),
        ("threads = [1]", "threads takes a single value"),
        ("stop = ['']", "expected some text"),
        ("[presets.a]\ncontext = 5", "line 2: context cannot be set in this section"),
        ("\n[models.smollm2-1.7b]", "line 2: a name with a dot needs quotes: [models.\"smollm2-1.7b\"]"),
        ("[models]\nseed = 1", "line 2: models holds sections"),
        ("seed = 1\nsystem = \"open", "line 2: "),
        ("preset = 'b'\n[presets.a]", "choose from a, default, greedy, "),
    ] {
        let error = load(file, &[], Flags::default()).1.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let error = load("", &[("LLAMATTY_THREADS", "0")], Flags::default()).1.unwrap_err();
    assert_eq!(error.to_string(), "LLAMATTY_THREADS is \"0\"; expected a whole number from 1 to 1024");
}

#[test]
fn a_config_file_that_was_named_must_exist() {
    let flags = Flags { config: Some("absent.toml".into()), ..Default::default() };
    assert!(load("", &[], flags).1.unwrap_err().to_string().starts_with("cannot read absent.toml"));
}

#[test]
fn only_the_chat_reopens_the_last_model() {
    let (_home, settings) = load("", &[], Flags::default());
    let settings = settings.unwrap();
    assert_eq!(settings.chat_model(), None);
    settings.remember_chat_model("a/b");
    assert_eq!((settings.chat_model().as_deref(), settings.model()), (Some("a/b"), "smollm2-360m"));
}

#[test]
fn a_tokenizer_is_remembered_for_its_checkpoint_alone() {
    let layer = Layer { model: Some("Cargo.toml".into()), ..Default::default() };
    let (home, first) = load("", &[], Flags { tokenizer: Some("Cargo.lock".into()), layer, ..Flags::default() });
    let first = first.unwrap();
    assert_eq!(first.load_request("rustfmt.toml").tokenizer, None);
    first.remember_tokenizer(&first.load_request("Cargo.toml"));
    let second = Settings::load_from(Flags::default(), Folders::under(home.path()), |_| None).unwrap();
    assert_eq!(second.load_request("./Cargo.toml").tokenizer, Some(std::path::absolute("Cargo.lock").unwrap()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_file_gives_values_in_range_or_one_of_its_own_lines(
        text in r#"((\[(models|presets|é)(\.a){0,2}\]|(top_p|stop|models|é) = (-?[0-2]\.[0-9]|nan|'é'|\[1?\]|\{\}|"))\n){0,5}"#
    ) {
        match ConfigFile::parse("config.toml".as_ref(), &text) {
            Ok(file) => prop_assert!(file.top.sampling.top_p.is_none_or(|p| (0.0..=1.0).contains(&p))),
            Err(ConfigError::File { line, .. }) => prop_assert!(line <= text.lines().count() + 1),
            Err(other) => prop_assert!(false, "{other}"),
        }
    }
}
