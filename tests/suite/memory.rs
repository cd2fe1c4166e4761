//! The commands and the chat when memory is short.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use tempfile::tempdir;

use crate::support::limits::{MIB, PAGE_BYTES, Ulimit, hungry_shape, leave_room, write_hungry_model};
use crate::support::models::TinyModel;
use crate::support::reciter::write_reciter;
use crate::support::terminal::{CTRL_D, Terminal, chat_command};
use crate::support::vocabularies::write_llama2c_vocabulary;

/// The output, or the error. An error must have status 1, and name memory and nothing else as its cause.
fn run(home: &Path, limit: Ulimit, bytes: u64, args: &[&str]) -> Result<String, String> {
    let output = limit.program(home, bytes).args(args).stdin(Stdio::null()).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr).into_owned();
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let is_clear = error.contains("memory") && !["template", "bug", "stdout"].iter().any(|word| error.contains(word));
    assert!(output.status.code() == Some(1) && is_clear, "{args:?} in {bytes} bytes, {}: {error}", output.status);
    Err(error)
}

#[test]
fn ask_runs_in_little_memory_and_names_memory_when_it_cannot() {
    let program_bytes = fs::metadata(env!("CARGO_BIN_EXE_llamatty")).unwrap().len();
    for (limit, least) in [(Ulimit::Data, 8 * MIB), (Ulimit::AddressSpace, program_bytes + 16 * MIB)] {
        let home = tempdir().unwrap();
        write_reciter(&home.path().join("model"), &["Hi"]);
        let ask = |more| run(home.path(), limit, least + more, &["ask", "--model=model", "--threads=2", "-t0", "?"]);
        let outcomes: Vec<_> = (0..=64).step_by(4).map(|more| ask(more * MIB)).collect();
        assert!(outcomes.iter().flatten().all(|reply| reply == "Hi\n"), "{outcomes:?}");
        assert!(outcomes.last().unwrap().is_ok(), "{outcomes:?}");
    }
}

#[test]
fn no_command_aborts_when_the_kv_cache_cannot_grow() {
    let home = tempdir().unwrap();
    write_hungry_model(&home.path().join("model"));
    TinyModel::random(hungry_shape(300), 0).write_checkpoint(&home.path().join("model.bin"), 0);
    write_llama2c_vocabulary(&home.path().join("tokenizer.bin"), 300);
    fs::write(home.path().join("ids.json"), "[5, 6, 7]").unwrap();
    for command in [
        "ask --model=model --quant=stored Hello",
        "score --model=model --quant=stored --ids=ids.json",
        "bench --model=model --quant=stored --prompt=4 --generate=4",
        "run model.bin",
    ] {
        let args: Vec<_> = command.split(' ').chain(["--threads=1"]).collect();
        let error = run(home.path(), Ulimit::Data, 50 * MIB, &args).unwrap_err();
        assert!(error.contains("tokens of context") && error.contains("ulimit -d"), "{command}: {error}");
    }
}

#[test]
fn an_allocation_that_fails_anywhere_else_is_an_error_too() {
    let home = tempdir().unwrap();
    write_reciter(&home.path().join("model"), &["Hi"]);
    // The text alone is larger than the limit.
    fs::File::create(home.path().join("text")).unwrap().set_len(100 * MIB).unwrap();
    let error = run(home.path(), Ulimit::Data, 64 * MIB, &["score", "--model=model", "text"]).unwrap_err();
    assert_eq!(error, "llamatty: out of memory; raise `ulimit -d`, or choose a smaller model\n");
}

#[test]
fn the_chat_keeps_a_message_for_which_there_is_no_memory_and_can_change_models() {
    let home = tempdir().unwrap();
    write_hungry_model(&home.path().join("model"));
    // Reading ahead meets the limit too, once there is a draft.
    let flags = ["--model=model", "--quant=stored", "--device=cpu", "--threads=1", "-t0", "-n1"];
    let mut shell = chat_command(home.path(), &flags);
    shell.get_argv_mut().splice(..0, ["sh", "-c", r#"ulimit -S -d 66000 && exec "$@""#, "sh"].map(Into::into));
    let mut chat = Terminal::spawn(shell);
    chat.sees("f32").send("dear words\r").sees("out of memory").sees("dear words");

    leave_room(chat.process_id(), 3 * PAGE_BYTES);
    chat.send("\r").sees("/continue");
    assert!(chat.text().contains("dear words"));

    // The cache has taken all that there is, and must make way for another model.
    write_reciter(&home.path().join("other"), &["Ahoy"]);
    leave_room(chat.process_id(), 4 * MIB);
    chat.send("/model other\r").sees("other f32").send("/retry\r").sees("Ahoy");
    assert!(chat.send(CTRL_D).finish().success());
}
