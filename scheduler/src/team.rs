//! Loops whose pieces idle workers share.
//!
//! A team lives on its owner's stack. The owner posts it on its board, takes pieces until none is
//! left, takes it down, and waits until its *guests* have gone. A guest joins while it holds the
//! board's lock, so either the owner sees the guest or the guest does not see the team. A guest
//! leaves with a release that the owner acquires, so the owner sees what every piece wrote.
//!
//! A board lists its teams from the outermost in, and a guest joins the first that has a piece
//! left: in a recursion, that is the largest.
//!
//! # Waiting
//!
//! An owner that waits helps only teams nested in the one that it waits for ("leapfrogging": Wagner
//! and Calder, PPoPP 1993). It thus runs nothing that it might not have run had nobody joined. Its
//! stack is no deeper than the recursion, it is never re-entered by an unrelated task that wants the
//! same scratch, and no cycle of waits can form. The last guest to leave rings the owner, and a new
//! team rings the owners of all teams around it.

use std::any::Any;
use std::iter::successors;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_utils::CachePadded;

use crate::Worker;
use crate::bell::{Bell, State, publish};
use crate::pool::Seat;
use crate::progress::tick;
use crate::sync::lock;

/// Runs one piece.
pub type Piece<'a> = dyn Fn(usize, &Worker) + Sync + 'a;

/// One loop in progress.
pub struct Team<'a> {
    piece: &'a Piece<'a>,
    pieces: usize,
    /// The team in whose piece this one was formed.
    parent: Option<&'a Team<'a>>,
    owner: usize,
    /// The lowest piece that nobody has taken.
    next: AtomicUsize,
    guests: AtomicUsize,
    /// All are kept until the end, because dropping one might panic again.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
}

/// A team on a board. Invariant: the team is alive for as long as it is there.
struct Posted(NonNull<Team<'static>>);

// SAFETY: it stands for a `&Team`, and all of a team's fields are `Sync`.
unsafe impl Send for Posted {}

/// One worker's teams.
struct Board {
    posted: Mutex<Vec<Posted>>,
    /// Whether `posted` holds anything, so that a search need not lock empty boards.
    in_use: AtomicBool,
    /// Where the worker waits for guests.
    bell: CachePadded<Bell>,
}

/// The boards of a session's workers.
pub struct Teams(Box<[Board]>);

/// Runs at least two pieces with the worker in `seat` as their owner, who takes piece 0. Resumes a
/// piece's panic once all guests have gone.
pub fn lead(seat: Seat, parent: Option<&Team>, pieces: usize, piece: &Piece) {
    let team = Team {
        piece,
        pieces,
        parent,
        owner: seat.index,
        next: AtomicUsize::new(1),
        guests: AtomicUsize::new(0),
        panics: Mutex::default(),
    };
    let teams = &seat.session.teams;
    let board = &teams.0[seat.index];
    // Nothing unwinds from here to the end of the wait, since `take_pieces` catches panics.
    board.edit(|posted| posted.push(Posted(NonNull::from(&team).cast())));
    seat.offer(pieces - 1);
    for outer in team.ancestors() {
        teams.0[outer.owner].bell.ring();
    }
    team.take_pieces(seat, 0);
    board.edit(|posted| _ = posted.pop());

    let alone = || team.guests.load(Acquire) == 0;
    while !alone() {
        if !help(seat, Some(&team)) {
            seat.wait(&board.bell, || alone() || teams.any_open(Some(&team)));
        }
    }
    let panic = lock(&team.panics).drain(..).next();
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
}

/// Works in one team, which must be nested in `within` if that is given. Says whether it found one.
pub fn help(seat: Seat, within: Option<&Team>) -> bool {
    let teams = &seat.session.teams;
    let join = |team: &Team| {
        team.guests.fetch_add(1, Relaxed);
        NonNull::from(team).cast::<Team>()
    };
    let Some(team) = teams.find_open(seat.index, within, join) else { return false };
    // SAFETY: this thread became a guest while the team was posted, and the owner keeps the team
    // until its guests have gone. Leaving is the last use.
    let team = unsafe { team.as_ref() };
    let owner = &teams.0[team.owner];
    team.take_pieces(seat, team.next.fetch_add(1, Relaxed));
    if team.guests.fetch_sub(1, Release) == 1 {
        publish();
        owner.bell.ring();
    }
    true
}

impl Team<'_> {
    /// Runs piece `first`, if there is such a one, and then any that are left.
    fn take_pieces(&self, seat: Seat, first: usize) {
        let take = |worker: &Worker| {
            let mut number = first;
            while number < self.pieces {
                tick();
                (self.piece)(number, worker);
                number = self.next.fetch_add(1, Relaxed);
            }
        };
        let call = || Worker::lend(seat, Some(self), take);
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

impl Board {
    fn edit(&self, change: impl FnOnce(&mut Vec<Posted>)) {
        let mut posted = lock(&self.posted);
        change(&mut posted);
        self.in_use.store(!posted.is_empty(), Relaxed);
    }
}

impl Teams {
    pub fn new(threads: usize) -> Self {
        let board = |_| Board {
            posted: Mutex::default(),
            in_use: AtomicBool::new(false),
            bell: Bell::new(State::Busy).into(),
        };
        Self((0..threads).map(board).collect())
    }

    /// Whether [`help`] would find a team.
    pub fn any_open(&self, within: Option<&Team>) -> bool {
        self.find_open(0, within, |_| ()).is_some()
    }

    /// Searches the boards from `start` on for a team with a piece left, and calls `visit` on it
    /// while it cannot be taken down.
    fn find_open<R>(
        &self,
        start: usize,
        within: Option<&Team>,
        visit: impl Fn(&Team) -> R,
    ) -> Option<R> {
        let boards = self.0[start..].iter().chain(&self.0[..start]);
        boards.filter(|board| board.in_use.load(Relaxed)).find_map(|board| {
            let posted = lock(&board.posted);
            // SAFETY: the lock keeps these teams on the board, hence alive. So are their ancestors,
            // each of which has a piece in progress.
            let mut teams = posted.iter().map(|team| unsafe { team.0.as_ref() });
            teams.find(|team| team.is_open(within)).map(&visit)
        })
    }
}
