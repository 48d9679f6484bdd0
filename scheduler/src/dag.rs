//! A task DAG in flat arrays.
//!
//! Tasks are scheduled by the critical-path rule: a task's *priority* is its bottom level, the cost of
//! the longest path that starts with it (Hu, Operations Research 9, 1961). Its *rank* is its position
//! among all tasks, sorted by falling priority and then by rising number, so rank 0 goes first.
//! Building takes O(E log d + V log V) time for V tasks and E edges, at most d of which leave one task.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use cholla_support::Counts;
use cholla_support::memory::{self, OutOfMemory};

/// Collects tasks and edges. If memory is refused for one, [`build`](Self::build) says so.
#[derive(Clone, Debug, Default)]
pub struct DagBuilder {
    tasks: usize,
    costs: Vec<f64>,
    edges: Vec<(u32, u32)>,
    refusal: Option<OutOfMemory>,
}

impl DagBuilder {
    /// A builder with no tasks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a task and returns its number: 0, 1, 2 and so on. Any unit of cost will do.
    pub fn add_task(&mut self, cost: f64) -> usize {
        self.refusal = self.refusal.or_else(|| memory::push(&mut self.costs, cost).err());
        self.tasks += 1;
        self.tasks - 1
    }

    /// Makes `after` wait for `before`. An edge may be given more than once.
    ///
    /// # Panics
    /// If either task has not been added.
    pub fn add_edge(&mut self, before: usize, after: usize) {
        assert!(before.max(after) < self.tasks, "an edge names an unknown task");
        let edge = (before as u32, after as u32);
        self.refusal = self.refusal.or_else(|| memory::push(&mut self.edges, edge).err());
    }

    /// Ranks the tasks.
    ///
    /// # Panics
    /// If the edges form a cycle, or they or the tasks are too many to number in 32 bits.
    pub fn build(self) -> Result<Dag, OutOfMemory> {
        self.build_ranked(true, Vec::new())
    }

    /// Like [`build`](Self::build), where the tasks marked in `blocking` wait for the system instead of computing. They
    /// run on threads of their own, and must not use what belongs to a worker.
    ///
    /// Such tasks fill and empty buffers, which must be used in turn if the waits are to overlap the computing. So a task
    /// of a lower *stage* goes first whatever its priority. Its stage is the greatest of its own and those of its predecessors.
    pub fn build_with_blocking(
        self,
        blocking: Vec<bool>,
        stages: Vec<u32>,
    ) -> Result<Dag, OutOfMemory> {
        assert!(blocking.len() == self.tasks && stages.len() == self.tasks);
        Ok(Dag { blocking, ..self.build_ranked(true, stages)? })
    }

    /// Ranks the tasks by their `stages`, if they have any, and by priority, or else by number alone.
    pub(crate) fn build_ranked(
        self,
        by_priority: bool,
        mut stages: Vec<u32>,
    ) -> Result<Dag, OutOfMemory> {
        let Self { tasks, costs, edges, refusal } = self;
        refusal.map_or(Ok(()), Err)?;
        assert!(u32::try_from(tasks.max(edges.len())).is_ok(), "a DAG is too large");
        let (starts, successors) = distinct_successors(tasks, edges)?;
        let mut dag = Dag {
            total_cost: costs.iter().fold(0.0, |sum, cost| sum + cost),
            critical_path: 0.0,
            costs,
            starts,
            successors,
            in_degrees: memory::zeroed(tasks)?,
            ranks: memory::zeroed(tasks)?,
            by_rank: memory::collect(0..tasks as u32)?,
            sources: Vec::new(),
            serial_order: Vec::new(),
            blocking: Vec::new(),
        };
        for &next in &dag.successors {
            dag.in_degrees[next as usize] += 1;
        }
        for task in (0..tasks).filter(|&task| dag.in_degrees[task] == 0) {
            memory::push(&mut dag.sources, task as u32)?;
        }
        dag.serial_order = dag.lowest_first_order()?;
        if dag.serial_order.len() < tasks {
            panic!("task {} depends on itself", dag.task_on_cycle());
        }

        let mut priority = memory::zeroed::<f64>(tasks)?;
        for task in dag.serial_order.iter().rev().map(|&task| task as usize) {
            let following = dag.successors(task).iter().map(|&next| priority[next as usize]);
            priority[task] = dag.costs[task] + following.fold(0.0, f64::max);
        }
        dag.critical_path = priority.iter().copied().fold(0.0, f64::max);
        for &task in &dag.serial_order[..stages.len()] {
            for &next in dag.successors(task as usize) {
                stages[next as usize] = stages[next as usize].max(stages[task as usize]);
            }
        }
        if by_priority {
            dag.by_rank.sort_unstable_by(|&a, &b| {
                let (a, b) = (a as usize, b as usize);
                let by_stage = stages.get(a).cmp(&stages.get(b));
                by_stage.then(priority[b].total_cmp(&priority[a])).then(a.cmp(&b))
            });
        }
        for (rank, &task) in dag.by_rank.iter().enumerate() {
            dag.ranks[task as usize] = rank as u32;
        }
        let rank = |&task: &u32| dag.ranks[task as usize];
        for ends in dag.starts.windows(2) {
            dag.successors[ends[0] as usize..ends[1] as usize].sort_unstable_by_key(rank);
        }
        dag.sources.sort_unstable_by_key(rank);
        Ok(dag)
    }
}

/// Where each task's successors start, and all of them end to end and without repeats.
fn distinct_successors(
    tasks: usize,
    edges: Vec<(u32, u32)>,
) -> Result<(Vec<u32>, Vec<u32>), OutOfMemory> {
    let mut counts = Counts::<u32>::new(tasks)?;
    edges.iter().for_each(|&(before, _)| counts.count(before as usize));
    let (mut cursors, mut successors) = (counts.into_cursors(), memory::zeroed(edges.len())?);
    for (before, after) in edges {
        successors[cursors.next(before as usize)] = after;
    }
    let mut starts = cursors.into_starts();

    let mut last_seen_from = memory::filled(tasks, usize::MAX)?;
    let mut kept = 0;
    for task in 0..tasks {
        let with_repeats = starts[task] as usize..starts[task + 1] as usize;
        starts[task] = kept as u32;
        for position in with_repeats {
            let next = successors[position];
            if std::mem::replace(&mut last_seen_from[next as usize], task) != task {
                successors[kept] = next;
                kept += 1;
            }
        }
    }
    starts[tasks] = kept as u32;
    successors.truncate(kept);
    successors.shrink_to_fit();
    Ok((starts, successors))
}

/// Tasks and the order that they must keep. It is built once and run many times, also at once.
#[derive(Clone, Debug)]
pub struct Dag {
    costs: Vec<f64>,
    starts: Vec<u32>,
    successors: Vec<u32>,
    total_cost: f64,
    critical_path: f64,
    /// The number of distinct edges into each task.
    pub(crate) in_degrees: Vec<u32>,
    /// Each task's rank.
    pub(crate) ranks: Vec<u32>,
    /// The task of each rank.
    pub(crate) by_rank: Vec<u32>,
    /// The tasks that wait for nothing, by rank.
    pub(crate) sources: Vec<u32>,
    /// The topological order that one thread alone follows.
    pub(crate) serial_order: Vec<u32>,
    /// Whether each task is a blocking one. It is empty in an ordinary DAG.
    pub(crate) blocking: Vec<bool>,
}

impl Dag {
    /// The number of tasks.
    pub fn len(&self) -> usize {
        self.costs.len()
    }

    /// Whether there are no tasks.
    pub fn is_empty(&self) -> bool {
        self.costs.is_empty()
    }

    /// The number of distinct edges.
    pub fn edges(&self) -> usize {
        self.successors.len()
    }

    /// The bytes that it takes, with the counters of a run.
    pub fn bytes(&self) -> usize {
        const FOR_A_TASK: usize = size_of::<f64>() + 6 * size_of::<u32>() + size_of::<bool>();
        self.len() * FOR_A_TASK + (self.edges() + self.sources.len()) * size_of::<u32>()
    }

    /// Whether a task was marked as a blocking one.
    pub fn is_blocking(&self, task: usize) -> bool {
        self.blocking.get(task) == Some(&true)
    }

    pub(crate) fn blocking_tasks(&self) -> usize {
        self.blocking.iter().filter(|&&is_blocking| is_blocking).count()
    }

    /// A task's rank. Of the ready tasks, that of the lowest rank goes first.
    pub fn rank(&self, task: usize) -> usize {
        self.ranks[task] as usize
    }

    /// The cost that `task` was added with.
    pub fn cost(&self, task: usize) -> f64 {
        self.costs[task]
    }

    /// The sum of all costs.
    pub fn total_cost(&self) -> f64 {
        self.total_cost
    }

    /// The length of the critical path: the greatest sum of costs along any path.
    pub fn critical_path(&self) -> f64 {
        self.critical_path
    }

    /// The tasks that wait for `task`, each once, the highest priority first.
    pub fn successors(&self, task: usize) -> &[u32] {
        &self.successors[self.starts[task] as usize..self.starts[task + 1] as usize]
    }

    /// The order in which a serial run takes the tasks.
    pub fn serial_order(&self) -> &[u32] {
        &self.serial_order
    }

    /// A topological order that depends only on `seed`. Every such order can come up.
    pub fn random_order(&self, seed: u64) -> Vec<usize> {
        let mut state = seed;
        let mut unmet = self.in_degrees.clone();
        let mut ready = self.sources.clone();
        let mut order = Vec::with_capacity(self.len());
        while !ready.is_empty() {
            let choice = split_mix(&mut state) % ready.len() as u64;
            let task = ready.swap_remove(choice as usize) as usize;
            order.push(task);
            self.release(task, &mut unmet, |next| ready.push(next));
        }
        order
    }

    /// Writes the DAG in Graphviz's DOT language. Labels are escaped, so they may hold any text.
    pub fn write_dot(
        &self,
        mut output: impl Write,
        mut label: impl FnMut(usize) -> String,
    ) -> io::Result<()> {
        writeln!(output, "digraph {{")?;
        for task in 0..self.len() {
            let text = label(task).replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\l");
            writeln!(output, r#"    {task} [ label = "{text}" ]"#)?;
        }
        for task in 0..self.len() {
            for next in self.successors(task) {
                writeln!(output, "    {task} -> {next} [ ]")?;
            }
        }
        writeln!(output, "}}")
    }

    /// A task on a cycle, when the serial order is incomplete. Each task that it lacks waits for
    /// another such task, so a long enough walk backward ends on a cycle.
    fn task_on_cycle(&self) -> usize {
        let mut is_ordered = vec![false; self.len()];
        self.serial_order.iter().for_each(|&task| is_ordered[task as usize] = true);
        let (mut waits_for, mut start) = (vec![0; self.len()], 0);
        for task in (0..self.len()).filter(|&task| !is_ordered[task]) {
            self.successors(task).iter().for_each(|&next| waits_for[next as usize] = task);
            start = task;
        }
        (0..self.len()).fold(start, |task, _| waits_for[task])
    }

    /// The topological order that always takes the lowest number. One thread gains nothing from
    /// priorities, and tasks tend to be added in the order in which their data lies in memory.
    ///
    /// It lacks the tasks on a cycle, and those after them.
    fn lowest_first_order(&self) -> Result<Vec<u32>, OutOfMemory> {
        let mut unmet = memory::collect(self.in_degrees.iter().copied())?;
        let mut ready = BinaryHeap::from(memory::with_capacity(self.len())?);
        ready.extend(self.sources.iter().copied().map(Reverse));
        let mut order = memory::with_capacity(self.len())?;
        while let Some(Reverse(task)) = ready.pop() {
            order.push(task);
            self.release(task as usize, &mut unmet, |next| ready.push(Reverse(next)));
        }
        Ok(order)
    }

    /// Counts the edges out of `task` as met, and passes each task that becomes ready to `ready`.
    pub(crate) fn release(&self, task: usize, unmet: &mut [u32], mut ready: impl FnMut(u32)) {
        for &next in self.successors(task) {
            unmet[next as usize] -= 1;
            if unmet[next as usize] == 0 {
                ready(next);
            }
        }
    }
}

/// The SplitMix64 generator: Steele, Lea and Flood, OOPSLA 2014.
fn split_mix(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
