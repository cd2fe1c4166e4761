// The product for prefill, which arithmetic bounds. A workgroup takes 64 rows by 64 tokens, a part at a time through
// workgroup memory, so that each weight is decoded once for all of them. A thread takes four rows by four tokens.

const SIDE = 16u;
const TILE = 4u * SIDE;

var<workgroup> staged_blocks: array<StagedBlock, PART_QUADS * SIDE>;
var<workgroup> staged_inputs: array<Quad, PART_QUADS * TILE>;

// Rows past the end of the piece repeat the last ones, and are never written.
fn rows_within(row: u32) -> Rows {
    return rows_at(min(row, job.rows - 1u), job.strip_length);
}

fn stage(thread: Thread, first_row: u32, first_token: u32, part: u32) {
    if thread.index < PART_QUADS * SIDE {
        let rows = rows_within(first_row + thread.index % SIDE * 4u);
        let block = read_block(rows, part * PART_QUADS + thread.index / SIDE, job.columns);
        staged_blocks[thread.index] = StagedBlock(block);
    }
    for (var item = thread.index; item < PART_QUADS * TILE; item += SIDE * SIDE) {
        let token = item / PART_QUADS;
        let step = item % PART_QUADS;
        staged_inputs[step * TILE + token] = inputs[first_quad(first_token + token) + part * PART_QUADS + step];
    }
}

@compute @workgroup_size(SIDE * SIDE)
fn main(thread: Thread, @builtin(workgroup_id) group: vec3u) {
    open_weights(thread);
    // Workgroups that run together share their weights.
    let first_token = group.x * TILE;
    let first_row = group.y * TILE;
    // Neighbouring threads read one block and adjacent inputs, so no two wait for the same bank.
    let block_index = thread.index / SIDE;
    let tokens = thread.index % SIDE + SIDE * vec4u(0u, 1u, 2u, 3u);
    let row = first_row + 4u * block_index;
    let part_count = job.quads / PART_QUADS;

    var totals = array<vec4f, 4>();
    for (var slice = 0u; slice < min(SLICES, part_count); slice++) {
        var partials = array<vec4f, 4>();
        for (var part = slice; part < part_count; part += SLICES) {
            stage(thread, first_row, first_token, part);
            workgroupBarrier();
            var sums = array<Sums, 4>();
            for (var step = 0u; step < PART_QUADS; step++) {
                let block = Block(staged_blocks[step * SIDE + block_index]);
                for (var token = 0u; token < 4u; token++) {
                    sums[token] = multiply_add(block, staged_inputs[step * TILE + tokens[token]], sums[token]);
                }
            }
            workgroupBarrier();
            let factors = read_factors(rows_within(row), part);
            for (var token = 0u; token < 4u; token++) {
                partials[token] = add_part(partials[token], sums[token], factors, first_token + tokens[token], part);
            }
        }
        for (var token = 0u; token < 4u; token++) {
            totals[token] += partials[token];
        }
    }

    for (var token = 0u; token < 4u; token++) {
        for (var lane = 0u; lane < 4u; lane++) {
            put(first_token + tokens[token], row + lane, totals[token][lane]);
        }
    }
}
