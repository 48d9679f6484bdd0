//! Views of other libraries' matrices, each behind a feature that names the library's version.

#[cfg(feature = "faer-0_24")]
mod faer;
#[cfg(feature = "sprs-0_11")]
mod sprs;
