//! Fitting a conversation to the context.

use llamatty::chat::context::{FitError, fit};
use llamatty::text::{Message, Role};

use crate::support::vocabularies::{byte_ids, tiny_language};

fn digits(role: Role, count: usize) -> Message {
    Message::new(role, "7".repeat(count))
}

#[test]
fn the_system_prompt_stays_and_whole_turns_leave_in_large_steps() {
    let language = tiny_language(None);
    let mut random = fastrand::Rng::with_seed(1);
    for (context, longest, most_steps) in [(128, 8, 80), (1024, 30, 14)] {
        let mut messages = vec![Message::new(Role::System, "Be brief.")];
        let (mut dropped, mut steps) = (0, 0);
        for _ in 0..80 {
            messages.push(digits(Role::User, random.usize(1..longest)));
            let fitted = fit(&language, &messages, None, context, 0).unwrap();
            let view = [&messages[..1], &messages[1 + fitted.dropped..]].concat();
            assert_eq!(fitted.prompt, language.prompt(&view, None).unwrap());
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
    let language = tiny_language(None);
    let frame = language.prompt(&[digits(Role::User, 0)], None).unwrap().len();
    let with_prompt_of = |tokens: usize| {
        let messages = [digits(Role::User, 5), digits(Role::Assistant, 5), digits(Role::User, tokens - frame)];
        fit(&language, &messages, None, 128, 0)
    };
    let fitted = with_prompt_of(127).unwrap();
    assert_eq!((fitted.prompt.len(), fitted.dropped), (127, 2));
    assert!(matches!(with_prompt_of(128), Err(FitError::TooLarge { tokens: 128, context: 128 })));
    assert!(matches!(with_prompt_of(500), Err(FitError::TooLarge { tokens: 500, context: 128 })));
}

#[test]
fn a_reply_that_has_used_up_its_room_gets_more() {
    let language = tiny_language(None);
    let messages = [digits(Role::User, 60), digits(Role::Assistant, 60), digits(Role::User, 5)];
    let dropped = |opening| fit(&language, &messages, None, 256, opening).unwrap().dropped;
    assert_eq!([0, 63, 64].map(dropped), [0, 0, 2]);
}

#[test]
fn a_model_that_does_not_chat_sees_the_last_message_alone() {
    let messages = [digits(Role::System, 3), digits(Role::User, 99), digits(Role::Assistant, 9), digits(Role::User, 2)];
    let fitted = fit(&tiny_language(Some("none")), &messages, None, 16, 0).unwrap();
    assert_eq!((fitted.prompt, fitted.dropped), (byte_ids("77"), 0));
}

#[test]
fn a_reply_that_fills_the_context_is_not_blamed_on_the_message() {
    let fitted = fit(&tiny_language(None), &[Message::new(Role::User, "Hi")], None, 128, 127);
    assert!(matches!(fitted, Err(FitError::NoRoomToGoOn { context: 128 })));
}
