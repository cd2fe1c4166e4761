// Decodes the rows of a table that tokens name, where they lie in this piece of it. A thread makes one quad.

struct Job {
    columns: u32,
    quads: u32,
    strip_length: u32,
    rows: u32,
    first_row: u32,
}

var<immediate> job: Job;
@group(0) @binding(1) var<storage, read> tokens: array<u32>;
@group(0) @binding(2) var<storage, read> smoothing: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(workgroup_id) group: vec3u) {
    open_weights(thread);
    // A token before this piece wraps around to a row far past it.
    let wanted = tokens[group.y] - job.first_row;
    let row = min(wanted, job.rows - 1u);
    let rows = rows_at(row, job.strip_length);
    let index = group.x * THREADS + thread.index;
    let quad = min(index, job.quads - 1u);

    let factors = read_factors(rows, quad / PART_QUADS);
    var values = transpose(read_block(rows, quad, job.columns))[row % 4u];
    values = values * factors.scales[row % 4u] + factors.offsets[row % 4u];
    if IS_ROTATED {
        values = rotate(values, thread) * smoothing[quad];
    }
    for (var lane = 0u; lane < 4u; lane++) {
        let column = 4u * index + lane;
        if row == wanted && column < job.columns {
            out[group.y * job.columns + column] = values[lane];
        }
    }
}
