//! Markdown, thinking and themes on the screen.

use std::path::Path;

use super::*;
use crate::tui::state::{BackgroundTask, TaskResult, Themes};
use crate::tui::theme::{Rgb, Scheme, scheme};

const REPLY: &str = "<think>They want it short.</think>## Sorting\n\nUse `sort`, see [the docs](https://doc.rs):\n\
                     ```rust\nnumbers.sort();\n```\n| Method | Stable |\n|---|:-:|\n| sort | yes |\n\n- [x] **Done**";

fn built_in(name: &str) -> Result<Scheme, String> {
    Scheme::load(name, Path::new("nowhere"))
}

fn open_picker(chat: &mut Chat) -> &mut Chat {
    assert_eq!(chat.say("/theme").effects.pop(), Some(Effect::BackgroundTask(BackgroundTask::Theme(None))));
    let all = scheme::names(Path::new("nowhere")).into_iter().map(|name| (name.clone(), built_in(&name)));
    chat.update(Message::BackgroundTask(TaskResult::Themes(Themes::Listed(all.collect()))))
}

#[test]
fn markdown_and_the_theme_picker() {
    for (width, height) in [(80, 24), (120, 40)] {
        let mut chat = Chat::new();
        chat.size = (width, height);
        let screens = [chat.say("How do I sort?").reply(REPLY).screen(), open_picker(&mut chat).screen()];
        insta::assert_snapshot!(format!("{width}x{height}"), screens.join("\n"));
    }
}

#[test]
fn thinking_is_folded_and_one_key_from_open() {
    let mut chat = Chat::new();
    chat.say("q").stream(&["<think>\nLet me see"]).sees("Thinking… · 3 words");
    chat.misses("Let me").press("Ctrl+O").sees("Let me see");
    chat.reply("</think>\n\nYes.")
        .misses("think>")
        .sees("Thought")
        .sees("Let me see")
        .say("/thinking")
        .misses("Let me")
        .sees("Yes.");
}

#[test]
fn only_a_chat_models_replies_are_markdown() {
    let mut chat = Chat::new();
    chat.say("**mine**").reply("**its**").sees("**mine**").misses("**its**");
    chat.say("/model x").loaded(model("stories", false)).say("Once").reply(" **upon**").sees("**upon**");
}

#[test]
fn a_theme_is_tried_on_and_kept_only_by_enter() {
    let mut chat = Chat::new();
    let before = chat.state.theme();
    assert_eq!(open_picker(&mut chat).state.theme(), before);
    let tried = chat.press("Down").state.theme();
    assert_ne!(tried, before);
    assert_eq!(chat.press("Esc").state.theme(), before);
    assert_eq!(
        open_picker(&mut chat).write("emb").press("Enter").effects.pop(),
        Some(Effect::BackgroundTask(BackgroundTask::Theme(Some("ember".into()))))
    );
    chat.update(Message::BackgroundTask(TaskResult::Themes(Themes::Chosen(
        built_in("ember").unwrap(),
        Err("read-only".into()),
    ))));
    assert_eq!(chat.sees("until you quit: read-only").state.theme(), tried);
}

#[test]
fn the_terminals_answer_chooses_dark_or_light() {
    let mut chat = Chat::new();
    let mut on = |color| chat.update(Message::Input(Input::Background(color))).state.theme();
    let dark = on(Rgb([0, 43, 54]));
    let light = on(Rgb([253, 246, 227]));
    assert!(dark.accent != light.accent && dark.surface.bg.is_some() && Theme::rich().surface.bg.is_none());
}
