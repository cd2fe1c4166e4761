//! Deleting what llamatty put on disk, and nothing else. A removal is planned first, so that it can be shown.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::gguf::LocalGguf;
use crate::format::gguf::part_names;
use crate::hub::cache::RepoCache;
use crate::hub::error::disk;
use crate::hub::paths::{children, descendants, file_name, relative};
use crate::hub::{Hub, HubError, ModelName, Tag, tag};
use crate::model::Source;

#[derive(Default)]
pub struct Removal {
    /// The files to delete, each with its size.
    pub files: Vec<(PathBuf, u64)>,
    stores: Vec<RepoCache>,
    /// These locks keep other downloads away from the partial files until they are deleted.
    locks: Vec<fs::File>,
}

impl Hub {
    /// Plans to delete a model's packed weights from `packed`, and the files that llamatty
    /// downloaded for it, except those that another program links to.
    pub fn plan_removal(&self, name: &ModelName, packed: &Path) -> Result<Removal, HubError> {
        let mut removal = Removal::default();
        if let ModelName::Path(path) = name {
            removal.add(Source::at(path, None)?.packed_files(packed));
            return Ok(removal);
        }
        let mut files = self.gguf_files(name.repository());
        match name {
            ModelName::Repository(repository) => files.retain(|local| local.repository.as_ref() == Some(repository)),
            _ => files = LocalGguf::find(&files, name).into_iter().cloned().collect(),
        }
        let packed_files = files.into_iter().flat_map(|local| Source::Gguf(local.path).packed_files(packed));
        removal.add(packed_files.collect::<BTreeSet<_>>());
        let Some(repository) = name.repository() else { return Ok(removal) };
        let store = RepoCache::new(&self.cache, repository);
        let snapshots = store.folder.join("snapshots");
        let mut added = store.added();
        let checksums = name.tag().map(|tag| keep_to(tag, &store, &mut added));
        if checksums.is_none() {
            removal
                .add(children(&snapshots).into_iter().flat_map(|folder| Source::Folder(folder).packed_files(packed)));
        }
        let staying = descendants(&snapshots).into_iter().filter(|link| !added.contains(link));
        let in_use: BTreeSet<_> = staying.filter_map(|link| Some(store.blob(&checksum_behind(&link)?))).collect();
        // Links sort after blobs, so the reverse order deletes them first, and a failure leaves no
        // dangling link.
        removal.add(added.into_iter().rev().filter(|path| !in_use.contains(path)));
        removal.add_partials(store, |id| checksums.as_ref().is_none_or(|checksums| checksums.contains(id)));
        Ok(removal)
    }

    /// Plans to delete our abandoned partial downloads, and everything under `caches`, which are
    /// our own folders.
    pub fn plan_pruning(&self, caches: &[&Path]) -> Removal {
        let mut removal = Removal::default();
        removal.add(caches.iter().flat_map(|cache| descendants(cache)));
        for (_, store) in RepoCache::all(&self.cache) {
            removal.add_partials(store, |_| true);
        }
        removal
    }
}

impl Removal {
    fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        let size =
            |path: &Path| path.symlink_metadata().ok().filter(|data| data.is_file()).map_or(0, |data| data.len());
        self.files.extend(paths.into_iter().map(|path| (path.clone(), size(&path))));
    }

    fn add_partials(&mut self, store: RepoCache, is_wanted: impl Fn(&str) -> bool) {
        for path in children(&store.ours()) {
            let id = file_name(&path).strip_suffix(".partial").filter(|id| is_wanted(id));
            if let Some(Ok(Some(lock))) = id.map(|id| store.try_lock(id)) {
                self.locks.push(lock);
                self.add([path]);
            }
        }
        if store.ours().exists() {
            self.stores.push(store);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn carry_out(self) -> Result<(), HubError> {
        for (path, _) in &self.files {
            fs::remove_file(path).map_err(disk(path))?;
        }
        self.stores.iter().try_for_each(|store| tidy(store).map_err(disk(&store.folder)))
    }
}

/// Narrows `added` to the files of one quantization, and returns their checksums.
fn keep_to(tag: &Tag, store: &RepoCache, added: &mut BTreeSet<PathBuf>) -> BTreeSet<String> {
    let mirrors = [children(&store.folder.join("snapshots")), vec![store.checksums(), store.starts()]].concat();
    let name_of = |path: &PathBuf| mirrors.iter().find_map(|mirror| relative(path, mirror));
    // Other programs' files are included, so that the tag selects the same file as it does when
    // loading.
    let all = mirrors.iter().flat_map(|mirror| descendants(mirror));
    let models: Vec<_> = all.filter_map(|path| name_of(&path)).filter(|name| tag::is_model(name)).collect();
    let parts = tag::choose(&models, Some(tag)).map(|index| part_names(&models[index])).unwrap_or_default();
    let is_a_part = |path: &PathBuf| name_of(path).is_some_and(|name| parts.contains(&name));
    let noted = parts.iter().filter_map(|name| fs::read_to_string(store.checksums().join(name)).ok());
    let linked = added.iter().filter(|path| is_a_part(path)).filter_map(|link| checksum_behind(link));
    let checksums: BTreeSet<_> = noted.chain(linked).collect();
    added.retain(|path| is_a_part(path) || checksums.iter().any(|id| store.blob(id) == *path));
    checksums
}

fn checksum_behind(link: &Path) -> Option<String> {
    Some(file_name(&link.read_link().ok()?).into())
}

fn remove_empty_folders(within: &Path) {
    for folder in children(within).into_iter().filter(|path| !path.is_symlink()) {
        remove_empty_folders(&folder);
        // This fails for anything but an empty folder, which is what we want.
        let _ = fs::remove_dir(folder);
    }
}

/// Leaves a repository's folder as other programs expect it, or removes it once it holds nothing.
fn tidy(store: &RepoCache) -> std::io::Result<()> {
    remove_empty_folders(&store.folder.join("snapshots"));
    let main = store.folder.join("refs").join("main");
    if fs::read_to_string(&main).is_ok_and(|commit| !store.snapshot(commit.trim()).exists()) {
        fs::remove_file(main)?;
    }
    store.forget_removed()?;
    if descendants(&store.folder).iter().all(|path| *path == store.ledger()) {
        fs::remove_dir_all(&store.folder)?;
    }
    Ok(())
}
