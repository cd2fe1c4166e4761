// Runs last in each compute pass, to show that the pass ran.

struct Job {
    step: u32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read_write> ticks: array<u32>;

@compute @workgroup_size(1)
fn main() {
    ticks[0] += job.step;
}
