// Where keys and values lie in a page. A block of positions has its keys as [head][pair][position] and then its values
// as [head][position][pair], so that in both products of attention, neighbouring threads read neighbouring words.

const SIZE = 2u * PAIRS;
const GROUP = QUERY_HEADS / KEY_HEADS;
const PROJECTED_WIDTH = (QUERY_HEADS + 2u * KEY_HEADS) * SIZE;

fn key_place(head: u32, position: u32, pair: u32) -> u32 {
    return ((position / BLOCK * 2u * KEY_HEADS + head) * PAIRS + pair) * BLOCK + position % BLOCK;
}

fn value_place(head: u32, position: u32, pair: u32) -> u32 {
    return (((position / BLOCK * 2u + 1u) * KEY_HEADS + head) * BLOCK + position % BLOCK) * PAIRS + pair;
}
