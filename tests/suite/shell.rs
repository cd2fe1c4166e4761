//! Completions and manual pages.

use crate::support::program::{llamatty, stdout};

#[cfg(unix)]
#[test]
fn bash_completes_commands_flags_and_their_values() {
    let home = tempfile::tempdir().unwrap();
    let script = stdout(&llamatty(home.path()).args(["completions", "bash"]).assert().success());
    for (typed, expected) in [("hist", "history"), ("ask --no-st", "--no-stdin"), ("bench --quant st", "stored")] {
        let ask = format!(
            r#"COMP_WORDS=(llamatty {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _llamatty llamatty "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let bash = assert_cmd::Command::new("bash").write_stdin(format!("{script}\n{ask}")).assert().success();
        assert_eq!(stdout(&bash).trim(), expected);
    }
}

#[test]
fn every_command_has_a_manual_page() {
    let home = tempfile::tempdir().unwrap();
    let main_page = stdout(&llamatty(home.path()).arg("man").assert().success());
    assert!(main_page.contains(".TH llamatty 1") && main_page.contains(r"llamatty\-ask(1)"), "{main_page}");
    llamatty(home.path()).args(["man", "pages/man1"]).assert().success();
    let page = |name: &str| std::fs::read_to_string(home.path().join("pages/man1").join(name)).unwrap();
    assert!(page("llamatty-ask.1").contains(r"\-\-no\-stdin"));
    assert!(page("llamatty-history-export.1").contains("SYNOPSIS"));
}
