//! Teams: parallel loops whose pieces idle workers may take.
//!
//! A team lives on its owner's stack. The owner adds it to its team list, takes pieces until none is
//! left, removes it from the list, and waits until its *helpers*, the other workers that joined it,
//! have left. A helper joins while it holds the list's lock, so either the owner sees the helper or the
//! helper does not see the team. A helper leaves with a release that the owner acquires, so the owner
//! sees what every piece wrote.
//!
//! A team list runs from the outermost team inwards, and a helper joins the first team that has a piece
//! left. In a recursion, that is the largest.
//!
//! # Waiting
//!
//! An owner that waits helps only teams nested in the one that it waits for ("leapfrogging": Wagner and
//! Calder, PPoPP 1993). It thus runs nothing that it might not have run had nobody joined. Its stack is
//! no deeper than the recursion, it is never re-entered by an unrelated task that wants the same
//! scratch, and no cycle of waits can form. The last helper to leave unparks the owner, and a new team
//! unparks the owners of all teams around it.

use std::any::Any;
use std::iter::successors;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_utils::CachePadded;

use crate::Worker;
use crate::parker::{Parker, State, publish};
use crate::pool::WorkerHandle;
use crate::progress::tick;
use crate::sync::lock;

/// Runs one piece. A `dyn Fn` would serve, but its table holds a second copy of each closure's code,
/// for calls by value, and compiling those copies takes long.
pub trait Piece: Sync {
    fn run(&self, number: usize, worker: &Worker);
}

impl<F: Fn(usize, &Worker) + Sync> Piece for F {
    fn run(&self, number: usize, worker: &Worker) {
        self(number, worker)
    }
}

/// One loop in progress.
pub struct Team<'a> {
    piece: &'a dyn Piece,
    pieces: usize,
    /// The team in whose piece this one was formed.
    parent: Option<&'a Team<'a>>,
    owner: usize,
    /// The lowest piece that nobody has taken.
    next: AtomicUsize,
    helpers: AtomicUsize,
    /// All are kept until the end, because dropping one might panic again.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
}

/// A team in a team list. Invariant: the team is alive for as long as it is there.
struct TeamRef(NonNull<Team<'static>>);

// SAFETY: it stands for a `&Team`, and all of a team's fields are `Sync`.
unsafe impl Send for TeamRef {}

/// One worker's teams.
struct TeamList {
    listed: Mutex<Vec<TeamRef>>,
    /// Whether `listed` holds anything, so that a search need not lock empty lists.
    in_use: AtomicBool,
    /// Where the worker waits for helpers.
    parker: CachePadded<Parker>,
}

/// The team lists of an arena's workers.
pub struct Teams(Box<[TeamList]>);

/// Runs at least two pieces with the worker `handle` as their owner, who takes piece 0. Resumes a
/// piece's panic once all helpers have gone.
pub fn lead(handle: WorkerHandle, parent: Option<&Team>, pieces: usize, piece: &dyn Piece) {
    let team = Team {
        piece,
        pieces,
        parent,
        owner: handle.index,
        next: AtomicUsize::new(1),
        helpers: AtomicUsize::new(0),
        panics: Mutex::default(),
    };
    let teams = &handle.arena.teams;
    let list = &teams.0[handle.index];
    // Nothing unwinds from here to the end of the wait, since `take_pieces` catches panics.
    list.edit(|listed| listed.push(TeamRef(NonNull::from(&team).cast())));
    handle.offer(pieces - 1);
    for outer in team.ancestors() {
        teams.0[outer.owner].parker.unpark();
    }
    team.take_pieces(handle, 0);
    list.edit(|listed| _ = listed.pop());

    let alone = || team.helpers.load(Acquire) == 0;
    while !alone() {
        if !help(handle, Some(&team)) {
            handle.wait(&list.parker, || alone() || teams.any_open(Some(&team)));
        }
    }
    let panic = lock(&team.panics).drain(..).next();
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
}

/// Works in one team, which must be nested in `within` if that is given. Says whether it found one.
pub fn help(handle: WorkerHandle, within: Option<&Team>) -> bool {
    let teams = &handle.arena.teams;
    let join = |team: &Team| {
        team.helpers.fetch_add(1, Relaxed);
        NonNull::from(team).cast::<Team>()
    };
    let Some(team) = teams.find_open(handle.index, within, join) else { return false };
    // SAFETY: this thread became a helper while the team was listed, and the owner keeps the team until
    // its helpers have gone. Leaving is the last use.
    let team = unsafe { team.as_ref() };
    let owner = &teams.0[team.owner];
    team.take_pieces(handle, team.next.fetch_add(1, Relaxed));
    if team.helpers.fetch_sub(1, Release) == 1 {
        publish();
        owner.parker.unpark();
    }
    true
}

impl Team<'_> {
    /// Runs piece `first`, if there is such a one, and then any that are left.
    fn take_pieces(&self, handle: WorkerHandle, first: usize) {
        let take = |worker: &Worker| {
            let mut number = first;
            while number < self.pieces {
                tick();
                self.piece.run(number, worker);
                number = self.next.fetch_add(1, Relaxed);
            }
        };
        let call = || Worker::lend(handle, Some(self), take);
        if let Err(payload) = catch_unwind(AssertUnwindSafe(call)) {
            self.next.fetch_max(self.pieces, Relaxed);
            lock(&self.panics).push(payload);
        }
    }

    fn ancestors(&self) -> impl Iterator<Item = &Team<'_>> {
        successors(self.parent, |team| team.parent)
    }

    fn is_open(&self, within: Option<&Team>) -> bool {
        self.next.load(Relaxed) < self.pieces
            && within.is_none_or(|outer| self.ancestors().any(|team| ptr::addr_eq(team, outer)))
    }
}

impl TeamList {
    fn edit(&self, change: impl FnOnce(&mut Vec<TeamRef>)) {
        let mut listed = lock(&self.listed);
        change(&mut listed);
        self.in_use.store(!listed.is_empty(), Relaxed);
    }
}

impl Teams {
    pub fn new(threads: usize) -> Self {
        let list = |_| TeamList {
            listed: Mutex::default(),
            in_use: AtomicBool::new(false),
            parker: Parker::new(State::Busy).into(),
        };
        Self((0..threads).map(list).collect())
    }

    /// Whether [`help`] would find a team.
    pub fn any_open(&self, within: Option<&Team>) -> bool {
        self.find_open(0, within, |_| ()).is_some()
    }

    /// Searches the team lists from `start` on for a team with a piece left, and calls `visit` on it
    /// while it cannot be removed.
    fn find_open<R>(
        &self,
        start: usize,
        within: Option<&Team>,
        visit: impl Fn(&Team) -> R,
    ) -> Option<R> {
        let lists = self.0[start..].iter().chain(&self.0[..start]);
        lists.filter(|list| list.in_use.load(Relaxed)).find_map(|list| {
            let listed = lock(&list.listed);
            // SAFETY: the lock keeps these teams in the list, hence alive. So are their ancestors, each
            // of which has a piece in progress.
            let mut teams = listed.iter().map(|team| unsafe { team.0.as_ref() });
            teams.find(|team| team.is_open(within)).map(&visit)
        })
    }
}
