//! The messages that are under way, and how a rank waits for them.
//!
//! # Stopping a run
//!
//! No message is ever cancelled. A run that fails skips its computing, but still starts and finishes every message, so
//! nothing is left to be matched by a later call. To make the other ranks skip too, each rank sends exactly one *notice* to
//! those at the distances 1, 2, 4 and so on: as soon as it has a reason to stop, or else at the end.

use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{process, thread};

use crate::group::distances;
use crate::{Direction, Envelope, Segment, Transport};

/// The tags of a run are below this.
pub const TAGS: usize = 1 << 14;

pub(crate) const AGREEMENT_TAG: u16 = TAGS as u16;
pub(crate) const DATA_TAG: u16 = AGREEMENT_TAG + 1;
const NOTICE_TAG: u16 = AGREEMENT_TAG + 2;

/// The binary logarithm of the most ranks.
pub(crate) const MOST_ROUNDS: usize = 32;

/// The token of the notice that is received in round 0. Those of a run's own messages are lower.
const FIRST_NOTICE: u32 = u32::MAX - MOST_ROUNDS as u32;

/// A waiting rank polls and yields for this long, and then sleeps between its polls. A sleep takes about 0.1 ms, so it
/// lengthens a wait by a twentieth at most, and ranks that share a core leave it to those with work.
const SLEEP_AFTER: Duration = Duration::from_millis(2);
const SLEEP: Duration = Duration::from_micros(50);

/// On one machine MPICH moves a few kilobytes of a message in each poll of either end. One poll for each task would leave the
/// other rank waiting, and MPI does not tell whether a poll has moved anything. So polling goes on until so many in a row have
/// been quick, or at most so many have been made.
const QUICK_POLLS: usize = 8;
const MOST_POLLS: usize = 1024;

/// A poll is not quick if it takes twice the quickest, and this much more, and this much for each unfinished message. On Zen 3
/// an empty one takes 0.1 to 0.5 µs, and one that copies 0.5 to 4 µs. One that takes as long as a sleep is the last, since MPI has
/// then moved a whole message, or has given the core to another rank.
const COPY: Duration = Duration::from_nanos(500);
const REQUEST: Duration = Duration::from_nanos(10);

/// The transport, for one operation.
pub(crate) struct Port<'a> {
    transport: MutexGuard<'a, Box<dyn Transport>>,
    sent: &'a AtomicU64,
    unfinished: usize,
    idle_since: Option<Instant>,
    quickest: Duration,
}

impl<'a> Port<'a> {
    pub fn new(transport: MutexGuard<'a, Box<dyn Transport>>, sent: &'a AtomicU64) -> Self {
        Self { transport, sent, unfinished: 0, idle_since: None, quickest: Duration::from_secs(1) }
    }

    /// # Safety
    /// As for [`Transport::start`].
    unsafe fn start(&mut self, envelope: Envelope, segments: &[Segment], token: u32) {
        if envelope.direction != Direction::Receive {
            self.sent.fetch_add(segments.iter().map(|segment| segment.len as u64).sum(), Relaxed);
        }
        self.unfinished += 1;
        // SAFETY: the caller vouches for it.
        unsafe { self.transport.start(envelope, segments, token) };
    }

    /// Starts a message of one segment, whose token is of no interest.
    ///
    /// # Safety
    /// As for [`Transport::start`].
    pub unsafe fn start_one(
        &mut self,
        direction: Direction,
        (peer, tag): (usize, u16),
        segment: Segment,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { self.start(Envelope { direction, peer, tag }, &[segment], u32::MAX) };
    }

    /// Polls while data move. A caller that `is_idle` gives way to other threads if none have.
    fn poll(&mut self, is_idle: bool, finished: &mut dyn FnMut(u32)) {
        let (before, mut start, mut quick, mut has_copied) =
            (self.unfinished, Instant::now(), 0, false);
        for _ in 0..MOST_POLLS {
            self.transport.poll(&mut |token| {
                self.unfinished -= 1;
                finished(token);
            });
            if self.unfinished == 0 || (is_idle && self.unfinished < before) {
                break;
            }
            let now = Instant::now();
            let taken = now - std::mem::replace(&mut start, now);
            self.quickest = self.quickest.min(taken);
            if taken > SLEEP {
                break;
            } else if taken > 2 * self.quickest + COPY + REQUEST * self.unfinished as u32 {
                (quick, has_copied) = (0, true);
            } else if quick == QUICK_POLLS {
                break;
            }
            quick += 1;
        }
        if !is_idle || has_copied || self.unfinished < before {
            self.idle_since = None;
        } else if self.idle_since.get_or_insert_with(Instant::now).elapsed() < SLEEP_AFTER {
            thread::yield_now();
        } else {
            thread::sleep(SLEEP);
        }
    }

    pub fn wait_for_all(&mut self) {
        while self.unfinished > 0 {
            self.poll(true, &mut |_| ());
        }
    }
}

impl Drop for Port<'_> {
    fn drop(&mut self) {
        // Only a panic gets here. The messages would go on using memory that is about to be freed.
        if self.unfinished > 0 {
            process::abort();
        }
    }
}

/// The messages of one run.
pub struct Traffic<'a> {
    port: Port<'a>,
    /// The notice that is received in each round, and then this rank's own.
    notices: Vec<u64>,
    has_announced: bool,
    heard: u64,
}

impl<'a> Traffic<'a> {
    pub(crate) fn new(mut port: Port<'a>, mut notices: Vec<u64>) -> Self {
        let (rank, size) = (port.transport.rank(), port.transport.size());
        for (round, distance) in distances(size).enumerate() {
            let envelope = Envelope {
                direction: Direction::Receive,
                peer: (rank + size - distance) % size,
                tag: NOTICE_TAG,
            };
            let notice = Segment::of(notices.as_mut_ptr().wrapping_add(round), 1);
            // SAFETY: the notice is not read until it has come, and `finish` waits for it.
            unsafe { port.start(envelope, &[notice], FIRST_NOTICE + round as u32) };
        }
        Self { port, notices, has_announced: false, heard: u64::MAX }
    }

    /// Starts a message.
    ///
    /// # Safety
    /// As for [`Transport::start`].
    pub unsafe fn start(&mut self, envelope: Envelope, segments: &[Segment], token: u32) {
        assert!(token < FIRST_NOTICE && usize::from(envelope.tag) < TAGS);
        // SAFETY: the caller vouches for it.
        unsafe { self.port.start(envelope, segments, token) };
    }

    /// Gives the token of each message that is finished. If there is none and the caller `is_idle`, it waits a little.
    pub fn poll(&mut self, is_idle: bool, finished: &mut dyn FnMut(u32)) {
        let Self { port, notices, heard, .. } = self;
        port.poll(is_idle, &mut |token| match token
            .checked_sub(FIRST_NOTICE)
            .map(|round| round as usize)
        {
            None => finished(token),
            Some(MOST_ROUNDS) => {}
            // SAFETY: this one has come. A slice would also cover those that have not.
            Some(round) => *heard = unsafe { notices.as_ptr().add(round).read() }.min(*heard),
        });
    }

    /// The least bound that other ranks have announced, or `u64::MAX`.
    pub fn heard(&self) -> u64 {
        self.heard
    }

    /// Tells some other ranks where the run may stop, for them to pass on. Only the first call does anything.
    pub fn announce(&mut self, bound: u64) {
        let (rank, size) = (self.port.transport.rank(), self.port.transport.size());
        if !std::mem::replace(&mut self.has_announced, true) {
            // SAFETY: it is the last of the notices. It is written only here, and `finish` waits for its messages.
            unsafe {
                let own = self.notices.as_mut_ptr().add(MOST_ROUNDS);
                own.write(bound);
                for distance in distances(size) {
                    self.port.start_one(
                        Direction::Send,
                        ((rank + distance) % size, NOTICE_TAG),
                        Segment::of(own, 1),
                    );
                }
            }
        }
    }

    /// Ends a run whose own messages are finished.
    pub fn finish(mut self) {
        self.announce(u64::MAX);
        self.port.wait_for_all();
    }
}
