//! Finding the number of some rank among any amount of them, without sorting.
//!
//! Each pass over them narrows the range that holds it a thousandfold, until what is left fits in memory.

use spillfold_error::{Error, Result};
use spillfold_record::block::load;
use spillfold_run::Spool;

use super::number_lists as lists;
use super::partial::{LIST, LONG_NUMBER};
use crate::decimal::Decimal;
use crate::key::decode_number;
use crate::number::{Number, POWERS, SMALL_DIGITS};

const BUCKET_BITS: u32 = 10;
/// A range with up to this many numbers is held in memory.
const MOST_HELD: u64 = 4 << 10;
/// What one of these takes beside its spool.
pub(super) const MEMORY: usize =
    (size_of::<Bucket>() << BUCKET_BITS) + MOST_HELD as usize * size_of::<Place>();

/// Twice a number's units of 10⁻¹⁸. An odd one stands for all numbers between its neighbours, or beyond them all.
type Place = i128;
const FARTHEST: Place = 1 << 125;

pub(super) struct Unsorted {
    /// Each entry follows its size (4). It is a list, or `LONG_NUMBER | place (16) | times (8) | its key`.
    spool: Spool,
    /// The places of some neighbouring ranks, in no order, and the first of those ranks.
    held: Vec<Place>,
    first_held: u64,
}

#[derive(Clone, Copy)]
struct Bucket {
    least: Place,
    greatest: Place,
    count: u64,
}

impl Unsorted {
    pub fn new(spool: Spool) -> Self {
        Self { spool, held: Vec::with_capacity(MOST_HELD as usize), first_held: 0 }
    }

    pub fn clear(&mut self) {
        self.spool.clear();
        self.held.clear();
    }

    pub fn add_list(&mut self, list: &[u8]) -> Result<()> {
        self.spool.push(&[&(list.len() as u32).to_le_bytes(), list])
    }

    /// Takes a number as a key has it, which occurs so many `times`. These must come in order.
    pub fn add_encoded(&mut self, key: &[u8], times: u64) -> Result<()> {
        let number = match decode_number(key) {
            Number::Small(mantissa, scale) => return self.add_list(&lists::of_one(mantissa, scale, times)),
            long => Decimal::of(long).expect("empty cells are left out"),
        };
        let (units, is_exact) = number.floor(SMALL_DIGITS as u32, FARTHEST);
        let (place, size) = (2 * units + Place::from(!is_exact), 25 + key.len() as u32);
        self.spool.push(&[
            &size.to_le_bytes(),
            &[LONG_NUMBER],
            &place.to_le_bytes(),
            &times.to_le_bytes(),
            key,
        ])
    }

    /// The number that has `rank` others before it, of `count` in all.
    pub fn nth(&mut self, rank: u64, count: u64) -> Result<Option<Decimal>> {
        let place = self.place_of(rank, count)?;
        if place % 2 == 0 {
            return Ok(Some(Decimal::Word(place / 2, SMALL_DIGITS as u32)));
        }
        let (mut passed, mut found) = (0, None);
        for_each(&mut self.spool, |other, times, _| passed += if other < place { times } else { 0 })?;
        for_each(&mut self.spool, |other, times, key| {
            if other == place && passed <= rank {
                passed += times;
                found = (passed > rank).then(|| decode_number(key));
            }
        })?;
        Ok(found.and_then(Decimal::of))
    }

    fn place_of(&mut self, rank: u64, count: u64) -> Result<Place> {
        if !(self.first_held..self.first_held + self.held.len() as u64).contains(&rank) {
            let (mut range, mut before) = (Bucket { least: Place::MIN, greatest: Place::MAX, count }, 0);
            while range.count > MOST_HELD {
                if range.least == range.greatest {
                    return Ok(range.least);
                }
                for bucket in self.divide(range)? {
                    range = bucket;
                    if before + bucket.count > rank {
                        break;
                    }
                    before += bucket.count;
                }
            }
            self.held.clear();
            self.first_held = before;
            for_each(&mut self.spool, |place, times, _| {
                if range.least <= place && place <= range.greatest {
                    (0..times).for_each(|_| self.held.push(place));
                }
            })?;
        }
        Ok(*self.held.select_nth_unstable((rank - self.first_held) as usize).1)
    }

    fn divide(&mut self, range: Bucket) -> Result<Vec<Bucket>> {
        let width = range.greatest.abs_diff(range.least);
        let shift = (width.ilog2() + 1).saturating_sub(BUCKET_BITS);
        let mut buckets =
            vec![Bucket { least: Place::MAX, greatest: Place::MIN, count: 0 }; 1 << BUCKET_BITS];
        for_each(&mut self.spool, |place, times, _| {
            let distance = place.wrapping_sub(range.least) as u128;
            if distance <= width {
                let Bucket { least, greatest, count } = &mut buckets[(distance >> shift) as usize];
                (*least, *greatest, *count) = (place.min(*least), place.max(*greatest), *count + times);
            }
        })?;
        Ok(buckets)
    }
}

/// Calls `each` with the place of every number, how often it occurs, and its key if it is long.
#[inline(always)]
fn for_each(spool: &mut Spool, mut each: impl FnMut(Place, u64, &[u8])) -> Result<()> {
    spool.replay(|mut entries| {
        while let Some(size) = entries.split_off(..4) {
            let entry =
                entries.split_off(..u32::from_le_bytes(load(size, 0)) as usize).expect("it was pushed");
            if entry[0] == LIST {
                let unit = 2 * POWERS[SMALL_DIGITS - usize::from(lists::scale_of(entry))] as i64;
                lists::for_each(entry, |mantissa, times| {
                    each(Place::from(mantissa) * Place::from(unit), times, &[])
                });
            } else {
                each(Place::from_le_bytes(load(entry, 1)), u64::from_le_bytes(load(entry, 17)), &entry[25..]);
            }
        }
        Ok::<_, Error>(())
    })
}

#[cfg(test)]
mod tests {
    use spillfold_engine::Job;
    use spillfold_memory::Bytes;

    use super::*;
    use crate::ReadOptions;
    use crate::commands::group::by_key::ByKey;
    use crate::key::encode_number;

    #[test]
    fn every_rank_is_as_in_a_sorted_list() {
        let (mut rng, job) = (fastrand::Rng::with_seed(12), Job::new(Default::default()));
        let number = |text: &str| ReadOptions::default().number(text.as_bytes()).unwrap();
        let mut unsorted = Unsorted::new(job.spool(0).unwrap());
        for (count, spread) in [(9, 3), (3000, 50), (20_000, 1), (20_000, 40), (20_000, i64::MAX)] {
            let (mut expected, mut lists) = (Vec::new(), lists::NumberLists(ByKey::new(0)));
            for scale in [0, 2, 18] {
                let mantissas: Vec<i64> =
                    (0..count).map(|_| rng.i64(-spread..spread) >> rng.u8(..2)).collect();
                expected.extend(mantissas.iter().map(|own| Decimal::Word((*own).into(), scale.into())));
                lists.add(&vec![0; count], &mantissas, &vec![scale; count]);
                lists.drain(1, scale, |_, list| unsorted.add_list(list).unwrap());
            }
            let ascending = "-inf -1e40 -1e30 -1e19 -2e-30 -1e-30 0.5 0.5000000000000000000001 \
                             0.5000000000000000000002 1e19 1e30 1e40 inf nan";
            for text in ascending.split_whitespace() {
                let (mut key, times) = (Bytes::new(), rng.usize(1..count / 3));
                encode_number(&number(text), &mut key);
                unsorted.add_encoded(&key, times as u64).unwrap();
                expected.extend(vec![Decimal::of(number(text)).unwrap(); times]);
            }
            expected.sort_by(Decimal::compare);
            for rank in (0..expected.len()).step_by(expected.len().div_ceil(60)).chain([expected.len() - 1]) {
                let found = unsorted.nth(rank as u64, expected.len() as u64).unwrap().unwrap();
                assert!(found.compare(&expected[rank]).is_eq(), "{count}, {spread}: {rank} is {found:?}");
            }
            unsorted.clear();
        }
    }
}
