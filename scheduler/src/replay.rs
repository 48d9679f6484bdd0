//! List scheduling on simulated workers: Graham, Parker System Technical Journal 45 (1966).
//! O(E + V log V) time for V tasks and E edges.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Dag;

impl Dag {
    /// The time that `workers` simulated workers need when task `i` takes `durations[i]`, in the same
    /// unit. A free worker takes the ready task of highest priority, judged by the DAG's costs as in a
    /// real run. Each task runs on one worker, even if it forms a team, and scheduling takes no time.
    ///
    /// # Panics
    /// Unless there is a worker, and one non-negative duration for each task.
    pub fn replay(&self, durations: &[f64], workers: usize) -> f64 {
        assert!(workers > 0, "a replay needs a worker");
        assert!(durations.len() == self.len(), "a replay needs one duration for each task");
        assert!(durations.iter().all(|&duration| duration >= 0.0), "a duration is negative or NaN");

        let by_rank = |task: u32| Reverse((self.ranks[task as usize], task as usize));
        let mut unmet = self.in_degrees.clone();
        let mut ready: BinaryHeap<_> = self.sources.iter().copied().map(by_rank).collect();
        // Keyed by the bits of the finishing time, which order as non-negative numbers do.
        let mut running = BinaryHeap::new();
        let mut now = 0.0;
        loop {
            while running.len() < workers
                && let Some(Reverse((_, task))) = ready.pop()
            {
                running.push(Reverse((f64::to_bits(now + durations[task]), task)));
            }
            let Some(&Reverse((next_end, _))) = running.peek() else { return now };
            now = f64::from_bits(next_end);
            while let Some(&Reverse((end, task))) = running.peek()
                && end == next_end
            {
                running.pop();
                self.release(task, &mut unmet, |next| ready.push(by_rank(next)));
            }
        }
    }
}
