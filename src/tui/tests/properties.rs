//! Whatever the user and the service do, in whatever order.

use proptest::prelude::*;

use super::*;
use crate::service::Fit;
use crate::tui::action;

#[derive(Debug, Clone)]
enum Step {
    Press(&'static str),
    Say(&'static str),
    Token(&'static str),
    End(Outcome),
    Loaded(bool),
    Dropped(usize),
    Resize(u16, u16),
}

fn any_step() -> impl Strategy<Value = Step> {
    let bound = action::all().flat_map(|action| action.bindings).map(|(key, _)| *key);
    let keys: Vec<_> = bound.chain(["Up", "Down", "Esc", "Esc", "Ctrl+J"]).collect();
    let lines =
        vec!["hello", "hello", "漢 字\tx\n\ny", "/continue", "/reload", "/model b", "/panel", "/temperature 1e30"];
    let failed = Outcome::Failed("no".into());
    let outcomes = vec![Outcome::Replied(Finish::Length), Outcome::Stopped, Outcome::Refused("big".into()), failed];
    prop_oneof![
        3 => prop::sample::select(keys).prop_map(Step::Press),
        3 => prop::sample::select(lines).prop_map(Step::Say),
        2 => prop::sample::select(vec!["", "word ", "\n", "漢\x1b"]).prop_map(Step::Token),
        2 => prop::sample::select(outcomes).prop_map(Step::End),
        1 => any::<bool>().prop_map(Step::Loaded),
        1 => (0..5usize).prop_map(Step::Dropped),
        1 => (prop_oneof![0..12u16, 0..120u16], 0..26u16).prop_map(|(width, height)| Step::Resize(width, height)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn only_the_last_reply_is_ever_open_and_no_reply_loses_a_word(steps in prop::collection::vec(any_step(), 0..50)) {
        let mut chat = Chat::new();
        chat.size = (30, 12);
        for step in steps {
            let before = chat.state.conversation.clone();
            match step {
                Step::Press(key) => chat.press(key),
                Step::Say(line) => chat.say(line),
                Step::Token(text) => chat.stream(&[text]),
                Step::End(outcome) => chat.end(outcome),
                Step::Loaded(chats) => chat.loaded(model("b", chats)),
                Step::Dropped(dropped) => chat.report(Event::Fitted(Fit { prompt_tokens: 9000, dropped })),
                Step::Resize(width, height) => {
                    chat.size = (width, height);
                    &mut chat
                }
            }
            .frame();

            let State { conversation, turn, queue, loading, model, .. } = &chat.state;
            let tree = conversation.tree();
            let open = tree.iter().filter(|node| node.reply.as_ref().is_some_and(|reply| reply.finish.is_none()));
            let expected = conversation.last().filter(|_| turn.is_some());
            prop_assert_eq!(open.copied().collect::<Vec<_>>(), Vec::from_iter(expected));
            prop_assert!(queue.is_empty() || turn.is_some() || loading.is_some() || model.is_none());
            for old in before.tree().iter().filter(|_| before.id == conversation.id) {
                let has_spoken = old.reply.as_ref().is_some_and(|reply| !reply.tokens.is_empty());
                prop_assert!(!has_spoken || tree.iter().any(|new| new.id == old.id && new.message.content().starts_with(&*old.message.content())));
            }
        }
    }

    #[test]
    fn every_screen_draws_at_any_size(width in prop_oneof![0..12u16, 0..130u16], height in 0..20u16) {
        let mut chat = Chat::new();
        chat.size = (width, height);
        chat.frame();
        chat.say("/system 漢字").say("q").stream(&["a 漢\nb"]).say("queued").say("/oops");
        for keys in ["PageUp", "F1", "Esc F2", "Esc F3"] {
            prop_assert_eq!(chat.press(keys).screen().lines().count(), usize::from(height));
        }
    }
}
