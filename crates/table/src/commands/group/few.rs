//! Adding up the rows of a grid that has few keys, so that only one partial result for each is emitted.

use spillfold_record::block::load;

use super::partial::{Measure, NO_NUMBER, Slot};
use crate::Grid;

/// With more keys in a grid, the engine's fold is as quick.
const MOST_KEYS: usize = 64;
/// The longest key, as its cells and their tags stand in a row.
const LONGEST: usize = 32;
/// From `LONGEST - len` on, it has a mask for `len` bytes.
const MASKS: [[u8; LONGEST]; 2] = [[u8::MAX; LONGEST], [0; LONGEST]];

/// The keys of one grid of plain values.
#[derive(Default)]
pub(super) struct Few {
    /// The number of each row's key.
    numbers: Vec<u8>,
    keys: Vec<[u64; 4]>,
    /// The first row with each key.
    pub firsts: Vec<usize>,
}

impl Few {
    /// Numbers the keys that the first `cells` of each row make, unless they are too many or too long.
    pub fn number_keys(&mut self, grid: &Grid<'_>, cells: usize) -> bool {
        self.numbers.resize(grid.count(), 0);
        self.keys.clear();
        self.firsts.clear();
        // One more than the number of a key, or 0.
        let mut slots = [0u8; 1 << u8::BITS];
        let (data, places) = grid.first_cells(cells);
        for (row, (place, number)) in places.zip(&mut self.numbers).enumerate() {
            let Some(spare) = LONGEST.checked_sub(place.len()) else { return false };
            let (bytes, mask) =
                (load::<LONGEST>(data, place.start), load::<LONGEST>(MASKS.as_flattened(), spare));
            // Tags say where cells end, so no two keys differ only in zeros at their ends.
            let key = [0, 8, 16, 24]
                .map(|at| u64::from_le_bytes(load(&bytes, at)) & u64::from_le_bytes(load(&mask, at)));
            let mixed = key[0] ^ key[1].rotate_left(13) ^ key[2].rotate_left(29) ^ key[3].rotate_left(43);
            let mut slot = (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
            *number = loop {
                match slots[usize::from(slot)].checked_sub(1) {
                    Some(known)
                        if self.keys[usize::from(known)]
                            .iter()
                            .zip(key)
                            .fold(0, |any, (a, b)| any | a ^ b)
                            == 0 =>
                    {
                        break known;
                    }
                    Some(_) => slot = slot.wrapping_add(1),
                    None if self.keys.len() == MOST_KEYS => return false,
                    None => {
                        self.keys.push(key);
                        self.firsts.push(row);
                        slots[usize::from(slot)] = self.keys.len() as u8;
                    }
                }
            };
        }
        true
    }

    /// Sets a field in the partial result of each key, from each row's number and whether it has one.
    pub fn total(&self, slot: Slot, scale: u8, rows: impl Iterator<Item = (i64, bool)>, partials: &mut [u8]) {
        let mut totals = [(0u64, 0i128); MOST_KEYS];
        let rows = rows.zip(&self.numbers).map(|(row, number)| (row, usize::from(*number) % MOST_KEYS));
        match slot.measure {
            Measure::Least | Measure::Greatest => {
                rows.filter(|row| row.0.1).for_each(|((number, _), key)| {
                    let (held, number) = (totals[key], i128::from(number));
                    if held.0 == 0 || (number > held.1) == (slot.measure == Measure::Greatest) {
                        totals[key] = (1, number);
                    }
                })
            }
            _ => rows.for_each(|((number, is_there), key)| {
                totals[key] = (totals[key].0 + u64::from(is_there), totals[key].1 + i128::from(number))
            }),
        }
        for (partial, (count, number)) in
            partials.chunks_exact_mut(partials.len() / self.keys.len()).zip(totals)
        {
            slot.measure.set(
                &mut partial[slot.at..],
                count,
                number,
                if count == 0 { NO_NUMBER } else { scale },
            );
        }
    }
}
