//! Every collective call, with one rank made to fail at each of its allocations and at each of its tasks in turn.

use crate::threads_as_ranks::{on_ranks, rows_of};
use crate::trial::{Upset, bits};
use crate::{alone, heap, say, stops};
use cholla::generate::{poisson2d, poisson3d};
use cholla::mpi::{self, Communicator};
use cholla::{Analysis, Error, Executor, Ldlt, Result, Sign, SparseMatrix};
use std::cell::Cell;

const RANKS: usize = 3;

/// One rank's playing of the calls.
struct Player<'a> {
    world: &'a Communicator,
    /// What is done to this rank, and to some rank.
    own: Upset,
    upset: Upset,
    failures: Cell<usize>,
}

impl Player<'_> {
    /// Makes a call, and makes it again if it fails. It must fail on all ranks or on none.
    fn call<R>(&self, mut call: impl FnMut() -> Result<R>) -> R {
        match self.own {
            Upset::Refuse(grants) => heap::refuse_here_after(grants),
            Upset::Cancel(turns) => stops::stop_after(turns),
            _ => {}
        }
        let result = call();
        let is_upset = match self.own {
            Upset::Refuse(_) => heap::has_refused(),
            Upset::Cancel(_) => stops::has_stopped(),
            _ => false,
        };
        let outcomes = self.world.all_gather(f64::from(u8::from(result.is_err()))).unwrap();
        assert!(
            outcomes.iter().all(|&outcome| outcome == outcomes[0]),
            "{:?} gave {outcomes:?}",
            self.upset
        );
        assert!(!(is_upset && matches!(self.own, Upset::Cancel(_)) && result.is_ok()));
        let upsets = self.world.all_gather(f64::from(u8::from(is_upset))).unwrap();
        self.failures.set(self.failures.get() + usize::from(upsets.contains(&1.0)));
        result.unwrap_or_else(|error| {
            let is_right = matches!(
                (self.upset, &error),
                (Upset::Refuse(_), Error::OutOfMemory { .. })
                    | (Upset::Cancel(_), Error::Cancelled)
            );
            assert!(is_right && upsets.contains(&1.0), "{:?} gave {error}", self.upset);
            call().expect("the call after a failure")
        })
    }

    fn play(&self, a: &SparseMatrix<f64>) -> Vec<u64> {
        let (world, rows) = (self.world, self.world.even_rows(a.rows()));
        let executor = stops::stoppable(&Executor::builder().threads(1).build().unwrap());
        let own = self.call(|| world.scatter((world.rank() == 0).then_some(a)));
        let analysis = self.call(|| {
            mpi::Analysis::with_options(world, &own, &Analysis::builder().executor(&executor))
        });
        let (mut factor, b) = (self.call(|| analysis.factor(&own)), vec![1.0; rows.len()]);
        let mut x = self.call(|| factor.solve(&b));
        let other = rows_of(&a.shifted(0.5).unwrap().mirrored().unwrap(), &rows);
        self.call(|| factor.refactor(&other));
        self.call(|| factor.solve_in_place(&mut x));
        let (signs, shifts) =
            (Ldlt::builder().signs(vec![Sign::Positive; rows.len()]), vec![1e-3; rows.len()]);
        let signed = self.call(|| analysis.factor_ldlt(&own, &signs, Some(&shifts)));
        let x = self.call(|| signed.solve_refined(&own, &x)).into_solution();
        let error = self.call(|| mpi::backward_error(world, &own, &x, &b));
        let whole = self.call(|| world.gather(&x)).map_or_else(Vec::new, |whole| whole.into_vec());
        bits(&[whole, vec![error, factor.log_det().unwrap()]].concat())
    }
}

/// The results of all ranks, and how many calls were upset.
fn play(a: &SparseMatrix<f64>, culprit: usize, upset: Upset) -> (Vec<Vec<u64>>, usize) {
    let (results, failures): (_, Vec<_>) = on_ranks(RANKS, culprit as u64, |world| {
        let player = Player {
            world,
            own: if world.rank() == culprit { upset } else { Upset::None },
            upset,
            failures: Cell::new(0),
        };
        (player.play(a), player.failures.get())
    })
    .into_iter()
    .unzip();
    (results, failures[0])
}

/// Upsets each rank's calls ever later, until all end first. Returns how many were upset.
fn sweep(a: &SparseMatrix<f64>, upset: fn(usize) -> Upset, next: fn(usize) -> usize) -> usize {
    heap::learn_fixed_sizes(|| drop(play(&poisson2d(5).unwrap(), 0, Upset::None)));
    let (expected, mut total) = (play(a, 0, Upset::None).0, 0);
    for culprit in 0..RANKS {
        for place in std::iter::successors(Some(0), |&place| Some(next(place))) {
            let (results, failures) = play(a, culprit, upset(place));
            assert!(results == expected, "rank {culprit} and {:?} gave other bits", upset(place));
            total += failures;
            if failures == 0 {
                break;
            }
        }
    }
    total
}

#[test]
fn a_failure_on_any_rank_is_an_error_on_all_and_does_no_harm() {
    let _alone = alone();
    assert!(sweep(&poisson2d(65).unwrap(), Upset::Refuse, |place| 2 * place + 1) > 60);
    assert!(sweep(&poisson3d(10).unwrap(), Upset::Cancel, |place| 2 * place + 1) > 30);
}

#[test]
#[ignore = "takes minutes"]
fn every_rank_fails_at_every_step() {
    let _alone = alone();
    let refusals = sweep(&poisson2d(65).unwrap(), Upset::Refuse, |place| place + 1);
    let stops = sweep(&poisson3d(14).unwrap(), Upset::Cancel, |place| place + 1);
    say(&format!("{refusals} allocations refused and {stops} calls cancelled on {RANKS} ranks"));
}
