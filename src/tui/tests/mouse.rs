//! The wheel and clicks, aimed at what the screen shows.

use proptest::prelude::*;
use ratatui::layout::Position;

use super::navigation::{CODE, two_turns};
use super::*;
use crate::tui::input::Gesture;
use crate::tui::state::Focus;
use crate::tui::widget::wrap;

impl Chat {
    /// Aims at the first cell of the last place where `text` shows.
    #[track_caller]
    fn aim(&mut self, gesture: Gesture, text: &str) -> &mut Self {
        let screen = self.screen();
        let before = &screen[..screen.rfind(text).unwrap_or_else(|| panic!("no {text:?} in\n{screen}"))];
        let x = wrap::width(before.rsplit('\n').next().unwrap());
        let y = before.matches('\n').count();
        self.update(Message::Input(Input::Mouse(gesture, Position::new(x as u16, y as u16))))
    }

    #[track_caller]
    fn click(&mut self, text: &str) -> &mut Self {
        self.aim(Gesture::Click, text)
    }
}

#[test]
fn the_wheel_scrolls_the_conversation_or_the_dialog_over_it() {
    let mut chat = Chat::new();
    chat.say(&(0..40).map(|number| format!("line {number}.\n")).collect::<String>()).reply("a").sees("line 39.");
    chat.aim(Gesture::Wheel(-1), "line").aim(Gesture::Wheel(-1), "line").sees("line 36.").misses("line 37.");
    chat.click("more below").sees("line 39.").press("F1").sees("/send");
    chat.aim(Gesture::Wheel(1), "/send").misses("/send").press("Esc").misses("more below");
}

#[test]
fn a_click_selects_and_a_second_copies_code() {
    let mut chat = two_turns();
    chat.size.1 = 40;
    assert_eq!(chat.click("second").selected(), Some((2, None)));
    assert_eq!((chat.click("pwd").selected(), chat.copied()), (Some((3, Some(1))), ""));
    assert_eq!(chat.click("pwd").copied(), "cd /\npwd");
    assert_eq!(chat.click("Done.").click(" copy").copied(), CODE);
    chat.click("first").aim(Gesture::Drag, "second").sees("Hold Shift");
}

#[test]
fn the_arrows_the_draft_and_the_hints_take_clicks() {
    let mut chat = Chat::new();
    chat.say("q").reply("a").press("Ctrl+R").reply("b").press("Ctrl+R").reply("c");
    assert_eq!(chat.click("‹").said(), ["q", "b"]);
    assert_eq!(chat.click("›").said(), ["q", "c"]);
    assert_eq!(chat.write("漢字 two").press("Shift+Tab").click("two").state.focus, Focus::Draft);
    assert_eq!(chat.write("and ").draft(), "漢字 and two");
    chat.click("F6").sees("0.75").click("F5").click("F5").sees("0.65").click("help").sees("/send");
    chat.click("close").misses("/send");
}

#[test]
fn a_list_takes_clicks_and_what_lies_beneath_takes_none() {
    let mut chat = two_turns();
    assert_eq!(chat.press("Ctrl+P").click("would you").selected(), None);
    assert_eq!(chat.click("/retry").sees("▸ /retry").requests().len(), 2);
    assert_eq!(chat.click("/retry").requests().len(), 3);
}

#[test]
fn a_slider_is_clicked_and_dragged_during_a_reply() {
    let mut chat = Chat::new();
    chat.size = (120, 40);
    let screen = chat.say("q").screen();
    let (y, row) = screen.lines().enumerate().find(|(_, row)| row.contains("│ temperature")).unwrap();
    let start = wrap::width(&row[..row.find('━').unwrap()]) as u16;
    let mut temperature = |gesture, x| {
        chat.update(Message::Input(Input::Mouse(gesture, Position::new(x, y as u16))));
        assert_eq!(chat.effects.last(), Some(&Effect::SetSampling(chat.job(), chat.state.sampling())));
        chat.state.sampling().temperature
    };
    // The track is 13 cells, from 0 to 2.
    let moves = [(Gesture::Click, start + 6), (Gesture::Drag, 119), (Gesture::Drag, 0)];
    assert_eq!(moves.map(|(gesture, x)| temperature(gesture, x)), [1.0, 2.0, 0.0]);
    assert_eq!(chat.click("top-k").press("Right").state.sampling().top_k, 1);
}

#[test]
fn tokens_and_the_text_of_a_dialog_take_clicks() {
    let mut chat = Chat::new();
    chat.say("q").stream(&["one", " two", " three"]).press("Ctrl+T").click("three").sees("Token 3 of 3");
    chat.press("Esc F2").write("Be brief").click("brief").say("very ");
    assert_eq!(chat.state.conversation.system, "Be very brief");
}

#[test]
fn a_click_opens_the_thinking() {
    let mut chat = Chat::new();
    chat.say("q")
        .reply("<think>a secret\n\nb\n\nc\n\nd\n\ne</think>Yes")
        .misses("a secret")
        .click("Thought")
        .sees("a secret");
}

#[test]
fn the_mouse_can_be_left_to_the_terminal() {
    let mut chat = Chat::new();
    let is_off = ["/mouse", "/mouse off", "/mouse", "/mouse on"].map(|command| chat.say(command).state.mouse.is_off);
    assert_eq!(is_off, [true, true, false, false]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_gesture_or_key_at_any_size_selects_what_is_not_there(
        steps in prop::collection::vec((0..18usize, 0..50u16, 0..20u16), 0..40),
    ) {
        const KEYS: [&str; 12] =
            ["Shift+Tab", "Up", "Down", "Left", "Home", "End", "PageUp", "F9", "Enter", "Esc", "Ctrl+R", "Ctrl+Y"];
        let mut chat = two_turns();
        chat.size = (50, 20);
        for (step, x, y) in steps {
            let mouse = |gesture| Message::Input(Input::Mouse(gesture, Position::new(x, y)));
            match step {
                12 => chat.size = (x, y),
                13 => _ = chat.write("o"),
                14 => _ = chat.update(mouse(Gesture::Drag)),
                15 => _ = chat.update(mouse(Gesture::Wheel(-1))),
                16.. => _ = chat.update(mouse(Gesture::Click)),
                key => _ = chat.press(KEYS[key]),
            }
            chat.frame();
            prop_assert!(chat.selected().is_none_or(|(depth, _)| depth < chat.said().len()));
            prop_assert!(chat.state.focus != Focus::Conversation || chat.selected().is_some());
            prop_assert_eq!(chat.state.focus == Focus::Find, chat.state.search.is_some());
        }
    }
}
