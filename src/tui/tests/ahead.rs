//! What the service is told to expect.

use super::*;
use crate::chat::store::Request;

impl Chat {
    fn hint(&self) -> &PrefillHint {
        self.hints.last().unwrap().as_ref().unwrap()
    }

    #[track_caller]
    fn expects(&mut self, past: &[&str], draft: Option<&str>) -> &mut Self {
        let hint = self.hint();
        let told: Vec<_> = hint.past.messages.iter().map(content).collect();
        assert_eq!((&told[..], hint.draft.as_deref()), (past, draft));
        self
    }
}

#[test]
fn a_draft_is_told_word_by_word_after_its_files_and_a_command_is_not() {
    let mut chat = Chat::new();
    chat.expects(&[], Some("")).write("Why is th").expects(&[], Some("Why is"));
    let told = chat.hints.len();
    assert_eq!(chat.write("e").press("Left F5").wait(9).hints.len(), told);
    chat.press("End").write(" 空は青").expects(&[], Some("Why is the 空は")).press("Ctrl+U");
    chat.write("/system Be very brief").expects(&[], Some("")).press("Enter").expects(&["Be very brief"], Some(""));
    let file = "Attached file: a\n```\nmilk\n```";
    chat.attach("a", "milk").expects(&["Be very brief"], Some(file));
    chat.write("//usr is wh").expects(&["Be very brief"], Some(&format!("{file}\n\n/usr is")));
    chat.write(&"at ".repeat(50_000)).expects(&["Be very brief"], Some(""));
}

#[test]
fn the_past_follows_replies_edits_branches_and_models() {
    let mut chat = Chat::new();
    let told = chat.say("one two").hints.len();
    assert_eq!(chat.stream(&["a"]).write("and so on").hints.len(), told);
    chat.reply("b").expects(&["one two", "ab"], Some("and so"));
    chat.press("Ctrl+R").reply("c").expects(&["one two", "c"], Some("and so"));
    chat.press("Shift+Tab Left").expects(&["one two", "ab"], Some("and so"));
    chat.press("Up Enter").expects(&["one two", "ab"], Some("and so")).write(" three").expects(&[], Some("one two"));
    chat.press("Esc").expects(&["one two", "ab"], Some("and so")).hints.clear();
    chat.update(Message::Run("model", Some("other".into()))).loaded(model("other", true));
    chat.expects(&["one two", "ab"], Some("and so"));
}

#[test]
fn nothing_is_read_over_a_reply_that_may_go_on_or_against_the_setting() {
    let mut chat = Chat::new();
    chat.say("q").stream(&["a"]).press("Esc").expects(&["q", "a"], None);
    chat.write("no, I").expects(&["q", "a"], Some("no,")).state.ahead.is_off = true;
    chat.write(" mean").expects(&["q", "a"], None);
}

#[test]
fn only_a_stored_conversation_may_be_saved_and_going_private_stops_that_first() {
    let (mut chat, disk) = Chat::stored();
    let id = chat.state.conversation.id;
    assert_eq!(chat.say("/system S").hint().past.kept_as, None);
    assert_eq!(chat.talk(&disk, "q", "a").hint().past.kept_as, Some(id));
    let effects = chat.state.update(Message::Run("private", None), chat.now);
    let [.., Effect::Expect(None), Effect::Store(Request::RemoveCache(removed)), Effect::Expect(Some(hint))] =
        &effects[..]
    else {
        panic!("{effects:?}")
    };
    assert_eq!((*removed, hint.past.kept_as), (id, None));
    assert_eq!(chat.say("/private off").sync(&disk).hint().past.kept_as, Some(id));
    assert!(matches!(&chat.press("Ctrl+N").hints[..], [.., None, Some(new)] if new.past.kept_as.is_none()));
}
