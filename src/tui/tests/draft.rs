//! The draft's helpers: completion, the palette, the user's keys and editor, attachments and prompt presets.

use proptest::prelude::*;

use super::*;
use crate::config::KeyLine;
use crate::config::prompts::Prompt;
use crate::text::Attachment;
use crate::tui::action::{self, Choice, keymap};
use crate::tui::state::Listing;

const NOTES: &str = "Attached file: notes.txt\n```\nbuy milk\n```";

impl Chat {
    fn task(&self) -> BackgroundTask {
        let task = |effect: &Effect| if let Effect::BackgroundTask(task) = effect { Some(task.clone()) } else { None };
        self.effects.iter().rev().find_map(task).unwrap()
    }

    fn deliver(&mut self, done: TaskResult) -> &mut Self {
        self.update(Message::BackgroundTask(done))
    }

    fn lists(&mut self, listing: Listing, names: &[&str]) -> &mut Self {
        assert_eq!(self.task(), BackgroundTask::Offer(listing.clone()));
        self.deliver(TaskResult::Offered(listing, names.iter().map(|name| Choice::new(name, "")).collect()))
    }

    fn finds(&mut self, file: Result<(&str, &str), &str>) -> &mut Self {
        let BackgroundTask::Read(job, _) = self.task() else { panic!("no file is being read") };
        let files = file.map(|(name, text)| vec![Attachment::new(name, text)]);
        self.deliver(TaskResult::Read(job, files.map_err(String::from)))
    }

    pub(super) fn attach(&mut self, name: &str, text: &str) -> &mut Self {
        self.say(&format!("/attach {name}")).finds(Ok((name, text)))
    }

    fn counts(&mut self, tokens: usize) -> &mut Self {
        let Some(&Effect::Work(job, Job::Count(_))) =
            self.effects.iter().rfind(|e| matches!(e, Effect::Work(_, Job::Count(_))))
        else {
            panic!("nothing is being counted")
        };
        self.update(Message::Service(Report { job, event: Event::Counted(tokens) }))
    }

    fn has_prompts(&mut self) -> &mut Self {
        let BackgroundTask::Prompts(name) = self.task() else { panic!("no presets are wanted") };
        let prompt =
            |(name, text): (&str, &str)| Prompt { name: name.into(), text: Ok(text.into()), is_own: name == "pirate" };
        self.deliver(TaskResult::Prompts(
            name,
            [("pirate", "Say arr."), ("tutor", "Explain slowly.")].map(prompt).into(),
        ))
    }
}

fn bind(lines: &[(&str, &str)]) -> Result<(), (usize, String)> {
    let line = |(&(key, command), line): (&(&str, &str), usize)| KeyLine {
        key: key.into(),
        command: (!command.is_empty()).then(|| command.into()),
        line,
    };
    keymap::install(&lines.iter().zip(1..).map(line).collect::<Vec<_>>())
}

#[test]
fn the_drafts_screens() {
    for (width, height) in [(80, 24), (120, 40)] {
        let mut chat = Chat::new();
        chat.size = (width, height);
        chat.attach("notes.txt", "buy milk").counts(12).attach("議事録.md", &"line\n".repeat(400));
        let screens = [
            chat.write("/top").screen(),
            chat.press("Ctrl+U Ctrl+P").write("top-").screen(),
            chat.press("Esc F2 Tab").has_prompts().screen(),
        ];
        insta::assert_snapshot!(format!("{width}x{height}"), screens.join("\n"));
    }
}

#[test]
fn tab_completes_a_command_and_then_its_argument() {
    let mut chat = Chat::new();
    chat.write("/retr").sees("Another answer").sees("Ctrl+R").press("Ctrl+U").misses("Another answer");
    assert_eq!(chat.write("/scrl").press("Tab").draft(), "/scroll ");
    assert_eq!(chat.write("d").press("Tab").draft(), "/scroll down");
    assert_eq!(chat.state.focus, crate::tui::state::Focus::Draft);
    assert_ne!(chat.press("Tab").state.focus, crate::tui::state::Focus::Draft);
}

#[test]
fn enter_runs_exactly_the_command_that_is_typed_in_full() {
    for action in action::all() {
        let mut typed = Chat::new();
        let mut direct = Chat::new();
        typed.say(&format!("/{}", action.command));
        direct.update(Message::Run(action.command, None));
        let outcome = |chat: &Chat| (chat.effects.len(), chat.state.dialogs.len(), chat.notice().to_owned());
        assert_eq!(outcome(&typed), outcome(&direct), "/{}", action.command);
    }
}

#[test]
fn enter_runs_no_guess_but_runs_what_the_arrows_chose() {
    let mut chat = Chat::new();
    assert!(!chat.say("/qit").sees("did you mean /quit?").has_quit());
    assert!(!chat.press("Ctrl+U").say("/qui").has_quit());
    assert_eq!(chat.draft(), "/quit");
    assert!(chat.press("Down Enter").has_quit());
}

#[test]
fn esc_closes_the_popup_first_and_recall_does_not_open_it() {
    let mut chat = Chat::new();
    chat.say("q").say("/seed").write("/retr").press("Esc").misses("Another answer");
    assert!(chat.state.turn.is_some());
    assert_eq!(chat.press("Up Up").draft(), "q");
}

#[test]
fn paths_complete_folder_by_folder() {
    let mut chat = Chat::new();
    chat.write("/attach ")
        .lists(Listing::Folder("".into()), &[".git/", "my notes/", "z"])
        .sees("my notes/")
        .misses(".git");
    // The second Tab is ahead of the disk.
    chat.write("my").press("Tab Tab").lists(Listing::Folder("my notes/".into()), &["議事録.md"]);
    assert_eq!(chat.draft(), "/attach my notes/議事録.md");
    assert!(matches!(chat.press("Enter").task(), BackgroundTask::Read(_, path) if path == "my notes/議事録.md"));
}

#[test]
fn a_model_completes_by_name_or_by_path() {
    let mut chat = Chat::new();
    assert_eq!(
        chat.write("/model 135").lists(Listing::Models, &["big", "small-135m"]).press("Tab").draft(),
        "/model small-135m"
    );
    assert_eq!(
        chat.press("Ctrl+W").write("~/").lists(Listing::Folder("~/".into()), &["a.bin"]).press("Tab").draft(),
        "/model ~/a.bin"
    );
}

#[test]
fn the_palette_runs_actions_and_asks_for_arguments_without_losing_the_draft() {
    let mut chat = Chat::new();
    assert_eq!(chat.write("my\nwords").press("Ctrl+P").say("top-k").draft(), "/top-k ");
    assert_eq!(chat.say("many").sees("whole number").draft(), "/top-k many");
    assert_eq!(chat.press("Ctrl+W").say("7").draft(), "my\nwords");
    assert_eq!(chat.state.sampling().top_k, 7);
    assert_eq!(chat.press("Alt+A Esc").draft(), "my\nwords");
    assert!(!chat.press("Ctrl+P").say("zzzz").sees("Nothing matches").has_quit());
    assert!(chat.press("Ctrl+U").say("quit").has_quit());
}

#[test]
fn the_users_keys_act_and_show() {
    let keys = [("f9", "/temperature 0.2"), ("alt-ctrl-y", "system"), ("F2", ""), ("Ctrl+W", ""), ("Esc", "")];
    bind(&[&keys[..], &[("Enter", "/newline"), ("Alt+Enter", "/send")]].concat()).unwrap();
    let mut chat = Chat::without_model();
    assert_eq!(chat.press("F9").state.sampling().temperature, 0.2);
    chat.sees("Ctrl+Alt+Y system prompt").sees(" F5/F6 temperature").press("F2").misses("System prompt");
    chat.press("F1").sees("F9             /temperature        0.2").press("End").misses("Ctrl+W").press("Esc");
    chat.press("Ctrl+P").write("system").sees("Ctrl+Alt+Y").press("Esc");
    assert_eq!(chat.say("a").write("b").press("Ctrl+W Alt+Enter").state.queue[0].text(), "a\nb");
    bind(&[]).unwrap();
}

#[test]
fn a_bad_binding_is_named_with_its_line_and_the_remedy() {
    for (key, command, advice) in [
        ("Crtl+X", "/new", "did you mean Ctrl?"),
        ("PageDwn", "/new", "did you mean PageDown?"),
        ("x", "/new", "types a character"),
        ("Ctrl+", "/new", "no key is named"),
        ("F10", "/retyr", "did you mean /retry?"),
        ("F10", "/new york", "takes nothing"),
        ("f9", "/new", "bound twice"),
        ("Enter", "", "no key is left to send"),
    ] {
        let (line, problem) = bind(&[("F9", "/new"), (key, command)]).unwrap_err();
        assert!(line == 2 && problem.contains(advice), "{key}: {problem}");
    }
}

#[test]
fn the_external_editor_takes_the_text_in_hand() {
    let mut chat = Chat::new();
    assert_eq!(chat.write("one").press("Ctrl+G").effects.pop(), Some(Effect::Edit("one".into())));
    assert_eq!(chat.deliver(TaskResult::Edited("two".into())).draft(), "two");
    assert_eq!(chat.press("F2").write("A").press("Ctrl+G").effects.pop(), Some(Effect::Edit("A".into())));
    chat.deliver(TaskResult::Edited("B".into())).press("Enter");
    assert_eq!((&*chat.state.conversation.system, chat.draft()), ("B", "two"));
    assert_eq!(chat.press("Ctrl+_").draft(), "one");
    assert_eq!(chat.press("Ctrl+U").say("/editor system").effects.pop(), Some(Effect::Edit("B".into())));
}

#[test]
fn an_editor_that_fails_costs_neither_text() {
    let mut chat = Chat::new();
    let failure = TaskResult::NotEdited { problem: "vi failed.".into(), saved: Some("saved".into()) };
    assert_eq!(chat.write("mine").press("Ctrl+G").deliver(failure).sees("vi failed.").draft(), "mine");
    assert_eq!(chat.press("Up").draft(), "saved");
}

#[test]
fn a_file_is_counted_by_each_model_and_sent_after_the_words() {
    let mut chat = Chat::new();
    chat.attach("notes.txt", "buy milk\n").sees("≡ notes.txt  8 B").counts(12).sees("12 tokens");
    chat.say("/model other").loaded(model("other", true)).misses("12 tokens").counts(9000).sees("holds only 8192");
    assert_eq!(chat.say("What?").misses("9000").prompt(), [format!("{NOTES}\n\nWhat?")]);
    assert_eq!(chat.reply("a").attach("notes.txt", "buy milk").press("Enter").prompt().pop(), Some(NOTES));
}

#[test]
fn a_long_file_is_folded_on_the_screen_and_whole_for_the_model() {
    let mut chat = Chat::new();
    chat.attach("log", &"entry\n".repeat(50)).say("q").sees("≡ log · 50 lines · 299 B").misses("entry");
    assert_eq!(chat.prompt()[0].matches("entry").count(), 50);
}

#[test]
fn a_refused_message_gives_back_its_words_and_its_files() {
    let mut chat = Chat::new();
    chat.attach("notes.txt", "buy milk").say("//why").end(Outcome::Refused("too large".into()));
    assert_eq!(chat.sees("≡ notes.txt").draft(), "//why");
    assert_eq!(chat.press("Enter").prompt(), [format!("{NOTES}\n\n/why")]);
}

#[test]
fn a_message_waits_for_its_file_and_stays_if_that_fails() {
    let mut chat = Chat::new();
    assert!(chat.say("/attach notes.txt").say("q").sees("reading…").requests().is_empty());
    assert_eq!(chat.finds(Ok(("notes.txt", "buy milk"))).prompt(), [format!("{NOTES}\n\nq")]);
    chat.reply("a").say("/attach x").say("r").finds(Err("x is missing")).sees("x is missing");
    assert_eq!((chat.draft(), chat.requests().len()), ("r", 1));
    assert_eq!(chat.press("Ctrl+U").say("/attach y").finds(Err("y is missing")).draft(), "/attach y");
}

#[test]
fn files_are_removed_by_name_or_latest_first() {
    let mut chat = Chat::new();
    chat.attach("other", "x").attach("notes.txt", "buy milk").attach("last", "y").say("/attach slow");
    chat.press("Alt+X Alt+X").finds(Ok(("slow", "z"))).write("/detach oth").press("Tab Enter");
    assert_eq!(chat.say("/detach none").sees("none is not attached").press("Ctrl+U Enter").prompt(), [NOTES]);
}

#[test]
fn a_preset_fills_the_editor_or_applies_by_name() {
    let mut chat = Chat::new();
    chat.press("F2").write("Mine.").press("Tab").has_prompts().sees("Say arr.").say("tut").sees("Explain slowly.");
    assert_eq!(chat.press("Ctrl+_ Enter").state.conversation.system, "Mine.");
    assert_eq!(chat.say("/prompt pirate").has_prompts().state.conversation.system, "Say arr.");
    chat.say("/prompt tuter").has_prompts().sees("did you mean tutor?");
}

#[test]
fn the_present_prompt_is_saved_as_a_preset_and_replaces_one_only_after_a_yes() {
    let save = |text: &str, replace| BackgroundTask::SavePrompt { name: "mine".into(), text: text.into(), replace };
    let mut chat = Chat::new();
    chat.say("/save-prompt mine").sees("nothing to save").press("Ctrl+U").say("/system A").say("/save-prompt mine");
    assert_eq!(chat.task(), save("A", false));
    assert_eq!(
        chat.press("F2").write("B").press("Tab").has_prompts().write("mine").press("Ctrl+S").task(),
        save("AB", false)
    );
    assert_eq!(
        chat.deliver(TaskResult::Unconfirmed("Replace?".into(), save("AB", true))).write("y").task(),
        save("AB", true)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn whatever_is_typed_into_a_command_the_draft_that_it_displaced_comes_back(
        steps in prop::collection::vec("Tab|Up|Down|Left|Backspace|Ctrl\\+W|Ctrl\\+_|/|a|漢| |'", 0..12),
        size in (0..60u16, 0..14u16),
    ) {
        let mut chat = Chat::new();
        chat.size = size;
        chat.attach("a", "b").write("precious").press("Alt+A").lists(Listing::Folder("".into()), &["a/", "漢 a"]);
        for step in steps {
            if step.chars().count() == 1 { chat.write(&step) } else { chat.press(&step) }.frame();
            let set_aside = chat.state.set_aside.as_deref();
            if set_aside.is_none() {
                prop_assert!(chat.draft().contains("precious"));
                break;
            }
        }
    }
}

#[test]
fn a_paste_that_would_pass_the_limit_is_refused_whole() {
    let mut chat = Chat::new();
    let half = "a".repeat(2_000_001);
    assert!(chat.write(&half).write(&half).notice().contains("the limit is 4.0 MB"));
    assert!(chat.draft() == half);
    assert!(chat.press("F2").write(&half).write(&half).press("Enter").state.conversation.system == half);
}

#[test]
fn a_search_box_refuses_a_document_and_a_notice_quotes_only_its_ends() {
    let mut chat = Chat::new();
    let document = "漢字".repeat(2000);
    chat.say("q").reply("a");
    for key in ["F3", "F9", "Ctrl+P"] {
        assert!(chat.press(key).write(&document).notice().starts_with("Nothing was added"), "{key}");
        chat.misses("漢").press("Esc");
    }
    assert!(chat.say(&format!("/focus {document}")).notice().len() < 1000 && chat.notice().ends_with("- or +"));
    assert!(chat.draft().ends_with(&document));
}
