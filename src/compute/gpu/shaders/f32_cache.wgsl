// Two adjacent channels of a key or a value.
alias Pair = vec2f;

fn to_pair(values: vec2f) -> Pair {
    return values;
}

fn from_pair(pair: Pair) -> vec2f {
    return pair;
}
