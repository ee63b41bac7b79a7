//! Gathering the numbers of quantiles by key in the mapper, so that many travel in one record and none is sorted.
//!
//! ```text
//! list:  LIST | scale (1) | 1 if counted | mantissas (8), each followed by how often it occurs (8) if counted
//! ```

use spillfold_memory::Bytes;
use spillfold_record::block::load;

use super::by_key::ByKey;
use super::partial::{LIST, NO_NUMBER};

/// The most words in one record.
const MOST_WORDS: usize = 1 << 10;

/// The mantissas of one column, all at one scale.
pub(super) struct NumberLists(pub ByKey<i64>);

impl NumberLists {
    /// Takes the cells of a grid, but for those whose own scale says that they are empty.
    pub fn add(&mut self, keys: &[u32], mantissas: &[i64], scales: &[u8]) {
        if !scales.contains(&NO_NUMBER) {
            return self.0.extend(keys, mantissas);
        }
        let cells = keys.iter().zip(mantissas).zip(scales).filter(|cell| *cell.1 != NO_NUMBER);
        cells.for_each(|((key, mantissa), _)| self.0.push(*key, *mantissa));
    }

    /// Empties itself into lists, and calls `each` with the key of each and the list.
    pub fn drain(&mut self, key_count: usize, scale: u8, mut each: impl FnMut(usize, &[u8])) {
        let ((mut mantissas, places), mut list) = (self.0.take(key_count), Bytes::new());
        for (key, place) in places {
            let mut own = &mut mantissas[place];
            let is_counted = often_repeat(own);
            if is_counted {
                own.sort_unstable();
            }
            while !own.is_empty() {
                list.clear();
                list.put([LIST, scale, is_counted.into()]);
                let mut taken = 0;
                if is_counted {
                    for equal in own.chunk_by(i64::eq).take(MOST_WORDS / 2) {
                        list.extend([equal[0], equal.len() as i64].map(i64::to_le_bytes).as_flattened());
                        taken += equal.len();
                    }
                } else {
                    taken = own.len().min(MOST_WORDS);
                    own[..taken].iter().for_each(|mantissa| list.put(mantissa.to_le_bytes()));
                }
                each(key, &list);
                own = &mut own[taken..];
            }
        }
    }
}

/// Whether each number seems to occur four times or more. Then 2√N of the N have about 8 repeats among them.
fn often_repeat(mantissas: &mut [i64]) -> bool {
    let len = mantissas.len().min(2 * mantissas.len().isqrt() + 4);
    let sample = &mut mantissas[..len];
    sample.sort_unstable();
    sample.windows(2).filter(|pair| pair[0] == pair[1]).count() >= 8
}

/// A list of one number that occurs so many `times`.
pub(super) fn of_one(mantissa: i64, scale: u8, times: u64) -> [u8; 19] {
    let mut list = [0; _];
    list[..3].copy_from_slice(&[LIST, scale, 1]);
    list[3..].copy_from_slice([mantissa.to_le_bytes(), times.to_le_bytes()].as_flattened());
    list
}

/// The scale of a list.
pub(super) fn scale_of(list: &[u8]) -> u8 {
    list[1]
}

/// Calls `each` with every mantissa of a list, and how often it occurs.
#[inline(always)]
pub(super) fn for_each(list: &[u8], mut each: impl FnMut(i64, u64)) {
    if list[2] == 0 {
        return list[3..].as_chunks().0.iter().for_each(|word| each(i64::from_le_bytes(*word), 1));
    }
    for pair in list[3..].as_chunks::<16>().0 {
        each(i64::from_le_bytes(load(pair, 0)), u64::from_le_bytes(load(pair, 8)));
    }
}
