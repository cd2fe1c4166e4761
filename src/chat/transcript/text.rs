//! The branch in view as plain text. The user's words are verbatim, and a model's control characters are made visible.

use super::sections::{Section, sections};
use super::{facts, speaker, title};
use crate::chat::Conversation;
use crate::text::{Role, printable};

pub fn render(conversation: &Conversation) -> String {
    let underlined = |name: &str, mark: &str| format!("{name}\n{}\n", mark.repeat(name.chars().count()));
    let mut parts = vec![underlined(&printable(&title(conversation)), "=")];
    for Section { message, reply } in sections(conversation) {
        let role = message.role;
        let text = &*message.content();
        let words = if role == Role::Assistant { printable(text) } else { text.into() };
        parts.push(format!("{}{words}\n", underlined(speaker(role), "-")));
        parts.extend(reply.map(|reply| format!("({})\n", printable(&facts(reply)))));
    }
    parts.join("\n")
}

#[cfg(test)]
mod tests {
    use crate::chat::conversation::tests::conversation;

    #[test]
    fn the_users_words_are_verbatim_and_a_models_harmless() {
        assert_eq!(
            super::render(&conversation(&["Hi\n  <b>\t*x*  ", "**a**\x1b[2J"])),
            "Hi\n==\n\nYou\n---\nHi\n  <b>\t*x*  \n\nAssistant\n---------\n**a**␛[2J\n\n(model q8 · seed 7)\n"
        );
    }
}
