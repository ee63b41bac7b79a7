//! Numbering the keys of rows a grid at a time, for a mapper that keeps something for each key.
//!
//! A key's cells are cut into words, as many for each as its longest has needed. Each word is hashed, and
//! then checked, in a loop over all rows, so no step has a branch on a length and misses of the cache overlap.
//! Keys are taken as they are spelled: `7` and `007` get two numbers even where they are one key.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use spillfold_cell::Type;
use spillfold_memory::simd;
use spillfold_record::block::{load, low_bytes};

use crate::Grid;
use crate::key::RowKey;

/// A key with more words than this is not numbered.
const MOST_WORDS: usize = 16;
/// Beyond this many keys the tables leave the caches, and the engine's buffer is as quick.
const MOST_KEYS: usize = 1 << 18;
/// Slots are added to keep this many for each key, as far as memory goes.
const SPREAD: usize = 4;
/// While they stay in the cache there are many more, so that keys seldom meet.
const CACHED_SLOTS: usize = 128 << 10;
/// From this many keys on, their repeats tell how many more there are.
const SAMPLE: usize = 16 << 10;
/// A grid whose dictionaries allow no more keys than this is looked up by their codes.
const COMBINATIONS: usize = 256;
/// A full table has paid if it had this many rows for each key.
const LEAST_REPEATS: u64 = 16;

/// What became of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Numbered,
    /// Do without numbers for this grid.
    Declined,
    /// [`clear`](KeyNumbers::clear) the keys, and ask again.
    Full,
}

pub(super) struct KeyNumbers {
    cells: Vec<Cell>,
    /// The words of each key.
    keys: Vec<u64>,
    count: usize,
    /// The number of a key and 1, or 0.
    slots: Vec<u32>,
    memory: usize,
    callers_bytes: usize,
    rows: u64,
    is_given_up: bool,
    /// Random, so that no input can be made to collide.
    seed: u64,
    /// The least and greatest key so far, while keys are one word each.
    extremes: [i64; 2],
    /// Whether those are closer than there are slots. Then its low bits are a key's slot, and no two meet.
    is_dense: bool,
    /// For the current grid: all its first words, then all second ones, and so on.
    words: Vec<u64>,
    hashes: Vec<u64>,
    wrong: Vec<u32>,
    /// The number of each row's key.
    pub numbers: Vec<u32>,
    /// The rows whose keys are new, in the order of their numbers.
    pub firsts: Vec<usize>,
}

impl KeyNumbers {
    /// Numbers that take `memory` together with the `callers_bytes` for each key.
    pub fn new(key: &RowKey, memory: usize, callers_bytes: usize) -> Self {
        Self {
            cells: key
                .parts
                .iter()
                .map(|part| Cell { column: part.column, words: 1, is_full: true })
                .collect(),
            keys: Vec::new(),
            count: 0,
            slots: Vec::new(),
            memory,
            callers_bytes,
            rows: 0,
            is_given_up: key.whole.is_some(),
            seed: RandomState::default().hash_one(0u8) | 1,
            extremes: [i64::MAX, i64::MIN],
            is_dense: false,
            words: Vec::new(),
            hashes: Vec::new(),
            wrong: Vec::new(),
            numbers: Vec::new(),
            firsts: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether every grid will be declined.
    pub fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    fn width(&self) -> usize {
        self.cells.iter().map(|cell| cell.words).sum()
    }

    /// How many keys there is memory for, if `rows` are numbered at once.
    fn capacity(&self, rows: usize) -> usize {
        let for_rows = rows * (8 * self.width() + 24);
        // Vectors may hold twice their contents while they grow, but only one at a time.
        let each = (4 * SPREAD + 8 * self.width()).saturating_add(self.callers_bytes);
        (self.memory.saturating_sub(for_rows) / each.saturating_add(each / 4)).min(MOST_KEYS)
    }

    /// Forgets all keys.
    pub fn clear(&mut self) {
        (self.keys, self.slots, self.count, self.rows) = (Vec::new(), Vec::new(), 0, 0);
        self.extremes = [i64::MAX, i64::MIN];
    }

    /// Sets [`numbers`](Self::numbers) and [`firsts`](Self::firsts).
    pub fn number(&mut self, grid: &Grid<'_>) -> Outcome {
        let refusal = if self.count > 0 { Outcome::Full } else { Outcome::Declined };
        let capacity = self.capacity(grid.count());
        // Of D keys that are as likely as each other, the first K come with about K²/2D repeats.
        let (count, repeats) = (self.count as u64, self.rows - self.count as u64);
        self.is_given_up |= self.count >= SAMPLE && count * count > 2 * repeats * capacity as u64;
        if self.is_given_up || self.count + grid.count() > capacity {
            self.is_given_up |= self.rows < LEAST_REPEATS * count || self.count == 0;
            return refusal;
        }
        if let Some((place, wider)) = self.cut_into_words(grid) {
            if self.count > 0 {
                return Outcome::Full;
            }
            self.cells[place] = wider;
            self.is_given_up = self.width() > MOST_WORDS;
            return self.number(grid);
        }
        let (keys, mut slots) = (self.count + grid.count(), self.slots.len());
        if slots < (keys * SPREAD).max((keys * 8 * SPREAD).min(CACHED_SLOTS)).min(2 * capacity) {
            slots = (2 * slots).max(2 * keys).next_power_of_two();
        }
        let is_dense = self.width() == 1 && self.spread() < slots as u64;
        if (slots, is_dense) != (self.slots.len(), self.is_dense) {
            self.is_dense = is_dense;
            self.rebuild(slots);
        }
        self.numbers.resize(grid.count(), 0);
        self.firsts.clear();
        if self.is_dense {
            self.look_up_dense()
        } else if self.combine_codes(grid) {
            self.look_up_codes()
        } else {
            self.look_up(grid.count())
        }
        self.rows += grid.count() as u64;
        Outcome::Numbered
    }

    /// Numbers a grid unless it is declined. If the keys must be cleared for that, calls `forget`.
    pub fn number_afresh(&mut self, grid: &Grid<'_>, mut forget: impl FnMut()) -> bool {
        loop {
            match self.number(grid) {
                Outcome::Full => self.clear(),
                outcome => return outcome == Outcome::Numbered,
            }
            forget();
        }
    }

    /// Fills `words`, or returns a cell that needs another shape, and that shape.
    fn cut_into_words(&mut self, grid: &Grid<'_>) -> Option<(usize, Cell)> {
        self.words.resize(self.width() * grid.count(), 0);
        let mut lanes = self.words.chunks_exact_mut(grid.count());
        for (place, cell) in self.cells.iter().enumerate() {
            for index in 0..cell.words {
                let lens = cell.cut(grid, index, lanes.next().expect("each word has one"));
                if let Some(wider) = cell.widened(lens) {
                    return Some((place, wider));
                }
            }
        }
        None
    }

    /// How far apart the keys are, with those of the current grid.
    fn spread(&mut self) -> u64 {
        let [least, greatest] = &mut self.extremes;
        if *least > *greatest || least.abs_diff(*greatest) < (MOST_KEYS * SPREAD * 2) as u64 {
            (*least, *greatest) = simd::widest(
                #[inline(always)]
                || {
                    let words = self.words.iter().map(|word| *word as i64);
                    words.fold((*least, *greatest), |(least, greatest), word| {
                        (least.min(word), greatest.max(word))
                    })
                },
            );
        }
        least.abs_diff(*greatest)
    }

    fn hash<'w>(&self, words: impl Iterator<Item = &'w u64>) -> u64 {
        words.fold(0, |hash, word| mix(hash, *word, self.seed))
    }

    fn rebuild(&mut self, slots: usize) {
        self.slots = Vec::new();
        self.slots = vec![0; slots];
        let (width, mask) = (self.width(), self.slots.len() - 1);
        for number in 0..self.count {
            let key = &self.keys[number * width..][..width];
            let slot =
                (if self.is_dense { key[0] as usize & mask } else { first_slot(self.hash(key.iter())) }..)
                    .find(|slot| self.slots[slot & mask] == 0)
                    .expect("some are free");
            self.slots[slot & mask] = number as u32 + 1;
        }
    }

    #[inline(never)]
    fn look_up_dense(&mut self) {
        let (mask, mut has_new) = (self.slots.len() - 1, false);
        let slots = &mut self.slots[..=mask];
        for (number, word) in self.numbers.iter_mut().zip(&self.words) {
            let slot = slots[*word as usize & mask];
            (*number, has_new) = (slot.wrapping_sub(1), has_new | (slot == 0));
        }
        if !has_new {
            return;
        }
        for (row, word) in self.words.iter().enumerate() {
            let slot = &mut slots[*word as usize & mask];
            if *slot == 0 {
                self.keys.push(*word);
                self.firsts.push(row);
                self.count += 1;
                *slot = self.count as u32;
            }
            self.numbers[row] = *slot - 1;
        }
    }

    /// Sets `numbers` to the combination of entries that each row has, if all cells come from small dictionaries.
    fn combine_codes(&mut self, grid: &Grid<'_>) -> bool {
        if grid.batch().is_none() {
            return false;
        }
        let mut combinations = 1;
        self.numbers.fill(0);
        self.cells.iter().all(|cell| {
            let Some((codes, entries)) = grid.codes(cell.column) else { return false };
            combinations *= entries;
            let rows = self.numbers.iter_mut().zip(codes);
            rows.for_each(|(number, code)| *number = *number * entries as u32 + u32::from(*code));
            combinations <= COMBINATIONS
        })
    }

    /// Searches once for each combination.
    #[inline(never)]
    fn look_up_codes(&mut self) {
        let (mut known, rows) = ([u32::MAX; COMBINATIONS], self.numbers.len());
        for row in 0..rows {
            let number = &mut known[self.numbers[row] as usize % COMBINATIONS];
            if *number == u32::MAX {
                let hash = self.hash(self.words.iter().skip(row).step_by(rows));
                *number = self.search(row, hash, self.width());
            }
            self.numbers[row] = *number;
        }
    }

    /// Guesses that each key is in its first slot, checks all guesses, and then searches for the rest.
    #[inline(never)]
    fn look_up(&mut self, rows: usize) {
        let (width, mask, seed) = (self.width(), self.slots.len() - 1, self.seed);
        self.hashes.clear();
        self.hashes.resize(rows, 0);
        self.wrong.resize(rows, 0);
        let (hashes, numbers, wrong) = (&mut self.hashes[..], &mut self.numbers[..], &mut self.wrong[..]);
        let (words, slots, keys) = (&self.words[..], &self.slots[..=mask], &self.keys[..]);
        simd::widest(
            #[inline(always)]
            || {
                for lane in words.chunks_exact(rows) {
                    hashes.iter_mut().zip(lane).for_each(|(hash, word)| *hash = mix(*hash, *word, seed));
                }
            },
        );
        // A free slot suggests the first key, which the check then refuses unless it is right.
        for (number, hash) in numbers.iter_mut().zip(&*hashes) {
            *number = slots[first_slot(*hash) & mask].saturating_sub(1);
        }
        let mut count = 0;
        if self.count == 0 {
            wrong.iter_mut().zip(0..).for_each(|(wrong, row)| *wrong = row);
            count = rows;
        } else if let Some(last) = width.checked_sub(1) {
            wrong.fill(0);
            for (index, lane) in words.chunks_exact(rows).take(last).enumerate() {
                for ((wrong, number), word) in wrong.iter_mut().zip(&*numbers).zip(lane) {
                    *wrong |= u32::from(keys[*number as usize * width + index] != *word);
                }
            }
            // The flags turn into a list of rows, in place.
            for (row, (number, word)) in numbers.iter().zip(&words[last * rows..]).enumerate() {
                let is_wrong = wrong[row] | u32::from(keys[*number as usize * width + last] != *word);
                wrong[count] = row as u32;
                count += is_wrong as usize;
            }
        }
        for index in 0..count {
            let row = self.wrong[index] as usize;
            self.numbers[row] = self.search(row, self.hashes[row], width);
        }
    }

    #[inline(always)]
    fn search(&mut self, row: usize, hash: u64, width: usize) -> u32 {
        let (rows, mask, mut slot) = (self.numbers.len(), self.slots.len() - 1, first_slot(hash));
        let word = |index: usize| self.words[index * rows + row];
        while let Some(number) = self.slots[slot & mask].checked_sub(1) {
            if (0..width).all(|index| word(index) == self.keys[number as usize * width + index]) {
                return number;
            }
            slot += 1;
        }
        self.keys.extend((0..width).map(word));
        self.firsts.push(row);
        self.count += 1;
        self.slots[slot & mask] = self.count as u32;
        self.count as u32 - 1
    }
}

/// How one cell of a key is held.
#[derive(Clone, Copy)]
struct Cell {
    column: usize,
    words: usize,
    /// Whether every text so far has filled its words. If not, their last byte is its length.
    is_full: bool,
}

impl Cell {
    /// Sets `lane` to word `index` of each row. Returns the least and the greatest length.
    #[inline(never)]
    fn cut(self, grid: &Grid<'_>, index: usize, lane: &mut [u64]) -> (usize, usize) {
        if let Some(words) = grid.words(self.column).filter(|_| self.is_full) {
            lane.iter_mut().zip(words).for_each(|(word, bytes)| *word = u64::from_le_bytes(*bytes));
            return (8, 8);
        }
        let len_mask = if index + 1 == self.words && !self.is_full { u64::MAX } else { 0 };
        let (data, from, mut least, mut most) = (grid.data(), 8 * index, usize::MAX, 0);
        grid.map_column(
            self.column,
            &mut *lane,
            #[inline(always)]
            |place| {
                let (start, len) = (place.start + from, place.end - place.start);
                (least, most) = (least.min(len), most.max(len));
                let bytes =
                    data.get(start..start + 8).map_or_else(|| last_word(data, start), |bytes| load(bytes, 0));
                u64::from_le_bytes(bytes) & low_bytes(len.saturating_sub(from)) as u64
                    | (len as u64) << 56 & len_mask
            },
        );
        // In Parquet a null is not empty text. Neither has bytes, so a bit is free to tell them apart.
        if least == 0 && grid.type_of(self.column).is_some_and(Type::is_bytes) {
            (0..).zip(lane).for_each(|(row, word)| *word |= u64::from(grid.is_null(row, self.column)));
        }
        (least, most)
    }

    /// The shape that texts of these lengths need, unless it is this one. A shape never narrows.
    fn widened(self, (least, most): (usize, usize)) -> Option<Self> {
        let is_full = self.is_full && least == most && most > 0 && most % 8 == 0;
        let words = if is_full { most / 8 } else { most / 8 + 1 };
        match (is_full == self.is_full, words.cmp(&self.words)) {
            (true, Ordering::Equal) => None,
            (true, Ordering::Less) if !is_full => None,
            _ => Some(Self { words: words.max(self.words), is_full: is_full && words > self.words, ..self }),
        }
    }
}

#[cold]
fn last_word(data: &[u8], start: usize) -> [u8; 8] {
    std::array::from_fn(|index| data.get(start + index).copied().unwrap_or(0))
}

#[inline(always)]
fn mix(hash: u64, word: u64, seed: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(seed);
    (product ^ product >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn first_slot(hash: u64) -> usize {
    (hash >> 40) as usize
}
