//! Modes of complex Hermitian pencils and of indefinite M, against closed forms and dense eigenvalues.

use crate::kronecker::{diagonal, line};
use crate::oracle::{self, Dense, widen, widened};
use crate::pivoted::dense::Spectrum;
use crate::problems::{bits, executor, random_graph, random_scalar, random_values};
use crate::program::{Folder, assert_close};
use cholla::io::{Symmetry, write_matrix};
use cholla::iterative::{Modes, ModesBuilder, Verification};
use cholla::{Analysis, Complex64, DoubleScalar, Error, SparseMatrix, generate};
use fastrand::Rng;
use std::f64::consts::PI;

type Entries<T> = Vec<(usize, usize, T)>;

fn matrix<T: DoubleScalar>(
    n: usize,
    entries: impl IntoIterator<Item = (usize, usize, T)>,
) -> SparseMatrix<T> {
    SparseMatrix::from_triplets(n, n, Entries::from_iter(entries)).unwrap()
}

fn whole<T: DoubleScalar>(lower: &SparseMatrix<T>) -> Dense {
    widened(&lower.mirrored().unwrap().to_dense().unwrap())
}

/// The finite eigenvalues, ascending: the reciprocals of those of L⁻¹·M·L⁻ᴴ, which bisection finds.
fn dense_eigenvalues<T: DoubleScalar>(k: &SparseMatrix<T>, m: &SparseMatrix<T>) -> Vec<f64> {
    let n = k.rows();
    let l = oracle::cholesky(k, &Vec::from_iter(0..n));
    let half = oracle::solve_l(&l, &whole(m));
    let reduced = oracle::solve_l(&l, &Dense::from_fn(n, n, |i, j| half[(j, i)].conj()).unwrap());
    let norm = reduced.values().iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
    let spectrum = Spectrum::new(reduced);
    let reciprocal = |index: usize| {
        let halve = |(low, high): (f64, f64), _| match (low + high) / 2.0 {
            middle if spectrum.below(middle) > index => (low, middle),
            middle => (middle, high),
        };
        (0..70).fold((-2.0 * norm, 1.7 * norm), halve).0
    };
    let finite = (0..n).map(reciprocal).filter(|theta| theta.abs() > 1e-12 * norm);
    let mut values = Vec::from_iter(finite.map(f64::recip));
    values.sort_by(f64::total_cmp);
    values
}

/// The eigenvalues are these, the pairs satisfy their equation, and the vectors are normalised.
#[track_caller]
fn assert_modes<T: DoubleScalar>(
    modes: &Modes<T>,
    [k, m]: [&SparseMatrix<T>; 2],
    expected: &[f64],
    relative: f64,
) {
    assert_eq!(modes.eigenvalues().len(), expected.len());
    let (vectors, [k, m]) = (widened(modes.vectors()), [k, m].map(|a| a.mirrored().unwrap()));
    let largest = |values: &[T]| values.iter().map(|x| x.abs()).fold(0.0, f64::max);
    for (mode, (&value, &exact)) in modes.eigenvalues().iter().zip(expected).enumerate() {
        assert_close(value, exact, relative, "λ");
        let (x, size) = (vectors.column(mode), largest(modes.vectors().column(mode)));
        assert!(x.iter().any(|x| x.im == 0.0 && x.re >= (1.0 - 1e-14) * size));
        let [kx, mx] = [&k, &m].map(|a| {
            let mut product = vec![Complex64::ZERO; x.len()];
            a.triplets().for_each(|(i, j, entry)| product[i] += widen(entry) * x[j]);
            product
        });
        let allowed = 1e-7 * (largest(k.values()) + value.abs() * largest(m.values())) * size;
        assert!(
            kx.iter().zip(&mx).all(|(kx, mx)| (kx - value * mx).norm() <= allowed),
            "mode {mode}"
        );
        for other in mode..expected.len() {
            let product: Complex64 =
                vectors.column(other).iter().zip(&mx).map(|(y, mx)| y.conj() * mx).sum();
            let unit = if other == mode { value.signum() } else { 0.0 };
            assert!((product - unit).norm() < 1e-6, "modes {mode} and {other}: {product}");
        }
    }
}

fn nearest(mut values: Vec<f64>, target: f64, count: usize) -> Vec<f64> {
    values.sort_by(|a, b| (a - target).abs().total_cmp(&(b - target).abs()));
    values.truncate(count);
    values.sort_by(f64::total_cmp);
    values
}

fn is_verified<T>(modes: &Modes<T>) -> bool {
    matches!(modes.verification(), Verification::Verified { .. })
}

/// Linear elements on a ring with Bloch's phase at the seam: K, M, and the eigenvalues.
fn ring(n: usize, phase: f64) -> ([SparseMatrix<Complex64>; 2], Vec<f64>) {
    let assemble = |own: f64, beside: f64| {
        let links = (1..n).map(|i| (i, i - 1, beside.into()));
        let seam = (n - 1, 0, Complex64::from_polar(beside, phase));
        matrix(n, (0..n).map(|i| (i, i, own.into())).chain(links).chain([seam]))
    };
    let angles = (0..n).map(|j| (2.0 * PI * j as f64 + phase) / n as f64);
    let values = angles.map(|angle| 4.0 * (angle / 2.0).sin().powi(2) / (4.0 + 2.0 * angle.cos()));
    ([assemble(2.0, -1.0), assemble(4.0, 1.0)], nearest(values.collect(), 0.0, n))
}

#[test]
fn bloch_waves_have_their_dispersion_relation() {
    // At the edge of the zone every eigenvalue is double.
    for (phase, block) in [(0.7, 3), (PI, 1), (PI, 8)] {
        let ([k, m], exact) = ring(200, phase);
        let start = vec![Complex64::I; 200];
        let options = ModesBuilder::new().mass(&m).block_size(block).start(&start).verify(true);
        let modes = options.lowest(&k, 8).unwrap();
        assert!(is_verified(&modes) && !modes.is_buckling());
        assert_modes(&modes, [&k, &m], &exact[..8], 1e-10);
        assert_modes(&options.near(&k, 0.9, 6).unwrap(), [&k, &m], &nearest(exact, 0.9, 6), 1e-10);
    }
}

/// Σ ±v·vᴴ over vectors with two entries. It is singular, with neither zeros on its diagonal nor an exact rank.
fn outer_products<T: DoubleScalar>(
    rng: &mut Rng,
    n: usize,
    sign: impl Fn(usize) -> f64,
) -> SparseMatrix<T> {
    let term = |pair: usize| {
        let ([a, b], sign) =
            ([(); 2].map(|()| random_scalar::<T>(rng) + T::from_f64(2.0)), sign(pair));
        let (i, j) = (2 * pair, 2 * pair + 1);
        [(i, i, a * a.conj()), (j, i, b * a.conj()), (j, j, b * b.conj())]
            .map(|(i, j, x)| (i, j, x.scale(sign)))
    };
    matrix(n, (0..n / 2).flat_map(term))
}

fn random_pencils<T: DoubleScalar>() {
    for seed in 0..24 {
        let (rng, n) = (&mut Rng::with_seed(seed as u64), 6 + 2 * seed);
        let [k, definite] = [seed, seed + 1].map(|family| {
            let edges = random_graph(rng, family, n);
            let chain = (1..n).map(|i| (i, i - 1));
            random_values::<T>(rng, n, &Vec::from_iter(edges.into_iter().chain(chain)))
        });
        let with_diagonal = |factor: &dyn Fn(usize) -> f64| {
            let entry = |(i, j, x): (_, _, T)| (i, j, if i == j { x.scale(factor(i)) } else { x });
            matrix(n, definite.triplets().map(entry))
        };
        let m = match seed % 6 {
            0 => with_diagonal(&|_| 1.0),
            1 => outer_products(rng, n, |_| 1.0),
            2 => with_diagonal(&|_| 0.01),
            3 => with_diagonal(&|_| 0.0),
            4 => outer_products(rng, n, |pair| if pair % 3 == 0 { 1.0 } else { -1.0 }),
            _ => with_diagonal(&|row| if row % 4 == 0 { 1.0 } else { -1e3 }),
        };
        let exact = dense_eigenvalues(&k, &m);
        let positive = &exact[exact.partition_point(|&value| value < 0.0)..];
        let options = ModesBuilder::new().mass(&m).block_size(rng.usize(1..=4)).verify(true);
        println!("seed {seed}");
        for count in [rng.usize(1..=positive.len().min(6)), positive.len()] {
            let modes = options.lowest(&k, count).unwrap();
            assert!(is_verified(&modes) && modes.is_buckling() == (seed % 6 > 1));
            assert_modes(&modes, [&k, &m], &positive[..count], 1e-8);
        }
        match options.lowest(&k, positive.len() + 1) {
            Err(
                Error::TooManyBucklingModes { positive: most, .. }
                | Error::TooManyModes { finite: most, .. },
            ) => {
                assert_eq!(most, positive.len())
            }
            other => panic!("{other:?}"),
        }
        for (target, count) in [(0.0, 3), (0.9 * exact[0], 2), (1.1 * positive[0], exact.len())] {
            let modes = options.near(&k, target, count).unwrap();
            assert!(is_verified(&modes));
            assert_modes(&modes, [&k, &m], &nearest(exact.clone(), target, count), 1e-8);
        }
        let refusal = options.near(&k, 1.0, exact.len() + 1);
        assert!(
            matches!(refusal, Err(Error::TooManyModes { finite, .. }) if finite == exact.len())
        );
    }
}

#[test]
fn real_pencils_agree_with_dense_eigenvalues() {
    random_pencils::<f64>();
}

#[test]
fn complex_pencils_agree_with_dense_eigenvalues() {
    random_pencils::<Complex64>();
}

/// Separate pinned columns by finite differences, each with its axial load: K = D⁴ and M = load·D².
fn columns(n: usize, loads: &[f64]) -> [SparseMatrix<f64>; 2] {
    let (mut k, mut m) = (Entries::new(), Entries::new());
    for (column, load) in loads.iter().enumerate() {
        let at = |(i, j, value)| (column * n + i, column * n + j, value);
        m.extend(line(n).triplets().map(|(i, j, value)| at((i, j, load * value))));
        k.extend((0..n).map(|i| at((i, i, if i == 0 || i == n - 1 { 5.0 } else { 6.0 }))));
        k.extend((1..n).map(|i| at((i, i - 1, -4.0))).chain((2..n).map(|i| at((i, i - 2, 1.0)))));
    }
    [k, m].map(|entries| matrix(n * loads.len(), entries))
}

#[test]
fn columns_have_eulers_loads_however_hard_others_are_pulled() {
    let n = 50;
    let euler = |j: usize| 4.0 * (j as f64 * PI / (2 * n + 2) as f64).sin().powi(2);
    for (loads, count, block) in [
        (&[1.0, -1.0][..], 4, 4),
        (&[1.0, -1e3, 0.0], 4, 4),
        (&[1.0, 1.0, 1.0, -1e12], 7, 1),
        (&[1e-100, -1e-96], 3, 8),
        // The first 50 modes are far below the next.
        (&[1e9, 1.0, -1e9], 53, 8),
    ] {
        let [k, m] = columns(n, loads);
        let pushed = loads.iter().filter(|&&load| load > 0.0);
        let exact = pushed.flat_map(|load| (1..=n).map(move |j| euler(j) / load)).collect();
        let modes = Modes::builder().mass(&m).block_size(block).lowest(&k, count).unwrap();
        assert_modes(&modes, [&k, &m], &nearest(exact, 0.0, count), 1e-8);
        assert!(matches!(modes.verification(), Verification::Verified { from: 0.0, .. }));
        assert!(modes.iterations() < 400, "{loads:?}: {} solves", modes.iterations());
    }
}

#[test]
fn the_units_of_the_rows_and_the_threads_change_nothing() {
    let ([k, m], mut rng) = (columns(30, &[1.0, -1e4]), Rng::with_seed(1));
    let units = Vec::from_iter((0..60).map(|_| 10f64.powi(rng.i32(-12..=12))));
    let [scaled_k, scaled_m] =
        [&k, &m].map(|a| matrix(60, a.triplets().map(|(i, j, x)| (i, j, x * units[i] * units[j]))));
    let [alone, shared] = [1, 3].map(|threads| {
        let options = Analysis::builder().executor(&executor(threads));
        Modes::builder().analysis(options).mass(&scaled_m).lowest(&scaled_k, 5).unwrap()
    });
    assert!(
        is_verified(&alone) && bits(alone.vectors().values()) == bits(shared.vectors().values())
    );
    assert_modes(&alone, [&scaled_k, &scaled_m], &dense_eigenvalues(&k, &m)[30..35], 1e-8);
}

#[test]
fn a_pencil_without_buckling_loads_is_refused() {
    let (k, rng) = (line(40), &mut Rng::with_seed(1));
    for m in [diagonal(&[-1.0; 40]), outer_products(rng, 40, |_| -1.0)] {
        let refusal = Modes::builder().mass(&m).lowest(&k, 1);
        assert!(
            matches!(refusal, Err(Error::TooManyBucklingModes { positive: 0, .. })),
            "{refusal:?}"
        );
    }
    let m = k.shifted(-2.0).unwrap();
    let floating = matrix(40, k.triplets().chain([(0, 0, -1.0), (39, 39, -1.0)]));
    for k in [k.shifted(-1.0).unwrap(), floating] {
        let options = Modes::builder().mass(&m);
        for refusal in [options.lowest(&k, 2), options.near(&k, 1.0, 2)] {
            assert!(matches!(refusal, Err(Error::IndefinitePencil { .. })), "{refusal:?}");
        }
    }
}

/// The geometric stiffness of a square grid under shear, which joins only the opposite corners of each cell. The entries
/// along the sides of a cell cancel, and keep rounding of the size `noise`.
fn shear(side: usize, noise: f64) -> Entries<f64> {
    let (mut random, mut entries) = (Rng::with_seed(1), Entries::new());
    for corner in (0..side * (side - 1)).filter(|node| node % side < side - 1) {
        let [a, b, c, d] = [0, 1, side, side + 1].map(|step| corner + step);
        entries.extend([(a, d, -0.5), (d, a, -0.5), (b, c, 0.5), (c, b, 0.5)]);
        let cancelled = [(a, a), (a, b), (b, a), (a, c)];
        entries.extend(cancelled.map(|(i, j)| (i, j, noise * (random.f64() - 0.5))));
    }
    entries
}

#[test]
fn a_geometric_stiffness_may_differ_from_its_transpose_by_rounding() {
    let (folder, k) = (Folder::new(), generate::poisson2d::<f64>(6).unwrap());
    let exact = matrix(36, shear(6, 0.0).into_iter().filter(|(i, j, _)| i > j));
    let least = dense_eigenvalues(&k, &exact).into_iter().find(|&value| value > 0.0).unwrap();
    let unit = |row: usize| [1e-9, 1.0, 1e7][row % 3];
    let in_units = |(i, j, x): (usize, usize, f64)| (i, j, x * unit(i) * unit(j));
    let k = matrix(36, k.triplets().map(in_units));
    write_matrix(folder.path("k"), &k, Symmetry::Symmetric).unwrap();
    let run = |entries: Entries<f64>| {
        let m = matrix(36, entries.into_iter().map(in_units));
        write_matrix(folder.path("m"), &m, Symmetry::General).unwrap();
        (Modes::builder().mass(&m).lowest(&k, 1), folder.run("modes k --mass m --count 1 --json"))
    };

    let (modes, command) = run(shear(6, 1e-16));
    assert_close(modes.unwrap().eigenvalues()[0], least, 1e-10, "λ");
    assert_close(command.json()["eigenvalues"][0].as_f64().unwrap(), least, 1e-10, "λ");
    let beside_a_huge_mass = [shear(6, 1e-16), vec![(0, 0, 1e20), (1, 0, 1e-3)]].concat();
    for entries in [shear(6, 1e-9), beside_a_huge_mass] {
        let (modes, command) = run(entries);
        assert!(modes.unwrap_err().to_string().contains("not symmetric"));
        command.fails(4, &["not symmetric"]);
    }
}

#[test]
fn the_real_entry_points_still_give_their_arguments_a_scalar_type() -> cholla::Result<()> {
    let modes: Modes = Modes::lowest(&generate::poisson2d(3)?, 1)?;
    let built = Modes::builder().lowest(&generate::poisson2d(3)?, 1)?;
    assert_eq!(built.vectors()[(4, 0)].max(0.0), modes.vectors()[(4, 0)]);
    Ok(())
}

#[test]
fn the_command_takes_complex_matrices_and_buckling() {
    let (folder, ([k, m], exact)) = (Folder::new(), ring(12, 1.0));
    let (real, turning) = (line(12), matrix(12, k.triplets().filter(|(i, j, _)| i != j)));
    for (name, a) in [("k", &k), ("m", &m), ("turning", &turning)] {
        write_matrix(folder.path(name), a, Symmetry::Hermitian).unwrap();
    }
    write_matrix(folder.path("real"), &real, Symmetry::Symmetric).unwrap();
    let widened = matrix(12, real.triplets().map(|(i, j, x)| (i, j, x.into())));
    let loads = dense_eigenvalues(&widened, &turning);
    for (files, expected, is_buckling) in
        [("k --mass m", exact[1], false), ("real --mass turning", loads[7], true)]
    {
        let report = folder.run(&format!("modes {files} --count 2 -o x.mtx --json")).json();
        assert_close(report["eigenvalues"][1].as_f64().unwrap(), expected, 1e-10, "λ");
        assert!(report["scalar"] == "complex" && report["buckling"] == is_buckling);
        assert!(folder.read("x.mtx").contains("complex"));
    }
    folder.run("modes real --mass turning --count 7").fails(4, &["turning", "only 6"]);
    folder.run("modes real --shift -1 --mass turning --count 1").fails(4, &["real", "K must be"]);
    folder.run("modes real --shift -1 --count 1").fails(4, &["real", "with --near"]);
}
