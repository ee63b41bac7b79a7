//! The different values of a column in one row group, for as long as they are few.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use spillfold_memory::Bytes;
use spillfold_record::block::load;

/// What an entry takes beside its bytes: its word, its end and two slots.
pub(super) const ENTRY_MEMORY: usize = 16;

pub(super) struct Dictionary {
    /// The entries as a page holds them.
    pub page: Bytes,
    /// For each entry: its bytes if they fit a word, or else their hash; and where they end in the page.
    words: Vec<u64>,
    ends: Vec<u32>,
    /// One more than the index of an entry, or 0. At least half are 0.
    slots: Vec<u16>,
    most_bytes: usize,
    has_lengths: bool,
    /// Random, so that no input can be made to collide. Entries are in the order of the rows whatever it is.
    hasher: RandomState,
}

impl Dictionary {
    /// A dictionary of up to `entries`, which is a power of two, and `most_bytes`.
    pub fn new(entries: usize, most_bytes: usize, has_lengths: bool) -> Self {
        let (words, ends, slots) =
            (Vec::with_capacity(entries), Vec::with_capacity(entries), vec![0; 2 * entries]);
        let page = Bytes::with_capacity(most_bytes + 1);
        Self { page, words, ends, slots, most_bytes, has_lengths, hasher: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn clear(&mut self) {
        self.page.clear();
        self.words.clear();
        self.ends.clear();
        self.slots.fill(0);
    }

    /// The index of the value at `place`, unless it is new and there is no room.
    #[inline(always)]
    pub fn index(&mut self, padded: &[u8], place: Range<usize>) -> Option<u16> {
        let (len, first) = (place.len(), u64::from_le_bytes(load(padded, place.start)));
        // The top byte tells short values from each other by their length, and from the hashes of long ones.
        let (word, is_exact) = match len {
            ..8 => (first & ((1 << (8 * len)) - 1) | (len as u64) << 56, true),
            8 if !self.has_lengths => (first, true),
            _ => (self.hasher.hash_one(&padded[place.clone()]) | 0xff << 56, false),
        };
        let mask = self.slots.len() - 1;
        let mut slot = self.hasher.hash_one(word) as usize & mask;
        while let Some(index) = self.slots[slot].checked_sub(1) {
            if self.words[usize::from(index)] == word
                && (is_exact || self.holds(index.into(), &padded[place.clone()]))
            {
                return Some(index);
            }
            slot = (slot + 1) & mask;
        }
        self.insert(slot, word, &padded[place])
    }

    fn holds(&self, index: usize, value: &[u8]) -> bool {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before] as usize);
        self.page[start + 4 * usize::from(self.has_lengths)..self.ends[index] as usize] == *value
    }

    fn insert(&mut self, slot: usize, word: u64, value: &[u8]) -> Option<u16> {
        if 2 * self.len() == self.slots.len() || self.page.len() + 4 + value.len() > self.most_bytes {
            return None;
        }
        super::column::put_plain(value, self.has_lengths, &mut self.page);
        self.words.push(word);
        self.ends.push(self.page.len() as u32);
        self.slots[slot] = self.len() as u16;
        Some(self.len() as u16 - 1)
    }
}
