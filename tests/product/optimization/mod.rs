//! The manual's recipe for interior point methods, and the refinement that it relies on.

#[allow(dead_code, reason = "its `main` serves the example")]
#[path = "../../../examples/interior_point.rs"]
mod interior_point;
mod matlab;
mod refinement;

use crate::program::{assert_close, repository};
use crate::public::named_folder;
use interior_point::{Optimum, Program};
use std::path::Path;

/// Programs of the Maros-Meszaros set, with the optima that Ipopt finds with MUMPS.
const PROGRAMS: [(&str, f64); 6] = [
    ("CONT-101", 0.195527),
    ("Q25FV47", 1.374445e7),
    ("QETAMACR", 8.676037e4),
    ("QGROW7", -4.279871e7),
    ("QSC205", -5.81394e-3),
    ("QSHELL", 1.572637e12),
];

/// The program, and the constant term of its cost.
fn read(path: &Path) -> (Program, f64) {
    let file = matlab::read(path);
    let widened = |&bound: &f64| if bound.abs() > 1e19 { bound * f64::INFINITY } else { bound };
    let [lower, upper] = ["l", "u"].map(|name| file[name].values().iter().map(widened).collect());
    let (p, q, a) = (file["P"].clone(), file["q"].values().to_vec(), file["A"].clone());
    (Program { p, q, a, lower, upper }, file["r"].values()[0])
}

/// Checks the conditions of Karush, Kuhn and Tucker, and returns the cost.
fn checked_cost(
    Program { p, q, a, lower, upper }: &Program,
    Optimum { x, y, .. }: &Optimum,
) -> f64 {
    let norm = |v: &[f64]| v.iter().fold(1.0, |norm: f64, v| norm.max(v.abs()));
    let (mut gradient, mut ax) = (q.clone(), vec![0.0; y.len()]);
    p.triplets().for_each(|(i, j, value)| gradient[i] += value * x[j]);
    let cost: f64 = (0..x.len()).map(|i| x[i] * (gradient[i] + q[i]) / 2.0).sum();
    let size = norm(&gradient).max(norm(q));
    for (i, j, value) in a.triplets() {
        ax[i] += value * x[j];
        gradient[j] += value * y[i];
    }
    assert!(gradient.iter().all(|entry| entry.abs() <= 1e-7 * size), "not stationary");
    let margin = 1e-7 * norm(&ax);
    assert!((0..y.len()).all(|i| (lower[i] - margin..=upper[i] + margin).contains(&ax[i])));
    let slackness = |i: usize| y[i] * (if y[i] > 0.0 { upper[i] } else { lower[i] } - ax[i]);
    let gap: f64 = (0..y.len()).filter(|&i| y[i] != 0.0).map(slackness).sum();
    assert!(gap.abs() <= 1e-6 * cost.abs().max(1.0), "the duality gap is {gap}");
    cost
}

#[test]
#[ignore = "needs programs of the Maros-Meszaros set in CHOLLA_INDEFINITE"]
fn the_recipe_solves_public_quadratic_programs() {
    let folder = named_folder("CHOLLA_INDEFINITE");
    for (name, optimum) in PROGRAMS {
        let (program, constant) = read(&folder.join(format!("programs/{name}.mat")));
        let found = program.minimise().unwrap().unwrap_or_else(|| panic!("{name}: no optimum"));
        println!("{name}: {} steps", found.steps);
        assert_close(checked_cost(&program, &found) + constant, optimum, 1e-5, name);
        assert!(found.steps <= 40, "{name}");
    }
}

#[test]
fn the_example_has_the_manuals_recipe_word_for_word() {
    let [manual, example] = ["docs/optimization.md", "examples/interior_point.rs"]
        .map(|path| std::fs::read_to_string(repository(path)).unwrap());
    let (start, end) = (manual.find("/// Factors").unwrap(), manual.find("fn main").unwrap());
    assert!(example.contains(&manual[start..end]));
}
