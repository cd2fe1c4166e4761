// Strips of bands of tiles of codes. One reader serves every such layout, by the constants that describe it.

const TILE_QUADS = 16u;
const TILE_PARTS = TILE_QUADS / PART_QUADS;
const EACH_BYTE = 0x01010101u;

// Threads look up different entries at once, which only workgroup memory serves in one step.
var<workgroup> levels: array<Level, 16>;

fn open_weights(thread: Thread) {
    if HAS_LEVELS {
        if thread.index < 16u {
            levels[thread.index] = Level(unpack4xI8(LEVELS[thread.index / 4u])[thread.index % 4u]);
        }
        workgroupBarrier();
    }
}

fn band_of(rows: Rows, tile: u32) -> u32 {
    return rows.strip + tile / BAND_TILES * BAND_LENGTH;
}

// `width` bits of each code, from its bit `lowest` on.
fn read_plane(rows: Rows, quad: u32, width: u32, lowest: u32) -> vec4u {
    let tile = quad / TILE_QUADS;
    let panel = rows.index / 4u;
    let slot = select(2u * (quad % TILE_QUADS) + panel, TILE_QUADS * panel + quad % TILE_QUADS, PANELS_APART);
    let bit = 2u * TILE_QUADS * lowest + slot * width;
    let codes = band_of(rows, tile) + CODES_START + tile % BAND_TILES * CODES_LENGTH;
    let words = weights[codes + bit / 8u * 4u + rows.index % 4u];
    return ((words >> vec4u(bit % 8u)) & vec4u(((1u << width) - 1u) * EACH_BYTE)) << vec4u(lowest);
}

// The levels of one column: the byte of each row's codes from the bit `shift` on.
fn look_up(codes: vec4u, shift: u32) -> vec4<Level> {
    let column = (codes >> vec4u(shift)) & vec4u(15u);
    return vec4(levels[column.x], levels[column.y], levels[column.z], levels[column.w]);
}

fn read_block(rows: Rows, quad: u32, columns: u32) -> Block {
    var codes = read_plane(rows, quad, LOW_BITS, 0u);
    if HIGH_BITS > 0u {
        codes |= read_plane(rows, quad, HIGH_BITS, LOW_BITS);
    }
    if HAS_LEVELS {
        return join_columns(look_up(codes, 0u), look_up(codes, 8u), look_up(codes, 16u), look_up(codes, 24u));
    }
    // Takes the zero point from each byte, without borrowing from its neighbour.
    return to_block((codes + vec4u((128u - ZERO) * EACH_BYTE)) ^ vec4u(128u * EACH_BYTE));
}

// `kind` is 0 for the scales and 1 for the offsets.
fn read_factor(rows: Rows, part: u32, kind: u32) -> vec4f {
    let tile = part / TILE_PARTS;
    let band = band_of(rows, tile);
    let own = band + FACTORS_START + tile % BAND_TILES * FACTORS_LENGTH;
    let column = kind * TILE_SCALES + part % TILE_SCALES;
    if FLOATS != NESTED {
        return read_floats(FLOATS, own, column, rows);
    }
    let bytes = weights[own + 2u * column + rows.index / 4u][rows.index % 4u];
    return read_floats(F16, band, kind, rows) * vec4f(unpack4xI8(bytes));
}

fn read_factors(rows: Rows, part: u32) -> Factors {
    var factors = Factors(read_factor(rows, part, 0u), vec4f(0.0));
    if HAS_OFFSETS {
        factors.offsets = read_factor(rows, part, 1u);
    }
    return factors;
}
