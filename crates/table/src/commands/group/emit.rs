//! The mapper of a grouping: from rows to partial results, a column at a time.

use std::ops::Range;

use spillfold_engine::Mapper;
use spillfold_error::{BadRecord, TaskResult};
use spillfold_memory::Bytes;

use super::column::Column;
use super::partial::{LONG_NUMBER, Measure, PARTIAL};
use super::plan::Plan;
use super::streams::{emit, emit_value};
use super::tallies::Tallies;
use crate::commands::rows::{Out, position_of};
use crate::{Grid, Grids};

pub(super) struct Partials<'p> {
    plan: &'p Plan<'p>,
    /// The current grid's numbers, for each of the plan's columns of them.
    columns: Vec<Column>,
    tallies: Option<Tallies<'p>>,
    /// The fixed fields of each row's partial result. Those that are the same for all rows are set once.
    fixed: Vec<u8>,
    /// Where each row's key is, in the grid or in `encoded_keys`.
    keys: Vec<Range<usize>>,
    encoded_keys: Bytes,
}

impl<'p> Partials<'p> {
    /// A mapper that may spend `memory` on adding up rows itself.
    pub fn new(plan: &'p Plan<'p>, memory: usize) -> Self {
        Self {
            plan,
            columns: plan.measured.iter().map(|_| Column::default()).collect(),
            tallies: Tallies::new(plan, memory),
            fixed: Vec::new(),
            keys: Vec::new(),
            encoded_keys: Bytes::new(),
        }
    }

    /// Fills in the fixed fields.
    fn measure(&mut self, grid: &Grid<'_>) {
        let (plan, size) = (self.plan, self.plan.slots.fixed_end);
        while self.fixed.len() < grid.count() * size {
            let start = self.fixed.len();
            self.fixed.resize(start + size, PARTIAL);
            let counts = plan.slots.fixed.iter().filter(|slot| slot.measure == Measure::Rows);
            counts.for_each(|slot| self.fixed[start + slot.at] = 1);
        }
        for slot in &plan.slots.fixed {
            if slot.measure.reads_number() {
                let column = &self.columns[plan.place_of(slot.column)];
                let cells = column.mantissas.iter().copied().zip(column.scales.iter().copied());
                slot.measure.start(slot.at, self.fixed.chunks_exact_mut(size).zip(cells));
            } else if slot.measure == Measure::Texts {
                for (index, row) in grid.rows().enumerate() {
                    self.fixed[index * size + slot.at] = plan.text(&row, slot.column).is_some().into();
                }
            }
        }
    }

    /// Emits a partial result for each row. All keys are made first, so a bad one comes before any record.
    fn emit_rows(&mut self, grid: &Grid<'_>, out: &mut Out<'_>) -> Result<(), BadRecord> {
        let (plan, size) = (self.plan, self.plan.slots.fixed_end);
        self.measure(grid);
        self.keys.clear();
        let data = if let ([part], true) = (&plan.key.parts[..], plan.key.is_bare()) {
            self.keys.resize(grid.count(), 0..0);
            grid.zip_column(part.column, &mut self.keys, |place, key| *key = place);
            grid.data()
        } else {
            self.encoded_keys.clear();
            for row in grid.rows() {
                let start = self.encoded_keys.len();
                plan.encode_key(&row, &mut self.encoded_keys)?;
                self.keys.push(start..self.encoded_keys.len());
            }
            self.encoded_keys.padded()
        };
        if plan.slots.picks.is_empty()
            && plan.streams.is_empty()
            && !self.columns.iter().any(|own| own.has_long)
        {
            out.emit_column(data, &self.keys, &self.fixed, size);
            return Ok(());
        }
        if !plan.has_partials() {
            for (index, place) in self.keys.iter().enumerate() {
                // Any record shows that its group is there.
                if !self.emit_values(&data[place.clone()], grid, index, out)? {
                    out.emit(&data[place.clone()], &[PARTIAL][..]);
                }
            }
            return Ok(());
        }
        for (index, (row, fixed)) in grid.rows().zip(self.fixed.chunks_exact(size)).enumerate() {
            let (key, position) = (&data[self.keys[index].clone()], position_of(&row, out));
            let value = |out: &mut Bytes| {
                out.extend(fixed);
                plan.start_picks(&row, position, out);
            };
            emit(|out| out.extend(key), value, out);
            for (column, _) in plan.measured.iter().zip(&self.columns).filter(|(_, own)| own.is_long(index)) {
                let parts = [&[LONG_NUMBER][..], &(*column as u32).to_le_bytes(), row.cell(*column)];
                emit(|out| out.extend(key), |out| parts.iter().for_each(|part| out.extend(part)), out);
            }
            self.emit_values(key, grid, index, out)?;
        }
        Ok(())
    }

    /// Emits the values of row `index`, whose partial results have the key `group`, and returns whether it has any.
    #[inline(always)]
    fn emit_values(
        &self,
        group: &[u8],
        grid: &Grid<'_>,
        index: usize,
        out: &mut Out<'_>,
    ) -> Result<bool, BadRecord> {
        let mut has_any = false;
        for stream in 0..self.plan.streams.len() {
            has_any |= emit_value(self.plan, (group, stream), (grid, &self.columns, index), out)?;
        }
        Ok(has_any)
    }
}

impl Mapper<Grids> for Partials<'_> {
    type Key = Vec<u8>;
    type Value = Vec<u8>;
    const SEES_SPLITS: bool = false;

    fn map(&mut self, grid: Grid<'_>, out: &mut Out<'_>) -> TaskResult {
        let plan = self.plan;
        if plan.key.whole.is_some_and(|whole| whole.by_cell) && grid.width() > plan.key_width {
            let cause = "the row has more cells than the header, which leaves no column for its count; \
                         name the columns with -k";
            return Err(BadRecord(cause.into()).into());
        }
        for (column, own) in plan.measured.iter().zip(&mut self.columns) {
            own.read(&grid, *column, plan.options)?;
        }
        self.tallies.take_if(|tallies| tallies.are_given_up());
        if !self.tallies.as_mut().map_or(Ok(false), |tallies| tallies.add(&grid, &self.columns, out))? {
            let emitted = self.emit_rows(&grid, out);
            // The memory for a large record is only on loan.
            self.encoded_keys.clear_and_limit(out.settings().io_size());
            return Ok(emitted?);
        }
        Ok(())
    }

    fn cleanup(&mut self, out: &mut Out<'_>) -> TaskResult {
        self.tallies.iter_mut().for_each(|tallies| tallies.emit(out));
        Ok(())
    }
}
