//! Finding an adapter. That loads every graphics driver, which takes time and memory, and may print or crash.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::notes::{Finding, Notes};
use super::watch::{GpuError, STALL_TIMEOUT, watch};
use crate::compute::gpu::Adapter;
use crate::format::Stamp;
use crate::model::LoadError;
use crate::model::load::digest;
use crate::task::{Cancel, Cancelled};

static HAS_LOADED_DRIVERS: AtomicBool = AtomicBool::new(false);

pub fn has_loaded_drivers() -> bool {
    HAS_LOADED_DRIVERS.load(Ordering::Relaxed)
}

/// The best adapter, even if it is software.
pub fn any(cancel: &Cancel, notes: &Notes) -> Result<Adapter, LoadError> {
    let reason = match best(None, cancel, notes) {
        Ok(Some(adapter)) => return Ok(adapter),
        Ok(None) => "no Vulkan, Metal or DX12 driver offers one; install your GPU's driver, or".into(),
        Err(GpuError::Stopped { .. }) => return Err(Cancelled.into()),
        Err(error) => format!("{error};"),
    };
    Err(LoadError::Unavailable(format!("no GPU was found: {reason} use --device cpu")))
}

/// The best real GPU. No driver is loaded where that is sure to be in vain, or was so lately.
pub fn hardware(cancel: &Cancel, notes: &Notes) -> Result<Option<Adapter>, Cancelled> {
    if !may_have_hardware() || notes.read(&note_name()).is_some_and(|finding| finding.rules_out()) {
        return Ok(None);
    }
    let found = best(Some(STALL_TIMEOUT), cancel, notes);
    cancel.check().map(|()| found.ok().flatten().filter(|adapter| !adapter.is_software()))
}

fn best(stall_timeout: Option<Duration>, cancel: &Cancel, notes: &Notes) -> Result<Option<Adapter>, GpuError> {
    let note = note_name();
    let turn = notes.turn();
    if let Some(turn) = &turn {
        notes.begin(&note, turn);
    }
    HAS_LOADED_DRIVERS.store(true, Ordering::Relaxed);
    let found = quietly(|| watch(stall_timeout, cancel, &mut |_| {}, |_, _| Ok(Adapter::all().into_iter().next())));
    match &found {
        Ok(Some(adapter)) if !adapter.is_software() => notes.erase(&note),
        Ok(_) => notes.write(&note, &Finding::NotToday("there is no hardware adapter".into())),
        Err(error) => notes.give_up(&note, error),
    }
    found
}

/// Changes when a Vulkan driver is installed or another is asked for, so that it is tried at once.
fn note_name() -> String {
    let variables = ["WGPU_BACKEND", "VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(std::env::var_os);
    let folders =
        ["/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d"].map(|path| std::fs::metadata(path).ok().map(Stamp::from));
    format!("adapters-{}.json", digest(&serde_json::to_vec(&(variables, folders)).unwrap_or_default()))
}

/// On Linux every driver reaches its GPU through a device file: DRM's, NVIDIA's, WSL's, Mali's or Adreno's.
fn may_have_hardware() -> bool {
    let has = |folder: &str, prefixes: &[&str]| {
        let mut entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.any(|entry| prefixes.iter().any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix)))
    };
    !cfg!(target_os = "linux")
        || has("/dev/dri", &["renderD"])
        || has("/dev", &["nvidia", "nvhost", "dxg", "mali", "kgsl"])
}

/// Discards what goes to stderr during `work`. Mesa reports there on each driver that finds no device of its own.
#[cfg(unix)]
fn quietly<T>(work: impl FnOnce() -> T) -> T {
    use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

    // SAFETY: `dup2` touches no memory, and stderr stays open throughout.
    let become_stderr = |file: BorrowedFd| unsafe { libc::dup2(file.as_raw_fd(), libc::STDERR_FILENO) };
    // Our other threads wait with what they have to say.
    let stderr = std::io::stderr().lock();
    let sink = std::fs::File::options().write(true).open("/dev/null");
    let (Ok(saved), Ok(sink)) = (stderr.as_fd().try_clone_to_owned(), sink) else { return work() };
    become_stderr(sink.as_fd());
    let result = work();
    become_stderr(saved.as_fd());
    result
}

#[cfg(not(unix))]
fn quietly<T>(work: impl FnOnce() -> T) -> T {
    work()
}
