//! Tests of the whole product, through the public library and the command line only.

// Tools.
mod oracle;
mod problems;
mod program;

// The library.
mod allocation;
mod large;
mod properties;
mod simd;

// The command line.
mod cases;
mod command_line;
mod fetch;
mod formats;
mod regression;
