//! The choices that shape a loaded model.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// How weights are held in memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Quant {
    /// GGUF and llama2.c files as stored, and safetensors as q8, or q4 where q8 would crowd memory
    #[default]
    Auto,
    /// The file's own weights; on f32, f16 and bf16 files, the precise path
    Stored,
    /// 8-bit weights and activations
    Q8,
    /// 4-bit weights: half the memory and nearly twice the speed, at some loss of quality
    Q4,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    /// The fastest device that works
    #[default]
    Auto,
    /// The processor, and no graphics driver is loaded
    Cpu,
    /// A GPU, or an error that says why not
    Gpu,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EngineOptions {
    pub quant: Quant,
    pub device: Device,
    /// `None` follows physical cores, affinity and quota.
    pub threads: Option<usize>,
    /// `None` is the model's own, up to 8192.
    pub context: Option<usize>,
    /// Where packed weights may be kept between runs.
    pub cache_dir: Option<PathBuf>,
    /// Where what was found out about GPUs may be kept.
    pub gpu_notes: Option<PathBuf>,
}
