//! Folds on encoded values, and folding neighbours in a sorted stream.

use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::block::{Draft, Span, same_key};
use spillfold_record::{Blocks, tag};

/// A fold that works on encoded bytes. It may decline any step, and the reducer then gets several
/// accumulators for the key, in order. Most jobs want the typed `Fold`, which is built on this.
pub trait RawFold: Send + Sync {
    /// Whether the result is the same in any order of values. If not, it sees them in input order.
    const COMMUTATIVE: bool;

    /// Whether [`start`](Self::start) only copies, so that values can be stored a batch at a time.
    const VALUES_ARE_ACCUMULATORS: bool = false;

    /// Appends the accumulator for one value.
    #[inline(always)]
    fn start(&self, value: &[u8], out: &mut Bytes) -> Result<()> {
        out.extend(value);
        Ok(())
    }

    /// Adds a value in place, or returns false and leaves the accumulator as it was.
    fn add(&self, accumulator: &mut [u8], value: &[u8], scratch: &mut Bytes) -> Result<bool>;

    /// Appends the merger of `first` with as many of `rest` as it takes.
    fn merge(&self, first: &[u8], rest: &mut Accumulators<'_>, out: &mut Bytes) -> Result<()>;
}

/// What to do about the tags of values with equal keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ties {
    /// There are no tags.
    Untagged,
    /// Keep different tags apart, because another run may hold values from between them.
    WithinPiece,
    /// The stream has every value of its keys, so they all belong together.
    AcrossPieces,
}

impl Ties {
    /// Where the value itself starts in a record.
    #[inline(always)]
    pub fn value_start(self, block: &[u8], span: Span) -> usize {
        if self == Self::Untagged { span.value } else { span.value + tag::len_at(block, span.value) }
    }

    /// Whether two records, each in padded bytes, may be combined as far as their tags go.
    #[inline(always)]
    pub fn allow(self, a: &[u8], a_span: Span, b: &[u8], b_span: Span) -> bool {
        self != Self::WithinPiece || tag::number_at(a, a_span.value) == tag::number_at(b, b_span.value)
    }
}

/// The accumulators that follow one with the same key.
#[derive(Debug)]
pub struct Accumulators<'a> {
    padded: &'a [u8],
    len: usize,
    ties: Ties,
    /// The last record taken.
    taken: Span,
    next: Option<Span>,
}

impl<'a> Accumulators<'a> {
    #[inline(always)]
    fn look_ahead(&mut self) {
        let (block, taken) = (self.padded, self.taken);
        self.next = None;
        if taken.end < self.len {
            let next = Span::at(block, taken.end);
            if same_key(block, taken, block, next) && self.ties.allow(block, taken, block, next) {
                self.next = Some(next);
            }
        }
    }

    /// The next accumulator, which stays next until it is taken.
    #[inline(always)]
    pub fn peek(&self) -> Option<&'a [u8]> {
        let span = self.next?;
        Some(&self.padded[self.ties.value_start(self.padded, span)..span.end])
    }
}

impl<'a> Iterator for Accumulators<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let accumulator = self.peek()?;
        self.taken = self.next?;
        self.look_ahead();
        Some(accumulator)
    }
}

/// Sorted records with the accumulators of equal keys merged.
pub struct Folding<'a, F, B> {
    fold: &'a F,
    source: B,
    ties: Ties,
    record_limit: usize,
    /// Starts with the last record of the block before, whose key may go on.
    input: Bytes,
}

impl<'a, F: RawFold, B: Blocks> Folding<'a, F, B> {
    /// Folds `source`. An accumulator that grows past `record_limit` is an error.
    pub fn new(fold: &'a F, source: B, ties: Ties, record_limit: usize) -> Self {
        Self { fold, source, ties, record_limit, input: Bytes::new() }
    }

    /// Folds all of the input into `out`, and returns where the last record starts there.
    fn fold_input(&self, out: &mut Bytes) -> Result<usize> {
        // Spelled out so that a commutative fold is compiled without any handling of tags.
        let ties = if F::COMMUTATIVE { Ties::Untagged } else { self.ties };
        let (padded, len) = (self.input.padded(), self.input.len());
        let (mut at, mut last) = (0, out.len());
        while at < len {
            let first = Span::at(padded, at);
            let mut rest = Accumulators { padded, len, ties, taken: first, next: None };
            rest.look_ahead();
            last = out.len();
            if rest.next.is_none() {
                out.extend_from(padded, at..first.end);
            } else {
                let accumulator = ties.value_start(padded, first);
                let mut draft = Draft::begin(out);
                out.extend_from(padded, first.key_range());
                draft.end_key(out);
                if ties != Ties::Untagged {
                    out.extend_from(padded, first.value..accumulator);
                }
                self.fold.merge(&padded[accumulator..first.end], &mut rest, out)?;
                draft.finish(out);
                let (size, limit) = (out.len() - last, self.record_limit);
                if size > limit {
                    let hint = "it is a fold's accumulator, so use a reducer, which streams its values, or ";
                    return Err(Error::RecordTooLarge { place: None, size, limit, hint });
                }
            }
            at = rest.taken.end;
        }
        Ok(last)
    }
}

impl<F: RawFold, B: Blocks> Blocks for Folding<'_, F, B> {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        let from = out.len();
        loop {
            let more = self.source.fill(&mut self.input)?;
            let last = self.fold_input(out)?;
            self.input.clear();
            if more {
                self.input.extend(&out[last..]);
                out.truncate(last);
            }
            if !more || out.len() > from {
                return Ok(out.len() > from);
            }
        }
    }
}
