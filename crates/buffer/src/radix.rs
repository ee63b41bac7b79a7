//! Most-significant-digit radix sort of entries.
//!
//! A digit is made of the top bits in which the entries differ, wherever those lie. Decimal digits
//! differ in four bits of each byte and letters in five, so one pass covers several bytes.

use spillfold_memory::simd::BitGather;

use crate::sort::{Entry, OFFSET_BITS, goes_on};

/// Up to this many entries go to the standard library's sorting networks.
const SMALL: usize = 32;
const WIDEST_DIGIT: u32 = 12;
/// Moving entries in place touches a page for each bucket, so it takes fewer buckets.
const WIDEST_IN_PLACE: u32 = 10;

pub(crate) struct Radix<'a> {
    scratch: &'a mut [Entry],
    /// Whether entries with equal keys must end in the order of their offsets.
    stable: bool,
    gather: Option<BitGather>,
    /// The bucket boundaries of every level in progress.
    bounds: Vec<u32>,
}

impl<'a> Radix<'a> {
    pub fn new(scratch: &'a mut [Entry], stable: bool) -> Self {
        Self { scratch, stable, gather: BitGather::detect(), bounds: Vec::new() }
    }

    /// Sorts by window. Entries whose keys go on past a shared window are left in any order.
    #[inline]
    pub fn sort(&mut self, entries: &mut [Entry]) {
        if entries.len() <= SMALL {
            return entries.sort_unstable();
        }
        let differing = entries.iter().fold(0, |bits, entry| bits | (entry ^ entries[0]));
        self.sort_differing(entries, differing);
    }

    /// As [`sort`](Self::sort), given the bits in which the entries differ.
    pub fn sort_differing(&mut self, entries: &mut [Entry], mut differing: Entry) {
        if differing >> OFFSET_BITS != 0 {
            differing = differing >> OFFSET_BITS << OFFSET_BITS;
        } else if !self.stable || goes_on(entries[0]) {
            return;
        }
        if entries.is_sorted() {
            return;
        }
        let in_place = entries.len() > self.scratch.len();
        let bits = if in_place { WIDEST_IN_PLACE } else { (entries.len().ilog2() + 1).min(WIDEST_DIGIT) };
        // The digit is taken from the eight bytes that start with the first difference.
        let skipped = (differing.leading_zeros() / 8).min(8) as usize;
        let word = |entry: &Entry| {
            let from = if cfg!(target_endian = "little") { 8 - skipped } else { skipped };
            u64::from_ne_bytes(
                *bytemuck::bytes_of(entry)[from..].first_chunk().expect("at most 8 are skipped"),
            )
        };
        let mut mask = word(&differing);
        match self.gather {
            Some(gather) => {
                for _ in bits..mask.count_ones() {
                    mask &= mask - 1;
                }
                self.distribute(entries, 1 << mask.count_ones(), |entry| {
                    gather.gather(word(entry), mask) as usize
                });
            }
            None => {
                let shift = (64 - mask.leading_zeros()).saturating_sub(bits);
                self.distribute(entries, 1 << bits, |entry| {
                    (word(entry) >> shift) as usize & ((1 << bits) - 1)
                });
            }
        }
    }

    #[inline(always)]
    fn distribute(&mut self, entries: &mut [Entry], buckets: usize, digit: impl Fn(&Entry) -> usize) {
        let base = self.bounds.len();
        self.bounds.resize(base + buckets, 0);
        let next = &mut self.bounds[base..];
        for entry in entries.iter() {
            next[digit(entry)] += 1;
        }
        let mut total = 0;
        for count in next.iter_mut() {
            total += std::mem::replace(count, total);
        }
        // Either way, `next` ends up holding the end of each bucket.
        if let Some(scratch) = self.scratch.get_mut(..entries.len()) {
            scratch.copy_from_slice(entries);
            for entry in scratch.iter() {
                let place = &mut next[digit(entry)];
                entries[*place as usize] = *entry;
                *place += 1;
            }
        } else {
            permute(entries, next, digit);
        }
        let mut start = 0;
        for bucket in base..base + buckets {
            let end = self.bounds[bucket] as usize;
            if end - start > 1 {
                self.sort(&mut entries[start..end]);
            }
            start = end;
        }
        self.bounds.truncate(base);
    }
}

/// Moves each entry to its bucket in place, given where the buckets start.
///
/// It sweeps the unplaced entries again and again rather than follow cycles, because the swaps of
/// a sweep do not wait for each other's cache misses.
#[inline(always)]
fn permute(entries: &mut [Entry], next: &mut [u32], digit: impl Fn(&Entry) -> usize) {
    let ends = next[1..].iter().copied().chain([entries.len() as u32]);
    let mut unfinished: Vec<(usize, u32)> = ends.enumerate().collect();
    while !unfinished.is_empty() {
        for &(bucket, end) in &unfinished {
            for index in next[bucket] as usize..end as usize {
                let place = &mut next[digit(&entries[index])];
                entries.swap(index, *place as usize);
                spillfold_memory::simd::prefetch(bytemuck::cast_slice(entries), (*place as usize + 8) * 16);
                *place += 1;
            }
        }
        unfinished.retain(|&(bucket, end)| next[bucket] < end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_digit_sort_in_place_and_through_scratch() {
        let mut rng = fastrand::Rng::with_seed(6);
        for (gather, scratch) in
            [(None, 0), (None, 9000), (BitGather::detect(), 0), (BitGather::detect(), 300)]
        {
            // The count field stays 0, so no key goes on and the order is total.
            let mask = rng.u128(..) & rng.u128(..) & rng.u128(..) & !(15 << OFFSET_BITS);
            let mut entries: Vec<Entry> = (0..9000).map(|_| rng.u128(..) >> rng.u32(..128) & mask).collect();
            let mut expected = entries.clone();
            expected.sort();
            Radix { gather, ..Radix::new(&mut vec![0; scratch], true) }.sort(&mut entries);
            assert!(entries == expected);
        }
    }
}
