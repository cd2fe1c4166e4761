//! Choosing, downloading, loading and removing a model.

use std::collections::VecDeque;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};

use super::{BackgroundTask, Effect, Gauges, State, Tone};
use crate::config::ReplySettings;
use crate::files::si;
use crate::generate::Move;
use crate::hub::Listed;
use crate::service::{Event, Failure, JobId, ModelInfo, Outcome};
use crate::task::Progress;
use crate::tui::action::{Handled, shortcut};
use crate::tui::dialog::{ModelPicker, RemovalReview};

/// The download speed is averaged over this window, so that it follows the network without jitter.
const RATE_WINDOW: SignedDuration = SignedDuration::from_secs(5);
const SHORTEST_WINDOW: f64 = 0.5;

/// What removing a model would delete.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    /// The model's id.
    pub model: String,
    /// Each file's path and size in bytes.
    pub files: Vec<(PathBuf, u64)>,
}

pub struct Loading {
    pub job: JobId,
    /// The model's name as the user typed it.
    pub model: String,
    pub progress: Option<Progress>,
    recent: VecDeque<(Timestamp, u64)>,
}

impl Loading {
    /// Returns the progress per second, or `None` until there are enough samples.
    pub fn rate(&self) -> Option<f64> {
        let (start, from) = self.recent.front()?;
        let (end, to) = self.recent.back()?;
        let seconds = end.duration_since(*start).as_secs_f64();
        (seconds >= SHORTEST_WINDOW && to > from).then(|| (to - from) as f64 / seconds)
    }

    fn advance(&mut self, progress: Progress, now: Timestamp) {
        if self.progress.is_some_and(|last| last.stage != progress.stage || last.done > progress.done) {
            self.recent.clear();
        }
        while self.recent.get(1).is_some_and(|(then, _)| now.duration_since(*then) > RATE_WINDOW) {
            self.recent.pop_front();
        }
        // A resumed download jumps from zero to the bytes already on disk, which would inflate the rate.
        if progress.done > 0 {
            self.recent.push_back((now, progress.done));
        }
        self.progress = Some(progress);
    }
}

impl State {
    pub fn choose_model(&mut self, name: Option<&str>) -> Handled {
        let Some(model) = name else {
            self.dialogs.push(Box::new(ModelPicker::new()));
            self.start_task(BackgroundTask::ListModels);
            return Ok(());
        };
        self.interrupt();
        if let Some(loading) = self.loading.take() {
            self.effects.push(Effect::Stop(loading.job));
        }
        let job = self.next_job();
        self.effects.push(Effect::Load(job, model.into()));
        self.loading = Some(Loading { job, model: model.into(), progress: None, recent: VecDeque::new() });
        Ok(())
    }

    pub(super) fn models_listed(&mut self, models: Vec<Listed>) {
        // A reply or a load would skew the bandwidth measurement, and be slowed by it.
        if self.turn.is_none() && self.loading.is_none() && !models.iter().any(|model| model.best) {
            self.start_task(BackgroundTask::MeasureMachine);
        }
        self.models = Some(models);
    }

    pub fn reload(&mut self, _: Option<&str>) -> Handled {
        let id = self.ready_model()?.id.clone();
        self.choose_model(Some(&id))
    }

    pub(super) fn ready_model(&self) -> Result<&ModelInfo, String> {
        match (&self.loading, &self.model) {
            (Some(loading), _) => Err(format!("Wait until {} has loaded.", loading.model)),
            (None, None) => Err(format!("No model is loaded; {} chooses one.", shortcut("model"))),
            (None, Some(model)) => Ok(model),
        }
    }

    pub(super) fn on_load_event(&mut self, event: Event) -> Handled {
        match (event, &mut self.loading) {
            (Event::Progress(progress), Some(loading)) => loading.advance(progress, self.now),
            (Event::Ended(Outcome::Done), _) => self.loading = None,
            (Event::Ended(outcome), _) => {
                self.abandon_load();
                if let Outcome::Failed(Failure { message: problem, .. }) | Outcome::Refused(problem) = outcome {
                    return Err(problem);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn on_cpu_fallback(&mut self, Move { fault, device }: Move) {
        let text = format!("The GPU failed ({fault}), so the model now runs on the CPU. /reload tries the GPU again.");
        self.notify(Tone::Error, text);
        self.set_device(device);
    }

    pub(super) fn set_device(&mut self, device: String) {
        if let Some(model) = &mut self.model {
            model.device = device;
        }
    }

    pub(super) fn stop_loading(&mut self) {
        if let Some(loading) = &self.loading {
            self.effects.push(Effect::Stop(loading.job));
            let text = format!("Stopped opening {}. What was downloaded is kept for next time.", loading.model);
            self.notify(Tone::Plain, text);
            self.abandon_load();
        }
    }

    /// Returns the queued messages to the draft, because they were meant for the model that was loading.
    fn abandon_load(&mut self) {
        self.loading = None;
        self.return_queue_to_draft(None);
    }

    pub(super) fn adopt(&mut self, model: ModelInfo, settings: ReplySettings) {
        // A load can finish just after it was stopped. A running reply would then be credited to the wrong model.
        self.interrupt();
        // A system prompt that came from the settings follows them to the new model. The user's own stays.
        if self.conversation.system == self.settings.system.as_deref().unwrap_or_default() {
            self.conversation.system = settings.system.clone().unwrap_or_default();
        }
        if model.thinks.is_none() && self.changed_think.or(settings.think).is_some() {
            self.notify(Tone::Plain, format!("Loaded {}, which has no switch for thinking.", model.name));
        } else if self.model.is_some() {
            self.notify(Tone::Success, format!("Loaded {}.", model.name));
        }
        if self.remote().map(|remote| &remote.endpoint) != model.remote.as_ref().map(|remote| &remote.endpoint) {
            self.consent.given = None;
        }
        self.model = Some(model);
        self.settings = settings;
        self.gauges = Gauges::default();
        if let Some(sampling) = self.reopened_sampling.take() {
            self.override_sampling(sampling);
        }
        self.measure();
    }

    pub fn remove_model(&mut self, name: Option<&str>) -> Handled {
        let model = name.ok_or("Add the name of the model to remove, or press Delete on it in /model.")?;
        if let Some(loading) = &self.loading {
            return Err(format!("Wait until {} has loaded, or stop it.", loading.model));
        }
        self.start_task(BackgroundTask::PlanRemoval(model.into()));
        Ok(())
    }

    pub(super) fn review_removal(&mut self, plan: Plan) -> Handled {
        let id = &plan.model;
        if self.model.as_ref().is_some_and(|model| model.id == *id) {
            return Err(format!("{id} is in use. Open another model first, or quit and run `llamatty models remove`."));
        }
        if plan.files.is_empty() {
            return Err(format!("llamatty has downloaded or packed no file of {id}, and deletes no others."));
        }
        self.dialogs.push(Box::new(RemovalReview::new(plan)));
        Ok(())
    }

    pub(super) fn removed(&mut self, model: &str, bytes: u64) {
        self.notify(Tone::Success, format!("Removed {model}, which freed {}.", si(bytes)));
    }
}
