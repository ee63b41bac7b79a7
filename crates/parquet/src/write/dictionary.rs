//! The different values of a column in one row group, for as long as they are few.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use spillfold_cell::batch::{self, Column};
use spillfold_memory::Bytes;
use spillfold_record::block::{Span, load, low_bytes, same_key};

/// What an entry takes beside its bytes: its word, its start and its slots.
pub(super) const ENTRY_MEMORY: usize = 12 + 2 * SPREAD;
const SPREAD: usize = 4;
/// A column with up to this many entries of its own has each looked up once.
const FEW_ENTRIES: usize = 32;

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
        self.find_word(
            word,
            #[inline(always)]
            |index| is_exact || self.holds(index, padded, place.clone()),
        )
    }

    #[inline(always)]
    fn find_word(&self, word: u64, is_wanted: impl Fn(usize) -> bool) -> Result<u16, (usize, u64)> {
        let (mut slot, mut tries) = (self.first_slot(word), 0);
        while let Some(index) = self.slots[slot].checked_sub(1) {
            if self.words[usize::from(index)] == word && is_wanted(index.into()) {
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

    /// Appends the indexes of up to `count` cells, as long as they are known values. Returns how many.
    #[inline(always)]
    pub fn index_all(
        &self,
        column: Column<'_, batch::Span>,
        count: usize,
        padded: &[u8],
        out: &mut Bytes,
    ) -> usize {
        match column {
            Column::Even { start, width: 4 } => {
                let values = padded[start..].as_chunks().0[..count].iter();
                put_while(
                    values,
                    |value| self.find_word(u32::from_le_bytes(*value).into(), |_| true).ok(),
                    out,
                )
            }
            Column::Even { start, width: 8 } => {
                let values = padded[start..].as_chunks().0[..count].iter();
                put_while(values, |value| self.find_word(u64::from_le_bytes(*value), |_| true).ok(), out)
            }
            Column::Coded(entries, codes) if entries.len() <= FEW_ENTRIES => {
                let mut by_code = [None; FEW_ENTRIES];
                by_code
                    .iter_mut()
                    .zip(entries)
                    .for_each(|(index, entry)| *index = self.known(padded, *entry));
                put_while(codes[..count].iter(), |code| by_code[usize::from(*code) % FEW_ENTRIES], out)
            }
            Column::Spans(spans) => put_while(spans[..count].iter(), |span| self.known(padded, *span), out),
            _ => put_while(0..count, |row| self.known(padded, column.span(row)), out),
        }
    }

    #[inline(always)]
    fn known(&self, padded: &[u8], span: batch::Span) -> Option<u16> {
        if span.size == 0 { None } else { self.find(padded, span.place()).ok() }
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

/// Appends the index of each cell until one has none, and returns how many had.
#[inline(always)]
fn put_while<T>(
    cells: impl ExactSizeIterator<Item = T>,
    index_of: impl Fn(T) -> Option<u16>,
    out: &mut Bytes,
) -> usize {
    let (start, mut count) = (out.len(), 0);
    for (stored, cell) in out.extend_uninit(2 * cells.len()).as_chunks_mut().0.iter_mut().zip(cells) {
        let Some(index) = index_of(cell) else { break };
        (*stored, count) = (index.to_le_bytes(), count + 1);
    }
    out.truncate(start + 2 * count);
    count
}
