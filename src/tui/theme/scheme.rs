//! A theme as its file has it: colours for dark terminals and for light ones.

use std::path::Path;

use toml_edit::{Document, TableLike};

use super::Rgb;
use crate::files::read_text;
use crate::spelling::nearest;

const MAX_FILE_BYTES: u64 = 1 << 16;

#[rustfmt::skip]
const ROLES: [&str; 15] = [
    "accent", "user", "assistant", "system", "muted", "faint", "good", "warning", "error",
    "keyword", "string", "number", "comment", "function", "type",
];

/// The first is the default.
const BUILT_IN: [(&str, &str); 6] = [
    ("violet", include_str!("../../../assets/themes/violet.toml")),
    ("ember", include_str!("../../../assets/themes/ember.toml")),
    ("lagoon", include_str!("../../../assets/themes/lagoon.toml")),
    ("moss", include_str!("../../../assets/themes/moss.toml")),
    ("rose", include_str!("../../../assets/themes/rose.toml")),
    ("graphite", include_str!("../../../assets/themes/graphite.toml")),
];
const TERMINAL: &str = "terminal";

type Colors = [Rgb; ROLES.len()];

#[derive(Debug, Clone, PartialEq)]
pub struct Scheme {
    pub name: String,
    pub about: String,
    /// The colours for dark and for light backgrounds. `None` uses the terminal's own 16.
    colors: Option<[Colors; 2]>,
}

impl Default for Scheme {
    fn default() -> Self {
        let (name, text) = BUILT_IN[0];
        Self::parse(name, text, [[Rgb::DARK; ROLES.len()]; 2]).expect("a test reads every built-in theme")
    }
}

/// The built-in themes, then those in the user's folder.
pub fn names(folder: &Path) -> Vec<String> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml"));
    let mut own: Vec<String> = files.filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned())).collect();
    let built_in: Vec<String> = BUILT_IN.iter().map(|(name, _)| *name).chain([TERMINAL]).map(String::from).collect();
    own.retain(|name| !built_in.contains(name) && !name.starts_with('.'));
    own.sort();
    [built_in, own].concat()
}

impl Scheme {
    /// A file in `folder` overrides the built-in theme of the same name, and inherits the colours
    /// that it leaves out.
    pub fn load(name: &str, folder: &Path) -> Result<Self, String> {
        let names = names(folder);
        let Some(name) = names.iter().find(|known| known.eq_ignore_ascii_case(name)) else {
            return Err(format!("There is no theme {name:?}; choose from {}.", names.join(", ")));
        };
        let base = Self::default().colors.unwrap_or([[Rgb::DARK; ROLES.len()]; 2]);
        let built_in = match BUILT_IN.iter().find(|(known, _)| known == name) {
            Some((_, text)) => Self::parse(name, text, base)?,
            None => Self { name: name.clone(), about: "Your terminal's own 16 colours".into(), colors: None },
        };
        let path = folder.join(format!("{name}.toml"));
        if path.symlink_metadata().is_err() {
            return Ok(built_in);
        }
        let text = read_text(&path, MAX_FILE_BYTES).map_err(|error| error.to_string())?;
        Self::parse(name, &text, built_in.colors.unwrap_or(base))
            .map_err(|error| format!("{}, {error}", path.display()))
    }

    fn parse(name: &str, text: &str, mut colors: [Colors; 2]) -> Result<Self, String> {
        let at = |span: Option<std::ops::Range<usize>>, problem: &str| {
            let before = text.bytes().take(span.map_or(0, |span| span.start));
            format!("line {}: {problem}", 1 + before.filter(|&byte| byte == b'\n').count())
        };
        let document = Document::parse(text).map_err(|error| at(error.span(), error.message()))?;
        let top: &dyn TableLike = document.as_table();
        for (section, colors) in ["dark", "light"].into_iter().zip(&mut colors) {
            let shared = top.iter().filter(|(key, item)| match *key {
                "about" => !item.is_str(),
                "dark" | "light" => !item.is_table_like(),
                _ => true,
            });
            let own = top.get(section).and_then(|item| item.as_table_like()).into_iter().flat_map(TableLike::iter);
            for (key, item) in shared.chain(own) {
                let Some(role) = ROLES.iter().position(|role| *role == key) else {
                    let advice = match nearest(key, ROLES) {
                        Some(meant) => format!("did you mean {meant}?"),
                        None => format!("under [dark] or [light], set {}", ROLES.join(", ")),
                    };
                    return Err(at(item.span(), &format!("no colour is named {key:?}; {advice}")));
                };
                let expected = || at(item.span(), &format!("{key} takes a colour in quotes, such as \"#b69cff\""));
                colors[role] = item.as_str().and_then(Rgb::parse).ok_or_else(expected)?;
            }
        }
        let about = top.get("about").and_then(|item| item.as_str()).unwrap_or("Your own").into();
        Ok(Self { name: name.into(), about, colors: Some(colors) })
    }

    /// Returns the colours in the order of `ROLES`. For an unknown background, they are halfway
    /// between the dark and light ones, which is legible on both.
    pub(super) fn on(&self, background: Option<Rgb>) -> Option<Colors> {
        let [dark, light] = self.colors?;
        let share = background.map_or(0.5, |background| if background.is_dark() { 0.0 } else { 1.0 });
        Some(std::array::from_fn(|role| dark[role].mix(light[role], share)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(bytes: &[u8]) -> Result<Scheme, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("mine.toml"), bytes).unwrap();
        Scheme::load("Mine", folder.path())
    }

    /// As WCAG 2 defines it.
    fn contrast(a: Rgb, b: Rgb) -> f32 {
        let [a, b] = [a, b].map(|Rgb(color)| {
            let linear = |c: f32| if c <= 0.04045 { c / 12.92 } else { ((c + 0.055) / 1.055).powf(2.4) };
            let [red, green, blue] = color.map(|c| linear(f32::from(c) / 255.0));
            0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05
        });
        a.max(b) / a.min(b)
    }

    #[test]
    fn the_text_of_every_built_in_theme_is_legible() {
        for (name, _) in BUILT_IN {
            let scheme = Scheme::load(name, Path::new("nowhere")).unwrap();
            for background in [Rgb::DARK, Rgb::LIGHT] {
                let roles = || ROLES.iter().zip(0..).filter(|(role, _)| **role != "faint");
                for (known, least) in [(Some(background), 4.5), (None, 2.8)] {
                    let colors = scheme.on(known).unwrap();
                    let poor = roles().find(|&(_, index)| contrast(colors[index], background) < least);
                    assert_eq!(poor, None, "{name} on {background:?}");
                }
            }
        }
    }

    #[test]
    fn a_users_theme_changes_only_what_it_names() {
        let scheme = own(b"\xef\xbb\xbfaccent = \"#010203\"\r\n[light]\r\naccent = \"#0A0b0c\"\r\n").unwrap();
        let [dark, light] = scheme.colors.unwrap();
        assert_eq!([dark[0], light[0]], [Rgb([1, 2, 3]), Rgb([10, 11, 12])]);
        assert_eq!(dark[1..], Scheme::default().colors.unwrap()[0][1..]);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let error = |text: &str| own(text.as_bytes()).unwrap_err();
        assert!(
            error("[dark]\nacent = \"#000000\"")
                .ends_with("line 2: no colour is named \"acent\"; did you mean accent?")
        );
        assert!(error("\n\nuser = \"#+12345\"").contains("mine.toml, line 3: user takes a colour"));
        assert!(error("user = #123456").contains("line 1"));
    }
}
