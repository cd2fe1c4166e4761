//! A kernel compiled for a device.

use super::device::Memory;

pub struct Pipeline {
    pub compiled: wgpu::ComputePipeline,
    bindings: wgpu::BindGroupLayout,
}

impl Pipeline {
    /// The kernel binds so many buffers to read and then so many to write, and its job has so many `words`.
    pub fn new(device: &wgpu::Device, source: &str, [reads, writes]: [usize; 2], words: usize) -> Self {
        let entry = |index: usize| wgpu::BindGroupLayoutEntry {
            binding: index as u32,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: index < reads },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries = &Vec::from_iter((0..reads + writes).map(entry));
        let bindings = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries });
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&bindings)],
            immediate_size: (words * size_of::<u32>()) as u32,
        });
        let descriptor = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) };
        // wgpu's checks would count in every loop, which keeps drivers from unrolling it, and clamp every load in it.
        let checks = wgpu::ShaderRuntimeChecks::unchecked();
        // SAFETY: our shaders' loops count up to small bounds, and their indices follow from the sizes of what is
        // bound, which the job gives. None comes from the weights, and the only ones from tokens are clamped.
        let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
        let compiled = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&layout),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Self { compiled, bindings }
    }

    pub fn bind(&self, device: &wgpu::Device, bound: &[Memory]) -> wgpu::BindGroup {
        let entries = (0..)
            .zip(bound)
            .map(|(binding, memory)| wgpu::BindGroupEntry { binding, resource: memory.as_entire_binding() });
        device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.bindings,
            entries: &Vec::from_iter(entries),
        })
    }
}
