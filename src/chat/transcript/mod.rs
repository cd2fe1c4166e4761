//! A conversation as a file.

mod html;
mod import;
mod json;
mod markdown;
mod mathml;
mod sections;
mod text;

use std::io;
use std::path::{Path, PathBuf, is_separator};

pub use import::import;

pub use self::sections::NO_PROMPT;
use super::{Conversation, Ending, Reply};
use crate::files::write_atomically;
use crate::generate::Sampling;
use crate::text::Role;

pub struct Format {
    pub extension: &'static str,
    pub render: fn(&Conversation) -> String,
}

/// The first is the default.
pub const FORMATS: &[Format] = &[
    Format { extension: "md", render: markdown::render },
    Format { extension: "json", render: json::render },
    Format { extension: "html", render: html::render },
    Format { extension: "txt", render: text::render },
];

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error("{} exists already", .0.display())]
    Exists(PathBuf),
    #[error("cannot tell a format from the name {}; end it in {}", .0.display(), extensions())]
    UnknownFormat(PathBuf),
    #[error("cannot write {}: {cause}; choose another place", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

fn extensions() -> String {
    FORMATS.iter().map(|format| format!(".{}", format.extension)).collect::<Vec<_>>().join(" or ")
}

/// Writes a transcript in the format that the path's extension names, and returns where it went.
///
/// A folder gets a file named after the conversation, and a bare name gets the default extension. The file appears
/// whole or not at all.
pub fn save(conversation: &Conversation, path: &Path, replace: bool) -> Result<PathBuf, SaveError> {
    let path = destination(conversation, path, FORMATS[0].extension);
    let extension = path.extension().unwrap_or_default();
    let Some(format) = FORMATS.iter().find(|format| extension.eq_ignore_ascii_case(format.extension)) else {
        return Err(SaveError::UnknownFormat(path));
    };
    if !replace && path.exists() {
        return Err(SaveError::Exists(path));
    }
    match write_atomically(&path, (format.render)(conversation).as_bytes()) {
        Ok(()) => Ok(path),
        Err(cause) => Err(SaveError::Write { path, cause }),
    }
}

fn title(conversation: &Conversation) -> String {
    conversation.title().unwrap_or_else(|| "Conversation".into())
}

fn speaker(role: Role) -> &'static str {
    match role {
        Role::System => "System",
        Role::User => "You",
        Role::Assistant => "Assistant",
    }
}

/// A reply's model, seed, sampling settings and ending, on one line.
fn facts(reply: &Reply) -> String {
    let mut facts = vec![format!("{} {}", reply.model_name(), reply.weights), format!("seed {}", reply.seed)];
    facts.extend(reply.sampling.iter().map(|change| {
        let from = if change.token > 0 { format!("from token {}: ", change.token) } else { String::new() };
        format!("{from}{}", settings(&change.sampling))
    }));
    facts.extend(reply.finish.and_then(Ending::remark).map(String::from));
    facts.join(" · ")
}

/// Temperature, top-p and every other setting that is on, since the seed repeats a reply only with all of them.
fn settings(sampling: &Sampling) -> String {
    let Sampling { temperature, top_p, top_k, min_p, repeat_penalty, presence_penalty, frequency_penalty } = *sampling;
    let others = [
        (top_k != 0).then(|| format!(", top-k {top_k}")),
        (min_p != 0.0).then(|| format!(", min-p {min_p}")),
        (repeat_penalty != 1.0).then(|| format!(", repeat-penalty {repeat_penalty}")),
        (presence_penalty != 0.0).then(|| format!(", presence-penalty {presence_penalty}")),
        (frequency_penalty != 0.0).then(|| format!(", frequency-penalty {frequency_penalty}")),
    ];
    let others: String = others.into_iter().flatten().collect();
    format!("temperature {temperature}, top-p {top_p}{others}")
}

/// The file that `path` stands for, where a folder or a bare name gets this extension.
pub fn destination(conversation: &Conversation, path: &Path, extension: &str) -> PathBuf {
    let is_folder = path.as_os_str().is_empty() || path.is_dir() || path.to_string_lossy().ends_with(is_separator);
    let path = if is_folder { path.join(file_stem(conversation)) } else { path.to_owned() };
    if path.extension().is_none() { path.with_extension(extension) } else { path }
}

fn file_stem(conversation: &Conversation) -> String {
    let title = conversation.title().unwrap_or_default().to_lowercase();
    let words = title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let stem = ["chat"].into_iter().chain(words.take(6)).collect::<Vec<_>>().join("-");
    // A title in a script without spaces is one long word, and a file's name has 255 bytes at most.
    stem[..stem.floor_char_boundary(200)].into()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::chat::conversation::tests::conversation;

    #[test]
    fn a_transcript_names_every_setting_that_is_on() {
        assert_eq!(settings(&Sampling::default()), "temperature 0.7, top-p 0.9");
        let sampling = Sampling {
            top_k: 40,
            min_p: 0.05,
            repeat_penalty: 1.1,
            presence_penalty: 0.5,
            frequency_penalty: -1.0,
            ..Sampling::default()
        };
        let others = "top-k 40, min-p 0.05, repeat-penalty 1.1, presence-penalty 0.5, frequency-penalty -1";
        assert_eq!(settings(&sampling), format!("temperature 0.7, top-p 0.9, {others}"));
    }

    #[test]
    fn a_file_is_replaced_only_on_request() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notes.md");
        fs::write(&path, "mine").unwrap();
        assert!(matches!(save(&conversation(&["hello"]), &path, false), Err(SaveError::Exists(_))));
        assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
        save(&conversation(&["hello"]), &path, true).unwrap();
        assert!(fs::read_to_string(&path).unwrap().contains("hello"));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn the_name_chooses_the_place_and_the_format() {
        let folder = tempfile::tempdir().unwrap();
        let save = |name| save(&conversation(&["Why is ../the sky blue?"]), &folder.path().join(name), false);
        assert_eq!(save("").unwrap(), folder.path().join("chat-why-is-the-sky-blue.md"));
        assert_eq!(save("bare").unwrap(), folder.path().join("bare.md"));
        assert!(fs::read_to_string(save("tree.JSON").unwrap()).unwrap().starts_with('{'));
        assert!(save("sky.pdf").unwrap_err().to_string().contains(".md or .json"));
        assert!(save("bare.md/sky.md").unwrap_err().to_string().starts_with("cannot write"));
    }
}
