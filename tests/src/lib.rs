//! Makes tests of the Rust examples in the manual.

#![cfg(doctest)]

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../solver/README.md")]
mod crate_readme {}

#[doc = include_str!("../../docs/start.md")]
mod start {}

#[doc = include_str!("../../docs/accuracy.md")]
mod accuracy {}

#[doc = include_str!("../../docs/changes.md")]
mod changes {}

#[doc = include_str!("../../docs/compressed.md")]
mod compressed {}

#[cfg(unix)]
#[doc = include_str!("../../docs/disk.md")]
mod disk {}

#[doc = include_str!("../../docs/format.md")]
mod format {}

#[doc = include_str!("../../docs/gpu.md")]
mod gpu {}

#[doc = include_str!("../../docs/indefinite.md")]
mod indefinite {}

#[doc = include_str!("../../docs/inverse.md")]
mod inverse {}

#[doc = include_str!("../../docs/methods.md")]
mod methods {}

#[doc = include_str!("../../docs/mpi.md")]
mod mpi {}

#[doc = include_str!("../../docs/optimization.md")]
mod optimization {}

#[doc = include_str!("../../docs/priors.md")]
mod priors {}
