//! Which instruction set the kernels use.

use std::sync::OnceLock;

/// An instruction set that has kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// Only what every processor of the architecture has: SSE2 on x86-64, and plain Rust elsewhere.
    Portable,
    /// NEON, on 64-bit Arm.
    Neon,
    /// AVX2 with fused multiply-add, on x86-64.
    Avx2,
    /// AVX-512, on x86-64.
    Avx512,
}

impl Level {
    /// The levels that this processor has, from the lowest.
    pub fn available() -> impl DoubleEndedIterator<Item = Level> {
        [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512]
            .into_iter()
            .filter(|level| level.is_available())
    }

    /// The level that `CHOLLA_SIMD` names if the processor has it, and otherwise its highest.
    pub(crate) fn preferred() -> Level {
        static PREFERRED: OnceLock<Level> = OnceLock::new();
        *PREFERRED.get_or_init(|| {
            let forced = std::env::var("CHOLLA_SIMD").unwrap_or_default();
            let named = Self::available().find(|level| level.name().eq_ignore_ascii_case(&forced));
            named.or(Self::available().next_back()).unwrap_or(Self::Portable)
        })
    }

    /// The value of `CHOLLA_SIMD` that selects this level.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    pub(crate) fn is_available(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                Self::Avx2.is_available()
                    && is_x86_feature_detected!("avx512f")
                    && is_x86_feature_detected!("avx512vl")
            }
            _ => false,
        }
    }
}
