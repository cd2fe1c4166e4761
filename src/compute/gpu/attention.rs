//! Storing keys and values, and attending to them.

use super::buffer::Buffer;
use super::cache::{KvCache, SPAN};
use super::device::Device;
use super::kernel::{Kernel, THREADS, word};
use crate::compute::{AttentionParams, CachePosition, Pairing, Rotation};

/// Rows attend in waves whose partial results take about this much.
const PARTIAL_BYTES: usize = 32 << 20;
/// Of a workgroup's queries, which must fit its memory beside their weights.
const MOST_QUERY_CHANNELS: usize = 2048;
const MOST_QUERIES: usize = 16;

/// Rows at consecutive positions of one sequence.
#[derive(Clone, Copy)]
struct Run {
    first_row: usize,
    rows: usize,
    start: CachePosition,
}

/// The longest runs that do not go on into a position that `begins` one.
fn runs(positions: &[CachePosition], begins: impl Fn(CachePosition) -> bool) -> impl Iterator<Item = Run> {
    let follows =
        move |a: &CachePosition, b: &CachePosition| a.cache == b.cache && a.position + 1 == b.position && !begins(*b);
    positions.chunk_by(follows).scan(0, |next_row, run| {
        let first_row = std::mem::replace(next_row, *next_row + run.len());
        Some(Run { first_row, rows: run.len(), start: run[0] })
    })
}

pub fn store(
    device: &mut Device,
    qkv: &Buffer,
    rotation: Option<Rotation<Buffer>>,
    positions: &[CachePosition],
    caches: &mut [&mut KvCache],
) {
    let (cos_sin, turning, in_halves) = match rotation {
        Some(Rotation { pairing, cos_sin }) => {
            (cos_sin.memory().clone(), cos_sin.width / 2, pairing == Pairing::Halves)
        }
        None => (device.nothing.clone(), 0, false),
    };
    let page = caches[positions[0].cache].page_positions;
    for Run { first_row, rows, start } in runs(positions, |at| at.position.is_multiple_of(page)) {
        let cache = &mut caches[start.cache];
        cache.reserve(device, start.position + rows);
        let writes = [qkv.memory(), &cache.pages[start.position / page]];
        let job = [first_row, start.position % page, turning, in_halves.into()];
        device.dispatch(
            Kernel::Store(cache.shape),
            &[&cos_sin],
            &writes,
            &job,
            [qkv.width.div_ceil(2 * THREADS), rows, 1],
        );
    }
}

pub struct Attention<'a> {
    pub qkv: &'a Buffer,
    pub positions: &'a [CachePosition],
    pub caches: &'a [&'a KvCache],
    pub params: AttentionParams,
}

impl Attention<'_> {
    pub fn run(&self, device: &mut Device, partials: &mut Buffer, out: &mut Buffer) {
        out.reshape(device, self.positions.len(), self.caches[self.positions[0].cache].shape.heads.output_width());
        let most_bytes = PARTIAL_BYTES.min(device.abilities.largest_binding);
        for run in runs(self.positions, |_| false) {
            let wave = (most_bytes / (self.partial_width(run) * size_of::<f32>())).max(1);
            for skipped in (0..run.rows).step_by(wave) {
                let start = CachePosition { position: run.start.position + skipped, ..run.start };
                let wave = Run { first_row: run.first_row + skipped, rows: wave.min(run.rows - skipped), start };
                self.attend(device, wave, partials, out);
            }
        }
    }

    /// The spans that any of the rows sees.
    fn spans(&self, Run { rows, start, .. }: Run) -> std::ops::Range<usize> {
        self.params.start(start.position) / SPAN..(start.position + rows).div_ceil(SPAN)
    }

    /// The words of one row's partial results.
    fn partial_width(&self, run: Run) -> usize {
        let heads = self.caches[run.start.cache].shape.heads;
        heads.query * self.spans(run).len() * (heads.size + 2)
    }

    fn attend(&self, device: &mut Device, run: Run, partials: &mut Buffer, out: &Buffer) {
        let Run { first_row, rows, start } = run;
        let spans = self.spans(run);
        let AttentionParams { window, scale } = self.params;
        let cache = &self.caches[start.cache];
        let heads = cache.shape.heads;
        let page_spans = cache.page_positions / SPAN;
        let partials = partials.reshape(device, rows, self.partial_width(run));
        let window = window.unwrap_or(usize::MAX).min(start.position + rows);
        let job = |page: usize, first_page_span: usize| {
            let page_start = page * cache.page_positions;
            [
                first_row,
                rows,
                start.position,
                window,
                word(scale),
                spans.start,
                spans.len(),
                page_start,
                first_page_span,
            ]
        };

        let queries = rows * heads.query / heads.key_value;
        let vectors = queries.next_power_of_two().min(MOST_QUERIES).min(MOST_QUERY_CHANNELS / heads.size).div_ceil(4);
        for page in spans.start / page_spans..spans.end.div_ceil(page_spans) {
            let here = spans.start.max(page * page_spans)..spans.end.min((page + 1) * page_spans);
            let grid = [queries.div_ceil(4 * vectors), heads.key_value, here.len()];
            let reads = [self.qkv.memory(), &cache.pages[page]];
            device.dispatch(Kernel::Attend(cache.shape, vectors), &reads, &[partials], &job(page, here.start), grid);
        }
        let grid = [heads.output_width().div_ceil(THREADS), rows, 1];
        device.dispatch(Kernel::Merge(cache.shape), &[partials], &[out.memory()], &job(0, 0), grid);
    }
}
