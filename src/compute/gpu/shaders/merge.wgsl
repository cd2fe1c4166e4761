// Joins the spans' partial results in order. A thread takes one channel of one row.

@group(0) @binding(0) var<storage, read> partials: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let head = thread.x / SIZE;
    let row = thread.y;
    if head >= QUERY_HEADS {
        return;
    }
    let spans = reach(row) / SPAN;
    var greatest = LOWEST_SCORE;
    for (var span = spans.x; span <= spans.y; span++) {
        greatest = max(greatest, partials[partial_start(row, head, span) + GREATEST]);
    }
    var sums = vec2f();
    for (var span = spans.x; span <= spans.y; span++) {
        let start = partial_start(row, head, span);
        let share = exp(partials[start + GREATEST] - greatest);
        sums = fma(vec2f(partials[start + thread.x % SIZE], partials[start + WEIGHT]), vec2f(share), sums);
    }
    out[(job.first_row + row) * QUERY_HEADS * SIZE + thread.x] = sums.x / sums.y;
}
