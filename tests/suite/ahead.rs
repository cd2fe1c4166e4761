//! Reading ahead: what it leaves for a reply to do, and how it makes way for one.
//!
//! Each byte is a token. In ChatML a user's message has 5 tokens before its text and 2 after, and a reply 11 and 2.

use crossbeam_channel::unbounded;
use llamatty::service::{Job, PrefillHint};
use tempfile::{TempDir, tempdir};

use crate::support::watched::{TIMEOUT, Watched, hint, write_model};

/// From the end of a message to the start of its reply.
pub const TURN: usize = 13;

pub fn home() -> TempDir {
    let home = tempdir().unwrap();
    write_model(home.path(), 1);
    home
}

#[test]
fn enter_leaves_only_the_last_word_and_nothing_is_read_twice() {
    let home = home();
    let mut chat = Watched::new(home.path());
    assert_eq!(chat.prepare(hint(&["hi", "yes"], "", None)).rows(), 5 + 2 + TURN + 3 + 2 + 5);
    assert_eq!(chat.prepare(hint(&["hi", "yes"], "why is", None)).rows(), 6);
    assert_eq!(chat.prepare(hint(&["hi", "yes"], "why", None)).rows(), 0);
    assert_eq!(chat.prepare(hint(&["hi", "yes"], "why is it", None)).rows(), 3);
    assert_eq!(chat.wait_for(&["hi", "yes", "why is it so"]), 3 + TURN);
    // A retry, and an edit.
    assert_eq!(chat.wait_for(&["hi", "yes", "why is it so"]), 1);
    assert_eq!(chat.wait_for(&["hi", "yes", "why not"]), 3 + TURN);
    assert_eq!(chat.prepare(PrefillHint { draft: None, ..hint(&["other", "words"], "", None) }).rows(), 0);
}

#[test]
fn the_turns_that_stay_in_view_are_read_as_soon_as_the_others_must_leave() {
    let home = home();
    // A context of 512 takes prompts of 511 for a reply of one token, and each of these turns has 120 tokens.
    let [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map(|letter| letter.repeat(50));
    let mut chat = Watched::new(home.path());
    assert_eq!(chat.prepare(hint(&[&a, &a, &b, &b], "", None)).rows(), 2 * 120 + 5);
    let past = [&*a, &a, &b, &b, &c, &c, &d, &d, &e, &e];
    assert_eq!(chat.prepare(hint(&past, "", None)).rows(), 2 * 120);
    assert_eq!(chat.wait_for(&[&past[..], &["?"]].concat()), 1 + TURN);

    // A long draft pushes turns out too, and one that can never be sent is left alone.
    let long = "f".repeat(300);
    assert_eq!(chat.prepare(hint(&past, &long, None)).wait_for(&[&past[..], &[&long]].concat()), TURN);
    assert_eq!(chat.prepare(hint(&past, &"f".repeat(600), None)).wait_for(&[&past[..], &["?"]].concat()), 1 + TURN);
}

#[test]
fn a_job_cuts_off_the_step_in_hand_and_keeps_those_before() {
    let home = home();
    let (mut chat, text) = (Watched::new(home.path()), "a".repeat(300));
    let ((tell, stuck), mut passes) = (unbounded(), 0);
    chat.log.lock().unwrap().hook = Some(Box::new(move |cancel| {
        passes += 1;
        if [2, 4].contains(&passes) {
            tell.send(()).unwrap();
            while cancel.check().is_ok() {
                std::thread::yield_now();
            }
        }
    }));
    chat.service.expect(Some(hint(&[], &text, None)));
    stuck.recv_timeout(TIMEOUT).unwrap();
    // Reading goes on after a job that leaves the cache alone.
    chat.run(Job::Count("?".into()));
    stuck.recv_timeout(TIMEOUT).unwrap();
    assert_eq!(chat.rows(), 128);
    assert_eq!(chat.wait_for(&[&text]), 5 + 300 + TURN - 128);
}

#[test]
fn a_crash_while_reading_ahead_goes_unreported_and_the_reply_works() {
    let home = home();
    let (mut chat, (tell, crashed)) = (Watched::new(home.path()), unbounded());
    chat.log.lock().unwrap().hook = Some(Box::new(move |_| {
        tell.send(()).unwrap();
        panic!("on cue");
    }));
    chat.service.expect(Some(hint(&[], "why", None)));
    crashed.recv_timeout(TIMEOUT).unwrap();
    assert_eq!(chat.reply(&["why?"], 1, 5), Watched::new(home.path()).reply(&["why?"], 1, 5));
}
