//! A sorted buffer, as blocks to spill or as a run that stays in memory.

use std::ops::Range;

use spillfold_error::Result;
use spillfold_memory::{Bytes, PADDING};
use spillfold_record::Blocks;
use spillfold_record::block::{BLOCK_SIZE, Span};
use spillfold_run::{MarkRule, Marks, Position, Run, Store};

use crate::sort::{Entry, FETCH_GROUP, fetch, offset, sort};
use crate::{Buffer, ENTRY_SIZE};

/// The records of a buffer in key order.
#[derive(Debug)]
pub struct Sorted<'a> {
    records: &'a [u8],
    /// The entries not yet read.
    entries: &'a [Entry],
    mean_size: usize,
}

impl Blocks for Sorted<'_> {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        let (records, entries, full) = (self.records, self.entries, out.len() + BLOCK_SIZE);
        let mut taken = 0;
        while taken < entries.len() && out.len() < full {
            if taken % FETCH_GROUP == 0 {
                // Each group is fetched a turn ahead, and the first of a block with the second.
                let ahead = if taken == 0 { 0 } else { taken + FETCH_GROUP }
                    ..entries.len().min(taken + 2 * FETCH_GROUP);
                fetch(records, entries.get(ahead).unwrap_or_default(), 0..self.mean_size.max(32));
            }
            let at = offset(entries[taken]);
            out.extend_from(records, at..Span::at(records, at).end);
            taken += 1;
        }
        self.entries = &entries[taken..];
        Ok(taken > 0)
    }
}

impl Buffer {
    /// Sorts the records. The buffer takes no more until it is cleared.
    pub fn sort(&mut self) -> Sorted<'_> {
        let place = self.entries_place();
        let (records, rest) = self.region.split_at_mut(place.start);
        let (entries, rest) = rest.split_at_mut(place.len());
        let scratch = &mut rest[..self.scratch_size / ENTRY_SIZE * ENTRY_SIZE];
        sort(records, bytemuck::cast_slice_mut(entries), bytemuck::cast_slice_mut(scratch), self.ties);
        self.sorted_from(0)
    }

    /// Sorts the records and keeps them as a run, giving back the memory that they do not need.
    pub fn into_run(mut self, rule: MarkRule<'_>) -> Option<Run> {
        let sorted = self.sort();
        let mut marks = Marks::default();
        for index in (0..sorted.entries.len()).step_by(BLOCK_SIZE.div_ceil(sorted.mean_size.max(1))) {
            let first = rule.bound(sorted.records, offset(sorted.entries[index]));
            marks.offer(first, Position { at: index as u64, detail: 0 }, rule);
        }
        marks.shrink();
        let end = self.entries_place().end;
        self.reservation.shrink_to(self.region.release_after(end));
        let (bytes, largest_block) = (self.used as u64, self.used.min(BLOCK_SIZE + self.largest));
        (bytes > 0).then(|| Run { store: Box::new(self), marks, bytes, largest_block, level: 0 })
    }

    fn entries_place(&self) -> Range<usize> {
        let start = (self.used + PADDING).next_multiple_of(PADDING);
        start..start + self.records * ENTRY_SIZE
    }

    fn sorted_from(&self, first: usize) -> Sorted<'_> {
        let place = self.entries_place();
        Sorted {
            records: &self.region[..place.start],
            entries: &bytemuck::cast_slice(&self.region[place])[first..],
            mean_size: self.used / self.records.max(1),
        }
    }
}

/// A position is the number of an entry, so a block can start anywhere.
impl Store for Buffer {
    fn is_in_memory(&self) -> bool {
        true
    }

    fn read(&self, position: Position, out: &mut Bytes) -> Result<Option<Position>> {
        let mut sorted = self.sorted_from(position.at as usize);
        sorted.fill(out)?;
        let next = Position { at: (self.records - sorted.entries.len()) as u64, detail: 0 };
        Ok((!sorted.entries.is_empty()).then_some(next))
    }
}
