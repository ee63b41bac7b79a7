//! Reading the part of a run that lies between two bounds.

use spillfold_error::Result;
use spillfold_memory::{Bytes, PADDING};
use spillfold_record::block::{Span, spans};
use spillfold_record::{Blocks, tag};

use crate::{Position, Run};

/// A place in the order of records: a mark's, or a partition's prefix. The default is below all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bound<'a> {
    /// Records with a lesser key are below it.
    pub key: &'a [u8],
    /// So are those with this very key and a lesser [tag]. It is 0 unless the [rule](crate::MarkRule) cuts keys.
    pub tag: u64,
}

impl<'a> Bound<'a> {
    /// The place before all records of `key`.
    pub fn before(key: &'a [u8]) -> Self {
        Self { key, tag: 0 }
    }

    /// Where the records below this end, of those that `block` has from `at` on.
    fn end_in(self, block: &Bytes, at: usize) -> usize {
        let (records, padded) = (&block[at..], &block.padded()[at..]);
        let is_below = |span: &Span| {
            let tag = || if self.tag > 0 { tag::number_at(padded, span.value) } else { 0 };
            span.key(records).cmp(self.key).then_with(|| tag().cmp(&self.tag)).is_lt()
        };
        at + spans(records).take_while(is_below).last().map_or(0, |span| span.end)
    }
}

/// The records from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeyRange<'a> {
    /// Where it starts.
    pub start: Bound<'a>,
    /// Where it ends, unless it goes on to the last record.
    pub end: Option<Bound<'a>>,
}

impl<'a> KeyRange<'a> {
    /// A range of whole keys.
    pub fn between(start: &'a [u8], end: Option<&'a [u8]>) -> Self {
        Self { start: Bound::before(start), end: end.map(Bound::before) }
    }

    /// How many bytes every key of the range shares.
    pub fn shared_len(&self) -> usize {
        self.start.key.iter().zip(self.end.unwrap_or_default().key).take_while(|(a, b)| a == b).count()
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
        Self { run, range, next, near_end, started: range.start == Bound::default() }
    }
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
                let (first, end) = (self.range.start.end_in(out, from), out.len());
                out.copy_within(first.., from);
                out.truncate(from + end - first);
                self.started = out.len() > from;
            }
            // A block in memory can start anywhere, so it is its end that tells.
            let is_near_end = self.next.is_none_or(|next| next.at > self.near_end);
            if let Some(bound) = self.range.end.filter(|_| is_near_end) {
                let end = bound.end_in(out, from);
                if end < out.len() {
                    out.truncate(end);
                    self.next = None;
                }
            }
        }
        Ok(out.len() > from)
    }
}
