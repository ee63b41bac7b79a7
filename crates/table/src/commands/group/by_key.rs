//! Values that wait in a mapper with the numbers of their keys, until they are brought together.

use std::ops::Range;

pub(super) struct ByKey<T> {
    keys: Vec<u32>,
    values: Vec<T>,
    most: usize,
}

impl<T: Copy + Default> ByKey<T> {
    /// Room for as many as `memory` holds, both while they wait and while they are moved.
    pub fn new(memory: usize) -> Self {
        let most = memory / (size_of::<u32>() + 2 * size_of::<T>());
        Self { keys: Vec::with_capacity(most), values: Vec::with_capacity(most), most }
    }

    pub fn has_room(&self, more: usize) -> bool {
        self.keys.len() + more <= self.most
    }

    #[inline(always)]
    pub fn push(&mut self, key: u32, value: T) {
        self.keys.push(key);
        self.values.push(value);
    }

    pub fn extend(&mut self, keys: &[u32], values: &[T]) {
        self.keys.extend(keys);
        self.values.extend(values);
    }

    /// Empties itself. Returns the values by key, each key's as they came, and the places of each of `key_count` keys.
    pub fn take(
        &mut self,
        key_count: usize,
    ) -> (Vec<T>, impl Iterator<Item = (usize, Range<usize>)> + use<T>) {
        let (mut ends, mut total) = (vec![0u32; key_count], 0);
        self.keys.iter().for_each(|key| ends[*key as usize] += 1);
        ends.iter_mut().for_each(|count| total += std::mem::replace(count, total));
        let mut by_key = vec![T::default(); self.keys.len()];
        for (key, value) in self.keys.drain(..).zip(self.values.drain(..)) {
            by_key[ends[key as usize] as usize] = value;
            ends[key as usize] += 1;
        }
        let mut start = 0;
        (
            by_key,
            ends.into_iter()
                .map(move |end| std::mem::replace(&mut start, end as usize)..end as usize)
                .enumerate(),
        )
    }
}
