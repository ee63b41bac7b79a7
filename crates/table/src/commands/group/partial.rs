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
use crate::number::{Number, POWERS};

/// What a value is, as its first byte says.
pub(super) const PARTIAL: u8 = 0;
/// A column (4), then the text of a number that is too long for a partial result.
pub(super) const LONG_NUMBER: u8 = 1;
/// How often its key occurs (8).
pub(super) const OCCURRENCES: u8 = 2;
/// The text of a cell.
pub(super) const ITEM: u8 = 3;

/// The scale of a field that has seen no number.
pub(super) const NO_NUMBER: u8 = u8::MAX;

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
            Self::Rows | Self::Texts | Self::Numbers => 8,
            Self::Sum | Self::SumOfSquares => 17,
            Self::Least | Self::Greatest => 10,
        }
    }

    /// Appends the field for one row. A number that is too long counts, but is left out of the rest.
    #[inline(always)]
    pub fn start(self, number: &Number, out: &mut Bytes) {
        let (mantissa, scale) =
            if let Number::Small(mantissa, scale) = number { (*mantissa, *scale) } else { (0, NO_NUMBER) };
        match self {
            Self::Rows | Self::Texts | Self::Numbers => {
                out.put(u64::from(!matches!(number, Number::Empty)).to_le_bytes())
            }
            Self::Sum => {
                out.put(i128::from(mantissa).to_le_bytes());
                out.push(scale);
            }
            Self::SumOfSquares => {
                out.put(i128::from(mantissa).pow(2).to_le_bytes());
                out.push(scale.saturating_mul(2));
            }
            Self::Least | Self::Greatest => {
                out.put(mantissa.to_le_bytes());
                out.put([scale; 2]);
            }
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
    /// By column, so that each cell is read once.
    pub fixed: Vec<Slot>,
    pub picks: Vec<Pick>,
    /// Where the picks start.
    pub fixed_end: usize,
    /// Whether any step can be declined.
    may_decline: bool,
}

impl Slots {
    pub fn new(mut measures: Vec<(usize, Measure)>, picks: Vec<Pick>) -> Self {
        measures.sort_unstable();
        measures.dedup();
        let mut slots = Self { may_decline: !picks.is_empty(), picks, fixed_end: 1, fixed: Vec::new() };
        for (column, measure) in measures {
            slots.fixed.push(Slot { measure, column, at: slots.fixed_end });
            slots.fixed_end += measure.size();
            slots.may_decline |= matches!(measure, Measure::Sum | Measure::SumOfSquares);
        }
        slots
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

    #[inline(always)]
    fn fits(&self, held: &mut [u8], other: &[u8]) -> bool {
        let mut fits = true;
        for slot in &self.fixed {
            if matches!(slot.measure, Measure::Sum | Measure::SumOfSquares) {
                fits &= sum_of(sum_at(held, slot.at), sum_at(other, slot.at)).is_some();
            }
        }
        if !self.picks.is_empty() {
            self.for_each_better_pick(held, other, |_, _, room, _, text| fits &= text.len() <= room);
        }
        fits
    }

    /// Adds one value to another if all of it fits.
    #[inline(always)]
    fn absorb(&self, held: &mut [u8], other: &[u8]) -> bool {
        let add_counts = |held: &mut [u8], at: usize| {
            let total = count_at(held, at) + count_at(other, at);
            held[at..at + 8].copy_from_slice(&total.to_le_bytes());
        };
        if held[0] | other[0] != PARTIAL {
            // The two have one key, so if either counts occurrences, both do.
            return (held[0] == OCCURRENCES).then(|| add_counts(held, 1)).is_some();
        }
        if self.may_decline && !self.fits(held, other) {
            return false;
        }
        for &Slot { measure, at, .. } in &self.fixed {
            if measure <= Measure::Numbers {
                add_counts(held, at);
            } else if measure >= Measure::Least {
                absorb_extreme(&mut held[at..at + 10], extreme_at(other, at), measure == Measure::Greatest);
            } else if let Some((sum, scale)) = sum_of(sum_at(held, at), sum_at(other, at)) {
                held[at..at + 16].copy_from_slice(&sum.to_le_bytes());
                held[at + 16] = scale;
            }
        }
        if !self.picks.is_empty() {
            self.for_each_better_pick(held, other, |held, at, _, position, text| {
                held[at..at + 12].copy_from_slice(&position);
                held[at + 12..at + 16].copy_from_slice(&(text.len() as u32).to_le_bytes());
                held[at + PICK_HEADER..][..text.len()].copy_from_slice(text);
            });
        }
        true
    }
}

#[inline(always)]
fn absorb_extreme(field: &mut [u8], (other, other_scale, other_seen): (i64, u8, u8), greatest: bool) {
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
