//! Benchmarks of cholla alone. Each subcommand is a file, checks what it times, and prints a Markdown table.

mod dense;
mod inverse;
mod kronmult;
mod ldlt;
mod measure;
mod ranks;
mod replay;
mod scalars;
mod singular;
mod subnormal;
mod threads;
mod update;

use clap::Parser;
use std::process::ExitCode;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// Benchmarks of cholla alone. Build with --release, and keep the machine otherwise idle
#[derive(Parser)]
enum Benchmark {
    Dense(dense::Dense),
    Scalars(scalars::Scalars),
    Inverse(inverse::Inverse),
    Threads(threads::Threads),
    Ldlt(ldlt::OverCholesky),
    Replay(replay::Replay),
    Ranks(ranks::Ranks),
    Kronmult(kronmult::Kronmult),
    Update(update::Update),
    Subnormal(subnormal::Subnormal),
    Singular(singular::Singular),
}

fn main() -> ExitCode {
    let outcome = match Benchmark::parse() {
        Benchmark::Dense(benchmark) => benchmark.run(),
        Benchmark::Scalars(benchmark) => benchmark.run(),
        Benchmark::Inverse(benchmark) => benchmark.run(),
        Benchmark::Threads(benchmark) => benchmark.run(),
        Benchmark::Kronmult(benchmark) => benchmark.run(),
        Benchmark::Update(benchmark) => benchmark.run(),
        Benchmark::Ldlt(benchmark) => benchmark.run(),
        Benchmark::Subnormal(benchmark) => benchmark.run(),
        Benchmark::Singular(benchmark) => benchmark.run(),
        Benchmark::Ranks(benchmark) => benchmark.run(),
        Benchmark::Replay(benchmark) => benchmark.run(),
    };
    if let Err(error) = &outcome {
        eprintln!("error: {error}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}
