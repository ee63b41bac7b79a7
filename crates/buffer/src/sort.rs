//! Sorting records by key, through 16-byte entries that hold a window of the key.
//!
//! ```text
//! entry, from its top bit:  11 bytes of key, padded with zeros | their count (4 bits) | offset (36 bits)
//! ```
//!
//! A count of 12 says that the key goes on. Entries that tie on such a window are refilled from
//! further along their keys and sorted again, so a record is touched once for each window it needs.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::ops::Range;

use spillfold_memory::simd::{prefetch, prefetch_all};
use spillfold_record::block::{Span, load_short, same_key, shared_len};
use spillfold_record::tag;

use crate::TieOrder;
use crate::radix::Radix;

pub(crate) type Entry = u128;

pub(crate) const OFFSET_BITS: u32 = 36;
const WINDOW: usize = 11;
const GOES_ON: usize = WINDOW + 1;

/// How many records are prefetched at once.
pub(crate) const FETCH_GROUP: usize = 64;
/// Ties of up to this many are settled by comparing whole keys.
const FEW: usize = 3;
/// Past this many nested windows, comparing keys is safer for the stack and no slower.
const DEEPEST: u32 = 24;

#[inline(always)]
pub(crate) fn offset(entry: Entry) -> usize {
    (entry as u64 & ((1 << OFFSET_BITS) - 1)) as usize
}

#[inline(always)]
pub(crate) fn goes_on(entry: Entry) -> bool {
    (entry as u64 >> OFFSET_BITS) as usize & 15 == GOES_ON
}

#[inline(always)]
fn unsettled(a: Entry, b: Entry) -> bool {
    ((a ^ b) >> OFFSET_BITS == 0) & goes_on(a)
}

#[inline(always)]
fn entry(records: &[u8], at: usize, span: Span, depth: usize) -> Entry {
    let left = span.key_len() - depth;
    let window = load_short(records, span.key + depth, left.min(WINDOW)).swap_bytes();
    window | ((left.min(GOES_ON) as u128) << OFFSET_BITS) | at as u128
}

/// Orders the records at `a` and `b` by their keys from `depth` on, and then by their places.
#[inline(always)]
fn compare(records: &[u8], a: usize, b: usize, depth: usize) -> Ordering {
    let (a, b) = (Span::at(records, a), Span::at(records, b));
    let len = a.key_len().min(b.key_len()) - depth;
    let shared = depth + shared_len(records, a.key + depth, records, b.key + depth, len);
    let rank = |span: Span| {
        let next =
            select_unpredictable(shared < span.key_len(), u64::from(records[span.key + shared]) + 1, 0);
        next << (OFFSET_BITS + 1) | span.key as u64
    };
    rank(a).cmp(&rank(b))
}

/// Prefetches the header of each entry's record, and the start of `part` of it.
#[inline(always)]
pub(crate) fn fetch(records: &[u8], entries: &[Entry], part: Range<usize>) {
    let last = part.end.min(part.start + 128) - 1;
    let places = entries.iter().map(|entry| offset(*entry));
    if last < 64 {
        prefetch_all(records, places.flat_map(|at| [at, at + last]));
    } else {
        prefetch_all(records, places.flat_map(|at| [at, at + last - 64, at + last]));
    }
}

/// Fills `entries` with the order of the padded `records`, of which there are as many.
pub(crate) fn sort(records: &[u8], entries: &mut [Entry], scratch: &mut [Entry], ties: TieOrder) {
    if entries.is_empty() {
        return;
    }
    let mut sorter = Sorter { records, radix: Radix::new(scratch, ties != TieOrder::Any) };
    let (mut at, mut longest, mut differing) = (0, 0, 0);
    let first = entry(records, 0, Span::at(records, 0), 0);
    for slot in entries.iter_mut() {
        prefetch(records, at + 1024);
        let span = Span::at(records, at);
        *slot = entry(records, at, span, 0);
        (at, longest, differing) = (span.end, longest.max(span.key_len()), differing | (*slot ^ first));
    }
    if differing >> OFFSET_BITS == 0 && goes_on(first) {
        sorter.settle(entries, WINDOW, 1);
    } else {
        sorter.radix.sort_differing(entries, differing);
        if longest > WINDOW {
            sorter.settle_ties(entries, WINDOW, 1);
        }
    }
    if ties == TieOrder::Tags {
        let span = |entry: &Entry| Span::at(records, offset(*entry));
        for equal in entries.chunk_by_mut(|a, b| same_key(records, span(a), records, span(b))) {
            equal.sort_unstable_by_key(|entry| (tag::number_at(records, span(entry).value), offset(*entry)));
        }
    }
}

struct Sorter<'a> {
    records: &'a [u8],
    radix: Radix<'a>,
}

impl Sorter<'_> {
    /// Finishes sorting `entries`, which are in order as far as `depth` bytes of their keys go.
    fn settle_ties(&mut self, entries: &mut [Entry], depth: usize, nesting: u32) {
        let (mut start, mut fetched) = (0, 0);
        while start + 1 < entries.len() {
            if !unsettled(entries[start], entries[start + 1]) {
                start += 1;
                continue;
            }
            let len = entries[start..].iter().take_while(|entry| unsettled(entries[start], **entry)).count();
            if start + len > fetched && len < FETCH_GROUP {
                // Small ties have too few records to overlap their misses, so they are fetched together.
                fetched = entries.len().min(start + 2 * FETCH_GROUP);
                let (mut tied, mut count) = ([0; 2 * FETCH_GROUP], 0);
                for index in start..fetched {
                    tied[count] = entries[index];
                    let ties_with = |other: usize| {
                        entries.get(other).is_some_and(|other| unsettled(*other, entries[index]))
                    };
                    count += usize::from(ties_with(index + 1) | ties_with(index.wrapping_sub(1)));
                }
                fetch(self.records, &tied[..count], depth..depth + 32);
            }
            self.settle(&mut entries[start..start + len], depth, nesting);
            start += len;
        }
    }

    /// Sorts `entries`, whose keys all share their first `depth` bytes.
    fn settle(&mut self, entries: &mut [Entry], mut depth: usize, nesting: u32) {
        let records = self.records;
        if entries.len() <= FEW || nesting > DEEPEST {
            return entries.sort_unstable_by(|a, b| compare(records, offset(*a), offset(*b), depth));
        }
        let shared = self.refill(entries, depth);
        // A window that is mostly shared bytes would settle little, and the records are in cache now.
        if shared >= WINDOW - 2 {
            depth += shared;
            self.refill(entries, depth);
        }
        self.radix.sort(entries);
        self.settle_ties(entries, depth + WINDOW, nesting + 1);
    }

    /// Loads each key's window at `depth`, and returns how many bytes all the keys share from there.
    fn refill(&self, entries: &mut [Entry], depth: usize) -> usize {
        let records = self.records;
        let first = Span::at(records, offset(entries[0]));
        let mut shared = first.key_len() - depth;
        for index in 0..entries.len() {
            if index % FETCH_GROUP == 0 && entries.len() >= FETCH_GROUP {
                fetch(records, &entries[index..entries.len().min(index + FETCH_GROUP)], depth..depth + 32);
            }
            let at = offset(entries[index]);
            let span = Span::at(records, at);
            entries[index] = entry(records, at, span, depth);
            if shared > 0 {
                let len = shared.min(span.key_len() - depth);
                shared = shared_len(records, first.key + depth, records, span.key + depth, len);
            }
        }
        shared
    }
}
