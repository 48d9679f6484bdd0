//! The same through the command line, whose files must lose nothing on the way.

use super::{ORDER, System, Units, epsilon};
use crate::program::{Folder, array_values};
use cholla::{DenseMatrix, Real};

fn check<T: Real>(methods: &[&str]) {
    let (folder, edge) = (Folder::new(), epsilon::<T>());
    let cases = [
        (Units::Scattered, 0.1),
        (Units::Subnormal, 1.0),
        (Units::Scattered, 4.0 * edge),
        (Units::Huge, -edge),
    ];
    for (units, shift) in cases {
        let mut system = System::<T>::new(units, shift);
        let b = system.loads(1e-2);
        let line = |(i, j, x): (usize, usize, T)| format!("{} {} {:e}\n", i + 1, j + 1, x.to_f64());
        let head = format!("{ORDER} {ORDER} {}\n", system.a.stored());
        let entries: String = system.a.triplets().map(line).collect();
        folder.write(
            "a",
            format!("%%MatrixMarket matrix coordinate real symmetric\n{head}{entries}"),
        );
        let row = |row| format!("{:e} {:e}\n", b[(row, 0)].to_f64(), b[(row, 1)].to_f64());
        folder.write("b", (0..ORDER).map(row).collect::<String>());

        for method in methods {
            let outcome = folder.run(&format!("solve a --rhs b -o - {method}"));
            if shift < 0.1 && matches!(outcome.status, Some(4 | 6)) {
                continue;
            }
            let x = array_values(&outcome.succeeds().stdout).into_iter().map(T::nearest);
            let x = DenseMatrix::from_vec(x.collect(), ORDER, 2).unwrap();
            system.stability.assert_stable(&x, &b, method);
            assert!(shift < 0.1 || !outcome.stderr.contains("warning"), "{outcome:#?}");
        }
    }
}

#[test]
fn every_method_is_stable_or_refuses() {
    check::<f64>(&["", "--refine", "--precision mixed", "--method ldlt", "--singular"]);
    check::<f32>(&["--precision single", "--precision single --method ldlt"]);
}

#[test]
fn a_solution_out_of_range_is_refused_and_not_written() {
    let folder = Folder::new();
    folder.write(
        "a",
        "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 1e30\n2 2 1e-30\n",
    );
    let cases = [
        ("1 1e300", "", "overflows in row 2"),
        ("1 1e300", "--precision single", "overflows"),
        ("1 1e300", "--precision mixed", "overflows"),
        ("1e-300 0", "", "underflows"),
        ("1e-300 0", "--precision single", "underflows"),
        ("1e-300 0", "--precision mixed", "underflows"),
    ];
    for (b, method, words) in cases {
        folder.write("b", b);
        folder.run(&format!("solve a --rhs b -o x {method}")).fails(4, &[words]);
        assert!(!folder.path("x").exists());
    }
}
