//! Gathering the numbers of quantiles by key in the mapper, so that many travel in one record and none is sorted.
//!
//! ```text
//! list:  LIST | scale (1) | 1 if counted | mantissas (8), each followed by how often it occurs (8) if counted
//! ```

use spillfold_record::block::load;

use super::partial::{LIST, NO_NUMBER};

/// The most words in one record.
const MOST_WORDS: usize = 1 << 10;
/// What a number takes while it waits, and then while it is moved to its key.
pub(super) const BYTES_PER_NUMBER: usize = 20;

/// The numbers of one column, with the keys of their rows.
#[derive(Default)]
pub(super) struct Lists {
    keys: Vec<u32>,
    mantissas: Vec<i64>,
}

impl Lists {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Takes the cells of a grid, but for those whose own scale says that they are empty. At most `room` will wait.
    pub fn add(&mut self, keys: &[u32], mantissas: &[i64], scales: &[u8], room: usize) {
        // In one step, since growing would hold two copies.
        self.keys.reserve_exact(room.saturating_sub(self.len()));
        self.mantissas.reserve_exact(room.saturating_sub(self.len()));
        if !scales.contains(&NO_NUMBER) {
            self.keys.extend(keys);
            return self.mantissas.extend(mantissas);
        }
        for ((key, mantissa), _) in keys.iter().zip(mantissas).zip(scales).filter(|row| *row.1 != NO_NUMBER) {
            self.keys.push(*key);
            self.mantissas.push(*mantissa);
        }
    }

    /// Empties itself into lists, and calls `each` with them and their keys, which are below `key_count`.
    pub fn drain(&mut self, key_count: usize, scale: u8, mut each: impl FnMut(usize, &[&[u8]])) {
        let (mut ends, mut total) = (vec![0u32; key_count], 0);
        self.keys.iter().for_each(|key| ends[*key as usize] += 1);
        ends.iter_mut().for_each(|count| total += std::mem::replace(count, total));
        let mut by_key = vec![0; self.len()];
        for (key, mantissa) in self.keys.drain(..).zip(self.mantissas.drain(..)) {
            by_key[ends[key as usize] as usize] = mantissa;
            ends[key as usize] += 1;
        }
        let (mut start, mut words) = (0, Vec::new());
        for (key, end) in ends.into_iter().enumerate() {
            let own = &mut by_key[std::mem::replace(&mut start, end as usize)..end as usize];
            let is_counted = often_repeat(own);
            let mut send = |words: &mut Vec<[u8; 8]>| {
                each(key, &[&[LIST, scale, is_counted.into()], words.as_flattened()]);
                words.clear();
            };
            if is_counted {
                own.sort_unstable();
                for equal in own.chunk_by(i64::eq) {
                    words.extend([equal[0], equal.len() as i64].map(i64::to_le_bytes));
                    if words.len() == MOST_WORDS {
                        send(&mut words);
                    }
                }
                if !words.is_empty() {
                    send(&mut words);
                }
            } else {
                for some in own.chunks(MOST_WORDS) {
                    words.extend(some.iter().map(|mantissa| mantissa.to_le_bytes()));
                    send(&mut words);
                }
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
