//! Ranks that are threads, with a transport that takes every liberty that MPI may take.
//!
//! It delays and reorders messages at random, finishes a plain send before its receiver has started, and writes over a receive
//! buffer as soon as it has it. It checks that no sender changes a message under way, and that no message is left over.

use cholla::mpi::Communicator;
use cholla_mpi::{Direction, Envelope, Segment, Transport, Unavailable};
use cholla_support::memory::OutOfMemory;
use fastrand::Rng;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Ranks that move no message for so long have hung.
const PATIENCE: Duration = Duration::from_secs(200);

thread_local! {
    /// Whether this thread is in the transport, whose allocations stand for MPI's own.
    pub static IS_IN_TRANSPORT: Cell<bool> = const { Cell::new(false) };
}

/// One end of a message that has been started.
struct End {
    segments: Vec<Segment>,
    /// `None` for a send that has finished already.
    token: Option<u32>,
    /// What a send held when it started.
    bytes: Vec<u8>,
}

// SAFETY: whoever has started a message leaves its memory to the transport.
unsafe impl Send for End {}

fn read(segments: &[Segment]) -> Vec<u8> {
    // SAFETY: as above.
    let parts = segments
        .iter()
        .map(|segment| unsafe { std::slice::from_raw_parts(segment.start, segment.len) });
    Vec::from_iter(parts).concat()
}

struct Network {
    /// The sends and the receives that are not matched yet, by sender, receiver and tag.
    waiting: BTreeMap<(usize, usize, u16), [VecDeque<End>; 2]>,
    /// One entry for each message whose ends have both started.
    matched: Vec<(usize, usize, [End; 2])>,
    /// For each rank, the tokens that it has not been given yet.
    finished: Vec<Vec<u32>>,
    last_move: Instant,
}

impl Network {
    fn deliver(&mut self, index: usize) {
        let (from, to, [send, receive]) = self.matched.swap_remove(index);
        assert!(
            send.token.is_none() || read(&send.segments) == send.bytes,
            "a message has changed under way"
        );
        let mut rest = &send.bytes[..];
        for segment in receive.segments {
            let own = rest.split_off(..segment.len.min(rest.len())).unwrap();
            // SAFETY: as for `End`.
            unsafe { segment.start.copy_from_nonoverlapping(own.as_ptr(), own.len()) };
        }
        assert!(rest.is_empty(), "a message is longer than its receiver expects");
        self.finished[from].extend(send.token);
        self.finished[to].extend(receive.token);
        self.last_move = Instant::now();
    }
}

struct Rank {
    rank: usize,
    size: usize,
    network: Arc<Mutex<Network>>,
    rng: Rng,
}

impl Transport for Rank {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn host(&self) -> String {
        "here".into()
    }

    fn description(&self) -> String {
        "threads".into()
    }

    fn check(&self) -> Result<(), Unavailable> {
        Ok(())
    }

    fn reserve(&mut self, _: usize, _: usize) -> Result<(), OutOfMemory> {
        Ok(())
    }

    unsafe fn start(
        &mut self,
        Envelope { direction, peer, tag }: Envelope,
        segments: &[Segment],
        token: u32,
    ) {
        assert!(peer != self.rank && peer < self.size);
        IS_IN_TRANSPORT.set(true);
        let is_receive = direction == Direction::Receive;
        let mut end = End { segments: segments.to_vec(), token: Some(token), bytes: Vec::new() };
        if is_receive {
            // SAFETY: the caller vouches for the segments. This byte is valid in any type, and makes a wrong number.
            segments
                .iter()
                .for_each(|segment| unsafe { segment.start.write_bytes(1, segment.len) });
        } else {
            end.bytes = read(segments);
        }
        let network = &mut *self.network.lock().unwrap();
        if direction == Direction::Send && self.rng.bool() {
            network.finished[self.rank].extend(end.token.take());
        }
        let key = if is_receive { (peer, self.rank, tag) } else { (self.rank, peer, tag) };
        let ends = network.waiting.entry(key).or_default();
        ends[usize::from(is_receive)].push_back(end);
        if ends.iter().all(|ends| !ends.is_empty()) {
            network.matched.push((
                key.0,
                key.1,
                ends.each_mut().map(|ends| ends.pop_front().unwrap()),
            ));
        }
        IS_IN_TRANSPORT.set(false);
    }

    fn poll(&mut self, finished: &mut dyn FnMut(u32)) {
        IS_IN_TRANSPORT.set(true);
        let mut network = self.network.lock().unwrap();
        while !network.matched.is_empty() && self.rng.u8(..4) > 0 {
            let index = self.rng.usize(..network.matched.len());
            network.deliver(index);
        }
        assert!(network.last_move.elapsed() < PATIENCE, "the ranks have hung");
        let own = &mut network.finished[self.rank];
        self.rng.shuffle(own);
        let given = own.split_off(if self.rng.bool() { 0 } else { self.rng.usize(..=own.len()) });
        drop(network);
        IS_IN_TRANSPORT.set(false);
        given.into_iter().for_each(finished);
    }
}

/// Calls `work` on each of so many ranks, and returns their results.
pub fn on_ranks<R: Send>(
    size: usize,
    seed: u64,
    work: impl Fn(&Communicator) -> R + Sync,
) -> Vec<R> {
    let (waiting, matched) = Default::default();
    let network = Arc::new(Mutex::new(Network {
        waiting,
        matched,
        finished: vec![Vec::new(); size],
        last_move: Instant::now(),
    }));
    let results = std::thread::scope(|scope| {
        let start = |rank: usize| {
            let (rng, work) = (Rng::with_seed(seed * 1000 + rank as u64), &work);
            let transport = Rank { rank, size, network: network.clone(), rng };
            scope.spawn(move || work(&Communicator::with_transport(Box::new(transport)).unwrap()))
        };
        Vec::from_iter((0..size).map(start))
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    let network = network.lock().unwrap();
    assert!(
        network.matched.is_empty() && network.waiting.values().flatten().all(VecDeque::is_empty),
        "a message is left over"
    );
    results
}

/// Some rows of a matrix.
pub fn rows_of<T: cholla::Scalar>(
    a: &cholla::SparseMatrix<T>,
    rows: &std::ops::Range<usize>,
) -> cholla::SparseMatrix<T> {
    let own = a
        .triplets()
        .filter(|(row, ..)| rows.contains(row))
        .map(|(row, column, value)| (row - rows.start, column, value));
    cholla::SparseMatrix::from_triplets(rows.len(), a.columns(), own)
        .unwrap()
        .with_symmetry(a.symmetry())
}
