//! Taking a line apart.

use spillfold_memory::simd;

/// The stretches of `text` between ASCII whitespace, as Java's `StringTokenizer` finds them.
#[inline]
pub fn words(text: &[u8]) -> Words<'_> {
    let mut words = Words { text, window: 0, starts: 0, ends: 0, in_word: 0 };
    words.look();
    words
}

/// Where each of the [`words`] starts and ends, in a short `text` that ends with whitespace. It is quicker for many lines at once.
#[inline]
pub fn word_edges<'a>(text: &[u8], scratch: &'a mut Vec<u32>) -> &'a [[u32; 2]] {
    let mut in_word = 0;
    scratch.clear();
    simd::find_chosen(text, *b" \t\n\x0c\r", 0, scratch, |spaces| {
        let letters = !spaces.iter().fold(0, |any, mask| any | mask);
        letters ^ (letters << 1 | std::mem::replace(&mut in_word, letters >> 63))
    });
    // What follows the text may count as the start of one more.
    scratch.as_chunks().0
}

/// The iterator of [`words`]. It looks at 64 bytes at a time, and has no branch on a word's length.
#[derive(Clone, Debug)]
pub struct Words<'a> {
    text: &'a [u8],
    /// The offset of the 64 bytes that the masks describe.
    window: usize,
    /// A bit for the first byte of each word not yet yielded, and for the byte after its last.
    starts: u64,
    ends: u64,
    /// 1 if the window ends inside a word.
    in_word: u64,
}

impl Words<'_> {
    #[inline(always)]
    fn look(&mut self) {
        let letters = simd::non_whitespace(&self.text[self.window..]);
        let after_letter = letters << 1 | self.in_word;
        (self.starts, self.ends, self.in_word) =
            (letters & !after_letter, after_letter & !letters, letters >> 63);
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let mut start = None;
        // A word that is open at the end of a window is the only one left in it.
        while self.ends == 0 {
            if self.starts != 0 {
                start = Some(self.window + self.starts.trailing_zeros() as usize);
            }
            if self.window + 64 > self.text.len() {
                return None;
            }
            self.window += 64;
            self.look();
        }
        let start = start.unwrap_or_else(|| {
            let start = self.window + self.starts.trailing_zeros() as usize;
            self.starts &= self.starts - 1;
            start
        });
        let end = self.window + self.ends.trailing_zeros() as usize;
        self.ends &= self.ends - 1;
        Some(&self.text[start..end])
    }
}

/// The stretches of `text` between each `separator` and the next, empty ones too. Quotes are plain text.
#[inline]
pub fn cells(text: &[u8], separator: u8) -> Cells<'_> {
    Cells { text, separator, start: 0, window: 0, ends: simd::ends_of_cells(text, separator) }
}

/// The iterator of [`cells`]. It looks at 64 bytes at a time, and has no branch on a cell's length.
#[derive(Clone, Debug)]
pub struct Cells<'a> {
    text: &'a [u8],
    separator: u8,
    /// The start of the next cell, which is past the text after the last.
    start: usize,
    /// The offset of the 64 bytes in which `ends` has a bit for the end of each cell not yet yielded.
    window: usize,
    ends: u64,
}

impl<'a> Iterator for Cells<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        while self.ends == 0 {
            if self.start > self.text.len() {
                return None;
            }
            self.window += 64;
            self.ends = simd::ends_of_cells(&self.text[self.window..], self.separator);
        }
        let end = self.window + self.ends.trailing_zeros() as usize;
        self.ends &= self.ends - 1;
        Some(&self.text[std::mem::replace(&mut self.start, end + 1)..end])
    }
}

#[cfg(test)]
mod tests {
    use super::{cells, word_edges, words};

    #[test]
    fn words_and_cells_are_those_of_the_standard_library() {
        let mut rng = fastrand::Rng::with_seed(8);
        for len in (0..3000).map(|round| round % 300) {
            let rarity = rng.choice([2, 9, 150]).unwrap();
            let text: String =
                (0..len).map(|_| if rng.u8(..rarity) == 0 { ' ' } else { rng.alphabetic() }).collect();
            assert!(words(text.as_bytes()).eq(text.split_ascii_whitespace().map(str::as_bytes)), "{text:?}");
            let (ended, mut edges) = (text.replace('a', "\x0c").replace('b', "\x0b") + "\r\n\t", Vec::new());
            let found = word_edges(ended.as_bytes(), &mut edges).iter();
            assert!(
                found
                    .map(|&[start, end]| &ended[start as usize..end as usize])
                    .eq(ended.split_ascii_whitespace())
            );
            assert!(cells(text.as_bytes(), b' ').eq(text.split(' ').map(str::as_bytes)), "{text:?}");
        }
    }
}
