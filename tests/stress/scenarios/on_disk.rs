//! Factors that keep a part in a scratch folder.

use crate::problem::{Matrix, Problem};
use crate::trial::Trial;
use cholla::io::SavedFile;
use cholla::{AnalysisBuilder, Cholesky, DenseMatrix, Ldlt, generate};

/// The usual temporary folder may be memory.
pub const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

/// A cube that grows with the problem.
fn cube(p: &Problem) -> (Matrix, DenseMatrix<f64>) {
    let a = generate::poisson3d(19 + p.order().ilog(30) as usize).unwrap();
    let b = DenseMatrix::from_fn(a.rows(), 17, |row, column| (row % (column + 2)) as f64).unwrap();
    (a, b)
}

/// Their workspaces would take more memory than so small a factor.
fn has_many_threads(p: &Problem) -> bool {
    p.executor.threads() > 3
}

fn limited(p: &Problem, bytes: u64) -> AnalysisBuilder {
    p.options.clone().scratch(FOLDER).memory_limit(bytes)
}

pub fn definite_on_disk(p: &Problem, t: &mut Trial) {
    let (a, b) = cube(p);
    let whole = p.options.analyze(&a).unwrap();
    let least = t.call(|| whole.least_memory::<f64>());
    let options = limited(p, least.midpoint(whole.factor_bytes::<f64>()));
    let analysis = options.analyze(&a).unwrap();
    let mut factor = t.call(|| analysis.factor(&a));
    assert!(analysis.disk_written_bytes() > 0 || has_many_threads(p));
    let mut x = b.clone();
    t.call(|| factor.solve_in_place(&mut x));
    t.keep(x.values());
    // So small a matrix is scaled, and its factor is then read and written once more.
    let mut tiny = a.clone();
    tiny.values_mut().iter_mut().for_each(|value| *value *= 1e-290);
    let answer = &|factor: &mut Cholesky<f64>| factor.solve(&b.values()[..a.rows()]);
    t.change(&mut factor, answer, &|factor| factor.refactor(&tiny));
    let file = t.saved(&|file| factor.write_to(file));
    let mut loaded = t.call(|| SavedFile::read_from(&file[..], "file")?.into_cholesky(&options));
    t.numbers(|| answer(&mut loaded));
}

/// An indefinite matrix with fronts and with a null pivot.
pub fn pivoted_on_disk(p: &Problem, t: &mut Trial) {
    let (cube, b) = cube(p);
    let (n, shifted) = (cube.rows(), cube.shifted(-0.3).unwrap());
    let last_two = [(n, n, 1.0), (n + 1, n, 1.0), (n + 1, n + 1, 1.0)];
    let a = Matrix::from_triplets(n + 2, n + 2, shifted.triplets().chain(last_two)).unwrap();
    let size = p.options.analyze(&a).unwrap().factor_bytes::<f64>();
    let options = limited(p, if has_many_threads(p) { u64::MAX } else { size - 1 });
    let analysis = options.analyze(&a).unwrap();
    let mut factor = t.call(|| Ldlt::builder().factor(&analysis, &a));
    assert!(analysis.disk_written_bytes() > 0 || has_many_threads(p));
    assert!(factor.inertia().unwrap().zero == 1);
    let answer = &|factor: &mut Ldlt<f64>| {
        let mut x = cholla::AsDense::zeros_like(&b.values()[..n + 2])?;
        factor.generalized_inverse_into(&b.values()[..n + 2], &mut x).map(|()| x)
    };
    t.numbers(|| answer(&mut factor));
    let file = t.saved(&|file| factor.write_to(file));
    let mut loaded = t.call(|| SavedFile::read_from(&file[..], "file")?.into_ldlt(&options));
    t.numbers(|| answer(&mut loaded));
}
