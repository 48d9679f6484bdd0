//! Tests of the whole product, through the public library and the command line only.

// With this, the compiler reuses the instances of generic code that the command line has, and does not compile them again.
use cholla_cli as _;

// Tools.
mod listener;
mod oracle;
mod problems;
mod program;
mod public;
#[path = "../ranks.rs"]
mod threads_as_ranks;

// The library.
mod accuracy;
mod allocation;
mod auto;
mod buckling;
mod changes;
mod compressed;
mod device;
mod disk;
mod fuzzing;
mod incomplete;
mod indefinite;
mod inverse;
mod kronecker;
mod large;
mod limits;
mod numbers;
mod optimization;
mod pivoted;
mod pivoted_inverses;
mod priors;
mod progress;
mod properties;
mod ranks;
mod saving;
mod schur;
mod simd;
mod singular;
mod size;
mod spectral;
mod triangles;
mod units;

// The command line.
mod archives;
mod cases;
mod command_line;
mod dialects;
mod fetch;
mod formats;
mod full_disk;
mod losses;
mod mpi_commands;
mod numpy;
mod outputs;
mod pictures;
mod pivoting_commands;
mod proxies;
mod regression;
mod saved_commands;
mod single_range;
mod structured_commands;
mod terminal;
mod threads;

// The manual and the sources.
mod layout;
mod manual;
