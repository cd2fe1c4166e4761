//! The threads that run [`BackgroundTask`]s, the clipboard and the external editor. All report on one channel.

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

/// A background task's result, and the new settings if it changed them.
pub type Finished = (TaskResult, Option<Settings>);

/// Dropping it waits for the background tasks that write, so that quitting loses no setting.
pub struct BackgroundTasks {
    hub: Hub,
    /// The queue and thread that run the tasks that write, one at a time and in order.
    writer: Option<(Sender<TaskRequest>, JoinHandle<()>)>,
    pub clipboard: Clipboard,
    reporter: Sender<Finished>,
    pub finished: Receiver<Finished>,
}

struct TaskRequest {
    task: BackgroundTask,
    hub: Hub,
    settings: Settings,
    model: Option<ModelInfo>,
}

impl BackgroundTasks {
    pub fn spawn(hub: Hub) -> io::Result<Self> {
        let (queue, requests) = unbounded::<TaskRequest>();
        let (reporter, finished) = unbounded();
        let reports = reporter.clone();
        let serve = move || {
            for request in requests {
                let _ = reports.send(request.finish());
            }
        };
        let writer = Some((queue, task::spawn("task-writer", serve)?));
        Ok(Self { hub, writer, clipboard: Clipboard::spawn(reporter.clone())?, reporter, finished })
    }

    /// `model` is the one that is loaded.
    pub fn send(&self, task: BackgroundTask, settings: &Settings, model: Option<&ModelInfo>) -> io::Result<()> {
        let request = TaskRequest { task, hub: self.hub.clone(), settings: settings.clone(), model: model.cloned() };
        match self.writer.as_ref().filter(|_| !request.is_read_only()) {
            Some((queue, _)) => queue.send(request).map_err(|error| io::Error::other(error.to_string())),
            None => self.spawn_detached(|| request.finish()),
        }
    }

    pub fn edit(&self, text: String) -> io::Result<()> {
        let failure = |problem| TaskResult::NotEdited { problem, saved: None };
        self.spawn_detached(move || answer(|| Ok((external::edit(&text), None)), failure))
    }

    /// Runs `work` on its own thread, because it may block indefinitely. Neither later tasks nor quitting wait for it.
    fn spawn_detached(&self, work: impl FnOnce() -> Finished + Send + 'static) -> io::Result<()> {
        let reporter = self.reporter.clone();
        task::spawn("task", move || drop(reporter.send(work())))?;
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

/// Runs `work`, and turns an error or a panic into a result with `failure`, because the screen waits for one.
fn answer(work: impl FnOnce() -> anyhow::Result<Finished>, failure: impl FnOnce(String) -> TaskResult) -> Finished {
    let outcome = catch_panic("the command", work).unwrap_or_else(|crash| Err(crash.into()));
    outcome.unwrap_or_else(|error| (failure(error.to_string()), None))
}

impl TaskRequest {
    fn is_read_only(&self) -> bool {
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
        let hub = &self.hub;
        let folders = &self.settings.folders;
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
                let file = saved.folders.config_file.clone();
                let presets = saved.presets();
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
    fn a_task_that_panics_is_still_answered() {
        let (done, _) = answer(|| panic!("on cue"), TaskResult::Failed);
        assert!(matches!(done, TaskResult::Failed(problem) if problem.contains("(on cue)")));
    }
}
