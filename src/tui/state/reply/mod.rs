//! A reply, from its request to its ending.

mod ahead;
mod branches;
mod gauges;
mod remote;

pub use ahead::ReadAhead;
pub use branches::Pick;
pub use gauges::Gauges;
pub use remote::Consent;

use super::{Effect, State, Tone};
use crate::chat::{Ending, Id, Node, Origin, Reply, Turn};
use crate::config::ReplySettings;
use crate::generate::Finish;
use crate::service::context::describe_dropped;
use crate::service::{AssistantPrefix, Event, Failure, Fit, Job, Outcome, ReplyRequest};
use crate::text::{Message, Role};
use crate::tui::action::{Handled, shortcut, shortcuts};

impl State {
    pub(super) fn send_queued(&mut self) {
        if self.model.is_some()
            && self.loading.is_none()
            && self.turn.is_none()
            && let Some(message) = self.queue.pop_front()
        {
            let depth = self.conversation.path().len();
            self.ask(depth, message);
        }
    }

    /// Adds a message of the user's after the first `depth`, and begins its reply.
    pub(super) fn ask(&mut self, depth: usize, message: Message) {
        let id = self.next_id();
        let viewed = self.last_in_view();
        self.conversation.add(depth, id, self.now, message, None);
        self.begin_reply(depth + 1, Message::new(Role::Assistant, ""), Origin::Sent);
        if let Some(turn) = &mut self.turn {
            turn.viewed = viewed;
        }
    }

    fn last_in_view(&self) -> Option<Id> {
        self.conversation.last().map(|node| node.id)
    }

    pub fn retry(&mut self, _: Option<&str>) -> Handled {
        let asked = self
            .conversation
            .path()
            .take(self.depth_through_selection())
            .rposition(|node| node.message.role == Role::User);
        let depth = asked.ok_or("There is no reply to retry yet.")? + 1;
        self.ready_model()?;
        self.interrupt();
        self.begin_reply(depth, Message::new(Role::Assistant, ""), Origin::Branched);
        if let Some(seed) = self.fixed_seed() {
            self.notify(Tone::Plain, format!("The seed is fixed at {seed}; /seed alone lets the answer vary."));
        } else if self.sampling().temperature == 0.0 {
            let keys = shortcuts("temperature");
            self.notify(Tone::Plain, format!("At temperature 0 a model gives the same answer; {keys} turn it."));
        }
        self.return_to_end()
    }

    pub fn continue_reply(&mut self, _: Option<&str>) -> Handled {
        self.check_is_local("Continuing a reply")?;
        if self.turn.is_some() {
            return Err("The reply is still being written.".into());
        }
        let depth = self
            .conversation
            .path()
            .take(self.depth_through_selection())
            .rposition(|node| node.message.role == Role::Assistant);
        let found = depth.and_then(|depth| Some((depth, self.conversation.at(depth)?)));
        let (depth, last) = found.ok_or("There is no reply to continue yet.")?;
        let model = self.ready_model()?;
        let ends_branch = depth + 1 == self.conversation.path().len();
        let tokens_cover_text =
            |reply: &Reply| reply.tokens.iter().map(|token| token.text.len()).sum::<usize>() == last.message.size();
        match &last.reply {
            Some(reply) if ends_branch && reply.model == model.id && tokens_cover_text(reply) => {
                let id = last.id;
                let seed = reply.seed;
                let origin = Origin::Reopened(reply.finish);
                let assistant_prefix = AssistantPrefix::Tokens(reply.tokens.iter().map(|token| token.id).collect());
                self.conversation.set_finish(id, None);
                self.request(id, assistant_prefix, seed, origin, None);
            }
            // Continue a copy from its text: another model's token ids are meaningless to this one, and a reply that
            // has later messages must not change.
            _ => self.begin_reply(depth, last.message.clone(), Origin::Copied),
        }
        self.return_to_end()
    }

    /// Adds a reply after the first `depth` messages, and asks the model to continue from `said`, which may be empty.
    pub(super) fn begin_reply(&mut self, depth: usize, said: Message, origin: Origin) {
        // Fresh seeds are short enough to read off the screen and type again.
        let seed = self.fixed_seed().unwrap_or_else(|| self.random.u32(..).into());
        let Some(model) = &self.model else { return };
        let reply = Reply::new(&model.id, &model.weights, &self.conversation.system, seed);
        let prefix =
            if said.parts.is_empty() { AssistantPrefix::Empty } else { AssistantPrefix::Text(said.content().into()) };
        self.add_reply(depth, said, reply, prefix, origin);
    }

    /// Like [`Self::begin_reply`], but the caller supplies the reply's record and the `assistant_prefix` that encodes
    /// `said`.
    pub(super) fn add_reply(
        &mut self,
        depth: usize,
        said: Message,
        reply: Reply,
        assistant_prefix: AssistantPrefix,
        origin: Origin,
    ) {
        let id = self.next_id();
        let seed = reply.seed;
        let viewed = self.last_in_view();
        self.conversation.add(depth, id, self.now, said, Some(reply));
        self.request(id, assistant_prefix, seed, origin, viewed);
    }

    fn request(
        &mut self,
        message: Id,
        assistant_prefix: AssistantPrefix,
        seed: u64,
        origin: Origin,
        viewed: Option<Id>,
    ) {
        let ReplySettings { max_tokens, stop, .. } = self.reply_settings();
        let request = ReplyRequest {
            assistant_prefix,
            sampling: self.sampling(),
            seed,
            max_tokens,
            stop,
            think: self.thinks(),
            ..ReplyRequest::default()
        };
        let job = self.next_job();
        let mut turn = Turn::new(job, message, origin, &self.conversation, request);
        turn.viewed = viewed;
        self.ask_for_consent(&mut turn);
        self.turn = Some(turn);
        self.measuring = None;
        self.reopened_sampling = None;
    }

    /// Sends a turn to the service once its message has been saved, with the current sampling.
    pub(super) fn start_turn(&mut self) {
        let sampling = self.sampling();
        if let Some(turn) = &mut self.turn
            && let Some(request) = turn.start()
        {
            self.effects.push(Effect::Work(turn.job, Job::Reply(ReplyRequest { sampling, ..request })));
        }
    }

    pub(super) fn on_turn_event(&mut self, event: Event) -> Handled {
        let Some(turn) = &mut self.turn else { return Ok(()) };
        let gauges = &mut self.gauges;
        match event {
            Event::Progress(progress) => turn.progress = Some(progress),
            Event::Fitted(fit) => {
                let assistant_prefix = self.conversation.last().map_or(0, Node::tokens);
                self.set_fit(Fit { prompt_tokens: fit.prompt_tokens + assistant_prefix, ..fit });
            }
            Event::Token { token, elapsed } => {
                gauges.count(turn.tokens(), elapsed);
                turn.extend(&mut self.conversation, token);
            }
            Event::Ended(Outcome::Replied(Finish::Stop))
                if turn.tokens() == 0 && matches!(turn.origin, Origin::Copied | Origin::Reopened(_)) =>
            {
                if let Origin::Reopened(ending) = &mut turn.origin {
                    *ending = Some(Ending::Stop);
                }
                self.undo_turn();
                let text = format!(
                    "The model has nothing to add: it ends the reply here. Ask for more, or {} writes it anew.",
                    shortcut("retry")
                );
                self.notify(Tone::Plain, text);
            }
            Event::Ended(Outcome::Replied(finish)) => self.end_turn(finish.into()),
            Event::Ended(Outcome::Stopped | Outcome::Done) => self.end_turn(Ending::Interrupted),
            Event::Ended(Outcome::Refused(problem) | Outcome::Failed(Failure { message: problem, .. })) => {
                self.fail_turn();
                return Err(problem);
            }
            Event::Pass(pass) => gauges.count_pass(pass),
            Event::Loaded(_) | Event::Moved(_) | Event::Reloaded(_) | Event::Counted(_) => {}
            Event::Updated(_) | Event::Warning(_) | Event::Admitted { .. } => {}
        }
        Ok(())
    }

    /// Ends the reply here and now. Whatever the service still sends for it is ignored.
    pub(super) fn interrupt(&mut self) {
        if let Some(turn) = &self.turn {
            self.effects.push(Effect::Stop(turn.job));
            self.end_turn(Ending::Interrupted);
        }
    }

    fn end_turn(&mut self, ending: Ending) {
        if let Some(turn) = self.turn.take() {
            turn.end(&mut self.conversation, ending);
        }
    }

    /// Ends a turn that failed. A reply that has tokens is kept; otherwise the request is undone.
    pub(super) fn fail_turn(&mut self) {
        let refused = self.undo_turn();
        self.end_turn(Ending::Failed);
        self.return_queue_to_draft(refused);
    }

    fn undo_turn(&mut self) -> Option<Message> {
        let sent = self.turn.take_if(|turn| turn.tokens() == 0)?.undo(&mut self.conversation);
        self.measure();
        sent
    }

    /// Updates the context gauge. Warns when more messages drop out of the context, because the marker in the
    /// transcript is usually off screen.
    pub(super) fn set_fit(&mut self, fit: Fit) {
        let before = std::mem::replace(&mut self.gauges.fit, fit).dropped;
        if let Some(model) = self.model.as_ref().filter(|_| fit.dropped > before) {
            let gone = self.conversation.path().take(fit.dropped).skip(before).map(|node| &node.message);
            let warning = format!("{}; {}", describe_dropped(fit.dropped, gone), model.remedy_for_dropped_turns());
            self.warn(&warning);
        }
    }

    /// Brings the context gauge up to date after the conversation or the model has changed between replies.
    pub(super) fn measure(&mut self) {
        if self.turn.is_some() {
            return;
        }
        let messages = self.conversation.messages(usize::MAX);
        if messages.is_empty() || self.model.as_ref().is_none_or(|model| !model.chats) {
            self.measuring = None;
            self.gauges.fit = Fit::default();
            return;
        }
        let job = self.next_job();
        self.measuring = Some(job);
        let max_tokens = self.reply_settings().max_tokens;
        self.effects.push(Effect::Work(job, Job::Measure { messages, think: self.thinks(), max_tokens }));
    }
}
