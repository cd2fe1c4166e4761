// Reading a piece of a matrix, laid out as `packed.rs` and `exact.rs` say. Addresses count units of 16 bytes.

@group(0) @binding(0) var<storage, read> weights: array<vec4u>;

const STRIP = 32u;

// Four adjacent rows.
struct Rows {
    strip: u32,
    // Which four of the strip's rows.
    index: u32,
}

struct Factors {
    scales: vec4f,
    offsets: vec4f,
}

fn rows_at(row: u32, strip_length: u32) -> Rows {
    return Rows(row / STRIP * strip_length, row % STRIP / 4u);
}

// The rows' numbers in a column of floats of this kind. Columns lie one after another from `start`.
fn read_floats(kind: u32, start: u32, column: u32, rows: Rows) -> vec4f {
    if kind == F32 {
        return bitcast<vec4f>(weights[start + 8u * column + rows.index]);
    }
    let eight = weights[start + 4u * column + rows.index / 2u];
    let four = select(eight.xy, eight.zw, rows.index % 2u == 1u);
    if kind == BF16 {
        return bitcast<vec4f>((four.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
    }
    return vec4f(unpack2x16float(four.x), unpack2x16float(four.y));
}
