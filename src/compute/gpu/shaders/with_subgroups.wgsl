struct Thread {
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_size) subgroup_size: u32,
}

fn subgroup_size(thread: Thread) -> u32 {
    return thread.subgroup_size;
}

fn shuffle(value: vec4f, distance: u32) -> vec4f {
    return subgroupShuffleXor(value, distance);
}
