//! A fast, reproducible sparse Cholesky solver.
