//! Intrinsic priors and linear constraints.

use crate::problem::{Matrix, Problem, laplacian};
use crate::trial::Trial;
use cholla::{Constraints, SelectedInverse, SemidefiniteCholesky};

/// The Laplacian of the problem's graph, with its last rows cut loose.
fn floating(p: &Problem) -> SemidefiniteCholesky<f64> {
    let edges = p.a.triplets().map(|(row, column, _)| (row, column));
    let stays = |&(row, column): &(usize, usize)| row != column && row < p.order() - 2;
    let a = laplacian(p.order(), edges.filter(stays), 0.0);
    SemidefiniteCholesky::builder().factor(&p.analysis, &a).unwrap()
}

pub fn pseudo_inverse(p: &Problem, t: &mut Trial) {
    let factor = floating(p);
    t.numbers(|| factor.sample(&p.b));
    let mut inverse = p.factor.selected_inverse().unwrap();
    let answer = &|inverse: &mut SelectedInverse<f64>| inverse.diagonal();
    t.change(&mut inverse, answer, &|inverse| inverse.recompute(&factor));
}

/// A row for each null vector, of which the first is dense, and one more that fixes an unknown.
pub fn constraints(p: &Problem, t: &mut Trial) {
    let (factor, n) = (floating(p), p.order());
    let nullity = n - factor.rank().unwrap();
    let mut entries = vec![(nullity, 0, 1.0)];
    for (row, fixed) in factor.pinned_rows().unwrap().into_iter().enumerate() {
        entries.push((row, fixed, 1.0));
    }
    entries.extend((0..n).map(|column| (0, column, 1.0)));
    let (c, e) = (Matrix::from_triplets(nullity + 1, n, entries).unwrap(), vec![1.0; nullity + 1]);
    let constraints = t.call(|| Constraints::new(&c, &e));
    let field = t.call(|| factor.constrained(&constraints));
    t.keep(&[field.log_det()]);
    t.numbers(|| field.sample_canonical(&p.b, &p.b));
    t.numbers(|| field.selected_inverse()?.diagonal());
    t.numbers(|| field.inverse_entries(&[(0, n - 1), (1, 1)]));
}
