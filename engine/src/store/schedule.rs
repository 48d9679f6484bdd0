//! What a factor that is partly on disk reads and writes, and when. `placement` makes these schedules.

use std::ops::Range;

use cholla_scheduler::Dag;

use super::Segments;
use crate::plan::{Tasks, Update};

/// Reading past a gap of so many bytes takes about as long as starting another read.
pub(crate) const LARGEST_GAP: usize = 32 << 10;

/// A task of a factorization that moves panels, or says where they are.
pub(crate) enum Transfer {
    /// Gives a segment the memory at this address.
    Place { segment: usize, address: usize },
    /// Takes the diagonal of a factored segment, and writes the segment if its home is the file.
    Finish { segment: usize, address: usize },
    /// Reads a batch of pieces for the window that starts at a column.
    Read { pieces: Range<usize>, column: usize },
    /// It stands for all the users of a batch.
    Used,
}

/// Some pages of a segment, and where they lie in memory for a time.
#[derive(Clone)]
pub(crate) struct Extent {
    pub segment: usize,
    pub offsets: Range<usize>,
    pub address: usize,
}

/// A part of a batch.
pub(crate) struct Piece {
    pub extent: Extent,
    /// Its sources, which ascend, in [`Schedule::sources`].
    pub sources: Range<usize>,
}

/// A factorization. The factor's memory starts with a *buffer* for what is read, and the segments have the rest.
pub(crate) struct Schedule {
    pub segments: Segments,
    pub tasks: Tasks,
    pub transfers: Vec<Transfer>,
    pub pieces: Vec<Piece>,
    /// Each with the most rows that its window needs.
    pub sources: Vec<Update>,
    /// The scalars of the buffer, and of all the memory.
    pub buffer: usize,
    pub memory: usize,
    pub file_pages: usize,
    /// The bytes of that memory and of all else that has been set aside for the factor.
    pub budget: u64,
}

impl Schedule {
    /// The bytes that it takes itself.
    pub fn bytes(&self) -> usize {
        self.tasks.bytes()
            + size_of_val(&self.segments.list[..])
            + size_of_val(&self.transfers[..])
            + size_of_val(&self.pieces[..])
            + size_of_val(&self.sources[..])
    }
}

/// What one task of a sweep does in one segment.
#[derive(Clone)]
pub(crate) struct Step {
    /// The task, as a node of the solve's own DAG.
    pub node: usize,
    /// From its first panel in the segment to its last.
    pub panels: Range<u32>,
    pub extent: Extent,
    /// Whether this is the read that comes before the substitution.
    pub is_read: bool,
}

/// Both sweeps of a solve. Each node of the DAG is a step.
pub(crate) struct SweepSchedule {
    pub steps: Vec<Step>,
    pub dag: Dag,
}
