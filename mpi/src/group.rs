//! Collective operations that cannot hang when a rank fails.
//!
//! # Why no rank waits forever
//!
//! Every operation first allocates what it needs, and then starts with an *agreement*: a reduction of fixed size that tells
//! each rank whether any has failed. Nothing after that can fail. A rank that meets an error anywhere else simply returns,
//! and at the end of its call takes part in one more agreement, by [`Group::conclude`]. That one matches whichever agreement
//! the other ranks come to next. They get [`Failure::Elsewhere`], and return too without sending anything more.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytemuck::Pod;
use cholla_support::memory::{self, OutOfMemory};
use cholla_support::{Jagged, lock};

use crate::traffic::{AGREEMENT_TAG, DATA_TAG, MOST_ROUNDS, Port};
use crate::{Direction, LONGEST_MESSAGE, Segment, Traffic, Transport, Unavailable};

/// The most numbers that go with an agreement.
const MOST_WORDS: usize = 32;

/// A long vector passes along a tree in pieces of so many bytes, which stay in the cache and keep all levels busy.
const PIECE: usize = 1 << 18;

/// The least bytes that a rank combines at a time in a long reduction. Sending them takes about ten latencies.
const LEAST_SLICE: usize = 1 << 15;

/// Why a collective operation did nothing.
#[derive(Debug)]
pub enum Failure {
    /// This rank could not allocate for it.
    OutOfMemory(OutOfMemory),
    /// Another rank has failed.
    Elsewhere,
}

impl From<OutOfMemory> for Failure {
    fn from(error: OutOfMemory) -> Self {
        Self::OutOfMemory(error)
    }
}

type Result<T, E = Failure> = std::result::Result<T, E>;

/// The ranks of a transport. All must call the same operations in the same order.
pub struct Group {
    rank: usize,
    size: usize,
    transport: Mutex<Box<dyn Transport>>,
    /// Receives the other ranks' values in a reduction.
    buffer: Mutex<Vec<u64>>,
    /// Whether an agreement of the present call has told of a failure.
    has_heard: AtomicBool,
    sent: AtomicU64,
}

impl Group {
    /// It allocates as any small object does, since the ranks could not yet agree on a failure.
    pub fn new(mut transport: Box<dyn Transport>) -> Self {
        let (rank, size) = (transport.rank(), transport.size());
        transport.reserve(2 * MOST_ROUNDS, 1).ok();
        let (transport, buffer) = (Mutex::new(transport), Mutex::default());
        Self { rank, size, transport, buffer, has_heard: false.into(), sent: 0.into() }
    }

    /// This process's number.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes that this rank has sent.
    pub fn sent_bytes(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// The name of this rank's machine.
    pub fn host(&self) -> String {
        lock(&self.transport).host()
    }

    /// The name and the version of the library.
    pub fn description(&self) -> String {
        lock(&self.transport).description()
    }

    /// Says whether it may be used now, on this thread.
    pub fn check(&self) -> Result<(), Unavailable> {
        lock(&self.transport).check()
    }

    fn port(&self) -> Port<'_> {
        Port::new(lock(&self.transport), &self.sent)
    }

    /// The greatest of each word over all ranks, by dissemination: Hensgen, Finkel and Manber, Int. J. Parallel Program. 17 (1988).
    /// The last word says whether any rank has failed.
    fn disseminate(&self, words: &mut [u64; MOST_WORDS + 1]) {
        let mut port = self.port();
        for distance in distances(self.size) {
            let mut theirs = [0; MOST_WORDS + 1];
            let (to, from) = (
                (self.rank + distance) % self.size,
                (self.rank + self.size - distance) % self.size,
            );
            // SAFETY: both arrays are left alone until the wait is over.
            unsafe {
                port.start_one(
                    Direction::Receive,
                    (from, AGREEMENT_TAG),
                    Segment::of(theirs.as_mut_ptr(), theirs.len()),
                );
                port.start_one(
                    Direction::Send,
                    (to, AGREEMENT_TAG),
                    Segment::of(words.as_ptr(), words.len()),
                );
            }
            port.wait_for_all();
            words.iter_mut().zip(theirs).for_each(|(own, other)| *own = other.max(*own));
        }
    }

    /// An agreement, which also gives the greatest of each of these numbers.
    pub fn maxima<const LEN: usize>(&self, own: [u64; LEN]) -> Result<[u64; LEN]> {
        let mut words = [0; MOST_WORDS + 1];
        words[..MOST_WORDS][..LEN].copy_from_slice(&own);
        if !self.has_heard.load(Relaxed) {
            self.disseminate(&mut words);
            self.has_heard.store(words[MOST_WORDS] != 0, Relaxed);
        }
        if self.has_heard.load(Relaxed) {
            Err(Failure::Elsewhere)
        } else {
            Ok(std::array::from_fn(|index| words[index]))
        }
    }

    /// Whether something holds on every rank.
    pub fn all(&self, holds: bool) -> Result<bool> {
        Ok(self.maxima([u64::from(!holds)])? == [0])
    }

    /// Ends a call. If any rank has failed it gives `Some` on all, with whether this rank's failure is its own. The
    /// operations then work again, so that the ranks can choose one error.
    pub fn conclude(&self, has_failed: bool) -> Option<bool> {
        if self.has_heard.swap(false, Relaxed) {
            return Some(false);
        }
        let mut words = [0; MOST_WORDS + 1];
        words[MOST_WORDS] = has_failed.into();
        self.disseminate(&mut words);
        (words[MOST_WORDS] != 0).then_some(has_failed)
    }

    /// Gives every rank the values of the `root`, along a binomial tree.
    pub fn broadcast<T: Pod>(&self, root: usize, values: &mut [T]) -> Result<()> {
        self.maxima([])?;
        self.pass_down(root, bytemuck::cast_slice_mut(values));
        Ok(())
    }

    /// The same for a list whose length only rank 0 knows.
    pub fn broadcast_list<T: Pod>(&self, values: &mut Vec<T>) -> Result<()> {
        let [len] = self.maxima([if self.rank == 0 { values.len() as u64 } else { 0 }])?;
        if self.rank != 0 {
            *values = memory::zeroed(len as usize)?;
        }
        self.broadcast(0, values)
    }

    fn pass_down(&self, root: usize, bytes: &mut [u8]) {
        let (mut port, own) = (self.port(), (self.rank + self.size - root) % self.size);
        let peer = |relative: usize| ((relative + root) % self.size, DATA_TAG);
        for piece in bytes.chunks_mut(PIECE) {
            let piece = Segment::of(piece.as_mut_ptr(), piece.len());
            // SAFETY: nothing else uses the piece, and each wait ends its messages.
            unsafe {
                if own > 0 {
                    port.start_one(Direction::Receive, peer(own & (own - 1)), piece);
                    port.wait_for_all();
                }
                self.children(own)
                    .rev()
                    .for_each(|child| port.start_one(Direction::Send, peer(child), piece));
                port.wait_for_all();
            }
        }
    }

    /// The children of a node in the binomial tree, from the smallest subtree to the largest.
    fn children(&self, node: usize) -> impl DoubleEndedIterator<Item = usize> {
        let is_child = move |&distance: &usize| {
            node.is_multiple_of(2 * distance) && node + distance < self.size
        };
        distances(self.size).filter(is_child).map(move |distance| node + distance)
    }

    /// Combines the ranks' vectors entry by entry, and gives all the result. It has the same bits on any number of ranks
    /// only if the operation is exact.
    ///
    /// A short vector goes up a binomial tree and down again. Of a long one each rank combines a slice and sends that to all, so that
    /// no rank moves it more than twice: Thakur, Rabenseifner and Gropp, Int. J. High Perform. Comput. Appl. 19 (2005).
    pub fn reduce<T: Pod>(&self, values: &mut [T], combine: impl Fn(T, T) -> T) -> Result<()> {
        let (mut buffer, bytes) = (lock(&self.buffer), PIECE.max(self.size * LEAST_SLICE));
        if buffer.is_empty() {
            *buffer = memory::zeroed(bytes / size_of::<u64>())?;
        }
        lock(&self.transport).reserve(2 * self.size, 1)?;
        self.maxima([])?;
        let slice = bytes / self.size / size_of::<T>();
        let buffer = &mut bytemuck::cast_slice_mut::<u64, u8>(&mut buffer)
            [..self.size * slice * size_of::<T>()];
        let (buffer, add): (&mut [T], _) =
            (bytemuck::cast_slice_mut(buffer), |own: &mut [T], theirs: &[T]| {
                own.iter_mut().zip(theirs).for_each(|(own, &other)| *own = combine(*own, other))
            });
        if values.len() > buffer.len() {
            values
                .chunks_mut(buffer.len())
                .for_each(|values| self.reduce_slices(values, buffer, add));
            return Ok(());
        }
        let mut port = self.port();
        for child in self.children(self.rank) {
            // SAFETY: the wait ends the message.
            unsafe {
                port.start_one(
                    Direction::Receive,
                    (child, DATA_TAG),
                    Segment::of(buffer.as_mut_ptr(), values.len()),
                )
            };
            port.wait_for_all();
            add(values, buffer);
        }
        if self.rank > 0 {
            let parent = self.rank & (self.rank - 1);
            // SAFETY: likewise.
            unsafe {
                port.start_one(
                    Direction::Send,
                    (parent, DATA_TAG),
                    Segment::of(values.as_ptr(), values.len()),
                )
            };
            port.wait_for_all();
        }
        drop(port);
        self.pass_down(0, bytemuck::cast_slice_mut(values));
        Ok(())
    }

    /// Reduces as many values as the buffer has, or fewer.
    fn reduce_slices<T: Pod>(
        &self,
        values: &mut [T],
        buffer: &mut [T],
        add: impl Fn(&mut [T], &[T]),
    ) {
        let (mut port, len, step) = (self.port(), values.len(), buffer.len() / self.size);
        let range = |rank: usize| len.min(rank * step)..len.min((rank + 1) * step);
        let own = range(self.rank);
        for is_combined in [false, true] {
            let (all, theirs) = (values.as_mut_ptr(), buffer.as_mut_ptr());
            let slice =
                |rank: usize| Segment::of(all.wrapping_add(range(rank).start), range(rank).len());
            for peer in self.peers() {
                let (sent, received) = match is_combined {
                    false => {
                        (slice(peer), Segment::of(theirs.wrapping_add(peer * step), own.len()))
                    }
                    true => (slice(self.rank), slice(peer)),
                };
                // SAFETY: no slice that is received is sent in the same round, and the wait ends the messages.
                unsafe {
                    port.start_one(Direction::Receive, (peer, DATA_TAG), received);
                    port.start_one(Direction::Send, (peer, DATA_TAG), sent);
                }
            }
            port.wait_for_all();
            self.peers()
                .filter(|_| !is_combined)
                .for_each(|peer| add(&mut values[own.clone()], &buffer[peer * step..]));
        }
    }

    /// The other ranks. Each starts with its successor, so that they do not all send to one at once.
    fn peers(&self) -> impl Iterator<Item = usize> {
        (1..self.size).map(|distance| (self.rank + distance) % self.size)
    }

    /// Completes a vector in which each entry is set on at most one rank, and is zero bits on the others.
    pub fn complete<T: Pod>(&self, values: &mut [T]) -> Result<()> {
        self.reduce(bytemuck::cast_slice_mut::<T, u8>(values), |one, other| one | other)
    }

    /// The value of each rank.
    pub fn gather<T: Pod>(&self, own: T) -> Result<Vec<T>> {
        let mut all = memory::zeroed(self.size)?;
        all[self.rank] = own;
        self.complete(&mut all).map(|()| all)
    }

    /// Sends each rank its part of `outgoing`, and fills the part of `incoming` that is that rank's. The lists say where
    /// the parts start and end, in units of `width` values.
    pub fn exchange<T: Pod>(
        &self,
        (outgoing, sent): (&[T], &[usize]),
        (mut incoming, received): (&mut [T], &[usize]),
        width: usize,
    ) -> Result<()> {
        let longest = LONGEST_MESSAGE / size_of::<T>();
        lock(&self.transport)
            .reserve(2 * self.size + (outgoing.len() + incoming.len()) / longest, 1)?;
        self.maxima([])?;
        let (mut port, part) =
            (self.port(), |peer: usize| &outgoing[sent[peer] * width..sent[peer + 1] * width]);
        let mut own: &mut [T] = &mut [];
        // SAFETY: the parts are distinct, and are left alone until the wait is over.
        unsafe {
            for peer in 0..self.size {
                let theirs;
                (theirs, incoming) =
                    incoming.split_at_mut((received[peer + 1] - received[peer]) * width);
                if peer == self.rank {
                    own = theirs;
                    continue;
                }
                for piece in theirs.chunks_mut(longest) {
                    port.start_one(
                        Direction::Receive,
                        (peer, DATA_TAG),
                        Segment::of(piece.as_mut_ptr(), piece.len()),
                    );
                }
            }
            for peer in self.peers() {
                for piece in part(peer).chunks(longest) {
                    port.start_one(
                        Direction::Send,
                        (peer, DATA_TAG),
                        Segment::of(piece.as_ptr(), piece.len()),
                    );
                }
            }
        }
        own.copy_from_slice(part(self.rank));
        port.wait_for_all();
        Ok(())
    }

    /// Sends each rank its list, and returns the list from each.
    pub fn exchange_lists<T: Pod>(&self, lists: &Jagged<T>) -> Result<Jagged<T>> {
        let lengths = memory::collect((0..self.size).map(|peer| lists.range(peer).len()))?;
        let (each, mut starts) =
            (memory::collect(0..self.size + 1)?, memory::zeroed(self.size + 1)?);
        self.exchange((&lengths, &each), (&mut starts[1..], &each), 1)?;
        (0..self.size).for_each(|peer| starts[peer + 1] += starts[peer]);
        let mut items = memory::zeroed(starts[self.size])?;
        self.exchange((lists.items(), lists.starts()), (&mut items, &starts), 1)?;
        Ok(Jagged::from_parts(starts, items))
    }

    /// Starts a run with so many messages, of which none has more than so many segments.
    pub fn traffic(&self, messages: usize, segments: usize) -> Result<Traffic<'_>> {
        lock(&self.transport).reserve(messages + 2 * MOST_ROUNDS, segments.max(1))?;
        let notices = memory::filled(MOST_ROUNDS + 1, u64::MAX)?;
        self.maxima([])?;
        Ok(Traffic::new(self.port(), notices))
    }
}

/// The powers of two below the number of ranks.
pub(crate) fn distances(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|round| 1 << round)
}
