//! A hash index from a key to its latest record in the buffer.
//!
//! The index is only a short cut. A key that it misses gets a second record, and the two meet in
//! the sort. So it can give up on a crowded bucket, which rules out quadratic time, and it can be
//! switched off where keys seldom repeat.
//!
//! Records lie in the order in which their keys were first seen, so frequent keys share cache lines.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use spillfold_memory::Bytes;
use spillfold_record::block::{Span, load, load_short, same_key};

/// A bucket is 8 bytes of fingerprints, of which 6 are used, then an offset for each.
pub(crate) const BUCKET_SIZE: usize = 32;
const SLOTS: usize = 6;
const LOW_BITS: u64 = 0x0101_0101_0101;
const MOST_PROBES: usize = 4;
/// A key this short fits in 16 bytes with its record's header.
pub(crate) const SHORT_KEY: usize = 14;

#[derive(Debug)]
pub(crate) struct Index {
    /// A power of two, or 0 before the first fold and after giving up.
    pub buckets: usize,
    pub first_buckets: usize,
    pub given_up: bool,
    pub keys: usize,
    /// Lookups in the trial so far, and the number of records when it began.
    pub trial: (usize, usize),
    /// Random, so that no input can be made to collide.
    hasher: RandomState,
    seeds: [u64; 2],
    pub scratch: Bytes,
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
    pub fn probe(&self, padded: &[u8], at: usize) -> (Probe, usize) {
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
pub(crate) fn head(start: u128, key_len: u8) -> u128 {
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
pub(crate) struct Table {
    pub start: usize,
    pub mask: usize,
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

pub(crate) enum Lookup {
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
    pub fn bucket(self, hash: u64, probe: usize) -> usize {
        self.start + self.number(hash, probe) * BUCKET_SIZE
    }

    /// The record that probably has the key, from the first slot with its fingerprint.
    #[inline(always)]
    pub fn guess(self, buckets: &[[u8; BUCKET_SIZE]], hash: u64) -> u32 {
        let bucket = &buckets[self.number(hash, 0)];
        let slots = slots_with(bucket, 0, fingerprint(hash)) | 0x80 << (8 * (SLOTS - 1));
        offset_in(bucket, 0, slots.trailing_zeros() as usize / 8) as u32
    }

    /// Looks for the key of `span` in `padded`.
    #[inline(always)]
    pub fn find(self, region: &[u8], hash: u64, padded: &[u8], span: Span) -> Lookup {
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
    pub fn point_to(self, region: &mut [u8], hash: u64, offset: usize) -> usize {
        let (Self::Found { bucket, slot, .. } | Self::Free { bucket, slot }) = self else { return 0 };
        region[bucket + slot] = fingerprint(hash);
        region[bucket + 8 + 4 * slot..][..4].copy_from_slice(&(offset as u32).to_le_bytes());
        usize::from(matches!(self, Self::Free { .. }))
    }
}

/// A lookup in progress.
#[derive(Clone, Copy, Default)]
pub(crate) struct Probe {
    /// Only for a short key.
    pub head: u128,
    pub hash: u64,
    pub at: u32,
    /// The record that probably has the key.
    pub guess: u32,
    /// The record's header.
    pub key_len: u8,
    pub value_len: u8,
}
