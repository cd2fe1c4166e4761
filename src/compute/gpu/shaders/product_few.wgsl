// The product for a few tokens, which memory bounds. A workgroup takes a strip, and a thread four rows of one slice.
// Each weight is read once, 16 bytes at a time, and goes straight to registers.

var<workgroup> slices: array<vec4f, SLICES * 8u>;

@compute @workgroup_size(SLICES * 8u)
fn main(thread: Thread, @builtin(workgroup_id) group: vec3u) {
    open_weights(thread);
    let first_row = group.x * STRIP;
    let first_token = group.y * TOKENS;
    let rows = rows_at(first_row + thread.index % 8u * 4u, job.strip_length);

    var totals = array<vec4f, TOKENS>();
    for (var part = thread.index / 8u; part < job.quads / PART_QUADS; part += SLICES) {
        var sums = array<Sums, TOKENS>();
        for (var step = 0u; step < PART_QUADS; step++) {
            let quad = part * PART_QUADS + step;
            let block = read_block(rows, quad, job.columns);
            for (var token = 0u; token < TOKENS; token++) {
                sums[token] = multiply_add(block, inputs[first_quad(first_token + token) + quad], sums[token]);
            }
        }
        let factors = read_factors(rows, part);
        for (var token = 0u; token < TOKENS; token++) {
            totals[token] = add_part(totals[token], sums[token], factors, first_token + token, part);
        }
    }

    for (var token = 0u; token < TOKENS; token++) {
        slices[thread.index] = totals[token];
        workgroupBarrier();
        if thread.index < STRIP {
            var total = 0.0;
            for (var slice = 0u; slice < SLICES; slice++) {
                total += slices[8u * slice + thread.index / 4u][thread.index % 4u];
            }
            put(first_token + token, first_row + thread.index, total);
        }
        workgroupBarrier();
    }
}
