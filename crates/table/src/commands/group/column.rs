//! The numbers of one column of a grid.

use spillfold_cell::Type;
use spillfold_error::BadRecord;
use spillfold_memory::simd;
use spillfold_record::block::load;

use super::partial::NO_NUMBER;
use crate::number::{NOT_SHORT, Number, Numeral};
use crate::{Grid, ReadOptions};

#[derive(Default)]
pub(super) struct Column {
    pub mantissas: Vec<i64>,
    /// [`NO_NUMBER`] for an empty cell, and for a number that is too long. Its mantissa is then 0, or 1 if it is there.
    pub scales: Vec<u8>,
    pub has_long: bool,
    /// The first of the two words of each cell's text.
    highs: Vec<u64>,
}

impl Column {
    pub fn read(&mut self, grid: &Grid<'_>, column: usize, options: &ReadOptions) -> Result<(), BadRecord> {
        self.mantissas.resize(grid.count(), 0);
        self.scales.resize(grid.count(), 0);
        self.has_long = false;
        if let Some(kind) = grid.type_of(column).filter(|kind| !kind.is_bytes()) {
            self.read_plain(grid, column, kind, options);
        } else if self.read_short(grid, column, options.point()) | self.doubt(options.missing_numbers()) {
            let mut from = 0;
            while let Some(short) = memchr::memchr(NOT_SHORT, &self.scales[from..]) {
                let (index, row) = (from + short, grid.row(from + short));
                self.set(
                    index,
                    options.number(row.cell(column)).ok_or_else(|| options.not_a_number(&row, column))?,
                );
                from = index + 1;
            }
        }
        Ok(())
    }

    /// Reads all cells at once, and returns whether any is left as [`NOT_SHORT`].
    #[inline(never)]
    fn read_short(&mut self, grid: &Grid<'_>, column: usize, point: u8) -> bool {
        self.highs.resize(grid.count(), 0);
        let (highs, lows, lens) = (&mut self.highs[..], &mut self.mantissas[..], &mut self.scales[..]);
        let (data, fields) = (grid.data(), highs.iter_mut().zip(&mut *lows).zip(&mut *lens));
        grid.zip_column(
            column,
            fields,
            #[inline(always)]
            |place, ((high, low), len)| {
                let numeral = Numeral::at(data, place);
                (*high, *low, *len) = (numeral.high, numeral.low as i64, numeral.len);
            },
        );
        simd::widest(
            #[inline(always)]
            || {
                let mut worst = 0;
                for ((high, low), len) in highs.iter().zip(lows).zip(lens) {
                    (*low, *len) = Numeral { high: *high, low: *low as u64, len: *len }.read(point);
                    worst = worst.max(*len);
                }
                worst == NOT_SHORT
            },
        )
    }

    /// Leaves the cells with these values as [`NOT_SHORT`], and returns whether there are any values.
    fn doubt(&mut self, numbers: impl Iterator<Item = (i64, u8)>) -> bool {
        numbers.fold(false, |_, number| {
            let cells = self.mantissas.iter().zip(&mut self.scales);
            cells
                .filter(|(mantissa, scale)| (**mantissa, **scale) == number)
                .for_each(|(_, scale)| *scale = NOT_SHORT);
            true
        })
    }

    #[inline(never)]
    fn read_plain(&mut self, grid: &Grid<'_>, column: usize, kind: Type, options: &ReadOptions) {
        let data = grid.data();
        // The bits that a value lacks of a word, if it always fits a mantissa.
        let unused = match kind.width() {
            Some(width @ (4 | 8)) if !kind.is_float() && !kind.is_unsigned() => 64 - 8 * width,
            _ => {
                return grid.zip_column(column, 0.., |place, index| {
                    self.set(index, options.number_of(kind, &data[place]).expect("its type is of numbers"))
                });
            }
        };
        let own_scale = kind.scale();
        if let Some(words) = grid.words(column) {
            self.mantissas
                .iter_mut()
                .zip(words)
                .for_each(|(mantissa, word)| *mantissa = i64::from_le_bytes(*word));
            return self.scales.fill(own_scale);
        }
        grid.zip_column(
            column,
            self.mantissas.iter_mut().zip(&mut self.scales),
            |place, (mantissa, scale)| {
                let number = i64::from_le_bytes(load(data, place.start)) << unused >> unused;
                (*mantissa, *scale) =
                    if place.end > place.start { (number, own_scale) } else { (0, NO_NUMBER) };
            },
        );
    }

    #[inline]
    pub fn is_long(&self, index: usize) -> bool {
        self.has_long && (self.mantissas[index], self.scales[index]) == (1, NO_NUMBER)
    }

    #[inline]
    fn set(&mut self, index: usize, number: Number) {
        self.has_long |= matches!(number, Number::Rare(_));
        (self.mantissas[index], self.scales[index]) = match number {
            Number::Small(mantissa, scale) => (mantissa, scale),
            Number::Empty => (0, NO_NUMBER),
            Number::Rare(_) => (1, NO_NUMBER),
        };
    }
}
