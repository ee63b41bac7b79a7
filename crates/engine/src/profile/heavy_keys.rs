//! Estimating the commonest keys from a sample of what mappers emit, in a fixed amount of memory.

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use spillfold_record::block::spans;

/// Every record counts until there have been this many. Then one in so many stands for its neighbours.
const COUNTED_IN_FULL: u64 = 50_000;
const ONE_IN: usize = 128;
/// How many keys are followed. An estimate falls short by at most the records over half of this.
const FOLLOWED: usize = 512;
/// A longer key is shown by its start.
const LONGEST_KEY: usize = 256;
const SHOWN: usize = 10;

#[derive(Default)]
pub(crate) struct HeavyKeys {
    /// Each key's weight, its start, and whether that is all of it, by its hash.
    followed: HashMap<u64, (u64, Box<[u8]>, bool), FixedState>,
    records: u64,
}

impl HeavyKeys {
    pub fn records(&self) -> u64 {
        self.records
    }

    /// Takes a block of so many records. `group` finds the part of a key that counts.
    pub fn add(&mut self, block: &[u8], records: usize, mut group: impl FnMut(&[u8]) -> &[u8]) {
        let step = if self.records < COUNTED_IN_FULL { 1 } else { ONE_IN };
        // The first is drawn anew for each block, so that no period in the input can hide from the sample.
        let first = FixedState::default().hash_one(self.records) as usize % step;
        self.records += records as u64;
        for span in spans(block).skip(first).step_by(step) {
            self.weigh(group(span.key(block)), step as u64);
        }
    }

    /// Takes so many records of one group.
    pub fn add_many(&mut self, group: &[u8], records: u64) {
        self.records += records;
        self.weigh(group, records);
    }

    fn weigh(&mut self, key: &[u8], weight: u64) {
        let new = || (0, key[..key.len().min(LONGEST_KEY)].into(), key.len() <= LONGEST_KEY);
        self.followed.entry(FixedState::default().hash_one(key)).or_insert_with(new).0 += weight;
        if self.followed.len() > FOLLOWED {
            let mut weights: Vec<u64> = self.followed.values().map(|(weight, ..)| *weight).collect();
            let median = *weights.select_nth_unstable(FOLLOWED / 2).1;
            self.followed.retain(|_, (weight, ..)| {
                *weight = weight.saturating_sub(median);
                *weight > 0
            });
        }
    }

    /// The commonest keys, without those that the sample cannot tell from chance.
    pub fn heaviest(&self, show: impl Fn(&[u8]) -> Vec<u8>) -> Vec<(Vec<u8>, u64)> {
        let least =
            if self.records <= COUNTED_IN_FULL { 2 } else { (8 * ONE_IN as u64).max(self.records / 1000) };
        let mut keys: Vec<_> = self.followed.values().filter(|(weight, ..)| *weight >= least).collect();
        keys.sort_by_key(|(weight, key, _)| (std::cmp::Reverse(*weight), key));
        let text = |key: &[u8], is_whole| if is_whole { show(key) } else { [key, b"..."].concat() };
        keys.iter()
            .take(SHOWN)
            .map(|(weight, key, is_whole)| (text(key, *is_whole), self.records.min(*weight)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use spillfold_memory::Bytes;
    use spillfold_record::block::push;

    use super::HeavyKeys;

    #[test]
    fn finds_a_key_that_comes_with_the_period_of_the_sample() {
        let (mut keys, mut block) = (HeavyKeys::default(), Bytes::new());
        for number in 1..=1_024_000u32 {
            push(&mut block, &if number % 4 == 0 { *b"four" } else { number.to_be_bytes() }, &[]);
            if number % 512 == 0 {
                keys.add(&block, 512, |key| key);
                block.clear();
            }
        }
        let [(key, count)] = &keys.heaviest(|key| key.into())[..] else { panic!("only one is heavy") };
        assert!(key == b"four" && (220_000..290_000).contains(count), "{count}");
    }
}
