//! A transport without peers, so that one rank's tasks can be run alone, for a replay or in an order of a test's choice.

use cholla_support::memory::OutOfMemory;

use crate::{Envelope, Group, Segment, Transport, Unavailable};

struct Silent {
    rank: usize,
    size: usize,
    started: Vec<u32>,
}

impl Group {
    /// One rank of so many, whose messages are finished at once and move nothing.
    pub fn silent(rank: usize, size: usize) -> Self {
        Self::new(Box::new(Silent { rank, size, started: Vec::new() }))
    }
}

impl Transport for Silent {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn host(&self) -> String {
        String::new()
    }

    fn description(&self) -> String {
        String::new()
    }

    fn check(&self) -> Result<(), Unavailable> {
        Ok(())
    }

    fn reserve(&mut self, _: usize, _: usize) -> Result<(), OutOfMemory> {
        Ok(())
    }

    unsafe fn start(&mut self, _: Envelope, _: &[Segment], token: u32) {
        self.started.push(token);
    }

    fn poll(&mut self, finished: &mut dyn FnMut(u32)) {
        self.started.drain(..).for_each(finished);
    }
}
