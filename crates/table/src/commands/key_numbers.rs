//! Numbering the keys of rows a grid at a time, for a mapper that keeps something for each key.
//!
//! A key's cells are cut into words, as many for each as its longest has needed. Each word is hashed, and
//! then checked, in a loop over all rows, so no step has a branch on a length and misses of the cache overlap.
//! Keys are taken as they are spelled: `7` and `007` get two numbers even where they are one key.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use spillfold_engine::Settings;

use crate::Grid;
use crate::key::RowKey;

/// A key with more words than this is not numbered.
const MOST_WORDS: usize = 16;
/// Beyond this many keys the tables leave the caches, and the engine's buffer is as quick.
const MOST_KEYS: usize = 1 << 18;
/// Slots are added to keep this many for each key, as far as memory goes.
const SPREAD: usize = 4;
/// From this many keys on, their repeats tell how many more there are.
const SAMPLE: usize = 16 << 10;
/// A full table has paid if it had this many rows for each key.
const LEAST_REPEATS: u64 = 4;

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
    /// Each cell of a key, and how many words it takes. The last byte of those is its length.
    cells: Vec<(usize, usize)>,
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
    /// For the current grid: all its first words, then all second ones, and so on.
    words: Vec<u64>,
    hashes: Vec<u64>,
    /// The number of each row's key.
    pub numbers: Vec<u32>,
    /// The rows whose keys are new, in the order of their numbers.
    pub firsts: Vec<usize>,
}

impl KeyNumbers {
    /// The memory that each worker may spend on its keys and on what it keeps for them.
    pub fn memory(settings: &Settings) -> usize {
        (settings.memory / 10 / settings.threads).min(48 << 20)
    }

    /// Numbers that take `memory` together with the `callers_bytes` for each key.
    pub fn new(key: &RowKey, memory: usize, callers_bytes: usize) -> Self {
        Self {
            cells: key.parts.iter().map(|part| (part.column, 1)).collect(),
            keys: Vec::new(),
            count: 0,
            slots: Vec::new(),
            memory,
            callers_bytes,
            rows: 0,
            is_given_up: key.whole.is_some(),
            seed: RandomState::default().hash_one(0u8),
            words: Vec::new(),
            hashes: Vec::new(),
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
        self.cells.iter().map(|cell| cell.1).sum()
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
        if let Some((cell, words)) = self.cut_into_words(grid) {
            if self.count > 0 {
                return Outcome::Full;
            }
            self.cells[cell].1 = words;
            self.is_given_up = self.width() > MOST_WORDS;
            return self.number(grid);
        }
        if self.slots.len() < ((self.count + grid.count()) * SPREAD).min(2 * capacity) {
            self.grow((self.count + grid.count()) * SPREAD);
        }
        self.look_up();
        self.rows += grid.count() as u64;
        Outcome::Numbered
    }

    /// Fills `words` and `hashes`, or returns a cell that needs more words, and how many.
    fn cut_into_words(&mut self, grid: &Grid<'_>) -> Option<(usize, usize)> {
        let (rows, seed) = (grid.count(), self.seed);
        self.words.resize(self.width() * rows, 0);
        self.hashes.clear();
        self.hashes.resize(rows, seed);
        let mut lanes = self.words.chunks_exact_mut(rows);
        for (cell, &(column, words)) in self.cells.iter().enumerate() {
            for index in 0..words {
                let (lane, mut longest) = (lanes.next().expect("each word has one"), 0);
                let (data, places) = grid.spellings(column);
                let len_unit = if index + 1 == words { 1 << 56 } else { 0 };
                for (place, (word, hash)) in places.zip(lane.iter_mut().zip(&mut self.hashes)) {
                    let len = place.end - place.start;
                    longest = longest.max(len);
                    *word = word_of(data, place, 8 * index) | (len as u64).wrapping_mul(len_unit);
                    *hash = mix(*hash, *word, seed);
                }
                if longest >= 8 * words {
                    return Some((cell, longest / 8 + 1));
                }
            }
        }
        None
    }

    fn grow(&mut self, slots: usize) {
        self.slots = Vec::new();
        self.slots = vec![0; slots.next_power_of_two()];
        let width = self.width();
        for number in 0..self.count {
            let words = self.keys[number * width..][..width].iter();
            let hash = words.fold(self.seed, |hash, word| mix(hash, *word, self.seed));
            let slot = self.probes(hash).find(|slot| self.slots[*slot] == 0).expect("some are free");
            self.slots[slot] = number as u32 + 1;
        }
    }

    #[inline(always)]
    fn probes(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let mask = self.slots.len() - 1;
        (first_slot(hash)..).map(move |slot| slot & mask)
    }

    /// Guesses that each key is in its first slot, checks all guesses, and then searches for the rest.
    fn look_up(&mut self) {
        const WRONG: u32 = u32::MAX;
        let (rows, width, mask) = (self.hashes.len(), self.width(), self.slots.len() - 1);
        self.numbers.clear();
        self.numbers
            .extend(self.hashes.iter().map(|hash| self.slots[first_slot(*hash) & mask].wrapping_sub(1)));
        for (index, lane) in self.words.chunks_exact(rows).enumerate() {
            for (number, word) in self.numbers.iter_mut().zip(lane) {
                let held =
                    self.keys.get((*number as usize * width + index).min(self.keys.len().wrapping_sub(1)));
                *number |= u32::from(held != Some(word)).wrapping_neg();
            }
        }
        self.firsts.clear();
        let mut row = 0;
        while let Some(right) = self.numbers[row..].iter().position(|number| *number == WRONG) {
            row += right;
            self.numbers[row] = self.search(row, width);
        }
    }

    fn search(&mut self, row: usize, width: usize) -> u32 {
        let rows = self.hashes.len();
        let words = || (0..width).map(|index| self.words[index * rows + row]);
        for slot in self.probes(self.hashes[row]) {
            match self.slots[slot].checked_sub(1) {
                Some(number) if words().zip(&self.keys[number as usize * width..]).all(|(a, b)| a == *b) => {
                    return number;
                }
                Some(_) => {}
                None => {
                    self.keys.extend(words());
                    self.firsts.push(row);
                    self.count += 1;
                    self.slots[slot] = self.count as u32;
                    break;
                }
            }
        }
        self.count as u32 - 1
    }
}

/// The eight bytes of a cell from `from`, with zeros past its end.
#[inline(always)]
fn word_of(data: &[u8], place: Range<usize>, from: usize) -> u64 {
    static MASKS: [u64; 9] = {
        let (mut masks, mut len) = ([0; 9], 1);
        while len <= 8 {
            masks[len] = u64::MAX >> (64 - 8 * len);
            len += 1;
        }
        masks
    };
    let start = place.start + from;
    let word = match data.get(start..start + 8) {
        Some(word) => u64::from_le_bytes(word.try_into().expect("it has 8 bytes")),
        None => data.iter().skip(start).rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    word & MASKS[place.end.saturating_sub(start).min(8)]
}

#[inline(always)]
fn mix(hash: u64, word: u64, seed: u64) -> u64 {
    let product = u128::from(hash ^ word) * u128::from(seed | 1);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn first_slot(hash: u64) -> usize {
    (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}
