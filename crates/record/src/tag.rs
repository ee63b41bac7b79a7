//! The place of a record's piece in the input, which keeps values in input order.
//!
//! A worker's runs hold pieces that are not neighbours, so the order of runs is not the order of the
//! input. Where that matters, each value starts with a tag: the number of its piece. The count of
//! trailing zero bits in the first byte says how many more bytes follow.

use crate::block::load;

/// How many bits a piece's number may have.
pub const BITS: u32 = 35;

/// The longest tag.
pub const MAX_LEN: usize = 5;

/// An encoded piece number. The default is no tag at all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tag {
    /// The encoding, followed by zeros.
    pub bytes: [u8; 8],
    /// How many of `bytes` count.
    pub len: usize,
}

impl Tag {
    /// The tag of piece `number`.
    pub fn new(number: u64) -> Self {
        assert!(number < 1 << BITS, "piece {number} has no tag");
        let len = (number | 1).ilog2() as usize / 7 + 1;
        Self { bytes: ((number << 1 | 1) << (len - 1)).to_le_bytes(), len }
    }
}

/// The length of the tag at `at`.
#[inline(always)]
pub fn len_at(bytes: &[u8], at: usize) -> usize {
    bytes[at].trailing_zeros() as usize + 1
}

/// The piece number in the tag at `at`.
#[inline(always)]
pub fn number_at(padded: &[u8], at: usize) -> u64 {
    let word = u64::from_le_bytes(load(padded, at));
    let len = (word | 1 << (MAX_LEN - 1)).trailing_zeros() + 1;
    word << (64 - 8 * len) >> (64 - 7 * len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_back_whatever_follows() {
        for number in (0..BITS).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([(1 << BITS) - 1]) {
            let mut tag = Tag::new(number);
            tag.bytes[tag.len..].fill(0xff);
            assert_eq!((number_at(&tag.bytes, 0), len_at(&tag.bytes, 0)), (number, tag.len));
        }
    }
}
