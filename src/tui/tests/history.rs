//! Saving, the history screen, and privacy, against a real store that the test lets answer when it likes.

use super::*;
use crate::chat::Ending;
use crate::chat::store::{Answer, Request, Store, StoreWriter, Stored};
use crate::text::Attachment;
use crate::tui::state::HistoryMode;

pub(super) struct Disk {
    folder: tempfile::TempDir,
    writer: StoreWriter,
}

impl Disk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            writer: StoreWriter::spawn(folder.path().join("history.db"), folder.path().join("caches")).unwrap(),
            folder,
        }
    }

    fn store(&self) -> Store {
        Store::open_existing(&self.folder.path().join("history.db")).unwrap()
    }

    fn titles(&self) -> Vec<String> {
        self.store().search("", 999).unwrap().into_iter().map(|summary| summary.title).collect()
    }

    fn latest(&self) -> Stored {
        self.store().open_by(None).unwrap()
    }
}

impl Chat {
    pub(super) fn stored() -> (Self, Disk) {
        let mut chat = Self::new();
        chat.state.history.mode = HistoryMode::On;
        (chat, Disk::new())
    }

    /// Lets the store answer, until nothing more is asked of it.
    pub(super) fn sync(&mut self, disk: &Disk) -> &mut Self {
        while let Some(at) = self.effects.iter().position(|effect| matches!(effect, Effect::Store(_))) {
            let Effect::Store(request) = self.effects.remove(at) else { unreachable!() };
            disk.writer.send(request);
            // It has no id, so its failure marks the end of the answers.
            disk.writer.send(Request::Load(String::new()));
            for answer in disk
                .writer
                .answers()
                .iter()
                .take_while(|it| !matches!(it, Answer::Failed(e) if e.to_string().contains("\"\"")))
            {
                self.update(Message::Store(answer));
            }
        }
        self
    }

    pub(super) fn talk(&mut self, disk: &Disk, question: &str, answer: &str) -> &mut Self {
        self.say(question).sync(disk).reply(answer).wait(1).sync(disk)
    }
}

fn with_three() -> (Chat, Disk) {
    let (mut chat, disk) = Chat::stored();
    chat.talk(&disk, "A recipe for crème brûlée", "Warm the cream, whisk in yolks and sugar, and bake it slowly.");
    chat.press("Ctrl+N").wait(3 * 86_400).talk(&disk, "Why is the sky blue?", "Air scatters the shorter wavelengths.");
    chat.talk(&disk, "And sunsets?", "Their light crosses so much air that the blue is scattered away.");
    chat.press("Ctrl+N").wait(7200).talk(&disk, "Name a whale", "The blue whale.");
    (chat, disk)
}

#[test]
fn a_reply_starts_only_once_its_question_is_on_disk() {
    let (mut chat, disk) = Chat::stored();
    assert!(chat.say("Hello").press("F6").sees("Hello").requests().is_empty());
    assert_eq!(chat.sync(&disk).request().sampling.temperature, 0.75);
    assert_eq!((chat.requests().len(), disk.titles()), (1, vec!["Hello".into()]));
    assert_eq!(chat.reply("Hi").say("Never mind").press("Esc").sync(&disk).requests().len(), 1);
}

#[test]
fn a_reply_starts_even_if_there_was_nothing_new_to_write() {
    let (mut chat, disk) = Chat::stored();
    chat.say("q").sync(&disk).stream(&["So"]).wait(1).sync(&disk).end(Outcome::Replied(Finish::Length));
    assert_eq!(chat.say("/continue").sync(&disk).requests().len(), 2);
}

#[test]
fn words_that_are_out_of_the_draft_survive_a_crash_too() {
    let (mut chat, disk) = Chat::stored();
    let stored_after = |chat: &mut Chat| {
        chat.wait(1).sync(&disk);
        disk.latest().drafts[0].1.unsent.text().into_owned()
    };
    chat.talk(&disk, "q", "a");
    assert_eq!(stored_after(chat.write("mine").press("Up")), "mine\n\nq");
    assert_eq!(stored_after(chat.press("Down F2").write("Be kind")), "mine\n\nBe kind");
    assert_eq!(stored_after(chat.press("Enter Alt+E").write(" again")), "mine\n\nq again");
    assert_eq!(stored_after(chat.press("Esc")), "mine");
}

#[test]
fn a_draft_that_two_chats_share_is_kept_once() {
    for other_clears_it in [false, true] {
        let (mut chat, disk) = Chat::stored();
        chat.talk(&disk, "q", "a").write("mine").wait(1).sync(&disk);
        let reopened = |entropy| {
            let mut other = Chat { state: State::new(settings(), Timestamp::UNIX_EPOCH, entropy), ..Chat::new() };
            other.state.reopen(disk.latest());
            other.state.history.mode = HistoryMode::On;
            other
        };
        reopened(2).press(if other_clears_it { "Ctrl+U" } else { "End" }).wait(1).sync(&disk);
        chat.effects = chat.state.close();
        chat.sync(&disk);
        assert_eq!(reopened(3).draft(), "mine");
    }
}

#[test]
fn a_reply_a_queue_and_a_draft_are_on_disk_within_a_second_and_then_it_sleeps() {
    let (mut chat, disk) = Chat::stored();
    chat.say("q").sync(&disk).say("//queued").sync(&disk);
    assert_eq!(disk.latest().drafts[0].1.queue[0].text(), "/queued");
    chat.stream(&["So", " far"]).write("half a").wait(1).sync(&disk);
    assert_eq!(chat.state.deadline(), None);

    let (mut after_crash, _) = Chat::stored();
    after_crash.state.reopen(disk.latest());
    assert_eq!((after_crash.said(), after_crash.draft()), (vec!["q", "So far"], "//queued\n\nhalf a"));
    assert_eq!(
        after_crash.state.conversation.last().unwrap().reply.as_ref().unwrap().finish,
        Some(Ending::Interrupted)
    );
    after_crash.press("Ctrl+C Up Ctrl+U Ctrl+U Ctrl+U Ctrl+U").wait(1).sync(&disk);
    assert_eq!(disk.latest().drafts, []);
    assert_eq!(after_crash.press("Up").draft(), "q");
    assert!(after_crash.requests().is_empty());
}

#[test]
fn a_cleared_draft_a_command_and_a_refused_message_leave_nothing() {
    let (mut chat, disk) = Chat::stored();
    chat.write("unsent").wait(1).sync(&disk);
    assert_eq!(disk.titles(), ["unsent"]);
    chat.press("Enter").sync(&disk).end(Outcome::Refused("too long".into())).wait(1).sync(&disk);
    assert_eq!((disk.latest().conversation.tree().len(), &*disk.latest().drafts[0].1.unsent.text()), (0, "unsent"));
    chat.press("Ctrl+U").write("/hel").wait(1).sync(&disk);
    assert_eq!((disk.titles(), chat.state.resumable()), (vec![], None));
}

#[test]
fn a_draft_that_ctrl_c_cleared_is_stored_until_the_next_message() {
    let (mut chat, disk) = Chat::stored();
    chat.talk(&disk, "q", "a")
        .write("mine")
        .press("Ctrl+C")
        .say("/private")
        .write("secret")
        .press("Ctrl+C")
        .sync(&disk);
    assert_eq!(disk.latest().drafts, []);
    assert!(chat.say("/private off").press("Ctrl+C Ctrl+C").sync(&disk).has_quit());
    chat.effects = chat.state.close();
    chat.sync(&disk);
    assert_eq!(disk.latest().drafts[0].1.unsent.text(), "mine");
    chat.talk(&disk, "other", "b");
    assert_eq!(disk.latest().drafts, []);
}

#[test]
fn a_new_conversation_keeps_the_last_tokens_of_the_old() {
    let (mut chat, disk) = Chat::stored();
    chat.say("q").sync(&disk).stream(&["cut"]).press("Ctrl+N").sync(&disk);
    assert_eq!(disk.latest().conversation.last().unwrap().message.content(), "cut");
}

#[test]
fn private_stores_nothing_until_it_is_turned_off_by_name() {
    let (mut chat, disk) = Chat::stored();
    chat.talk(&disk, "open", "yes").say("/private").sees("stays stored").talk(&disk, "secret", "hush");
    chat.say("/private").press("Ctrl+N").talk(&disk, "second", "hush").sees("Private: nothing");
    assert_eq!((disk.titles(), disk.latest().conversation.tree().len()), (vec!["open".into()], 2));
    chat.say("/private off").sync(&disk).misses("Private:");
    assert_eq!(disk.titles(), ["second", "open"]);
}

#[test]
fn private_takes_back_what_was_not_sent_yet() {
    let (mut chat, disk) = Chat::stored();
    chat.state.attachments.add(Attachment::new("secret", "hush"));
    chat.write("/private").wait(1).sync(&disk);
    assert_eq!(disk.titles().len(), 1);
    chat.press("Enter").sync(&disk).sees("≡ secret");
    assert!(disk.titles().is_empty());
}

#[test]
fn private_off_stores_what_was_renamed_or_deleted_meanwhile() {
    let (mut chat, disk) = Chat::stored();
    chat.talk(&disk, "q", "a").say("/private").say("/rename Mine").say("/private off").sync(&disk);
    assert_eq!(disk.titles(), ["Mine"]);
    chat.say("/private").press("F4").sync(&disk).press("Ctrl+X").sync(&disk).press("Esc");
    chat.say("/private off").sync(&disk);
    assert_eq!(disk.latest().conversation, chat.state.conversation);
}

#[test]
fn a_conversation_that_is_resumed_with_history_off_says_that_it_is_not_saved() {
    let (_, disk) = with_three();
    let mut chat = Chat::new();
    chat.misses("Not saving").state.reopen(disk.latest());
    chat.sees("Not saving");
}

#[test]
fn the_search_box_joins_the_lines_of_a_paste() {
    let (mut chat, disk) = with_three();
    chat.press("F4").write("sky\nblue\n").sync(&disk).sees("› sky blue");
}

#[test]
fn with_history_off_nothing_is_asked_of_the_store() {
    let mut chat = Chat::new();
    assert!(chat.say("q").reply("a").wait(1).press("F4").notice().contains("history = false"));
    assert!(chat.say("/private off").notice().contains("history = false"));
    assert!(!chat.effects.iter().any(|effect| matches!(effect, Effect::Store(_))));
}

#[test]
fn a_damaged_store_is_told_of_and_the_chat_goes_on() {
    let (mut chat, disk) = Chat::stored();
    std::fs::write(disk.folder.path().join("history.db"), "not a database").unwrap();
    for effect in std::mem::take(&mut chat.say("q").effects) {
        if let Effect::Store(request) = effect {
            disk.writer.send(request);
        }
    }
    chat.update(Message::Store(disk.writer.answers().recv().unwrap())).reply("a").sees("Not saving:");
    assert_eq!(chat.say("more").prompt(), ["q", "a", "more"]);
}

#[test]
fn a_search_opens_a_conversation_and_each_keeps_its_own_draft() {
    let (mut chat, disk) = with_three();
    // Enter comes before any answer.
    chat.write("about whales").press("F4").write("creme").press("Enter").sync(&disk);
    assert_eq!((chat.said()[0], chat.draft(), chat.state.dialogs.len()), ("A recipe for crème brûlée", "", 0));
    chat.say("/history whale").sync(&disk).sees("draft").misses("sky").press("Enter").sync(&disk);
    assert_eq!((chat.said()[0], chat.draft()), ("Name a whale", "about whales"));
}

#[test]
fn resume_takes_an_id_and_asks_for_the_conversations_model() {
    let (mut chat, disk) = with_three();
    let id = chat.state.conversation.id;
    chat.press("Ctrl+N").say("/model other").loaded(model("other", true));
    assert!(chat.say("/resume zz").sync(&disk).notice().contains("no conversation has the id"));
    assert_eq!(chat.draft(), "/resume zz");
    assert_eq!(chat.press("Ctrl+U").say(&format!("/resume {}", id.short())).sync(&disk).said()[0], "Name a whale");
    assert!(chat.effects.contains(&Effect::Reopen("owner/tiny".into())));
}

#[test]
fn renaming_works_from_the_chat_and_from_the_list() {
    let (mut chat, disk) = with_three();
    chat.say("/rename Whales").sync(&disk).press("F4").sync(&disk).press("Down Ctrl+R Ctrl+U").write("Optics");
    chat.press("Enter").sync(&disk).sees("▸ Optics").press("Up Ctrl+R").write("!").press("Enter").sync(&disk);
    chat.press("Ctrl+R").write("?").press("Esc").sync(&disk).sees("History");
    assert_eq!(disk.titles()[..2], ["Whales!", "Optics"]);
    assert_eq!(chat.state.conversation.title().unwrap(), "Whales!");
}

#[test]
fn deleting_is_undone_in_order_even_for_the_open_conversation() {
    let (mut chat, disk) = with_three();
    let titles = disk.titles();
    let latest = disk.latest();
    chat.press("F4").sync(&disk).press("Ctrl+X Ctrl+X").sync(&disk).sees("Deleted “Name a whale”");
    chat.press("Delete").sync(&disk).press("Esc").wait(1).sync(&disk);
    assert_eq!((chat.said().len(), &disk.titles()[..]), (0, &titles[2..]));
    chat.press("F4").sync(&disk).press("Ctrl+Z Ctrl+Z").sync(&disk).sees("▸ Name a whale");
    assert_eq!((disk.titles(), disk.latest()), (titles, latest));
}

#[test]
fn a_conversation_that_another_program_removed_is_written_again_before_the_reply() {
    let (mut chat, disk) = Chat::stored();
    chat.talk(&disk, "q", "a");
    disk.store().remove(&[chat.state.conversation.id]).unwrap();
    assert_eq!(chat.say("more").sync(&disk).prompt(), ["q", "a", "more"]);
    assert_eq!(disk.latest().conversation, chat.state.conversation);
}

#[test]
fn the_list_reaches_every_conversation() {
    let (mut chat, disk) = Chat::stored();
    for number in 0..70 {
        chat.talk(&disk, &format!("number {number}."), "a").press("Ctrl+N");
    }
    chat.press("F4").sync(&disk);
    (0..8).fold(&mut chat, |chat, _| chat.press("PageDown").sync(&disk)).sees("▸ number 0.");
}

#[test]
fn the_history_screen() {
    for (width, height) in [(80, 24), (120, 40)] {
        let (mut chat, disk) = with_three();
        chat.size = (width, height);
        let screens =
            [chat.press("F4").sync(&disk).press("Down").sync(&disk).screen(), chat.write("blu").sync(&disk).screen()];
        insta::assert_snapshot!(format!("{width}x{height}"), screens.join("\n"));
        for size in [(0, 0), (5, 5), (14, 9), (30, 7)] {
            chat.size = size;
            chat.frame();
        }
    }
}
