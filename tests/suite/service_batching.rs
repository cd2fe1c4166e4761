//! Several replies in one service: they share passes, and each has its own events, stop and ending.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam_channel::{Receiver, Sender, unbounded};
use llamatty::generate::{Finish, Token, USUAL_SLOTS};
use llamatty::service::{Event, FailureKind, Job, JobHandle, Outcome, Overflow, ReplyRequest, Sink};
use llamatty::task::Cancel;

use crate::ahead::{TURN, home};
use crate::support::watched::{TIMEOUT, Watched, hint, turns};

const TOKENS: usize = 12;
const FULL: Outcome = Outcome::Replied(Finish::Length);

/// A reply that always runs to its limit, since the bias keeps the control tokens out.
fn request(number: usize) -> ReplyRequest {
    ReplyRequest {
        messages: turns(&[&format!("Question {number}")]),
        seed: number as u64,
        max_tokens: TOKENS,
        logit_bias: (b'a'..=b'z').map(|letter| (u32::from(letter) + 3, 100.0)).collect(),
        ..ReplyRequest::default()
    }
}

fn finish(events: &Receiver<Event>) -> (Vec<Token>, Outcome) {
    let mut tokens = Vec::new();
    loop {
        match events.recv_timeout(TIMEOUT).unwrap() {
            Event::Token { token, .. } => tokens.push(token),
            Event::Ended(outcome) => {
                assert!(events.recv_timeout(TIMEOUT).unwrap_err().is_disconnected());
                return (tokens, outcome);
            }
            _ => {}
        }
    }
}

/// Submits `count` replies, and holds the first pass until all are queued. `hook` gets each pass's number, from 1.
fn submit_together(
    chat: &Watched,
    count: usize,
    mut hook: impl FnMut(usize, &Cancel) + Send + 'static,
) -> Vec<(JobHandle, Receiver<Event>)> {
    let (gate, opened) = unbounded::<()>();
    let mut passes = 0;
    chat.log.lock().unwrap().hook = Some(Box::new(move |cancel| {
        let _ = opened.recv();
        passes += 1;
        hook(passes, cancel);
    }));
    let jobs = (0..count).map(|number| chat.service.stream(Job::Reply(request(number)))).collect();
    drop(gate);
    jobs
}

#[test]
fn replies_share_passes_and_each_is_the_one_that_it_would_be_alone() {
    let home = home();
    let mut chat = Watched::new(home.path());
    let passes = Arc::new(AtomicUsize::new(0));
    let counter = passes.clone();
    let jobs = submit_together(&chat, 4, move |pass, _| counter.store(pass, Ordering::Relaxed));
    let replies: Vec<_> = jobs.iter().map(|(_, events)| finish(events)).collect();
    // One after another, they would take four times as many.
    assert!(passes.load(Ordering::Relaxed) <= TOKENS + 3, "{passes:?}");

    let mut alone = Watched::new(home.path());
    for (number, reply) in replies.into_iter().enumerate() {
        assert_eq!(reply, (alone.run(Job::Reply(request(number))), FULL));
    }
    // A lone reply still finds what was read ahead for it.
    assert_eq!(chat.prepare(hint(&[], "why is it", None)).wait_for(&["why is it so"]), 3 + TURN);
}

#[test]
fn a_stop_cuts_off_the_shared_pass_and_changes_no_other_reply() {
    let home = home();
    let mut chat = Watched::new(home.path());
    let (tell, stuck) = unbounded();
    let jobs = submit_together(&chat, 3, move |pass, cancel| {
        if pass == 6 {
            tell.send(()).unwrap();
            while cancel.check().is_ok() {
                std::thread::yield_now();
            }
        }
    });
    stuck.recv_timeout(TIMEOUT).unwrap();
    jobs[1].0.stop();
    let replies: Vec<_> = jobs.iter().map(|(_, events)| finish(events)).collect();
    for (number, (tokens, outcome)) in replies.into_iter().enumerate() {
        let whole = chat.run(Job::Reply(request(number)));
        if number == 1 {
            assert!(outcome == Outcome::Stopped && (1..TOKENS).contains(&tokens.len()) && whole.starts_with(&tokens));
        } else {
            assert_eq!((tokens, outcome), (whole, FULL));
        }
    }
}

#[test]
fn a_crash_fails_the_running_replies_and_those_that_wait_go_on() {
    let home = home();
    let chat = Watched::new(home.path());
    let jobs = submit_together(&chat, USUAL_SLOTS + 2, |pass, _| assert_ne!(pass, 3, "on cue"));
    for (number, (_, events)) in jobs.iter().enumerate() {
        match finish(events).1 {
            Outcome::Failed(failure) => assert!(number < USUAL_SLOTS && failure.kind == FailureKind::Crash),
            outcome => assert!(number >= USUAL_SLOTS && outcome == FULL, "{number}: {outcome:?}"),
        }
    }
}

#[test]
fn a_request_says_whether_old_turns_may_be_dropped() {
    let home = home();
    let chat = Watched::new(home.path());
    let long = "a".repeat(300);
    let reply = |overflow| {
        let request = ReplyRequest { messages: turns(&[&long, &long, "?"]), overflow, ..request(0) };
        chat.service.stream(Job::Reply(request)).1
    };
    let dropping = reply(Overflow::DropOldTurns);
    assert!(matches!(dropping.recv_timeout(TIMEOUT), Ok(Event::Fitted(fit)) if fit.dropped == 2));
    assert_eq!(finish(&dropping).1, FULL);
    assert!(matches!(finish(&reply(Overflow::Refuse)).1, Outcome::Refused(why) if why.contains("holds 512")));
}

/// Loses interest once it has a token.
struct Fickle(Sender<Event>, bool);

impl Sink for Fickle {
    fn send(&mut self, event: Event) {
        self.1 |= matches!(event, Event::Token { .. });
        Sink::send(&mut self.0, event);
    }

    fn is_abandoned(&mut self) -> bool {
        self.1
    }
}

#[test]
fn a_reply_that_nobody_reads_ends_at_the_next_pass() {
    let home = home();
    let chat = Watched::new(home.path());
    let (sender, events) = unbounded();
    chat.service.submit(Job::Reply(request(0)), Fickle(sender, false));
    let (tokens, outcome) = finish(&events);
    assert_eq!((tokens.len(), outcome), (1, Outcome::Stopped));
}

#[test]
fn shutting_down_stops_running_waiting_and_later_jobs_and_ends_the_thread() {
    let home = home();
    let chat = Watched::new(home.path());
    let (tell, stuck) = unbounded();
    let mut jobs = submit_together(&chat, USUAL_SLOTS + 2, move |pass, cancel| {
        if pass >= 3 {
            let _ = tell.send(());
            while cancel.check().is_ok() {
                std::thread::yield_now();
            }
        }
    });
    stuck.recv_timeout(TIMEOUT).unwrap();
    chat.service.shut_down().unwrap().join().unwrap();
    jobs.push(chat.service.stream(Job::Reply(request(0))));
    assert!(jobs.iter().all(|(_, events)| finish(events).1 == Outcome::Stopped));
}
