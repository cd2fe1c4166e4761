// Rotates queries in place, and writes rotated keys and plain values to the cache. A thread takes two channels.

struct Job {
    first_row: u32,
    // Counted from the start of the page.
    first_position: u32,
    // The pairs of a head that turn.
    turning: u32,
    in_halves: u32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read> turns: array<f32>;
@group(0) @binding(1) var<storage, read_write> qkv: array<f32>;
@group(0) @binding(2) var<storage, read_write> page: array<Pair>;

// The two channels that share an angle.
fn partners(angle: u32) -> vec2u {
    return select(vec2u(2u * angle, 2u * angle + 1u), vec2u(angle, angle + job.turning), job.in_halves == 1u);
}

fn turned(row: u32, head_start: u32, angle: u32) -> vec2f {
    let cosine = turns[2u * row * job.turning + angle];
    let sine = turns[(2u * row + 1u) * job.turning + angle];
    let places = head_start + partners(angle);
    return qkv[places.x] * vec2f(cosine, sine) + qkv[places.y] * vec2f(-sine, cosine);
}

fn key_channel(row: u32, head_start: u32, channel: u32) -> f32 {
    if channel >= 2u * job.turning {
        return qkv[head_start + channel];
    }
    let angle = select(channel / 2u, channel % job.turning, job.in_halves == 1u);
    let both = turned(row, head_start, angle);
    return select(both.y, both.x, partners(angle).x == channel);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let head = thread.x / PAIRS;
    let pair = thread.x % PAIRS;
    let row = job.first_row + thread.y;
    let position = job.first_position + thread.y;
    let start = row * PROJECTED_WIDTH + head * SIZE;

    if head < QUERY_HEADS {
        if pair < job.turning {
            let both = turned(row, start, pair);
            let places = start + partners(pair);
            qkv[places.x] = both.x;
            qkv[places.y] = both.y;
        }
    } else if head < QUERY_HEADS + KEY_HEADS {
        let key = vec2f(key_channel(row, start, 2u * pair), key_channel(row, start, 2u * pair + 1u));
        page[key_place(head - QUERY_HEADS, position, pair)] = to_pair(key);
    } else if head < QUERY_HEADS + 2u * KEY_HEADS {
        let value = vec2f(qkv[start + 2u * pair], qkv[start + 2u * pair + 1u]);
        page[value_place(head - QUERY_HEADS - KEY_HEADS, position, pair)] = to_pair(value);
    }
}
