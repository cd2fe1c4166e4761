//! Conversations whose roles a template refuses, drops or moves.

use std::fs;
use std::path::Path;

use llamatty::model::ChatTokenizer;
use llamatty::text::{Message, Role};

use crate::support::outside;
use crate::support::vocabularies::tiny_chat_tokenizer;

const TURNS: &str = "{% for m in messages if m.role != 'system' %}{{ m.role }}:{{ m.content }};{% endfor %}";
const FIRST_SYSTEM: &str = "{% if messages[0].role == 'system' %}system:{{ messages[0].content }};{% endif %}";
const EVERY_MESSAGE: &str = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}";

fn chat_tokenizer_of(template: &str) -> ChatTokenizer {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, template).unwrap();
    tiny_chat_tokenizer(file.path().to_str())
}

/// One message for each letter of `roles`. Its text is that letter and its index, such as `S0`.
fn conversation(roles: &str) -> Vec<Message> {
    let message = |(index, letter)| {
        let role = match letter {
            'S' => Role::System,
            'U' => Role::User,
            _ => Role::Assistant,
        };
        Message::new(role, format!("{letter}{index}"))
    };
    roles.chars().enumerate().map(message).collect()
}

fn prompt(chat_tokenizer: &ChatTokenizer, roles: &str) -> Result<String, String> {
    let ids = chat_tokenizer.prompt(&conversation(roles), None).map_err(|error| error.to_string())?;
    let bytes: Vec<u8> = ids.iter().flat_map(|&id| chat_tokenizer.tokenizer().bytes(id).to_vec()).collect();
    Ok(String::from_utf8(bytes).unwrap())
}

#[test]
fn a_later_system_message_heads_the_next_turn_if_the_template_refuses_drops_or_moves_it() {
    let refuses = "{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('no') }}{% endfor %}";
    let moves = "{% for m in messages if m.role == 'system' %}system:{{ m.content }};{% endfor %}";
    for parts in [[refuses, EVERY_MESSAGE], [FIRST_SYSTEM, TURNS], [moves, TURNS]] {
        let chat_tokenizer = chat_tokenizer_of(&parts.concat());
        assert_eq!(prompt(&chat_tokenizer, "UASU").unwrap(), "user:U0;assistant:A1;user:S2\n\nU3;");
        assert_eq!(prompt(&chat_tokenizer, "SSUAS").unwrap(), "system:S0\n\nS1;user:U2;assistant:A3;user:S4;");
    }
}

#[test]
fn a_template_that_takes_any_order_gets_the_messages_as_they_are() {
    let expected = "system:S0;system:S1;assistant:A2;user:U3;user:U4;system:S5;";
    assert_eq!(prompt(&chat_tokenizer_of(EVERY_MESSAGE), "SSAUUS").unwrap(), expected);
}

#[test]
fn a_template_that_insists_on_turns_gets_them() {
    let insists = "{% for m in messages if m.role != 'system' %}{% if (m.role == 'user') != (loop.index is odd) %}\
                   {{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}";
    let chat_tokenizer = chat_tokenizer_of(&[insists, FIRST_SYSTEM, TURNS].concat());
    assert_eq!(prompt(&chat_tokenizer, "UUAAU").unwrap(), "user:U0\n\nU1;assistant:A2\n\nA3;user:U4;");
    assert_eq!(prompt(&chat_tokenizer, "SAUS").unwrap(), "system:S0;user:;assistant:A1;user:U2\n\nS3;");
    assert!(prompt(&chat_tokenizer_of("{{ raise_exception('never') }}"), "UU").unwrap_err().contains("never"));
}

#[test]
#[ignore = "needs LLAMATTY_TEST_DATA"]
fn every_message_reaches_the_model_in_order_through_real_templates() {
    let is_template = |path: &Path| path.extension().is_some_and(|extension| extension == "jinja");
    let files = ["templates", "new-templates"].into_iter().flat_map(|name| fs::read_dir(outside::path(name)).unwrap());
    let files: Vec<_> = files.map(|entry| entry.unwrap().path()).filter(|path| is_template(path)).collect();
    assert!(!files.is_empty());
    for path in files {
        let chat_tokenizer = tiny_chat_tokenizer(path.to_str());
        for roles in ["U", "SUAU", "UASU", "SUASU", "SSU", "US", "SUS", "USU", "UAS", "USAU", "UU", "SAU", "UAAU"] {
            let text = prompt(&chat_tokenizer, roles).unwrap_or_else(|error| panic!("{roles}: {error}"));
            let place =
                |message: &Message| text.find(&*message.content()).unwrap_or_else(|| panic!("{path:?}: {text}"));
            let places: Vec<_> = conversation(roles).iter().map(place).collect();
            // Mistral's templates put the system prompt in the last turn by design.
            let leading = roles.len() - roles.trim_start_matches('S').len();
            assert!(places[leading..].is_sorted(), "{path:?}: {text}");
        }
    }
}
