//! The matrices with the least memory that will do, against the bits of a run with all.

use super::{Matrix, Row, for_each_in, for_each_matrix};
use crate::disk::scratch;
use crate::program::{Outcome, figure};
use crate::public::{List, Source, source_tests};
use std::cell::Cell;

source_tests!(generated, collection: [definite_matrices_have_the_same_bits_with_the_least_memory]);
source_tests!(generated, collection, elsewhere: [other_matrices_have_the_same_bits_with_the_least_memory]);

/// Counts the matrices, and those of them that went to the disk.
#[derive(Default)]
struct Counts {
    all: Cell<usize>,
    on_disk: Cell<usize>,
}

impl Counts {
    /// The limit starts at one byte, and each refusal raises it to what that says is needed, or by a tenth. So does a run
    /// in which pivoting, for lack of memory, has chosen another remedy for its delays.
    fn compare(&self, row: &Row, matrix: &Matrix, options: &str) {
        let (scratch, command) =
            (scratch(), format!("solve {options} --json -o x.mtx --threads 2"));
        let keys = |outcome: &Outcome, keys: &[&str]| match outcome.status {
            Some(0) => Vec::from_iter(keys.iter().map(|&key| outcome.json()[key].to_string())),
            _ => vec![outcome.stderr.clone()],
        };
        let remedy = |outcome: &Outcome| {
            keys(outcome, &["stored_entries", "delayed_pivots", "two_by_two_pivots"])
        };
        let result = |outcome: &Outcome| {
            (
                keys(outcome, &["log_det", "inertia"]),
                outcome.status.filter(|&status| status == 0).map(|_| matrix.folder.read("x.mtx")),
            )
        };
        let whole = matrix.run(&command);
        let (expected, mut limit) = (result(&whole), 1);
        let outcome = loop {
            let mut command =
                matrix.folder.command(&format!("{command} --memory-limit {limit} --scratch"));
            let outcome = Outcome::of(command.arg(scratch.path()).arg(matrix.path));
            if outcome.status != Some(5) && remedy(&outcome) == remedy(&whole) {
                break outcome;
            }
            if outcome.status == Some(0) {
                assert!(figure(&outcome.json(), "backward_error") <= 1e-13, "{outcome:#?}");
            }
            let needed = outcome.stderr.split(" of memory").next().and_then(|start| {
                let digits = start.trim_end_matches(')').strip_suffix(" bytes")?;
                digits.rsplit([' ', '(']).next()?.parse::<u64>().ok()
            });
            limit = needed.filter(|&needed| needed > limit).unwrap_or(limit + limit.div_ceil(10));
            assert!(limit < 1 << 32, "{outcome:#?}");
        };
        assert!(result(&outcome) == expected, "{} with {limit} bytes", row["name"]);
        let is_on_disk =
            outcome.status == Some(0) && figure(&outcome.json(), "disk_written_bytes") > 0.0;
        self.all.set(self.all.get() + 1);
        self.on_disk.set(self.on_disk.get() + usize::from(is_on_disk));
    }

    /// A small factor needs less memory as a whole than with the workspace for a disk.
    fn check(&self) {
        let (all, on_disk) = (self.all.get(), self.on_disk.get());
        println!("{on_disk} of {all} went to the disk");
        assert!(10 * on_disk >= all, "only {on_disk} of {all} went to the disk");
    }
}

fn definite_matrices_have_the_same_bits_with_the_least_memory(source: Source) {
    let counts = Counts::default();
    for_each_matrix(source, &["spd", "hpd"], |row, matrix| counts.compare(row, matrix, ""));
    counts.check();
}

fn other_matrices_have_the_same_bits_with_the_least_memory(source: Source) {
    let counts = Counts::default();
    let compare = |row: &Row, matrix: &Matrix| counts.compare(row, matrix, "--method ldlt");
    for_each_matrix(source, &["indefinite", "negative-definite"], compare);
    let classes = ["indefinite", "singular", "nearly-singular", "complex-symmetric"];
    for_each_in(source, List::Indefinite, &classes, compare);
    counts.check();
}
