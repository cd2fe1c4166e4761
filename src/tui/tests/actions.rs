//! Keys, commands and dialogs.

use super::*;
use crate::chat::transcript::SaveError;

#[test]
fn a_pasted_block_is_text_and_waits_for_enter() {
    let mut chat = Chat::new();
    assert!(chat.write("/new\r\nsee this\r/usr/bin/env\n").requests().is_empty());
    assert_eq!(chat.press("Enter").prompt(), ["/new\nsee this\n/usr/bin/env\n"]);
}

#[test]
fn a_double_slash_sends_one() {
    assert_eq!(Chat::new().say("//new").prompt(), ["/new"]);
    assert_eq!(Chat::new().say("// code\nmore").prompt(), ["// code\nmore"]);
    assert_eq!(Chat::new().say("/send /new").prompt(), ["/new"]);
}

#[test]
fn a_mistaken_command_keeps_the_draft_and_says_why() {
    for (typed, advice) in [
        ("/temprature 1", "did you mean /temperature?"),
        ("/usr/bin/env", "Start with //"),
        ("/top-p 7", "from 0 to 1"),
        ("/temperature NaN", "0 or more"),
        ("/temperature", "temperature is 0.7"),
        ("/seed -1", "whole number"),
        ("/new york", "takes nothing"),
        ("/retry", "no reply"),
        ("/continue", "no reply"),
        ("/save", "nothing to save"),
    ] {
        let mut chat = Chat::new();
        chat.say(typed);
        assert!(chat.notice().contains(advice), "{typed}: {}", chat.notice());
        assert_eq!((chat.draft(), chat.state.sampling(), chat.requests().len()), (typed, Sampling::default(), 0));
    }
}

#[test]
fn every_sampling_command_shapes_the_next_reply() {
    let mut chat = Chat::new();
    for command in ["/temperature 1.5", "/top-p 0.5", "/top-k 40", "/min-p 0.1", "/repeat-penalty 1.2", "/seed 42"] {
        chat.say(command);
    }
    chat.say("/presence-penalty 1.5").say("/frequency-penalty -0.5");
    let sampling = Sampling {
        temperature: 1.5,
        top_p: 0.5,
        top_k: 40,
        min_p: 0.1,
        repeat_penalty: 1.2,
        presence_penalty: 1.5,
        frequency_penalty: -0.5,
    };
    assert_eq!((chat.say("q").request().sampling, chat.request().seed), (sampling, 42));
    assert_ne!(chat.reply("a").say("/seed").say("q").request().seed, 42);
}

#[test]
fn knobs_stop_at_their_ends_and_come_back_exactly() {
    let mut chat = Chat::new();
    assert_eq!(chat.press("F5 F5 F5 F7 F6 F6 F6 F8").state.sampling(), Sampling::default());
    chat.say("/temperature 0.02").say("/top-p 0.97").press("F5 F5 F8 F8").sees("temperature 0.00  top-p 1.00");
}

#[test]
fn ctrl_c_stops_then_clears_then_quits_on_a_second_press() {
    let mut chat = Chat::new();
    assert!(!chat.say("q").write("draft").press("Ctrl+C Ctrl+C Ctrl+C").sees("again to quit").has_quit());
    assert_eq!(chat.draft(), "");
    assert!(!chat.wait(10).misses("again to quit").press("Ctrl+C").has_quit());
    assert!(!chat.press("Left Ctrl+C").has_quit());
    assert_eq!(chat.press("Ctrl+_").draft(), "draft");
    assert!(chat.press("Ctrl+C Ctrl+C Ctrl+C").has_quit());
}

#[test]
fn ctrl_c_just_after_the_last_token_does_not_quit() {
    assert!(!Chat::new().press("Ctrl+C").say("q").reply("a").press("Ctrl+C").has_quit());
}

#[test]
fn ctrl_d_quits_only_on_an_empty_draft() {
    let mut chat = Chat::new();
    assert!(!chat.write("x").press("Ctrl+D Home Ctrl+D F2 Ctrl+D Esc").has_quit());
    assert!(chat.press("Ctrl+D").has_quit());
    assert!(Chat::new().say("/quit").has_quit());
    assert!(Chat::without_model().press("F3 Ctrl+D").has_quit());
}

#[test]
fn up_and_down_recall_messages_and_lose_no_draft() {
    let mut chat = Chat::new();
    chat.say("one").reply("a").say("two").reply("b").write("unsent");
    assert_eq!(chat.press("Up Up").draft(), "one");
    assert_eq!(chat.write("!").press("Down Down Down").draft(), "unsent");
    assert_eq!(chat.press("Up Up Enter").prompt().pop(), Some("one!"));
    assert_eq!(chat.draft(), "unsent");
    // Clearing a recalled message brings back the draft too, and so does a change that was stepped away from.
    assert_eq!(chat.reply("c").press("Up").write("?").press("Up Ctrl+C").draft(), "one!?\n\nunsent");
}

#[test]
fn the_model_sees_only_the_newest_system_prompt() {
    let mut chat = Chat::new();
    chat.say("/system A").say("q").reply("a").press("F2 Ctrl+U").write("B").press("Alt+Enter").say("b").say("r");
    assert_eq!(chat.prompt(), ["B\nb", "q", "a", "r"]);
    assert_eq!(chat.reply("c").press("Ctrl+N").say("s").prompt(), ["B\nb", "s"]);
    assert_eq!(chat.reply("d").press("F2 Ctrl+W Ctrl+W Enter Ctrl+R").prompt(), ["s"]);
}

#[test]
fn each_system_prompt_is_shown_where_it_took_effect() {
    let mut chat = Chat::new();
    chat.size = (80, 40);
    chat.say("/system AAA").say("q1").reply("a1").say("/system BBB").say("q2").reply("a2").say("/system CCC");
    let screen = chat.screen();
    let order = ["System  AAA", "q1", "a1", "System  BBB", "q2", "a2", "System  CCC"];
    assert!(order.map(|text| screen.rfind(text).unwrap()).is_sorted(), "{screen}");
}

#[test]
fn a_path_that_is_no_file_is_not_called_a_command() {
    Chat::new().say("/some/folder").sees("/some/folder is not a file.");
}

#[test]
fn leaving_the_system_editor_changes_nothing_and_loses_nothing() {
    let mut chat = Chat::new();
    chat.say("q").press("F2").write("an essay").press("Esc Up");
    assert_eq!((&*chat.state.conversation.system, chat.draft()), ("", "an essay"));
    assert!(chat.state.turn.is_some());
}

#[test]
fn a_file_is_replaced_only_after_a_yes() {
    let save = |replace| Effect::Save { path: "a.md".into(), replace };
    let exists = || Message::BackgroundTask(TaskResult::Saved(Err(SaveError::Exists("a.md".into()))));
    let mut chat = Chat::new();
    chat.say("q").reply("a").say("/save a.md").sees("Saving…").update(exists()).misses("Saving…");
    chat.press("Enter").sees("Replace it?").write("n");
    assert_eq!(chat.misses("Replace it?").effects.last(), Some(&save(false)));
    assert_eq!(chat.update(exists()).write("y").effects.last(), Some(&save(true)));
    chat.update(Message::BackgroundTask(TaskResult::Saved(Ok("a.md".into())))).sees("Saved a.md").press("Ctrl+S");
    assert_eq!(chat.effects.last(), Some(&Effect::Save { path: "".into(), replace: false }));
}

#[test]
fn the_help_scrolls_to_its_end_while_the_knobs_still_turn() {
    let mut chat = Chat::new();
    chat.press("F1").sees("/retry").press("End F6").sees("Undo").sees("0.75").press("Esc").misses("Undo");
    chat.size.0 = 44;
    chat.press("F1").sees("Another answer, as a new branch").press("Esc");
}

#[test]
fn the_terminal_is_handled_by_effects() {
    let mut chat = Chat::without_model();
    chat.press("Ctrl+Z Ctrl+L").update(Message::Input(Input::Resize));
    assert_eq!(chat.effects, [Effect::Suspend, Effect::Redraw, Effect::Redraw]);
}
