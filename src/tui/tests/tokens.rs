//! The token view.

use ratatui::style::Modifier;

use super::*;
use crate::chat::{Ending, Reply};
use crate::service::AssistantPrefix;

/// Says "The sky is blue.", in doubt about " sky" and " blue", and is still writing.
fn writing() -> Chat {
    let mut chat = Chat::new();
    chat.say("Why?").draw_from("The", 0, &[("The", 0.95), ("A", 0.05)]);
    chat.draw_from(" sky", 1, &[(" sea", 0.8), (" sky", 0.2)]).press("F6");
    chat.draw_from(" is", 0, &[(" is", 0.7), (" looks", 0.3)]).press("F6");
    chat.draw_from(" blue", 2, &[(" clear", 0.6), ("<|im_end|>", 0.32), (" blue", 0.05), ("<0xF0>", 0.03)]);
    chat.draw_from(".", 0, &[(".", 0.5), ("\n", 0.5)]);
    chat
}

fn written() -> Chat {
    let mut chat = writing();
    chat.end(Outcome::Replied(Finish::Stop));
    chat
}

fn reply(chat: &Chat) -> &Reply {
    chat.state.conversation.last().unwrap().reply.as_ref().unwrap()
}

fn cursor(chat: &mut Chat) -> String {
    let frame = chat.frame();
    frame.content.iter().filter(|cell| cell.modifier.contains(Modifier::REVERSED)).map(|cell| cell.symbol()).collect()
}

#[test]
fn the_token_view() {
    let mut chat = written();
    chat.press("Ctrl+T Tab Tab");
    let screens = [(80, 24), (120, 40)].map(|size| {
        chat.size = size;
        chat.screen()
    });
    insta::assert_snapshot!(screens.join("\n"));
}

#[test]
fn the_cursor_steps_by_token_and_to_the_doubtful_ones() {
    let mut chat = written();
    for (keys, expected) in [
        ("Ctrl+T Left", "The"),
        ("Right Right", " is"),
        ("Tab", " blue"),
        ("Tab", " sky"),
        ("Shift+Tab", " blue"),
        ("End Right", "."),
        ("Home", "The"),
    ] {
        assert_eq!(cursor(chat.press(keys)), expected, "{keys}");
    }
    chat.sees("95%").sees("5%").press("Esc").misses("Tokens");
}

#[test]
fn every_level_of_certainty_looks_different_in_every_theme() {
    for theme in [Theme::rich(), Theme::basic(), Theme::colorless()] {
        let mut chat = Chat::new();
        chat.say("q").theme = theme;
        for (text, chance) in [("α", 0.95), ("β", 0.7), ("γ", 0.4), ("δ", 0.2), ("ε", 0.01), (" ", 1.0)] {
            chat.draw_from(text, 0, &[(text, chance)]);
        }
        let frame = chat.press("Ctrl+T End").frame();
        let cells = frame.content.iter().filter(|cell| "αβγδε".contains(cell.symbol()));
        assert_eq!(cells.map(|cell| cell.style()).collect::<std::collections::HashSet<_>>().len(), 5);
    }
}

#[test]
fn an_alternative_begins_a_branch_that_keeps_what_came_before() {
    let mut chat = written();
    let original = reply(&chat).clone();
    chat.say("/inspect").press("Tab Tab Enter Down Up Enter");
    assert_eq!(
        chat.request().assistant_prefix,
        AssistantPrefix::Fork { text: String::new(), kept: vec![0, 1, 0], picked: 0 }
    );
    assert_eq!((chat.prompt(), chat.request().seed), (vec!["Why?"], original.seed));
    assert_eq!(
        (&reply(&chat).tokens[..], &reply(&chat).sampling[..]),
        (&original.tokens[..3], &original.sampling[..2])
    );

    chat.draw_from(" clear", 0, &[(" clear", 0.6)]).reply("!").sees("The sky is clear!").sees("‹ 2/2 ›");
    assert_eq!(reply(&chat).picked, [3]);
    chat.press("Ctrl+T End Left").sees("You picked").press("Esc Alt+P");
    assert_eq!(reply(&chat), &original);
}

#[test]
fn the_end_of_the_turn_can_be_picked() {
    let mut chat = written();
    chat.press("Ctrl+T End Left").write("2").end(Outcome::Replied(Finish::Stop));
    assert_eq!((chat.said(), reply(&chat).finish), (vec!["Why?", "The sky is"], Some(Ending::Stop)));
}

#[test]
fn a_token_drawn_in_the_place_of_a_picked_ending_does_not_count_as_picked() {
    let mut chat = written();
    chat.press("Ctrl+T End Left").write("2").end(Outcome::Replied(Finish::Stop)).say("/continue").reply(" grey");
    assert_eq!((chat.said()[1], reply(&chat).picked.len()), ("The sky is grey", 0));
}

#[test]
fn it_follows_a_running_reply_and_a_pick_stops_that() {
    let mut chat = writing();
    let first = chat.job();
    chat.press("Ctrl+T Right").sees("Token 2 of 5").stream(&[" More"]).sees("Token 2 of 6").sees("blue. More");
    assert_eq!(chat.write("1").said(), ["Why?", "The"]);
    assert!(chat.effects.contains(&Effect::Stop(first)) && chat.job() != first);
}

#[test]
fn a_refused_pick_leaves_the_conversation_as_it_was() {
    let mut chat = written();
    let before = chat.state.conversation.tree().len();
    chat.press("Ctrl+T Right").write("1").end(Outcome::Failed("no".into()));
    assert_eq!((chat.said(), chat.state.conversation.tree().len()), (vec!["Why?", "The sky is blue."], before));
}

#[test]
fn another_model_goes_on_from_the_text_where_there_is_one() {
    let mut chat = written();
    chat.say("/model other").loaded(model("other", true));
    for digit in ["2", "4"] {
        chat.press("Ctrl+T End Left").sees("Written by tiny").write(digit);
        assert!(chat.notice().contains("only owner/tiny can") && chat.requests().len() == 1);
    }
    chat.press("Ctrl+T Right").write("1");
    assert_eq!(chat.request().assistant_prefix, AssistantPrefix::Text("The sea".into()));
    assert!(chat.notice().contains("goes on from the text"));

    chat.draw_from(" is", 0, &[(" is", 0.9)]).draw_from(" wet", 0, &[(" wet", 0.6), (" deep", 0.4)]);
    chat.press("Ctrl+T End").sees("The sea is wet").write("2");
    assert_eq!(
        chat.request().assistant_prefix,
        AssistantPrefix::Fork { text: "The sea".into(), kept: vec![0], picked: 1 }
    );
    assert_eq!(chat.said()[1], "The sea is");
}

#[test]
fn each_part_of_a_character_is_a_stop_of_its_own() {
    let mut chat = Chat::new();
    chat.say("q").draw_from("", 0, &[("<0xC3>", 0.9)]).draw_from("é", 0, &[("<0xA9>", 0.6), ("<0xA8>", 0.4)]);
    chat.draw_from("", 0, &[("<0xF0>", 1.0)]).press("Ctrl+T").sees("<0xC3>").sees("no text of its own");
    assert_eq!(["Home", "Right", "Right"].map(|key| cursor(chat.press(key))), ["é", "é", "◌"]);
    chat.press("Left").write("2");
    assert_eq!(
        chat.request().assistant_prefix,
        AssistantPrefix::Fork { text: String::new(), kept: vec![0], picked: 1 }
    );
}

#[test]
fn a_long_reply_is_walked_by_rows_and_pages() {
    let mut chat = Chat::new();
    chat.say("q");
    for line in 0..1024 {
        chat.stream(&["line", &format!(" {line}"), ".", "\n"]);
    }
    assert_eq!(cursor(chat.press("Ctrl+T Right").sees("of 4096").press("Down Down")), " 2");
    chat.press("PageDown PageDown").misses("line 2.").press("End").sees("line 1023.↵");
    assert_eq!(cursor(chat.press("Left Left Up")), " 1022");
}

#[test]
fn with_nothing_to_show_it_says_so_or_waits() {
    let mut chat = Chat::new();
    assert!(chat.press("Ctrl+T").notice().contains("no reply"));
    chat.say("q")
        .press("Ctrl+T End Down Tab Enter")
        .write("1")
        .sees("Waiting")
        .stream(&["a"])
        .sees("logprobs were not");
    assert_eq!(chat.press("Enter Enter").write("1").requests().len(), 1);
}

#[test]
fn it_draws_at_any_size() {
    let mut chat = written();
    chat.press("Ctrl+T Tab Enter");
    for size in [0, 1, 5, 9, 30, 64].into_iter().flat_map(|width| [0, 2, 5, 9, 24].map(|height| (width, height))) {
        chat.size = size;
        assert_eq!(chat.screen().lines().count(), usize::from(size.1));
    }
}

#[test]
fn picking_a_token_that_a_version_has_already_makes_no_twin() {
    let mut chat = Chat::new();
    let logprobs = [("Yes", 0.6), ("No", 0.4)];
    chat.say("q").draw_from("Yes", 0, &logprobs).end(Outcome::Replied(Finish::Stop));
    assert_eq!(chat.press("Ctrl+T").write("1").sees("the token that was drawn").requests().len(), 1);
    chat.press("Esc Ctrl+T").write("2").draw_from("No", 1, &logprobs).end(Outcome::Replied(Finish::Stop));
    assert_eq!(chat.press("Esc Ctrl+T").write("1").said(), ["q", "Yes"]);
    assert_eq!(chat.requests().len(), 2);
    assert_eq!(chat.press("Esc F6 Ctrl+T").write("1").requests().len(), 3);
}
