// What the two products share. A row's parts are dealt in turn to 32 slices; each slice is summed, and then the slices
// in order. Both kernels keep to that, so a token's result does not depend on its batch.

struct Job {
    tokens: u32,
    columns: u32,
    quads: u32,
    strip_length: u32,
    // Of this piece of the matrix.
    rows: u32,
    first_row: u32,
    // Of the output.
    width: u32,
    adds: u32,
}

var<immediate> job: Job;
@group(0) @binding(1) var<storage, read> inputs: array<Quad>;
@group(0) @binding(2) var<storage, read> parts: array<vec2f>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;

const SLICES = 32u;

// Tokens past the end of the batch repeat the last one, and are never written.
fn first_quad(token: u32) -> u32 {
    return min(token, job.tokens - 1u) * job.quads;
}

fn add_part(total: vec4f, sums: Sums, factors: Factors, token: u32, part: u32) -> vec4f {
    var scales = factors.scales;
    var sum = total;
    if ROUNDS_INPUTS || HAS_OFFSETS {
        let input = parts[first_quad(token) / PART_QUADS + part];
        scales *= input.x;
        if HAS_OFFSETS {
            sum = fma(factors.offsets, input.yyyy, sum);
        }
    }
    return fma(vec4f(sums), scales, sum);
}

fn put(token: u32, row: u32, value: f32) {
    if token < job.tokens && row < job.rows {
        let place = token * job.width + job.first_row + row;
        if job.adds == 1u {
            out[place] += value;
        } else {
            out[place] = value;
        }
    }
}
