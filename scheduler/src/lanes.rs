//! Lanes: queues, such as a device's streams, that take a task at once and finish it later.
//!
//! A lane runs its tasks in the order that it was given them. So a lane's task can be *handed over*
//! as soon as the workers' tasks before it have ended and the lanes' tasks before it have been
//! handed over. The lane's own order then keeps an edge within a lane, and an *event* keeps an edge
//! between lanes: the earlier task signals it, and the later one waits for it.
//!
//! To a worker, handing over is one push on a channel. A *feeder* thread takes the tasks from there
//! and talks to the device, whose calls block when its queues are full. So no worker ever waits for
//! a lane. The channel's order is topological, and each event is therefore signalled, in this run,
//! before any lane is told to wait for it.
//!
//! Work flows one way: no worker's task follows a lane's. The run ends when the feeder has seen its
//! lanes drain.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::{io, panic, thread};

use cholla_support::memory::{self, OutOfMemory};

use crate::meter::{longest_sleep, tick};
use crate::{Dag, DagBuilder, Executor, RunOptions, Stopped, Worker};

/// A DAG with some of its tasks on lanes.
///
/// The ready task with the lowest number goes first, whatever its urgency. By urgency the workers
/// would finish every leaf before they fed a lane anything.
#[derive(Clone, Debug)]
pub struct LaneDag {
    dag: Dag,
    lanes: Vec<Option<u8>>,
    waits: Vec<Vec<u32>>,
    signals: Vec<Option<u32>>,
    events: usize,
}

/// A task for a lane.
#[derive(Clone, Copy, Debug)]
pub struct Handover<'a> {
    /// The task's number.
    pub task: usize,
    /// Its lane.
    pub lane: usize,
    /// The events that the lane must wait for first.
    pub waits: &'a [u32],
    /// The event that the lane must signal afterwards.
    pub signal: Option<u32>,
}

impl LaneDag {
    /// Gives each task of `builder` its lane, or `None` for the workers.
    ///
    /// # Panics
    /// If there is not one entry for each task, or a worker's task waits for a lane's.
    pub fn new(builder: DagBuilder, lanes: Vec<Option<u8>>) -> Result<Self, OutOfMemory> {
        let dag = builder.build_ranked(false)?;
        assert_eq!(lanes.len(), dag.len());
        let mut waits = memory::filled(dag.len(), Vec::new())?;
        let mut signals = memory::filled(dag.len(), None)?;
        let mut events = 0;
        for task in (0..dag.len()).filter(|&task| lanes[task].is_some()) {
            for next in dag.successors(task).iter().map(|&next| next as usize) {
                assert!(lanes[next].is_some(), "a worker's task follows a lane's");
                if lanes[next] != lanes[task] {
                    memory::push(&mut waits[next], *signals[task].insert(events))?;
                }
            }
            events += u32::from(signals[task].is_some());
        }
        Ok(Self { dag, lanes, waits, signals, events: events as usize })
    }

    /// All the tasks and edges.
    pub fn dag(&self) -> &Dag {
        &self.dag
    }

    /// The number of events, which count from 0.
    pub fn events(&self) -> usize {
        self.events
    }

    fn handover(&self, task: usize) -> Option<Handover<'_>> {
        let lane = self.lanes[task]?.into();
        Some(Handover { task, lane, waits: &self.waits[task], signal: self.signals[task] })
    }
}

impl Executor {
    /// Like [`run`](Self::run), but `body` gets only the workers' tasks. `feeder` runs meanwhile, on
    /// a thread of its own. It must pass each task to its lane, and return when the lanes have
    /// drained. If it fails, the workers stop. A lane's task counts as done when the feeder takes it,
    /// and a cancelled run gives the feeder no more.
    ///
    /// # Errors
    /// The outer error is the system's refusal of the thread; no task has run then.
    pub fn run_with_lanes<'a, E: Send>(
        &self,
        dag: &'a LaneDag,
        options: RunOptions,
        body: impl Fn(usize, &Worker) -> Result<(), E> + Sync,
        feeder: impl FnOnce(&mut dyn Iterator<Item = Handover<'a>>) -> Result<(), E> + Send,
    ) -> io::Result<Result<(), Stopped<E>>> {
        thread::scope(|scope| {
            let meter = options.meter.part(dag.dag.total_cost().recip());
            let count = move |task: usize| meter.advance(dag.dag.cost(task));
            let ((sender, receiver), (alive, ended)) = (channel::<Handover>(), channel::<()>());
            let feed = move || {
                let _alive = alive;
                let wanted = receiver.into_iter().take_while(|_| !meter.is_stopped());
                feeder(&mut wanted.inspect(|handover| count(handover.task)))
            };
            let feeder =
                thread::Builder::new().name("cholla-lanes".into()).spawn_scoped(scope, feed)?;
            let options = RunOptions { meter: meter.part(0.0), ..options };
            let worked = self.run(&dag.dag, options, |task, worker| match dag.handover(task) {
                Some(handover) => sender.send(handover).map_err(|_| None),
                None => body(task, worker).map(|()| count(task)).map_err(Some),
            });
            drop(sender);
            while let Some(time) = longest_sleep()
                && ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
            {
                tick();
            }
            let fed = feeder.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
            Ok(match (worked, fed) {
                (Err(Stopped::Failed(Some(error))), _) | (_, Err(error)) => {
                    Err(Stopped::Failed(error))
                }
                _ if meter.is_stopped() => Err(Stopped::Cancelled),
                (Err(_), _) => panic!("the feeder left tasks behind"),
                (Ok(()), Ok(())) => Ok(()),
            })
        })
    }
}
