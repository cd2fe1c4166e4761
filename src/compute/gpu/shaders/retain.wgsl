// Moves the rows that are kept to the front. A thread takes one column from top to bottom, so none is overwritten unread.

struct Job {
    width: u32,
    count: u32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read> kept: array<u32>;
@group(0) @binding(1) var<storage, read_write> rows: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x < job.width {
        for (var row = 0u; row < job.count; row++) {
            rows[row * job.width + thread.x] = rows[kept[row] * job.width + thread.x];
        }
    }
}
