//! Other projects' sample files, read from the folder `CHOLLA_FORMATS`.
//!
//! Its `EXPECTED.tsv` says whether each file should be accepted and, if so, gives the shape and the sum of all
//! entries, after mirroring and with 1 for each entry of a pattern. `other/` holds collection matrices in other formats.

use crate::program::{Folder, Outcome, assert_close, figure, numeric_lines, repository, table};
use crate::public::{collection_path, named_folder};
use cholla::Complex64;
use std::collections::BTreeMap;
use std::path::Path;

fn convert(folder: &Folder, path: &Path) -> Outcome {
    Outcome::of(folder.command("convert -o -").arg(path))
}

/// The shape and the nonzero entries, both triangles, of a tidy Matrix Market file.
pub fn expand(text: &str) -> ((usize, usize), BTreeMap<(usize, usize), Complex64>) {
    let banner: Vec<&str> = text.lines().next().unwrap().split(' ').collect();
    let ["%%MatrixMarket", "matrix", layout, _, symmetry] = banner[..] else {
        panic!("the banner is {banner:?}")
    };
    let lines = numeric_lines(text);
    let (rows, columns) = (lines[0][0] as usize, lines[0][1] as usize);
    let first_row = |column| match symmetry {
        "general" => 1,
        "skew-symmetric" => column + 1,
        _ => column,
    };
    let mut places =
        (1..=columns).flat_map(|column| (first_row(column)..=rows).map(move |row| (row, column)));
    let mut entries = BTreeMap::<_, Complex64>::new();
    for line in &lines[1..] {
        let ((row, column), parts) = match layout {
            "array" => (places.next().unwrap(), &line[..]),
            _ => ((line[0] as usize, line[1] as usize), &line[2..]),
        };
        let value = Complex64::new(*parts.first().unwrap_or(&1.0), *parts.get(1).unwrap_or(&0.0));
        *entries.entry((row, column)).or_default() += value;
        if row != column && symmetry != "general" {
            *entries.entry((column, row)).or_default() += match symmetry {
                "hermitian" => value.conj(),
                "skew-symmetric" => -value,
                _ => value,
            };
        }
    }
    entries.retain(|_, value| *value != Complex64::ZERO);
    ((rows, columns), entries)
}

#[test]
#[ignore = "needs other projects' sample files in CHOLLA_FORMATS"]
fn each_sample_gets_its_verdict() {
    let samples = named_folder("CHOLLA_FORMATS");
    let folder = Folder::new();
    for row in table(&samples.join("EXPECTED.tsv")) {
        let name = &row["path"];
        let outcome = convert(&folder, &samples.join(name));
        if row["verdict"] == "reject" {
            // A size past the limit has a status of its own.
            outcome.fails(if outcome.stderr.contains("2147483647") { 5 } else { 3 }, &[name]);
            continue;
        }
        let ((rows, columns), entries) = expand(&outcome.succeeds().stdout);
        assert_eq!(format!("{rows}x{columns}"), row["shape"], "{name}");
        let expected: Complex64 = row["sum_of_entries"].trim_matches(['(', ')']).parse().unwrap();
        let sum: Complex64 = entries.values().sum();
        assert!(
            (sum - expected).norm() <= 1e-12 * expected.norm(),
            "{name}: the sum is {sum}, not {expected}"
        );
    }
}

#[test]
#[ignore = "needs other projects' sample files in CHOLLA_FORMATS"]
fn other_formats_equal_their_matrix_market_namesakes() {
    let samples = named_folder("CHOLLA_FORMATS");
    let folder = Folder::new();
    let references = table(&repository("data/reference.tsv"));
    for path in std::fs::read_dir(samples.join("other")).unwrap().map(|entry| entry.unwrap().path())
    {
        let name = path.file_name().unwrap().to_str().unwrap().split('.').next().unwrap();
        let reference = references.iter().find(|row| row["name"] == name).unwrap();
        if reference["class"] != "rectangular" {
            let report = Outcome::of(folder.command("solve --json").arg(&path)).json();
            assert_close(
                figure(&report, "log_det"),
                reference["log_abs_det"].parse().unwrap(),
                1e-8,
                name,
            );
        }
        let namesake = collection_path(name);
        let [found, expected] =
            [&path, &namesake].map(|path| expand(&convert(&folder, path).succeeds().stdout));
        assert_eq!(found.0, expected.0, "{name}");
        assert!(found.1.keys().eq(expected.1.keys()), "{name}: the patterns differ");
        for (found, expected) in found.1.values().zip(expected.1.values()) {
            // The formats print different numbers of digits.
            assert!(
                (found - expected).norm() <= 1e-7 * expected.norm(),
                "{name}: {found}, not {expected}"
            );
        }
    }
}
