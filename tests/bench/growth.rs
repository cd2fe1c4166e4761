//! How the screen's time grows with its input. Each figure is the time for a text over the time for a tenth of it.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::measures::{command, median, milliseconds};
use crate::support::terminal::Terminal;

/// What comes before and after the last word, many times over.
const PASTES: [(&str, &str); 4] = [("a line of words\n", ""), ("x", ""), ("漢e\u{301}", ""), ("\u{200b}", "")];
const REPLIES: [(&str, &str); 12] = [
    ("- an **item** with `code`\n\n", ""),
    ("> ", ""),
    ("1. - ", ""),
    ("*a **b ", "** c*"),
    ("[", "]"),
    ("|a|b|\n|-|-|\n", ""),
    ("```rust\nlet x = 1;\n```\n", ""),
    ("```c\nx\n```\n", ""),
    ("$\\pi r^2$ for $3, ", ""),
    ("$$\\frac{a}{b}$$ ", ""),
    ("\\(", "\\)"),
    ("$\\text{", ""),
];

fn worst(kinds: &[(&str, &str)], bytes: usize, time: impl Fn(&str) -> f64) -> f64 {
    let growth = |(open, close): &(&str, &str)| {
        let time = |bytes: usize| {
            let count = bytes / (open.len() + close.len());
            median((0..3).map(|_| time(&format!("{}{} FINISH", open.repeat(count), close.repeat(count)))))
        };
        let (short, long) = (time(bytes / 10), time(bytes));
        println!("  {:<50}{short:>8.1} ms, then {long:.1} ms", format!("{open:?}"));
        long / short
    };
    kinds.iter().map(growth).fold(0.0, f64::max)
}

/// From the first byte of a paste to the frame that shows its end.
pub fn of_pastes(home: &Path) -> f64 {
    worst(&PASTES, 3_900_000, |text| {
        let mut chat = without_model(home, &["--private"]);
        milliseconds(|| _ = chat.send(&format!("\x1b[200~{text}\x1b[201~")).sees("FINISH"))
    })
}

/// From launch to the frame that shows the end of a stored reply.
pub fn of_markdown(home: &Path) -> f64 {
    worst(&REPLIES, 1_000_000, |text| {
        let messages = json!([{"role": "user", "content": "Go on."}, {"role": "assistant", "content": text}]);
        fs::write(home.join("import.json"), messages.to_string()).unwrap();
        let id = command(home, &["history", "import", "import.json"]);
        milliseconds(|| _ = without_model(home, &["--private", "--resume", id.trim()]).sees("FINISH"))
    })
}

/// The model is not on this machine, so that the screen has the cores to itself.
fn without_model(home: &Path, args: &[&str]) -> Terminal {
    Terminal::chat(home, &[&["absent/model"], args].concat())
}
