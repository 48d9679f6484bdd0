//! What a task sees of the thread that runs it.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Mutex;

use cholla_support::memory::{self, OutOfMemory};

use crate::pool::WorkerHandle;
use crate::progress::tick;
use crate::sync::lock;
use crate::team::{self, Team};

/// One thread's part in one run. It is lent to each task and piece, and is neither `Send` nor
/// `Sync`: a piece uses the worker that it is given, never its owner's.
pub struct Worker {
    /// `None` in a serial run. Invariant: the context outlives the worker.
    context: Option<NonNull<Context<'static>>>,
}

struct Context<'a> {
    handle: WorkerHandle<'a>,
    /// The team whose piece is running.
    team: Option<&'a Team<'a>>,
}

impl Worker {
    /// The only worker of a serial run.
    pub(crate) const ALONE: Self = Self { context: None };

    /// Lends `call` a worker of a parallel run.
    pub(crate) fn lend<R>(
        handle: WorkerHandle,
        team: Option<&Team>,
        call: impl FnOnce(&Self) -> R,
    ) -> R {
        let context = Context { handle, team };
        call(&Self { context: Some(NonNull::from(&context).cast()) })
    }

    fn context(&self) -> Option<&Context<'_>> {
        // SAFETY: by the invariant, which `lend` keeps by handing out only a reference.
        self.context.map(|context| unsafe { context.as_ref() })
    }

    /// A number below [`threads`](Self::threads) that no other thread of this run has. The caller's
    /// is 0. A run started from inside a task numbers its workers afresh.
    pub fn index(&self) -> usize {
        self.context().map_or(0, |context| context.handle.index)
    }

    /// The most threads that may work on this run: 1 if it is serial, else the executor's.
    pub fn threads(&self) -> usize {
        self.context().map_or(1, |context| context.handle.pool.threads)
    }

    /// Calls `piece` once for each number below `pieces`, and returns when all calls have. Pieces
    /// start in rising order, on this worker and on any idle ones, so they must not wait for each
    /// other. They may form teams of their own.
    ///
    /// Until it returns, this thread runs only pieces of this team and of teams nested in it. So
    /// scratch that it holds by [`index`](Self::index) is safe unless those pieces want it too.
    ///
    /// # Panics
    /// Resumes a piece's panic, after the pieces that had started have ended.
    pub fn team(&self, pieces: usize, piece: impl Fn(usize, &Worker) + Sync) {
        self.run_team(pieces, &piece);
    }

    fn run_team(&self, pieces: usize, piece: &dyn team::Piece) {
        match self.context() {
            Some(context) if pieces > 1 => {
                team::lead(context.handle, context.team, pieces, piece);
            }
            _ => (0..pieces).for_each(|number| {
                tick();
                piece.run(number, self);
            }),
        }
    }

    /// A [team](Self::team) of two: calls `a` here, and `b` on an idle worker or else afterwards.
    pub fn join<A: Send, B: Send>(
        &self,
        a: impl FnOnce(&Worker) -> A + Send,
        b: impl FnOnce(&Worker) -> B + Send,
    ) -> (A, B) {
        let (a, b) = (Slot::new(a), Slot::new(b));
        self.team(2, |piece, worker| match piece {
            0 => a.convert(|a| a(worker)),
            _ => b.convert(|b| b(worker)),
        });
        (a.into_output(), b.into_output())
    }

    /// A [team](Self::team) with one piece for each item, such as the chunks of a mutable slice.
    /// The results are in the order of the items.
    pub fn map<I: Send, R: Send>(
        &self,
        items: Vec<I>,
        f: impl Fn(I, &Worker) -> R + Sync,
    ) -> Vec<R> {
        if items.len() == 1 {
            tick();
            return items.into_iter().map(|item| f(item, self)).collect();
        }
        let slots: Vec<_> = items.into_iter().map(Slot::new).collect();
        self.team(slots.len(), |piece, worker| slots[piece].convert(|item| f(item, worker)));
        slots.into_iter().map(Slot::into_output).collect()
    }

    /// Like [`map`](Self::map), for items so many that their list may be refused.
    pub fn try_map<I: Send, R: Send>(
        &self,
        items: Vec<I>,
        f: impl Fn(I, &Worker) -> R + Sync,
    ) -> Result<Vec<R>, OutOfMemory> {
        let slots = memory::collect(items.into_iter().map(Slot::new))?;
        self.team(slots.len(), |piece, worker| slots[piece].convert(|item| f(item, worker)));
        memory::collect(slots.into_iter().map(Slot::into_output))
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Worker({} of {})", self.index(), self.threads())
    }
}

/// Carries an input to whichever thread runs a piece, and the output back.
struct Slot<I, O>(Mutex<(Option<I>, Option<O>)>);

impl<I, O> Slot<I, O> {
    fn new(input: I) -> Self {
        Self(Mutex::new((Some(input), None)))
    }

    fn convert(&self, f: impl FnOnce(I) -> O) {
        let (input, output) = &mut *lock(&self.0);
        *output = input.take().map(f);
    }

    fn into_output(self) -> O {
        lock(&self.0).1.take().expect("a team runs each piece once")
    }
}
