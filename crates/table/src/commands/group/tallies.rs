//! Adding up the rows of a grouping inside the mapper, for as long as its keys are few.
//!
//! A row then costs a few steps in tight loops, and only one partial result for each key is emitted.

use spillfold_cell::batch::Gathered;
use spillfold_error::BadRecord;
use spillfold_memory::{Bytes, simd};

use super::by_key::ByKey;
use super::column::Column;
use super::item_lists::{ItemLists, LONGEST_CELL};
use super::number_lists::NumberLists;
use super::partial::{Measure, PARTIAL};
use super::plan::{Plan, Stream};
use super::streams::{begin_key, emit, emit_value};
use super::tally::Tally;
use crate::Grid;
use crate::commands::key_numbers::{KeyNumbers, Outcome};
use crate::commands::rows::{Out, Position, position_at, position_of};

/// What the encoded key and the picks of a group are taken to need. They are emitted early if they need more.
const USUAL_START: usize = 48;

pub(super) struct Tallies<'p> {
    plan: &'p Plan<'p>,
    keys: KeyNumbers,
    groups: Groups,
    most_starts: usize,
    /// How many rows each group has, and all together.
    rows: Vec<u32>,
    all_rows: usize,
    /// For each of the plan's columns of numbers.
    numbers: Vec<Tally>,
    /// For each of the plan's streams.
    lists: Vec<Lists>,
    /// Columns whose cells are counted, each with its counts.
    texts: Vec<(usize, Vec<u32>)>,
    /// Where the last grid starts. Rows come in input order only while this does not go back.
    position: Position,
}

/// The values of a stream that wait to be emitted: with their place among the columns of numbers, or their column.
enum Lists {
    Numbers(usize, NumberLists),
    Items(usize, ItemLists),
    None,
}

/// The encoded key of each numbered group and then its picks, and where each of those two starts.
#[derive(Default)]
struct Groups {
    starts: Bytes,
    places: Vec<[u32; 2]>,
}

impl Groups {
    #[inline(always)]
    fn key(&self, group: usize) -> &[u8] {
        let [key, picks] = self.places[group];
        &self.starts[key as usize..picks as usize]
    }

    /// Starts to fetch some keys, so that their misses of the cache overlap.
    fn fetch_keys(&self, groups: &[u32]) {
        simd::prefetch_all(&self.starts, groups.iter().map(|group| self.places[*group as usize][0] as usize));
    }

    fn emit_numbers(&self, stream: usize, lists: &mut NumberLists, scale: u8, out: &mut Out<'_>) {
        lists.drain(self.places.len(), scale, |group, list| self.emit_list((group, stream), &[], list, out));
    }

    fn emit_items(&self, stream: usize, lists: &mut ItemLists, out: &mut Out<'_>) {
        lists.drain(self.places.len(), |group, position, list| {
            self.emit_list((group, stream), position, list, out)
        });
    }

    fn emit_list(&self, (group, stream): (usize, usize), position: &[u8], list: &[u8], out: &mut Out<'_>) {
        let key = |out: &mut Bytes| {
            begin_key(self.key(group), stream, out);
            out.extend(position);
        };
        emit(key, |out| out.extend(list), out);
    }
}

impl<'p> Tallies<'p> {
    /// Tallies in so much `memory`, and as much again for lists, unless the plan picks values.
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
        let each = memory / plan.listed_streams().max(1);
        let lists = |stream: &Stream| match *stream {
            Stream::Numbers { column } => {
                Lists::Numbers(plan.place_of(column), NumberLists(ByKey::new(each)))
            }
            Stream::Texts { .. } => Lists::None,
            Stream::Items { column, .. } => Lists::Items(column, ItemLists::new(each)),
        };
        plan.slots.picks.iter().all(|pick| pick.of_key).then(|| Self {
            plan,
            lists: plan.streams.iter().map(lists).collect(),
            keys: KeyNumbers::new(&plan.key, memory, own_bytes),
            groups: Groups::default(),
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

    /// Adds all rows of a grid, whose `columns` of numbers have been read, or none of them.
    pub fn add(&mut self, grid: &Grid<'_>, columns: &[Column], out: &mut Out<'_>) -> Result<bool, BadRecord> {
        if !self.numbers.iter_mut().zip(columns).all(|(tally, column)| tally.prepare(column)) {
            return Ok(false);
        }
        let position = position_at(grid.offset(), out);
        let goes_back = std::mem::replace(&mut self.position, position) > position;
        if goes_back
            && (!self.plan.slots.picks.is_empty() || matches!(self.lists.last(), Some(Lists::Items(..))))
            || self.all_rows > i32::MAX as usize
            || self.groups.starts.len() > self.most_starts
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
        let (numbers, count) = (&self.keys.numbers, self.keys.count());
        self.rows.resize(count, 0);
        numbers.iter().for_each(|number| self.rows[*number as usize] += 1);
        self.all_rows += grid.count();
        self.numbers.iter_mut().zip(columns).for_each(|(tally, column)| tally.add(column, numbers, count));
        for (column, counts) in &mut self.texts {
            counts.resize(count, 0);
            for (row, number) in grid.rows().zip(numbers) {
                counts[*number as usize] += u32::from(self.plan.text(&row, *column).is_some());
            }
        }
        (0..self.lists.len())
            .try_for_each(|stream| self.add_values(stream, grid, columns, out))
            .map(|()| true)
    }

    fn start_groups(&mut self, grid: &Grid<'_>, out: &Out<'_>) -> Result<(), BadRecord> {
        let mut scratch = Gathered::default();
        for index in &self.keys.firsts {
            let row = grid.lone_row(*index, &mut scratch);
            let key = self.groups.starts.len() as u32;
            self.plan
                .encode_key(&row, &mut self.groups.starts)
                .inspect_err(|_| self.groups.starts.truncate(key as usize))?;
            self.groups.places.push([key, self.groups.starts.len() as u32]);
            self.plan.start_picks(&row, position_of(&row, out), &mut self.groups.starts);
        }
        Ok(())
    }

    /// Lists or emits the values that a grid has for a stream, once its keys are numbered.
    fn add_values(
        &mut self,
        stream: usize,
        grid: &Grid<'_>,
        columns: &[Column],
        out: &mut Out<'_>,
    ) -> Result<(), BadRecord> {
        let (plan, numbers, groups) = (self.plan, &self.keys.numbers, &self.groups);
        let emit_row = |index: usize, out: &mut Out<'_>| {
            emit_value(plan, (groups.key(numbers[index] as usize), stream), (grid, columns, index), out)
                .map(drop)
        };
        match &mut self.lists[stream] {
            Lists::Numbers(place, lists) => {
                let (mantissas, scale) = self.numbers[*place].values();
                if !lists.0.has_room(grid.count()) {
                    groups.emit_numbers(stream, lists, scale, out);
                }
                lists.add(numbers, mantissas, &columns[*place].scales);
            }
            Lists::Items(column, lists) => {
                for (index, row) in grid.rows().enumerate() {
                    match plan.text(&row, *column) {
                        Some(text) if text.len() > LONGEST_CELL => emit_row(index, out)?,
                        Some(_) => {
                            if !lists.has_room() {
                                groups.emit_items(stream, lists, out);
                            }
                            lists.add(numbers[index], position_of(&row, out), &row, *column);
                        }
                        None => {}
                    }
                }
            }
            Lists::None => {
                groups.fetch_keys(numbers);
                (0..grid.count()).try_for_each(|index| emit_row(index, out))?;
            }
        }
        Ok(())
    }

    /// Emits a partial result for each group, and forgets them all.
    pub fn emit(&mut self, out: &mut Out<'_>) {
        for (stream, lists) in self.lists.iter_mut().enumerate() {
            match lists {
                Lists::Numbers(place, lists) => {
                    self.groups.emit_numbers(stream, lists, self.numbers[*place].values().1, out)
                }
                Lists::Items(_, lists) => self.groups.emit_items(stream, lists, out),
                Lists::None => {}
            }
        }
        let (slots, mut partial) = (&self.plan.slots, Vec::new());
        for (group, (&rows, [key, picks])) in self.rows.iter().zip(&self.groups.places).enumerate() {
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
            let end =
                self.groups.places.get(group + 1).map_or(self.groups.starts.len(), |next| next[0] as usize);
            partial.extend(&self.groups.starts[*picks as usize..end]);
            out.emit_folded(&self.groups.starts[*key as usize..*picks as usize], &partial[..], rows.into());
        }
        self.keys.clear();
        self.numbers.iter_mut().for_each(Tally::clear);
        self.texts.iter_mut().for_each(|text| text.1 = Vec::new());
        (self.groups, self.rows, self.all_rows) = Default::default();
    }
}
