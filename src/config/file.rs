//! `config.toml`, read so that each mistake is named with its line.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use toml_edit::{Document, Item, TableLike, Value};

use super::ConfigError;
use super::layer::{KEYS, Layer, Section};
use crate::service::Endpoint;
use crate::spelling::nearest;

#[derive(Debug, Clone, Default)]
pub(super) struct ConfigFile {
    pub top: Layer,
    pub models: BTreeMap<String, Layer>,
    pub presets: BTreeMap<String, Layer>,
    pub keys: Vec<KeyLine>,
    pub endpoints: Vec<Endpoint>,
}

/// A line of `[keys]`, as written. Only the chat knows which keys and commands there are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyLine {
    pub key: String,
    /// `None` unbinds the key.
    pub command: Option<String>,
    pub line: usize,
}

/// A problem, and the bytes of the file that it is about.
pub(super) struct Mistake(Option<Range<usize>>, String);

impl ConfigFile {
    pub fn parse(path: &Path, text: &str) -> Result<Self, ConfigError> {
        Self::read(text).map_err(|Mistake(span, problem)| ConfigError::File {
            path: path.into(),
            line: line_of(text, span),
            problem,
        })
    }

    fn read(text: &str) -> Result<Self, Mistake> {
        let document = Document::parse(text).map_err(|error| {
            let line = text.lines().nth(line_of(text, error.span()) - 1).unwrap_or_default();
            Mistake(error.span(), format!("{}{}", error.message(), likely_cause(line)))
        })?;
        let top = document.as_table();
        let mut file = Self::default();
        for (name, item) in top {
            match name {
                "models" => file.models = sections(top, name, Section::Model)?,
                "presets" => file.presets = sections(top, name, Section::Preset)?,
                "endpoints" => file.endpoints = super::endpoints::read(top)?,
                "keys" => file.keys = key_lines(top, text)?,
                _ => set(&mut file.top, Section::Top, name, item).map_err(|problem| at(top, name, problem))?,
            }
        }
        Ok(file)
    }
}

fn line_of(text: &str, span: Option<Range<usize>>) -> usize {
    1 + text.bytes().take(span.map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count()
}

/// Returns a hint for invalid TOML that looks right, as pasted from a word processor, a web page or
/// a Windows path.
fn likely_cause(line: &str) -> &'static str {
    match line {
        _ if line.contains('\u{a0}') => "; the line has a no-break space, so type its spaces again",
        _ if line.contains(['“', '”', '‘', '’']) => {
            "; the line has curly quotes, and only straight ones enclose a text"
        }
        _ if line.contains('\\') && line.contains('"') => "; put a path with backslashes in single quotes",
        _ => "",
    }
}

fn key_lines(top: &dyn TableLike, text: &str) -> Result<Vec<KeyLine>, Mistake> {
    let misplaced = || at(top, "keys", "keys is a section, headed [keys]".into());
    let table = top.get("keys").and_then(Item::as_table_like).ok_or_else(misplaced)?;
    let read = |(key, item): (&str, &Item)| {
        let command = match (item.as_str().map(str::trim), item.as_bool()) {
            (Some(""), _) | (_, Some(false)) => None,
            (Some(command), _) => Some(command.into()),
            _ => {
                return Err(at(
                    table,
                    key,
                    format!("{key} takes a command, such as \"/retry\", or false to unbind it"),
                ));
            }
        };
        Ok(KeyLine { key: key.into(), command, line: line_of(text, table.key(key).and_then(|key| key.span())) })
    };
    table.iter().map(read).collect()
}

pub(super) fn at(table: &dyn TableLike, name: &str, problem: String) -> Mistake {
    Mistake(table.key(name).and_then(|key| key.span()), problem)
}

fn sections(top: &dyn TableLike, group: &str, kind: Section) -> Result<BTreeMap<String, Layer>, Mistake> {
    let misplaced = || format!("{group} holds sections, each headed [{group}.\"NAME\"]");
    let tables = top.get(group).and_then(Item::as_table_like).ok_or_else(|| at(top, group, misplaced()))?;
    let mut sections = BTreeMap::new();
    for (title, item) in tables.iter() {
        let table = item.as_table_like().ok_or_else(|| at(tables, title, misplaced()))?;
        let mut layer = Layer::default();
        for (name, item) in table.iter() {
            if item.is_table() {
                return Err(at(table, name, format!("a name with a dot needs quotes: [{group}.\"{title}.{name}\"]")));
            }
            set(&mut layer, kind, name, item).map_err(|problem| at(table, name, problem))?;
        }
        sections.insert(title.to_owned(), layer);
    }
    Ok(sections)
}

fn set(layer: &mut Layer, section: Section, name: &str, item: &Item) -> Result<(), String> {
    let Some(key) = KEYS.iter().find(|key| key.name == name) else {
        if name == "endpoint" {
            return Err("name an endpoint in a section [endpoints.NAME], and set model = \"endpoint:NAME\"".into());
        }
        return Err(
            match nearest(name, KEYS.iter().map(|key| key.name).chain(["models", "presets", "keys", "endpoints"])) {
                Some(meant) => format!("no setting is named {name:?}; did you mean {meant}?"),
                None => format!("no setting is named {name:?}; config.example.toml shows them all"),
            },
        );
    };
    if section > key.narrowest {
        return Err(format!("{name} cannot be set in this section; move it to the top of the file"));
    }
    let values = match item.as_value() {
        Some(Value::Array(values)) if name == "stop" => {
            layer.stop = Some(Vec::new());
            values.iter().map(Some).collect()
        }
        value => vec![value],
    };
    for value in values {
        let text = match value {
            Some(Value::String(text)) => text.value().clone(),
            Some(Value::Integer(number)) => number.value().to_string(),
            Some(Value::Float(number)) => number.value().to_string(),
            Some(Value::Boolean(switch)) => switch.value().to_string(),
            _ => return Err(format!("{name} takes a single value, as in {name} = …")),
        };
        (key.set)(layer, &text).map_err(|expected| format!("{name} is {text:?}; {expected}"))?;
    }
    Ok(())
}
