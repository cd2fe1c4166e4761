//! The kernels, and the source of each: files from `shaders/`, after the constants that make one variant of them.

use super::adapter::Abilities;
use super::cache::Shape;
use crate::compute::CACHE_BLOCK;
use crate::compute::exact::{Scales, parts, planes};
use crate::compute::packed::{Layout, Q4_LEVELS, Q4Tile, Q8Tile, QUADS};
use crate::format::blocks::CURVE;

/// Of a workgroup, in all kernels but the products.
pub const THREADS: usize = 128;
/// Shaders address weights in units of this many bytes.
pub const UNIT: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kernel {
    Embed(Layout),
    Prepare(Operation, Form),
    /// For runs of so many tokens.
    FewProduct(Layout, usize),
    TiledProduct(Layout),
    Step,
    Store(Shape),
    /// For so many vectors of four queries.
    Attend(Shape, usize),
    Merge(Shape),
    Retain,
    Stream,
    Tick,
}

/// What is done to rows, before a product or in place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    Plain,
    Norm,
    Silu,
    Gelu,
    Scale,
    Bias,
    Add,
}

/// How a layout wants its inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Form {
    in_bytes: bool,
    is_rotated: bool,
    has_offsets: bool,
    /// The quads of inputs that share a scale.
    pub part_quads: usize,
}

impl Form {
    pub fn of(layout: Layout, abilities: Abilities) -> Self {
        let (tile_parts, has_offsets) = match layout {
            Layout::Exact(exact) => (parts(exact.bits), exact.has_offsets),
            _ => (2, false),
        };
        let in_bytes = abilities.has_byte_products && !layout.is_float();
        Self { in_bytes, is_rotated: layout.is_rotated(), has_offsets, part_quads: QUADS / tile_parts }
    }
}

#[derive(Default)]
struct Source(String);

macro_rules! shaders {
    ($source:expr, $($file:literal),+) => {
        $source$(.line(include_str!(concat!("shaders/", $file, ".wgsl"))))+
    };
}

impl Kernel {
    pub fn source(self, abilities: Abilities) -> String {
        let mut source = Source::default();
        source.common(abilities);
        match self {
            Self::Embed(layout) => {
                shaders!(source.weights(layout, Abilities { has_byte_products: false, ..abilities }), "embed")
            }
            Self::Prepare(before, form) => {
                shaders!(source.form(form).numbers([("BEFORE", before as usize)]), "prepare")
            }
            Self::FewProduct(layout, tokens) => {
                shaders!(source.weights(layout, abilities).numbers([("TOKENS", tokens)]), "product", "product_few")
            }
            Self::TiledProduct(layout) => {
                // f16 holds any code exactly, and halves what is read from workgroup memory.
                let halves = abilities.has_f16 && !abilities.has_byte_products && !layout.is_float();
                source.line(if halves { "alias StagedBlock = mat4x4h;" } else { "alias StagedBlock = Block;" });
                shaders!(source.weights(layout, abilities), "product", "product_tiled")
            }
            Self::Step => shaders!(source, "step"),
            Self::Store(shape) => shaders!(source.cache(shape), "store"),
            Self::Attend(shape, vectors) => {
                shaders!(source.cache(shape).numbers([("VECTORS", vectors)]), "spans", "attend")
            }
            Self::Merge(shape) => shaders!(source.cache(shape), "spans", "merge"),
            Self::Retain => shaders!(source, "retain"),
            Self::Tick => shaders!(source, "tick"),
            Self::Stream => shaders!(source, "stream"),
        };
        source.0
    }
}

/// The kinds of number that weights and their factors are kept in.
enum Floats {
    F32,
    F16,
    Bf16,
    Nested,
}

impl Source {
    fn line(&mut self, text: &str) -> &mut Self {
        self.0.extend([text, "\n"]);
        self
    }

    fn numbers<const N: usize>(&mut self, constants: [(&str, usize); N]) -> &mut Self {
        constants.into_iter().fold(self, |source, (name, value)| source.line(&format!("const {name} = {value}u;")))
    }

    fn flags<const N: usize>(&mut self, constants: [(&str, bool); N]) -> &mut Self {
        constants.into_iter().fold(self, |source, (name, value)| source.line(&format!("const {name} = {value};")))
    }

    fn common(&mut self, abilities: Abilities) {
        use Operation::{Add, Bias, Gelu, Norm, Plain};
        if abilities.has_f16 {
            self.line("enable f16;");
        }
        let operations = [("PLAIN", Plain), ("NORM", Norm), ("GELU", Gelu), ("BIAS", Bias), ("ADD", Add)];
        self.numbers(operations.map(|(name, operation)| (name, operation as usize))).numbers([("THREADS", THREADS)]);
        if abilities.has_subgroups {
            shaders!(self, "with_subgroups", "exchange");
        } else {
            shaders!(self, "without_subgroups", "exchange");
        }
    }

    fn form(&mut self, form: Form) -> &mut Self {
        self.flags([("IS_ROTATED", form.is_rotated), ("HAS_OFFSETS", form.has_offsets)]);
        self.numbers([("PART_QUADS", form.part_quads)]);
        if form.in_bytes { shaders!(self, "in_bytes") } else { shaders!(self, "in_floats") }
    }

    fn weights(&mut self, layout: Layout, abilities: Abilities) -> &mut Self {
        use Floats::{Bf16, F16, F32, Nested};
        let floats = match layout {
            Layout::F32 => F32,
            Layout::F16 => F16,
            Layout::Bf16 | Layout::Q8 | Layout::Q4 => Bf16,
            Layout::Exact(exact) => match exact.scales {
                Scales::F32 => F32,
                Scales::F16 => F16,
                Scales::Nested => Nested,
            },
        };
        let kinds = [("F32", F32), ("F16", F16), ("BF16", Bf16), ("NESTED", Nested), ("FLOATS", floats)];
        self.form(Form::of(layout, abilities)).numbers(kinds.map(|(name, kind)| (name, kind as usize)));
        if layout.is_float() {
            shaders!(self, "weights", "float_weights")
        } else {
            shaders!(self.tiles(layout), "weights", "integer_weights")
        }
    }

    /// One of our own tiles is described as a band of one tile, with one scale.
    fn tiles(&mut self, layout: Layout) -> &mut Self {
        let own = |codes: usize, end: usize| (1, 1, end, [0..0, 0..codes, codes..end]);
        let (bits, levels, (tiles, scales, band, [_, factors, codes])) = match layout {
            Layout::Exact(exact) => {
                let band = (exact.tiles_per_band(), parts(exact.bits), exact.band_bytes(), exact.locate(0));
                (exact.bits, exact.is_curved.then_some(CURVE), band)
            }
            Layout::Q4 => (4, Some(Q4_LEVELS), own(std::mem::offset_of!(Q4Tile, nibbles), size_of::<Q4Tile>())),
            _ => (8, None, own(std::mem::offset_of!(Q8Tile, codes), size_of::<Q8Tile>())),
        };
        let [(low_bits, _), (high_bits, _)] = planes(bits);
        let zero = if matches!(layout, Layout::Exact(exact) if exact.has_offsets) { 0 } else { 1 << (bits - 1) };
        let [a, b, c, d]: [u32; 4] = bytemuck::cast(levels.unwrap_or_default());
        self.line(&format!("const LEVELS = vec4u({a}u, {b}u, {c}u, {d}u);"))
            .flags([("HAS_LEVELS", levels.is_some()), ("PANELS_APART", layout == Layout::Q8)])
            .numbers([("LOW_BITS", low_bits), ("HIGH_BITS", high_bits), ("ZERO", zero)])
            .numbers([("BAND_TILES", tiles), ("BAND_LENGTH", band / UNIT), ("TILE_SCALES", scales)])
            .numbers([("FACTORS_START", factors.start / UNIT), ("FACTORS_LENGTH", factors.len() / UNIT)])
            .numbers([("CODES_START", codes.start / UNIT), ("CODES_LENGTH", codes.len() / UNIT)])
    }

    fn cache(&mut self, Shape { heads, is_precise }: Shape) -> &mut Self {
        self.numbers([("QUERY_HEADS", heads.query), ("KEY_HEADS", heads.key_value)]);
        self.numbers([("PAIRS", heads.size / 2), ("BLOCK", CACHE_BLOCK)]);
        if is_precise { shaders!(self, "f32_cache", "cache") } else { shaders!(self, "f16_cache", "cache") }
    }
}

/// A float as a word of a kernel's job.
pub fn word(number: f32) -> usize {
    number.to_bits() as usize
}
