//! The different values of a column in one row group, for as long as they are few.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use spillfold_cell::packed;
use spillfold_memory::Bytes;
use spillfold_record::block::{Span, load, low_bytes, same_key};

/// What an entry takes beside its bytes: its word, its start and its slots.
pub(super) const ENTRY_MEMORY: usize = 12 + 2 * SPREAD;
const SPREAD: usize = 4;

pub(super) struct Dictionary {
    /// The entries as a page holds them.
    pub page: Bytes,
    /// For each entry: its bytes if they fit a word, or else their hash; and where they start in the page, as does a next one.
    words: Vec<u64>,
    starts: Vec<u32>,
    /// One more than the index of an entry, or 0. Most are 0.
    slots: Vec<u16>,
    most_bytes: usize,
    has_lengths: bool,
    /// Random, so that no input can be made to collide past its first slot. Entries are in the order of the rows whatever it is.
    hasher: RandomState,
}

impl Dictionary {
    /// A dictionary of up to `entries`, which is a power of two, and `most_bytes`.
    pub fn new(entries: usize, most_bytes: usize, has_lengths: bool) -> Self {
        let (words, mut starts, slots) =
            (Vec::with_capacity(entries), Vec::with_capacity(entries + 1), vec![0; SPREAD * entries]);
        starts.push(0);
        let page = Bytes::with_capacity(most_bytes + 1);
        Self { page, words, starts, slots, most_bytes, has_lengths, hasher: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn clear(&mut self) {
        self.page.clear();
        self.words.clear();
        self.starts.truncate(1);
        self.slots.fill(0);
    }

    /// The bytes of the value at `place` if they fit a word, or else their hash; and which it is.
    #[inline(always)]
    fn word_of(&self, padded: &[u8], place: Range<usize>) -> (u64, bool) {
        let (len, first) = (place.len(), u64::from_le_bytes(load(padded, place.start)));
        // The top byte tells short values from each other by their length, and from the hashes of long ones.
        match self.has_lengths {
            false if len <= 8 => (first & low_bytes(len) as u64, true),
            true if len < 8 => (first & low_bytes(len) as u64 | (len as u64) << 56, true),
            _ => (self.hasher.hash_one(&padded[place]) | 0xff << 56, false),
        }
    }

    /// Where a word is looked for first. This spreads evenly spaced numbers so well that they seldom meet.
    #[inline(always)]
    fn first_slot(&self, word: u64) -> usize {
        (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - self.slots.len().trailing_zeros())) as usize
    }

    /// The index of a value, or else the slot for it.
    #[inline(always)]
    fn find(&self, padded: &[u8], place: Range<usize>) -> Result<u16, (usize, u64)> {
        let (word, is_exact) = self.word_of(padded, place.clone());
        let (mut slot, mut tries) = (self.first_slot(word), 0);
        while let Some(index) = self.slots[slot].checked_sub(1) {
            if self.words[usize::from(index)] == word
                && (is_exact || self.holds(index.into(), padded, place.clone()))
            {
                return Ok(index);
            }
            slot = (self.hasher.hash_one(word) as usize).wrapping_add(tries) & (self.slots.len() - 1);
            tries += 1;
        }
        Err((slot, word))
    }

    /// The index of the value at `place`, unless it is new and there is no room.
    #[inline(always)]
    pub fn index(&mut self, padded: &[u8], place: Range<usize>) -> Option<u16> {
        self.find(padded, place.clone())
            .map_or_else(|(slot, word)| self.insert(slot, word, &padded[place]), Some)
    }

    /// Appends the indexes of the [packed] cells at `places`, as long as they are short and known. Returns how many.
    #[inline(always)]
    pub fn index_all(&self, padded: &[u8], places: &[usize], out: &mut Bytes) -> usize {
        let (start, mut count) = (out.len(), 0);
        for (stored, place) in out.extend_uninit(2 * places.len()).as_chunks_mut().0.iter_mut().zip(places) {
            let tag = padded[*place];
            if matches!(tag, packed::NULL | packed::LONG) {
                break;
            }
            let Ok(index) = self.find(padded, place + 1..place + usize::from(tag)) else { break };
            (*stored, count) = (index.to_le_bytes(), count + 1);
        }
        out.truncate(start + 2 * count);
        count
    }

    #[inline(always)]
    fn holds(&self, index: usize, padded: &[u8], place: Range<usize>) -> bool {
        let start = self.starts[index] as usize;
        let span = |key, end| Span { key, value: end, end };
        let own = span(start + 4 * usize::from(self.has_lengths), self.starts[index + 1] as usize);
        same_key(self.page.padded(), own, padded, span(place.start, place.end))
    }

    fn insert(&mut self, slot: usize, word: u64, value: &[u8]) -> Option<u16> {
        if SPREAD * self.len() == self.slots.len() || self.page.len() + 4 + value.len() > self.most_bytes {
            return None;
        }
        super::column::put_plain(value, self.has_lengths, &mut self.page);
        self.words.push(word);
        self.starts.push(self.page.len() as u32);
        self.slots[slot] = self.len() as u16;
        Some(self.len() as u16 - 1)
    }
}
