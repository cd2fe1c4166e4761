//! The model picker.

use super::*;
use crate::compute::DeviceFault;
use crate::generate::Move;
use crate::hub::Owner;
use crate::task::{Progress, Stage};
use crate::tui::state::Plan;

fn opened(chat: &Chat) -> &str {
    &chat.state.loading.as_ref().unwrap().model
}

fn plan(model: &str) -> Plan {
    Plan { model: model.into(), files: vec![("cache/weights".into(), 2_000_000), ("cache/words".into(), 1_000_000)] }
}

#[test]
fn the_dialogs_of_models() {
    let screens = [(80, 24), (120, 40)].map(|size| {
        let mut chat = Chat::new();
        chat.size = size;
        let picker = chat.press("F3").write("m2-1").screen();
        picker + &chat.press("Esc").update(Message::BackgroundTask(TaskResult::Planned(plan("owner/small")))).screen()
    });
    insta::assert_snapshot!(screens.join("\n"));
}

#[test]
fn typing_filters_the_models_or_names_another() {
    let mut chat = Chat::without_model();
    chat.press("F3").write("135").sees("135M").misses("360M").sees("Open 135");
    assert_eq!(opened(chat.press("Enter")), "smollm2-135m");
    for (typed, name) in [("'/my models/a.bin' ", "/my models/a.bin"), ("h/s", "h/s"), ("folder", "folder")] {
        assert_eq!(opened(chat.press("F3").say(typed)), name);
    }
}

/// A model of Ollama's, then the catalog, with its last entry marked.
fn with_ollamas() -> Message {
    let id = "ollama:phi4:latest".to_owned();
    let held =
        Listed { name: id.clone(), id, path: Some("blob".into()), keeper: Some(Owner::Ollama), ..Listed::default() };
    let mut models: Vec<_> = catalog::entries().iter().map(Listed::from).chain([held]).collect();
    models[catalog::entries().len() - 1].best = true;
    Message::BackgroundTask(TaskResult::Listed(models))
}

#[test]
fn models_on_disk_come_first_and_enter_still_takes_the_quick_start() {
    let mut chat = Chat::without_model();
    let screen = chat.press("F3").update(with_ollamas()).screen();
    let places =
        ["in Ollama", "▸ SmolLM2-360M", "Best for this machine", "135M"].map(|text| screen.find(text).unwrap());
    assert!(places.is_sorted());
    assert_eq!(opened(chat.press("Enter")), "smollm2-360m");
    assert_eq!(
        opened(chat.press("F3").update(with_ollamas()).press("Up").misses("Delete").press("Enter")),
        "ollama:phi4:latest"
    );
}

#[test]
fn the_selection_stays_with_its_model_when_the_list_comes_in() {
    let mut chat = Chat::without_model();
    assert_eq!(opened(chat.press("F3 Down").update(with_ollamas()).press("Enter")), "smollm2-135m");
}

#[test]
fn the_machine_is_measured_only_when_it_is_idle_and_unknown() {
    let measures = |chat: &mut Chat, listed| {
        chat.state.update(listed, chat.now).contains(&Effect::BackgroundTask(BackgroundTask::MeasureMachine))
    };
    let mut chat = Chat::new();
    let unmarked = || Message::BackgroundTask(TaskResult::Listed(Vec::new()));
    assert!(measures(&mut chat, unmarked()) && !measures(&mut chat, with_ollamas()));
    assert!(!measures(chat.say("one"), unmarked()));
}

#[test]
fn the_picker_shows_a_download_as_it_goes() {
    let mut chat = Chat::without_model();
    chat.press("F3 Enter F3").report(Event::Progress(Progress { stage: Stage::Downloading, done: 1, total: 4 }));
    chat.sees("downloading 25%");
}

#[test]
fn the_picker_starts_on_the_model_in_use_and_a_switch_keeps_the_conversation() {
    let mut chat = Chat::new();
    chat.say("one").reply("1").press("F3").sees("▸ tiny").sees("in use").press("Enter");
    assert!(chat.state.loading.is_none());
    chat.press("F3 Up Enter").say("two").loaded(model("other", true));
    assert_eq!(chat.prompt(), ["one", "1", "two"]);
}

#[test]
fn a_removal_is_shown_before_it_is_done() {
    let mut chat = Chat::new();
    chat.press("F3").write("135").press("Delete");
    assert_eq!(chat.effects.pop(), Some(Effect::BackgroundTask(BackgroundTask::PlanRemoval("smollm2-135m".into()))));
    let before = chat.effects.len();
    let planned = || Message::BackgroundTask(TaskResult::Planned(plan("owner/small")));
    chat.update(planned()).sees("weights").sees("words").sees("3.0 MB in all").press("Enter").write("n");
    assert_eq!(chat.effects.len(), before);
    chat.update(planned()).write("y");
    assert_eq!(chat.effects.pop(), Some(Effect::BackgroundTask(BackgroundTask::Remove(plan("owner/small")))));
}

#[test]
fn the_model_in_use_and_other_programs_files_stay() {
    let mut chat = Chat::new();
    assert!(chat.update(Message::BackgroundTask(TaskResult::Planned(plan("owner/tiny")))).notice().contains("in use"));
    let theirs = Plan { files: Vec::new(), ..plan("owner/theirs") };
    assert!(chat.update(Message::BackgroundTask(TaskResult::Planned(theirs))).notice().contains("deletes no others"));
    assert!(chat.say("/model big").say("/remove big").notice().contains("Wait"));
}

#[test]
fn the_screen_names_the_device_and_follows_a_move_to_the_cpu() {
    let mut chat = Chat::without_model();
    chat.size = (120, 40);
    chat.say("/model big").report(Event::Progress(Progress { stage: Stage::Uploading, done: 1, total: 4 }));
    chat.sees("Loading big onto the GPU");
    chat.loaded(ModelInfo { device: "GPU: Apple M2".into(), ..model("Mistral-Small-24B-Instruct-2501-Q4_K_M", true) });
    chat.sees("Q4_K_M q8 · GPU").sees("│ Mistral-Small-24B-Instruct-250… │").sees("│ q8 · GPU: Apple M2 ");

    let moved = Move { fault: DeviceFault("it was lost".into()), device: "CPU: NEON, 4 threads".into() };
    chat.say("one").stream(&["Hel"]).report(Event::Moved(moved)).reply("lo");
    chat.sees("The GPU failed (it was lost)").sees("│ q8 · CPU: NEON, 4 threads ").misses("· GPU");
    assert_eq!(chat.said(), ["one", "Hello"]);
}
