//! What is drawn.

use ratatui::style::Color;

use super::*;
use crate::service::Fit;

fn numbered(lines: std::ops::Range<usize>) -> String {
    lines.map(|number| format!("line {number}.\n")).collect()
}

fn mid_reply() -> Chat {
    let mut chat = Chat::new();
    chat.say("/system You are a concise physics tutor.").say("Why is the sky blue?").reply("Rayleigh scattering.");
    chat.press("Ctrl+R").report(Event::Fitted(Fit { prompt_tokens: 610, dropped: 0 }));
    chat.stream(&["Air molecules scatter sunlight, and they scatter the shorter wavelengths", " far more than the"]);
    chat.say("And sunsets?").write("Thanks");
    chat
}

#[test]
fn the_main_screens() {
    for (width, height) in [(80, 24), (120, 40)] {
        let mut first_run = Chat::without_model();
        let mut chat = mid_reply();
        first_run.size = (width, height);
        chat.size = (width, height);
        let screens = [first_run.press("F3").screen(), chat.screen(), chat.press("F1").screen()];
        insta::assert_snapshot!(format!("{width}x{height}"), screens.join("\n"));
    }
}

#[test]
fn the_gauges_show_from_the_first_frame_at_any_width() {
    for width in [50, 80, 99, 100, 200] {
        let mut chat = Chat::without_model();
        chat.size.0 = width;
        chat.press("F3").sees("temp").sees("0.70").sees("top-p").sees("0.90").sees("tok/s").sees("0/–");
    }
    let mut chat = Chat::new();
    chat.size.0 = 120;
    chat.sees("Sampling").say("/panel").misses("Sampling").sees("temperature 0.70").sees("context 0/8192");
}

#[test]
fn thirty_wide_characters_in_21_columns_are_ten_a_row() {
    let mut chat = Chat::new();
    chat.size.0 = 21;
    chat.say("q").stream(&["漢"; 30]).end(Outcome::Replied(Finish::Stop)).sees(&("漢".repeat(10) + "\n").repeat(3));
}

#[test]
fn no_control_character_reaches_a_cell() {
    let mut chat = Chat::new();
    chat.say("/model x").loaded(model("\x1b[31m", false)).press("Enter");
    chat.stream(&["a\x1b", "[2J\rb\x1b]0;title\x07\u{9b}c\td"]).write("\x1b[1m").say("/\x07").sees("a␛[2Jb");
    assert!(!chat.screen().contains(|c: char| c.is_control() && c != '\n'));
}

#[test]
fn a_view_that_is_scrolled_up_stays_until_the_user_returns() {
    let mut chat = Chat::new();
    let text = |chat: &mut Chat| chat.screen().lines().take(18).collect::<String>();
    let before = text(chat.say("q").stream(&[&numbered(0..100)]).press("PageUp").sees("more below"));
    assert_eq!(text(chat.stream(&[&numbered(100..110)])), before);
    chat.press("PageDown").sees("line 99.").misses("line 109.").press("PageDown").sees("line 109.");
    chat.stream(&[&numbered(110..150)]).sees("line 149.").misses("more below");
    chat.press("Ctrl+Home").sees("You\n  q").press("Ctrl+End").sees("line 149.");
}

#[test]
fn a_resize_reflows_and_keeps_the_place() {
    let mut chat = Chat::new();
    chat.say("first").reply(&"word ".repeat(200)).say("second").reply(&numbered(0..50));
    chat.press("Ctrl+Home").sees(&["word"; 15].join(" ")).press("PageDown").sees("line 3.");
    chat.size.0 = 44;
    chat.sees("second").misses("line 49.").press("Ctrl+Home").sees(&(["word"; 8].join(" ") + "\n"));
}

#[test]
fn a_frame_lays_out_only_the_messages_in_sight() {
    let mut chat = Chat::new();
    for turn in 0..1000 {
        chat.say(&format!("question {turn}")).reply("```\ncode\n```").effects.clear();
    }
    chat.sees("question 999").press("Ctrl+Home").sees("question 1\n");
    assert!(chat.state.transcript.messages_laid_out() < 16);
}

#[test]
fn the_plainer_themes_keep_to_their_colours() {
    let mut chat = mid_reply();
    chat.size = (120, 40);
    chat.theme = Theme::colorless();
    assert!(chat.frame().content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    chat.theme = Theme::basic();
    assert!(chat.frame().content.iter().all(|cell| !matches!(cell.fg, Color::Indexed(_) | Color::Rgb(..))));
}
