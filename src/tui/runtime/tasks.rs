//! The threads that do [`BackgroundTask`]s, copy, and wait for the user's editor. All answer on one channel.

use std::io;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::clipboard::Clipboard;
use super::{external, files};
use crate::chat::transcript;
use crate::config::{Settings, prompts};
use crate::hub::{Hub, Machine, ModelName};
use crate::service::ModelInfo;
use crate::task::{self, catch_panic};
use crate::tui::state::{BackgroundTask, Configured, Plan, TaskResult};

/// How a background task went, and the settings if it changed them.
pub type Finished = (TaskResult, Option<Settings>);

/// Dropping it waits for the background tasks that write, so that quitting loses no setting.
pub struct BackgroundTasks {
    hub: Hub,
    /// For the background tasks that write, one at a time and in order.
    writer: Option<(Sender<Order>, JoinHandle<()>)>,
    pub clipboard: Clipboard,
    reporter: Sender<Finished>,
    pub finished: Receiver<Finished>,
}

struct Order {
    task: BackgroundTask,
    hub: Hub,
    settings: Settings,
    model: Option<ModelInfo>,
}

impl BackgroundTasks {
    pub fn spawn(hub: Hub) -> io::Result<Self> {
        let ((queue, orders), (reporter, finished)) = (unbounded::<Order>(), unbounded());
        let reports = reporter.clone();
        let serve = move || orders.iter().for_each(|order| drop(reports.send(order.finish())));
        let writer = Some((queue, task::spawn("chores", serve)?));
        Ok(Self { hub, writer, clipboard: Clipboard::spawn(reporter.clone())?, reporter, finished })
    }

    /// `model` is the one that is loaded.
    pub fn send(&self, task: BackgroundTask, settings: &Settings, model: Option<&ModelInfo>) -> io::Result<()> {
        let order = Order { task, hub: self.hub.clone(), settings: settings.clone(), model: model.cloned() };
        match self.writer.as_ref().filter(|_| !order.only_looks()) {
            Some((queue, _)) => queue.send(order).map_err(|error| io::Error::other(error.to_string())),
            None => self.apart(|| order.finish()),
        }
    }

    pub fn edit(&self, text: String) -> io::Result<()> {
        let failure = |problem| TaskResult::NotEdited { problem, saved: None };
        self.apart(move || answer(|| Ok((external::edit(&text), None)), failure))
    }

    /// For work that may take for ever. Neither a later background task nor quitting waits for it.
    fn apart(&self, work: impl FnOnce() -> Finished + Send + 'static) -> io::Result<()> {
        let reporter = self.reporter.clone();
        task::spawn("chore", move || drop(reporter.send(work())))?;
        Ok(())
    }
}

impl Drop for BackgroundTasks {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.writer.take() {
            drop(queue);
            let _ = thread.join();
        }
    }
}

/// The screen waits for an answer, so an error or a panic becomes one too, by way of `failure`.
fn answer(work: impl FnOnce() -> anyhow::Result<Finished>, failure: impl FnOnce(String) -> TaskResult) -> Finished {
    let outcome = catch_panic("the command", work).unwrap_or_else(|crash| Err(crash.into()));
    outcome.unwrap_or_else(|error| (failure(error.to_string()), None))
}

impl Order {
    fn only_looks(&self) -> bool {
        use BackgroundTask::*;
        matches!(self.task, Offer(_) | Read(..) | ReadDrop(..) | Prompts(_) | ListModels | MeasureMachine)
    }

    fn finish(self) -> Finished {
        match self.task {
            BackgroundTask::Read(job, _) | BackgroundTask::ReadDrop(job, _) => {
                answer(|| self.carry_out(), |problem| TaskResult::Read(job, Err(problem)))
            }
            _ => answer(|| self.carry_out(), TaskResult::Failed),
        }
    }

    fn carry_out(self) -> anyhow::Result<Finished> {
        let (hub, folders) = (&self.hub, &self.settings.folders);
        let done = match self.task {
            BackgroundTask::Offer(listing) => {
                let choices = files::choices(&listing, hub, folders);
                TaskResult::Offered(listing, choices)
            }
            BackgroundTask::Read(job, typed) => TaskResult::Read(job, files::attachments(&typed)),
            BackgroundTask::ReadDrop(job, pasted) => TaskResult::Read(job, files::dropped(&pasted)),
            BackgroundTask::Prompts(name) => TaskResult::Prompts(name, prompts::all(&folders.prompts())),
            BackgroundTask::ListModels => {
                let mut models = hub.models();
                if let Some(machine) = Machine::recall(&folders.bandwidth()) {
                    machine.mark_best(&mut models);
                }
                TaskResult::Listed(models)
            }
            BackgroundTask::MeasureMachine => TaskResult::Measured(Machine::measure(&folders.bandwidth())),
            BackgroundTask::PlanRemoval(model) => {
                let name = ModelName::parse(&model)?;
                TaskResult::Planned(Plan { model: name.id(), files: hub.plan_removal(&name, &folders.packed())?.files })
            }
            BackgroundTask::Remove(Plan { model, files }) => {
                // Planned again, because another program may have begun to use a file while the question was open.
                let mut removal = hub.plan_removal(&ModelName::parse(&model)?, &folders.packed())?;
                removal.files.retain(|(path, _)| files.iter().any(|(shown, _)| shown == path));
                let bytes = removal.bytes();
                removal.carry_out()?;
                TaskResult::Removed { model, bytes }
            }
            BackgroundTask::Save { conversation, path, replace } => {
                TaskResult::Saved(transcript::save(&conversation, &path, replace))
            }
            BackgroundTask::SavePrompt { name, text, replace } => {
                files::save_prompt(&folders.prompts(), name, text, replace)
            }
            BackgroundTask::Theme(name) => return Ok(super::themes::choose(name.as_deref(), &self.settings)),
            BackgroundTask::Configure(change) => {
                let saved = self.settings.save(&change)?;
                let settings = self.model.map(|model| saved.for_model(&model.id, &model.recommended));
                let (file, presets) = (saved.folders.config_file.clone(), saved.presets());
                return Ok((
                    TaskResult::Configured(Box::new(Configured { change, file, presets, settings })),
                    Some(saved),
                ));
            }
        };
        Ok((done, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chore_that_panics_is_still_answered() {
        let (done, _) = answer(|| panic!("on cue"), TaskResult::Failed);
        assert!(matches!(done, TaskResult::Failed(problem) if problem.contains("(on cue)")));
    }
}
