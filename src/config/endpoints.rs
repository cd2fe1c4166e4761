//! The remote engines that the user has named: in `[endpoints.NAME]` sections, or with `--endpoint`.

use std::time::Duration;

use toml_edit::{Item, TableLike};

use super::file::{Mistake, at};
use super::{ConfigError, Settings};
use crate::service::{Endpoint, RemoteId};

impl Settings {
    pub fn endpoints(&self) -> Vec<Endpoint> {
        let seconds = self.top_layers().find_map(|layer| layer.endpoint_timeout);
        let mut endpoints = self.file.endpoints.clone();
        endpoints.extend(self.flags.endpoint.clone());
        for endpoint in &mut endpoints {
            endpoint.stall_timeout = seconds.map_or(Endpoint::STALL_TIMEOUT, Duration::from_secs);
        }
        endpoints
    }

    /// Selects the endpoint with this name or URL, so that `--model` names one of its models.
    /// Without that flag, the `resumed` model is used if it belongs to this endpoint. Returns a
    /// name that contains no credentials.
    pub fn start_at(&mut self, given: &str, resumed: Option<&str>) -> Result<String, ConfigError> {
        let endpoint = match self.file.endpoints.iter().find(|endpoint| endpoint.name == given) {
            Some(endpoint) => endpoint,
            None => self.flags.endpoint.insert(Endpoint::at(given).map_err(ConfigError::Endpoint)?),
        };
        let resumed = resumed.and_then(RemoteId::parse).filter(|id| id.endpoint == endpoint.name);
        self.flags.layer.model =
            Some(endpoint.id(self.flags.layer.model.as_deref().or(resumed.and_then(|id| id.model))));
        Ok(endpoint.name.clone())
    }
}

/// Reads the `[endpoints]` sections. Errors never quote a value, because it may be an API key in
/// the wrong place.
pub(super) fn read(top: &dyn TableLike) -> Result<Vec<Endpoint>, Mistake> {
    let misplaced = || at(top, "endpoints", "endpoints holds sections, each headed [endpoints.NAME]".into());
    let tables = top.get("endpoints").and_then(Item::as_table_like).ok_or_else(misplaced)?;
    let read_one = |(name, item): (&str, &Item)| {
        let table = item.as_table_like().ok_or_else(misplaced)?;
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
            return Err(at(tables, name, "an endpoint's name has only small letters, digits and hyphens".into()));
        }
        let is_sound = |key: &str, item: &Item| ["url", "model", "key_env"].contains(&key) && item.is_str();
        if let Some((key, _)) = table.iter().find(|(key, item)| !is_sound(key, item)) {
            let problem =
                "an endpoint has url, model and key_env, each a text in quotes; its key belongs in a variable";
            return Err(at(table, key, problem.into()));
        }
        let text = |key| table.get(key).and_then(Item::as_str);
        let url = text("url").ok_or_else(|| at(tables, name, format!("the endpoint {name} needs a url")))?;
        let mut endpoint = Endpoint::at(url).map_err(|expected| at(table, "url", expected.into()))?.named(name);
        endpoint.model = text("model").map(String::from);
        if let Some(variable) = text("key_env") {
            if variable.is_empty()
                || !variable.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
            {
                return Err(at(table, "key_env", "key_env is the name of a variable, in capitals, not a key".into()));
            }
            endpoint.key_variable = variable.into();
        }
        Ok(endpoint)
    };
    tables.iter().map(read_one).collect()
}
