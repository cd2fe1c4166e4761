//! Downloads a GGUF model. Its headers are fetched and checked first, so that an unusable model
//! costs little.

use std::path::PathBuf;

use super::Download;
use crate::format::gguf::{Header, HeaderError, part_names};
use crate::hub::local::gguf::check;
use crate::hub::source::check_memory;
use crate::hub::tag::{self, Tag};
use crate::hub::{HubError, Need};
use crate::model::{Quant, Source};
use crate::task::Progress;

/// The size of the first request for a header. Each further request quadruples the total.
const FIRST_READ: u64 = 256 << 10;

impl Download<'_> {
    /// Returns the path of the first part. If only the tokenizer is needed, only the parts' headers
    /// are fetched.
    pub(super) fn gguf(
        &self,
        tag: Option<&Tag>,
        need: Need,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<PathBuf, HubError> {
        let names = part_names(self.choose(tag)?);
        // The hub hides a gated repository's checksums. Fetching first reports the gate rather than
        // a bad checksum.
        let (start, header) = self.start_of(&names[0])?;
        let files = names.iter().map(|name| self.listing.file(name, &self.client)).collect::<Result<Vec<_>, _>>()?;
        let Need::Weights(options) = need else {
            self.store.create()?;
            for name in &names[1..] {
                self.store.add_start(name, &self.start_of(name)?.0)?;
            }
            self.store.add_start(&names[0], &start)?;
            return Ok(self.store.starts().join(&names[0]));
        };
        let spec = check(&header).map_err(|problem| self.refusal(&names[0], problem))?;
        let path = self.snapshot().join(&names[0]);
        let needed = match Source::Gguf(path.clone()).quant_for(options.quant, &spec) {
            Quant::Stored => files.iter().map(|file| file.size).fold(0, u64::saturating_add),
            quant => spec.weight_bytes(quant),
        };
        check_memory(format!("{} of {}", names[0], self.client.repository), needed)?;
        for name in &names[1..] {
            self.start_of(name)?.1.check_types().map_err(|problem| self.refusal(name, problem))?;
        }
        self.store.create()?;
        files.iter().try_for_each(|file| self.store.note_checksum(file))?;
        self.fetch(&files, progress)?;
        self.store.set_main(&self.listing.commit)?;
        Ok(path)
    }

    fn choose(&self, tag: Option<&Tag>) -> Result<&str, HubError> {
        let repository = self.client.repository.clone();
        let files = self.listing.gguf_models();
        match (tag::choose(&files, tag), tag) {
            (Some(index), _) => Ok(files[index]),
            (None, Some(tag)) if !files.is_empty() => {
                let known = (0..files.len()).filter_map(|index| Some(tag::shortest(&files, index)?.to_string()));
                Err(HubError::NoSuchTag { repository, tag: tag.clone(), known: known.collect() })
            }
            _ => Err(HubError::NoGguf(repository)),
        }
    }

    fn start_of(&self, name: &str) -> Result<(Vec<u8>, Header), HubError> {
        let size = self.listing.size(name, &self.client)?;
        let path = self.client.path_of(&self.listing.commit, name);
        let mut start = Vec::new();
        loop {
            let length = FIRST_READ.max(4 * start.len() as u64).min(size);
            self.client.read_up_to(&path, length, &mut start)?;
            match Header::parse(&start) {
                Ok(header) => return Ok((start, header)),
                // This loop ends, because `Header::parse` reports a header beyond `LARGEST_HEADER`
                // as damaged.
                Err(HeaderError::Short) if length < size => {}
                Err(problem) => return Err(self.refusal(name, problem)),
            }
        }
    }

    fn refusal(&self, name: &str, problem: impl std::fmt::Display) -> HubError {
        HubError::unsupported(self.client.repository, format!("{name} {problem}"))
    }
}
