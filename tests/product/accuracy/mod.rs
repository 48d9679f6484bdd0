//! Refinement, condition numbers, mixed precision and the normal equations.
