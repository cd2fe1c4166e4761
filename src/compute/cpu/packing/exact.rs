//! Laying out a file's own weights for the kernels, without changing any.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::{locate, write_codes};
use crate::compute::Arena;
use crate::compute::cpu::input::ELEMENT_COST;
use crate::compute::cpu::pool::Pool;
use crate::compute::packed::{GROUP, Int8Tile, Layout, Packed, STRIP};
use crate::format::{Encoding, Stack};

pub fn repack(pool: &mut Pool, arena: &mut Arena, stack: &Stack) -> Packed {
    let (rows, columns) = (stack.rows(), stack.columns());
    let layout = match stack.encoding() {
        Some(Encoding::F16) => Layout::F16,
        Some(Encoding::Bf16) => Layout::Bf16,
        // Otherwise scales would change in the middle of a tile's half, and only floats can hold that.
        Some(Encoding::Int8 { group }) if (group | columns).is_multiple_of(GROUP / 2) => Layout::Int8,
        _ => Layout::F32,
    };
    let mut packed = Packed::zeroed(layout, rows, columns, arena);
    pool.for_each(packed.parts_mut().1, STRIP * columns * ELEMENT_COST, |strip, bytes| {
        let rows = strip * STRIP..rows.min((strip + 1) * STRIP);
        let raw = rows.clone().map(|row| stack.locate(row)).map(|(tensor, row)| tensor.raw_row(row));
        match layout {
            Layout::Int8 => rows.for_each(|row| copy_codes(stack, row, cast_slice_mut(bytes))),
            Layout::F16 | Layout::Bf16 => transpose::<[u8; 2]>(raw, bytes),
            _ if stack.encoding() == Some(Encoding::F32) => transpose::<[u8; 4]>(raw, bytes),
            _ => {
                let mut decoded = vec![0.0; rows.len() * columns];
                rows.zip(decoded.chunks_mut(columns)).for_each(|(row, out)| stack.read_row(row, out));
                transpose::<[u8; 4]>(decoded.chunks(columns).map(cast_slice), bytes);
            }
        }
    });
    stack.evict();
    packed
}

fn transpose<'a, T: Pod>(rows: impl Iterator<Item = &'a [u8]>, strip: &mut [u8]) {
    let rows: Vec<&[T]> = rows.map(cast_slice).collect();
    // A few columns at a time, so that the lines being written stay in the nearest cache.
    for (block, columns) in cast_slice_mut::<u8, [T; STRIP]>(strip).chunks_mut(GROUP).enumerate() {
        for (lane, row) in rows.iter().enumerate().take(STRIP) {
            for (column, &value) in columns.iter_mut().zip(&row[block * GROUP..]) {
                column[lane] = value;
            }
        }
    }
}

fn copy_codes(stack: &Stack, row: usize, strip: &mut [Int8Tile]) {
    let (_, panel, lane) = locate(row);
    let (tensor, source_row) = stack.locate(row);
    for (group, (tile, codes)) in strip.iter_mut().zip(tensor.raw_row(source_row).chunks(GROUP)).enumerate() {
        write_codes(&mut tile.codes, row, cast_slice(codes));
        for (half, column) in (0..codes.len()).step_by(GROUP / 2).enumerate() {
            tile.scales[half][panel][lane] = tensor.scale(source_row, group * GROUP + column);
        }
    }
}
