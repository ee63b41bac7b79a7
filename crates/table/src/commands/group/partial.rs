//! Partial results: a group's aggregates over some of its rows, as bytes that fold in place.
//!
//! ```text
//! partial result:  PARTIAL | a field for each slot | a field for each pick
//! count:           8 bytes
//! sum:             mantissa (16) | scale (1)
//! least, greatest: mantissa (8) | scale (1) | the greatest scale seen (1)
//! pick:            position (12) | length (4) | room (4) | text, padded to its room
//! ```
//!
//! A step that does not fit, such as a sum past 128 bits, is declined. The reducer then gets both
//! partial results, and adds them with numbers of any size.

use spillfold_buffer::{Accumulators, RawFold};
use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_record::block::load;

use crate::commands::rows::Position;
use crate::decimal::rescaled;
use crate::number::POWERS;

/// What a value is, as its first byte says.
pub(super) const PARTIAL: u8 = 0;
/// A column (4), then the text of a number that is too long for a partial result.
pub(super) const LONG_NUMBER: u8 = 1;
/// How often its key occurs (8).
pub(super) const OCCURRENCES: u8 = 2;
/// The text of a cell.
pub(super) const ITEM: u8 = 3;
/// Many [numbers](super::number_lists).
pub(super) const LIST: u8 = 4;
/// Many [texts](super::item_lists).
pub(super) const ITEMS: u8 = 5;

/// The scale of a field that has seen no number.
pub(super) const NO_NUMBER: u8 = u8::MAX;

const COUNT_SIZE: usize = 8;
const SUM_SIZE: usize = 17;
const EXTREME_SIZE: usize = 10;
const PICK_HEADER: usize = 20;

/// What a field of fixed size keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Measure {
    Rows,
    /// The cells that are not empty.
    Texts,
    Numbers,
    Sum,
    SumOfSquares,
    Least,
    Greatest,
}

impl Measure {
    pub fn reads_number(self) -> bool {
        self >= Self::Numbers
    }

    fn size(self) -> usize {
        match self {
            Self::Rows | Self::Texts | Self::Numbers => COUNT_SIZE,
            Self::Sum | Self::SumOfSquares => SUM_SIZE,
            Self::Least | Self::Greatest => EXTREME_SIZE,
        }
    }

    /// Sets this field, at the start of `field`, for `count` values with this sum or extreme.
    pub fn set(self, field: &mut [u8], count: u64, number: i128, scale: u8) {
        match self {
            Self::Rows | Self::Texts | Self::Numbers => {
                field[..COUNT_SIZE].copy_from_slice(&count.to_le_bytes())
            }
            Self::Least | Self::Greatest => self.start(0, [(field, (number as i64, scale))].into_iter()),
            Self::Sum | Self::SumOfSquares => {
                field[..16].copy_from_slice(&number.to_le_bytes());
                field[16] = scale;
            }
        }
    }

    /// Sets this field, at `at`, in the partial result of each of some rows, from its mantissa and scale.
    /// With [`NO_NUMBER`], a mantissa of 1 says that there is one, too long to be had here.
    pub fn start<'a>(self, at: usize, rows: impl Iterator<Item = (&'a mut [u8], (i64, u8))>) {
        match self {
            Self::Rows | Self::Texts | Self::Numbers => {
                rows.for_each(|(partial, number)| partial[at] = (number != (0, NO_NUMBER)).into())
            }
            Self::Least | Self::Greatest => rows.for_each(|(partial, (mantissa, scale))| {
                let field = &mut partial[at..at + EXTREME_SIZE];
                field[..8].copy_from_slice(&mantissa.to_le_bytes());
                field[8..].fill(scale);
            }),
            Self::Sum | Self::SumOfSquares => rows.for_each(|(partial, (mantissa, scale))| {
                let (field, mantissa) = (
                    &mut partial[at..at + SUM_SIZE],
                    if scale == NO_NUMBER { 0 } else { i128::from(mantissa) },
                );
                let (sum, scale) = if self == Self::Sum {
                    (mantissa, scale)
                } else {
                    (mantissa * mantissa, scale.saturating_mul(2))
                };
                field[..16].copy_from_slice(&sum.to_le_bytes());
                field[16] = scale;
            }),
        }
    }
}

/// A field of fixed size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub measure: Measure,
    pub column: usize,
    pub at: usize,
}

/// A field that keeps a column's first or last text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pick {
    pub column: usize,
    pub last: bool,
    /// Whether it shows a key, and so takes empty cells too.
    pub of_key: bool,
}

impl Pick {
    /// Appends the field for one row. One with no `text` has a position that any other beats.
    pub fn start(self, position: Position, text: Option<&[u8]>, out: &mut Bytes) {
        let (position, text) = text.map_or((self.nowhere(), &[][..]), |text| (position, text));
        // Some room to spare lets most later texts take its place.
        let room = if self.last { text.len().next_multiple_of(16) } else { text.len() };
        out.put(position);
        out.put((text.len() as u32).to_le_bytes());
        out.put((room as u32).to_le_bytes());
        out.extend(text);
        out.put_first([0; 16], room - text.len());
    }

    pub fn nowhere(self) -> Position {
        [if self.last { 0 } else { u8::MAX }; _]
    }

    /// Whether a text at `other` replaces one at `held`.
    pub fn prefers(self, other: Position, text: &[u8], held: Position) -> bool {
        if self.last { other >= held && !text.is_empty() } else { other < held }
    }
}

/// The position and text of the pick at `at`, and where the next starts.
#[inline]
pub(super) fn pick_at(partial: &[u8], at: usize) -> (Position, &[u8], usize) {
    let [len, room] = [12, 16].map(|field| u32::from_le_bytes(load(partial, at + field)) as usize);
    (load(partial, at), &partial[at + PICK_HEADER..][..len], at + PICK_HEADER + room)
}

#[inline(always)]
pub(super) fn count_at(partial: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(load(partial, at))
}

#[inline(always)]
pub(super) fn sum_at(partial: &[u8], at: usize) -> (i128, u8) {
    (i128::from_le_bytes(load(partial, at)), partial[at + 16])
}

/// The mantissa, its scale, and the greatest scale seen.
#[inline(always)]
pub(super) fn extreme_at(partial: &[u8], at: usize) -> (i64, u8, u8) {
    let field: [u8; 10] = load(partial, at);
    (i64::from_le_bytes(load(&field, 0)), field[8], field[9])
}

#[inline(always)]
fn sum_of((a, a_scale): (i128, u8), (b, b_scale): (i128, u8)) -> Option<(i128, u8)> {
    if a_scale == b_scale || b_scale == NO_NUMBER {
        return Some((a.checked_add(b)?, a_scale));
    }
    let scale = if a_scale == NO_NUMBER { return Some((b, b_scale)) } else { a_scale.max(b_scale) };
    Some((rescaled(a, (scale - a_scale).into())?.checked_add(rescaled(b, (scale - b_scale).into())?)?, scale))
}

/// The layout of a job's partial results.
#[derive(Debug, Default)]
pub(super) struct Slots {
    /// By measure, so that each kind of field is added in a loop of its own.
    pub fixed: Vec<Slot>,
    pub picks: Vec<Pick>,
    /// Where the counts, the sums, the least values and the greatest end. The picks come next.
    counts_end: usize,
    sums_end: usize,
    least_end: usize,
    pub fixed_end: usize,
}

impl Slots {
    /// Lays out `measures`, which are sorted, each with its column.
    pub fn new(measures: &[(Measure, usize)], picks: Vec<Pick>) -> Self {
        let size = |measures: &[(Measure, usize)]| {
            1 + measures.iter().map(|(measure, _)| measure.size()).sum::<usize>()
        };
        let end =
            |last: Measure| size(&measures[..measures.partition_point(|(measure, _)| *measure <= last)]);
        let slot = |(index, &(measure, column))| Slot { measure, column, at: size(&measures[..index]) };
        Self {
            fixed: measures.iter().enumerate().map(slot).collect(),
            picks,
            counts_end: end(Measure::Numbers),
            sums_end: end(Measure::SumOfSquares),
            least_end: end(Measure::Least),
            fixed_end: end(Measure::Greatest),
        }
    }

    /// Calls `each` with the place and contents of every pick of `other` that beats `held`'s, and `held`'s room.
    #[inline]
    fn for_each_better_pick<H: AsRef<[u8]> + ?Sized>(
        &self,
        held: &mut H,
        other: &[u8],
        mut each: impl FnMut(&mut H, usize, usize, Position, &[u8]),
    ) {
        let (mut at, mut other_at) = (self.fixed_end, self.fixed_end);
        for pick in &self.picks {
            let ((held_position, _, next), (position, text, other_next)) =
                (pick_at(held.as_ref(), at), pick_at(other, other_at));
            if pick.prefers(position, text, held_position) {
                each(held, at, next - at - PICK_HEADER, position, text);
            }
            (at, other_at) = (next, other_next);
        }
    }

    /// Adds the fields that may not fit, if they all do.
    #[inline]
    fn absorb_sums_and_picks(&self, held: &mut [u8], other: &[u8]) -> bool {
        let sums = || (self.counts_end..self.sums_end).step_by(SUM_SIZE);
        let mut fits = sums().all(|at| sum_of(sum_at(held, at), sum_at(other, at)).is_some());
        self.for_each_better_pick(held, other, |_, _, room, _, text| fits &= text.len() <= room);
        if fits {
            for at in sums() {
                let (sum, scale) = sum_of(sum_at(held, at), sum_at(other, at)).expect("it fits");
                held[at..at + 16].copy_from_slice(&sum.to_le_bytes());
                held[at + 16] = scale;
            }
            self.for_each_better_pick(held, other, |held, at, _, position, text| {
                held[at..at + 12].copy_from_slice(&position);
                held[at + 12..at + 16].copy_from_slice(&(text.len() as u32).to_le_bytes());
                held[at + PICK_HEADER..][..text.len()].copy_from_slice(text);
            });
        }
        fits
    }

    /// Adds one value to another if all of it fits.
    #[inline(always)]
    fn absorb(&self, held: &mut [u8], other: &[u8]) -> bool {
        let add_counts = |held: &mut [u8], other: &[u8], at: usize| {
            let total = count_at(held, at) + count_at(other, at);
            held[at..at + COUNT_SIZE].copy_from_slice(&total.to_le_bytes());
        };
        if held[0] | other[0] != PARTIAL {
            // The two have one key, so if either counts occurrences, both do.
            return (held[0] == OCCURRENCES).then(|| add_counts(held, other, 1)).is_some();
        }
        if (self.sums_end > self.counts_end || !self.picks.is_empty())
            && !self.absorb_sums_and_picks(held, other)
        {
            return false;
        }
        let (held, other) = (&mut held[..self.fixed_end], &other[..self.fixed_end]);
        let mut at = 1;
        while at < self.counts_end {
            add_counts(held, other, at);
            at += COUNT_SIZE;
        }
        at = self.sums_end;
        while let Some((field, other)) =
            held[at..].first_chunk_mut::<EXTREME_SIZE>().zip(other[at..].first_chunk::<EXTREME_SIZE>())
        {
            absorb_extreme(field, extreme_at(other, 0), at >= self.least_end);
            at += EXTREME_SIZE;
        }
        true
    }
}

#[inline(always)]
fn absorb_extreme(
    field: &mut [u8; EXTREME_SIZE],
    (other, other_scale, other_seen): (i64, u8, u8),
    greatest: bool,
) {
    let (held, scale, seen) = extreme_at(field, 0);
    if scale == other_scale {
        field[..8].copy_from_slice(
            &std::hint::select_unpredictable((other > held) == greatest, other, held).to_le_bytes(),
        );
        field[9] = seen.max(other_seen);
    } else if other_scale != NO_NUMBER {
        let times_unit =
            |mantissa: i64, scale: u8| i128::from(mantissa) * i128::from(POWERS[usize::from(scale)]);
        if scale == NO_NUMBER || (times_unit(other, scale) > times_unit(held, other_scale)) == greatest {
            field[..8].copy_from_slice(&other.to_le_bytes());
            field[8] = other_scale;
        }
        field[9] = if scale == NO_NUMBER { other_seen } else { seen.max(other_seen) };
    }
}

impl RawFold for &Slots {
    const COMMUTATIVE: bool = true;
    const VALUES_ARE_ACCUMULATORS: bool = true;

    #[inline(always)]
    fn add(&self, held: &mut [u8], value: &[u8], _: &mut Bytes) -> Result<bool> {
        Ok(self.absorb(held, value))
    }

    #[inline(always)]
    fn merge(&self, first: &[u8], rest: &mut Accumulators<'_>, out: &mut Bytes) -> Result<()> {
        let start = out.len();
        out.extend(first);
        while let Some(other) = rest.peek()
            && self.absorb(&mut out[start..], other)
        {
            rest.next();
        }
        Ok(())
    }
}
