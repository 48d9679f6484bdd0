//! Plans which group of panels lies where in the smaller of two levels of memory, and which one leaves when that is full.
//!
//! The whole future is known, so the rule is Belady's (IBM Systems Journal 5(2), 1966): take the
//! stretch whose contents are next needed last. Among equals take the one unused for longest, since
//! the new group must wait for the last tasks that used it. O(1) while there is fresh memory, and
//! then about O(slots) for each placing.

use std::cmp::Reverse;
use std::ops::Range;

use cholla_ordering::NONE;
use cholla_support::memory;

use crate::Result;

/// The slots, ascending, which cover the arena.
pub(crate) struct Arena(Vec<Slot>);

pub(crate) struct Slot {
    range: Range<usize>,
    group: usize,
    /// The next target that needs it, or `NONE` if its contents are of no use.
    pub next_use: u32,
    /// The task being planned needs it.
    pub is_held: bool,
    /// The tasks that must end before it is overwritten, ascending.
    pub users: Vec<u32>,
}

/// Memory for a group.
pub(crate) struct Placed {
    pub start: usize,
    /// The tasks that used this memory before.
    pub after: Vec<u32>,
    /// The groups that had to leave, though they will be needed again.
    pub evicted: Vec<usize>,
}

impl Slot {
    fn unused(range: Range<usize>, users: Vec<u32>) -> Self {
        Self { range, group: 0, next_use: NONE, is_held: false, users }
    }
}

impl Arena {
    pub fn new(range: Range<usize>) -> Self {
        Self(vec![Slot::unused(range, Vec::new())])
    }

    /// The slot that starts here.
    pub fn slot(&mut self, start: usize) -> &mut Slot {
        let index = self.0.partition_point(|slot| slot.range.start < start);
        &mut self.0[index]
    }

    /// Makes a held slot of `len` scalars for `group`, unless held slots are in the way.
    pub fn place(&mut self, group: usize, len: usize) -> Result<Option<Placed>> {
        let last = self.0.len() - 1;
        let fresh = self.window(last, len).filter(|_| self.0[last].users.is_empty());
        let window = fresh.or_else(|| {
            (0..=last).filter_map(|first| self.window(first, len)).min_by_key(|window| {
                let slots = || self.0[window.clone()].iter();
                let latest_user = slots().filter_map(|slot| slot.users.last()).max();
                (Reverse(slots().map(|slot| slot.next_use).min()), latest_user)
            })
        });
        let Some(window) = window else { return Ok(None) };

        let old = &self.0[window.clone()];
        let (start, tail) = (old[0].range.start, &old[old.len() - 1]);
        let mut placed = Placed { start, after: Vec::new(), evicted: Vec::new() };
        for slot in old {
            memory::extend(&mut placed.after, &slot.users)?;
            memory::extend(
                &mut placed.evicted,
                (slot.next_use != NONE).then_some(slot.group).as_slice(),
            )?;
        }
        let new = Slot { group, is_held: true, ..Slot::unused(start..start + len, Vec::new()) };
        let rest =
            Slot::unused(start + len..tail.range.end, memory::collect(tail.users.iter().copied())?);
        memory::reserve(&mut self.0, 1)?;
        self.0.splice(window, [new, rest].into_iter().filter(|slot| !slot.range.is_empty()));
        Ok(Some(placed))
    }

    /// Memory whose contents have only this one user. It is the stretch that has been unused for longest.
    pub fn borrow(&mut self, len: usize, user: u32) -> Result<Placed> {
        let placed = self.place(0, len)?.expect("it is large enough, and nothing is held");
        let slot = self.slot(placed.start);
        (slot.is_held, slot.users) = (false, vec![user]);
        Ok(placed)
    }

    /// The slots from `first` on that make up `len` scalars, if none of them is held.
    fn window(&self, first: usize, len: usize) -> Option<Range<usize>> {
        let end = self.0[first].range.start + len;
        let mut free = self.0[first..].iter().take_while(|slot| !slot.is_held);
        Some(first..first + free.position(|slot| slot.range.end >= end)? + 1)
    }
}
