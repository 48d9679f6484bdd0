//! Every scenario, with each allocation refused in turn, cancelled at each task in turn, and with each read and write of a
//! scratch file spoiled in turn.

use crate::disk::Fault;
use crate::problem::{Problem, oddities};
use crate::trial::{Scenario, Trial, Upset};
use crate::{alone, heap, say, scenarios, stops};
use cholla::Executor;
use cholla::generate::{poisson2d, poisson3d};

fn executor(threads: usize) -> Executor {
    stops::stoppable(&Executor::builder().threads(threads).build().unwrap())
}

/// Upsets the calls ever later, until all end first. Returns how many were upset.
fn sweep(
    (name, scenario): (&str, Scenario),
    problem: &Problem,
    upset: fn(usize) -> Upset,
    next: fn(usize) -> usize,
) -> usize {
    let expected = Trial::play(scenario, problem, Upset::None);
    let (mut place, mut total) = (0, 0);
    loop {
        // Shown if the test fails.
        println!("{name}, order {}, {:?}", problem.order(), upset(place));
        let trial = Trial::play(scenario, problem, upset(place));
        trial.assert_same_bits(&expected);
        if trial.upset_calls == 0 {
            return total;
        }
        (place, total) = (next(place), total + trial.upset_calls);
    }
}

/// All scenarios, or the one that `CHOLLA_SCENARIO` names.
fn chosen() -> impl Iterator<Item = (&'static str, Scenario)> {
    let only = std::env::var("CHOLLA_SCENARIO").ok();
    scenarios::ALL
        .iter()
        .copied()
        .filter(move |(name, _)| only.as_ref().is_none_or(|it| it == name))
}

fn refuse_allocations(problem: &Problem, next: fn(usize) -> usize) -> usize {
    assert!(problem.order() > heap::LARGE);
    let tiny = Problem::new(&poisson2d(5).unwrap(), &problem.executor);
    let refusals = chosen().map(|(name, scenario)| {
        heap::learn_fixed_sizes(|| drop(Trial::play(scenario, &tiny, Upset::None)));
        let refusals = sweep((name, scenario), problem, Upset::Refuse, next);
        assert!(refusals > 0, "{name} asks for nothing large");
        refusals
    });
    refusals.sum()
}

fn cancel_tasks(problem: &Problem, next: fn(usize) -> usize) -> usize {
    chosen().map(|scenario| sweep(scenario, problem, Upset::Cancel, next)).sum()
}

fn spoil_transfers(threads: usize, next: fn(usize) -> usize) -> usize {
    let problem = Problem::new(&poisson2d(5).unwrap(), &executor(threads));
    let upsets: [fn(usize) -> Upset; 4] = [
        |place| Upset::Transfer(Fault::Error, place),
        |place| Upset::Transfer(Fault::Nothing, place),
        |place| Upset::Transfer(Fault::WrongBit, place),
        |place| Upset::Transfer(Fault::Partial, place),
    ];
    let scenarios = chosen().filter(|(name, _)| name.ends_with("on_disk"));
    scenarios.flat_map(|own| upsets.map(|upset| sweep(own, &problem, upset, next))).sum()
}

#[test]
fn a_failed_read_or_write_is_an_error_and_does_no_harm() {
    let _alone = alone();
    assert!(spoil_transfers(2, |place| 5 * place + 3) > 50);
}

#[test]
fn a_refused_allocation_is_an_error_and_does_no_harm() {
    let _alone = alone();
    refuse_allocations(&Problem::new(&poisson2d(65).unwrap(), &executor(1)), |place| 4 * place + 1);
}

#[test]
fn a_cancelled_call_is_an_error_and_does_no_harm() {
    let _alone = alone();
    let problem = Problem::new(&poisson2d(30).unwrap(), &executor(2));
    assert!(cancel_tasks(&problem, |place| 3 * place + 1) > 0);
}

#[test]
fn a_factorization_can_be_cancelled_before_each_of_its_tasks() {
    let _alone = alone();
    let problem = Problem::new(&poisson3d(14).unwrap(), &executor(1));
    let tasks = problem.analysis.plan_summary().unwrap().tasks();
    let factor: Scenario = |p, t| t.numbers(|| Ok(vec![p.analysis.factor(&p.a)?.log_det()?]));
    let stops = sweep(("factor", factor), &problem, Upset::Cancel, |place| place + 1);
    assert!(stops > tasks && tasks > 4, "{stops} stops in {tasks} tasks");
}

/// A later refactorization must find the same order, wherever the search for one was stopped.
#[test]
fn fronts_of_several_blocks_and_a_reordering_can_be_upset_anywhere() {
    let _alone = alone();
    let problem = Problem::new(&poisson3d(17).unwrap(), &executor(2));
    let tiny = Problem::new(&poisson2d(5).unwrap(), &problem.executor);
    assert!(problem.analysis.plan_summary().unwrap().tasks() > 20);
    for &(name, scenario) in
        scenarios::ALL.iter().filter(|own| ["delays", "reordering"].contains(&own.0))
    {
        heap::learn_fixed_sizes(|| drop(Trial::play(scenario, &tiny, Upset::None)));
        for upset in [Upset::Cancel, Upset::Refuse] {
            assert!(sweep((name, scenario), &problem, upset, |place| 3 * place + 15) > 2);
        }
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_allocation_is_refused() {
    let _alone = alone();
    for (a, threads) in [(poisson2d(65).unwrap(), 3), (oddities(1100), 1)] {
        let count = refuse_allocations(&Problem::new(&a, &executor(threads)), |place| place + 1);
        say(&format!("{count} allocations refused at order {}", a.rows()));
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_task_is_cancelled() {
    let _alone = alone();
    for (a, threads) in [(poisson2d(20).unwrap(), 1), (poisson3d(14).unwrap(), 3)] {
        let count = cancel_tasks(&Problem::new(&a, &executor(threads)), |place| place + 1);
        say(&format!("{count} calls cancelled at order {}", a.rows()));
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_transfer_is_spoiled() {
    let _alone = alone();
    say(&format!("{} reads and writes spoiled", spoil_transfers(1, |place| place + 1)));
}
