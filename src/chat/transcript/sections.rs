//! What a transcript for people shows, in order: the messages in view, and each system prompt where it took effect.

use std::borrow::Cow;

use crate::chat::{Conversation, Node, Reply};
use crate::text::{Message, Role};

/// Stands where the user took the system prompt away.
pub const NO_PROMPT: &str = "(none from here on)";

pub struct Section<'a> {
    pub message: Cow<'a, Message>,
    pub reply: Option<&'a Reply>,
}

pub fn sections(conversation: &Conversation) -> Vec<Section<'_>> {
    let nodes: Vec<&Node> = conversation.path().collect();
    let mut sections = Vec::new();
    let mut in_force = "";
    // A system prompt goes before the first exchange that used it. The current one goes last if no reply has used it.
    for exchange in nodes.split_inclusive(|node| node.reply.is_some()) {
        let reply = exchange.last().and_then(|node| node.reply.as_ref());
        change_prompt(&mut sections, &mut in_force, reply.map_or(&conversation.system, |reply| &reply.system));
        for &node in exchange {
            sections.push(Section { message: Cow::Borrowed(&node.message), reply: node.reply.as_ref() });
        }
    }
    change_prompt(&mut sections, &mut in_force, &conversation.system);
    sections
}

fn change_prompt<'a>(sections: &mut Vec<Section<'a>>, in_force: &mut &'a str, prompt: &'a str) {
    if std::mem::replace(in_force, prompt) != prompt {
        let text = if prompt.is_empty() { NO_PROMPT } else { prompt };
        sections.push(Section { message: Cow::Owned(Message::new(Role::System, text)), reply: None });
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::chat::Id;
    use crate::chat::transcript::FORMATS;

    /// One exchange under each of the prompts but the last, which is the present one.
    fn conversation(prompts: &[&str]) -> Conversation {
        let (present, earlier) = prompts.split_last().unwrap();
        let mut conversation = Conversation::new(Id(0), Timestamp::UNIX_EPOCH, present.to_string());
        conversation.name = Some("Title".into());
        for (turn, prompt) in (1..).zip(earlier) {
            let question = Message::new(Role::User, format!("question{turn}"));
            conversation.add(usize::MAX, Id(2 * turn), Timestamp::UNIX_EPOCH, question, None);
            let answer = Message::new(Role::Assistant, format!("answer{turn}"));
            let reply = Reply::new("model", "q8", prompt, 7);
            conversation.add(usize::MAX, Id(2 * turn + 1), Timestamp::UNIX_EPOCH, answer, Some(reply));
        }
        conversation
    }

    fn texts(conversation: &Conversation) -> String {
        sections(conversation).iter().map(|section| section.message.content()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_system_prompt_stands_where_it_took_effect() {
        assert_eq!(texts(&conversation(&["A"])), "A");
        assert_eq!(texts(&conversation(&["", "B"])), "question1 answer1 B");
        assert_eq!(texts(&conversation(&["A", "A", "A"])), "A question1 answer1 question2 answer2");
        assert_eq!(
            texts(&conversation(&["A", "", "A"])),
            format!("A question1 answer1 {NO_PROMPT} question2 answer2 A")
        );
        for format in FORMATS.iter().filter(|format| format.extension != "json") {
            let transcript = (format.render)(&conversation(&["Pirate", "Poet", "Judge"]));
            let order = ["Pirate", "question1", "answer1", "Poet", "question2", "answer2", "Judge"];
            assert!(order.map(|text| transcript.find(text).unwrap()).is_sorted(), "{transcript}");
        }
    }
}
