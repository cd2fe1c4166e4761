// Arithmetic by packed dot products: inputs are rounded to signed bytes, and a part's sum is exact.

// Four inputs.
alias Quad = u32;
// Four rows by four columns of weights: a word for each row.
alias Block = vec4u;
// One weight, before its scale.
alias Level = i32;
alias Sums = vec4i;

const ROUNDS_INPUTS = true;

fn to_quad(values: vec4f) -> Quad {
    return pack4xI8(vec4i(values));
}

fn to_block(codes: vec4u) -> Block {
    return codes;
}

fn join_columns(a: vec4i, b: vec4i, c: vec4i, d: vec4i) -> Block {
    return bitcast<vec4u>(insertBits(insertBits(insertBits(a, b, 8u, 8u), c, 16u, 8u), d, 24u, 8u));
}

fn multiply_add(block: Block, quad: Quad, sums: Sums) -> Sums {
    return sums + vec4i(
        dot4I8Packed(block.x, quad),
        dot4I8Packed(block.y, quad),
        dot4I8Packed(block.z, quad),
        dot4I8Packed(block.w, quad),
    );
}
