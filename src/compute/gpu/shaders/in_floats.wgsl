// Arithmetic in f32: for float weights, and for adapters whose packed dot product would only be emulated.

// Four inputs.
alias Quad = vec4f;
// Four rows by four columns of weights: a vector for each column.
alias Block = mat4x4f;
// One weight, before its scale.
alias Level = f32;
alias Sums = vec4f;

const ROUNDS_INPUTS = false;

fn to_quad(values: vec4f) -> Quad {
    return values;
}

fn to_block(codes: vec4u) -> Block {
    let words = bitcast<vec4i>(codes);
    let top = vec4u(24u);
    return Block(
        vec4f((words << top) >> top),
        vec4f((words << vec4u(16u)) >> top),
        vec4f((words << vec4u(8u)) >> top),
        vec4f(words >> top),
    );
}

fn join_columns(a: vec4f, b: vec4f, c: vec4f, d: vec4f) -> Block {
    return Block(a, b, c, d);
}

// Written out, so that every kernel sums in the same order.
fn multiply_add(block: Block, quad: Quad, sums: Sums) -> Sums {
    return fma(block[3], quad.wwww, fma(block[2], quad.zzzz, fma(block[1], quad.yyyy, fma(block[0], quad.xxxx, sums))));
}
