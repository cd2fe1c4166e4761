// Passing values between the threads of a workgroup. Every thread must make every call.

var<workgroup> mailbox: array<vec4f, THREADS>;

// The value of the thread whose index differs in the bit `distance`.
fn exchange(value: vec4f, thread: Thread, distance: u32) -> vec4f {
    if distance < subgroup_size(thread) {
        return shuffle(value, distance);
    }
    mailbox[thread.index] = value;
    workgroupBarrier();
    let other = mailbox[thread.index ^ distance];
    workgroupBarrier();
    return other;
}

// The sum over the threads whose indices differ only in the bits from `first` up to `end`.
fn sum_across(value: vec4f, thread: Thread, first: u32, end: u32) -> vec4f {
    var sum = value;
    for (var distance = first; distance < end; distance *= 2u) {
        sum += exchange(sum, thread, distance);
    }
    return sum;
}

// What a row of `width` numbers is multiplied by to normalize it, given each thread's share of their squares.
fn inverse_root(squares: f32, thread: Thread, width: u32, epsilon: f32) -> f32 {
    return 1.0 / sqrt(sum_across(vec4f(squares), thread, 1u, THREADS).x / f32(width) + epsilon);
}

// The Hadamard transform of size 64, not normalized. Sixteen adjacent threads hold four numbers each.
fn rotate(quad: vec4f, thread: Thread) -> vec4f {
    var values = quad.xxzz + quad.yyww * vec4f(1.0, -1.0, 1.0, -1.0);
    values = values.xyxy + values.zwzw * vec4f(1.0, 1.0, -1.0, -1.0);
    for (var distance = 1u; distance < 16u; distance *= 2u) {
        values = exchange(values, thread, distance) + select(values, -values, (thread.index & distance) != 0u);
    }
    return values;
}
