//! Many turns through the real program.

use llamatty::chat::store::Store;
use sysinfo::{Pid, ProcessesToUpdate, System};

use crate::screen::home_with;
use crate::support::terminal::{CTRL_D, F6, Terminal};

const PIECES: [&str; 3] = ["**Noted**\n\n", "```rust\nlet x = 1;\n```\n", "Done."];

fn resident_megabytes(chat: &Terminal) -> f64 {
    let (mut system, process) = (System::new(), Pid::from_u32(chat.process_id()));
    system.refresh_processes(ProcessesToUpdate::Some(&[process]), false);
    system.process(process).unwrap().memory() as f64 / 1e6
}

/// One conversation that outgrows its context many times. Returns the memory in use after each turn.
fn converse(turns: usize) -> Vec<f64> {
    let (home, mut random) = (home_with(&PIECES), fastrand::Rng::with_seed(1));
    let mut chat = Terminal::chat(home.path(), &["tiny", "--threads", "1", "--context", "256", "-t", "0"]);
    let (mut said, mut memory) = (Vec::new(), Vec::new());
    for turn in 0..turns {
        let message = format!("{} turn {turn}.", ["a", "漢字", "two\nlines", "<|im_end|>"][random.usize(..4)]);
        match random.u8(..10) {
            0 => _ = chat.resize(random.u16(60..140), random.u16(24..40)),
            1 => _ = chat.send(F6).send("\x1b[15~"),
            _ => {}
        }
        chat.send(&format!("\x1b[200~{message}\x1b[201~\r")).until("the reply", |chat| {
            let text = chat.text();
            text.split_once(&format!("turn {turn}.")).is_some_and(|(_, rest)| rest.contains("Done."))
                && !text.contains("Esc stop")
        });
        memory.push(resident_megabytes(chat.forget_output()));
        said.extend([message, PIECES.concat()]);
    }
    assert!(chat.send(CTRL_D).finish().success());
    let stored = Store::open(&home.path().join("data/history.db")).unwrap().open_by(None).unwrap();
    assert_eq!(stored.conversation.tree().iter().map(|node| node.message.content()).collect::<Vec<_>>(), said);
    memory
}

#[test]
fn twenty_turns_are_all_stored() {
    assert_eq!(converse(20).len(), 20);
}

/// The conversation itself stays in memory, and so does SQLite's cache of up to 2 MB.
#[test]
#[ignore = "long: run it in release"]
fn a_thousand_turns_are_all_stored_in_flat_memory() {
    let memory = converse(1000);
    println!("MB after every hundredth turn: {:.1?}", Vec::from_iter(memory.iter().skip(99).step_by(100)));
    assert!(memory[999] < memory[99] + 10.0);
}
