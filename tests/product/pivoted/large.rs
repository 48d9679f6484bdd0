//! Wide fronts, panels of several blocks, reordering, and the bits on any number of threads.

use super::{Problem, maker, signs, symmetry_of};
use crate::problems::{analyze, bits, edges_of, executor, for_every_scalar};
use cholla::{Analysis, Ldlt, Ordering, Scalar, Symmetry, generate};

fn a_front_may_be_wider_than_a_panel<T: Scalar>() {
    for (seed, half) in [(0, 129), (1, 200), (2, 300)] {
        let maker = &mut maker::<T>(seed);
        let problem =
            Problem::new(2 * half, maker.delayed_to_the_root(half), symmetry_of::<T>(seed));
        let factor = problem.factor::<T>(Ordering::Natural);
        assert!(factor.delayed_pivots() as usize > half / 2);
        if problem.symmetry == Symmetry::Hermitian {
            assert_eq!(signs(&factor), [half, half, 0]);
        }
        [1, 3, 33].into_iter().for_each(|columns| problem.assert_solves(&factor, maker, columns));
    }
}

/// All 700 leaves wait for their 200 hubs, so the last front is far larger than the panel that was planned for it.
#[test]
fn a_front_may_take_the_room_of_several_panels() {
    // With the second offset a null pivot comes early, and then the pairs start at odd columns.
    for offset in [0, 1] {
        let maker = &mut maker::<f64>(0);
        let leaves = (0..700usize).map(|leaf| (700 + leaf.saturating_sub(offset) % 200, leaf));
        let hubs = (700..900).flat_map(|hub| (700..=hub).map(move |other| (hub, other)));
        let mut entries = maker.on_edges(leaves.chain(hubs).collect());
        entries[700..].iter_mut().for_each(|entry| entry.2 /= 20.0);
        let problem = Problem::hermitian(900, entries);
        let factor = problem.factor::<f64>(Ordering::Natural);
        assert_eq!(signs(&factor), [200, 200, 500]);
        assert!(factor.delayed_pivots() > 512);
        problem.assert_solves(&factor, maker, 2);
    }
}

/// Factors on 1, 2, 3 and 8 threads, twice on each, and returns the last factor.
fn with_the_same_bits<T: Scalar>(
    problem: &Problem,
    options: cholla::AnalysisBuilder,
) -> (Analysis, Ldlt<T>) {
    let (a, maker) = (problem.matrix::<T>(), &mut maker::<T>(0));
    let b =
        [1, 3].map(|columns| problem.load::<T>(&problem.times(&problem.random(maker, columns))));
    let results = |factor: &Ldlt<T>| {
        let x = b.each_ref().map(|b| bits(factor.solve(b).unwrap().values()));
        (x, factor.permutation().unwrap(), factor.log_det().unwrap(), factor.delayed_pivots())
    };
    let mut expected = None;
    let [.., last] = [1, 2, 3, 8].map(|threads| {
        let analysis = options.clone().executor(&executor(threads)).analyze(&a).unwrap();
        let mut factor = Ldlt::builder().factor(&analysis, &a).unwrap();
        assert!(*expected.get_or_insert(results(&factor)) == results(&factor), "{threads} threads");
        factor.refactor_values(a.values()).unwrap();
        assert!(expected == Some(results(&factor)), "again on {threads} threads");
        (analysis, factor)
    });
    Problem { slack: 20.0, ..problem.clone() }.assert_solves(&last.1, maker, 2);
    last
}

/// A cube with half its links and half its diagonal weak, whose delays make the factor scale it by a matching.
fn weak_cube<T: Scalar>(symmetry: Symmetry) -> Problem {
    let (maker, side) = (&mut maker::<T>(1), 15usize);
    let mut entries = maker.on_edges(edges_of(&generate::poisson3d::<f64>(side).unwrap()));
    entries.iter_mut().for_each(|entry| entry.2 *= [1.0, 1e-3][maker.rng.usize(..2)]);
    entries.extend((0..side.pow(3)).map(|row| (row, row, maker.real() * [1e-4, 1.0][row % 2])));
    Problem::new(side.pow(3), entries, symmetry)
}

#[test]
fn a_matching_leaves_digits_in_single_precision() {
    let problem = Problem { slack: 20.0, ..weak_cube::<f32>(Symmetry::Hermitian) };
    let order = analyze(&problem.matrix::<f32>(), Ordering::NestedDissection, 1).permutation();
    for ordering in [Ordering::Auto, Ordering::Given(order.unwrap())] {
        problem.assert_solves(&problem.factor::<f32>(ordering), &mut maker::<f32>(1), 1);
    }
}

fn the_bits_are_the_same_on_any_number_of_threads<T: Scalar>() {
    let is_single = size_of::<T::Real>() == size_of::<f32>();
    let problem = weak_cube::<T>(if is_single { symmetry_of::<T>(2) } else { Symmetry::Hermitian });
    let order =
        analyze(&problem.matrix::<T>(), Ordering::NestedDissection, 1).permutation().unwrap();
    let (analysis, factor) =
        with_the_same_bits::<T>(&problem, Analysis::builder().ordering(Ordering::Given(order)));
    let (tasks, delayed) = (analysis.plan_summary().unwrap().tasks(), factor.delayed_pivots());
    assert!(tasks > 10 && delayed > 100, "{tasks} tasks, {delayed} delays");
}

for_every_scalar!(
    a_front_may_be_wider_than_a_panel,
    the_bits_are_the_same_on_any_number_of_threads
);

#[test]
fn a_reordered_factor_has_the_same_bits_on_any_number_of_threads() {
    let problem = Problem::hermitian(2744, maker::<f64>(2).paired_cube(14));
    let (analysis, factor) = with_the_same_bits::<f64>(&problem, Analysis::builder().reuse(100));
    assert!(factor.analysis().permutation().unwrap() != analysis.permutation().unwrap());
    assert_eq!(signs(&factor), [1372, 1372, 0]);
}

#[test]
fn a_singular_factor_has_the_same_bits_on_any_number_of_threads() {
    let (entries, edges, nodes) = maker::<f64>(3).flow(50, 2, 2.0);
    let (_, factor) =
        with_the_same_bits::<f64>(&Problem::hermitian(edges + nodes, entries), Analysis::builder());
    assert_eq!(signs(&factor), [edges, nodes - 2, 2]);
}
