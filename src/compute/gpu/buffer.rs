//! Rows of activations on the device.

use super::device::{Device, Memory};

/// `[rows, width]` words, without padding.
#[derive(Default)]
pub struct Buffer {
    memory: Option<Memory>,
    pub rows: usize,
    pub width: usize,
}

impl Buffer {
    /// Leaves the values unspecified. It grows in powers of two, so that it soon stops.
    pub fn reshape(&mut self, device: &mut Device, rows: usize, width: usize) -> &Memory {
        (self.rows, self.width) = (rows, width);
        let bytes = self.bytes();
        self.memory.take_if(|memory| memory.size() < bytes as u64);
        let roomy = bytes.next_power_of_two().min(device.abilities.largest_binding).max(bytes);
        self.memory.get_or_insert_with(|| device.allocate(roomy))
    }

    pub fn fill<Word: bytemuck::Pod>(&mut self, device: &mut Device, words: &[Word], rows: usize) -> &Memory {
        let memory = self.reshape(device, rows, words.len() / rows);
        device.send(bytemuck::cast_slice(words), (memory, 0));
        memory
    }

    pub fn memory(&self) -> &Memory {
        self.memory.as_ref().expect("a buffer is written before it is read")
    }

    pub fn bytes(&self) -> usize {
        self.rows * self.width * size_of::<f32>()
    }
}
