//! Adding up the rows of a grouping inside the mapper, for as long as its keys are few.
//!
//! A row then costs a few steps in tight loops, and only one partial result for each key is emitted.

use spillfold_cell::batch::Gathered;
use spillfold_error::BadRecord;
use spillfold_memory::{Bytes, simd};

use super::column::Column;
use super::emit::{emit, stream_key};
use super::lists::{BYTES_PER_NUMBER, Lists};
use super::partial::{Measure, PARTIAL};
use super::plan::{Plan, Stream};
use super::tally::Tally;
use crate::Grid;
use crate::commands::key_numbers::{KeyNumbers, Outcome};
use crate::commands::rows::{Out, Position, position_at, position_of};

/// What the encoded key and the picks of a group are taken to need. They are emitted early if they need more.
const USUAL_START: usize = 48;

pub(super) struct Tallies<'p> {
    plan: &'p Plan<'p>,
    keys: KeyNumbers,
    /// The encoded key of each group and then its picks, and where each of those two starts.
    starts: Bytes,
    places: Vec<[u32; 2]>,
    most_starts: usize,
    /// How many rows each group has, and all together.
    rows: Vec<u32>,
    all_rows: usize,
    /// For each of the plan's columns of numbers.
    numbers: Vec<Tally>,
    /// For each stream of numbers, which are the first streams: its place among those, and what waits to be emitted.
    lists: Vec<(usize, Lists)>,
    most_listed: usize,
    /// Columns whose cells are counted, each with its counts.
    texts: Vec<(usize, Vec<u32>)>,
    /// Where the last grid starts. A key's first row is its earliest only while this does not go back.
    position: Position,
}

impl<'p> Tallies<'p> {
    /// Tallies in so much `memory`, and as much again for quantiles, unless the plan picks values or has nothing to add up.
    pub fn new(plan: &'p Plan<'p>, memory: usize) -> Option<Self> {
        let tally = |column: &usize| {
            let slots = plan.slots.fixed.iter().filter(|slot| slot.column == *column);
            Tally::new(&slots.map(|slot| slot.measure).collect::<Vec<_>>())
        };
        let numbers: Vec<Tally> = plan.measured.iter().map(tally).collect();
        let counted = plan.slots.fixed.iter().filter(|slot| slot.measure == Measure::Texts);
        let texts: Vec<_> = counted.map(|slot| (slot.column, Vec::new())).collect();
        let own_bytes =
            numbers.iter().map(Tally::bytes_per_key).sum::<usize>() + 4 * texts.len() + 16 + USUAL_START;
        let list = |stream: &Stream| match stream {
            Stream::Numbers { column } => Some((plan.place_of(*column), Lists::default())),
            _ => None,
        };
        let lists: Vec<_> = plan.streams.iter().filter_map(list).collect();
        (plan.has_partials() && plan.slots.picks.iter().all(|pick| pick.of_key)).then(|| Self {
            plan,
            most_listed: memory / BYTES_PER_NUMBER / lists.len().max(1),
            lists,
            keys: KeyNumbers::new(&plan.key, memory, own_bytes),
            starts: Bytes::new(),
            places: Vec::new(),
            most_starts: memory / (own_bytes + 24) * USUAL_START,
            rows: Vec::new(),
            all_rows: 0,
            numbers,
            texts,
            position: Position::default(),
        })
    }

    /// Whether nothing is held, and nothing more will be.
    pub fn are_given_up(&self) -> bool {
        self.keys.is_given_up() && self.keys.count() == 0
    }

    /// Starts to fetch the keys of the grid that was last added, so that their misses of the cache overlap.
    pub fn fetch_keys(&self) {
        let starts = self.keys.numbers.iter().map(|number| self.places[*number as usize][0] as usize);
        simd::prefetch_all(&self.starts, starts);
    }

    /// How many of the plan's streams are seen to here.
    pub fn streams(&self) -> usize {
        self.lists.len()
    }

    /// The encoded key of a row of the grid that was last added.
    #[inline]
    pub fn key_of(&self, row: usize) -> &[u8] {
        let [key, picks] = self.places[self.keys.numbers[row] as usize];
        &self.starts[key as usize..picks as usize]
    }

    /// Adds all rows of a grid, whose `columns` of numbers have been read, or none of them.
    pub fn add(&mut self, grid: &Grid<'_>, columns: &[Column], out: &mut Out<'_>) -> Result<bool, BadRecord> {
        if !self.numbers.iter_mut().zip(columns).all(|(tally, column)| tally.prepare(column)) {
            return Ok(false);
        }
        let position = position_at(grid.offset(), out);
        let goes_back = std::mem::replace(&mut self.position, position) > position;
        if goes_back && !self.plan.slots.picks.is_empty()
            || self.all_rows > i32::MAX as usize
            || self.starts.len() > self.most_starts
            || self.numbers.iter().any(Tally::is_too_coarse)
        {
            self.emit(out);
        }
        loop {
            match self.keys.number(grid) {
                Outcome::Numbered => break,
                Outcome::Declined => return Ok(false),
                Outcome::Full => self.emit(out),
            }
        }
        // A key that is no number leaves keys with a number and no start, so all must go.
        self.start_groups(grid, out).inspect_err(|_| self.emit(out))?;
        if self.lists.iter().any(|(_, lists)| lists.len() + grid.count() > self.most_listed) {
            self.emit_lists(out);
        }
        let (numbers, count) = (&self.keys.numbers, self.keys.count());
        self.rows.resize(count, 0);
        numbers.iter().for_each(|number| self.rows[*number as usize] += 1);
        self.all_rows += grid.count();
        self.numbers.iter_mut().zip(columns).for_each(|(tally, column)| tally.add(column, numbers, count));
        for (place, lists) in &mut self.lists {
            lists.add(numbers, self.numbers[*place].values().0, &columns[*place].scales, self.most_listed);
        }
        for (column, counts) in &mut self.texts {
            counts.resize(count, 0);
            for (row, number) in grid.rows().zip(numbers) {
                counts[*number as usize] += u32::from(self.plan.text(&row, *column).is_some());
            }
        }
        Ok(true)
    }

    fn start_groups(&mut self, grid: &Grid<'_>, out: &Out<'_>) -> Result<(), BadRecord> {
        let mut scratch = Gathered::default();
        for index in &self.keys.firsts {
            let row = grid.lone_row(*index, &mut scratch);
            let key = self.starts.len() as u32;
            self.plan
                .encode_key(&row, &mut self.starts)
                .inspect_err(|_| self.starts.truncate(key as usize))?;
            self.places.push([key, self.starts.len() as u32]);
            self.plan.start_picks(&row, position_of(&row, out), &mut self.starts);
        }
        Ok(())
    }

    fn emit_lists(&mut self, out: &mut Out<'_>) {
        for (stream, (place, lists)) in self.lists.iter_mut().enumerate() {
            lists.drain(self.rows.len(), self.numbers[*place].values().1, |group, parts| {
                let [key, picks] = self.places[group].map(|at| at as usize);
                let key = |out: &mut Bytes| stream_key(&self.starts[key..picks], stream, out);
                emit(key, |out| parts.iter().for_each(|part| out.extend(part)), out);
            });
        }
    }

    /// Emits a partial result for each group, and forgets them all.
    pub fn emit(&mut self, out: &mut Out<'_>) {
        self.emit_lists(out);
        let (slots, mut partial) = (&self.plan.slots, Vec::new());
        for (group, (&rows, [key, picks])) in self.rows.iter().zip(&self.places).enumerate() {
            partial.resize(slots.fixed_end, PARTIAL);
            for slot in &slots.fixed {
                let field = &mut partial[slot.at..];
                match slot.measure {
                    Measure::Rows => slot.measure.set(field, rows.into(), 0, 0),
                    Measure::Texts => {
                        let counts =
                            self.texts.iter().find(|text| text.0 == slot.column).expect("it is counted");
                        slot.measure.set(field, counts.1[group].into(), 0, 0)
                    }
                    measure => {
                        self.numbers[self.plan.place_of(slot.column)].write(measure, group, rows, field)
                    }
                }
            }
            let end = self.places.get(group + 1).map_or(self.starts.len(), |next| next[0] as usize);
            partial.extend(&self.starts[*picks as usize..end]);
            out.emit_folded(&self.starts[*key as usize..*picks as usize], &partial, rows.into());
        }
        self.keys.clear();
        self.numbers.iter_mut().for_each(Tally::clear);
        self.texts.iter_mut().for_each(|text| text.1 = Vec::new());
        (self.starts, self.places, self.rows, self.all_rows) = Default::default();
    }
}
