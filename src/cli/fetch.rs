//! Getting a model for a command, with progress on stderr.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::note;
use crate::config::Settings;
use crate::files::si;
use crate::hub::{Hub, Need};
use crate::model::{Engine, Source};
use crate::service::LoadRequest;
use crate::task::{Cancel, Progress, Stage};

/// The model that the settings name, downloaded if need be, and how to load it.
pub fn model(settings: &Settings) -> anyhow::Result<(Source, LoadRequest)> {
    let request = settings.load_request(settings.model());
    Ok((source(&request, Need::Weights(&request.engine))?, request))
}

/// As [`model`], but downloads no weights.
pub fn tokenizer(settings: &Settings) -> anyhow::Result<(Source, LoadRequest)> {
    let request = settings.load_request(settings.model());
    Ok((source(&request, Need::Tokenizer)?, request))
}

pub fn source(request: &LoadRequest, need: Need) -> anyhow::Result<Source> {
    let mut meter = Meter::new(&request.model);
    // Ctrl+C ends the process, and the next run resumes the download.
    request.find(&Hub::from_environment(), need, &Cancel::default(), &mut |progress| meter.show(progress))
}

/// Loads a model's weights.
pub fn engine(source: &Source, request: &LoadRequest) -> anyhow::Result<Box<dyn Engine>> {
    let mut meter = Meter::new(&request.model);
    Ok(source.load(&request.engine, &Cancel::default(), &mut |progress| meter.show(progress))?)
}

/// Shows progress as a bar on a terminal, and goes away when dropped. Elsewhere a download gets one plain line.
pub struct Meter {
    model: String,
    current: Option<(Stage, ProgressBar)>,
}

impl Meter {
    pub fn new(model: &str) -> Self {
        Self { model: model.into(), current: None }
    }

    pub fn show(&mut self, progress: Progress) {
        match &self.current {
            Some((stage, bar)) if *stage == progress.stage => bar.set_position(progress.done),
            _ => {
                self.clear();
                self.current = Some((progress.stage, self.start(progress)));
            }
        }
    }

    pub fn clear(&mut self) {
        if let Some((_, bar)) = self.current.take() {
            bar.finish_and_clear();
        }
    }

    fn start(&self, Progress { stage, done, total }: Progress) -> ProgressBar {
        if stage == Stage::Downloading {
            note(&format!("Downloading {} ({})", self.model, si(total)));
        }
        if !std::io::stderr().is_terminal() {
            return ProgressBar::hidden();
        }
        let template = match stage {
            Stage::Downloading => "{wide_bar} {decimal_bytes} at {decimal_bytes_per_sec}, {eta} left ",
            Stage::Loading => "Loading {bar:30} {percent}%",
            Stage::Uploading => "Loading onto the GPU {bar:30} {percent}%",
            Stage::Prefill => "Reading {bar:30} {pos}/{len} tokens",
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(total).with_style(style).with_position(done);
        // Bytes from an earlier run say nothing about speed.
        bar.reset_eta();
        bar.enable_steady_tick(Duration::from_millis(250));
        bar
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.clear();
    }
}
