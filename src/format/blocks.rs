//! GGUF's quantized tensor types. A tensor is a sequence of blocks, and each type encodes the same
//! three things in its own way: small unsigned codes, a scale for each sub-block (a "part"), and
//! perhaps an offset for each.

use half::f16;

/// The number of weights in a super-block, as the K-quants and IQ4_XS use.
pub const SUPER_BLOCK: usize = 256;
/// The non-linear codebook of IQ4_NL and IQ4_XS.
pub const CURVE: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(non_camel_case_types, reason = "these are the names that people know")]
pub enum Blocks {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
}

/// The parameters of a block type, apart from the order of its bits.
#[derive(Debug, Clone, Copy)]
pub struct BlockFormat {
    pub weights: usize,
    pub bytes: usize,
    pub bits: u32,
    /// The number of weights that share a scale.
    pub part: usize,
    /// If true, a weight is `scale * code + offset`. Otherwise the codes are centred on zero.
    pub has_offsets: bool,
    /// Codes stand for the levels of [`CURVE`].
    pub is_curved: bool,
}

/// The scales or the offsets of a block's parts. Each is a common factor times a small integer.
#[derive(Debug, Clone, Copy, Default)]
pub struct Factors {
    pub common: f16,
    pub each: [i8; 16],
}

impl Factors {
    pub fn get(&self, part: usize) -> f32 {
        self.common.to_f32() * f32::from(self.each[part])
    }
}

impl Blocks {
    pub const fn form(self) -> BlockFormat {
        let (weights, bytes, bits, part, has_offsets) = match self {
            Self::Q4_0 | Self::IQ4_NL => (32, 18, 4, 32, false),
            Self::Q4_1 => (32, 20, 4, 32, true),
            Self::Q5_0 => (32, 22, 5, 32, false),
            Self::Q5_1 => (32, 24, 5, 32, true),
            Self::Q8_0 => (32, 34, 8, 32, false),
            Self::Q2_K => (SUPER_BLOCK, 84, 2, 16, true),
            Self::Q3_K => (SUPER_BLOCK, 110, 3, 16, false),
            Self::Q4_K => (SUPER_BLOCK, 144, 4, 32, true),
            Self::Q5_K => (SUPER_BLOCK, 176, 5, 32, true),
            Self::Q6_K => (SUPER_BLOCK, 210, 6, 16, false),
            Self::IQ4_XS => (SUPER_BLOCK, 136, 4, 32, false),
        };
        BlockFormat { weights, bytes, bits, part, has_offsets, is_curved: matches!(self, Self::IQ4_NL | Self::IQ4_XS) }
    }

    /// Returns the bytes of a block that hold its f16 factors.
    pub fn common_factors(self) -> std::ops::Range<usize> {
        match self {
            Self::Q2_K => 80..84,
            Self::Q3_K => 108..110,
            Self::Q6_K => 208..210,
            _ if self.form().has_offsets => 0..4,
            _ => 0..2,
        }
    }

    /// Writes a block's codes to the start of `codes`, and returns its scales and its offsets.
    #[inline(always)]
    pub fn unpack(self, block: &[u8], codes: &mut [u8]) -> [Factors; 2] {
        let factors = |at: usize, each| Factors { common: f16::from_le_bytes([block[at], block[at + 1]]), each };
        let single = |at| factors(at, [1; 16]);
        let none = Factors::default();
        let centred = |each: [u8; 16]| each.map(|scale| scale.cast_signed() - 32);
        let subtracted = |each: [u8; 16]| each.map(|offset| -offset.cast_signed());
        let mut small = [0; 32];
        match self {
            Self::Q4_0 | Self::IQ4_NL => {
                fields::<4, 16, 0>(&block[2..18], codes);
                [single(0), none]
            }
            Self::Q4_1 => {
                fields::<4, 16, 0>(&block[4..20], codes);
                [single(0), single(2)]
            }
            Self::Q5_0 => {
                fields::<4, 16, 0>(&block[6..22], codes);
                fields::<1, 1, 4>(&block[2..6], codes);
                [single(0), none]
            }
            Self::Q5_1 => {
                fields::<4, 16, 0>(&block[8..24], codes);
                fields::<1, 1, 4>(&block[4..8], codes);
                [single(0), single(2)]
            }
            Self::Q8_0 => {
                codes[..32].iter_mut().zip(&block[2..34]).for_each(|(code, signed)| *code = signed ^ 128);
                [single(0), none]
            }
            Self::Q2_K => {
                fields::<2, 32, 0>(&block[16..80], codes);
                fields::<4, 16, 0>(&block[..16], &mut small);
                let [scales, offsets] = bytemuck::cast(small);
                [factors(80, bytemuck::cast::<[u8; 16], _>(scales)), factors(82, subtracted(offsets))]
            }
            Self::Q3_K => {
                fields::<2, 32, 0>(&block[32..96], codes);
                fields::<1, 32, 2>(&block[..32], codes);
                fields::<4, 8, 0>(&block[96..104], &mut small);
                fields::<2, 4, 4>(&block[104..108], &mut small);
                [factors(108, centred(std::array::from_fn(|part| small[part]))), none]
            }
            Self::Q4_K | Self::Q5_K => {
                fields::<4, 32, 0>(&block[self.form().bytes - 128..], codes);
                if self == Self::Q5_K {
                    fields::<1, 32, 4>(&block[16..48], codes);
                }
                // The first four parts keep their six bits in one byte each. The top two bits of
                // those bytes belong to the other four parts.
                let six_bits = |first: usize, shift: u32| {
                    std::array::from_fn(|part| match part {
                        0..4 => block[first + part] & 63,
                        4..8 => block[8 + part] >> shift & 15 | block[first + part - 4] >> 6 << 4,
                        _ => 0,
                    })
                };
                [factors(0, six_bits(4, 0).map(u8::cast_signed)), factors(2, subtracted(six_bits(8, 4)))]
            }
            Self::Q6_K => {
                fields::<4, 64, 0>(&block[..128], codes);
                fields::<2, 32, 4>(&block[128..192], codes);
                [factors(208, bytemuck::pod_read_unaligned(&block[192..208])), none]
            }
            Self::IQ4_XS => {
                fields::<4, 16, 0>(&block[8..136], codes);
                fields::<4, 1, 0>(&block[4..8], &mut small);
                fields::<2, 1, 4>(&block[2..4], &mut small);
                [factors(0, centred(std::array::from_fn(|part| small[part]))), none]
            }
        }
    }

    /// Dequantizes whole blocks into `out`.
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        let form = self.form();
        let mut codes = [0; SUPER_BLOCK];
        let zero = if form.has_offsets { 0 } else { 1 << (form.bits - 1) };
        for (block, out) in bytes.chunks_exact(form.bytes).zip(out.chunks_exact_mut(form.weights)) {
            let [scales, offsets] = self.unpack(block, &mut codes);
            for (part, (out, codes)) in out.chunks_mut(form.part).zip(codes.chunks(form.part)).enumerate() {
                let scale = scales.get(part);
                let offset = offsets.get(part);
                for (value, &code) in out.iter_mut().zip(codes) {
                    let level =
                        if form.is_curved { CURVE[usize::from(code & 15)].into() } else { i32::from(code) - zero };
                    *value = scale * level as f32 + offset;
                }
            }
        }
    }
}

/// Unpacks bit fields of `WIDTH` bits into `codes`, at bit `AT`, and keeps the bits of each code
/// below `AT`.
///
/// Within each `RUN` bytes, the lowest field of every byte comes first, then the second lowest, and
/// so on.
#[inline(always)]
fn fields<const WIDTH: usize, const RUN: usize, const AT: usize>(bytes: &[u8], codes: &mut [u8]) {
    for (bytes, codes) in bytes.as_chunks::<RUN>().0.iter().zip(codes.chunks_exact_mut(RUN * 8 / WIDTH)) {
        for (run, codes) in codes.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            for (code, byte) in codes.iter_mut().zip(bytes) {
                *code = *code & ((1 << AT) - 1) | (byte >> (run * WIDTH) & ((1 << WIDTH) - 1)) << AT;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::format::gguf::Gguf;

    #[test]
    fn every_type_decodes_to_the_values_of_the_gguf_package() {
        let file = Gguf::open("tests/fixtures/tensor-types.gguf".as_ref()).unwrap();
        let types: Vec<_> = file.tensors().filter_map(|(name, _)| name.strip_suffix(".decoded")).collect();
        assert_eq!(types.len(), 14);
        for name in types {
            let [found, expected] = ["", ".decoded"].map(|ending| file.tensor(&format!("{name}{ending}"), &[2, 256]));
            assert_eq!(found.unwrap().to_vec(), expected.unwrap().to_vec(), "{name}");
        }
    }
}
