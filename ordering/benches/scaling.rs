//! Shows how the time of the analysis grows on graphs of many shapes.
//!
//! `cargo bench -p cholla-ordering` prints, for each shape and method, the time from the pattern to
//! the supernode tree at a quarter of a million entries and at a million. Linear time is a ratio of
//! 4.

use std::error::Error;
use std::time::Instant;

use cholla_ordering::{Form, Method, Options, Pattern, SupernodeTree, order};
use cholla_scheduler::Executor;

const SHAPES: [&str; 10] = [
    "no edges",
    "blocks",
    "chain",
    "star",
    "forest",
    "clique",
    "grid",
    "bordered",
    "random",
    "power law",
];

/// The strict upper triangle, by columns, of a matrix with about so many entries.
fn pattern(shape: &str, entries: u32) -> (Vec<u32>, Vec<u32>) {
    let mut state = 1u64;
    let mut below = |bound: u32| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (((state >> 32) * u64::from(bound)) >> 32) as u32
    };
    let side = (entries / if shape == "bordered" { 13 } else { 3 }).isqrt();
    let (mut starts, mut rows) = (vec![0], Vec::new());
    for column in 0u32.. {
        let is_full = match shape {
            "grid" => column == side * side,
            "bordered" => column == side * side + 10,
            _ => column + rows.len() as u32 >= entries,
        };
        if is_full {
            break;
        }
        match shape {
            "blocks" => rows.extend(column - column % 3..column),
            "chain" => rows.extend(column.checked_sub(1)),
            "star" => rows.push(0),
            "forest" if below(100) > 0 => rows.push(below(column)),
            "clique" => rows.extend(0..column),
            "bordered" if column >= side * side => rows.extend(0..column),
            "grid" | "bordered" => {
                rows.extend(column.checked_sub(side));
                rows.extend((column % side > 0).then(|| column - 1));
            }
            // Each entry pairs the column with any other, of a quarter as many as there are
            // entries.
            "random" => (0..3).for_each(|_| rows.push(below(entries / 4))),
            // A row is picked in proportion to its degree: either end of an earlier entry.
            "power law" => {
                for _ in 0..3 {
                    let end = rows.get(below(2 * rows.len() as u32) as usize).copied();
                    rows.push(end.unwrap_or_else(|| below(column)));
                }
            }
            _ => {}
        }
        starts.push(rows.len() as u32);
    }
    (starts, rows)
}

fn main() -> Result<(), Box<dyn Error>> {
    let executor = Executor::shared();
    println!("{:10} {:>6} {:>10} {:>10} {:>6}", "shape", "method", "250k (ms)", "1M (ms)", "ratio");
    for shape in SHAPES {
        let patterns = [250_000, 1_000_000].map(|entries| pattern(shape, entries));
        for (name, method) in
            [("amd", Method::Amd), ("nd", Method::NestedDissection), ("auto", Method::Auto)]
        {
            let options = Options { method, ..Options::default() };
            let mut times = Vec::new();
            for (starts, rows) in &patterns {
                let began = Instant::now();
                executor.enter(false, |worker| {
                    let pattern = Pattern::new(starts, rows, Form::Any, worker)?;
                    let elimination = order(pattern, &options, worker)?;
                    // The rows of the supernodes grow with the fill, and solvers refuse such a
                    // factor.
                    if elimination.nnz_l() < 100_000_000 {
                        SupernodeTree::new(elimination, 1, worker)?;
                    }
                    Ok::<(), cholla_ordering::Error>(())
                })?;
                times.push(began.elapsed().as_secs_f64() * 1e3);
            }
            let (small, large) = (times[0], times[1]);
            println!("{shape:10} {name:>6} {small:10.1} {large:10.1} {:6.1}", large / small);
        }
    }
    Ok(())
}
