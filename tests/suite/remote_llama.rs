//! The chat and `ask` against the real llama-server that .ci/llama-server starts.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::screen::saved;
use crate::support::program::{llamatty, stderr, stdout};
use crate::support::terminal::{Terminal, chat_command};

const KEY: (&str, &str) = ("LLAMATTY_KEY_LLAMA", "sesame");

fn home() -> TempDir {
    let url = std::env::var("LLAMA_SERVER_URL").expect("run this through .ci/llama-server");
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("config.toml"), format!("[endpoints.llama]\nurl = '{url}'")).unwrap();
    home
}

#[test]
#[ignore = "needs .ci/llama-server"]
fn ask_streams_stops_and_tells_of_faults() {
    let home = home();
    let ask = |key: &str, args: &[&str]| {
        llamatty(home.path()).env(KEY.0, key).args(["ask", "--endpoint", "llama"]).args(args).assert()
    };
    ask(KEY.1, &["hi", "-y", "Be brief", "--top-k", "5"]).success().stdout("Hello there\n");
    ask(KEY.1, &["hi", "--stop", " there"]).success().stdout("Hello\n");
    let prompt_tokens = |args: &[&str]| {
        let output = stdout(&ask(KEY.1, args).success());
        serde_json::from_str::<Value>(output.lines().last().unwrap()).unwrap()["prompt_tokens"].take()
    };
    assert_eq!(prompt_tokens(&["hi", "--json", "--stop", "l"]), prompt_tokens(&["hi", "--json"]));
    let output = stdout(&ask(KEY.1, &["hi", "--json", "-n", "2"]).success());
    let summary: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    assert!(summary["finish"] == "length" && summary["tokens"] == 2 && summary["prompt_tokens"] != 0, "{summary}");

    let denied = stderr(&ask("wrong", &["hi"]).code(1));
    assert!(denied.contains("401") && denied.contains(KEY.0), "{denied}");
    assert!(stderr(&ask(KEY.1, &[&"word ".repeat(500)]).code(1)).contains("too long for the context"));
}

#[test]
#[ignore = "needs .ci/llama-server"]
fn the_chat_gets_a_reply_with_its_logprobs() {
    let home = home();
    let mut command = chat_command(home.path(), &["--endpoint", "llama"]);
    command.env(KEY.0, KEY.1);
    let mut chat = Terminal::spawn(command);
    chat.sees("fixture is ready").send("hi\r").sees("Hello there").sees("F2 system prompt");
    let reply = &saved(&mut chat, &home)[1]["reply"];
    assert!(reply["model"] == "endpoint:llama#fixture" && reply["finish"] == "stop", "{reply}");
    assert!(reply["tokens"][0]["rivals"]["top"].as_array().unwrap().len() >= 10, "{reply}");
}
