//! What the plan would allow on more ranks than are at hand. Each rank's tasks are timed by themselves, and then replayed with the messages.

mod network;

use crate::Result;
use crate::measure::{analyze_for_reuse, check, executor, fastest, print_head, print_row};
use cholla::{Analysis, SparseMatrix};
use cholla_engine::{Factor, Matrix, PanelStore, Pattern, Pivoting, Plan};
use cholla_mpi::{Direction, Group};
use cholla_ordering::{NONE, Permutation, SupernodeTree};
use cholla_scheduler::{Executor, RunOptions, Trace};
use cholla_support::Jagged;
use network::{Network, Tasks};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

/// Simulated speed-up on many ranks of one thread, from measured task times and a model of the network
#[derive(clap::Args)]
pub struct Ranks {
    /// A real positive definite matrix whose diagonal dominates, since each rank factors without the others' updates
    file: PathBuf,
    /// The numbers of ranks
    #[arg(long, value_delimiter = ',', default_values_t = [4, 16, 64, 256])]
    ranks: Vec<usize>,
    /// Microseconds for an empty message
    #[arg(long, default_value_t = 2.0)]
    latency: f64,
    /// Gigabytes a second into each rank, and as many out of it
    #[arg(long, default_value_t = 3.0)]
    bandwidth: f64,
    /// Factor nothing, and take each task's planned cost at so many Gflop/s
    #[arg(long, value_name = "RATE")]
    modelled: Option<f64>,
}

fn tree_of(analysis: &Analysis) -> Result<SupernodeTree> {
    let (nodes, narrow) = (analysis.supernodes()?, |index: usize| index as u32);
    let order = Permutation::new(analysis.permutation()?.into_iter().map(narrow).collect())
        .map_err(|error| format!("{error:?}"))?;
    let first_columns = nodes
        .iter()
        .map(|node| node.columns().start)
        .chain([analysis.order()])
        .map(narrow)
        .collect();
    let parents = nodes.iter().map(|node| node.parent().map_or(NONE, narrow)).collect();
    let rows = Vec::from_iter(
        nodes
            .iter()
            .enumerate()
            .flat_map(|(index, node)| node.rows().map(move |row| (index, row as u32))),
    );
    Ok(SupernodeTree::reassembled(
        order,
        first_columns,
        parents,
        Jagged::grouped(nodes.len(), rows.into_iter())?,
    ))
}

/// The seconds of one refactorization and of one solve in one thread.
fn one_process(a: &SparseMatrix<f64>, analysis: &Analysis) -> Result<[f64; 2]> {
    let (mut factor, b) = (analysis.factor(a)?, vec![1.0; a.rows()]);
    let start = Instant::now();
    factor.refactor(a)?;
    let taken = start.elapsed().as_secs_f64();
    check(a, &factor)?;
    Ok([taken, fastest(0.0, || factor.solve(&b).map(drop))?])
}

impl Ranks {
    pub fn run(&self) -> Result<()> {
        let a = cholla::io::read_matrix::<f64>(&self.file)?;
        let analysis = analyze_for_reuse(&a, &executor(Some(1))?)?;
        // A modelled solve reads L twice at 15 GB/s.
        let model = |rate: f64| {
            Ok([
                analysis.flops() / (1e9 * rate),
                2.0 * analysis.factor_bytes::<f64>() as f64 / 15e9,
            ])
        };
        let ([factor_s, solve_s], tree) =
            (self.modelled.map_or_else(|| one_process(&a, &analysis), model)?, tree_of(&analysis)?);
        println!(
            "SIMULATED, with a latency of {} µs and {} GB/s. One thread refactors in {factor_s:.2} s and solves in {solve_s:.3} s. The passes over \
             vectors before and after the tasks are left out.\n",
            self.latency, self.bandwidth
        );
        print_head(
            [
                "ranks",
                "refactor s",
                "speed-up",
                "solve ms",
                "speed-up",
                "most of L / share",
                "buffer / share",
                "sent / L",
            ]
            .map(String::from),
        );
        let network = Network { latency: self.latency * 1e-6, bandwidth: self.bandwidth * 1e9 };
        for &ranks in &self.ranks {
            let (factors, mut solves, bytes, buffer) =
                self.tasks(&a, tree.clone(), ranks).map_err(|error| format!("{error:?}"))?;
            if factors.iter().flat_map(|own| &own.seconds).sum::<f64>() < factor_s / 2.0 {
                return Err("the tasks of the ranks have left out much of the work".into());
            }
            // The steps of a solve divide the time of one process by their entries.
            let total: f64 = solves.iter().flat_map(|own| &own.seconds).sum();
            solves
                .iter_mut()
                .flat_map(|own| &mut own.seconds)
                .for_each(|seconds| *seconds *= solve_s / total);
            let ([refactor, solve], all) = (
                [&factors, &solves].map(|tasks| network.replay(tasks)),
                bytes.iter().sum::<u64>() as f64,
            );
            let sends = factors
                .iter()
                .flat_map(|own| own.messages.iter().flatten())
                .filter(|message| message.envelope.direction != Direction::Receive);
            let (sent, share) = (
                8.0 * sends.map(|message| message.scalars as f64).sum::<f64>(),
                all / ranks as f64,
            );
            print_row([
                ranks.to_string(),
                format!("{refactor:.3}"),
                format!("{:.1}", factor_s / refactor),
                format!("{:.1}", 1e3 * solve),
                format!("{:.1}", solve_s / solve),
                format!("{:.2}", *bytes.iter().max().unwrap_or(&0) as f64 / share),
                format!("{:.2}", buffer as f64 / share),
                format!("{:.1}", sent / all),
            ]);
        }
        Ok(())
    }

    /// The tasks of each rank's factorization and solve, its bytes of L, and the most bytes of a buffer.
    #[allow(clippy::type_complexity, reason = "it has one caller")]
    fn tasks(
        &self,
        a: &SparseMatrix<f64>,
        tree: SupernodeTree,
        ranks: usize,
    ) -> cholla_engine::Result<(Vec<Tasks>, Vec<Tasks>, Vec<u64>, u64)> {
        let pattern = Pattern {
            by_rows: false,
            starts: a.starts(),
            indices: a.row_indices(),
            mirrors: None,
            has_whole_diagonal: true,
        };
        let (executor, (mut plan, distribution)) =
            (Executor::new(1).expect("one thread is allowed"), Plan::for_ranks(tree, ranks, 1)?);
        executor.enter(true, |worker| plan.set_entries(pattern, worker))?;
        let stages = (0..ranks)
            .map(|rank| distribution.stages(&plan, rank))
            .collect::<Result<Vec<_>, _>>()?;
        let requests = stages.iter().map(|own| own.requests()).collect::<Result<Vec<_>, _>>()?;
        let (mut plan, first_rows) =
            (Arc::new(plan), Vec::from_iter((0..=ranks).map(|rank| a.rows() * rank / ranks)));
        let (mut factors, mut solves, mut buffer) = (Vec::new(), Vec::new(), 0);
        for (rank, stages) in stages.into_iter().enumerate() {
            let incoming = requests
                .iter()
                .enumerate()
                .flat_map(|(peer, all)| all.list(rank).iter().map(move |&part| (peer, part)));
            let (own, group) = (
                Arc::get_mut(&mut plan).expect("the last factor is gone"),
                Arc::new(Group::silent(rank, ranks)),
            );
            own.assign(
                &distribution,
                (stages, &Jagged::grouped(ranks, incoming)?),
                &group,
                &first_rows,
            )?;
            let dag = plan.dag();
            let mut seconds = Vec::from_iter(
                (0..dag.len())
                    .map(|task| self.modelled.map_or(0.0, |rate| dag.cost(task) / (1e9 * rate))),
            );
            if self.modelled.is_none() {
                let (mut factor, trace) =
                    (Factor::allocate(&plan, &executor, false)?, Trace::new());
                factor.refuses_singular = false;
                factor.factorize(
                    Matrix { pattern, values: a.values() },
                    Pivoting::Positive,
                    RunOptions { trace: Some(&trace), ..RunOptions::default() },
                )?;
                trace
                    .take()
                    .into_iter()
                    .for_each(|span| seconds[span.task] = (span.end - span.start).as_secs_f64());
            }
            factors.push(Tasks {
                dag: dag.clone(),
                seconds,
                messages: (0..dag.len()).map(|task| plan.message(task)).collect(),
            });
            let (dag, messages) = plan.solve_messages().expect("the plan is a rank's");
            let costs =
                (0..dag.len()).map(|task| if dag.is_blocking(task) { 0.0 } else { dag.cost(task) });
            solves.push(Tasks {
                dag: dag.clone(),
                seconds: costs.collect(),
                messages: messages.collect(),
            });
            buffer = buffer.max(plan.buffer_len() as u64 * 8);
        }
        Ok((factors, solves, PanelStore::<f64>::bytes_of_ranks(&plan), buffer))
    }
}
