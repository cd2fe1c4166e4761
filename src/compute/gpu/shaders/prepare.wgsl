// All that comes before a product, fused: norm or gate, smoothing, rotation and rounding. A thread makes one quad.

struct Job {
    width: u32,
    // Of a prepared row, which is padded with zeros to whole tiles.
    quads: u32,
    epsilon: f32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read> rows: array<f32>;
@group(0) @binding(1) var<storage, read> gain: array<f32>;
@group(0) @binding(2) var<storage, read> smoothing: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> inputs: array<Quad>;
// Each part's scale, and the sum of its inputs.
@group(0) @binding(4) var<storage, read_write> parts: array<vec2f>;

// Either activation is its input times a sigmoid, since (1 + tanh x) / 2 is the sigmoid of 2x.
fn activate(gate: f32) -> f32 {
    var argument = clamp(gate, -80.0, 80.0);
    if BEFORE == GELU {
        argument = max(1.5957691 * argument * (1.0 + 0.044715 * argument * argument), -80.0);
    }
    return gate / (1.0 + exp(-argument));
}

fn input(row: u32, column: u32, norm: f32) -> f32 {
    if column >= job.width {
        return 0.0;
    }
    if BEFORE == PLAIN {
        return rows[row * job.width + column];
    }
    if BEFORE == NORM {
        return gain[column] * (norm * rows[row * job.width + column]);
    }
    let gate = 2u * row * job.width + column;
    return activate(rows[gate]) * rows[gate + job.width];
}

// Compares bits, by which a NaN is the largest: it must spoil the product, and not pass for a number.
fn largest_in_part(values: vec4f, thread: Thread) -> f32 {
    let sizes = bitcast<vec4u>(values) & vec4u(0x7fffffffu);
    var largest = max(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), bitcast<u32>(1e-30f));
    for (var distance = 1u; distance < PART_QUADS; distance *= 2u) {
        largest = max(largest, bitcast<u32>(exchange(vec4f(bitcast<f32>(largest)), thread, distance).x));
    }
    return bitcast<f32>(largest);
}

@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(workgroup_id) group: vec3u) {
    let row = group.y;
    var norm = 1.0;
    if BEFORE == NORM {
        // Each workgroup of a row works this out for itself, which is cheaper than another dispatch.
        var squares = 0.0;
        for (var column = thread.index; column < job.width; column += THREADS) {
            let value = rows[row * job.width + column];
            squares = fma(value, value, squares);
        }
        norm = inverse_root(squares, thread, job.width, job.epsilon);
    }

    let quad = group.x * THREADS + thread.index;
    let column = 4u * quad + vec4u(0u, 1u, 2u, 3u);
    var values = vec4f(
        input(row, column.x, norm),
        input(row, column.y, norm),
        input(row, column.z, norm),
        input(row, column.w, norm),
    );
    if IS_ROTATED {
        values = rotate(values * smoothing[min(quad, job.quads - 1u)], thread);
    }
    var part = vec2f(1.0, 0.0);
    if ROUNDS_INPUTS {
        part.x = largest_in_part(values, thread) / 127.0;
        values = round(values / part.x);
    }
    if HAS_OFFSETS {
        part.y = part.x * dot(sum_across(values, thread, 1u, PART_QUADS), vec4f(1.0));
    }

    if quad < job.quads {
        let place = row * job.quads + quad;
        inputs[place] = to_quad(values);
        if quad % PART_QUADS == 0u {
            parts[place / PART_QUADS] = part;
        }
    }
}
