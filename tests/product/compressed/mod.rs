//! The block low-rank factor. Most problems here are small, so they ask for small blocks.

mod commands;
mod problems;
mod refusals;
mod solves;

use crate::problems::executor;
use cholla::{Analysis, AnalysisBuilder, Compression};

fn in_blocks(size: usize) -> AnalysisBuilder {
    options(Compression::new().block_size(size))
}

fn options(compression: Compression) -> AnalysisBuilder {
    Analysis::builder().executor(&executor(2)).compression(compression)
}
