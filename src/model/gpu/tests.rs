//! The choice of a device, with scripted GPUs that stand on the CPU.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use tempfile::{TempDir, tempdir};

use super::choice::{Candidate, Choice};
use super::notes::Notes;
use super::watch::{GpuError, STALL_TIMEOUT};
use crate::compute::DeviceFault;
use crate::compute::cpu::Cpu;
use crate::model::load::Load;
use crate::model::runner::Runner;
use crate::model::{Engine, EngineInfo, EngineOptions, LoadError, Memory, PassError, Quant, Row, SequenceId, Spec};
use crate::task::{Cancel, Progress};
use crate::text::TokenId;

const AUTO: Option<Duration> = Some(STALL_TIMEOUT);
const INSISTING: Option<Duration> = None;

/// Tokens on which a scripted GPU fails, each in its way.
const LOSES: TokenId = 1_000_001;
const OVERFLOWS: TokenId = 1_000_002;
const CRASHES: TokenId = 1_000_003;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Script {
    Quick,
    Slow,
    /// Other logits, for the same probabilities.
    Shifted,
    /// Quick, and right but for passes of one row.
    Wrong,
    Small,
    Full,
    Crashing,
    /// It never answers.
    Stuck,
}

struct Scripted {
    script: Script,
    driver: &'static str,
    uploads: Arc<AtomicUsize>,
}

impl Candidate for Scripted {
    fn name(&self) -> String {
        "Model T".into()
    }

    fn identity(&self) -> String {
        self.driver.into()
    }

    fn room(&self, _: &Memory) -> Option<u64> {
        (self.script == Script::Small).then_some(1000)
    }

    fn take(&self, cpu: Runner<Cpu>, _: &Cancel, _: &mut dyn FnMut(f64)) -> Result<Box<dyn Engine>, GpuError> {
        self.uploads.fetch_add(1, Ordering::Relaxed);
        match self.script {
            Script::Full => Err(GpuError::Transient("it is full".into())),
            Script::Crashing => panic!("a broken driver"),
            Script::Stuck => loop {
                std::thread::park();
            },
            script => {
                let info = EngineInfo { device: "gpu", ..cpu.info.clone() };
                Ok(Box::new(Replay { script, cpu, info, first: Vec::new(), logits: Vec::new() }))
            }
        }
    }
}

/// It computes only its first pass, and answers later ones from that.
struct Replay {
    script: Script,
    cpu: Runner<Cpu>,
    info: EngineInfo,
    first: Vec<f32>,
    logits: Vec<f32>,
}

impl Engine for Replay {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        if self.first.is_empty() {
            self.cpu.release(rows[0].sequence);
            self.first = self.cpu.forward(rows, cancel)?.to_vec();
        }
        let width = self.info.vocabulary;
        let wanted = rows.iter().filter(|row| row.needs_logits).count();
        self.logits = self.first[self.first.len() - wanted * width..].to_vec();
        match (self.script, rows[0].token) {
            (_, LOSES) => return Err(DeviceFault("it was lost".into()).into()),
            (_, OVERFLOWS) => self.logits.fill(f32::NAN),
            (_, CRASHES) => panic!("a broken kernel"),
            (Script::Shifted, _) => self.logits.iter_mut().for_each(|logit| *logit += 8.0),
            (Script::Slow, _) => std::thread::sleep(Duration::from_millis(100)),
            (Script::Wrong, _) if rows.len() == 1 => self.logits.reverse(),
            _ => {}
        }
        Ok(&self.logits)
    }

    fn rewind(&mut self, _: SequenceId, position: usize) -> usize {
        position
    }

    fn release(&mut self, _: SequenceId) {}

    fn fingerprint(&self) -> Option<&str> {
        Some("the GPU's")
    }
}

/// What outlasts one run of the program.
struct Machine {
    folder: TempDir,
    driver: &'static str,
    uploads: Arc<AtomicUsize>,
    /// Of the model's files.
    version: Arc<AtomicUsize>,
}

impl Machine {
    fn new() -> Self {
        Self { folder: tempdir().unwrap(), driver: "1.0", uploads: Arc::default(), version: Arc::default() }
    }

    fn notes(&self) -> Notes {
        Notes(Some(self.folder.path().into()))
    }

    fn load(&self) -> Load {
        let config = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/families/llama2/config.json");
        let spec = Spec::read(&config).unwrap();
        let version = self.version.clone();
        let options = EngineOptions { quant: Quant::Stored, threads: Some(1), ..Default::default() };
        Box::new(move |_, _| {
            let mut cpu = spec.random_on_cpu(&options)?;
            cpu.fingerprint = Some(format!("version {version:?}"));
            Ok(cpu)
        })
    }

    fn start_watched(
        &self,
        script: Script,
        stall_timeout: Option<Duration>,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Box<dyn Engine>, LoadError> {
        let gpu = Scripted { script, driver: self.driver, uploads: self.uploads.clone() };
        Choice { load: self.load(), notes: self.notes(), stall_timeout, cancel, progress }.make(gpu)
    }

    fn start(&self, script: Script, stall_timeout: Option<Duration>) -> Result<Box<dyn Engine>, LoadError> {
        self.start_watched(script, stall_timeout, &Cancel::default(), &mut |_| {})
    }

    /// The device that `auto` takes, and whether it has tried the GPU.
    fn auto(&self, script: Script) -> (&'static str, bool) {
        let before = self.uploads.load(Ordering::Relaxed);
        (self.start(script, AUTO).unwrap().info().device, self.uploads.load(Ordering::Relaxed) > before)
    }

    fn each_note(&self, change: impl Fn(&Path)) {
        fs::read_dir(&self.folder).unwrap().for_each(|entry| change(&entry.unwrap().path()));
    }

    fn age_notes(&self, days: u64) {
        let then = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        self.each_note(|path| File::options().write(true).open(path).unwrap().set_modified(then).unwrap());
    }
}

#[test]
fn auto_takes_a_gpu_that_is_right_and_faster_and_does_not_race_it_again() {
    let machine = Machine::new();
    let first = machine.start(Script::Quick, AUTO).unwrap();
    let second = machine.start(Script::Slow, AUTO).unwrap();
    assert!(first.info().is_on_gpu() && second.info().is_on_gpu());
    let [first, second] = [first, second].map(|engine| engine.pace().unwrap().token);
    assert!((first / second - 1.0).abs() < 1e-9);
}

#[test]
fn auto_tries_any_other_once_for_each_driver() {
    for script in [Script::Slow, Script::Wrong, Script::Full, Script::Crashing] {
        let mut machine = Machine::new();
        assert_eq!([machine.auto(script), machine.auto(Script::Quick)], [("cpu", true), ("cpu", false)], "{script:?}");
        machine.driver = "2.0";
        assert_eq!(machine.auto(Script::Quick), ("gpu", true), "{script:?}");
    }
    assert_eq!(Machine::new().auto(Script::Small), ("cpu", false));
}

#[test]
fn insisting_takes_a_slow_gpu_and_names_what_is_wrong_with_others() {
    let machine = Machine::new();
    assert_eq!(machine.auto(Script::Slow), ("cpu", true));
    assert!(machine.start(Script::Slow, INSISTING).unwrap().info().is_on_gpu());
    assert!(Machine::new().start(Script::Shifted, INSISTING).is_ok());
    for (script, reason) in [
        (Script::Wrong, "self-check"),
        (Script::Small, "do not fit"),
        (Script::Full, "it is full"),
        (Script::Crashing, "a broken driver"),
    ] {
        let error = Machine::new().start(script, INSISTING).err().unwrap().to_string();
        assert!(["Model T", reason, "--device cpu"].iter().all(|words| error.contains(words)), "{error}");
    }
}

#[test]
fn a_full_gpu_is_tried_again_the_next_day_and_a_wrong_one_after_a_month() {
    for (script, days) in [(Script::Full, [0, 2]), (Script::Wrong, [2, 31])] {
        let machine = Machine::new();
        machine.auto(script);
        let later = days.map(|days| {
            machine.age_notes(days);
            machine.auto(Script::Quick).0
        });
        assert_eq!(later, ["cpu", "gpu"], "{script:?}");
    }
}

#[test]
fn a_gpu_that_has_won_is_not_held_to_one_full_moment() {
    let machine = Machine::new();
    assert_eq!(
        [Script::Quick, Script::Full, Script::Quick].map(|script| machine.auto(script).0),
        ["gpu", "cpu", "gpu"]
    );
}

#[test]
fn a_damaged_note_costs_only_a_new_race() {
    let zeros = r#"{"measured":{"cpu":{"token":1,"prompt_token":1},"gpu":{"token":0,"prompt_token":0}}}"#;
    let machine = Machine::new();
    machine.auto(Script::Quick);
    for damage in ["", "{\"measured\":", zeros] {
        machine.each_note(|path| fs::write(path, damage).unwrap());
        assert_eq!(machine.auto(Script::Wrong), ("cpu", true), "{damage}");
    }
}

#[test]
fn a_driver_that_ends_the_process_twice_is_left_alone() {
    let machine = Machine::new();
    for _ in 0..2 {
        // Nothing more is written once this has unwound, as in a process that was killed.
        let die = || machine.start_watched(Script::Stuck, AUTO, &Cancel::default(), &mut |_| panic!("killed"));
        assert!(crate::task::catch_panic("the process", die).is_err());
    }
    assert_eq!(machine.start(Script::Quick, AUTO).unwrap().info().device, "cpu");
    assert!(machine.start(Script::Quick, INSISTING).unwrap().info().is_on_gpu());
    assert_eq!(machine.auto(Script::Quick).0, "gpu");
}

#[test]
fn a_stuck_driver_holds_up_neither_a_stop_nor_auto() {
    let machine = Machine::new();
    for stall_timeout in [AUTO, AUTO, INSISTING] {
        let cancel = Cancel::default();
        let stopped = machine.start_watched(Script::Stuck, stall_timeout, &cancel, &mut |_| cancel.cancel());
        assert!(matches!(stopped, Err(LoadError::Cancelled(_))));
    }
    assert_eq!(machine.auto(Script::Quick).0, "gpu");

    let machine = Machine::new();
    assert_eq!(machine.start(Script::Stuck, Some(Duration::from_millis(50))).unwrap().info().device, "cpu");
    assert_eq!(machine.start(Script::Quick, AUTO).unwrap().info().device, "cpu");
}

#[test]
fn auto_does_not_race_beside_another_process() {
    let machine = Machine::new();
    let turn = machine.notes().turn().unwrap();
    assert_eq!(machine.auto(Script::Quick), ("cpu", false));
    drop(turn);
    assert_eq!(machine.auto(Script::Quick), ("gpu", true));
}

#[test]
fn after_any_fault_nothing_of_the_gpu_is_trusted_and_the_cpu_takes_over() {
    let machine = Machine::new();
    let go = Cancel::default();
    for (token, reason) in [(LOSES, "it was lost"), (OVERFLOWS, "not a number"), (CRASHES, "a broken kernel")] {
        let mut engine = machine.start(Script::Quick, INSISTING).unwrap();
        assert!(engine.fingerprint().is_some());
        for token in [token, 0] {
            let failed = engine.forward(&Row::run(0, 0, &[token], 1), &go);
            assert!(matches!(failed, Err(PassError::Device(DeviceFault(fault))) if fault.contains(reason)), "{reason}");
        }
        assert_eq!(engine.fingerprint(), None);
        let cpu = engine.replacement(&go, &mut |_| {}).unwrap();
        assert_eq!((cpu.info().device, cpu.fingerprint()), ("cpu", Some("version 0")));
    }
}

#[test]
fn the_cpu_does_not_go_on_with_other_weights() {
    let machine = Machine::new();
    let mut engine = machine.start(Script::Quick, INSISTING).unwrap();
    machine.version.store(1, Ordering::Relaxed);
    assert!(engine.replacement(&Cancel::default(), &mut |_| {}).err().unwrap().to_string().contains("have changed"));
}
