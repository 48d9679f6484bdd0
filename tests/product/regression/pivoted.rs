//! `solve --method ldlt` on the matrices that are indefinite, singular or complex symmetric.

use super::{Matrix, Row, for_each_in, for_each_matrix, read_hermitian, reference};
use crate::program::{Outcome, array_values, assert_close, figure, numeric_lines};
use crate::public::{List, Source, source_tests};
use crate::singular::multiply;
use cholla::Complex64;
use cholla::io::Reader;
use serde_json::{Value, json};

source_tests!(generated, collection: [
    singular_matrices_solve_only_consistent_systems,
    complex_symmetric_matrices_have_their_determinant,
]);
source_tests!(generated, collection, elsewhere: [
    indefinite_matrices_have_their_inertia_and_determinant,
    matrices_that_need_pivoting_have_their_inertia,
    nearly_singular_matrices_solve_with_a_warning,
]);

const WORST_BACKWARD_ERROR: f64 = 1e-13;

fn for_each_indefinite(source: Source, class: &str, check: impl Fn(&Row, &Matrix)) {
    for_each_in(source, List::Indefinite, &[class], check);
}

impl Matrix<'_> {
    /// Solves on 1, 2 and 5 threads, which must give the same pivots and the same bits.
    fn solve_by_ldlt(&self, options: &str) -> Outcome {
        let [(outcome, first), (_, second), (_, third)] = [1, 2, 5].map(|threads| {
            let command = format!("solve --method ldlt --json -o x.mtx --threads {threads}");
            let outcome = self.run(&format!("{command} {options}"));
            let report = outcome.json();
            assert!(figure(&report, "backward_error") <= WORST_BACKWARD_ERROR, "{outcome:#?}");
            let keys = ["inertia", "log_det", "delayed_pivots", "two_by_two_pivots"];
            (outcome, (keys.map(|key| report[key].clone()), self.folder.read("x.mtx")))
        });
        let name = self.path.display();
        assert!(first == second && first == third, "{name}: the result depends on the threads");
        outcome
    }

    /// Solves a real system, and checks the solution that was written.
    fn solve_for(&self, b: &[f64]) -> Outcome {
        self.write_right_hand_side(b);
        let outcome = self.solve_by_ldlt("--rhs b.txt");
        let (a, x) = (read_hermitian(self.path), array_values(&self.folder.read("x.mtx")));
        let error = cholla::backward_error(&a, &x, b).unwrap();
        assert!(error <= WORST_BACKWARD_ERROR, "{error:e}: {outcome:#?}");
        outcome
    }

    fn write_right_hand_side(&self, b: &[f64]) {
        self.folder.write("b.txt", b.iter().map(|b| format!("{b:e}\n")).collect::<String>());
    }

    /// A times a random vector.
    fn consistent_side(&self) -> Vec<f64> {
        let a = read_hermitian(self.path);
        multiply(&a, &random(a.rows()))
    }
}

fn random(rows: usize) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..rows).map(|_| 2.0 * rng.f64() - 1.0).collect()
}

fn ones(row: &Row) -> Vec<f64> {
    vec![1.0; reference(row, "rows") as usize]
}

#[track_caller]
fn assert_inertia(report: &Value, row: &Row, negative: f64, zero: f64) {
    let [order, negative, zero] = [reference(row, "rows"), negative, zero].map(|x| x as usize);
    let sign = if zero > 0 { 0 } else { [1, -1][negative % 2] };
    let expected = json!([[order - negative - zero, negative, zero], order - zero, sign]);
    let found = json!([report["inertia"], report["rank"], report["determinant_sign"]]);
    assert_eq!(found, expected, "{}", row["name"]);
}

fn indefinite_matrices_have_their_inertia_and_determinant(source: Source) {
    for_each_matrix(source, &["indefinite", "negative-definite"], |row, matrix| {
        let report = matrix.solve_for(&ones(row)).json();
        assert_inertia(&report, row, reference(row, "negative_eigenvalues"), 0.0);
        let (expected, share) = (reference(row, "log_abs_det"), reference(row, "log_det_rtol"));
        assert_close(figure(&report, "log_det"), expected, share, &row["name"]);
    });
}

fn matrices_that_need_pivoting_have_their_inertia(source: Source) {
    for_each_indefinite(source, "indefinite", |row, matrix| {
        assert_inertia(&matrix.solve_for(&ones(row)).json(), row, reference(row, "negative"), 0.0);
    });
}

fn singular_matrices_solve_only_consistent_systems(source: Source) {
    for_each_indefinite(source, "singular", |row, matrix| {
        let b = matrix.consistent_side();
        let report = matrix.solve_for(&b).json();
        assert_inertia(&report, row, reference(row, "negative"), reference(row, "zero"));
        matrix.write_right_hand_side(&random(b.len()));
        matrix.run("solve --method ldlt --rhs b.txt").fails(4, &["no solution", "row "]);
    });
}

fn nearly_singular_matrices_solve_with_a_warning(source: Source) {
    for_each_indefinite(source, "nearly-singular", |_, matrix| {
        let outcome = matrix.solve_for(&matrix.consistent_side());
        assert!(outcome.stderr.contains("warning: "), "{outcome:#?}");
    });
}

fn complex_symmetric_matrices_have_their_determinant(source: Source) {
    for_each_indefinite(source, "complex-symmetric", |row, matrix| {
        let (name, report) = (&row["name"], matrix.solve_by_ldlt("").json());
        assert!(report["inertia"].is_null(), "{name}: {report}");
        assert_close(figure(&report, "log_det"), reference(row, "log_abs_det"), 1e-8, name);
        // The whole matrix, so that the check does not rest on how a triangle is mirrored.
        let a = Reader::new().read(matrix.path).unwrap().into_sparse::<Complex64>().unwrap();
        let lines = numeric_lines(&matrix.folder.read("x.mtx"));
        let x: Vec<_> = lines[1..].iter().map(|parts| Complex64::new(parts[0], parts[1])).collect();
        let error = cholla::backward_error(&a, &x, &vec![Complex64::ONE; x.len()]).unwrap();
        assert!(error <= WORST_BACKWARD_ERROR, "{name}: {error:e}");
    });
}
