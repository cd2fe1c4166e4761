//! Sending, queueing, stopping and steering replies, and changing the model under them.

use super::*;
use crate::chat::Ending;
use crate::service::{AssistantPrefix, Fit};
use crate::task::{Progress, Stage};

fn ending(chat: &Chat) -> Option<Ending> {
    chat.state.conversation.last().unwrap().reply.as_ref().unwrap().finish
}

#[test]
fn a_reply_streams_in_with_its_speed_and_context() {
    let mut chat = Chat::new();
    chat.say("Why?").report(Event::Fitted(Fit { prompt_tokens: 30, dropped: 0 }));
    chat.report(Event::Progress(Progress { stage: Stage::Prefill, done: 8, total: 30 })).sees("reading 8 of 30");
    chat.stream(&["Be", "cause", "."]).sees("Assistant\n  Because.▌").sees("50.0 tok/s").sees("33/8192");
    chat.end(Outcome::Replied(Finish::Stop)).misses("▌").say("And?");
    assert_eq!(chat.prompt(), ["Why?", "Because.", "And?"]);
    assert_eq!(chat.state.deadline(), None);
}

#[test]
fn messages_wait_for_the_model_and_for_each_other() {
    let mut chat = Chat::without_model();
    chat.say("/model tiny").say("one").say("two").sees("queued  two");
    assert!(chat.requests().is_empty());
    chat.loaded(model("tiny", true)).say("three").reply("1").reply("2");
    assert_eq!(chat.prompt(), ["one", "1", "two", "2", "three"]);
}

#[test]
fn stopping_keeps_what_was_said_and_ignores_what_comes_late() {
    for stop in ["Esc", "Ctrl+C"] {
        let mut chat = Chat::new();
        chat.say("q")
            .stream(&["kept"])
            .write("draft")
            .press(stop)
            .stream(&[" late"])
            .end(Outcome::Replied(Finish::Stop));
        assert!(chat.effects.contains(&Effect::Stop(chat.job())));
        assert_eq!((chat.said(), ending(&chat), chat.draft()), (vec!["q", "kept"], Some(Ending::Interrupted), "draft"));
    }
}

#[test]
fn a_knob_reaches_the_running_reply_and_is_recorded_at_its_token() {
    let mut chat = Chat::new();
    chat.say("q").stream(&["a", "b"]).press("F6 F7").stream(&["c"]).sees("temperature 0.75  top-p 0.85");
    let turned = Sampling { temperature: 0.75, top_p: 0.85, ..Sampling::default() };
    assert_eq!(chat.effects.last(), Some(&Effect::SetSampling(chat.job(), turned)));
    let changes = &chat.state.conversation.last().unwrap().reply.as_ref().unwrap().sampling;
    assert_eq!(
        changes.iter().map(|c| (c.token, c.sampling)).collect::<Vec<_>>(),
        [(0, Sampling::default()), (2, turned)]
    );
}

#[test]
fn a_refused_message_comes_back_with_all_that_waited_behind_it() {
    let mut chat = Chat::new();
    chat.say("q").reply("a").say("too long").say("next").write("typing");
    chat.end(Outcome::Refused("needs 200 tokens of 128".into())).wait(60).sees("needs 200 tokens of 128");
    assert_eq!((chat.said(), chat.draft()), (vec!["q", "a"], "too long\n\nnext\n\ntyping"));
    assert_eq!(chat.state.conversation.tree().len(), 2);

    chat.press("Ctrl+C").say("//etc").end(Outcome::Refused("no".into()));
    assert_eq!(chat.draft(), "//etc");
}

#[test]
fn a_crash_of_the_engine_keeps_the_partial_reply_and_the_chat() {
    let mut chat = Chat::new();
    chat.say("q").stream(&["half"]).end(Outcome::Failed("the engine crashed".into())).sees("the engine crashed");
    assert_eq!(ending(&chat), Some(Ending::Failed));
    assert_eq!(chat.say("again").prompt(), ["q", "half", "again"]);
}

#[test]
fn retry_is_a_branch_with_a_seed_of_its_own() {
    let mut chat = Chat::new();
    chat.say("q").stream(&["first"]).press("Ctrl+R").reply("second").sees("‹ 2/2 ›");
    assert_eq!((chat.prompt(), chat.said()), (vec!["q"], vec!["q", "second"]));
    assert_ne!(chat.requests()[0].seed, chat.requests()[1].seed);
    assert_eq!(chat.press("Ctrl+R").end(Outcome::Failed("no".into())).said(), ["q", "second"]);
    assert_eq!(chat.press("Alt+P").sees("‹ 1/2 ›").said(), ["q", "first"]);
}

#[test]
fn continue_hands_the_same_model_its_tokens_and_another_the_text() {
    let mut chat = Chat::new();
    chat.say("q").stream(&["a", "bc"]).end(Outcome::Replied(Finish::Length)).sees("/continue goes on").say("/continue");
    assert_eq!((chat.prompt(), &chat.request().assistant_prefix), (vec!["q"], &AssistantPrefix::Tokens(vec![1, 2])));
    assert_eq!(chat.requests()[0].seed, chat.requests()[1].seed);
    assert_eq!(ending(chat.end(Outcome::Refused("full".into()))), Some(Ending::Length));

    chat.say("/continue").reply("d").say("/model other").loaded(model("other", true)).say("/continue");
    assert_eq!(chat.request().assistant_prefix, AssistantPrefix::Text("abcd".into()));
    assert_eq!(chat.reply("e").said(), ["q", "abcde"]);
    assert_eq!(chat.press("Alt+P").said(), ["q", "abcd"]);
}

#[test]
fn only_a_model_that_continues_text_takes_an_empty_draft() {
    let mut chat = Chat::new();
    assert!(chat.press("Enter").say(" ").requests().is_empty());
    chat.say("/model stories").loaded(model("stories", false)).press("Enter");
    assert_eq!(chat.prompt(), [""]);
}

#[test]
fn turns_that_left_the_context_are_marked() {
    let mut chat = Chat::new();
    chat.say("old").reply("older").say("new").report(Event::Fitted(Fit { prompt_tokens: 9, dropped: 2 }));
    chat.sees("older\n\n  ┄┄").sees("2 messages above are out of the model's context").sees("┄┄\n\n  You\n  new");
}

#[test]
fn a_download_shows_its_time_left_and_can_be_stopped() {
    let downloaded = |done| Event::Progress(Progress { stage: Stage::Downloading, done, total: 700_000_000 });
    let mut chat = Chat::without_model();
    chat.press("F3 Enter")
        .report(downloaded(0))
        .report(downloaded(100_000_000))
        .wait(2)
        .report(downloaded(120_000_000));
    assert_eq!(chat.effects, [Effect::Load(1, "smollm2-360m".into())]);
    chat.sees("120.0 MB of 700.0 MB · 10.0 MB/s · 58 s left").say("hello").press("Esc").misses("Downloading");
    assert_eq!((chat.effects.last(), chat.draft()), (Some(&Effect::Stop(1)), "hello"));
}

#[test]
fn a_failed_load_keeps_the_words_and_the_earlier_model() {
    let mut chat = Chat::new();
    chat.say("/model absent").say("hello").end(Outcome::Failed("you are offline".into())).sees("you are offline");
    assert_eq!(chat.press("Enter").prompt(), ["hello"]);
}

#[test]
fn a_message_with_no_model_opens_the_picker() {
    let mut chat = Chat::without_model();
    assert_eq!(chat.say("hello").sees("Choose a model").press("Esc").draft(), "hello");
    chat.press("Enter").say("'my model.bin'");
    assert_eq!(chat.effects, [Effect::Load(1, "my model.bin".into())]);
    assert_eq!(chat.loaded(model("mine", true)).prompt(), ["hello"]);
}

#[test]
fn a_knob_turned_on_screen_outlasts_a_models_recommendation() {
    let recommended = SamplingOverrides { temperature: Some(0.2), top_p: Some(0.5), ..Default::default() };
    let mut chat = Chat::new();
    chat.press("F6").say("/reload").loaded(ModelInfo { recommended: recommended.into(), ..model("tiny", true) });
    assert!(chat.effects.contains(&Effect::Load(chat.job(), "owner/tiny".into())));
    chat.sees("temperature 0.75  top-p 0.50");
}

#[test]
fn a_refused_branch_leaves_the_view_where_it_was() {
    let mut chat = Chat::new();
    chat.say("q").reply("a").press("Ctrl+R").reply("b").press("Alt+P");
    assert_eq!(chat.press("Ctrl+R").end(Outcome::Refused("too long".into())).said(), ["q", "a"]);
    chat.press("Alt+E").write("!").press("Enter");
    assert_eq!(chat.end(Outcome::Refused("too long".into())).said(), ["q", "a"]);
}

#[test]
fn thinking_is_switched_where_the_model_can() {
    let mut chat = Chat::new();
    assert!(chat.say("/think on").notice().contains("has no switch for thinking"));
    chat.press("Ctrl+C").say("/reload").loaded(ModelInfo { thinks: Some(true), ..model("tiny", true) });
    assert_eq!(chat.say("a").reply("b").request().think, None);
    assert_eq!(chat.say("/think").sees("Thinking is off").say("a").reply("b").request().think, Some(false));
    assert_eq!(chat.say("/think on").say("a").reply("b").request().think, Some(true));
    chat.say("/model other").loaded(model("other", true)).sees("other, which has no switch");
}

#[test]
fn up_takes_back_the_latest_queued_message() {
    let mut chat = Chat::new();
    chat.say("q").say("first").say("//second").press("Up").misses("queued  /second").sees("queued  first");
    assert_eq!(chat.draft(), "//second");
    assert_eq!(chat.reply("a").reply("b").said(), ["q", "a", "first", "b"]);
}

#[test]
fn a_command_that_fails_later_returns_to_an_empty_draft() {
    let failure = || Message::BackgroundTask(TaskResult::Failed("the disk is full".into()));
    let mut chat = Chat::new();
    assert_eq!(chat.say("/model absent").end(Outcome::Failed("no".into())).draft(), "/model absent");
    chat.press("Ctrl+U").say("q").reply("a");
    assert_eq!(chat.say("/save a.md").update(failure()).sees("the disk is full").draft(), "/save a.md");
    assert_eq!(chat.press("Enter").write("mine").update(failure()).draft(), "mine");
    assert_eq!(chat.press("Ctrl+U").say("/save b.md").press("Ctrl+S").update(failure()).draft(), "");
    assert_eq!(chat.say("/model slow").say("/top-k 5").end(Outcome::Failed("no".into())).draft(), "");
}

#[test]
fn a_notice_names_the_files_that_have_just_left_the_context() {
    let mut chat = Chat::new();
    chat.attach("src/a.txt", "text").say("old").reply(&"long\n".repeat(40)).say("new");
    chat.report(Event::Fitted(Fit { prompt_tokens: 9, dropped: 2 })).reply("So").wait(60);
    chat.misses("┄┄\n\n  You\n  old").sees("no longer sees the first 2 messages").sees("src/a.txt");
    assert!(!chat.notice().contains("--context"));
    chat.say("more").report(Event::Fitted(Fit { prompt_tokens: 19, dropped: 2 })).misses("no longer sees");
}

#[test]
fn a_reply_names_its_model_where_the_header_has_another() {
    let mut chat = Chat::new();
    chat.say("q").reply("a").misses("Assistant ·").say("/model other").loaded(model("other", true));
    chat.press("Ctrl+R").reply("b").misses("Assistant ·").press("Alt+P").sees("Assistant · tiny q8");
    chat.say("/model tiny")
        .loaded(ModelInfo { weights: "q4".into(), ..model("tiny", true) })
        .sees("Assistant · tiny q8");
}

#[test]
fn continuing_a_reply_that_is_complete_says_so_and_leaves_no_twin() {
    let mut chat = Chat::new();
    chat.say("q").reply("a").say("/continue").end(Outcome::Replied(Finish::Stop)).sees("nothing to add");
    assert_eq!(ending(&chat), Some(Ending::Stop));
    chat.say("/model other").loaded(model("other", true)).say("/continue").end(Outcome::Replied(Finish::Stop));
    assert_eq!(chat.sees("nothing to add").state.conversation.tree().len(), 2);
}
