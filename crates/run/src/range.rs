//! Reading the part of a run that lies between two keys.

use spillfold_error::Result;
use spillfold_memory::{Bytes, PADDING};
use spillfold_record::Blocks;
use spillfold_record::block::spans;

use crate::{Position, Run};

/// The keys from `start` up to, but not including, `end`. Each bound is a mark's key or a partition's prefix.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeyRange<'a> {
    /// The least key. The empty key is below all others.
    pub start: &'a [u8],
    /// The least key past the range, if there is one.
    pub end: Option<&'a [u8]>,
}

impl KeyRange<'_> {
    /// How many bytes every key of the range shares.
    pub fn shared_len(&self) -> usize {
        self.start.iter().zip(self.end.unwrap_or_default()).take_while(|(a, b)| a == b).count()
    }
}

/// The records of one run in one range.
pub struct RangeReader<'a> {
    run: &'a Run,
    range: KeyRange<'a>,
    next: Option<Position>,
    /// Records before this position are below the end, and need no look at their keys.
    near_end: u64,
    started: bool,
}

impl<'a> RangeReader<'a> {
    pub(crate) fn new(run: &'a Run, range: KeyRange<'a>) -> Self {
        let near_end = range.end.map_or(u64::MAX, |end| run.marks.last_below(end).at);
        let next = Some(run.marks.last_below(range.start));
        Self { run, range, next, near_end, started: range.start.is_empty() }
    }
}

/// The size of the records at the start of `block` whose keys are below `bound`.
fn len_below(block: &[u8], bound: &[u8]) -> usize {
    spans(block).take_while(|span| span.key(block) < bound).last().map_or(0, |span| span.end)
}

impl Blocks for RangeReader<'_> {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        // Sized once: thousands of readers that grew would leave the allocator as many holes.
        if out.capacity() == 0 {
            *out = Bytes::with_capacity(self.run.largest_block + PADDING);
        }
        let from = out.len();
        while let Some(position) = self.next.filter(|_| out.len() == from) {
            self.next = self.run.store.read(position, out)?;
            if !self.started {
                let (skipped, end) = (len_below(&out[from..], self.range.start), out.len());
                out.copy_within(from + skipped.., from);
                out.truncate(end - skipped);
                self.started = out.len() > from;
            }
            // A block in memory can start anywhere, so it is its end that tells.
            let is_near_end = self.next.is_none_or(|next| next.at > self.near_end);
            if let Some(bound) = self.range.end.filter(|_| is_near_end) {
                let end = from + len_below(&out[from..], bound);
                if end < out.len() {
                    out.truncate(end);
                    self.next = None;
                }
            }
        }
        Ok(out.len() > from)
    }
}
