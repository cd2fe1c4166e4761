//! Which values of a request's `model` reach the served model.
//!
//! Many clients send a fixed name such as `gpt-4o`, so a name that we do not know reaches it. A name from
//! `llamatty models list` must be the served model's, or the client would take one model's words for another's.

use std::sync::OnceLock;

use axum::http::StatusCode;

use super::error::ApiError;
use crate::hub::{Hub, Listed, ModelName, catalog};

pub struct Names {
    served: ModelName,
    hub: Hub,
    /// Surveyed when first needed, since that reads the header of every model on this machine.
    listed: OnceLock<Vec<Listed>>,
}

impl Names {
    pub fn new(served: ModelName, hub: Hub) -> Self {
        Self { served, hub, listed: OnceLock::new() }
    }

    /// This may wait for the disk. `asked` is a client's text, so it is only compared, and never opened as a path.
    pub fn check(&self, asked: &str) -> Result<(), ApiError> {
        let served = self.served.short();
        let is_own =
            [&served, &self.served.title(), &self.served.id()].iter().any(|own| own.eq_ignore_ascii_case(asked));
        if is_own || self.find(asked).is_none_or(|known| self.is_served(known)) {
            return Ok(());
        }
        let message =
            format!("this server runs {served}, not {asked}; ask for {served}, or start a server with --model {asked}");
        Err(ApiError::new(StatusCode::NOT_FOUND, message).about("model").coded("model_not_found"))
    }

    fn find(&self, asked: &str) -> Option<&Listed> {
        let asked = asked.strip_prefix("hf.co/").unwrap_or(asked);
        let asked = catalog::find(asked).map_or(asked, |entry| &entry.repository);
        let is_meant = |model: &&Listed| {
            let repository =
                model.id.split_once(':').map(|(repository, _)| repository).filter(|name| name.contains('/'));
            [&model.name, &model.id, repository.unwrap_or(&model.id)]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(asked))
        };
        self.listed.get_or_init(|| self.hub.survey()).iter().find(is_meant)
    }

    /// Another quantization or another publisher's copy counts as the same model.
    fn is_served(&self, known: &Listed) -> bool {
        let title = ModelName::parse(&known.id).map_or_else(|_| known.id.clone(), |name| name.title());
        let ModelName::Path(path) = &self.served else { return self.served.title().eq_ignore_ascii_case(&title) };
        // Files and folders are named after their model, with a quantization or a revision added.
        let spelling = path.to_string_lossy().to_lowercase();
        let is_named_so = [&title, &known.name].iter().any(|name| spelling.contains(&name.to_lowercase()));
        is_named_so || known.path.as_ref().is_some_and(|other| other.canonicalize().ok() == path.canonicalize().ok())
    }
}
