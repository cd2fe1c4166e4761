//! GGUF files, whole or split.

mod header;
mod value;

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

pub use header::{Header, LARGEST_HEADER, TensorInfo};
pub use value::{HeaderError, Value};

use super::{FileError, MappedFile, Tensor};

pub struct Gguf {
    parts: Vec<Part>,
}

struct Part {
    file: Arc<MappedFile>,
    header: Header,
}

/// Whether a file starts as GGUF does, whatever its name.
pub fn is_gguf(path: &Path) -> bool {
    let mut start = [0; header::MAGIC.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == header::MAGIC
}

/// Given a name such as `x-00002-of-00003.gguf`, returns the names of all the parts. Any other name
/// is returned alone.
pub fn part_names(name: &str) -> Vec<String> {
    let split = || {
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let parse = |digits: &str| digits.parse::<u16>().ok().filter(|_| digits.len() == 5);
        let parts = 1..=parse(count)?;
        parts.contains(&parse(number)?).then(|| parts.map(|part| format!("{stem}-{part:05}-of-{count}.gguf")).collect())
    };
    split().unwrap_or_else(|| vec![name.into()])
}

impl Gguf {
    /// Opens a model. If `path` is any part of a split model, all of its parts are opened.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let named = Part::open(path)?;
        let count = named.header.get("split.count").integer().unwrap_or(1);
        if count <= 1 {
            return Ok(Self { parts: vec![named] });
        }
        let names = part_names(&path.file_name().unwrap_or_default().to_string_lossy());
        if names.len() != count {
            return Err(named
                .file
                .error(format!("is one of {count} parts, whose names must end like -00001-of-{count:05}.gguf")));
        }
        let parts = names.iter().map(|name| Part::open(&path.with_file_name(name))).collect::<Result<Vec<_>, _>>()?;
        let mut seen = HashSet::new();
        for (number, Part { file, header }) in parts.iter().enumerate() {
            let is_in_place = header.get("split.no").integer() == Some(number);
            if !is_in_place || !header.tensors.keys().all(|name| seen.insert(name)) {
                return Err(file.error(format!("is not part {} of this model; download all parts again", number + 1)));
            }
        }
        Ok(Self { parts })
    }

    /// Returns the first part's header, which holds the metadata.
    pub fn header(&self) -> &Header {
        &self.parts[0].header
    }

    pub fn files(&self) -> Vec<Arc<MappedFile>> {
        self.parts.iter().map(|part| part.file.clone()).collect()
    }

    pub fn error(&self, problem: impl ToString) -> FileError {
        self.parts[0].file.error(problem)
    }

    /// Lists the tensors of all parts.
    pub fn tensors(&self) -> impl Iterator<Item = (&String, &TensorInfo)> {
        self.parts.iter().flat_map(|part| &part.header.tensors)
    }

    pub fn has(&self, name: &str) -> bool {
        self.parts.iter().any(|part| part.header.tensors.contains_key(name))
    }

    /// Every tensor must lie in its file and apart from the others, or a small file could claim any amount of memory.
    pub fn check_ranges(&self) -> Result<(), FileError> {
        self.parts.iter().try_for_each(Part::check_ranges)
    }

    /// The tensor of this name, which must have this shape: `[length]` or `[rows, columns]`.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor, FileError> {
        let found = self.parts.iter().find_map(|part| Some((&part.file, part.header.tensors.get(name)?)));
        let (file, info) =
            found.ok_or_else(|| self.error(format!("has no tensor {name}, which its header calls for")))?;
        if !info.shape.iter().eq(shape.strip_prefix(&[1]).filter(|rest| !rest.is_empty()).unwrap_or(shape)) {
            return Err(file.error(format!("{name} has the shape {:?}, but the header gives {shape:?}", info.shape)));
        }
        let encoding = info.encoding().map_err(|problem| file.error(problem))?;
        let shape = <[usize; 2]>::try_from(shape).unwrap_or([1, shape[0]]);
        if encoding.bytes(shape[1]).is_none() {
            return Err(file.error(format!("{name} has rows of {}, which are not whole blocks of its type", shape[1])));
        }
        Tensor::at(file, info.offset, encoding, shape).ok_or_else(|| past_the_end(file, name))
    }
}

impl Part {
    fn open(path: &Path) -> Result<Self, FileError> {
        let file = MappedFile::open(path)?;
        file.refuse_pointer()?;
        let header = Header::parse(&file);
        file.check()?;
        Ok(Self { header: header.map_err(|problem| file.error(problem))?, file })
    }

    fn check_ranges(&self) -> Result<(), FileError> {
        let tensors = self.header.tensors.iter();
        let mut ranges: Vec<_> = tensors.filter_map(|(name, info)| Some((info.offset, info.end()?, name))).collect();
        ranges.sort_unstable();
        if let Some((.., name)) = ranges.iter().find(|&&(_, end, _)| end > self.file.len()) {
            return Err(past_the_end(&self.file, name));
        }
        match ranges.array_windows().find(|[(_, end, _), (start, ..)]| start < end) {
            Some([(.., a), (.., b)]) => Err(self.file.error(format!("has {a:?} overlapping {b:?}; download it again"))),
            None => Ok(()),
        }
    }
}

fn past_the_end(file: &MappedFile, name: &str) -> FileError {
    file.error(format!("has {} bytes, and {name:?} lies past its end; download it again", file.len()))
}
