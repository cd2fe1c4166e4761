// Strips of columns of floats.

fn open_weights(thread: Thread) {}

// Columns past the end repeat the last one. Their inputs are zero.
fn read_block(rows: Rows, quad: u32, columns: u32) -> Block {
    let column = min(4u * quad + vec4u(0u, 1u, 2u, 3u), vec4u(columns - 1u));
    return Block(
        read_floats(FLOATS, rows.strip, column.x, rows),
        read_floats(FLOATS, rows.strip, column.y, rows),
        read_floats(FLOATS, rows.strip, column.z, rows),
        read_floats(FLOATS, rows.strip, column.w, rows),
    );
}

fn read_factors(rows: Rows, part: u32) -> Factors {
    return Factors(vec4f(1.0), vec4f(0.0));
}
