//! Static condensation: a truss of many equal spans is solved from the ends of one span.
//!
//! A span on its own floats, so its condensed stiffness S is singular. Copies of S add up to a small
//! system for the joints between spans, which the supports make definite. The program checks the
//! result against the stiffness of the whole truss. Run it with
//! `cargo run --release -p cholla-tests --example condensation`.

use cholla::{Cholesky, Schur, SparseMatrix, backward_error};

/// A span has so many bays along and up. Its nodes go column by column, each with two displacements.
const BAYS: [usize; 2] = [24, 4];
const SPANS: usize = 5;
/// The displacements in a column of nodes, and those from one joint to the next.
const JOINT: usize = 2 * (BAYS[1] + 1);
const STEP: usize = BAYS[0] * JOINT;

type Entry = (usize, usize, f64);

/// Both triangles of the stiffness of a span. Each bay has four sides and a diagonal of its own.
fn span() -> Vec<Entry> {
    let mut entries = Vec::new();
    for (x, y) in (0..BAYS[0]).flat_map(|x| (0..BAYS[1]).map(move |y| (x, y))) {
        for [a, b, c, d] in [[0, 0, 1, 0], [0, 1, 1, 1], [0, 0, 0, 1], [1, 0, 1, 1], [0, 0, 1, 1]] {
            let (from, to) = ((x + a) * JOINT + 2 * (y + b), (x + c) * JOINT + 2 * (y + d));
            let (dx, dy) = ((c - a) as f64, (d - b) as f64);
            let (terms, cube) =
                ([(from, -dx), (from + 1, -dy), (to, dx), (to + 1, dy)], dx.hypot(dy).powi(3));
            entries.extend(terms.iter().flat_map(|i| terms.map(|j| (i.0, j.0, i.1 * j.1 / cube))));
        }
    }
    entries
}

/// Equal parts that start `step` rows apart, with stiff springs under the first and last joints.
fn assembled(part: &[Entry], step: usize) -> cholla::Result<SparseMatrix<f64>> {
    let shifted = |by| part.iter().map(move |&(row, column, value)| (row + by, column + by, value));
    let supports = [0, 1, SPANS * step, SPANS * step + 1].map(|row| (row, row, 1e3));
    let entries = (0..SPANS).flat_map(|span| shifted(span * step)).chain(supports);
    SparseMatrix::from_triplets(SPANS * step + JOINT, SPANS * step + JOINT, entries)
}

fn main() -> cholla::Result<()> {
    let (span, order) = (span(), STEP + JOINT);
    let weight: Vec<f64> = (0..order).map(|row| -1e-6 * (row % 2) as f64).collect();
    let ends: Vec<usize> = (0..JOINT).chain(STEP..order).collect();
    let schur = Schur::new(&SparseMatrix::from_triplets(order, order, span.clone())?, &ends)?;
    let (s, load) = (schur.complement()?, schur.condense(&weight)?);

    let places = (0..ends.len()).flat_map(|row| (0..ends.len()).map(move |column| (row, column)));
    let condensed: Vec<Entry> =
        places.map(|(row, column)| (row, column, s[(row, column)])).collect();
    let mut joints = vec![0.0; (SPANS + 1) * JOINT];
    for span in 0..SPANS {
        joints[span * JOINT..].iter_mut().zip(load.values()).for_each(|(sum, load)| *sum += load);
    }
    Cholesky::new(&assembled(&condensed, JOINT)?)?.solve_in_place(&mut joints)?;

    let (mut u, mut f) = (vec![0.0; SPANS * STEP + JOINT], vec![0.0; SPANS * STEP + JOINT]);
    for span in 0..SPANS {
        let inside = schur.expand(&weight, &joints[span * JOINT..][..2 * JOINT])?;
        u[span * STEP..][..order].copy_from_slice(&inside);
        f[span * STEP..].iter_mut().zip(&weight).for_each(|(sum, weight)| *sum += weight);
    }
    let sag = u.iter().skip(1).step_by(2).fold(0.0, |sag: f64, u| sag.max(-u));
    println!("{} unknowns condensed to {}; the truss sags by {sag:.4}", u.len(), joints.len());

    let error = backward_error(&assembled(&span, STEP)?, &u, &f)?;
    assert!(error < 1e-14, "the whole truss is out of balance by {error:e}");
    println!("the backward error in the whole truss is {error:.1e}");
    Ok(())
}

#[test]
fn balances_the_whole_truss() -> cholla::Result<()> {
    main()
}
