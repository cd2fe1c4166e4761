// Changes to rows in place. A workgroup takes one run of columns of one row.

struct Job {
    step: u32,
    width: u32,
    first_column: u32,
    run: u32,
    // The factor, or a norm's epsilon.
    number: f32,
}

var<immediate> job: Job;
// The bias, the other rows or the gain.
@group(0) @binding(0) var<storage, read> other: array<f32>;
@group(0) @binding(1) var<storage, read_write> rows: array<f32>;

@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(workgroup_id) group: vec3u) {
    let first_column = job.first_column + group.x * job.run;
    let start = group.y * job.width + first_column;
    let count = min(job.run, job.width - first_column);

    var factor = job.number;
    if job.step == NORM {
        var squares = 0.0;
        for (var index = thread.index; index < count; index += THREADS) {
            squares = fma(rows[start + index], rows[start + index], squares);
        }
        factor = inverse_root(squares, thread, count, job.number);
    }
    for (var index = thread.index; index < count; index += THREADS) {
        let place = start + index;
        switch job.step {
            case BIAS: { rows[place] += other[first_column + index]; }
            case ADD: { rows[place] += other[place]; }
            case NORM: { rows[place] = other[index] * (factor * rows[place]); }
            default: { rows[place] *= factor; }
        }
    }
}
