//! Repacks a file's weights for the kernels, without changing their values.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::locate;
use crate::compute::Arena;
use crate::compute::cpu::input::ELEMENT_COST;
use crate::compute::cpu::pool::Pool;
use crate::compute::cpu::simd::Simd;
use crate::compute::exact::{Exact, Quad, Scales, field, parts, planes};
use crate::compute::packed::{GROUP, Layout, Packed, QUADS, STRIP, ZERO_POINT};
use crate::format::blocks::SUPER_BLOCK;
use crate::format::{Blocks, Encoding, Stack};
use crate::limits::OutOfMemory;

/// Tensors of different types each get their own layout, as long as they meet at the edge of a strip.
pub fn repack<S: Simd>(s: S, pool: &mut Pool, arena: &mut Arena, stack: &Stack) -> Result<Packed, OutOfMemory> {
    let divides = stack.runs().rev().skip(1).all(|run| run.rows().is_multiple_of(STRIP));
    let runs = if divides { stack.runs().collect() } else { vec![stack.clone()] };
    let pieces: Vec<_> = runs.iter().map(|run| repack_alike(s, pool, arena, run)).collect::<Result<_, _>>()?;
    let chain = pieces.into_iter().rev().reduce(|rest, piece| Packed { rest: Some(Box::new(rest)), ..piece });
    Ok(chain.expect("a stack has a tensor"))
}

fn repack_alike<S: Simd>(s: S, pool: &mut Pool, arena: &mut Arena, stack: &Stack) -> Result<Packed, OutOfMemory> {
    let rows = stack.rows();
    let columns = stack.columns();
    let encoding = stack.encoding();
    let layout = match encoding {
        Some(Encoding::F16) => Layout::F16,
        Some(Encoding::Bf16) => Layout::Bf16,
        Some(Encoding::Blocks(blocks)) => Layout::Exact(Exact::of(blocks)),
        // With other group sizes, a scale would change in the middle of a part, so those weights
        // become floats.
        Some(Encoding::Int8 { group }) if (group | columns).is_multiple_of(GROUP / 2) => Layout::Exact(Exact::INT8),
        _ => Layout::F32,
    };
    let mut packed = Packed::zeroed(layout, rows, columns, arena)?;
    pool.for_each(packed.parts_mut().1, STRIP * columns * ELEMENT_COST, |strip, bytes| {
        let rows = strip * STRIP..rows.min((strip + 1) * STRIP);
        let raw = rows.clone().map(|row| stack.locate(row)).map(|(tensor, row)| tensor.raw_row(row));
        match (layout, encoding) {
            (_, Some(Encoding::Blocks(blocks))) => s.run(
                #[inline(always)]
                || copy_blocks(blocks, &raw.collect::<Vec<_>>(), bytes),
            ),
            (Layout::Exact(_), _) => copy_int8(stack, rows, bytes),
            (Layout::F16 | Layout::Bf16, _) => transpose::<[u8; 2]>(raw, bytes),
            (_, Some(Encoding::F32)) => transpose::<[u8; 4]>(raw, bytes),
            _ => {
                let mut decoded = vec![0.0; rows.len() * columns];
                rows.zip(decoded.chunks_mut(columns)).for_each(|(row, out)| stack.read_row(row, out));
                transpose::<[u8; 4]>(decoded.chunks(columns).map(cast_slice), bytes);
            }
        }
    });
    stack.evict();
    Ok(packed)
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

/// The codes of one band, row by row.
type Codes = [[u8; SUPER_BLOCK]; STRIP];

#[inline(always)]
fn copy_blocks(blocks: Blocks, rows: &[&[u8]], strip: &mut [u8]) {
    let exact = Exact::of(blocks);
    let form = blocks.form();
    let mut codes = [[0; _]; _];
    let tiles = exact.tiles_per_band();
    let parts = parts(exact.bits);
    let kinds = 1 + usize::from(exact.has_offsets);
    let source_bytes = tiles * GROUP / form.weights * form.bytes;
    for (index, band) in strip.chunks_exact_mut(exact.band_bytes()).enumerate() {
        let [common, own, _] = exact.locate(0);
        for (row, (source, codes)) in rows.iter().zip(&mut codes).enumerate() {
            let source = source[index * source_bytes..].chunks_exact(form.bytes);
            for (block, (source, codes)) in source.zip(codes[..tiles * GROUP].chunks_mut(form.weights)).enumerate() {
                for (kind, factors) in blocks.unpack(source, codes).iter().enumerate().take(kinds) {
                    if exact.scales == Scales::F16 {
                        put(&mut band[own.start..], kind * parts + block, row, factors.common);
                        continue;
                    }
                    put(&mut band[common.clone()], kind, row, factors.common);
                    for (tile, each) in factors.each.chunks(parts).take(tiles).enumerate() {
                        for (part, &each) in each.iter().enumerate() {
                            put(&mut band[own.start..], (tile * kinds + kind) * parts + part, row, each);
                        }
                    }
                }
            }
        }
        write_codes(exact, &codes, band);
    }
}

fn copy_int8(stack: &Stack, rows: std::ops::Range<usize>, strip: &mut [u8]) {
    let exact = Exact::INT8;
    let mut codes = [[0; _]; _];
    for (index, band) in strip.chunks_exact_mut(exact.band_bytes()).enumerate() {
        for (row, ((tensor, source_row), codes)) in
            rows.clone().map(|row| stack.locate(row)).zip(&mut codes).enumerate()
        {
            let halves = tensor.raw_row(source_row)[index * GROUP..].chunks(GROUP / 2).take(2);
            for (half, (source, codes)) in halves.zip(codes.chunks_mut(GROUP / 2)).enumerate() {
                codes.iter_mut().zip(source).for_each(|(code, signed)| *code = signed ^ ZERO_POINT as u8);
                put(band, half, row, tensor.scale(source_row, index * GROUP + half * GROUP / 2));
            }
        }
        write_codes(exact, &codes, band);
    }
}

/// Sets one row of one of several columns.
#[inline(always)]
fn put<T: Pod>(columns: &mut [u8], column: usize, row: usize, value: T) {
    columns[(column * STRIP + row) * size_of::<T>()..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
}

/// Codes past the end of the matrix may be anything, since their scales stay zero.
#[inline(always)]
fn write_codes(exact: Exact, codes: &Codes, band: &mut [u8]) {
    for tile in 0..exact.tiles_per_band() {
        let mut quads = [[[0_u32; STRIP / 2]; 2]; QUADS];
        for (row, codes) in codes.iter().enumerate() {
            let (_, panel, lane) = locate(row);
            for (quads, &codes) in quads.iter_mut().zip(codes[tile * GROUP..][..GROUP].as_chunks().0) {
                quads[panel][lane] = u32::from_ne_bytes(codes);
            }
        }
        let [.., place] = exact.locate(tile);
        let out: &mut [[u32; size_of::<Quad>() / 4]] = cast_slice_mut(&mut band[place]);
        for plane @ (width, lowest) in planes(exact.bits).into_iter().filter(|&(width, _)| width > 0) {
            let mask = ((1 << width) - 1) * 0x0101_0101;
            for (slot, codes) in quads.as_flattened().iter().enumerate() {
                let (vector, shift) = field(plane, slot % 2, slot / 2);
                for (out, codes) in out[vector].iter_mut().zip(codes) {
                    *out |= (codes >> lowest & mask) << shift;
                }
            }
        }
    }
}
