//! Tasks that run on streams: asynchronous in-order queues, such as those of a GPU.
//!
//! A stream runs its tasks in the order in which they were submitted. So a stream's task can be
//! submitted as soon as its predecessors on workers have ended and its predecessors on streams have
//! been submitted. The stream's own order then enforces an edge within a stream, and an *event*
//! enforces an edge between streams: the earlier task signals it, and the later one waits for it.
//!
//! A worker submits a task by one push on a channel. A *feeder* thread takes the tasks from there and
//! talks to the device, whose calls block when its queues are full. So no worker ever waits for a
//! stream. The channel's order is topological, and each event is therefore signalled, in this run,
//! before any stream is told to wait for it.
//!
//! Work flows one way: no worker's task follows a stream's. The run ends when the feeder has waited for
//! all streams to become idle.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::{io, panic, thread};

use cholla_support::memory::{self, OutOfMemory};

use crate::progress::{longest_sleep, tick};
use crate::{Dag, DagBuilder, Executor, RunOptions, Stopped, Worker};

/// A DAG with some of its tasks on streams.
///
/// The ready task with the lowest number goes first, whatever its priority. With critical-path
/// priorities the workers would finish every leaf before they submitted anything to a stream.
#[derive(Clone, Debug)]
pub struct StreamDag {
    dag: Dag,
    streams: Vec<Option<u8>>,
    waits: Vec<Vec<u32>>,
    signals: Vec<Option<u32>>,
    events: usize,
}

/// A task for a stream.
#[derive(Clone, Copy, Debug)]
pub struct StreamTask<'a> {
    /// The task's number.
    pub task: usize,
    /// Its stream.
    pub stream: usize,
    /// The events that the stream must wait for first.
    pub waits: &'a [u32],
    /// The event that the stream must signal afterwards.
    pub signal: Option<u32>,
}

impl StreamDag {
    /// Gives each task of `builder` its stream, or `None` for the workers.
    ///
    /// # Panics
    /// If there is not one entry for each task, or a worker's task waits for a stream's.
    pub fn new(builder: DagBuilder, streams: Vec<Option<u8>>) -> Result<Self, OutOfMemory> {
        let dag = builder.build_ranked(false, Vec::new())?;
        assert_eq!(streams.len(), dag.len());
        let mut waits = memory::filled(dag.len(), Vec::new())?;
        let mut signals = memory::filled(dag.len(), None)?;
        let mut events = 0;
        for task in (0..dag.len()).filter(|&task| streams[task].is_some()) {
            for next in dag.successors(task).iter().map(|&next| next as usize) {
                assert!(streams[next].is_some(), "a worker's task follows a stream's");
                if streams[next] != streams[task] {
                    memory::push(&mut waits[next], *signals[task].insert(events))?;
                }
            }
            events += u32::from(signals[task].is_some());
        }
        Ok(Self { dag, streams, waits, signals, events: events as usize })
    }

    /// All the tasks and edges.
    pub fn dag(&self) -> &Dag {
        &self.dag
    }

    /// The number of events, which count from 0.
    pub fn events(&self) -> usize {
        self.events
    }

    fn stream_task(&self, task: usize) -> Option<StreamTask<'_>> {
        let stream = self.streams[task]?.into();
        Some(StreamTask { task, stream, waits: &self.waits[task], signal: self.signals[task] })
    }
}

impl Executor {
    /// Like [`run`](Self::run), but `body` gets only the workers' tasks. `feeder` runs meanwhile, on
    /// a thread of its own. It must pass each task to its stream, and return when the streams have
    /// drained. If it fails, the workers stop. A stream's task counts as done when the feeder takes it,
    /// and a cancelled run gives the feeder no more.
    ///
    /// # Errors
    /// The outer error is the system's refusal of the thread; no task has run then.
    pub fn run_with_streams<'a, E: Send>(
        &self,
        dag: &'a StreamDag,
        options: RunOptions,
        body: impl Fn(usize, &Worker) -> Result<(), E> + Sync,
        feeder: impl FnOnce(&mut dyn Iterator<Item = StreamTask<'a>>) -> Result<(), E> + Send,
    ) -> io::Result<Result<(), Stopped<E>>> {
        thread::scope(|scope| {
            let progress = options.progress.part(dag.dag.total_cost().recip());
            let count = move |task: usize| progress.advance(dag.dag.cost(task));
            let ((sender, receiver), (alive, ended)) = (channel::<StreamTask>(), channel::<()>());
            let feed = move || {
                let _alive = alive;
                let wanted = receiver.into_iter().take_while(|_| !progress.is_stopped());
                feeder(&mut wanted.inspect(|stream_task| count(stream_task.task)))
            };
            let feeder =
                thread::Builder::new().name("cholla-streams".into()).spawn_scoped(scope, feed)?;
            let options = RunOptions { progress: progress.part(0.0), ..options };
            let worked = self.run(&dag.dag, options, |task, worker| match dag.stream_task(task) {
                Some(stream_task) => sender.send(stream_task).map_err(|_| None),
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
                _ if progress.is_stopped() => Err(Stopped::Cancelled),
                (Err(_), _) => panic!("the feeder left tasks behind"),
                (Ok(()), Ok(())) => Ok(()),
            })
        })
    }
}
