// A workgroup takes one span of one key/value head, and up to 16 of the queries that share it, in vectors of four.
// Queries are numbered by row, and then by their head within the group.

@group(0) @binding(0) var<storage, read> qkv: array<f32>;
@group(0) @binding(1) var<storage, read> page: array<Pair>;
@group(0) @binding(2) var<storage, read_write> partials: array<f32>;

const LANES = vec4u(0u, 1u, 2u, 3u);
// For the values, threads lie side by side over a head's pairs. If there are more threads, they share the positions.
const ACROSS = min(1u << (32u - countLeadingZeros(PAIRS - 1u)), THREADS);

var<workgroup> queries: array<vec4f, VECTORS * SIZE>;
var<workgroup> weights: array<vec4f, VECTORS * SPAN>;

// Queries past the end repeat the last one, and are never written.
fn row_of(query: u32) -> u32 {
    return min(query / GROUP, job.rows - 1u);
}

fn query_channel(query: u32, key_head: u32, channel: u32) -> f32 {
    let head = key_head * GROUP + query % GROUP;
    return job.scale * qkv[(job.first_row + row_of(query)) * PROJECTED_WIDTH + head * SIZE + channel];
}

fn sees(query: u32, position: u32) -> bool {
    let seen = reach(row_of(query));
    return seen.x <= position && position <= seen.y;
}

fn put(first_query: u32, key_head: u32, span: u32, field: u32, values: vec4f) {
    for (var lane = 0u; lane < 4u; lane++) {
        let query = first_query + lane;
        if query < job.rows * GROUP {
            partials[partial_start(query / GROUP, key_head * GROUP + query % GROUP, span) + field] = values[lane];
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(workgroup_id) group: vec3u) {
    let first_query = group.x * 4u * VECTORS;
    let key_head = group.y;
    let span = job.first_page_span + group.z;
    // Outside these positions the page may hold anything.
    let first = max(span * SPAN, reach(row_of(first_query)).x);
    let last = min(span * SPAN + SPAN - 1u, reach(row_of(first_query + 4u * VECTORS - 1u)).y);
    if first > last {
        return;
    }

    for (var item = thread.index; item < VECTORS * SIZE; item += THREADS) {
        let query = first_query + item / SIZE * 4u + LANES;
        queries[item] = vec4f(
            query_channel(query.x, key_head, item % SIZE),
            query_channel(query.y, key_head, item % SIZE),
            query_channel(query.z, key_head, item % SIZE),
            query_channel(query.w, key_head, item % SIZE),
        );
    }
    workgroupBarrier();

    // Each thread scores one position.
    let position = span * SPAN + thread.index;
    var scores = array<vec4f, VECTORS>();
    if first <= position && position <= last {
        for (var pair = 0u; pair < PAIRS; pair++) {
            let key = from_pair(page[key_place(key_head, position - job.page_start, pair)]);
            for (var vector = 0u; vector < VECTORS; vector++) {
                let channel = vector * SIZE + 2u * pair;
                scores[vector] = fma(queries[channel + 1u], key.yyyy, fma(queries[channel], key.xxxx, scores[vector]));
            }
        }
    }
    for (var vector = 0u; vector < VECTORS; vector++) {
        let query = first_query + 4u * vector + LANES;
        let seen = vec4(sees(query.x, position), sees(query.y, position), sees(query.z, position), sees(query.w, position));
        var greatest = select(vec4f(LOWEST_SCORE), scores[vector], seen);
        for (var distance = 1u; distance < THREADS; distance *= 2u) {
            greatest = max(greatest, exchange(greatest, thread, distance));
        }
        weights[vector * SPAN + thread.index] = select(vec4f(), exp(scores[vector] - greatest), seen);
        if thread.index == 0u {
            put(query.x, key_head, span, GREATEST, greatest);
        }
    }
    workgroupBarrier();

    for (var first_pair = 0u; first_pair < PAIRS; first_pair += ACROSS) {
        let pair = first_pair + thread.index % ACROSS;
        // For each vector of queries: the pair's two channels, and the weights alone.
        var sums = array<mat3x4f, VECTORS>();
        for (var index = thread.index / ACROSS; index <= last % SPAN; index += THREADS / ACROSS) {
            if index >= first % SPAN && pair < PAIRS {
                let value = from_pair(page[value_place(key_head, span * SPAN + index - job.page_start, pair)]);
                for (var vector = 0u; vector < VECTORS; vector++) {
                    let weight = weights[vector * SPAN + index];
                    let sum = sums[vector];
                    sums[vector] = mat3x4f(fma(weight, value.xxxx, sum[0]), fma(weight, value.yyyy, sum[1]), weight + sum[2]);
                }
            }
        }
        for (var vector = 0u; vector < VECTORS; vector++) {
            let query = first_query + 4u * vector;
            let even = sum_across(sums[vector][0], thread, ACROSS, THREADS);
            let odd = sum_across(sums[vector][1], thread, ACROSS, THREADS);
            let weight = sum_across(sums[vector][2], thread, ACROSS, THREADS);
            if thread.index < ACROSS && pair < PAIRS {
                put(query, key_head, span, 2u * pair, even);
                put(query, key_head, span, 2u * pair + 1u, odd);
                if pair == 0u {
                    put(query, key_head, span, WEIGHT, weight);
                }
            }
        }
    }
}
