//! Adding up one column of numbers for numbered keys, in a loop for each measure.

use spillfold_memory::simd;

use super::column::Column;
use super::partial::{Measure, NO_NUMBER};
use crate::number::POWERS;

/// With squares of no more than this, no sum of them overflows.
const MOST_FOR_SQUARES: i64 = 1 << 46;

pub(super) struct Tally {
    /// All values are brought to this many decimals, which is the most that any has had.
    scale: u8,
    /// The current grid's values, their scale, and whether all had it.
    values: Vec<i64>,
    values_scale: u8,
    is_regular: bool,
    exceptions: Vec<Exceptions>,
    /// Each of these has an entry for each key, if it is wanted.
    sums: Option<Vec<i128>>,
    squares: Option<Vec<i128>>,
    least: Option<Vec<i64>>,
    greatest: Option<Vec<i64>>,
}

/// The cells of one key that do not have the tally's scale.
#[derive(Clone, Copy, Default)]
struct Exceptions {
    empty: u32,
    /// How many numbers have fewer decimals, and the most that any of them has.
    coarse: u32,
    scale: u8,
}

impl Tally {
    pub fn new(measures: &[Measure]) -> Self {
        fn wanted<T>(measures: &[Measure], measure: Measure) -> Option<Vec<T>> {
            measures.contains(&measure).then(Vec::new)
        }
        Self {
            scale: 0,
            values: Vec::new(),
            values_scale: 0,
            is_regular: true,
            exceptions: Vec::new(),
            sums: wanted(measures, Measure::Sum),
            squares: wanted(measures, Measure::SumOfSquares),
            least: wanted(measures, Measure::Least),
            greatest: wanted(measures, Measure::Greatest),
        }
    }

    pub fn bytes_per_key(&self) -> usize {
        let count = |a: bool, b: bool| usize::from(a) + usize::from(b);
        size_of::<Exceptions>()
            + 16 * count(self.sums.is_some(), self.squares.is_some())
            + 8 * count(self.least.is_some(), self.greatest.is_some())
    }

    /// Whether the prepared values have more decimals than the totals, which must then be cleared first.
    pub fn is_too_coarse(&self) -> bool {
        self.values_scale > self.scale
    }

    /// Brings a column to one scale, and returns whether it fits.
    pub fn prepare(&mut self, column: &Column) -> bool {
        self.values_scale = self.scale.max(finest(column));
        let (scale, mut fits) = (self.values_scale, !column.has_long);
        self.is_regular = column.scales.iter().fold(true, |all, own| all & (*own == scale));
        self.values.clear();
        if self.is_regular {
            self.values.extend(&column.mantissas);
        } else {
            self.values.extend(column.mantissas.iter().zip(&column.scales).map(|(mantissa, own)| {
                let (value, overflows) =
                    mantissa.overflowing_mul(POWERS[usize::from(scale.saturating_sub(*own))] as i64);
                fits &= !overflows;
                value
            }));
        }
        let is_small = |value: &i64| (-MOST_FOR_SQUARES..MOST_FOR_SQUARES).contains(value);
        let all_are_small = || {
            simd::widest(
                #[inline(always)]
                || self.values.iter().fold(true, |all, value| all & is_small(value)),
            )
        };
        fits && (self.squares.is_none() || all_are_small())
    }

    /// Adds the prepared `column`, whose rows have the keys `numbers`, all below `keys`.
    pub fn add(&mut self, column: &Column, numbers: &[u32], keys: usize) {
        self.scale = self.values_scale;
        let rows = || numbers.iter().map(|number| *number as usize).zip(self.values.iter().copied());
        if let Some(sums) = &mut self.sums {
            sums.resize(keys, 0);
            rows().for_each(|(key, value)| sums[key] += i128::from(value));
        }
        if let Some(squares) = &mut self.squares {
            squares.resize(keys, 0);
            rows().for_each(|(key, value)| squares[key] += i128::from(value) * i128::from(value));
        }
        let or = |nothing: i64| {
            let present =
                move |((key, value), scale)| (key, if scale == &NO_NUMBER { nothing } else { value });
            rows().zip(&column.scales).map(present)
        };
        if let Some(least) = &mut self.least {
            least.resize(keys, i64::MAX);
            or(i64::MAX).for_each(|(key, value)| least[key] = least[key].min(value));
        }
        if let Some(greatest) = &mut self.greatest {
            greatest.resize(keys, i64::MIN);
            or(i64::MIN).for_each(|(key, value)| greatest[key] = greatest[key].max(value));
        }
        if !self.is_regular {
            self.exceptions.resize(keys, Exceptions::default());
            for (number, &scale) in numbers.iter().zip(&column.scales).filter(|row| *row.1 != self.scale) {
                let own = &mut self.exceptions[*number as usize];
                match scale {
                    NO_NUMBER => own.empty += 1,
                    _ => (own.coarse, own.scale) = (own.coarse + 1, own.scale.max(scale)),
                }
            }
        }
    }

    /// The values that were last added, and the scale of all that have been.
    pub fn values(&self) -> (&[i64], u8) {
        (&self.values, self.scale)
    }

    /// Sets `field` to a measure of a key that had so many `rows`.
    pub fn write(&self, measure: Measure, key: usize, rows: u32, field: &mut [u8]) {
        let own = self.exceptions.get(key).copied().unwrap_or_default();
        let count = rows - own.empty;
        if count == 0 {
            return measure.set(field, 0, 0, NO_NUMBER);
        }
        // A result has as many decimals as its own most precise value.
        let scale = if count > own.coarse { self.scale } else { own.scale };
        let unit = i128::from(POWERS[usize::from(self.scale - scale)]);
        let of = |totals: &Option<Vec<i128>>| totals.as_ref().expect("it is wanted")[key];
        let extreme = |totals: &Option<Vec<i64>>| i128::from(totals.as_ref().expect("it is wanted")[key]);
        let (number, unit, scale) = match measure {
            Measure::Sum => (of(&self.sums), unit, scale),
            Measure::SumOfSquares => (of(&self.squares), unit * unit, 2 * scale),
            Measure::Least => (extreme(&self.least), unit, scale),
            Measure::Greatest => (extreme(&self.greatest), unit, scale),
            _ => (0, 1, 0),
        };
        measure.set(field, count.into(), if unit == 1 { number } else { number / unit }, scale);
    }

    /// Forgets all keys.
    pub fn clear(&mut self) {
        self.exceptions = Vec::new();
        [&mut self.sums, &mut self.squares].into_iter().flatten().for_each(|totals| *totals = Vec::new());
        [&mut self.least, &mut self.greatest].into_iter().flatten().for_each(|totals| *totals = Vec::new());
    }
}

fn finest(column: &Column) -> u8 {
    // An empty cell's scale wraps round to the least.
    column.scales.iter().fold(0, |finest, scale| finest.max(scale.wrapping_add(1))).saturating_sub(1)
}
