//! Whether a model runs on a GPU, getting it there, and the way back.

mod choice;
mod fallback;
mod notes;
mod search;
#[cfg(test)]
mod tests;
mod trial;
mod upload;
mod watch;

pub use search::has_loaded_drivers;

use super::load::Load;
use super::{Device, Engine, EngineOptions, LoadError};
use crate::task::{Cancel, Progress};

/// With fewer weights, a CPU has made a token before a GPU has answered.
const FEWEST_PARAMETERS: u64 = 50_000_000;

/// Puts a model of so many `parameters` on the device that the options ask for.
pub(super) fn place(
    parameters: u64,
    load: Load,
    options: &EngineOptions,
    cancel: &Cancel,
    progress: &mut dyn FnMut(Progress),
) -> Result<Box<dyn Engine>, LoadError> {
    let notes = notes::Notes(options.gpu_notes.clone());
    let adapter = match options.device {
        Device::Gpu => Some(search::any(cancel, &notes)?),
        Device::Auto if parameters >= FEWEST_PARAMETERS => search::hardware(cancel, &notes)?,
        Device::Auto | Device::Cpu => None,
    };
    match adapter {
        Some(adapter) => {
            let stall_timeout = (options.device == Device::Auto).then_some(watch::STALL_TIMEOUT);
            choice::Choice { load, notes, stall_timeout, cancel, progress }.make(adapter)
        }
        None => Ok(Box::new(load(cancel, progress)?)),
    }
}

/// Measures the bytes a second that the GPU on which models run can read from its memory.
pub fn gpu_bandwidth() -> Result<f64, LoadError> {
    let measured =
        search::any(&Cancel::default(), &notes::Notes(None))?.open().and_then(|mut gpu| gpu.read_bandwidth());
    measured.map_err(|fault| LoadError::Unavailable(format!("cannot measure the GPU's bandwidth: {fault}")))
}
