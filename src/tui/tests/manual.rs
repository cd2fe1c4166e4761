//! The manual's page of keys is the tables that define them.

use std::collections::HashSet;
use std::fmt::Write;

use crate::tui::action::{self, GROUPS};
use crate::tui::widget::editor::EDITS;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/keys.md");
const MARK: &str = "<!-- The rest is generated: UPDATE_KEYS=1 cargo test --lib manual -->\n";

fn tables() -> Result<String, std::fmt::Error> {
    let mut page = String::new();
    for group in GROUPS {
        writeln!(page, "\n## {}\n\n| Key | Command | Action |\n|---|---|---|", group.title)?;
        for action in group.actions {
            let keys: Vec<_> = action.bindings.iter().map(|(key, _)| *key).collect();
            writeln!(page, "| {} | `{}` | {} |", keys.join(", "), action.usage().replace('|', "\\|"), action.help)?;
        }
    }
    writeln!(page, "\n## Editing\n\n| Key | Action |\n|---|---|")?;
    EDITS.iter().try_for_each(|edit| writeln!(page, "| {} | {} |", edit.keys.join(", "), edit.help))?;
    Ok(page)
}

#[test]
fn the_page_of_keys_is_up_to_date() {
    let page = std::fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let expected = format!("{}{MARK}{}", page.split(MARK).next().unwrap(), tables().unwrap());
    if std::env::var_os("UPDATE_KEYS").is_some() {
        std::fs::write(PAGE, &expected).unwrap();
    } else {
        assert!(page == expected, "docs/keys.md is out of date; run UPDATE_KEYS=1 cargo test --lib manual");
    }
}

#[test]
fn no_key_or_command_is_taken_twice() {
    let commands = action::all().map(|action| action.command);
    let keys = action::all().flat_map(|action| action.bindings).map(|(key, _)| *key);
    let edits = EDITS.iter().flat_map(|edit| edit.keys).copied().filter(|&key| key != "Ctrl+D");
    let mut taken = HashSet::new();
    assert_eq!(commands.chain(keys).chain(edits).find(|name| !taken.insert(*name)), None);
}
