//! Templates and tokenizers that would hang, exhaust memory or crash.

use std::fs;
use std::path::Path;

use llamatty::text::{Message, Role, Template, Tokenizer};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::outside;
use crate::support::program::{llamatty, stderr};
use crate::support::vocabularies::{byte_ids, write_tokenizer_json};

const TOO_MUCH: &str = "too much time or memory";

fn render(source: &str) -> Result<String, String> {
    let rendered = Template::new("t", source, []).and_then(|it| it.render(&[Message::new(Role::User, "a")], None));
    rendered.map_err(|error| error.to_string())
}

/// Sets `n.x` from `start` by `step` over and over, then prints it.
fn repeated(start: &str, step: &str) -> String {
    format!(
        "{{% set n = namespace(x={start}) %}}{{% for i in range(99999) %}}{{% set n.x = {step} %}}{{% endfor %}}{{{{ n.x }}}}"
    )
}

/// A template is tried on a sample with a system message first. Sparing that halves these tests' time.
fn assert_refused(source: &str, cause: &str) {
    let error = render(&format!("{{% if messages | length == 1 %}}{source}{{% endif %}}")).err();
    assert!(error.as_ref().is_some_and(|error| error.contains(cause)), "{source:.200}: {error:?}");
}

#[test]
fn a_template_cannot_build_a_large_value_in_one_step() {
    for expression in [
        "'x' * 99999999",
        "'x' * 9999999",
        "[1] * 9999999",
        "[[[0] * 1000] * 1000] * 1000",
        "['x' * 999999] * 9999",
        "range(99999) | join('x' * 99999)",
        "('x' * 99999).join(range(99999) | map('string'))",
        "('x' * 99999) | replace('x', 'y' * 99999)",
        "('x' * 99999).replace('x', 'y' * 99999)",
        "'%9999999999s' | format(1)",
        "'{:999999999}'.format(1)",
        "('{0}' * 999).format('x' * 999999)",
        "'a\nb' | indent(9999999999)",
        "[1] | batch(9999999999, 0)",
        "[1] | slice(9999999999)",
        "[1] | tojson(indent=9999999999)",
        "[1] | tojson(9999999999)",
        "strftime_now('%255Y' * 9999999)",
    ] {
        assert_refused(&format!("{{{{ {expression} }}}}"), "too ");
    }
    assert_refused("{{ range(9999999999) }}", "too many");
}

#[test]
fn a_template_cannot_double_or_nest_a_value_for_long() {
    for step in ["n.x ~ n.x", "n.x + n.x", "[n.x, n.x] | join", "n.x | tojson"] {
        assert_refused(&repeated(r"'\\'", step), TOO_MUCH);
    }
    for step in [
        "n.x + n.x",
        "[n.x]",
        "[n.x, n.x]",
        "(n.x, n.x)",
        "{1: n.x}",
        "dict(a=n.x)",
        "n.x | zip(n.x)",
        "n.x | batch(1)",
    ] {
        assert_refused(&repeated("[1]", step), TOO_MUCH);
    }
    assert_refused(&("{% set a = [a, a] %}".repeat(60) + "{{ a == a }}"), TOO_MUCH);
    for step in ["n", "[n]", "namespace(x=n.x)", "loop"] {
        assert_refused(&repeated("1", step), "cannot be kept");
    }
}

#[test]
fn a_template_cannot_recurse_or_run_without_end() {
    assert_refused("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion");
    assert_refused("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recursion");
    assert_refused("{% include 'template' %}", "template");
    assert_refused("{% macro f(n) %}{% if n %}{{ f(n - 1) ~ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}", TOO_MUCH);
    let comparisons =
        "{% set a = [[0] * 50000] %}{% set b = [[0] * 50000] %}{% for i in range(99999) %}{{ a == b }}{% endfor %}";
    assert_refused(comparisons, TOO_MUCH);
}

#[test]
#[ignore = "waits six seconds"]
fn a_template_cannot_hang_in_one_step() {
    let home = tempdir().unwrap();
    write_tokenizer_json(home.path());
    fs::write(home.path().join("chat_template.jinja"), "{{ ('a' * 4000000).strip('b' * 4000000 ~ 'a') }}").unwrap();
    let mut program = llamatty(home.path());
    program.args(["tokenize", "--chat", "--model", "."]).write_stdin(r#"[{"role": "user", "content": "a"}]"#);
    assert!(stderr(&program.assert().code(1)).contains(TOO_MUCH));
}

#[test]
fn a_template_cannot_overflow_the_stack_with_long_chains() {
    let chains = |count: usize| {
        [
            format!("{{{{ {}1 }}}}", "- ".repeat(count)),
            format!("{{{{ {}1 }}}}", "not ".repeat(count)),
            format!("{{{{ {}1 }}}}", "(".repeat(count)),
            format!("{{{{ a{} }}}}", ".a".repeat(count / 2)),
            format!("{{{{ a{} }}}}", "|e".repeat(count / 2)),
            format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(10 * count / 4)),
        ]
    };
    chains(100_000).iter().for_each(|source| assert_refused(source, "20000 Jinja tokens"));
    for source in chains(1_990) {
        assert!(render(&source).err().is_none_or(|error| !error.contains("20000 Jinja tokens")));
    }
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn real_templates_can_afford_long_conversations() {
    let turn = |number: usize| Message::new([Role::User, Role::Assistant][number % 2], "a few words ".repeat(20));
    let conversations = [(0..2001).map(turn).collect(), vec![Message::new(Role::User, "word ".repeat(1 << 20))]];
    let paths = fs::read_dir(outside::path("templates")).unwrap().map(|file| file.unwrap().path());
    for path in paths.filter(|path| path.extension().unwrap() == "jinja") {
        let tokens = [("bos_token", "<s>"), ("eos_token", "</s>")];
        let template = Template::new(&path.to_string_lossy(), &fs::read_to_string(&path).unwrap(), tokens).unwrap();
        for messages in &conversations {
            assert!(template.render(messages, None).unwrap().len() > messages.len() * messages[0].size());
        }
    }
}

fn write_tokenizer(folder: &Path, change: impl FnOnce(&mut Value)) -> Result<Tokenizer, String> {
    write_tokenizer_json(folder);
    let path = folder.join("tokenizer.json");
    let mut file = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    change(&mut file);
    fs::write(&path, file.to_string()).unwrap();
    Tokenizer::from_json(&path, "").map_err(|error| error.to_string())
}

fn replace(pattern: Value, content: &str) -> Value {
    json!({"type": "Replace", "pattern": pattern, "content": content})
}

#[test]
fn a_tokenizer_cannot_multiply_or_pad_a_text() {
    let folder = tempdir().unwrap();
    let doubling = json!({"type": "Sequence", "normalizers": vec![replace(json!({"String": "a"}), "aa"); 60]});
    let error = write_tokenizer(folder.path(), |file| file["normalizer"] = doubling).err().unwrap();
    assert!(error.contains("tokenizer.json") && error.contains("times longer"), "{error}");
    let padding = json!({
        "strategy": {"Fixed": 1_u64 << 40}, "direction": "Right", "pad_to_multiple_of": null,
        "pad_id": 0, "pad_type_id": 0, "pad_token": "<|endoftext|>",
    });
    let padded = write_tokenizer(folder.path(), |file| file["padding"] = padding).unwrap();
    assert_eq!(padded.encode("ab").unwrap(), byte_ids("ab"));
}

/// Each search stays under the library's own limit on backtracking, but there are thousands.
#[test]
fn a_pattern_that_takes_too_long_is_an_error() {
    let home = tempdir().unwrap();
    let slow = replace(json!({"Regex": "(?:a|a(?=a))*(?=c)c|a"}), "b");
    assert_eq!(
        write_tokenizer(home.path(), |file| file["normalizer"] = slow).unwrap().encode("a").unwrap(),
        byte_ids("b")
    );
    let text = ("a".repeat(22) + " ").repeat(1000);
    let failure = llamatty(home.path()).args(["tokenize", "--model", "."]).write_stdin(text).assert().code(1);
    assert!(stderr(&failure).contains("takes too long"), "{}", stderr(&failure));
}

#[test]
fn a_tokenizer_with_any_value_replaced_is_an_error_or_gives_its_own_ids() {
    let folder = tempdir().unwrap();
    let places = [
        "/added_tokens/0/id",
        "/added_tokens/1/content",
        "/added_tokens/2",
        "/model/vocab/a",
        "/model/vocab/he",
        "/model/merges/0",
        "/model/merges",
        "/model/type",
        "/model",
        "/pre_tokenizer/type",
        "/pre_tokenizer",
        "",
    ];
    for place in places {
        for value in [json!(0), json!(4_000_000_000_u32), json!(""), json!("é é"), json!([]), json!(null)] {
            match write_tokenizer(folder.path(), |file| *file.pointer_mut(place).unwrap() = value) {
                Err(error) => assert!(error.contains("tokenizer.json"), "{place}: {error}"),
                Ok(tokenizer) => {
                    let ids = tokenizer.encode("a the é").unwrap_or_default();
                    assert!(
                        tokenizer.size() < 1000 && ids.iter().all(|&id| (id as usize) < tokenizer.size()),
                        "{place}"
                    );
                }
            }
        }
    }
}
