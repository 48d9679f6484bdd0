//! Iterations, Kronecker forms, and work on matrices alone.

use crate::problem::{Matrix, Problem, line};
use crate::trial::Trial;
use cholla::iterative::{
    Arnoldi, ConjugateGradients, Evolution, HermitianOperator, Integrator, Modes, Operator,
    Preconditioner, Scheme, System,
};
use cholla::{
    AsDense, DenseMatrix, IncompleteCholesky, Kronecker, Kronmult, KronmultItem, Ordering, Result,
    Triangle, backward_error, generate,
};

pub fn conjugate_gradients(p: &Problem, t: &mut Trial) {
    let options = p.options.clone().ordering(Ordering::Natural);
    let options = IncompleteCholesky::builder().analysis(options).fill_level(1);
    let mut rough = t.call(|| options.factor(&p.a));
    let answer = &|rough: &mut IncompleteCholesky<f64>| {
        let mut z = p.b.zeros_like()?;
        rough.precondition(&p.b, &mut z).map(|()| z)
    };
    t.change(&mut rough, answer, &|rough| rough.refactor(&p.other));
    let operator = t.call(|| HermitianOperator::with_executor(&p.other, &p.executor));
    let method = ConjugateGradients::new().executor(&p.executor).tolerance(1e-4);
    t.numbers(|| Ok(method.solve(&operator, &rough, &p.b)?.0));
}

pub fn modes(p: &Problem, t: &mut Trial) {
    // Eight modes lie far below the others, so few steps find two and verify them.
    let mut a = line(p.order()).shifted(1e3).unwrap();
    for row in (0..16).step_by(2) {
        let place = a.position(row, row).unwrap();
        a.values_mut()[place] = 1.0 + row as f64;
    }
    let (options, mass) = (p.options.clone().ordering(Ordering::Natural), line(p.order()));
    let options = Modes::builder().analysis(options).mass(&mass).tolerance(1e-6).verify(true);
    let modes = t.call(|| options.lowest(&a, 2));
    t.keep(modes.eigenvalues());
    t.keep(modes.vectors().values());
}

pub fn buckling(p: &Problem, t: &mut Trial) {
    // The one row in tension hides the one in compression, so the search needs a second shift.
    let k = line(p.order()).shifted(1e3).unwrap();
    // Rows 2 and 3 differ by rounding that only K shows to be such.
    let entries = [(0, 0, -100.0), (9, 9, 1.0), (2, 0, 1e-3), (0, 2, 1e-3), (3, 2, 1e-20)];
    let m = Matrix::from_triplets(p.order(), p.order(), entries).unwrap();
    let options = p.options.clone().ordering(Ordering::Natural);
    let options = Modes::builder().analysis(options).mass(&m).verify(false);
    let modes = t.call(|| options.lowest(&k, 1));
    assert!(modes.shift() > 0.0);
    t.keep(modes.vectors().values());
}

struct Heat(HermitianOperator<f64>);

impl System for Heat {
    fn rate(&mut self, y: &[f64], rate: &mut [f64]) -> Result<()> {
        self.0.apply(y, rate).map(|()| rate.iter_mut().for_each(|rate| *rate = -*rate))
    }

    fn jacobian_times(&mut self, _: &[f64], v: &[f64], product: &mut [f64]) -> Result<()> {
        self.rate(v, product)
    }
}

pub fn exponentials(p: &Problem, t: &mut Trial) {
    let (a, options) = (line(p.order()), p.options.clone().ordering(Ordering::Natural));
    let options = Evolution::builder().analysis(options).tolerance(1e-3);
    let evolution = t.call(|| options.factor(&a, 0.01));
    t.numbers(|| evolution.apply(&p.b));
    let mut heat = Heat(HermitianOperator::with_executor(&a, &p.executor).unwrap());
    t.numbers(|| Arnoldi::new().executor(&p.executor).tolerance(1e-3).phi(1, &heat.0, 0.01, &p.b));
    let integrator = Integrator::new(Scheme::Exp4).executor(&p.executor).equal_steps(1);
    let mut y = p.b.clone();
    t.call(|| {
        y.copy_from_slice(&p.b);
        integrator.advance(&mut heat, &mut y, 0.001)
    });
    t.keep(&y);
}

pub fn kronecker(p: &Problem, t: &mut Trial) {
    let side = p.order().isqrt();
    let (wide, narrow, long) = (line(side / 2), line(2), line(p.order()));
    let options = Kronecker::builder().analysis(p.options.clone().ordering(Ordering::Natural));
    let forms = [
        t.call(|| options.product(&[&narrow, &long])),
        t.call(|| options.sum(&[&wide, &narrow, &wide])),
        t.call(|| options.pair(&narrow, &long, &narrow, &long)),
    ];
    for form in forms {
        let (b, mut x) = (vec![1.0; form.order()], vec![1.0; form.order()]);
        t.call(|| form.solve_in_place(&mut x));
        t.numbers(|| form.solve(&x));
        t.numbers(|| Ok(vec![form.backward_error(&x, &b)?]));
    }
}

pub fn kronmult(p: &Problem, t: &mut Trial) {
    let dense = |rows, columns| {
        DenseMatrix::from_fn(rows, columns, |row, column| 1.0 / (1 + row + 2 * column) as f64)
            .unwrap()
    };
    let (products, side) = (Kronmult::new().executor(&p.executor), p.order().isqrt());
    for (side, count) in [(side, 4), (2, p.order() / 2)] {
        let (a, x) = (dense(side, side), dense(side * side, 1));
        let factors = [a.as_dense(); 2];
        let item = |item: usize| KronmultItem::new(&factors, x.as_dense(), item % 3).unwrap();
        let items: Vec<_> = (0..count).map(item).collect();
        let mut outputs = vec![vec![0.0; side * side]; 3];
        t.call(|| {
            // A failure may leave some of the items added.
            outputs.iter_mut().for_each(|y| y.fill(0.0));
            products.apply_batch(&items, &mut outputs)
        });
        t.keep(&outputs.concat());
    }
}

pub fn conversions(p: &Problem, t: &mut Trial) {
    let n = p.order();
    let matrices = [
        t.call(|| Matrix::from_triplets(n, n, p.other.triplets())),
        t.call(|| p.a.mirrored()?.triangle(Triangle::Upper)?.adjoint()?.shifted(1.0)),
        t.call(|| cholla::AsMatrix::as_matrix(&p.other).shifted_triangle(Triangle::Lower, 1.0)),
        t.call(|| generate::poisson2d(n.isqrt())),
        t.call(|| generate::trefethen(n / 4)),
        t.call(|| generate::elasticity(2 + n / 1000)),
    ];
    matrices.iter().for_each(|matrix| t.keep(matrix.values()));
    t.numbers(|| Ok(vec![backward_error(&p.other, &p.b, &p.b)?]));
}
