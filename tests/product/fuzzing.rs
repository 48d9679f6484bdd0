//! The targets of `fuzz/` on a few seeded mutations of their samples, without coverage to guide them.

#[path = "../../fuzz/src/lib.rs"]
mod targets;

use crate::program::repository;
use fastrand::Rng;

fn samples(folders: &[&str]) -> Vec<Vec<u8>> {
    let entries = folders.iter().flat_map(|folder| repository(folder).read_dir().unwrap());
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

/// Runs `target` on each sample and then on changed ones, of which some must be accepted and some not.
fn mutate(target: fn(&[u8]) -> bool, samples: &[Vec<u8>], runs: usize) {
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for (run, sample) in samples.iter().cycle().enumerate().take(runs) {
        let mut input = sample.clone();
        for _ in 0..(run / samples.len()).min(rng.usize(1..=2)) {
            let at = rng.usize(..input.len());
            let byte = *rng.choice(sample).unwrap();
            match rng.u8(..5) {
                0 => input.insert(at, byte),
                1 if input.len() > 1 => _ = input.remove(at),
                2 => input[at] = input[at].wrapping_add(1),
                _ => input[at] = byte,
            }
        }
        let outcome = std::panic::catch_unwind(|| target(&input));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("on {}", input.escape_ascii())));
    }
    assert!((runs / 50..runs).contains(&accepted), "{accepted} of {runs} were accepted");
}

#[test]
fn text_is_refused_or_read_faithfully() {
    let seeds = samples(&["fuzz/seeds"]);
    mutate(targets::matrix, &samples(&["fuzz/seeds", "tests/cases"]), 150);
    for target in [targets::columns, targets::rows, targets::archive] {
        mutate(target, &seeds, 60);
    }
}

#[test]
fn numpys_files_are_refused_or_read_faithfully() {
    mutate(targets::numpy, &samples(&["tests/numpy/files"]), 1500);
}

#[test]
fn saved_files_are_refused_or_work() {
    mutate(targets::saved, &samples(&["tests/saved"]), 200);
}

#[test]
fn index_arrays_are_refused_or_solved() {
    let mut rng = Rng::with_seed(2);
    let samples: Vec<_> = (0..200).map(|_| (0..200).map(|_| rng.u8(..)).collect()).collect();
    mutate(targets::arrays, &samples, 200);
}
