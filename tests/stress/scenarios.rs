//! Short uses of every public type. The closures allocate nothing large themselves, so that whatever
//! is refused is the library's.

mod factors;
mod files;
mod methods;
pub mod on_disk;
mod priors;

use crate::trial::Scenario;

macro_rules! named {
    ($($module:ident: $($name:ident),+;)+) => { &[$($((stringify!($name), $module::$name)),+),+] };
}

pub const ALL: &[(&str, Scenario)] = named! {
    factors: minimum_degree, dissection, automatic_ordering, given_orderings, refactoring, solves,
        signed, delays, reordering, semidefinite, nearly_singular, mixed, compressed, normal_equations, least_squares, schur, pivoted_schur, inverse,
        pivoted_inverse, updates,
        pruned_solves, few_matrices, many_matrices, automatic_method;
    methods: conjugate_gradients, modes, buckling, exponentials, kronecker, kronmult, conversions;
    priors: pseudo_inverse, constraints;
    on_disk: definite_on_disk, pivoted_on_disk;
    files: text_files, numpy_files, saved_files;
};

fn as_numbers(rows: &[usize]) -> Vec<f64> {
    rows.iter().map(|&row| row as f64).collect()
}
