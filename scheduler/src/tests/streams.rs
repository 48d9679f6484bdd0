//! Streams enforce every edge, and never hold up a worker.

use std::cell::Cell;
use std::sync::{Barrier, Mutex};

use super::wait_until;
use crate::{DagBuilder, Executor, ProgressCounter, RunOptions, Stopped, StreamDag};

/// 20 tasks for the workers and then 40 on three streams, with edges all over.
fn tangle() -> (StreamDag, Vec<(usize, usize)>) {
    let mut builder = DagBuilder::new();
    let streams = (0..60).map(|task| (task >= 20).then_some(task % 3)).collect();
    let pairs = (0..60).flat_map(|after| (0..after).map(move |before| (before, after)));
    let edges: Vec<_> =
        pairs.filter(|(before, after)| (before * 7 + after * 5) % 11 == 0).collect();
    (0..60).for_each(|_| _ = builder.add_task(1.0));
    edges.iter().for_each(|&(before, after)| builder.add_edge(before, after));
    (StreamDag::new(builder, streams).unwrap(), edges)
}

#[test]
fn each_edge_is_kept_by_a_worker_a_stream_or_an_event() {
    let (dag, edges) = tangle();
    for threads in [1, 4] {
        let (seen, mut handed) = (Mutex::new(Vec::new()), Vec::new());
        let note = |task| seen.lock().unwrap().push(task);
        let result = Executor::new(threads).unwrap().run_with_streams::<()>(
            &dag,
            RunOptions::default(),
            |task, _| {
                note(task);
                Ok(())
            },
            |tasks| {
                handed.extend(tasks.inspect(|stream_task| note(stream_task.task)));
                Ok(())
            },
        );
        assert_eq!(result.unwrap(), Ok(()));
        let seen = seen.into_inner().unwrap();
        assert_eq!((seen.len(), handed.len()), (60, 40));
        let position = |task| seen.iter().position(|&other| other == task).unwrap();
        let stream_task = |task| handed.iter().find(|stream_task| stream_task.task == task);
        for &(before, after) in &edges {
            assert!(position(before) < position(after));
            if let (Some(before), Some(after)) = (stream_task(before), stream_task(after)) {
                let waits = before.signal.is_some_and(|event| after.waits.contains(&event));
                assert_eq!(waits, before.stream != after.stream);
            }
        }
        let mut signals: Vec<_> =
            handed.iter().filter_map(|stream_task| stream_task.signal).collect();
        signals.sort_unstable();
        assert!(signals.into_iter().eq(0..dag.events() as u32));
    }
}

#[test]
fn one_worker_goes_on_while_the_feeder_is_stuck() {
    let mut builder = DagBuilder::new();
    (0..101).for_each(|_| _ = builder.add_task(1.0));
    let dag = StreamDag::new(builder, (0..101).map(|task| (task < 100).then_some(0)).collect());
    let last_task = Barrier::new(2);
    let result = Executor::new(1).unwrap().run_with_streams(
        &dag.unwrap(),
        RunOptions::default(),
        |_, _| {
            last_task.wait();
            Ok(())
        },
        |tasks| {
            last_task.wait();
            if tasks.count() == 100 { Ok(()) } else { Err(()) }
        },
    );
    assert_eq!(result.unwrap(), Ok(()));
}

#[test]
fn either_side_can_stop_the_run() {
    let (dag, executor) = (tangle().0, Executor::new(2).unwrap());
    let run =
        |options: RunOptions, worked: Result<(), &'static str>, fed: Result<(), &'static str>| {
            executor.run_with_streams(
                &dag,
                options,
                |_, _| worked,
                |tasks| fed.map(|()| _ = tasks.count()),
            )
        };
    let (plain, is_first) = (RunOptions::default(), Cell::new(true));
    assert_eq!(run(plain, Err("worker"), Ok(())).unwrap(), Err(Stopped::Failed("worker")));
    assert_eq!(run(plain, Ok(()), Err("stream")).unwrap(), Err(Stopped::Failed("stream")));
    let watched = ProgressCounter::watch(&|_| is_first.take(), &mut |progress| {
        wait_until(|| progress.check().is_err());
        let cancelled = RunOptions { progress, ..plain };
        assert_eq!(run(cancelled, Ok(()), Ok(())).unwrap(), Err(Stopped::Cancelled));
    });
    assert!(watched.is_err() && !is_first.get());
    assert_eq!(run(plain, Ok(()), Ok(())).unwrap(), Ok(()));
}
