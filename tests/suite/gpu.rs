//! The real program with a GPU, without one, and while it loses one. `.ci/gpu` runs the tests that need an adapter.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::outside::{SMOLLM2, llamatty_online};
use crate::support::program::{llamatty, process, stderr, stdout};
use crate::support::reciter::{write_chanter, write_reciter};
use crate::support::watched::TIMEOUT;

const BREAK: &str = "LLAMATTY_TEST_BREAK_GPU";
const CUE: &str = "cue";
const MOVED: &str = "so the model now runs on the CPU";

fn home() -> TempDir {
    let home = tempdir().unwrap();
    write_reciter(&home.path().join("tiny"), &["Hello", " there"]);
    home
}

fn on_a_fragile_gpu(home: &Path) -> Command {
    let mut command = process(home);
    command.env("LLAMATTY_DEVICE", "gpu").env(BREAK, CUE);
    command
}

/// Returns once the device is destroyed.
fn break_gpu(home: &Path) {
    let (cue, deadline) = (home.join(CUE), Instant::now() + TIMEOUT);
    fs::write(&cue, "").unwrap();
    while cue.exists() {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn without_an_adapter_gpu_fails_with_the_remedy_and_auto_is_silent() {
    let home = home();
    // Large enough for `auto` to think of a GPU, and quick all the same.
    let shape = r#"{"model_type": "llama", "hidden_size": 512, "intermediate_size": 64, "num_hidden_layers": 1,
        "num_attention_heads": 8, "vocab_size": 50000, "max_position_embeddings": 16, "rms_norm_eps": 1e-5}"#;
    fs::write(home.path().join("shape.json"), shape).unwrap();
    // The program has no OpenGL back end, so this leaves it no adapter on any machine.
    let run = |args: &str| llamatty(home.path()).env("WGPU_BACKEND", "gl").args(args.split(' ')).assert();
    for command in ["ask ? --model tiny", "bench --shape shape.json --prompt 1 --generate 0"] {
        let message = stderr(&run(&format!("{command} --device gpu")).code(1).stdout(""));
        assert!(message.contains("--device cpu") && message.lines().count() == 1, "{message}");
    }
    let auto = run("bench --shape shape.json --prompt 0 --generate 0 --json --device auto").success().stderr("");
    assert_eq!(stdout(&auto).parse::<Value>().unwrap()["device"], "cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn a_tiny_model_takes_the_gpu_only_when_told_to() {
    let home = home();
    for (asked, taken) in [("gpu", "gpu"), ("auto", "cpu"), ("cpu", "cpu")] {
        let args = ["bench", "--model", "tiny", "--prompt", "0", "--generate", "0", "--json", "--device", asked];
        let report = stdout(&llamatty(home.path()).args(args).assert().success().stderr(""));
        assert_eq!(report.parse::<Value>().unwrap()["device"], taken);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn ask_finishes_on_the_cpu_the_reply_that_a_lost_gpu_began() {
    let (home, pieces) = (tempdir().unwrap(), ["one", "two", "three"]);
    write_chanter(&home.path().join("tiny"), &pieces);
    let (reader, writer) = std::io::pipe().unwrap();
    let mut child = on_a_fragile_gpu(home.path())
        .args(["ask", "?", "--model", "tiny", "--json", "--no-stdin", "--draft", "off"])
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let mut said: Vec<_> = lines.by_ref().take(4).collect();
    break_gpu(home.path());
    said.extend(lines.by_ref().take_while(|line| !line.ends_with(MOVED)));
    let on_gpu = said.len();
    said.extend(lines.take(4));
    let _ = (child.kill(), child.wait());
    assert_eq!(said.len(), on_gpu + 4, "{:?}", said.last());
    for (line, piece) in said.iter().zip(pieces.into_iter().cycle()) {
        assert_eq!(line.parse::<Value>().unwrap()["text"], piece);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn bench_fails_with_its_gpu() {
    let home = home();
    let mut bench = on_a_fragile_gpu(home.path());
    bench.args(["bench", "--model", "tiny", "--prompt", "8", "--json"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = bench.spawn().unwrap();
    break_gpu(home.path());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &[][..]));
}

#[cfg(feature = "server")]
#[test]
#[ignore = "needs a GPU"]
fn the_server_goes_on_with_the_cpu_and_logs_it() {
    use crate::support::served::{Served, asking, content};

    let home = home();
    let mut served = Served::start(&mut on_a_fragile_gpu(home.path()), &["--model", "tiny"]);
    let question = asking("?", serde_json::json!({}));
    assert_eq!(content(&served.client.chat(&question)), "Hello there");
    break_gpu(home.path());
    assert_eq!(content(&served.client.chat(&question)), "Hello there");
    served.child.kill().unwrap();
    let log = std::io::read_to_string(&mut served.stderr).unwrap();
    assert!(log.contains("on the GPU: ") && log.matches(MOVED).count() == 1, "{log}");
}

#[cfg(unix)]
#[test]
#[ignore = "needs a GPU"]
fn the_chat_goes_on_with_the_cpu_until_it_is_reloaded() {
    use crate::support::terminal::{CTRL_D, Terminal, chat_command};

    let home = home();
    let mut command = chat_command(home.path(), &["tiny", "--device", "gpu"]);
    command.env(BREAK, CUE);
    let mut chat = Terminal::spawn(command);
    let is_idle = |chat: &Terminal| !chat.text().contains("Esc stop");
    chat.sees("· GPU").send("one\r").sees("Hello there").until("the end", is_idle);
    break_gpu(home.path());
    chat.send("two\r").sees("two\n\nAssistant\nHello there").sees("The GPU failed").until("the end", is_idle);
    assert!(!chat.text().contains("· GPU"), "{}", chat.text());
    assert!(chat.send("/reload\r").sees("· GPU").send(CTRL_D).finish().success());
}

#[test]
#[ignore = "needs a GPU"]
fn smollm2_answers_through_the_gpu() {
    let home = tempdir().unwrap();
    for quant in ["q8", "q4"] {
        let mut ask = llamatty_online(home.path());
        ask.args(["ask", "What is the capital of France?", "--no-stdin", "-t", "0", "-n", "10"]);
        let run = ask.args(["--model", SMOLLM2, "--quant", quant, "--device", "gpu"]).assert().success();
        assert!(stdout(&run).contains("Paris") && !stderr(&run).contains(MOVED), "{run}");
    }
}
