//! Takes this module's place in a build without the `gpu` feature.

use super::load::Load;
use super::{Device, Engine, EngineOptions, LoadError};
use crate::task::{Cancel, Progress};

pub(super) fn place(
    _parameters: u64,
    load: Load,
    options: &EngineOptions,
    cancel: &Cancel,
    progress: &mut dyn FnMut(Progress),
) -> Result<Box<dyn Engine>, LoadError> {
    if options.device == Device::Gpu { Err(absence()) } else { Ok(Box::new(load(cancel, progress)?)) }
}

pub fn gpu_bandwidth() -> Result<f64, LoadError> {
    Err(absence())
}

pub fn has_loaded_drivers() -> bool {
    false
}

fn absence() -> LoadError {
    LoadError::Unavailable("this llamatty was built without its gpu feature; use --device cpu".into())
}
