//! The sparse index of a run, from which the merge cuts its key ranges.

use spillfold_record::block::Span;
use spillfold_record::tag;

use crate::{Bound, Position};

/// No cut falls inside a key this long, or between keys that agree this far, so they merge on one thread.
const LONGEST_KEY: usize = 256;

/// How a job's runs are indexed.
#[derive(Clone, Copy)]
pub struct MarkRule<'a> {
    /// The length of the part of a key that says which group it is in. Keys of one group are not cut apart.
    pub group_len: &'a (dyn Fn(&[u8]) -> usize + Sync),
    /// Whether a range may be cut between the tags of one key. Then each key must be a whole group.
    pub cuts_keys: bool,
    /// The most memory that one run's marks may take.
    pub memory: usize,
}

impl MarkRule<'_> {
    /// The mark for a block whose first record is at `at`.
    pub fn bound<'b>(&self, padded: &'b [u8], at: usize) -> Bound<'b> {
        let span = Span::at(padded, at);
        let len = (self.group_len)(span.key(padded)).min(LONGEST_KEY);
        let tag = if self.cuts_keys && len < LONGEST_KEY { tag::number_at(padded, span.value) } else { 0 };
        Bound { key: &span.key(padded)[..len], tag }
    }
}

/// The starts of the first keys of evenly spaced blocks, in order.
///
/// A mark's key is a whole group, or as long as any mark's can be. So if a mark is below another
/// or a partition's prefix, then so is every record before it.
#[derive(Debug, Default)]
pub struct Marks {
    keys: Vec<u8>,
    marks: Vec<Mark>,
    /// One block in `1 << thinned` has a mark.
    thinned: u32,
    blocks: u64,
}

#[derive(Clone, Copy, Debug)]
struct Mark {
    tag: u64,
    at: u64,
    detail: u32,
    key_end: u32,
}

impl Marks {
    /// Notes the next block of the run, thinning the marks if they outgrow the rule's memory.
    pub fn offer(&mut self, first: Bound<'_>, position: Position, rule: MarkRule<'_>) {
        if self.blocks.is_multiple_of(1 << self.thinned) {
            self.push(first, position);
            if self.memory() > rule.memory {
                self.thin();
            }
        }
        self.blocks += 1;
    }

    fn push(&mut self, Bound { key, tag }: Bound<'_>, Position { at, detail }: Position) {
        self.keys.extend_from_slice(key);
        self.marks.push(Mark { tag, at, detail, key_end: self.keys.len() as u32 });
    }

    /// Drops every second mark.
    pub fn thin(&mut self) {
        let mut kept = Self { thinned: (self.thinned + 1).min(63), blocks: self.blocks, ..Self::default() };
        for index in (0..self.count()).step_by(2) {
            kept.push(self.bound(index), self.position(index));
        }
        kept.shrink();
        *self = kept;
    }

    /// Gives back the room for more marks.
    pub fn shrink(&mut self) {
        self.keys.shrink_to_fit();
        self.marks.shrink_to_fit();
    }

    /// The memory that the marks take.
    pub fn memory(&self) -> usize {
        self.keys.capacity() + self.marks.capacity() * size_of::<Mark>()
    }

    /// How many marks there are.
    pub fn count(&self) -> usize {
        self.marks.len()
    }

    /// Where a mark is in the order of records.
    pub fn bound(&self, index: usize) -> Bound<'_> {
        let start = index.checked_sub(1).map_or(0, |before| self.marks[before].key_end);
        let Mark { tag, key_end, .. } = self.marks[index];
        Bound { key: &self.keys[start as usize..key_end as usize], tag }
    }

    fn position(&self, index: usize) -> Position {
        Position { at: self.marks[index].at, detail: self.marks[index].detail }
    }

    /// The latest marked block before which every record is below `bound`.
    pub(crate) fn last_below(&self, bound: Bound<'_>) -> Position {
        let (mut low, mut high) = (0, self.count());
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.bound(middle) < bound { low = middle } else { high = middle }
        }
        self.position(low)
    }
}
