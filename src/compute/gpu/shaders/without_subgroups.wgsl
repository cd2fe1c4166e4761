struct Thread {
    @builtin(local_invocation_index) index: u32,
}

fn subgroup_size(thread: Thread) -> u32 {
    return 1u;
}

// The only thread of a subgroup of one has only its own value.
fn shuffle(value: vec4f, distance: u32) -> vec4f {
    return value;
}
