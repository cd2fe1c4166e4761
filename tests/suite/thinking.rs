//! The switch of reasoning models, and thinking that the prompt opens.

use std::fs;

use llamatty::model::{ChatTokenizer, Source};
use llamatty::text::{Message, Role};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::program::{llamatty, stderr, stdout};
use crate::support::reciter::write_reciter;
use crate::support::vocabularies::byte_ids;

const TURNS: &str = "{% for m in messages %}{{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}";
const OPENS: &str = "{{ '<think>\n' }}";

/// A home whose model says `pieces`, and whose prompts end with `ending`.
fn home_with(pieces: &[&str], ending: &str) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    write_reciter(&home.path().join("model"), pieces);
    fs::write(home.path().join("model/chat_template.jinja"), [TURNS, ending].concat()).unwrap();
    fs::write(home.path().join("config.toml"), "model = 'model'").unwrap();
    home
}

fn chat_tokenizer(home: &TempDir) -> ChatTokenizer {
    ChatTokenizer::open(&Source::Folder(home.path().join("model")), None).unwrap()
}

#[test]
fn thinking_that_the_prompt_opens_is_left_out_of_ask_and_kept_whole_in_history() {
    let home = home_with(&["Hmm", "</think>", "Yes"], OPENS);
    let run = |args: &[&str]| stdout(&llamatty(home.path()).args(args).assert().success());
    assert_eq!(run(&["ask", "--save", "?"]), "Yes\n");
    let summary: Value = run(&["ask", "--json", "--resume", "!"]).lines().last().unwrap().parse().unwrap();
    // Three turns of one token and their ends, then seven for the tag: the template has cut the earlier thinking.
    assert_eq!(summary["prompt_tokens"], 3 * 2 + 7);
    let shown = run(&["history", "show", summary["conversation"].as_str().unwrap()]);
    assert_eq!(shown.replace("&lt;", "<").matches("<think>\nHmm</think>Yes").count(), 2, "{shown}");
}

#[test]
fn stop_strings_skip_the_thinking_whoever_opened_it() {
    let pieces = ["<think>", "Next: add.", "</think>\n\nFour.", " Next", ": x"];
    for (pieces, ending) in [(&pieces[..], ""), (&pieces[1..], OPENS)] {
        let home = home_with(pieces, ending);
        let output = llamatty(home.path()).args(["ask", "?", "--stop", "Next:", "--stop", "\n"]).assert().success();
        assert_eq!(stdout(&output), "Four. \n");
    }
}

#[test]
fn a_reply_given_as_text_goes_on_where_it_was() {
    let (open, close) = ([268], [269]);
    let assistant_prefix = |ending, text| {
        let chat_tokenizer = chat_tokenizer(&home_with(&["<think>", "</think>"], ending));
        chat_tokenizer
            .assistant_prefix(&chat_tokenizer.prompt(&[Message::new(Role::User, "?")], None).unwrap(), text)
            .unwrap()
    };
    assert_eq!(assistant_prefix(OPENS, "<think>\nx</think>y"), [&byte_ids("x")[..], &close, &byte_ids("y")].concat());
    assert_eq!(assistant_prefix(OPENS, "y"), [&close[..], &byte_ids("\n\ny")].concat());
    assert_eq!(assistant_prefix(OPENS, ""), [0; 0]);
    assert_eq!(assistant_prefix("<think></think>", "<think>x"), [&open[..], &byte_ids("x")].concat());
}

#[test]
fn the_template_shows_whether_there_is_a_switch_and_how_it_stands() {
    let thinks = |ending| chat_tokenizer(&home_with(&["Yes"], ending)).thinks();
    assert_eq!(thinks("{% if enable_thinking is false %}<think></think>{% endif %}"), Some(true));
    assert_eq!(thinks("<think>{% if not enable_thinking %}</think>{% endif %}"), Some(false));
    assert_eq!(thinks(OPENS), None);
}

#[test]
fn the_flag_reaches_the_template_or_says_that_it_cannot() {
    let ask = |ending, think| {
        let home = home_with(&["Hmm", "</think>", "Yes"], ending);
        let output = llamatty(home.path()).args(["ask", "?", "--think", think]).assert().success();
        (stdout(&output), stderr(&output).contains("no switch"))
    };
    let switched = "{% if enable_thinking %}<think>{% endif %}";
    assert_eq!(ask(switched, "on"), ("Yes\n".into(), false));
    assert_eq!(ask(switched, "off"), ("Hmm</think>Yes\n".into(), false));
    assert_eq!(ask(OPENS, "off"), ("Yes\n".into(), true));
}
