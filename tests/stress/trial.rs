//! One playing of a scenario, in which each call may be made to fail once.

use crate::problem::Problem;
use crate::scenarios::on_disk::FOLDER;
use crate::{disk, heap, stops};
use cholla::{Error, Result};
use std::panic::Location;

pub type Scenario = fn(&Problem, &mut Trial);

/// What is done to every call of a trial.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Upset {
    None,
    /// Refuse the allocation that follows so many.
    Refuse(usize),
    /// Cancel at the callback's turn that follows so many.
    Cancel(usize),
    /// Spoil the transfer of a scratch file that follows so many.
    Transfer(disk::Fault, usize),
}

pub struct Trial {
    upset: Upset,
    pub calls: usize,
    /// The calls that lasted long enough to be upset.
    pub upset_calls: usize,
    results: Vec<(&'static Location<'static>, Vec<u64>)>,
}

pub fn bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn is_out_of_memory(error: &Error) -> bool {
    match error {
        Error::InMatrix { error, .. } => is_out_of_memory(error),
        error => matches!(error, Error::OutOfMemory { .. }),
    }
}

impl Trial {
    pub fn play(scenario: Scenario, problem: &Problem, upset: Upset) -> Self {
        let mut trial = Self { upset, calls: 0, upset_calls: 0, results: Vec::new() };
        scenario(problem, &mut trial);
        assert!(!trial.results.is_empty(), "a scenario has no result");
        trial
    }

    pub fn assert_same_bits(&self, expected: &Self) {
        assert_eq!(self.results.len(), expected.results.len());
        for ((place, found), (_, expected)) in self.results.iter().zip(&expected.results) {
            assert!(found == expected, "the result at {place} has other bits: {:?}", self.upset);
        }
    }

    /// Records a result.
    #[track_caller]
    pub fn keep(&mut self, values: &[f64]) {
        self.results.push((Location::caller(), bits(values)));
    }

    /// Makes a call, and makes it again if the upset made it fail. So a call that works in place
    /// gives the right bits only if its failure changed nothing.
    #[track_caller]
    pub fn call<R>(&mut self, mut call: impl FnMut() -> Result<R>) -> R {
        let mut result = None;
        self.attempt(&mut || call().map(|value| result = Some(value)));
        result.unwrap_or_else(|| call().expect("the call after a failure"))
    }

    /// Like [`call`](Self::call), and records the result.
    #[track_caller]
    pub fn numbers(&mut self, call: impl FnMut() -> Result<Vec<f64>>) {
        let values = self.call(call);
        self.keep(&values);
    }

    /// The bytes of a saved file, which are written again if that fails.
    #[track_caller]
    pub fn saved(&mut self, write: &dyn Fn(&mut Vec<u8>) -> Result<()>) -> Vec<u8> {
        let mut file = Vec::new();
        write(&mut file).unwrap();
        self.call(|| {
            file.clear();
            write(&mut file)
        });
        file
    }

    /// Changes a solver, and records what it then gives. In between a failure and the second
    /// attempt it must refuse to answer, or answer as it did before.
    #[track_caller]
    pub fn change<S>(
        &mut self,
        solver: &mut S,
        answer: &dyn Fn(&mut S) -> Result<Vec<f64>>,
        change: &dyn Fn(&mut S) -> Result<()>,
    ) {
        let before = (self.upset != Upset::None).then(|| answer(solver).ok()).flatten();
        if !self.attempt(&mut || change(solver)) {
            match answer(solver) {
                Ok(now) => assert!(Some(now) == before, "half changed by {:?}", self.upset),
                Err(error) => assert!(matches!(error, Error::InvalidFactor), "{error}"),
            }
            change(solver).expect("the change after a failure");
        }
        self.numbers(|| answer(solver));
    }

    /// Whether the call succeeded. If not, its error is that of the upset.
    #[track_caller]
    fn attempt(&mut self, call: &mut dyn FnMut() -> Result<()>) -> bool {
        let (outcome, is_upset) = match self.upset {
            Upset::None => (call(), false),
            Upset::Refuse(grants) => {
                heap::refuse_after(grants);
                (call(), heap::has_refused())
            }
            Upset::Cancel(turns) => {
                stops::stop_after(turns);
                (call(), stops::has_stopped())
            }
            Upset::Transfer(fault, transfers) => {
                disk::fail_after(fault, transfers);
                (call(), disk::has_failed())
            }
        };
        self.calls += 1;
        self.upset_calls += usize::from(is_upset);
        let is_right = match (self.upset, &outcome) {
            (Upset::Cancel(_), _) if is_upset => matches!(outcome, Err(Error::Cancelled)),
            (Upset::Refuse(_), Err(error)) if is_upset => is_out_of_memory(error),
            (Upset::Transfer(fault, _), _) if is_upset && fault != disk::Fault::Partial => {
                matches!(&outcome, Err(error @ Error::Scratch { .. }) if error.to_string().contains(FOLDER))
            }
            _ => outcome.is_ok(),
        };
        assert!(is_right, "{:?} gave {outcome:?}", self.upset);
        outcome.is_ok()
    }
}
