//! Recording work for a device, moving bytes to and from it, and waiting. All of wgpu's errors end here.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wgpu::{BufferUsages, MapMode};

use super::adapter::Abilities;
use super::kernel::Kernel;
use super::pipeline::Pipeline;
use crate::compute::DeviceFault;
use crate::task::{Cancel, catch_panic};

/// Bytes go to the device through one buffer of this size. A pass needs far less, so it is one submission.
const UPLOAD_BYTES: usize = 8 << 20;
/// How long a wait goes on before it looks whether it has been cancelled.
const POLL: Duration = Duration::from_millis(20);

/// About how many multiply-adds of a long prompt go into one submission: some 30 ms on a small GPU. The system ends
/// one that runs for seconds, and none can be stopped.
const WORK_PER_SUBMISSION: usize = 1 << 34;

/// Bytes on the device. Clones share them.
pub type Memory = wgpu::Buffer;

pub struct Device {
    pub abilities: Abilities,
    /// Ends waits early. What was submitted still runs.
    pub cancel: Cancel,
    /// Stands in for a binding that a kernel will not read.
    pub nothing: Memory,
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// The first one.
    fault: Arc<OnceLock<DeviceFault>>,
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    pipelines: HashMap<Kernel, Pipeline>,
    bind_groups: HashMap<(Kernel, Vec<Memory>), wgpu::BindGroup>,
    /// What the recorded copies expect to find in `upload`.
    outbox: Vec<u8>,
    upload: Memory,
    download: Memory,
    /// Each compute pass ends by counting itself here, since wgpu does not report one that Metal has aborted.
    ticks: Memory,
    passes: u32,
    /// All that was recorded is known to have run.
    is_settled: bool,
    latest: Option<wgpu::SubmissionIndex>,
    /// Multiply-adds since then.
    work: usize,
    pub tally: Tally,
}

/// What a device has been asked for so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub submissions: usize,
    /// Of buffers and bind groups.
    pub allocations: usize,
}

fn create(device: &wgpu::Device, bytes: usize, usage: BufferUsages) -> Memory {
    let size = bytes.max(1).next_multiple_of(16) as u64;
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

/// wgpu wraps the cause in the names of the calls that led to it.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source()).last();
    root.unwrap_or(error).to_string()
}

impl Device {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, abilities: Abilities) -> Self {
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(DeviceFault(root_cause(&error))))));
        device.set_device_lost_callback(move |_, _| drop(on_loss.set(DeviceFault("the device was lost".into()))));
        Self {
            abilities,
            cancel: Cancel::default(),
            nothing: create(&device, 0, BufferUsages::STORAGE),
            upload: create(&device, UPLOAD_BYTES, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC),
            download: create(&device, 0, BufferUsages::MAP_READ | BufferUsages::COPY_DST),
            ticks: create(&device, 0, BufferUsages::STORAGE | BufferUsages::COPY_SRC),
            passes: 0,
            is_settled: true,
            latest: None,
            work: 0,
            device,
            queue,
            fault,
            pass: None,
            encoder: None,
            pipelines: HashMap::new(),
            bind_groups: HashMap::new(),
            outbox: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// Zeros, which kernels can bind.
    pub fn allocate(&mut self, bytes: usize) -> Memory {
        self.forget_bindings();
        self.tally.allocations += 1;
        create(&self.device, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    pub fn hold(&mut self, bytes: &[u8]) -> Memory {
        let memory = self.allocate(bytes.len());
        self.send(bytes, (&memory, 0));
        memory
    }

    /// Bind groups keep their memory alive, so they are made anew whenever some may have been given up.
    pub fn forget_bindings(&mut self) {
        self.bind_groups.clear();
    }

    /// Records a kernel over a `grid` of workgroups. It binds what it `reads` and then what it `writes`, in order.
    pub fn dispatch(&mut self, kernel: Kernel, reads: &[&Memory], writes: &[&Memory], job: &[usize], grid: [usize; 3]) {
        if self.fault.get().is_some() {
            return;
        }
        self.is_settled = false;
        let Self { device, abilities, encoder, tally, .. } = self;
        let compile = || Pipeline::new(device, &kernel.source(*abilities), [reads.len(), writes.len()], job.len());
        let pipeline = self.pipelines.entry(kernel).or_insert_with(compile);
        let bound = reads.iter().chain(writes).map(|&memory| memory.clone()).collect();
        let bind_group = self.bind_groups.entry((kernel, bound)).or_insert_with_key(|(_, bound)| {
            tally.allocations += 1;
            pipeline.bind(device, bound)
        });
        let pass = self.pass.get_or_insert_with(|| {
            let encoder = encoder.get_or_insert_with(|| device.create_command_encoder(&Default::default()));
            encoder.begin_compute_pass(&Default::default()).forget_lifetime()
        });
        pass.set_pipeline(&pipeline.compiled);
        pass.set_bind_group(0, &*bind_group, &[]);
        pass.set_immediates(0, &Vec::from_iter(job.iter().flat_map(|&word| (word as u32).to_le_bytes())));
        let [x, y, z] = grid.map(|count| count as u32);
        pass.dispatch_workgroups(x, y, z);
    }

    /// Records a copy of so many `bytes`, from and to an offset.
    pub fn copy(&mut self, (source, from): (&Memory, usize), (target, to): (&Memory, usize), bytes: usize) {
        self.end_pass();
        self.is_settled = false;
        let encoder = self.encoder.get_or_insert_with(|| self.device.create_command_encoder(&Default::default()));
        encoder.copy_buffer_to_buffer(source, from as u64, target, to as u64, bytes as u64);
    }

    /// Records a copy from the host, to an offset. Unlike wgpu's own way, it allocates nothing.
    pub fn send(&mut self, bytes: &[u8], (target, to): (&Memory, usize)) {
        for (index, chunk) in bytes.chunks(UPLOAD_BYTES).enumerate() {
            if self.outbox.len() + chunk.len() > UPLOAD_BYTES {
                self.submit();
            }
            self.copy((&self.upload.clone(), self.outbox.len()), (target, to + index * UPLOAD_BYTES), chunk.len());
            self.outbox.extend_from_slice(chunk);
        }
    }

    /// Runs all that is recorded, and shows `take` a `share` of bytes from each source, unless that is cancelled or fails.
    pub fn receive(&mut self, sources: &[(&Memory, usize)], share: usize, take: impl FnOnce(&[u8])) {
        let bytes = sources.len() * share;
        if (bytes + size_of::<u32>()) as u64 > self.download.size() {
            self.tally.allocations += 1;
            self.download = create(&self.device, bytes + size_of::<u32>(), self.download.usage());
        }
        let download = &self.download.clone();
        for (index, &source) in sources.iter().enumerate() {
            self.copy(source, (download, index * share), share);
        }
        self.copy((&self.ticks.clone(), 0), (download, bytes), size_of::<u32>());
        self.submit();
        self.is_settled = self.map(download, MapMode::Read, bytes + size_of::<u32>(), &self.cancel, |mapped| {
            mapped.get_mapped_range().map(|view| match view.split_at(bytes) {
                (results, ticks) if ticks == self.passes.to_le_bytes() => take(results),
                _ => self.fail("the system aborted its work".into()),
            })
        });
    }

    /// Counts so many multiply-adds as recorded, and hands them over once they are many.
    pub fn pace(&mut self, work: usize) {
        self.work += work;
        if self.work >= WORK_PER_SUBMISSION {
            self.hand_over();
        }
    }

    /// Submits what is recorded, and waits for the submission before it. So the device is kept busy, but not far behind.
    pub fn hand_over(&mut self) {
        let previous = self.latest.take();
        self.submit();
        if previous.is_some() {
            self.wait(previous, &self.cancel, || true);
        }
    }

    /// Runs all that is recorded and waits for it.
    pub fn finish(&mut self) -> Result<(), DeviceFault> {
        if !self.is_settled {
            self.receive(&[], 0, |_| {});
        }
        self.cancel = Cancel::default();
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// As if a pass had been aborted in silence.
    #[cfg(test)]
    pub fn miss_a_pass(&mut self) {
        self.passes += 1;
    }

    pub fn breaker(&self) -> impl Fn() + Send + use<> {
        let device = self.device.clone();
        move || device.destroy()
    }

    fn end_pass(&mut self) {
        if self.pass.is_some() {
            self.dispatch(Kernel::Tick, &[], &[&self.ticks.clone()], &[1], [1; 3]);
            (self.pass, self.passes) = (None, self.passes.wrapping_add(1));
        }
    }

    /// Even a cancelled pass is submitted, since it may hold the move of a cache that has grown.
    fn submit(&mut self) {
        self.end_pass();
        if !self.outbox.is_empty() {
            self.map(&self.upload, MapMode::Write, self.outbox.len(), &Cancel::default(), |mapped| {
                mapped.get_mapped_range_mut().map(|mut view| view.copy_from_slice(&self.outbox))
            });
            self.outbox.clear();
        }
        if let Some(encoder) = self.encoder.take().filter(|_| self.fault.get().is_none()) {
            self.tally.submissions += 1;
            (self.latest, self.work) = (self.guard(|| self.queue.submit([encoder.finish()])).flatten(), 0);
        }
    }

    /// Waits until the device rests, and lends the first `bytes` of `memory` to `access`. Returns whether it did.
    /// The mapping alone is not waited for, since one that was cancelled can make the next finish early.
    fn map<E: Error>(
        &self,
        memory: &Memory,
        mode: MapMode,
        bytes: usize,
        cancel: &Cancel,
        access: impl FnOnce(wgpu::BufferSlice) -> Result<(), E>,
    ) -> bool {
        let (slice, outcome) = (memory.slice(..bytes as u64), Arc::new(OnceLock::new()));
        let report = outcome.clone();
        slice.map_async(mode, move |mapped| drop(report.set(mapped)));
        let is_ready = self.wait(None, cancel, || outcome.get().is_some());
        let accessed = outcome.get().filter(|_| is_ready).map(|mapped| match mapped {
            Ok(()) => access(slice).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        });
        if let Some(Err(cause)) = accessed {
            self.fail(cause);
        }
        memory.unmap();
        is_ready
    }

    /// Waits for a submission, or else the latest, and until `is_ready`. Returns false after a fault or a cancel.
    fn wait(&self, submission: Option<wgpu::SubmissionIndex>, cancel: &Cancel, is_ready: impl Fn() -> bool) -> bool {
        while self.fault.get().is_none() && cancel.check().is_ok() {
            let wait = wgpu::PollType::Wait { submission_index: submission.clone(), timeout: Some(POLL) };
            if matches!(self.guard(|| self.device.poll(wait)), Some(Ok(_))) && is_ready() {
                return true;
            }
        }
        false
    }

    /// Some of wgpu's calls report a lost device by a panic.
    fn guard<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        catch_panic("the GPU's driver", call).map_err(|crash| self.fail(crash.to_string())).ok()
    }

    fn fail(&self, cause: String) {
        let _ = self.fault.set(DeviceFault(cause));
    }
}
