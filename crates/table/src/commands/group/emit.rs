//! The mapper of a grouping: from rows to partial results, a column at a time.

use std::ops::Range;

use spillfold_cell::Type;
use spillfold_engine::Mapper;
use spillfold_error::{BadRecord, TaskResult};
use spillfold_memory::{Bytes, simd};

use super::few::Few;
use super::partial::{ITEM, LONG_NUMBER, Measure, NO_NUMBER, OCCURRENCES, PARTIAL};
use super::plan::{Plan, Stream};
use crate::commands::rows::{Out, position_of};
use crate::key::encode_number;
use crate::number::{NOT_SHORT, Number, short, word_at};
use crate::{Grid, Grids, ReadOptions, Row};

pub(super) struct Partials<'p> {
    plan: &'p Plan<'p>,
    /// The columns that must hold numbers.
    numeric: Vec<usize>,
    /// The fixed fields of each row's partial result. Those that are the same for all rows are set once.
    fixed: Vec<u8>,
    cells: Column,
    keys: Vec<Range<usize>>,
    encoded_keys: Bytes,
    /// How many cells hold the key, if a grid with few keys can be added up here.
    key_cells: Option<usize>,
    few: Few,
    /// The columns of the current grid that have numbers too long for a partial result.
    long: Vec<usize>,
}

impl<'p> Partials<'p> {
    pub fn new(plan: &'p Plan<'p>) -> Self {
        let of_slots =
            plan.slots.fixed.iter().filter(|slot| slot.measure.reads_number()).map(|slot| slot.column);
        let mut numeric: Vec<usize> = of_slots
            .chain(plan.key.parts.iter().filter(|part| part.numeric).map(|part| part.column))
            .collect();
        numeric.sort_unstable();
        numeric.dedup();
        let can_add_up = !plan.cell_types.is_empty()
            && plan.streams.is_empty()
            && plan.slots.picks.iter().all(|pick| pick.of_key)
            && numeric
                .iter()
                .all(|column| fits_field(plan.cell_types[*column]) && !plan.cell_types[*column].is_bytes())
            && plan.slots.fixed.iter().all(|slot| slot.measure != Measure::SumOfSquares);
        Self {
            plan,
            numeric,
            fixed: Vec::new(),
            cells: Column::default(),
            keys: Vec::new(),
            encoded_keys: Bytes::new(),
            key_cells: can_add_up
                .then(|| plan.key.parts.iter().map(|part| part.column + 1).max().unwrap_or(0)),
            few: Few::default(),
            long: Vec::new(),
        }
    }

    /// A cell that aggregates do not skip.
    #[inline]
    fn text<'r>(&self, row: &Row<'r>, column: usize) -> Option<&'r [u8]> {
        let is_missing =
            |text: &[u8]| self.plan.options.missing.iter().any(|missing| missing.as_bytes() == text);
        match row.type_of(column) {
            Some(kind) => row.plain(column).filter(|text| !kind.is_bytes() || !is_missing(text)),
            None => Some(row.cell(column)).filter(|text| !text.is_empty() && !is_missing(text)),
        }
    }

    /// Fills in the fixed fields. It reads every number, so nothing can be wrong with a row afterwards.
    fn measure(&mut self, grid: &Grid<'_>) -> Result<(), BadRecord> {
        let (slots, size) = (&self.plan.slots.fixed, self.plan.slots.fixed_end);
        while self.fixed.len() < grid.count() * size {
            let start = self.fixed.len();
            self.fixed.resize(start + size, PARTIAL);
            slots
                .iter()
                .filter(|slot| slot.measure == Measure::Rows)
                .for_each(|slot| self.fixed[start + slot.at] = 1);
        }
        self.long.clear();
        for &column in &self.numeric {
            if self.cells.read(grid, column, self.plan.options)? {
                self.long.push(column);
            }
            for slot in slots.iter().filter(|slot| slot.column == column && slot.measure.reads_number()) {
                let cells = self.cells.mantissas.iter().copied().zip(self.cells.scales.iter().copied());
                slot.measure.start(slot.at, self.fixed.chunks_exact_mut(size).zip(cells));
            }
        }
        for slot in slots.iter().filter(|slot| slot.measure == Measure::Texts) {
            for (index, row) in grid.rows().enumerate() {
                self.fixed[index * size + slot.at] = self.text(&row, slot.column).is_some().into();
            }
        }
        Ok(())
    }

    /// Emits one partial result for each key of a grid whose keys have been numbered.
    fn emit_totals(&self, grid: &Grid<'_>, out: &mut Out<'_>) -> Result<(), BadRecord> {
        let (few, size) = (&self.few, self.plan.slots.fixed_end);
        let mut partials = vec![PARTIAL; few.firsts.len() * size];
        for &slot in &self.plan.slots.fixed {
            match slot.measure {
                Measure::Rows => few.total(slot, 0, std::iter::repeat((0, true)), &mut partials),
                Measure::Texts => {
                    let rows = grid.rows().map(|row| (0, self.text(&row, slot.column).is_some()));
                    few.total(slot, 0, rows, &mut partials)
                }
                _ => {
                    let (kind, (data, places)) =
                        (self.plan.cell_types[slot.column], grid.column(slot.column));
                    let number = |place: Range<usize>| {
                        if place.is_empty() { (0, false) } else { (kind.integer(&data[place]) as i64, true) }
                    };
                    few.total(slot, kind.scale(), places.map(number), &mut partials)
                }
            }
        }
        let mut keys = few.firsts.iter().zip(partials.chunks_exact(size));
        keys.try_for_each(|(first, partial)| self.emit_partial(&grid.tagged_row(*first), partial, out))
    }

    /// Emits a record for a row's group, under `stream` if there are any, and then `key`.
    #[inline(always)]
    fn emit(
        &self,
        row: &Row<'_>,
        stream: usize,
        key: impl FnOnce(&mut Bytes),
        value: impl FnOnce(&mut Bytes),
        out: &mut Out<'_>,
    ) -> Result<(), BadRecord> {
        let write_key = |out: &mut Bytes| {
            self.plan.key.encode(row, self.plan.options, out)?;
            out.put_first([stream as u8], self.plan.key.closed.into());
            key(out);
            Ok(())
        };
        out.emit_with(write_key, |out| {
            value(out);
            Ok(())
        })
    }

    fn emit_partial(&self, row: &Row<'_>, fixed: &[u8], out: &mut Out<'_>) -> Result<(), BadRecord> {
        let position = position_of(row, out);
        let value = |out: &mut Bytes| {
            out.extend(fixed);
            for pick in &self.plan.slots.picks {
                let text =
                    if pick.of_key { Some(row.cell(pick.column)) } else { self.text(row, pick.column) };
                pick.start(
                    position,
                    text.map(|text| if self.plan.picks_tokens { row.token(pick.column) } else { text }),
                    out,
                );
            }
        };
        self.emit(row, 0, |_| {}, value, out)?;
        for &column in &self.long {
            if matches!(self.plan.options.number_in(row, column)?, Number::Rare(_)) {
                let parts = [&[LONG_NUMBER][..], &(column as u32).to_le_bytes(), row.cell(column)];
                self.emit(row, 0, |_| {}, |out| parts.iter().for_each(|part| out.extend(part)), out)?;
            }
        }
        Ok(())
    }

    fn emit_to_stream(
        &self,
        row: &Row<'_>,
        stream: Stream,
        number: usize,
        out: &mut Out<'_>,
    ) -> Result<(), BadRecord> {
        let once = |out: &mut Bytes| out.put([OCCURRENCES, 1, 0, 0, 0, 0, 0, 0, 0]);
        match stream {
            Stream::Numbers { column } => match self.plan.options.number_in(row, column)? {
                Number::Empty => Ok(()),
                value => self.emit(row, number, |out| encode_number(&value, out), once, out),
            },
            Stream::Texts { column } => self.text(row, column).map_or(Ok(()), |text| {
                let key = |out: &mut Bytes| match row.type_of(column) {
                    Some(kind) => kind.write_key(Some(text), out),
                    None => out.extend(text),
                };
                self.emit(row, number, key, once, out)
            }),
            Stream::Items { column, .. } => self.text(row, column).map_or(Ok(()), |_| {
                let position = position_of(row, out);
                let item = |out: &mut Bytes| {
                    out.push(ITEM);
                    row.write_text(column, out);
                };
                self.emit(row, number, |out| out.put(position), item, out)
            }),
        }
    }
}

/// The numbers of one column of a grid.
#[derive(Default)]
struct Column {
    mantissas: Vec<i64>,
    /// [`NO_NUMBER`] for an empty cell, and for a number that is too long. Its mantissa is then 0, or 1 if it is there.
    scales: Vec<u8>,
}

impl Column {
    /// Reads a column, and returns whether any of its numbers is too long.
    fn read(&mut self, grid: &Grid<'_>, column: usize, options: &ReadOptions) -> Result<bool, BadRecord> {
        self.mantissas.resize(grid.count(), 0);
        self.scales.resize(grid.count(), 0);
        if let Some(kind) = grid.type_of(column).filter(|kind| !kind.is_bytes()) {
            return Ok(self.read_plain(grid, column, kind, options));
        }
        let (mantissas, scales, point) = (&mut self.mantissas[..], &mut self.scales[..], options.point());
        let (data, places) = grid.column(column);
        for (place, (mantissa, scale)) in places.zip(mantissas.iter_mut().zip(&mut *scales)) {
            let (word, len) = word_at(data, place);
            (*mantissa, *scale) = (word as i64, len);
        }
        let worst = simd::widest(
            #[inline(always)]
            || {
                let mut worst = 0;
                for (mantissa, scale) in mantissas.iter_mut().zip(&mut *scales) {
                    let number = short(*mantissa as u64, *scale, point);
                    (*mantissa, *scale, worst) = (number.0 as i64, number.1, worst.max(number.1));
                }
                worst
            },
        );
        let mut has_long = false;
        for (index, place) in
            grid.column(column).1.enumerate().take(if worst == NOT_SHORT { usize::MAX } else { 0 })
        {
            if scales[index] == NOT_SHORT {
                let refusal =
                    || options.not_a_number(&grid.rows().nth(index).expect("it has this cell"), column);
                (mantissas[index], scales[index]) =
                    field(options.number(&data[place]).ok_or_else(refusal)?, &mut has_long);
            }
        }
        Ok(has_long)
    }

    fn read_plain(&mut self, grid: &Grid<'_>, column: usize, kind: Type, options: &ReadOptions) -> bool {
        let ((data, places), mut has_long) = (grid.column(column), false);
        let fields = places.map(|place| &data[place]).zip(self.mantissas.iter_mut().zip(&mut self.scales));
        if fits_field(kind) {
            for (plain, (mantissa, scale)) in fields {
                (*mantissa, *scale) = if plain.is_empty() {
                    (0, NO_NUMBER)
                } else {
                    (kind.integer(plain) as i64, kind.scale())
                };
            }
        } else {
            for (plain, (mantissa, scale)) in fields {
                (*mantissa, *scale) =
                    field(options.number_of(kind, plain).expect("its type is of numbers"), &mut has_long);
            }
        }
        has_long
    }
}

/// Whether every value of a type fits the mantissa and scale of a partial result.
fn fits_field(kind: Type) -> bool {
    !kind.is_float() && kind.width().is_some_and(|width| width + usize::from(kind.is_unsigned()) <= 8)
}

/// A number as a [`Column`] holds it.
#[inline]
fn field(number: Number, has_long: &mut bool) -> (i64, u8) {
    match number {
        Number::Small(mantissa, scale) => (mantissa, scale),
        Number::Empty => (0, NO_NUMBER),
        Number::Rare(_) => {
            *has_long = true;
            (1, NO_NUMBER)
        }
    }
}

impl Mapper<Grids> for Partials<'_> {
    type Key = Vec<u8>;
    type Value = Vec<u8>;
    const SEES_SPLITS: bool = false;

    fn map(&mut self, grid: Grid<'_>, out: &mut Out<'_>) -> TaskResult {
        if self.plan.key.whole.is_some_and(|whole| whole.by_cell)
            && grid.rows().any(|row| row.width() > self.plan.key_width)
        {
            return Err(BadRecord("the row has more cells than the header, which leaves no column for its count; name the columns with -k".into()).into());
        }
        if self.key_cells.is_some_and(|cells| grid.count() > 1 && self.few.number_keys(&grid, cells)) {
            return Ok(self.emit_totals(&grid, out)?);
        }
        self.measure(&grid)?;
        let (plan, partials) = (self.plan, self.fixed.chunks_exact(self.plan.slots.fixed_end));
        if let [part] = plan.key.parts[..]
            && plan.key.is_bare()
            && plan.slots.picks.is_empty()
            && self.long.is_empty()
        {
            let (data, keys) = grid.column(part.column);
            self.keys.clear();
            self.keys.extend(keys);
            out.emit_column(data, &self.keys, &self.fixed, plan.slots.fixed_end);
            return Ok(());
        }
        let is_simple = plan.slots.picks.is_empty() && plan.streams.is_empty() && self.long.is_empty();
        if is_simple
            && grid.count() > 1
            && plan.key.whole.is_none()
            && plan.key.parts.iter().all(|part| part.typed.is_some())
        {
            self.keys.clear();
            self.encoded_keys.clear();
            for row in grid.rows() {
                let start = self.encoded_keys.len();
                plan.key.encode_typed(&row, &mut self.encoded_keys);
                self.keys.push(start..self.encoded_keys.len());
            }
            out.emit_column(self.encoded_keys.padded(), &self.keys, &self.fixed, plan.slots.fixed_end);
            return Ok(());
        }
        for (row, partial) in grid.rows().zip(partials) {
            self.emit_partial(&row, partial, out)?;
            for (stream, number) in plan.streams.iter().zip(1..) {
                self.emit_to_stream(&row, *stream, number, out)?;
            }
        }
        Ok(())
    }
}
