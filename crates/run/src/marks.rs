//! The sparse index of a run, from which the merge cuts its key ranges.

use crate::Position;

/// Keys that agree this far are never told apart by a cut, and so merge on one thread.
const LONGEST_KEY: usize = 256;

/// How a job's runs are indexed.
#[derive(Clone, Copy)]
pub struct MarkRule<'a> {
    /// The length of the part of a key that says which group it is in. No range is cut inside a group.
    pub group_len: &'a (dyn Fn(&[u8]) -> usize + Sync),
    /// The most memory that one run's marks may take.
    pub memory: usize,
}

/// The starts of the first keys of evenly spaced blocks, in order.
///
/// A mark's key is a whole group, or as long as any mark's can be. So if it is below another mark's
/// key or a partition's prefix, then so is every record before it.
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
    at: u64,
    detail: u32,
    key_end: u32,
}

impl Marks {
    /// Notes the next block of the run, thinning the marks if they outgrow the rule's memory.
    pub fn offer(&mut self, first_key: &[u8], position: Position, rule: MarkRule<'_>) {
        if self.blocks.is_multiple_of(1 << self.thinned) {
            self.push(&first_key[..(rule.group_len)(first_key).min(LONGEST_KEY)], position);
            if self.memory() > rule.memory {
                self.thin();
            }
        }
        self.blocks += 1;
    }

    fn push(&mut self, key: &[u8], Position { at, detail }: Position) {
        self.keys.extend_from_slice(key);
        self.marks.push(Mark { at, detail, key_end: self.keys.len() as u32 });
    }

    /// Drops every second mark.
    pub fn thin(&mut self) {
        let mut kept = Self { thinned: (self.thinned + 1).min(63), blocks: self.blocks, ..Self::default() };
        for index in (0..self.count()).step_by(2) {
            kept.push(self.key(index), self.position(index));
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

    /// The key of a mark.
    pub fn key(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.marks[before].key_end);
        &self.keys[start as usize..self.marks[index].key_end as usize]
    }

    fn position(&self, index: usize) -> Position {
        Position { at: self.marks[index].at, detail: self.marks[index].detail }
    }

    /// The latest marked block before which every key is below `bound`.
    pub(crate) fn last_below(&self, bound: &[u8]) -> Position {
        let (mut low, mut high) = (0, self.count());
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.key(middle) < bound { low = middle } else { high = middle }
        }
        self.position(low)
    }
}
