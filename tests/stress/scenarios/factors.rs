//! Analyses, and each kind of factor.

use super::as_numbers;
use crate::problem::{Matrix, Problem, laplacian, line};
use crate::trial::Trial;
use cholla::{
    Analysis, AnalysisBuilder, Cholesky, CholeskyBatch, CompressedCholesky, Compression,
    DenseMatrix, DenseMut, Error, Ldlt, LeastSquares, MixedCholesky, NormalEquations, Ordering,
    Result, Schur, SelectedInverse, SemidefiniteCholesky, Sign,
};

#[track_caller]
fn analyze(p: &Problem, t: &mut Trial, options: &AnalysisBuilder) -> Analysis {
    let analysis = t.call(|| options.analyze(&p.a));
    let permutation = t.call(|| analysis.permutation());
    t.keep(&as_numbers(&permutation));
    t.keep(&[
        analysis.factor_bytes::<f64>() as f64,
        analysis.plan_summary().unwrap().parallelism(),
    ]);
    analysis
}

pub fn minimum_degree(p: &Problem, t: &mut Trial) {
    analyze(p, t, &p.options.clone().ordering(Ordering::Amd));
}

pub fn dissection(p: &Problem, t: &mut Trial) {
    analyze(p, t, &p.options.clone().ordering(Ordering::NestedDissection));
}

pub fn automatic_ordering(p: &Problem, t: &mut Trial) {
    analyze(p, t, &p.options.clone().reuse(100));
}

pub fn given_orderings(p: &Problem, t: &mut Trial) {
    let future = (1..p.order()).step_by(3).map(|row| (row, row - 1)).collect();
    let options = p.options.clone().grown_from(&p.analysis).future_entries(future);
    let analysis = analyze(p, t, &options.keep_last(p.kept.0.clone()));
    let supernodes = t.call(|| analysis.supernodes());
    t.keep(&[supernodes.len() as f64]);
    t.numbers(|| Ok(analysis.l_pattern()?.into_parts().2));
    let (chain, natural) = (line(p.order()), p.options.clone().ordering(Ordering::Natural));
    let analysis = t.call(|| natural.analyze(&chain));
    t.keep(&[analysis.flops()]);
}

/// The row and the pivot that a matrix was refused for.
fn refusal<R>(outcome: Result<R>) -> Result<Vec<f64>> {
    match outcome {
        Err(Error::NotPositiveDefinite { row, pivot, .. }) => Ok(vec![row as f64, pivot]),
        Err(error) => Err(error),
        Ok(_) => panic!("an indefinite matrix is accepted"),
    }
}

pub fn refactoring(p: &Problem, t: &mut Trial) {
    let mut factor = t.call(|| p.analysis.factor(&p.a));
    let answer = &|factor: &mut Cholesky<f64>| factor.solve(&p.b);
    t.change(&mut factor, answer, &|factor| factor.refactor(&p.other));
    let indefinite = p.a.shifted(-1.5).unwrap();
    t.numbers(|| refusal(factor.refactor(&indefinite)));
    t.change(&mut factor, answer, &|factor| factor.refactor_values(p.a.values()));
    let l = t.call(|| factor.l());
    t.keep(l.values());
    t.numbers(|| factor.l_diagonal());
}

pub fn solves(p: &Problem, t: &mut Trial) {
    t.numbers(|| p.factor.solve(&p.b));
    t.numbers(|| Ok(p.factor.solve(&p.many)?.into_vec()));
    t.numbers(|| p.signed.solve(&p.b));
    let mut x = p.many.clone();
    t.call(|| p.factor.solve_in_place(&mut x));
    t.keep(x.values());
    t.numbers(|| p.factor.sample(&p.b));
    t.numbers(|| Ok(p.factor.solve_refined(&p.a, &p.b)?.into_solution()));
    t.numbers(|| Ok(vec![p.factor.condition(&p.a)?]));
}

pub fn signed(p: &Problem, t: &mut Trial) {
    let mut a = p.a.clone();
    for row in (0..p.order()).step_by(3) {
        let place = a.position(row, row).unwrap();
        a.values_mut()[place] *= -2.0;
    }
    let (options, shifts) =
        (Ldlt::builder().signs(vec![Sign::Either; p.order()]), vec![1e-6; p.order()]);
    let mut factor = t.call(|| options.factor(&p.analysis, &p.a));
    let answer = &|factor: &mut Ldlt<f64>| factor.solve(&p.b);
    t.change(&mut factor, answer, &|factor| factor.refactor_shifted(&a, &shifts));
    t.numbers(|| Ok(factor.solve_refined(&a, &p.b)?.into_solution()));
    t.numbers(|| factor.d());
    let replaced = t.call(|| factor.perturbed_rows());
    t.keep(&as_numbers(&replaced));
    t.numbers(|| Ok(vec![factor.growth()?, factor.deviation(&a)?]));
}

/// A singular matrix, in an order that cannot change. Its null pivot makes the factor find a matching.
pub fn delays(p: &Problem, t: &mut Trial) {
    let (mut a, shifts) = (p.paired(), vec![1e-6; p.order()]);
    let in_first_column = a.starts()[1] as usize;
    a.values_mut()[..in_first_column].fill(0.0);
    let order = Ordering::Given(p.options.analyze(&a).unwrap().permutation().unwrap());
    let analysis = p.options.clone().ordering(order).analyze(&a).unwrap();
    let mut factor = t.call(|| Ldlt::builder().factor_shifted(&analysis, &a, &shifts));
    let answer = &|factor: &mut Ldlt<f64>| {
        let mut x = cholla::AsDense::zeros_like(&p.b)?;
        factor.generalized_inverse_into(&p.b, &mut x).map(|()| x)
    };
    t.change(&mut factor, answer, &|factor| factor.refactor(&a));
    assert!(factor.delayed_pivots() > 0 && factor.inertia().unwrap().zero > 0);
    t.numbers(|| Ok(factor.null_space()?.into_vec()));
    t.numbers(|| Ok(factor.l()?.into_parts().2));
    t.numbers(|| Ok(factor.block_diagonal()?.into_parts().2));
    let mut file = Vec::new();
    factor.write_to(&mut file).unwrap();
    let load = || cholla::io::SavedFile::read_from(&file[..], "file")?.into_ldlt(&p.options);
    t.numbers(|| answer(&mut load()?));
}

/// A refactorization whose delays make it order the matrix again, with pairs.
pub fn reordering(p: &Problem, t: &mut Trial) {
    let a = p.paired();
    let (definite, analysis) =
        (a.shifted(2.0).unwrap(), p.options.clone().reuse(100).analyze(&a).unwrap());
    let mut factor = Ldlt::builder().factor(&analysis, &definite).unwrap();
    t.change(&mut factor, &|factor| factor.solve(&p.b), &|factor| factor.refactor(&a));
    let is_reordered = factor.analysis().permutation().unwrap() != analysis.permutation().unwrap();
    assert!(is_reordered || p.order() < 900, "the scenario no longer reaches the reordering");
    t.numbers(|| Ok(factor.solve_refined(&a, &p.b)?.into_solution()));
}

pub fn semidefinite(p: &Problem, t: &mut Trial) {
    // The last rows are cut loose, and the others are held.
    let (n, held) = (p.order(), p.order() - 6);
    let edges = p.a.triplets().map(|(row, column, _)| (row, column));
    let stays = |&(row, column): &(usize, usize)| row != column && (row < held) == (column < held);
    let mut a = laplacian(n, edges.filter(stays), 0.0);
    for row in 0..held {
        let place = a.position(row, row).unwrap();
        a.values_mut()[place] += 1.0;
    }
    let mut factor = t.call(|| SemidefiniteCholesky::builder().factor(&p.analysis, &p.a));
    t.numbers(|| Ok(factor.solve_refined(&p.a, &p.b)?.into_solution()));
    let apply = |factor: &mut SemidefiniteCholesky<f64>| {
        let mut x = cholla::AsDense::zeros_like(&p.b)?;
        factor.generalized_inverse_into(&p.b, &mut x).map(|()| x)
    };
    t.change(&mut factor, &apply, &|factor| factor.refactor(&a));
    let fixed = t.call(|| factor.pinned_rows());
    t.keep(&as_numbers(&fixed));
    t.numbers(|| Ok(factor.null_space()?.into_vec()));
}

/// Matrices that take the whole test for a singular one.
pub fn nearly_singular(p: &Problem, t: &mut Trial) {
    let n = p.order();
    let mut a = laplacian(n, (1..n).map(|row| (row, row - 1)), 0.0);
    a.values_mut()[0] += 1.0;
    let analysis = p.options.analyze(&a).unwrap();
    let anchor = |size: f64| Matrix::from_triplets(n, 1, [(0, 0, size)]).unwrap();
    let (most, all) = (anchor(1.0 - 1e-9), anchor(1.0 - 1e-15));
    let mut factor = t.call(|| analysis.factor(&a));
    let answer = &|factor: &mut Cholesky<f64>| factor.solve(&p.b);
    t.numbers(|| refusal(factor.downdate(&all)));
    t.change(&mut factor, answer, &|factor| factor.downdate(&most).map(drop));

    a.values_mut()[0] -= 1.0 - 1e-9;
    t.change(&mut factor, answer, &|factor| factor.refactor(&a));
    a.values_mut()[0] = 1.0 + 1e-14;
    t.numbers(|| refusal(factor.refactor(&a)));
}

pub fn mixed(p: &Problem, t: &mut Trial) {
    let mut factor = t.call(|| p.analysis.factor_mixed(&p.a));
    let answer = &|factor: &mut MixedCholesky<f64>| Ok(factor.solve_refined(&p.b)?.into_solution());
    t.change(&mut factor, answer, &|factor| factor.refactor(&p.other));
}

pub fn compressed(p: &Problem, t: &mut Trial) {
    let options = Compression::new().block_size(16);
    t.call(|| p.options.clone().compression(options).analyze(&p.a));
    let analysis = t.call(|| p.analysis.with_compression(options));
    let mut factor = t.call(|| analysis.factor_compressed(&p.a));
    t.numbers(|| Ok(factor.solve(&p.many)?.into_vec()));
    let answer =
        &|factor: &mut CompressedCholesky<f64>| Ok(factor.solve_refined(&p.b)?.into_solution());
    t.change(&mut factor, answer, &|factor| factor.refactor(&p.other));
    // The first two rows are dependent in single precision, so the tolerance is tightened twice.
    let stiff = [(0, 0, 1e9), (1, 0, -1e9), (1, 1, 1e9)];
    let stiff = Matrix::from_triplets(p.order(), p.order(), p.a.triplets().chain(stiff)).unwrap();
    let analysis = p.options.clone().compression(options).analyze(&stiff).unwrap();
    let mut factor = t.call(|| analysis.factor_compressed(&stiff));
    assert!(factor.fallback().is_some());
    t.numbers(|| answer(&mut factor));
}

pub fn normal_equations(p: &Problem, t: &mut Trial) {
    let a = p.springs(2 * p.order(), 1, 1.0);
    let (d, other) = (vec![1.0; a.columns()], vec![2.0; a.columns()]);
    let options = NormalEquations::builder().analysis(p.options.clone()).dense_columns(vec![3, 7]);
    let mut normal = t.call(|| options.factor(&a, &d, 0.5));
    let answer = &|normal: &mut NormalEquations<f64>| normal.solve(&p.b);
    t.change(&mut normal, answer, &|normal| normal.refactor_matrix(&a, &other, 1.0));
    t.numbers(|| Ok(normal.solve_refined(&p.b)?.into_solution()));
    let mut x = p.b.repeat(2);
    t.call(|| normal.solve_in_place(&mut DenseMut::row_major(&mut x, p.order(), 2)?));
    t.keep(&x);
}

pub fn least_squares(p: &Problem, t: &mut Trial) {
    let n = p.order();
    let chain = (1..n).flat_map(|row| [(row, row, 2.0), (row, row - 1, -1.0), (0, row, 0.1)]);
    let a = Matrix::from_triplets(n, n, chain.chain([(0, 0, 2.0)])).unwrap();
    let options = LeastSquares::builder().analysis(p.options.clone());
    let solver = t.call(|| options.factor(&a));
    t.numbers(|| Ok(solver.solve(&p.b)?.into_solution().into_vec()));
}

pub fn schur(p: &Problem, t: &mut Trial) {
    let (kept, analysis) = &p.kept;
    let mut schur = t.call(|| analysis.factor_schur(&p.a, kept));
    let answer = &|schur: &mut Schur<f64>| {
        Ok(schur.complement()?.values().iter().copied().step_by(kept.len() / 8 + 1).collect())
    };
    t.change(&mut schur, answer, &|schur| schur.refactor(&p.other));
    t.keep(schur.complement().unwrap().values());
    let condensed = t.call(|| schur.condense(&p.b));
    t.numbers(|| schur.expand(&p.b, &condensed));
}

pub fn inverse(p: &Problem, t: &mut Trial) {
    let other = p.analysis.factor(&p.other).unwrap();
    let mut inverse = t.call(|| other.selected_inverse());
    let answer = &|inverse: &mut SelectedInverse<f64>| inverse.diagonal();
    t.change(&mut inverse, answer, &|inverse| inverse.recompute(&p.factor));
    let entries = t.call(|| inverse.on_pattern(&p.a));
    t.keep(entries.values());
    t.numbers(|| inverse.stored_values());
    let places: Vec<_> = (0..p.order()).map(|row| (row, row % 3)).collect();
    t.numbers(|| inverse.entries(&p.factor, &places));
    t.numbers(|| p.factor.inverse_entries(&places));
}

/// An indefinite matrix whose diagonal is so weak that columns are delayed, and an analysis that cannot be replaced. After a
/// failure another order might be chosen, which would change the bits.
fn with_delays(p: &Problem, like: &Analysis, kept: &[usize]) -> (Matrix, Analysis) {
    let options = p.options.clone().ordering(Ordering::Given(like.permutation().unwrap()));
    (p.a.shifted(-3.999).unwrap(), options.keep_last(kept.into()).analyze(&p.a).unwrap())
}

pub fn pivoted_schur(p: &Problem, t: &mut Trial) {
    let (kept, like) = &p.kept;
    let (a, analysis) = with_delays(p, like, kept);
    let mut schur = t.call(|| analysis.factor_schur(&a, kept));
    t.keep(schur.complement().unwrap().values());
    let condensed = t.call(|| schur.condense(&p.b));
    t.numbers(|| schur.expand(&p.b, &condensed));
    let answer = &|schur: &mut Schur<f64>| Ok(vec![schur.complement()?[(0, 0)]]);
    t.change(&mut schur, answer, &|schur| schur.refactor(&p.other));
    t.change(&mut schur, answer, &|schur| schur.refactor(&a));
}

pub fn pivoted_inverse(p: &Problem, t: &mut Trial) {
    let (a, analysis) = with_delays(p, &p.analysis, &[]);
    let factor = Ldlt::builder().factor(&analysis, &a).unwrap();
    assert!(factor.delayed_pivots() > 0);
    let mut inverse = t.call(|| factor.selected_inverse());
    let answer = &|inverse: &mut SelectedInverse<f64>| inverse.complex_diagonal();
    t.numbers(|| answer(&mut inverse));
    t.change(&mut inverse, answer, &|inverse| inverse.recompute(&p.signed));
    t.change(&mut inverse, answer, &|inverse| inverse.recompute(&factor));
}

pub fn updates(p: &Problem, t: &mut Trial) {
    let mut factor = p.analysis.factor(&p.a).unwrap();
    let answer = &|factor: &mut Cholesky<f64>| factor.solve(&p.b);
    let (w, strong) = (p.springs(10, p.order() / 6, 0.5), p.springs(1, 1, 10.0));
    t.change(&mut factor, answer, &|factor| factor.update(&w).map(drop));
    t.numbers(|| refusal(factor.downdate(&strong)));
    t.change(&mut factor, answer, &|factor| factor.downdate(&w).map(drop));
    let mut changed = p.a.clone();
    changed.values_mut()[0] += 1.0;
    t.change(&mut factor, answer, &|factor| factor.refactor_columns(&changed, &[0]).map(drop));
}

pub fn pruned_solves(p: &Problem, t: &mut Trial) {
    let (b, rows) = (p.springs(3, p.order() / 6, 1.0), Vec::from_iter((0..p.order()).step_by(2)));
    t.numbers(|| Ok(p.factor.solve_sparse(&b)?.0.into_vec()));
    t.numbers(|| Ok(p.factor.solve_rows(&p.b, &rows)?.0.into_vec()));
    t.numbers(|| Ok(p.factor.solve_sparse_rows(&b, &p.kept.0)?.0.into_vec()));
}

fn batch(t: &mut Trial, analysis: &Analysis, a: &Matrix, count: usize) {
    let matrices: Vec<_> = (0..=count).map(|shift| a.shifted(shift as f64).unwrap()).collect();
    let mut batch = t.call(|| analysis.factor_batch(&matrices[..count]));
    let answer = &|batch: &mut CholeskyBatch<f64>| {
        let factors = batch.factors();
        Ok(vec![factors[0].log_det()?, factors[count - 1].log_det()?])
    };
    t.change(&mut batch, answer, &|batch| batch.refactor(&matrices[1..]));
    let mut x = vec![DenseMatrix::from_fn(a.rows(), 1, |row, _| row as f64).unwrap(); count];
    t.call(|| batch.solve_in_place(&mut x));
    t.keep(&x.iter().flat_map(|x| x.values()).copied().collect::<Vec<_>>());
}

pub fn few_matrices(p: &Problem, t: &mut Trial) {
    batch(t, &p.analysis, &p.a, 3);
}

pub fn many_matrices(p: &Problem, t: &mut Trial) {
    let a = line(3);
    batch(t, &p.options.analyze(&a).unwrap(), &a, p.order() / 4);
}

/// A matrix with the rows of fixed unknowns, for which Cholesky is tried in vain.
pub fn automatic_method(p: &Problem, t: &mut Trial) {
    let whole = p.a.shifted(-1.5).unwrap().mirrored().unwrap();
    let kept = whole.triplets().filter(|&(row, column, _)| row == column || row % 5 != 0);
    let a = Matrix::from_triplets(p.order(), p.order(), kept).unwrap();
    let solver = t.call(|| p.options.factor_auto(&a));
    t.numbers(|| solver.solve_adjoint(&p.b));
    let mut x = p.b.clone();
    t.call(|| solver.solve_in_place(&mut x));
    t.keep(&x);
    t.numbers(|| Ok(cholla::AsMatrix::as_matrix(&a).symmetrized()?.into_parts().2));
}
