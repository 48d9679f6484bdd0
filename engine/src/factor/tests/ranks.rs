//! The tasks of all ranks as one DAG, in random orders. A message is one node, which waits for both of its ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use cholla_mpi::{Direction, Group};
use cholla_ordering::Method;
use cholla_scheduler::{Dag, DagBuilder, Executor, RunOptions};
use cholla_support::Jagged;

use super::in_memory;
use crate::Message;
use crate::factor::Factor;
use crate::factorize::{self, Pivoting, Selection, TaskGraph};
use crate::plan::tests::problems::Problem;
use crate::plan::{Plan, RankTransfer, Step, Task};
use crate::solve::{Stages, Unknowns};

fn plans(problem: &Problem, method: &Method, ranks: usize) -> Vec<Arc<Plan>> {
    let (tree, order) = (problem.tree(method.clone()), problem.matrix().pattern.order());
    let mut plans =
        Vec::from_iter((0..ranks).map(|_| Plan::for_ranks(tree.clone(), ranks, 2).unwrap()));
    let stages =
        Vec::from_iter((0..ranks).map(|rank| plans[0].1.stages(&plans[0].0, rank).unwrap()));
    let requests = Vec::from_iter(stages.iter().map(|own| own.requests().unwrap()));
    let first_rows = Vec::from_iter((0..=ranks).map(|rank| order * rank / ranks));
    for (rank, ((plan, distribution), stages)) in plans.iter_mut().zip(stages).enumerate() {
        let incoming = requests
            .iter()
            .enumerate()
            .flat_map(|(peer, all)| all.list(rank).iter().map(move |&part| (peer, part)));
        Executor::shared()
            .enter(true, |worker| plan.set_entries(problem.matrix().pattern, worker))
            .unwrap();
        let (incoming, group) =
            (Jagged::grouped(ranks, incoming).unwrap(), Arc::new(Group::silent(rank, ranks)));
        plan.assign(distribution, (stages, &incoming), &group, &first_rows).unwrap();
    }
    plans.into_iter().map(|(plan, _)| Arc::new(plan)).collect()
}

/// A random order of all nodes. Each is a rank and its task, or two of those for a message from the first to the second. Building the
/// DAG shows that the ranks cannot deadlock.
fn random_order(dags: &[(&Dag, Vec<Option<Message>>)], seed: u64) -> Vec<Vec<(usize, usize)>> {
    let (mut all, mut nodes, mut unmatched) =
        (DagBuilder::new(), Vec::new(), BTreeMap::<_, VecDeque<usize>>::new());
    for (rank, (dag, messages)) in dags.iter().enumerate() {
        let mut own = Vec::new();
        for (task, message) in messages.iter().enumerate() {
            let is_receive =
                message.is_some_and(|message| message.envelope.direction == Direction::Receive);
            let peer = message.map_or(rank, |message| message.envelope.peer);
            let key = message.map(|message| {
                (rank.min(peer), rank.max(peer), is_receive == (peer < rank), message.envelope.tag)
            });
            let node = if peer < rank {
                unmatched.get_mut(&key).unwrap().pop_front().unwrap()
            } else {
                all.add_task(1.0)
            };
            unmatched.entry(key).or_default().extend((peer > rank).then_some(node));
            nodes.resize_with(nodes.len().max(node + 1), Vec::new);
            let place = if is_receive { nodes[node].len() } else { 0 };
            nodes[node].insert(place, (rank, task));
            own.push(node);
        }
        (0..dag.len()).for_each(|task| {
            dag.successors(task)
                .iter()
                .for_each(|&next| all.add_edge(own[task], own[next as usize]))
        });
    }
    assert!(unmatched.values().all(VecDeque::is_empty));
    all.build()
        .unwrap()
        .random_order(seed)
        .into_iter()
        .map(|node| std::mem::take(&mut nodes[node]))
        .collect()
}

fn factorize_all(plans: &[Arc<Plan>], problem: &Problem, seed: u64) -> Vec<Factor<f64>> {
    let (a, mut factors) =
        (problem.matrix(), Vec::from_iter(plans.iter().map(|plan| in_memory(plan, false))));
    let members = Vec::from_iter(factors.iter_mut().map(|factor| {
        factor.store.fill(f64::NAN);
        factor.choose_scaling(a, a.pattern.order()).unwrap();
        factor.start(a, Pivoting::Positive, Selection::All, None).unwrap().0
    }));
    let dags = Vec::from_iter(plans.iter().map(|plan| {
        (plan.dag(), Vec::from_iter((0..plan.dag().len()).map(|task| plan.message(task))))
    }));
    let segments = |(rank, task): (usize, usize)| {
        let (own, mut segments) = (plans[rank].rank.as_ref().unwrap(), Vec::new());
        let Task::Transfer(index) = plans[rank].tasks.list[task] else { unreachable!() };
        let RankTransfer::Message(envelope, parts) = &own.transfers[index as usize] else {
            unreachable!()
        };
        members[rank].l.segments(own, envelope.direction, &own.parts[parts.clone()], &mut segments);
        segments
    };
    for node in random_order(&dags, seed) {
        if let [send, receive] = node[..] {
            for (from, to) in segments(send).into_iter().zip(segments(receive)) {
                assert_eq!(from.len, to.len);
                // SAFETY: no task is running, and the two lie in different stores.
                unsafe { to.start.copy_from_nonoverlapping(from.start, from.len) };
            }
        } else {
            let ((rank, task), executor) = (node[0], Executor::shared());
            factorize::run(
                &members[rank..=rank],
                TaskGraph::Own,
                &executor,
                RunOptions { order: Some(&[task]), ..RunOptions::default() },
            )
            .unwrap();
        }
    }
    let summaries = Vec::from_iter(members.into_iter().map(|member| member.summary()));
    factors.iter_mut().zip(summaries).for_each(|(factor, summary)| factor.accept(summary).unwrap());
    factors
}

/// The solution for a column of ones, in elimination order.
fn solve_all(plans: &[Arc<Plan>], factors: &[Factor<f64>], seed: u64) -> Vec<f64> {
    let solvers = Vec::from_iter(factors.iter().map(|factor| factor.solver().unwrap()));
    let sweeps = |rank: usize| &plans[rank].rank.as_ref().unwrap().sweeps;
    let mut all =
        Vec::from_iter(solvers.iter().map(|solver| vec![f64::NAN; solver.workspace_rows()]));
    let home = || {
        (0..plans.len()).flat_map(|rank| {
            sweeps(rank).incoming.items().iter().map(move |&row| (rank, row as usize))
        })
    };
    home().for_each(|(rank, row)| all[rank][row] = 1.0);
    let dags = Vec::from_iter(plans.iter().map(|plan| {
        plan.solve_messages().map(|(dag, messages)| (dag, messages.collect())).unwrap()
    }));
    let rows = |(rank, task): (usize, usize)| match &sweeps(rank).steps[task].1 {
        Step::Message { rows, .. } => {
            sweeps(rank).rows[rows.clone()].iter().map(|&row| row as usize)
        }
        _ => unreachable!(),
    };
    for node in random_order(&dags, seed) {
        if let [send, receive] = node[..] {
            assert_eq!(rows(send).len(), rows(receive).len());
            rows(send)
                .zip(rows(receive))
                .for_each(|(from, to)| all[receive.0][to] = all[send.0][from]);
        } else {
            let ((is_backward, step), unknowns) =
                (&sweeps(node[0].0).steps[node[0].1], Unknowns::new(&mut all[node[0].0], 1, 0.0));
            // SAFETY: the order is one that the DAG allows.
            Executor::shared().enter(true, |worker| unsafe {
                solvers[node[0].0].take_step(&unknowns, step, *is_backward, worker)
            });
        }
    }
    let mut x = vec![f64::NAN; plans[0].panels.order()];
    home().for_each(|(rank, row)| x[row] = all[rank][row]);
    x
}

#[test]
fn every_order_of_the_tasks_of_all_ranks_gives_the_bits_of_one_process() {
    // Narrow waiting panels, copies into a slot, diagonal blocks from other ranks, memory that is used again, and pieces in a solve.
    let mut kinds = BTreeSet::new();
    for (problem, method, ranks) in [
        (Problem::grid(22, 3), Method::NestedDissection, 3),
        (Problem::grid(90, 2), Method::Amd, 7),
        (Problem::grid(40, 2), Method::Natural, 4),
        (Problem::random_components(24), Method::Amd, 5),
        (Problem::arrow(2900), Method::Natural, 8),
    ] {
        let mut whole =
            in_memory(&Arc::new(problem.plan(problem.tree(method.clone()), usize::MAX)), false);
        whole.factorize(problem.matrix(), Pivoting::Positive, RunOptions::default()).unwrap();
        let (plans, mut expected) =
            (plans(&problem, &method, ranks), vec![1.0; problem.matrix().pattern.order()]);
        whole
            .solver()
            .unwrap()
            .solve_columns(&mut expected, Stages { unpermute: false, ..Stages::WHOLE })
            .unwrap();
        for seed in 0..2 {
            assert!(
                solve_all(&plans, &factorize_all(&plans, &problem, seed), seed) == expected,
                "{ranks} ranks"
            );
        }
        for (plan, own) in plans.iter().map(|plan| (plan, plan.rank.as_ref().unwrap())) {
            let is_narrow = |task: &Task| matches!(task, Task::Block(block) if !plan.panels.infos[block.panel as usize].shape().packed);
            let found = [
                plan.tasks.list.iter().any(is_narrow),
                own.transfers.iter().any(|transfer| matches!(transfer, RankTransfer::Copy(_))),
                own.slots.iter().any(|slot| slot.is_diagonal),
                !own.slots.is_sorted_by_key(|slot| slot.address),
                own.sweeps.steps.iter().any(|(_, step)| matches!(step, Step::Rows { .. })),
            ];
            kinds.extend((0..found.len()).filter(|&kind| found[kind]));
        }
    }
    assert_eq!(Vec::from_iter(kinds), [0, 1, 2, 3, 4]);
}
