//! Parses the entries of a Matrix Market file on every worker, in bounded memory.
//!
//! A worker takes a free slot, reads the next block into it under the input's lock, parses it with no
//! lock held, and submits it under the output's lock. Slots are appended to the result in the order in
//! which they were read, so the entries and the first error never depend on timing. No worker waits for
//! a slot: one that finds none free leaves, and the team is formed again once all have left.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::file::EntryList;
use super::market::Grammar;
use super::source::read_error;
use super::text::{Blocks, Lines};
use crate::matrix::{check_entries, release};
use crate::{Error, Executor, Result};

/// A worker may run this many blocks ahead of a slower one, which absorbs the usual jitter.
const SLOTS_PER_WORKER: usize = 3;

/// Reading and appending are serial and take about a quarter of the work, so more workers would
/// only queue for the locks.
const MAX_WORKERS: usize = 8;

#[derive(Default)]
struct Slot {
    text: Vec<u8>,
    read_failure: Option<io::Error>,
    entries: EntryList,
    lines: u64,
    problem: Option<String>,
    out_of_memory: Option<Error>,
}

impl Slot {
    fn parse(&mut self, grammar: &Grammar, limit: u64) {
        self.entries.clear();
        match grammar.parse(&self.text, limit, &mut self.entries) {
            Ok(outcome) => (self.lines, self.problem) = outcome,
            Err(error) => self.out_of_memory = Some(error),
        }
    }
}

struct Input<'a> {
    blocks: Blocks<'a>,
    blocks_read: u64,
    failed: bool,
}

struct Output<'a> {
    path: &'a Path,
    entries: EntryList,
    lines: u64,
    blocks_joined: u64,
    waiting: BTreeMap<u64, Slot>,
    free: Vec<Slot>,
    error: Option<Error>,
}

impl Output<'_> {
    fn submit(&mut self, block: u64, slot: Slot, grammar: &Grammar) {
        self.waiting.insert(block, slot);
        while self.error.is_none()
            && let Some(mut slot) = self.waiting.remove(&self.blocks_joined)
        {
            self.error = self.join(&mut slot, grammar).err();
            self.blocks_joined += 1;
            self.free.push(slot);
        }
    }

    fn join(&mut self, slot: &mut Slot, grammar: &Grammar) -> Result<()> {
        if let Some(reason) = slot.read_failure.take() {
            return Err(read_error(self.path, self.lines + 1, reason));
        }
        let limit = grammar.count - self.entries.count as u64;
        if slot.entries.count as u64 > limit {
            // Only now is it known which line is one too many.
            slot.parse(grammar, limit);
        }
        slot.out_of_memory.take().map_or(Ok(()), Err)?;
        self.lines += slot.lines;
        if let Some(problem) = slot.problem.take() {
            return Err(self.malformed(problem));
        }
        check_entries((self.entries.row_of.len() + slot.entries.row_of.len()) as u64)?;
        self.entries.append(&slot.entries)
    }

    fn malformed(&self, problem: String) -> Error {
        Error::Malformed { path: self.path.into(), line: self.lines, reason: problem }
    }
}

/// Reads the entries that follow the current line.
pub(super) fn read(
    lines: Lines,
    grammar: &Grammar,
    executor: Option<&Executor>,
) -> Result<EntryList> {
    let mut output = Output {
        path: lines.path,
        entries: EntryList::default(),
        lines: lines.number,
        blocks_joined: 0,
        waiting: BTreeMap::new(),
        free: Vec::new(),
        error: None,
    };
    let (text, blocks) = lines.into_blocks();
    let mut first = Slot { text, ..Slot::default() };
    first.parse(grammar, grammar.count);
    output.submit(0, first, grammar);

    if !blocks.is_finished() && output.error.is_none() {
        let executor = executor.cloned().unwrap_or_default();
        let workers = executor.threads().min(MAX_WORKERS);
        output.free.resize_with(SLOTS_PER_WORKER * workers, Slot::default);
        let input = Mutex::new(Input { blocks, blocks_read: 1, failed: false });
        let output = Mutex::new(&mut output);
        executor.inner().enter(false, |worker| {
            while lock(&output).error.is_none() && !lock(&input).blocks.is_finished() {
                worker.team(workers, |_, _| while parse_next_block(&input, &output, grammar) {});
            }
        });
    }

    for slot in output.free.drain(..) {
        release(slot.text);
        slot.entries.release();
    }
    let (expected, found) = (grammar.count, output.entries.count);
    match output.error {
        Some(error) => Err(error),
        None if found as u64 == expected => Ok(output.entries),
        None => Err(output.malformed(format!(
            "expected the {expected} entries that the header declares, but the file ends after {found}"
        ))),
    }
}

/// Reads, parses and submits one block. Returns false if there was none to take.
fn parse_next_block(input: &Mutex<Input>, output: &Mutex<&mut Output>, grammar: &Grammar) -> bool {
    let free = {
        let mut output = lock(output);
        if output.error.is_none() { output.free.pop() } else { None }
    };
    let Some(mut slot) = free else { return false };
    let mut input = lock(input);
    if input.failed || input.blocks.is_finished() {
        drop(input);
        lock(output).free.push(slot);
        return false;
    }
    slot.read_failure = input.blocks.read(&mut slot.text).err();
    input.failed = slot.read_failure.is_some();
    let block = input.blocks_read;
    input.blocks_read += 1;
    drop(input);

    slot.parse(grammar, grammar.count);
    lock(output).submit(block, slot, grammar);
    true
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    // A panic in a piece reaches the caller through the team, which then discards all of this.
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
