//! The few operations that cholla needs of MPI. The tests have another transport, whose ranks are threads.

use cholla_support::memory::OutOfMemory;

/// The most bytes in one message. MPI counts them in 31 bits.
pub const LONGEST_MESSAGE: usize = 1 << 30;

/// Why MPI cannot be used, as a sentence with its remedy.
#[derive(Debug)]
pub struct Unavailable(pub String);

/// Consecutive bytes of a message.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// The first of them.
    pub start: *mut u8,
    /// Their number.
    pub len: usize,
}

impl Segment {
    /// Those of so many items.
    pub fn of<T>(start: *const T, items: usize) -> Self {
        Self { start: start.cast_mut().cast(), len: items * size_of::<T>() }
    }
}

/// Which end of a message a rank is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The sender. It may be finished before the receiver has started.
    Send,
    /// The sender, which is not finished until the receiver has started.
    SynchronousSend,
    /// The receiver. The message may be shorter than its segments.
    Receive,
}

/// The address of a message. Those with the same sender, receiver and tag are matched in the order of their starts.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    /// This rank's end.
    pub direction: Direction,
    /// The rank at the other end, which is never this one.
    pub peer: usize,
    /// Under 2¹⁵.
    pub tag: u16,
}

/// Carries bytes between ranks. A message cannot fail: if the network does, MPI ends the job.
pub trait Transport: Send {
    /// This process's number.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// The name of the machine.
    fn host(&self) -> String;

    /// The name and the version of the library.
    fn description(&self) -> String;

    /// Says whether it may be used now, on this thread.
    fn check(&self) -> Result<(), Unavailable>;

    /// Makes room for so many unfinished messages, of which none has more than so many segments.
    fn reserve(&mut self, messages: usize, segments: usize) -> Result<(), OutOfMemory>;

    /// Starts a message, which consists of its segments in turn.
    ///
    /// # Safety
    /// Until [`poll`](Self::poll) gives the token back, the segments must stay allocated. Nothing may write them, or
    /// read those that are received.
    unsafe fn start(&mut self, envelope: Envelope, segments: &[Segment], token: u32);

    /// Moves the messages on, and gives the token of each that is finished. It does not wait.
    fn poll(&mut self, finished: &mut dyn FnMut(u32));
}
