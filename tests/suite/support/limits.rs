//! Running the program under `ulimit`, and a model that soon meets it.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use safetensors::Dtype;

use super::models::{Shape, TinyModel};
use super::program::process;
use super::vocabularies::write_tokenizer_json;

pub const MIB: u64 = 1 << 20;
/// About what the model of [`write_hungry_model`] takes for each page of its KV cache.
pub const PAGE_BYTES: u64 = 36 * MIB;

#[derive(Debug, Clone, Copy)]
pub enum Ulimit {
    Data,
    AddressSpace,
    OpenFiles,
}

impl Ulimit {
    /// Sets the soft limit of a process, or of this one if its id is 0. It allocates nothing.
    pub fn set(self, process: u32, most: u64) -> io::Result<()> {
        let resource = match self {
            Self::Data => libc::RLIMIT_DATA,
            Self::AddressSpace => libc::RLIMIT_AS,
            Self::OpenFiles => libc::RLIMIT_NOFILE,
        };
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: each pointer is null or points to a live `rlimit`.
        let status = unsafe {
            libc::prlimit(process.cast_signed(), resource, std::ptr::null(), &mut limit);
            limit.rlim_cur = limit.rlim_max.min(most as libc::rlim_t);
            libc::prlimit(process.cast_signed(), resource, &limit, std::ptr::null_mut())
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// The program under this limit. It stays on the CPU, since a driver takes memory and files of its own.
    pub fn program(self, home: &Path, most: u64) -> Command {
        let mut command = process(home);
        command.env("LLAMATTY_DEVICE", "cpu");
        // SAFETY: between fork and exec, `set` only makes system calls.
        unsafe { command.pre_exec(move || self.set(0, most)) };
        command
    }
}

/// Lets a running process take only `bytes` more than it has now.
pub fn leave_room(process: u32, bytes: u64) {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmData:")).unwrap();
    let kibibytes: u64 = line.split_whitespace().nth(1).unwrap().parse().unwrap();
    Ulimit::Data.set(process, kibibytes * 1024 + bytes).unwrap();
}

/// Many small heads make a large KV cache with few weights. It must be loaded with `--quant stored`.
pub fn hungry_shape(vocabulary: usize) -> Shape {
    Shape { dim: 32, hidden: 8, layers: 64, heads: 16, kv_heads: 16, ..Shape::tiny(vocabulary) }
}

pub fn write_hungry_model(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    TinyModel::random(hungry_shape(write_tokenizer_json(folder)), 0).write_folder(folder, Dtype::F32, 1);
}
