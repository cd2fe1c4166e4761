//! Which of a repository's GGUF files a tag such as `Q4_K_M` means.

use std::fmt;

use crate::format::gguf::part_names;

/// The quantizations to try, in order, for a name without a tag. The first two are llama.cpp's
/// choices.
const PREFERRED: [&str; 3] = ["Q4_K_M", "Q8_0", "Q4_0"];
/// The prefix of Unsloth's dynamic quantizations. Users often leave it out.
const DYNAMIC: &str = "UD-";

/// A quantization, or the name of a file without its ending. Letter case does not count.
#[derive(Debug, Clone)]
pub struct Tag(String);

impl Tag {
    pub fn new(text: &str) -> Option<Self> {
        let text = stem(text);
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let tag = quantization(text).filter(|found| found.len() == text.len()).unwrap_or(text.into());
        (is_plain && !text.is_empty() && !is_default(text)).then_some(Self(tag))
    }

    /// The tags that may stand for a file, the shorter first.
    pub(super) fn all_of(file: &str) -> impl Iterator<Item = Self> {
        quantization(file).map(Self).into_iter().chain(Self::new(stem(base_name(file))))
    }
}

impl PartialEq for Tag {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl Eq for Tag {}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Ollama's and llama.cpp's word for no tag.
pub(super) fn is_default(tag: &str) -> bool {
    tag.eq_ignore_ascii_case("latest")
}

/// Whether a file is a model or its first part, rather than a companion file such as a projector or
/// an importance matrix.
pub(super) fn is_model(file: &str) -> bool {
    let name = base_name(file).to_ascii_lowercase();
    name.ends_with(".gguf")
        && !["mmproj", "imatrix"].iter().any(|word| name.contains(word))
        && !["mtp-", "eagle3-", "dflash-", "."].iter().any(|start| name.starts_with(start))
        && part_names(file)[0] == file
}

/// Returns the index of the first file that `tag` names.
pub(super) fn choose(files: &[impl AsRef<str>], tag: Option<&Tag>) -> Option<usize> {
    let exactly = |tag: Tag| files.iter().position(|file| Tag::all_of(file.as_ref()).any(|own| own == tag));
    let named = |tag: &str| exactly(Tag(tag.into())).or_else(|| exactly(Tag(format!("{DYNAMIC}{tag}"))));
    match tag {
        Some(Tag(tag)) => named(tag),
        None => PREFERRED.into_iter().find_map(named).or((!files.is_empty()).then_some(0)),
    }
}

/// Returns the shortest tag that selects the file at `index`.
pub(super) fn shortest(files: &[impl AsRef<str>], index: usize) -> Option<Tag> {
    Tag::all_of(files[index].as_ref()).find(|tag| choose(files, Some(tag)) == Some(index))
}

fn base_name(file: &str) -> &str {
    file.rsplit('/').next().unwrap_or(file)
}

/// Strips the extension and the part number.
fn stem(file: &str) -> &str {
    let ending = if part_names(file).len() > 1 { "-00001-of-00002.gguf" } else { ".gguf" };
    if file.to_ascii_lowercase().ends_with(".gguf") { &file[..file.len() - ending.len()] } else { file }
}

/// The last word of a path that names a quantization, in capitals.
fn quantization(file: &str) -> Option<String> {
    let is_one = |word: &&str| {
        let bits = ["Q", "IQ", "TQ", "MXFP"].iter().find_map(|kind| word.strip_prefix(kind));
        bits.is_some_and(|bits| bits.starts_with(|c: char| c.is_ascii_digit()))
            || ["F16", "F32", "BF16", "FP16", "FP32"].contains(word)
    };
    let path = stem(file).to_ascii_uppercase();
    let found = path.rsplit(['-', '.', '/']).find_map(|word| {
        // Some names join all their words with underscores, which a quantization's name also
        // contains.
        let starts = [0].into_iter().chain(word.match_indices('_').map(|(at, _)| at + 1));
        starts
            .map(|at| &word[at..])
            .find(is_one)
            .filter(|word| word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'))
    })?;
    let dynamic = format!("{DYNAMIC}{found}");
    let is_dynamic =
        path.starts_with(&dynamic) || ["-", ".", "/"].iter().any(|gap| path.contains(&format!("{gap}{dynamic}")));
    Some(if is_dynamic { dynamic } else { found.into() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILES: [&str; 11] = [
        "BF16/m-BF16-00001-of-00002.gguf",
        "Q5_K_M/model.gguf",
        "m-IQ4_XS.gguf",
        "m-UD-Q4_K_M.gguf",
        "m-Q4_K_M.gguf",
        "m-UD-Q4_K_XL.gguf",
        "m.Q4_0_4_4.gguf",
        "m_q4_0.gguf",
        "CLOUD-Q8_0.gguf",
        "other-Q8_0.gguf",
        "qwen2.5-0.5b.gguf",
    ];

    #[test]
    fn a_tag_names_a_whole_word() {
        let chosen = |tag| choose(&FILES, Tag::new(tag).as_ref());
        for (tag, index) in [("bf16", 0), ("q4_k_m", 4), ("Q4_K_XL", 5), ("Q4_0", 7), ("latest", 4), ("m_q4_0.gguf", 7)]
        {
            assert_eq!(chosen(tag), Some(index), "{tag}");
        }
        for tag in ["Q4_K", "F16", "Q4_XS", "K_M", "Q4", "m"] {
            assert_eq!(chosen(tag), None, "{tag}");
        }
        assert_eq!((choose(&FILES[6..], None), choose(&FILES[..3], None)), (Some(2), Some(0)));
    }

    #[test]
    fn each_file_has_a_tag_of_its_own() {
        let tags: Vec<_> = (0..FILES.len()).map(|index| shortest(&FILES, index).unwrap().to_string()).collect();
        let expected = "BF16 Q5_K_M IQ4_XS UD-Q4_K_M Q4_K_M UD-Q4_K_XL Q4_0_4_4 Q4_0 Q8_0 other-Q8_0 qwen2.5-0.5b";
        assert_eq!(tags.join(" "), expected);
    }

    #[test]
    fn helpers_and_later_parts_are_no_models() {
        assert!(FILES.into_iter().all(is_model));
        for file in ["mmproj-F16.gguf", "a/m.imatrix.gguf", "m-00002-of-00002.gguf", "m.gguf.part", "._m.gguf"] {
            assert!(!is_model(file), "{file}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_listed_tag_opens_its_file(files in prop::collection::vec(r"(UD|[-_./é]|q4|K|F16|-00001-of-00002){1,6}\.gguf", 1..5)) {
            for index in 0..files.len() {
                if let Some(tag) = shortest(&files, index) {
                    prop_assert_eq!(choose(&files, Tag::new(&tag.to_string()).as_ref()), Some(index));
                }
            }
        }
    }
}
