// Reads memory as fast as it comes, to measure that.

struct Job {
    reads: u32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read> words: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> sink: array<vec4u>;

@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(workgroup_id) group: vec3u) {
    var seen = vec4u();
    for (var read = 0u; read < job.reads; read++) {
        seen |= words[(group.x * job.reads + read) * THREADS + thread.index];
    }
    // Never so, but the compiler cannot know.
    if any(seen != vec4u()) {
        sink[0] = seen;
    }
}
