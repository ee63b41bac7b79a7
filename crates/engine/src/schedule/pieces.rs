//! Which pieces of the input have been mapped.

use std::collections::BTreeMap;
use std::ops::Range;

/// A piece has two bits in a word: it is done, and it is the last of its split.
const PER_WORD: u64 = 32;
const DONE: u64 = 1;
const LAST: u64 = 2;

/// A set of piece numbers. They come in long stretches, with gaps between splits.
#[derive(Debug, Default)]
pub(super) struct Pieces {
    words: BTreeMap<u64, u64>,
}

impl Pieces {
    pub fn add(&mut self, piece: u64, is_last: bool) {
        self.add_word(piece / PER_WORD, if is_last { DONE | LAST } else { DONE } << (2 * (piece % PER_WORD)));
    }

    pub fn add_word(&mut self, index: u64, bits: u64) {
        *self.words.entry(index).or_default() |= bits;
    }

    pub fn words(&self) -> impl Iterator<Item = (u64, u64)> {
        self.words.iter().map(|(index, bits)| (*index, *bits))
    }

    fn bits(&self, piece: u64) -> u64 {
        self.words.get(&(piece / PER_WORD)).map_or(0, |bits| bits >> (2 * (piece % PER_WORD)) & (DONE | LAST))
    }

    pub fn contains(&self, piece: u64) -> bool {
        self.bits(piece) != 0
    }

    /// Whether `piece` is done and its split has no later one.
    pub fn ends_at(&self, piece: u64) -> bool {
        self.bits(piece) & LAST != 0
    }

    /// Whether nothing is left of the split that may use these numbers.
    pub fn covers(&self, split: Range<u64>) -> bool {
        split.map(|piece| self.bits(piece)).find(|bits| *bits != DONE).is_some_and(|bits| bits & LAST != 0)
    }

    pub fn first(&self) -> Option<u64> {
        self.words().next().map(|(index, bits)| Self::first_in(index, bits))
    }

    /// The first piece in one word.
    pub fn first_in(index: u64, bits: u64) -> u64 {
        index * PER_WORD + u64::from(bits.trailing_zeros() / 2)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        other.words().any(|(index, bits)| self.words.get(&index).is_some_and(|own| own & bits != 0))
    }

    /// A word, its index and a node that may be half empty.
    pub fn memory(&self) -> usize {
        self.words.len() * 40
    }
}

#[cfg(test)]
mod tests {
    use super::Pieces;

    #[test]
    fn a_split_is_covered_when_its_pieces_reach_its_last() {
        let mut pieces = Pieces::default();
        (30..70).filter(|piece| *piece != 64).for_each(|piece| pieces.add(piece, piece == 40 || piece == 69));
        assert_eq!(pieces.first(), Some(30));
        assert_eq!(
            [30..99, 41..99, 65..99, 70..99].map(|split| pieces.covers(split)),
            [true, false, true, false]
        );
    }
}
