//! Changing a few values in `config.toml`, and leaving all else as its owner wrote it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use super::{ConfigError, ConfigFile, MAX_FILE_BYTES, Settings, id_of, is_same_model};
use crate::files::{Replacement, is_stream, read_text_from};
use crate::generate::SamplingOverrides;
use crate::hub::catalog;

/// How many times to retry a save when another program keeps changing the file.
const ATTEMPTS: usize = 3;

/// The section of the file that a change is written to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Destination {
    Top,
    /// A model's section, identified by any of the model's names.
    Model(String),
    Preset(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub place: Destination,
    pub sampling: SamplingOverrides,
    pub system: Option<String>,
}

impl Settings {
    /// Applies the change to the file as it is now, in case it was edited since it was read, and
    /// returns the new settings.
    pub fn save(&self, change: &Change) -> Result<Self, ConfigError> {
        self.rewrite(|document, file| change.apply(document, file))
    }

    pub(super) fn rewrite(&self, edit: impl Fn(&mut DocumentMut, &ConfigFile)) -> Result<Self, ConfigError> {
        let path = &self.folders.config_file;
        let unwritable = |cause| ConfigError::Unwritable { path: path.clone(), cause };
        if is_stream(path) {
            return Err(unwritable(io::Error::other("it is a pipe or a device")));
        }
        let _lock = self.lock_for_saving();
        let decode = |bytes: &[u8]| read_text_from(bytes, &path.display().to_string(), MAX_FILE_BYTES);
        for _ in 0..ATTEMPTS {
            let mut replacement = Replacement::of(path).map_err(unwritable)?;
            let before = read_bytes(path).map_err(unwritable)?;
            let text = decode(&before)?;
            let file = ConfigFile::parse(path, &text)?;
            let mut document: DocumentMut = text.parse().map_err(|error| unwritable(io::Error::other(error)))?;
            edit(&mut document, &file);

            let after = encode_like(&before, &document.to_string());
            let settings = Self { file: ConfigFile::parse(path, &decode(&after)?)?, ..self.clone() };
            settings.check_presets()?;
            let is_unchanged = || read_bytes(path).is_ok_and(|now| now == before);
            if replacement.write_all(&after).and_then(|()| replacement.finish_if(is_unchanged)).map_err(unwritable)? {
                return Ok(settings);
            }
        }
        Err(unwritable(io::Error::other("another program keeps changing it")))
    }

    /// Takes a lock that stops other instances from saving at the same moment. If that fails, the
    /// comparison just before the rename still protects their changes.
    fn lock_for_saving(&self) -> Option<File> {
        fs::create_dir_all(&self.folders.data).ok()?;
        File::create(self.folders.data.join("config.lock")).ok().filter(|file| file.lock().is_ok())
    }
}

impl Change {
    fn apply(&self, document: &mut DocumentMut, file: &ConfigFile) {
        let table = match &self.place {
            Destination::Top => document.as_table_mut(),
            Destination::Preset(name) => section(document, "presets", name),
            Destination::Model(model) => {
                let id = id_of(model);
                let existing = file.models.keys().find(|name| is_same_model(name, model));
                section(document, "models", existing.or(catalog::named(&id).map(|entry| &entry.name)).unwrap_or(&id))
            }
        };
        for (name, value) in self.values() {
            set(table, name, value);
        }
    }

    /// Lists the changed values under their names in the file.
    pub fn values(&self) -> impl Iterator<Item = (&'static str, Value)> {
        let SamplingOverrides { temperature, top_p, top_k, min_p, repeat_penalty, presence_penalty, frequency_penalty } =
            self.sampling;
        // The value goes through its decimal text, because widening 0.7 to f64 would write
        // 0.699999988079071.
        let float = |value: Option<f32>| value.and_then(|value| format!("{value:?}").parse::<Value>().ok());
        let values = [
            ("temperature", float(temperature)),
            ("top_p", float(top_p)),
            ("top_k", top_k.map(|count| i64::try_from(count).unwrap_or(i64::MAX).into())),
            ("min_p", float(min_p)),
            ("repeat_penalty", float(repeat_penalty)),
            ("presence_penalty", float(presence_penalty)),
            ("frequency_penalty", float(frequency_penalty)),
            ("system", self.system.as_ref().map(Value::from)),
        ];
        values.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

/// Keeps the comments above and beside a value that is replaced.
pub(super) fn set(table: &mut dyn TableLike, name: &str, mut value: Value) {
    match table.get_mut(name).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(name, value.into())),
    }
}

/// Returns the table `[group.name]`, and creates it if it is missing. The document must have been
/// validated.
fn section<'a>(document: &'a mut DocumentMut, group: &str, name: &str) -> &'a mut dyn TableLike {
    let mut new = Table::new();
    let is_new = document.get(group).is_none_or(|group| group.is_table() && group.get(name).is_none());
    if is_new {
        // A new section goes below the file's closing comments. Above them, it would capture any
        // setting that the user later uncomments.
        let comments = document.trailing().as_str().unwrap_or_default().trim_end().to_owned();
        let gap = if comments.is_empty() { if document.is_empty() { "" } else { "\n" } } else { "\n\n" };
        new.decor_mut().set_prefix(comments + gap);
        new.set_position(Some(isize::MAX));
        document.set_trailing("");
    }
    let mut headless = Table::new();
    headless.set_implicit(true);
    let group = document.entry(group).or_insert(headless.into()).as_table_like_mut().expect("the file was checked");
    if !group.contains_key(name) {
        group.insert(name, new.into());
    }
    group.get_mut(name).and_then(Item::as_table_like_mut).expect("the file was checked")
}

/// Reads the file, treating a missing one as empty. It stops one byte past the limit, so that the
/// caller can detect that.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Ok(file) => io::copy(&mut io::Read::take(file, MAX_FILE_BYTES + 1), &mut bytes).map(|_| bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(bytes),
        Err(error) => Err(error),
    }
}

/// Encodes `text` with the byte-order mark and the encoding of `original`, and with its most common
/// line ending.
fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let count = |wanted| original.iter().filter(|&&byte| byte == wanted).count();
    let text = if 2 * count(b'\r') > count(b'\n') { text.replace('\n', "\r\n") } else { text.into() };
    let (encoding, mark) = Encoding::for_bom(original).unzip();
    let mut bytes = original[..mark.unwrap_or(0)].to_vec();
    match encoding {
        Some(encoding) if encoding == UTF_16LE => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
        Some(encoding) if encoding == UTF_16BE => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
        _ => bytes.extend(text.bytes()),
    }
    bytes
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use std::cell::Cell;

    use proptest::prelude::*;
    use tempfile::TempDir;

    use super::*;
    use crate::config::{Flags, Folders};

    fn home(file: impl AsRef<[u8]>) -> (TempDir, Settings, PathBuf) {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("config.toml");
        fs::write(&path, file).unwrap();
        let settings = Settings::load_from(Flags::default(), Folders::under(home.path()), |_| None).unwrap();
        (home, settings, path)
    }

    fn warmer(place: Destination) -> Change {
        Change { place, sampling: SamplingOverrides { temperature: Some(0.85), ..Default::default() }, system: None }
    }

    fn saved(file: &str, place: Destination) -> String {
        let (_home, settings, path) = home(file);
        settings.save(&warmer(place)).unwrap();
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn only_the_value_changes() {
        let file = "# Mine\ntemperature  =  0.1 # cool\n\n[models.\"SmolLM2-135M-Instruct\"] # small\ntemperature = 2\n# end\n";
        assert_eq!(saved(file, Destination::Top), file.replace("0.1", "0.85"));
        assert_eq!(saved(file, Destination::Model("smollm2-135m".into())), file.replace("= 2", "= 0.85"));
    }

    #[test]
    fn a_new_section_goes_below_everything() {
        let model = || Destination::Model("HuggingFaceTB/SmolLM2-1.7B-Instruct".into());
        let section = "[models.\"smollm2-1.7b\"]\ntemperature = 0.85\n";
        assert_eq!(saved("", model()), section);
        for file in ["seed = 1\n", "#top_p = 0.9\n", "[models.a]\nseed = 1\n[presets.b]\n#seed = 2\n"] {
            assert_eq!(saved(file, model()), format!("{file}\n{section}"));
        }
    }

    #[test]
    fn the_mark_the_encoding_and_the_line_endings_stay() {
        let forms: [fn(&str) -> Vec<u8>; 3] = [
            |text| text.into(),
            |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for encode in forms {
            let (_home, settings, path) = home(encode("\u{feff}# café\r\nseed = 1\r\n"));
            settings.save(&warmer(Destination::Top)).unwrap();
            assert_eq!(fs::read(path).unwrap(), encode("\u{feff}# café\r\nseed = 1\r\ntemperature = 0.85\r\n"));
        }
    }

    #[test]
    fn edits_made_meanwhile_stay_even_in_the_middle_of_saving() {
        let (_home, settings, path) = home("seed = 1\n");
        fs::write(&path, "seed = 2\n").unwrap();
        assert_eq!(settings.save(&warmer(Destination::Top)).unwrap().file.top.seed, Some(2));

        let has_meddled = Cell::new(false);
        let meddle = |document: &mut DocumentMut, _: &ConfigFile| {
            if !has_meddled.replace(true) {
                fs::write(&path, "seed = 3\n").unwrap();
            }
            set(document.as_table_mut(), "top_k", 5.into());
        };
        settings.rewrite(meddle).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "seed = 3\ntop_k = 5\n");
    }

    #[test]
    fn a_file_with_a_mistake_or_marked_read_only_is_left_alone() {
        let (_home, settings, path) = home("");
        let refusal = || settings.save(&warmer(Destination::Top)).unwrap_err().to_string();
        fs::write(&path, "\nsede = 1").unwrap();
        assert!(refusal().contains("line 2"));
        let mut permissions = fs::metadata(&path).unwrap().permissions();
        permissions.set_readonly(true);
        fs::set_permissions(&path, permissions).unwrap();
        assert!(refusal().contains("read-only"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "\nsede = 1");
    }

    #[cfg(unix)]
    #[test]
    fn a_link_stays_a_link() {
        let (home, settings, path) = home("");
        fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink("dotfiles/llamatty.toml", &path).unwrap();
        for place in [Destination::Top, Destination::Preset("mine".into())] {
            settings.save(&warmer(place)).unwrap();
        }
        let text = fs::read_to_string(home.path().join("dotfiles/llamatty.toml")).unwrap();
        assert_eq!((path.is_symlink(), &*text), (true, "temperature = 0.85\n\n[presets.mine]\ntemperature = 0.85\n"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_saved_reads_back_and_no_comment_goes(
            file in prop::sample::select(vec![
                "# kept", "system = 'a' # kept\r\n", "models = { b = { seed = 1 } } # kept\n", "# kept\nmodels.a.seed = 1\n",
                "models.b.seed = 1\n# kept\n", "[models] # kept\na = {}\n", "# kept\n[presets.a]\n", "presets = {}\n# kept",
            ]),
            place in prop::sample::select(vec![Destination::Top, Destination::Model("a".into()), Destination::Preset("a.b c".into())]),
            system in "[a'\"\\\\\r\n\0#漢 ]{0,8}",
            temperature in prop_oneof![0.0..3.0_f32, Just(1e30), Just(1e-9)],
        ) {
            let (_home, settings, path) = home(file);
            let sampling = SamplingOverrides { temperature: Some(temperature), ..Default::default() };
            let file = settings.save(&Change { place: place.clone(), sampling, system: Some(system.clone()) }).unwrap().file;
            let layer = match &place {
                Destination::Top => &file.top,
                Destination::Model(name) => &file.models[name],
                Destination::Preset(name) => &file.presets[name],
            };
            prop_assert_eq!((layer.sampling, layer.system.as_ref()), (sampling, Some(&system)));
            prop_assert!(fs::read_to_string(path).unwrap().contains("# kept"));
        }
    }
}
