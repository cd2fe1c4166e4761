// Two adjacent channels of a key or a value.
alias Pair = u32;

fn to_pair(values: vec2f) -> Pair {
    return pack2x16float(clamp(values, vec2f(-65504.0), vec2f(65504.0)));
}

fn from_pair(pair: Pair) -> vec2f {
    return unpack2x16float(pair);
}
