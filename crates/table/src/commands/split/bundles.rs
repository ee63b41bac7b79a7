//! The mapper of `split` from Parquet to Parquet. Rows that share a key go on in [bundles](bundle), and so
//! are never taken out of their columns.

use spillfold_cell::batch::Gathered;
use spillfold_cell::bundle::{self, Cutter};
use spillfold_engine::Mapper;
use spillfold_error::{BadRecord, TaskResult};
use spillfold_memory::Bytes;

use super::names::check_key;
use crate::commands::key_numbers::KeyNumbers;
use crate::commands::rows::{Out, Rows};
use crate::{Grid, Grids};

/// Fewer rows are quicker as rows.
const FEWEST_ROWS: usize = 5;
/// Only a few keys matter at a time, so more memory is better spent on the buffer.
pub(super) const MOST_MEMORY: usize = 2 << 20;
/// So many lots keep their memory from one grid to the next.
const KEPT_LOTS: usize = 24;

pub(super) struct Bundler<'a> {
    rows: &'a Rows<'a>,
    keys: KeyNumbers,
    /// For each number of a key, one more than the place of its lot, or 0 if the current grid has none.
    places: Vec<u16>,
    /// The first `used` are the current grid's.
    lots: Vec<Lot>,
    used: usize,
    row: Gathered,
    bundle: Bytes,
}

/// The rows of a grid that have one key.
#[derive(Default)]
struct Lot {
    key: Bytes,
    rows: Vec<u32>,
}

/// Has a grid come again row by row. Nothing of it may have been emitted.
fn row_by_row<T>() -> TaskResult<T> {
    Err(BadRecord(String::new()).into())
}

impl<'a> Bundler<'a> {
    /// A mapper that takes up to `memory`, half of it for the numbers of keys.
    pub fn new(rows: &'a Rows<'a>, memory: usize) -> Self {
        let (places, lots, used, row, bundle) = Default::default();
        Self { rows, keys: KeyNumbers::new(&rows.key, memory / 2, 4), places, lots, used, row, bundle }
    }

    fn sort_into_lots(&mut self, grid: &Grid<'_>) -> TaskResult {
        if !self.keys.number_afresh(grid, || self.places.clear()) {
            return row_by_row();
        }
        self.places.resize(self.keys.count(), 0);
        self.used = 0;
        self.lots.truncate(KEPT_LOTS);
        let sorted = (0..grid.count()).try_for_each(|index| {
            let number = self.keys.numbers[index] as usize;
            if self.places[number] == 0 {
                self.places[number] = self.find_lot(grid, index)? as u16 + 1;
            }
            self.lots[usize::from(self.places[number]) - 1].rows.push(index as u32);
            Ok(())
        });
        self.keys.numbers.iter().for_each(|number| self.places[*number as usize] = 0);
        sorted
    }

    /// The place of the lot for a row's key. Two numbers can share one, as `7` and `007` may.
    #[inline(never)]
    fn find_lot(&mut self, grid: &Grid<'_>, index: usize) -> TaskResult<usize> {
        if self.used * FEWEST_ROWS >= grid.count() {
            return row_by_row();
        }
        self.lots.resize_with(self.lots.len().max(self.used + 1), Lot::default);
        let (earlier, [lot, ..]) = self.lots.split_at_mut(self.used) else { unreachable!("it was added") };
        let row = grid.lone_row(index, &mut self.row);
        check_key(&self.rows.key.parts, &row)?;
        lot.key.clear();
        lot.rows.clear();
        self.rows.key.encode(&row, self.rows.options, &mut lot.key)?;
        Ok(earlier.iter().position(|other| *other.key == *lot.key).unwrap_or_else(|| {
            self.used += 1;
            earlier.len()
        }))
    }
}

impl Mapper<Grids> for Bundler<'_> {
    type Key = Vec<u8>;
    type Value = Vec<u8>;
    const SEES_SPLITS: bool = false;

    fn map(&mut self, grid: Grid<'_>, out: &mut Out<'_>) -> TaskResult {
        if grid.count() == 1 {
            let row = grid.row(0);
            return check_key(&self.rows.key.parts, &row).and_then(|()| self.rows.emit(&row, &[], out));
        }
        let Some(batch) = grid.batch() else { return row_by_row() };
        self.sort_into_lots(&grid)?;
        let cutter = Cutter::new(batch);
        for Lot { key, rows } in &self.lots[..self.used] {
            let (mut rest, mut most) = (&rows[..], cutter.usual_rows);
            while !rest.is_empty() {
                let some = &rest[..rest.len().div_ceil(rest.len().div_ceil(most))];
                if some.len() < FEWEST_ROWS {
                    // Their key has been checked, and their cells are written as they were read.
                    let emit = |index: &u32| {
                        self.rows.emit(&grid.lone_row(*index as usize, &mut self.row), &[], out)
                    };
                    some.iter().try_for_each(emit)?;
                } else if cutter.write(some, &mut self.bundle) {
                    out.emit_folded(key, &self.bundle[..], some.len() as u64);
                } else {
                    most = some.len() / 2;
                    continue;
                }
                rest = &rest[some.len()..];
            }
        }
        self.row.release();
        self.bundle.clear_and_limit(2 * bundle::LARGEST);
        Ok(())
    }
}
