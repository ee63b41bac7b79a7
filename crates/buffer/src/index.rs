//! Folding in place: a hash index from a key to its latest record in the buffer.
//!
//! The index is only a short cut. A key that it misses gets a second record, and the two meet in
//! the sort. So it can give up on a crowded bucket, which rules out quadratic time, and it can be
//! switched off where keys seldom repeat.
//!
//! Records lie in the order in which their keys were first seen, so frequent keys share cache lines.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use spillfold_error::Result;
use spillfold_memory::simd::{prefetch, prefetch_all};
use spillfold_memory::{Bytes, PADDING};
use spillfold_record::block::{Draft, Span, load, load_short, same_key};

use crate::{Batch, Buffer, RawFold, Ties};

/// A bucket is 8 bytes of fingerprints, of which 6 are used, then an offset for each.
const BUCKET_SIZE: usize = 32;
const SLOTS: usize = 6;
const LOW_BITS: u64 = 0x0101_0101_0101;
/// The index grows at this many keys for each bucket.
const MOST_LOAD: usize = 3;
const MOST_PROBES: usize = 4;
/// Records are looked up this many at a time, so that their cache misses overlap.
const GROUP: usize = 128;
/// A table up to this size stays in the second-level cache, and its pages are always found at once.
const CACHED: usize = 1 << 20;
/// A key this short fits in 16 bytes with its record's header.
const SHORT_KEY: usize = 14;
/// Whether the index pays is judged over this many lookups.
const TRIAL: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Index {
    /// A power of two, or 0 before the first fold and after giving up.
    buckets: usize,
    first_buckets: usize,
    given_up: bool,
    keys: usize,
    /// Lookups in the trial so far, and the number of records when it began.
    trial: (usize, usize),
    /// Random, so that no input can be made to collide.
    hasher: RandomState,
    seeds: [u64; 2],
    scratch: Bytes,
}

impl Index {
    pub fn new(capacity: usize) -> Self {
        let hasher = RandomState::default();
        Self {
            buckets: 0,
            first_buckets: 1 << (capacity / 16 / BUCKET_SIZE).clamp(1, 4096).ilog2(),
            given_up: false,
            keys: 0,
            trial: (0, 0),
            seeds: [0u8, 1].map(|n| hasher.hash_one(n)),
            hasher,
            scratch: Bytes::new(),
        }
    }

    pub fn size(&self) -> usize {
        self.buckets * BUCKET_SIZE
    }

    pub fn restart(&mut self) {
        (self.buckets, self.given_up, self.trial) = (0, false, (0, 0));
    }

    /// Starts the lookup of the record at `at`. Also returns where the record ends.
    #[inline(always)]
    fn probe(&self, padded: &[u8], at: usize) -> (Probe, usize) {
        let start = u128::from_le_bytes(load(padded, at));
        let (key_len, value_len) = (start as u8, (start >> 8) as u8);
        if usize::from(key_len) > SHORT_KEY {
            let span = Span::at(padded, at);
            return (
                Probe {
                    head: 0,
                    hash: self.hash_long(padded, span),
                    at: at as u32,
                    guess: 0,
                    key_len,
                    value_len,
                },
                span.end,
            );
        }
        let head = head(start, key_len);
        let probe = Probe { head, hash: self.hash_head(head), at: at as u32, guess: 0, key_len, value_len };
        (probe, at + 2 + usize::from(key_len) + usize::from(value_len))
    }

    #[inline(always)]
    fn hash_head(&self, head: u128) -> u64 {
        let product =
            u128::from(head as u64 ^ self.seeds[0]) * u128::from((head >> 64) as u64 ^ self.seeds[1]);
        (product as u64 ^ (product >> 64) as u64).wrapping_mul(GOLDEN)
    }

    #[inline]
    fn hash_long(&self, padded: &[u8], span: Span) -> u64 {
        // A long value must not change the hash of a short key.
        if span.key_len() <= SHORT_KEY {
            return self
                .hash_head(load_short(padded, span.key, span.key_len()) << 16 | span.key_len() as u128);
        }
        let mut hasher = self.hasher.build_hasher();
        hasher.write(span.key(padded));
        hasher.finish()
    }
}

/// The length and bytes of a short key, from the first 16 bytes of its record.
#[inline(always)]
fn head(start: u128, key_len: u8) -> u128 {
    static MASKS: [u128; 16] = {
        let (mut masks, mut len) = ([0; 16], 0);
        while len <= SHORT_KEY {
            masks[len] = u128::MAX >> (8 * (SHORT_KEY - len)) & !0xff00;
            len += 1;
        }
        masks
    };
    start & MASKS[usize::from(key_len % 16)]
}

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// The index's bytes, at the end of the buffer's region.
#[derive(Clone, Copy)]
struct Table {
    start: usize,
    mask: usize,
}

/// Never 0, which marks a free slot.
#[inline(always)]
fn fingerprint(hash: u64) -> u8 {
    (hash >> 56) as u8 | 1
}

/// The top bit of each slot whose fingerprint is `wanted`. Only the lowest bit is certain.
#[inline(always)]
fn slots_with(region: &[u8], bucket: usize, wanted: u8) -> u64 {
    let differing = u64::from_le_bytes(load(region, bucket)) ^ (LOW_BITS * u64::from(wanted));
    differing.wrapping_sub(LOW_BITS) & !differing & (LOW_BITS << 7)
}

#[inline(always)]
fn offset_in(region: &[u8], bucket: usize, slot: usize) -> usize {
    u32::from_le_bytes(load(region, bucket + 8 + 4 * slot)) as usize
}

enum Lookup {
    Found { bucket: usize, slot: usize, record: Span },
    Free { bucket: usize, slot: usize },
    Crowded,
}

impl Table {
    #[inline(always)]
    fn number(self, hash: u64, probe: usize) -> usize {
        ((hash >> 24) as usize + probe) & self.mask
    }

    #[inline(always)]
    fn bucket(self, hash: u64, probe: usize) -> usize {
        self.start + self.number(hash, probe) * BUCKET_SIZE
    }

    /// Looks for the key of `span` in `padded`.
    #[inline(always)]
    fn find(self, region: &[u8], hash: u64, padded: &[u8], span: Span) -> Lookup {
        for bucket in (0..MOST_PROBES).map(|probe| self.bucket(hash, probe)) {
            let mut candidates = slots_with(region, bucket, fingerprint(hash));
            while candidates != 0 {
                let slot = candidates.trailing_zeros() as usize / 8;
                let record = Span::at(region, offset_in(region, bucket, slot));
                if region[bucket + slot] != 0 && same_key(region, record, padded, span) {
                    return Lookup::Found { bucket, slot, record };
                }
                candidates &= candidates - 1;
            }
            let free = slots_with(region, bucket, 0);
            if free != 0 {
                return Lookup::Free { bucket, slot: free.trailing_zeros() as usize / 8 };
            }
        }
        Lookup::Crowded
    }
}

impl Lookup {
    /// Makes `offset` the latest record of the key. Returns how many keys that adds to the index.
    #[inline(always)]
    fn point_to(self, region: &mut [u8], hash: u64, offset: usize) -> usize {
        let (Self::Found { bucket, slot, .. } | Self::Free { bucket, slot }) = self else { return 0 };
        region[bucket + slot] = fingerprint(hash);
        region[bucket + 8 + 4 * slot..][..4].copy_from_slice(&(offset as u32).to_le_bytes());
        usize::from(matches!(self, Self::Free { .. }))
    }
}

/// A lookup in progress.
#[derive(Clone, Copy, Default)]
struct Probe {
    /// Only for a short key.
    head: u128,
    hash: u64,
    at: u32,
    /// The record that probably has the key.
    guess: u32,
    /// The record's header.
    key_len: u8,
    value_len: u8,
}

fn ties_of<F: RawFold>() -> Ties {
    if F::COMMUTATIVE { Ties::Untagged } else { Ties::WithinPiece }
}

/// Adds the value at `span` to the accumulator of `record`, if that can be done in place.
#[inline(always)]
fn add<F: RawFold>(
    fold: &F,
    region: &mut [u8],
    record: Span,
    padded: &[u8],
    span: Span,
    scratch: &mut Bytes,
) -> Result<bool> {
    let ties = ties_of::<F>();
    if !ties.allow(region, record, padded, span) {
        return Ok(false);
    }
    let accumulator = ties.value_start(region, record)..record.end;
    fold.add(&mut region[accumulator], &padded[ties.value_start(padded, span)..span.end], scratch)
}

/// Adds values for as long as their guesses are right, and returns the probes that are left.
#[inline(never)]
fn add_guessed<'p, F: RawFold>(
    fold: &F,
    region: &mut [u8],
    padded: &[u8],
    mut probes: &'p [Probe],
    scratch: &mut Bytes,
) -> Result<&'p [Probe]> {
    while let [probe, rest @ ..] = probes {
        let (at, guess) = (probe.at as usize, probe.guess as usize);
        let start = u128::from_le_bytes(load(region, guess));
        let short = |at: usize, value_len: u8| {
            let value = at + 2 + usize::from(probe.key_len);
            Span { key: at + 2, value, end: value + usize::from(value_len) }
        };
        let (is_right, record, span) = if usize::from(probe.key_len) <= SHORT_KEY {
            (
                head(start, probe.key_len) == probe.head,
                short(guess, (start >> 8) as u8),
                short(at, probe.value_len),
            )
        } else {
            let (record, span) = (Span::at(region, guess), Span::at(padded, at));
            (record.key_len() == span.key_len() && same_key(region, record, padded, span), record, span)
        };
        // A free slot suggests the first record, which need not be its key's latest.
        if !(is_right && (F::COMMUTATIVE || guess != 0) && add(fold, region, record, padded, span, scratch)?)
        {
            break;
        }
        probes = rest;
    }
    Ok(probes)
}

enum Outcome {
    Done,
    /// The key has a new record, which later values must go to.
    Superseded,
    Full,
}

impl Buffer {
    /// As [`append`](Self::append), but adds each value to its key's accumulator where it can.
    pub fn fold<F: RawFold>(&mut self, fold: &F, batch: &Batch, from: usize) -> Result<usize> {
        self.tend_index(batch);
        let stopped = self.fold_batch(fold, batch, from);
        // The memory for a large record is only on loan.
        self.index.scratch.clear_and_limit(4 << 10);
        stopped
    }

    fn fold_batch<F: RawFold>(&mut self, fold: &F, batch: &Batch, from: usize) -> Result<usize> {
        let (padded, len) = (batch.block.padded(), batch.block.len());
        let mut at = from;
        if self.index.buckets == 0 {
            if F::VALUES_ARE_ACCUMULATORS {
                return Ok(self.append(batch, from));
            }
            while at < len {
                let span = Span::at(padded, at);
                if !self.start_record(fold, padded, span)? {
                    break;
                }
                at = span.end;
            }
            return Ok(at);
        }
        let (table, mut probes) = (self.table(), [Probe::default(); GROUP]);
        let is_cached = self.index.size() + self.used < CACHED;
        while at < len {
            let (region, mut count) = (&self.region[..], 0);
            while at < len && count < GROUP {
                (probes[count], at) = self.index.probe(padded, at);
                count += 1;
            }
            let probes = &mut probes[..count];
            if !is_cached {
                prefetch_all(region, probes.iter().map(|probe| table.bucket(probe.hash, 0)));
            }
            let buckets = region[table.start..].as_chunks::<BUCKET_SIZE>().0;
            for probe in probes.iter_mut() {
                let bucket = &buckets[table.number(probe.hash, 0)];
                let slots = slots_with(bucket, 0, fingerprint(probe.hash)) | 0x80 << (8 * (SLOTS - 1));
                probe.guess = offset_in(bucket, 0, slots.trailing_zeros() as usize / 8) as u32;
                if is_cached {
                    prefetch(region, probe.guess as usize + 8);
                }
            }
            if !is_cached {
                prefetch_all(
                    region,
                    probes.iter().flat_map(|probe| [0, 20].map(|step| probe.guess as usize + step)),
                );
            }
            if let Some(stopped) = self.fold_group(fold, padded, probes)? {
                return Ok(stopped);
            }
        }
        Ok(at)
    }

    /// Returns where it stopped, if the buffer is full.
    #[inline(always)]
    fn fold_group<F: RawFold>(
        &mut self,
        fold: &F,
        padded: &[u8],
        mut probes: &[Probe],
    ) -> Result<Option<usize>> {
        // Guesses are out of date if they were made with no record, or before a key got another.
        let mut guesses_hold = self.records > 0;
        loop {
            if guesses_hold {
                probes = add_guessed(fold, &mut self.region, padded, probes, &mut self.index.scratch)?;
            }
            let Some(probe) = probes.split_off_first() else { return Ok(None) };
            match self.fold_slowly(fold, padded, probe.at as usize, probe.hash)? {
                Outcome::Done => {}
                Outcome::Superseded => guesses_hold &= F::COMMUTATIVE,
                Outcome::Full => return Ok(Some(probe.at as usize)),
            }
        }
    }

    #[inline(never)]
    fn fold_slowly<F: RawFold>(&mut self, fold: &F, padded: &[u8], at: usize, hash: u64) -> Result<Outcome> {
        let span = Span::at(padded, at);
        let lookup = self.table().find(&self.region, hash, padded, span);
        let mut outcome = Outcome::Done;
        if let Lookup::Found { record, .. } = lookup {
            if add(fold, &mut self.region, record, padded, span, &mut self.index.scratch)? {
                return Ok(Outcome::Done);
            }
            outcome = Outcome::Superseded;
        }
        let offset = self.used;
        if !self.start_record(fold, padded, span)? {
            return Ok(Outcome::Full);
        }
        self.index.keys += lookup.point_to(&mut self.region, hash, offset);
        Ok(outcome)
    }

    /// Appends a record whose accumulator starts from the value at `span`, if there is room.
    #[inline(always)]
    fn start_record<F: RawFold>(&mut self, fold: &F, padded: &[u8], span: Span) -> Result<bool> {
        let (record, value) = (&mut self.index.scratch, ties_of::<F>().value_start(padded, span));
        record.clear();
        let mut draft = Draft::begin(record);
        record.extend_from(padded, span.key_range());
        draft.end_key(record);
        if !F::COMMUTATIVE {
            record.extend_from(padded, span.value..value);
        }
        fold.start(&padded[value..span.end], record)?;
        draft.finish(record);
        let len = record.len();
        if !self.accepts(len) {
            return Ok(false);
        }
        self.region[self.used..][..len].copy_from_slice(&self.index.scratch);
        (self.used, self.records, self.largest) = (self.used + len, self.records + 1, self.largest.max(len));
        Ok(true)
    }

    #[inline(always)]
    fn table(&self) -> Table {
        Table { start: self.region.len() - self.index.size(), mask: self.index.buckets - 1 }
    }

    /// Makes, grows or drops the index before a batch.
    fn tend_index(&mut self, batch: &Batch) {
        if self.index.given_up {
            return;
        }
        // Offsets have 32 bits, and accumulators may be larger than the values that start them.
        if self.used > (u32::MAX / 2) as usize || !self.index_pays(batch.records) {
            (self.index.buckets, self.index.given_up) = (0, true);
        } else if self.index.buckets == 0 {
            self.build_index(self.index.first_buckets);
        } else if self.index.keys > self.index.buckets * MOST_LOAD {
            let buckets = self.index.buckets * 2;
            if self.used + 2 * PADDING + batch.block.len() + buckets * BUCKET_SIZE <= self.region.len() {
                self.build_index(buckets);
            }
        }
    }

    /// With K keys held and D in the input, about K/D of the lookups hit. If that is less than the
    /// share of the buffer in use, D keys will not fit, and most lookups will be wasted.
    fn index_pays(&mut self, lookups: usize) -> bool {
        let (tried, records_before) = self.index.trial;
        if tried < TRIAL {
            self.index.trial.0 += lookups;
            return true;
        }
        self.index.trial = (lookups, self.records);
        let hit_rate = 1.0 - (self.records - records_before) as f64 / tried as f64;
        let filled = (self.used + self.records * crate::ENTRY_SIZE) as f64 / self.region.len() as f64;
        self.records < 2 * TRIAL || hit_rate >= filled / 2.0
    }

    fn build_index(&mut self, buckets: usize) {
        (self.index.buckets, self.index.keys) = (buckets, 0);
        let table = self.table();
        self.region[table.start..].fill(0);
        let (mut at, mut group) = (0, Vec::with_capacity(GROUP));
        while at < self.used {
            while at < self.used && group.len() < GROUP {
                let (probe, end) = self.index.probe(&self.region, at);
                group.push((at, Span::at(&self.region, at), probe.hash));
                at = end;
            }
            prefetch_all(&self.region, group.iter().map(|(.., hash)| table.bucket(*hash, 0)));
            for (offset, span, hash) in group.drain(..) {
                let lookup = table.find(&self.region, hash, &self.region, span);
                self.index.keys += lookup.point_to(&mut self.region, hash, offset);
            }
        }
    }
}
