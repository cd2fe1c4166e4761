//! Selecting, copying, editing and finding messages.

use ratatui::style::Modifier;

use super::*;
use crate::service::AssistantPrefix;
use crate::tui::state::{Copied, Focus};

pub(super) const CODE: &str = "Try:\n\n```sh\nls -l\n```\n\nor\n\n```sh\ncd /\npwd\n```\n\nDone.";

pub(super) fn two_turns() -> Chat {
    let mut chat = Chat::new();
    chat.say("first").reply("one").say("second").reply(CODE);
    chat
}

impl Chat {
    pub(super) fn selected(&self) -> Option<(usize, Option<usize>)> {
        self.state.transcript.selection().map(|selection| (selection.depth, selection.code))
    }

    pub(super) fn copied(&self) -> &str {
        let text =
            self.effects.iter().rev().find_map(|e| if let Effect::Copy { text, .. } = e { Some(text) } else { None });
        text.map_or("", |text| text)
    }

    /// The text of the cells that show the current match.
    fn current_match(&mut self) -> String {
        self.theme = Theme::colorless();
        let frame = self.frame();
        frame.content.iter().filter(|cell| cell.modifier.contains(Modifier::REVERSED)).map(|c| c.symbol()).collect()
    }
}

#[test]
fn the_screens_of_selecting_editing_and_finding() {
    for (width, height) in [(80, 24), (120, 40)] {
        let mut chat = two_turns();
        chat.size = (width, height);
        let screens = [
            chat.press("Shift+Tab Down").screen(),
            chat.press("Enter").screen(),
            chat.press("Esc F9").write("o").screen(),
        ];
        insta::assert_snapshot!(format!("{width}x{height}"), screens.join("\n"));
    }
}

#[test]
fn tab_goes_round_and_esc_or_typing_returns_to_the_draft() {
    assert_eq!(Chat::new().press("Tab Tab").state.focus, Focus::Draft);
    let mut chat = two_turns();
    let round = ["Tab", "Tab", "Tab", "Shift+Tab", "Esc"].map(|key| chat.press(key).state.focus);
    assert_eq!(round, [Focus::Panel, Focus::Conversation, Focus::Draft, Focus::Conversation, Focus::Draft]);
    chat.say("/focus conversation")
        .sees("┃ Assistant")
        .sees("Ctrl+T inspect")
        .write("e")
        .write("c")
        .misses("┃ Assistant");
    assert_eq!((chat.draft(), chat.state.focus, chat.selected()), ("ec", Focus::Draft, None));
    assert_eq!(two_turns().press("Shift+Tab Ctrl+N").state.focus, Focus::Draft);
}

#[test]
fn arrows_stop_at_messages_and_their_code() {
    let mut chat = two_turns();
    chat.press("Shift+Tab Home");
    let stops = [(1, None), (2, None), (3, None), (3, Some(0)), (3, Some(1))];
    assert_eq!(stops.map(|_| chat.press("Down").selected().unwrap()), stops);
    assert_eq!(chat.press("Down Up Up Up").selected(), Some((2, None)));
    assert_eq!(chat.press("End Shift+Up Shift+Up Shift+Down").selected(), Some((2, None)));
}

#[test]
fn a_tall_message_is_read_row_by_row() {
    let mut chat = Chat::new();
    let tall: String = (0..40).map(|number| format!("line {number}.\n")).collect();
    chat.say(&tall).reply("a").press("Shift+Tab Home").sees("line 0.");
    let rows = chat.screen().matches("┃ line ").count();
    for next in rows..40 {
        let line = format!("line {next}.");
        assert_eq!(chat.misses(&line).press("Down").sees(&line).selected(), Some((0, None)));
    }
    chat.press("Down").sees("┃ Assistant").press("Home").sees("line 0.").press("Ctrl+End").sees("Assistant");
}

#[test]
fn left_and_right_step_between_versions_of_the_selected_message() {
    let mut chat = two_turns();
    assert_eq!(chat.press("Shift+Tab Home Down Ctrl+R").prompt(), ["first"]);
    assert_eq!(
        chat.reply("uno").say("more").reply("x").press("Ctrl+R").reply("y").said(),
        ["first", "uno", "more", "y"]
    );
    assert_eq!(chat.press("Shift+Tab Home Down Left").sees("‹ 1/2 ›").said(), ["first", "one", "second", CODE]);
    assert_eq!(chat.press("Right").said(), ["first", "uno", "more", "y"]);
    chat.press("Up Left").sees("no other version");
}

#[test]
fn a_typed_command_is_about_the_selection() {
    let mut chat = two_turns();
    assert_eq!(chat.press("Shift+Tab Home").write("/").say("copy").copied(), "first");
    assert_eq!(chat.say("/copy").copied(), CODE);
    assert_eq!(
        chat.press("Shift+Tab Home Down").say("/continue").request().assistant_prefix,
        AssistantPrefix::Text("one".into())
    );
    assert_eq!(chat.reply(" more").said(), ["first", "one more"]);
    assert_eq!(chat.press("Alt+P").said(), ["first", "one", "second", CODE]);
}

#[test]
fn code_is_copied_alone_and_a_reply_without_its_thinking_or_escapes() {
    let mut chat = two_turns();
    assert_eq!(chat.say("/copy 1").copied(), "ls -l");
    assert_eq!(chat.say("/copy code").copied(), "cd /\npwd");
    assert_eq!(chat.press("Shift+Tab Down Ctrl+Y").copied(), "ls -l");
    chat.press("Esc").say("/copy 3").sees("from 1 to 2").press("Ctrl+U");
    assert_eq!(chat.say("q").reply("<think>hm</think>\n\nYes\x1b[201~\n").press("Alt+C").copied(), "Yes␛[201~");
    chat.update(Message::BackgroundTask(TaskResult::Copied("the reply".into(), Copied::Terminal)))
        .sees("Sent the reply")
        .misses("Copied");
    chat.update(Message::BackgroundTask(TaskResult::Copied("the reply".into(), Copied::Clipboard)))
        .sees("Copied the reply.");
}

#[test]
fn editing_a_message_asks_again_and_keeps_the_old_branch_and_the_draft() {
    let mut chat = two_turns();
    chat.write("unsent").press("Shift+Tab Home Enter").sees("Edit your message").say(" again");
    assert_eq!((chat.prompt(), chat.draft()), (vec!["first again"], "unsent"));
    assert_eq!(chat.reply("a").press("Alt+P").said(), ["first", "one", "second", CODE]);
    assert_eq!(chat.press("Alt+E Enter").state.conversation.tree().len(), 6);
    assert_eq!(chat.press("Alt+E").write("!").press("Esc Up").draft(), "second!");
}

#[test]
fn an_edited_reply_can_be_continued() {
    let mut chat = Chat::new();
    chat.say("q").reply("No").say("/edit reply").press("Ctrl+U").say("Yes,");
    assert_eq!((chat.said(), chat.requests().len()), (vec!["q", "Yes,"], 1));
    assert_eq!(chat.press("Shift+Tab Ctrl+F").request().assistant_prefix, AssistantPrefix::Text("Yes,".into()));
    assert_eq!(chat.reply(" sure").say("r").prompt(), ["q", "Yes, sure", "r"]);
    assert!(chat.state.conversation.tree().iter().any(|node| node.message.content() == "No"));
}

#[test]
fn an_edit_that_cannot_be_sent_loses_no_word() {
    let mut chat = two_turns();
    chat.press("Alt+E").say(" try").end(Outcome::Refused("too long".into()));
    assert_eq!((chat.draft(), chat.said()), ("second try", vec!["first", "one", "second", CODE]));
    let mut chat = two_turns();
    assert_eq!(chat.say("/reload").press("Alt+E").say("!").sees("Wait until").press("Up").draft(), "second!");
}

#[test]
fn find_counts_as_it_is_typed_and_goes_round() {
    let mut chat = Chat::new();
    chat.say("A Needle").reply(&"hay\n\n".repeat(40)).say("need").reply("nee**dle** and NEEDLE").write("unsent");
    chat.press("F9").write("need").sees("4 of 4").write("le").sees("3 of 3");
    assert_eq!(chat.current_match(), "NEEDLE");
    assert_eq!(chat.press("Enter Enter").sees("1 of 3").current_match(), "Needle");
    chat.press("Up").sees("3 of 3").press("Down").sees("A Needle").write("x").sees("no match").press("Backspace Down");
    assert_eq!((chat.press("Tab").selected(), chat.draft()), (Some((0, None)), "unsent"));
    assert_eq!(chat.press("F9").write("needle").press("Esc").sees("unsent").current_match(), "");
}

#[test]
fn an_empty_search_box_repeats_the_last_search() {
    let mut chat = Chat::new();
    chat.say("a needle").reply("hay, NEEDLE").press("F9 Enter").misses("search again").write("needle").press("Esc");
    chat.press("F9 Esc F9").sees("Enter search again").press("Enter").sees("2 of 2");
    assert_eq!(chat.press("Enter").sees("1 of 2").current_match(), "needle");
}

#[test]
fn find_marks_a_match_across_rows_and_follows_a_reply() {
    let mut chat = Chat::new();
    chat.size.0 = 44;
    chat.say(&format!("{} blue sky", "x".repeat(33))).say("/find BLUE SKY").sees("blue\n  sky");
    assert_eq!(chat.current_match().replace(' ', ""), "bluesky");
    chat.stream(&["A blue", " sky"]).sees("1 of 2");
}

#[test]
fn paging_through_2000_messages_keeps_the_rows_of_few() {
    let mut chat = Chat::new();
    for turn in 0..1000 {
        chat.say(&format!("question {turn}.")).reply("a").effects.clear();
    }
    chat.say("/find question 7.").sees("1 of 1").sees("  question 8.").press("Esc");
    assert!(chat.state.transcript.messages_laid_out() < 32);
    for _ in 0..60 {
        chat.press("PageDown").frame();
        assert!(chat.state.transcript.messages_laid_out() <= 128);
    }
}

#[test]
fn esc_stops_a_reply_wherever_the_focus_is() {
    let mut chat = Chat::new();
    chat.say("question").press("Tab Esc");
    assert!(chat.state.turn.is_none());
    assert_eq!(chat.press("Esc").state.focus, Focus::Draft);
}
