//! Presets, and saving settings as defaults.

use super::*;
use crate::config::{Change, Destination, Layer, Preset};
use crate::tui::state::Configured;

fn asked(chat: &mut Chat) -> Change {
    match chat.effects.pop() {
        Some(Effect::BackgroundTask(BackgroundTask::Configure(change))) => change,
        other => panic!("{other:?}"),
    }
}

fn saved(chat: &mut Chat, temperature: f32) -> &mut Chat {
    let settings = Some(ReplySettings { sampling: Sampling { temperature, ..Sampling::default() }, ..settings() });
    let configured = Configured { change: asked(chat), file: "config.toml".into(), presets: Vec::new(), settings };
    chat.update(Message::BackgroundTask(TaskResult::Configured(Box::new(configured))))
}

#[test]
fn the_dialogs_of_settings() {
    let screens = [(80, 24), (120, 40)].map(|size| {
        let mut chat = Chat::new();
        chat.size = size;
        let presets = chat.say("/preset precise").say("/preset").screen();
        presets + &chat.press("Esc").say("/system Be brief.").say("/save-defaults").screen()
    });
    insta::assert_snapshot!(screens.join("\n"));
}

#[test]
fn a_preset_replaces_turned_knobs_and_steers_a_running_reply() {
    let mut chat = Chat::new();
    chat.say("/top-k 3").say("q").say("/preset").say("gree").sees("preset greedy");
    let greedy = Sampling { temperature: 0.0, top_p: 1.0, ..Sampling::default() };
    assert_eq!(chat.effects.last(), Some(&Effect::SetSampling(chat.job(), greedy)));
    chat.press("F6").sees("greedy*").say("/preset default").misses("greedy");
    assert_eq!(chat.state.sampling(), Sampling::default());
    assert!(chat.say("/preset presise").notice().contains("did you mean precise?"));
}

#[test]
fn a_preset_of_the_user_brings_all_that_it_holds() {
    let mut chat = Chat::new();
    let layer = Layer { seed: Some(7), max_tokens: Some(5), system: Some("Rhyme.".into()), ..Layer::default() };
    chat.state.presets.push(Preset { name: "poet".into(), is_built_in: false, layer });
    chat.say("/seed 1").say("/preset poet").say("q");
    assert_eq!((chat.prompt(), chat.request().seed, chat.request().max_tokens), (vec!["Rhyme.", "q"], 7, 5));
    assert_eq!(chat.say("/preset default").state.conversation.system, "");
    assert_eq!(chat.say("/system Mine.").say("/preset wild").state.conversation.system, "Mine.");
}

#[test]
fn the_sampling_is_saved_under_a_name_and_replaces_one_only_after_asking() {
    let mut chat = Chat::new();
    let change = asked(chat.press("F6").say("/preset").write("mine").press("Ctrl+S"));
    assert_eq!(change.place, Destination::Preset("mine".into()));
    assert_eq!(change.sampling.over(Sampling { top_k: 9, ..Sampling::default() }), chat.state.sampling());
    assert_eq!(
        asked(chat.say("/save-preset wild").sees("Replace").write("y")).place,
        Destination::Preset("wild".into())
    );
}

#[test]
fn only_what_was_changed_becomes_a_default() {
    let mut chat = Chat::new();
    assert!(chat.say("/save-defaults").notice().contains("nothing to save"));
    chat.press("Ctrl+U F6").say("/system Be brief.").say("/save-defaults").sees("0.75").sees("Be brief.");
    let change = asked(chat.press("Enter"));
    let sampling = SamplingOverrides { temperature: Some(0.75), ..Default::default() };
    assert_eq!((change.place, change.sampling), (Destination::Model("owner/tiny".into()), sampling));
    assert_eq!(change.system.as_deref(), Some("Be brief."));
    assert_eq!(asked(chat.say("/save-defaults").press("Down Enter")).place, Destination::Top);
}

#[test]
fn a_default_for_one_model_does_not_follow_to_the_next() {
    let mut chat = Chat::new();
    saved(chat.press("F6").say("/save-defaults model"), 0.75).sees("Saved").sees("temperature 0.75");
    chat.say("/model other").loaded(model("other", true)).sees("temperature 0.70");
}

#[test]
fn a_default_that_a_stronger_source_hides_says_so() {
    let mut chat = Chat::new();
    assert!(saved(chat.press("F6").say("/save-defaults all"), 0.2).notice().contains("comes first"));
    assert_eq!(chat.state.sampling().temperature, 0.75);
}
