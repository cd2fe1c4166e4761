//! Fitting a conversation to the context.

use llamatty::model::{ChatTokenizer, ContextSize};
use llamatty::service::context::{self, FitError, Fitted, ReplySize};
use llamatty::text::{Message, Role};

use crate::support::vocabularies::{byte_ids, tiny_chat_tokenizer};

fn digits(role: Role, count: usize) -> Message {
    Message::new(role, "7".repeat(count))
}

fn fit(
    chat_tokenizer: &ChatTokenizer,
    messages: &[Message],
    tokens: usize,
    assistant_prefix: usize,
) -> Result<Fitted, FitError> {
    context::fit(
        chat_tokenizer,
        messages,
        None,
        ContextSize { tokens, limit: 300 },
        ReplySize { assistant_prefix, max_tokens: 4096 },
    )
}

#[test]
fn the_system_prompt_stays_and_whole_turns_leave_in_large_steps() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let mut random = fastrand::Rng::with_seed(1);
    for (context, longest, most_steps) in [(128, 8, 80), (1024, 30, 14)] {
        let mut messages = vec![Message::new(Role::System, "Be brief.")];
        let (mut dropped, mut steps) = (0, 0);
        for _ in 0..80 {
            messages.push(digits(Role::User, random.usize(1..longest)));
            let fitted = fit(&chat_tokenizer, &messages, context, 0).unwrap();
            let view = [&messages[..1], &messages[1 + fitted.dropped..]].concat();
            assert_eq!(fitted.prompt, chat_tokenizer.prompt(&view, None).unwrap());
            assert_eq!(view[1].role, Role::User);
            assert!(fitted.prompt.len() <= context * 3 / 4);
            assert!(fitted.dropped == 0 || fitted.prompt.len() > context / 5, "too much has left");
            assert!(fitted.dropped >= dropped, "a turn that had left came back");
            steps += usize::from(fitted.dropped > dropped);
            dropped = fitted.dropped;
            messages.push(digits(Role::Assistant, random.usize(1..longest)));
        }
        assert!((2..=most_steps).contains(&steps), "{steps} steps");
    }
}

#[test]
fn the_last_message_may_fill_all_but_one_token_and_is_refused_beyond() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let frame = chat_tokenizer.prompt(&[digits(Role::User, 0)], None).unwrap().len();
    let with_prompt_of = |tokens: usize| {
        let messages = [digits(Role::User, 5), digits(Role::Assistant, 5), digits(Role::User, tokens - frame)];
        fit(&chat_tokenizer, &messages, 128, 0)
    };
    let fitted = with_prompt_of(127).unwrap();
    assert_eq!((fitted.prompt.len(), fitted.dropped), (127, 2));
    assert!(matches!(with_prompt_of(128), Err(FitError::TooLarge { tokens: 128, .. })));
    assert!(matches!(with_prompt_of(500), Err(FitError::TooLarge { tokens: 500, .. })));
}

#[test]
fn a_reply_that_has_used_up_its_room_gets_more() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let messages = [digits(Role::User, 60), digits(Role::Assistant, 60), digits(Role::User, 5)];
    let dropped = |assistant_prefix| fit(&chat_tokenizer, &messages, 256, assistant_prefix).unwrap().dropped;
    assert_eq!([0, 63, 64].map(dropped), [0, 0, 2]);
}

#[test]
fn a_model_that_does_not_chat_sees_the_last_message_alone() {
    let messages = [digits(Role::System, 3), digits(Role::User, 99), digits(Role::Assistant, 9), digits(Role::User, 2)];
    let fitted = fit(&tiny_chat_tokenizer(Some("none")), &messages, 16, 0).unwrap();
    assert_eq!((fitted.prompt, fitted.dropped), (byte_ids("77"), 0));
}

#[test]
fn a_reply_that_fills_the_context_is_not_blamed_on_the_message() {
    let fitted = fit(&tiny_chat_tokenizer(None), &[Message::new(Role::User, "Hi")], 128, 127);
    assert!(matches!(fitted, Err(FitError::NoRoomToGoOn { .. })));
}

#[test]
fn a_reply_is_left_no_more_room_than_it_may_use() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let messages = [digits(Role::User, 160), digits(Role::Assistant, 5), digits(Role::User, 5)];
    let prompt = chat_tokenizer.prompt(&messages, None).unwrap().len();
    let size = ContextSize { tokens: prompt + 30, limit: 8192 };
    let dropped = |max_tokens| {
        context::fit(&chat_tokenizer, &messages, None, size, ReplySize { assistant_prefix: 0, max_tokens })
            .unwrap()
            .dropped
    };
    assert_eq!([30, 31].map(dropped), [0, 2]);
}

#[test]
fn raising_the_context_is_advised_only_where_the_model_allows_enough() {
    let advice = |tokens, digits_sent| {
        fit(&tiny_chat_tokenizer(None), &[digits(Role::User, digits_sent)], tokens, 0).unwrap_err().to_string()
    };
    assert!(advice(128, 150).ends_with("raise --context (up to 300)"));
    for advice in [advice(128, 400), advice(300, 400)] {
        assert!(advice.contains("limit") && advice.contains("300") && !advice.contains("--context"), "{advice}");
    }
}

#[test]
fn a_reply_with_no_answer_is_no_turn() {
    let chat_tokenizer = tiny_chat_tokenizer(None);
    let expected = chat_tokenizer.prompt(&[Message::new(Role::User, "7\n\n77")], None).unwrap();
    for reply in ["", " \n", "<think>Hm", "<think>Hm.</think>\n"] {
        let messages = [digits(Role::User, 1), Message::parse(Role::Assistant, reply), digits(Role::User, 2)];
        assert_eq!(fit(&chat_tokenizer, &messages, 128, 0).unwrap().prompt, expected, "{reply:?}");
    }
}
