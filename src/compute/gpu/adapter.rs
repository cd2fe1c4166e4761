//! The GPUs of this machine, and what each can do.

use wgpu::{Backend, DeviceType, Features};

use super::Gpu;
use super::device::Device;
use crate::compute::DeviceFault;

/// Past this share of the memory that the driver grants, allocations are refused. It would rather swap them out.
const BUDGET_PERCENT: u8 = 90;
/// Kernels count bytes in 32 bits, and some drivers in 31.
const LARGEST_BINDING: u64 = 1 << 30;

pub struct Adapter {
    adapter: wgpu::Adapter,
    info: wgpu::AdapterInfo,
}

/// What the kernels are built around.
#[derive(Debug, Clone, Copy)]
pub struct Abilities {
    pub has_subgroups: bool,
    pub has_f16: bool,
    pub has_byte_products: bool,
    /// In bytes.
    pub largest_binding: usize,
}

impl Adapter {
    /// The best first. `WGPU_BACKEND` limits which drivers are asked.
    pub fn all() -> Vec<Self> {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        descriptor.memory_budget_thresholds.for_resource_creation = Some(BUDGET_PERCENT);
        descriptor.flags.remove(wgpu::InstanceFlags::VALIDATION_INDIRECT_CALL);
        let backends = descriptor.backends;
        let found = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
        let mut all: Vec<_> = found.into_iter().map(|adapter| Self { info: adapter.get_info(), adapter }).collect();
        // DX12 comes last because without a compiler installed beside it, it has neither subgroups nor byte products.
        all.sort_by_key(|Self { info, .. }| {
            (
                info.device_type == DeviceType::Cpu,
                info.device_type != DeviceType::DiscreteGpu,
                info.backend == Backend::Dx12,
            )
        });
        all
    }

    pub fn name(&self) -> String {
        self.info.name.clone()
    }

    /// Changes with the adapter or its driver. Metal's driver has no version but the system's.
    pub fn identity(&self) -> String {
        let wgpu::AdapterInfo { name, vendor, device, driver, driver_info, backend, .. } = &self.info;
        let system = (*backend == Backend::Metal).then(sysinfo::System::os_version).flatten().unwrap_or_default();
        format!("{name} {vendor:x}:{device:x} {backend} {driver} {driver_info}{system}")
    }

    pub fn is_software(&self) -> bool {
        self.info.device_type == DeviceType::Cpu
    }

    /// Whether its memory is the machine's.
    pub fn shares_memory(&self) -> bool {
        self.info.device_type != DeviceType::DiscreteGpu
    }

    pub fn abilities(&self) -> Abilities {
        let (features, limits) = (self.adapter.features(), self.adapter.limits());
        Abilities {
            has_subgroups: features.contains(Features::SUBGROUP),
            has_f16: features.contains(Features::SHADER_F16),
            // WGSL always offers them, and does not say where they are emulated: in Metal, software and old DX12.
            has_byte_products: !self.is_software()
                && self.info.backend != Backend::Metal
                && features.contains(Features::SUBGROUP),
            largest_binding: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(LARGEST_BINDING)
                as usize,
        }
    }

    pub fn open(&self) -> Result<Gpu, DeviceFault> {
        self.open_with(self.abilities())
    }

    pub fn open_with(&self, abilities: Abilities) -> Result<Gpu, DeviceFault> {
        let mut required_features = Features::IMMEDIATES;
        required_features.set(Features::SUBGROUP, abilities.has_subgroups);
        required_features.set(Features::SHADER_F16, abilities.has_f16);
        let required_limits =
            wgpu::Limits { max_storage_buffer_binding_size: abilities.largest_binding as u64, ..self.adapter.limits() };
        let descriptor = wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
        let opened = pollster::block_on(self.adapter.request_device(&descriptor));
        let (device, queue) = opened.map_err(|error| DeviceFault(error.to_string()))?;
        Ok(Gpu::new(Device::new(device, queue, abilities)))
    }
}
