//! Numbers of a file that lie outside the range of single precision.

use crate::program::{Folder, array_values, assert_close, figure};
use cholla::Error;
use cholla::io::Reader;

/// A matrix with the blocks `upper`·[2 −1; −1 2] and `lower`.
fn blocks(upper: f64, lower: f64) -> Folder {
    let folder = Folder::new();
    let entries = format!("1 1 {0:e}\n2 1 -{upper:e}\n2 2 {0:e}\n3 3 {lower:e}\n", 2.0 * upper);
    folder.write("a", format!("%%MatrixMarket matrix coordinate real symmetric\n3 3 4\n{entries}"));
    folder
}

#[test]
fn a_right_hand_side_of_any_size_is_solved_for() {
    for (upper, lower) in [(1.0, 1.0), (1e-12, 1e30), (1e30, 1e-30)] {
        let folder = blocks(upper, lower);
        folder.run("factor a --precision single -o f").succeeds();
        let loads = [(1e-46, 1e-46), (1.0, 1e30), (1e200, 1e-200), (0.0, 0.0), (1e-30, 0.0)];
        let line = |of: &dyn Fn(f64, f64) -> f64| {
            loads.map(|(first, last)| format!("{:e}", of(first, last))).join(" ") + "\n"
        };
        folder.write(
            "b",
            line(&|first, _| 3.0 * first) + &line(&|_, _| 0.0) + &line(&|_, last| last),
        );
        let expected =
            loads.map(|(first, last)| [2.0 * first / upper, first / upper, last / lower]);
        for source in [
            "a --precision single",
            "a --precision single --refine",
            "a --precision single --method ldlt",
            "f",
        ] {
            let report = folder.run(&format!("solve {source} --rhs b -o x --json")).json();
            assert_eq!(figure(&report, "rhs_columns"), 5.0);
            let x = array_values(&folder.read("x"));
            assert_eq!(x.len(), 15);
            for (found, expected) in x.into_iter().zip(expected.as_flattened()) {
                assert!((found - expected).abs() <= 1e-6 * expected, "{found:e} for {expected:e}");
            }
        }
    }
}

#[test]
fn a_matrix_or_a_shift_that_would_lose_its_digits_is_refused() {
    let folder = blocks(1.0, 3e-45);
    folder.run("solve a --precision single").fails(4, &["(3, 3)", "too small", "mixed"]);
    folder.run("factor a --precision single -o f").fails(4, &["(3, 3)", "too small"]);
    folder.run("solve a --precision mixed -o x").succeeds();
    assert_close(array_values(&folder.read("x"))[2], 1.0 / 3e-45, 1e-14, "mixed");
    blocks(1.0, 0.0).run("solve a --precision single --shift 3e-45").fails(2, &["shift", "range"]);
}

#[test]
fn a_reader_lets_only_negligible_numbers_underflow() {
    let read = |text: &str| Reader::new().read_from(text.as_bytes(), "text").unwrap();
    assert_eq!(read("1\n1e-50\n").into_dense::<f32>().unwrap().values(), [1.0, 0.0]);
    let error = read("1 0\n1 1e-50\n").into_dense::<f32>().unwrap_err();
    assert!(matches!(error, Error::Underflow { row: 1, column: 1, .. }));
    let lower = read("1 1e-50\n1e-50 1\n").into_hermitian::<f32>(None).unwrap();
    assert_eq!(lower.values(), [1.0, 0.0, 1.0]);

    let cancelling =
        "%%MatrixMarket matrix coordinate real symmetric\n1 1 3\n1 1 1e9\n1 1 3\n1 1 -1e9\n";
    assert_eq!(read(cancelling).into_hermitian::<f32>(None).unwrap().values(), [3.0]);
}
