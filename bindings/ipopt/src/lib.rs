//! cholla's pivoted LDLᵀ under the names by which Ipopt loads the solver HSL_MA97.
//!
//! This is not HSL's code, and it does only what Ipopt asks of that solver. `docs/ipopt.md` is its manual.

mod calls;
mod failure;
mod layout;
mod pattern;
#[cfg(windows)]
mod pinning;
mod solver;
#[cfg(all(test, unix, target_pointer_width = "64"))]
mod tests;
