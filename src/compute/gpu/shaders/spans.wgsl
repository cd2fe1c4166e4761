// What the two steps of attention share. The context is cut into spans at fixed positions, whatever the batch, and
// each query gets a partial result for each span: its weighted values, its greatest score and the sum of its weights.

struct Job {
    // These rows are at consecutive positions of one sequence.
    first_row: u32,
    rows: u32,
    first_position: u32,
    window: u32,
    scale: f32,
    // The spans that any of the rows sees.
    first_span: u32,
    spans: u32,
    // The first position of the page, and the first of the spans that lie in it.
    page_start: u32,
    first_page_span: u32,
}

var<immediate> job: Job;

const SPAN = THREADS;
const GREATEST = SIZE;
const WEIGHT = SIZE + 1u;
const LOWEST_SCORE = -3e38f;

// The first and the last position that a row sees.
fn reach(row: u32) -> vec2u {
    let position = job.first_position + row;
    return vec2u(position + 1u - min(job.window, position + 1u), position);
}

fn partial_start(row: u32, head: u32, span: u32) -> u32 {
    return ((row * QUERY_HEADS + head) * job.spans + span - job.first_span) * (SIZE + 2u);
}
