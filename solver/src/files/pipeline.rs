//! Parses the entries of a Matrix Market file on every worker, in bounded memory.
//!
//! A worker takes a free slot, reads the next block into it under the input's lock, parses it with no
//! lock held, and submits it under the output's lock. Slots are appended to the result in the order in
//! which they were read, so the entries and the first error never depend on timing. No worker waits for
//! a slot: one that finds none free leaves, and the team is formed again once all have left.

use std::collections::BTreeMap;
use std::sync::Mutex;

use cholla_support::lock;

use super::Reader;
use super::file::EntryList;
use super::market::Grammar;
use super::text::{Blocks, Lines};
use crate::matrix::{check_entries, release};
use crate::{Error, Result};

/// A worker may run this many blocks ahead of a slower one, which absorbs the usual jitter.
const SLOTS_PER_WORKER: usize = 3;

/// Reading and appending are serial and take about a quarter of the work, so more workers would
/// only queue for the locks.
const MAX_WORKERS: usize = 8;

#[derive(Default)]
struct Slot {
    text: Vec<u8>,
    entries: EntryList,
}

#[derive(Default)]
struct Output {
    entries: EntryList,
    lines: u64,
    next_block: u64,
    /// Each slot has its number of lines, or an error that counts lines from the start of its block.
    waiting: BTreeMap<u64, (Slot, Result<u64>)>,
    free: Vec<Slot>,
    error: Option<Error>,
}

impl Output {
    fn submit(&mut self, block: u64, slot: Slot, lines: Result<u64>, grammar: &Grammar) {
        self.waiting.insert(block, (slot, lines));
        while self.error.is_none()
            && let Some((mut slot, lines)) = self.waiting.remove(&self.next_block)
        {
            self.error = self.join(&mut slot, lines, grammar).err();
            if let Some(Error::Malformed { line, .. }) = &mut self.error {
                *line += self.lines;
            }
            self.next_block += 1;
            self.free.push(slot);
        }
    }

    fn join(&mut self, slot: &mut Slot, mut lines: Result<u64>, grammar: &Grammar) -> Result<()> {
        let limit = grammar.count - self.entries.count as u64;
        if slot.entries.count as u64 > limit {
            // Only now is it known which line is one too many.
            lines = grammar.parse(&slot.text, limit, &mut slot.entries);
        }
        self.lines += lines?;
        check_entries((self.entries.row_of.len() + slot.entries.row_of.len()) as u64)?;
        self.entries.append(&slot.entries)
    }
}

/// Reads the entries that follow the current line.
pub(super) fn read(lines: Lines, grammar: &Grammar, options: &Reader) -> Result<EntryList> {
    let mut output = Output { lines: lines.number, ..Output::default() };
    let (text, blocks) = lines.into_blocks();
    output.next_block = blocks.count - 1;
    let mut first = Slot { text, ..Slot::default() };
    let lines = grammar.parse(&first.text, grammar.count, &mut first.entries);
    output.submit(output.next_block, first, lines, grammar);

    if !blocks.is_finished() && output.error.is_none() {
        let executor = options.executor.clone().unwrap_or_default();
        let workers = executor.threads().min(MAX_WORKERS);
        output.free.resize_with(SLOTS_PER_WORKER * workers, Slot::default);
        let input = Mutex::new(blocks);
        let output = Mutex::new(&mut output);
        executor.inner().enter(false, |worker| {
            while lock(&output).error.is_none() && !lock(&input).is_finished() {
                worker.team(workers, |_, _| while parse_next_block(&input, &output, grammar) {});
            }
        });
    }

    for Slot { text, entries } in output.free {
        release(text);
        release(entries.row_of);
        release(entries.column_of);
        release(entries.parts);
    }
    output.error.map_or(Ok(()), Err)?;
    let (expected, found) = (grammar.count, output.entries.count);
    if found as u64 != expected {
        let reason = format!(
            "expected the {expected} entries that the header declares, but the file ends after {found}"
        );
        return Err(Error::Malformed { path: grammar.path.into(), line: output.lines, reason });
    }
    Ok(output.entries)
}

/// Reads, parses and submits one block. Returns false if there was none to take.
fn parse_next_block(input: &Mutex<Blocks>, output: &Mutex<&mut Output>, grammar: &Grammar) -> bool {
    let free = {
        let mut output = lock(output);
        if output.error.is_none() { output.free.pop() } else { None }
    };
    let Some(mut slot) = free else { return false };
    let mut input = lock(input);
    if input.is_finished() {
        drop(input);
        lock(output).free.push(slot);
        return false;
    }
    let (block, read) = (input.count, input.read(&mut slot.text, 1));
    drop(input);

    // A slot that cannot be read must not keep the entries of its last block.
    slot.entries.clear();
    let lines = read.and_then(|()| grammar.parse(&slot.text, grammar.count, &mut slot.entries));
    lock(output).submit(block, slot, lines, grammar);
    true
}
