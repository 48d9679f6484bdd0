//! Batches of small Kronecker products.

use crate::Result;
use crate::measure::{executor, fastest, print_head, print_row};
use cholla::{DenseMut, DenseRef, KronmultItem};

/// The scalars of x in a batch, and again of y: 32 MiB each, so that neither stays in a cache.
const BATCH_LEN: usize = 1 << 22;

/// The rate of batched kronmult, where each item has its own factors, x and y
#[derive(clap::Args)]
pub struct Kronmult {
    /// Workers [default: all cores]
    #[arg(long)]
    threads: Option<usize>,
    /// The seconds to spend on each shape
    #[arg(long, default_value_t = 0.1)]
    budget: f64,
}

impl Kronmult {
    pub fn run(&self) -> Result<()> {
        let kronmult = cholla::Kronmult::new().executor(&executor(self.threads)?);
        let numbers =
            |len: usize| (0..len).map(|at| (at * 7919 % 1009) as f64 / 1009.0).collect::<Vec<_>>();
        let (x, mut y) = (numbers(BATCH_LEN), vec![0.0; BATCH_LEN]);
        print_head(["factors", "order", "items", "seconds", "GFLOP/s"].map(String::from));
        for (d, n) in (3..=6).flat_map(|d| (4..=8usize).map(move |n| (d, n))) {
            let len = n.pow(d as u32);
            let count = BATCH_LEN / len;
            let entries = numbers(count * d * n * n);
            let factors = entries.chunks(n * n).map(|a| DenseRef::column_major(a, n, n));
            let factors = factors.collect::<Result<Vec<_>, _>>()?;
            let item = |(output, (factors, x))| {
                KronmultItem::new(factors, DenseRef::column_major(x, len, 1)?, output)
            };
            let items = factors.chunks(d).zip(x.chunks(len)).enumerate().map(item);
            let items = items.collect::<Result<Vec<_>, _>>()?;
            y.fill(0.0);
            let outputs = y.chunks_exact_mut(len).map(|y| DenseMut::column_major(y, len, 1));
            let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;

            // The last entry of the last output, from the definition.
            kronmult.apply_batch(&items, &mut outputs)?;
            let last = &factors[(count - 1) * d..];
            let entry = |j: usize| {
                (0..d).map(|k| last[k][(n - 1, j / n.pow((d - 1 - k) as u32) % n)]).product::<f64>()
            };
            let expected: f64 = (0..len).map(|j| entry(j) * x[(count - 1) * len + j]).sum();
            if (outputs[count - 1][(len - 1, 0)] / expected - 1.0).abs() > 1e-10 {
                return Err(format!("a wrong product for {d} factors of order {n}").into());
            }

            let seconds = fastest(self.budget, || kronmult.apply_batch(&items, &mut outputs))?;
            let rate = (2 * count * len * d * n) as f64 / seconds / 1e9;
            let sizes = [d, n, count].map(|size| size.to_string());
            print_row(sizes.into_iter().chain([format!("{seconds:.5}"), format!("{rate:.1}")]));
        }
        Ok(())
    }
}
