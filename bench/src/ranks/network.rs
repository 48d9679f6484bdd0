//! A discrete-event simulation of ranks with one thread each, which choose their tasks as the executor does.
//!
//! A rank starts messages and hears of finished ones only between its tasks. A message moves once both of its ends have started.
//! It takes its turn on the sender's link and on the receiver's, and arrives one latency later. Each end also costs its rank the time of a copy.

use cholla_engine::Message;
use cholla_mpi::Direction;
use cholla_scheduler::Dag;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

/// What a rank spends on one end of a message, in seconds, and the bytes that it copies in a second.
const OVERHEAD: f64 = 1e-6;
const COPY_RATE: f64 = 8e9;

/// The DAG of one rank.
pub struct Tasks {
    pub dag: Dag,
    pub seconds: Vec<f64>,
    pub messages: Vec<Option<Message>>,
}

pub struct Network {
    pub latency: f64,
    pub bandwidth: f64,
}

#[derive(Default)]
struct Rank {
    unmet: Vec<u32>,
    /// The tasks that are ready, by their priority, and those that are polled.
    ready: BinaryHeap<Reverse<(usize, usize)>>,
    polled: BinaryHeap<Reverse<(usize, usize)>>,
    /// Those that have ended since the rank last looked.
    ended: Vec<usize>,
    is_busy: bool,
    /// When its links out and in are next free.
    free: [f64; 2],
    left: usize,
}

impl Rank {
    fn release(&mut self, dag: &Dag, task: usize) {
        let queue = if dag.is_blocking(task) { &mut self.polled } else { &mut self.ready };
        queue.push(Reverse((dag.rank(task), task)));
    }

    fn finish(&mut self, dag: &Dag, task: usize) {
        self.left -= 1;
        for next in dag.successors(task).iter().map(|&next| next as usize) {
            self.unmet[next] -= 1;
            if self.unmet[next] == 0 {
                self.release(dag, next);
            }
        }
    }
}

impl Network {
    /// The seconds until all ranks have finished.
    pub fn replay(&self, all: &[Tasks]) -> f64 {
        let mut ranks = Vec::from_iter(all.iter().map(|Tasks { dag, .. }| {
            let mut rank = Rank {
                unmet: vec![0; dag.len()],
                left: dag.len(),
                is_busy: true,
                ..Rank::default()
            };
            (0..dag.len())
                .flat_map(|task| dag.successors(task))
                .for_each(|&next| rank.unmet[next as usize] += 1);
            Vec::from_iter((0..dag.len()).filter(|&task| rank.unmet[task] == 0))
                .into_iter()
                .for_each(|task| rank.release(dag, task));
            rank
        }));
        // The time, the rank, the task that ends if there is one, and whether the rank is then free. Bits order as times do.
        let mut events = BinaryHeap::from_iter(
            (0..all.len()).map(|rank| Reverse((0u64, rank, None::<usize>, true))),
        );
        let (mut started, mut last) = (HashMap::<_, [VecDeque<usize>; 2]>::new(), 0.0);
        while let Some(Reverse((time, index, ended, frees))) = events.pop() {
            let (now, Tasks { dag, seconds, messages }, rank) =
                (f64::from_bits(time), &all[index], &mut ranks[index]);
            rank.ended.extend(ended);
            rank.is_busy &= !frees;
            if rank.is_busy {
                continue;
            }
            let mut spent = 0.0;
            std::mem::take(&mut rank.ended).into_iter().for_each(|task| rank.finish(dag, task));
            while let Some(Reverse((_, task))) = ranks[index].polled.pop() {
                let Some(Message { envelope, scalars }) = messages[task] else {
                    ranks[index].finish(dag, task);
                    continue;
                };
                let (is_receive, bytes) =
                    (envelope.direction == Direction::Receive, (scalars * size_of::<f64>()) as f64);
                let (from, to) =
                    if is_receive { (envelope.peer, index) } else { (index, envelope.peer) };
                spent += OVERHEAD + bytes / COPY_RATE;
                let ends = started.entry((from, to, envelope.tag)).or_default();
                ends[usize::from(is_receive)].push_back(task);
                if ends.iter().all(|ends| !ends.is_empty()) {
                    let passed = [(from, 0), (to, 1)].map(|(rank, link)| {
                        ranks[rank].free[link] =
                            ranks[rank].free[link].max(now) + bytes / self.bandwidth;
                        ranks[rank].free[link]
                    });
                    let arrival = (passed[0].max(passed[1]) + self.latency).to_bits();
                    events.extend(
                        [from, to]
                            .into_iter()
                            .zip(ends)
                            .map(|(rank, ends)| Reverse((arrival, rank, ends.pop_front(), false))),
                    );
                }
            }
            let task = ranks[index].ready.pop().map(|Reverse((_, task))| task);
            spent += task.map_or(0.0, |task| seconds[task]);
            ranks[index].is_busy = task.is_some() || spent > 0.0;
            events.extend(ranks[index].is_busy.then_some(Reverse((
                (now + spent).to_bits(),
                index,
                task,
                true,
            ))));
            last = now;
        }
        assert!(ranks.iter().all(|rank| rank.left == 0), "the ranks have deadlocked");
        last
    }
}
