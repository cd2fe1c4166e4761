//! Choosing an instruction set at run time.

#[cfg(target_arch = "aarch64")]
use super::neon::Neon;
use super::portable::Portable;
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};

const VARIABLE: &str = "LLAMATTY_ISA";
/// The instruction sets of this architecture, slowest first.
const FAMILIES: &[&str] = &[
    "scalar",
    #[cfg(target_arch = "x86_64")]
    "avx2",
    #[cfg(target_arch = "x86_64")]
    "avx512",
    #[cfg(target_arch = "aarch64")]
    "neon",
];

/// An instruction set that this processor has.
#[derive(Debug, Clone, Copy)]
pub enum Isa {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

/// Evaluates `$body` with `$simd` bound to the [`Simd`](super::Simd) inside an [`Isa`].
macro_rules! dispatch {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa {
            Isa::Portable($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon($simd) => $body,
        }
    };
}
pub(crate) use dispatch;

impl Isa {
    /// All that this processor can run, slowest first.
    pub fn available() -> Vec<Self> {
        let candidates = [
            Some(Self::Portable(Portable)),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Self::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            Neon::detect().map(Self::Neon),
        ];
        candidates.into_iter().flatten().collect()
    }

    /// The fastest that `LLAMATTY_ISA` allows.
    pub fn choose() -> Result<Self, String> {
        Self::within(&std::env::var(VARIABLE).unwrap_or_default())
    }

    fn within(limit: &str) -> Result<Self, String> {
        let rank = |family: &str| FAMILIES.iter().position(|known| known.eq_ignore_ascii_case(family));
        let most = match limit.trim() {
            "" => FAMILIES.len(),
            name => rank(name).ok_or_else(|| format!("{VARIABLE} is {name:?}; use one of {}", FAMILIES.join(", ")))?,
        };
        let allowed = |isa: &Self| rank(isa.names().0) <= Some(most);
        Ok(Self::available().into_iter().rfind(allowed).unwrap_or(Self::Portable(Portable)))
    }

    /// Its family in `LLAMATTY_ISA`, and its name for people.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Portable(_) => ("scalar", "portable code"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => ("avx2", "AVX2"),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni(_) => ("avx2", "AVX-VNNI"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => ("avx512", "AVX-512 VNNI"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => ("neon", "NEON"),
        }
    }

    /// Whether weights must be rounded to suit 16-bit sums.
    pub fn is_narrow(self) -> bool {
        fn narrow<S: super::Simd>(_: S) -> bool {
            S::NARROW
        }
        dispatch!(self, |simd| narrow(simd))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_limits_the_instruction_set() {
        assert_eq!(Isa::within(" Scalar").unwrap().names().0, "scalar");
        for isa in Isa::available() {
            assert_eq!(Isa::within(isa.names().0).unwrap().names().0, isa.names().0);
        }
        assert_eq!(Isa::within("").unwrap().names(), Isa::available().last().unwrap().names());
        assert!(Isa::within("sse9").unwrap_err().contains("LLAMATTY_ISA is \"sse9\""));
        let foreign = if cfg!(target_arch = "x86_64") { "neon" } else { "avx2" };
        assert!(Isa::within(foreign).unwrap_err().contains("use one of scalar"));
    }

    /// The other tests pass on portable code alone, so a run that is meant to cover NEON asks for this one too.
    #[test]
    #[cfg(target_arch = "aarch64")]
    #[ignore = "needs a processor with dotprod"]
    fn neon_is_chosen() {
        assert_eq!(Isa::choose().unwrap().names().0, "neon");
    }
}
