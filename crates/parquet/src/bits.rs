//! Small numbers in runs, each a number repeated or numbers packed into bits. Levels, Booleans and
//! indexes into dictionaries are stored so.

use std::ops::Range;

use spillfold_memory::{Bytes, simd};
use spillfold_record::block::load;

use crate::fault::{Decoded, check};
use crate::thrift::{Input, put_unsigned};

/// The position in some runs.
#[derive(Debug, Default)]
pub(crate) struct Runs {
    /// The bytes after the current run.
    rest: Range<usize>,
    width: usize,
    /// How many numbers the current run has left, and what they are, or at which bit.
    left: usize,
    repeated: Option<u32>,
    bit: usize,
}

impl Runs {
    /// Runs of numbers of `width` bits, in these bytes of a page.
    pub fn new(rest: Range<usize>, width: usize) -> Decoded<Self> {
        check(width <= 32, "an index has over 32 bits")?;
        Ok(Self { rest, width, ..Self::default() })
    }

    /// Single bits, with no header.
    pub fn of_bits(bytes: Range<usize>) -> Self {
        Self { rest: 0..0, width: 1, left: 8 * bytes.len(), repeated: None, bit: 8 * bytes.start }
    }

    fn begin_run(&mut self, page: &Bytes) -> Decoded<()> {
        while self.left == 0 {
            let mut input = Input(&page[self.rest.clone()]);
            let header = input.unsigned()?;
            let count = (header >> 1).min(u32::MAX.into()) as usize;
            if header & 1 == 0 {
                let bytes = input.take(self.width.div_ceil(8))?.iter().rev();
                (self.left, self.repeated) =
                    (count, Some(bytes.fold(0, |number, byte| number << 8 | u32::from(*byte))));
            } else {
                // Some writers leave out the end of the last group of eight.
                self.bit = 8 * (self.rest.end - input.0.len());
                let len = input.take((count * self.width).min(input.0.len()))?.len();
                self.left = (8 * len).checked_div(self.width).unwrap_or(8 * count);
                self.repeated = None;
            }
            self.rest.start = self.rest.end - input.0.len();
        }
        Ok(())
    }

    /// Passes the next `count` numbers if it is plain to see that all are `number`.
    pub fn skip_repeats(&mut self, page: &Bytes, number: u32, count: usize) -> Decoded<bool> {
        self.begin_run(page)?;
        let skips = self.repeated == Some(number) && self.left >= count;
        self.left -= if skips { count } else { 0 };
        Ok(skips)
    }

    /// Fills `numbers`.
    pub fn read(&mut self, page: &Bytes, mut numbers: &mut [u32]) -> Decoded<()> {
        while !numbers.is_empty() {
            self.begin_run(page)?;
            let some = numbers.split_off_mut(..self.left.min(numbers.len())).expect("there are that many");
            self.left -= some.len();
            match self.repeated {
                Some(number) => some.fill(number),
                None => self.unpack(page.padded(), some),
            }
        }
        Ok(())
    }

    fn unpack(&mut self, padded: &[u8], numbers: &mut [u32]) {
        let (width, mask) = (self.width, (1u64 << self.width) - 1);
        let word = |bit: usize| u64::from_le_bytes(load(padded, bit / 8)) >> (bit % 8);
        let mut bit = self.bit;
        // A word has 57 bits after its shift, which serves four narrow numbers.
        let (eights, rest) = if width <= 14 { numbers.as_chunks_mut::<8>() } else { (&mut [][..], numbers) };
        simd::widest(
            #[inline(always)]
            || {
                let shifts: [usize; 8] = std::array::from_fn(|index| index % 4 * width);
                for eight in eights {
                    let words = [word(bit), word(bit + 4 * width)];
                    *eight = std::array::from_fn(|index| (words[index / 4] >> shifts[index] & mask) as u32);
                    bit += 8 * width;
                }
            },
        );
        for number in rest {
            *number = (word(bit) & mask) as u32;
            bit += width;
        }
        self.bit = bit;
    }
}

/// Appends a run of `count` times `number`.
pub(crate) fn put_repeats(number: u16, count: usize, width: usize, out: &mut Bytes) {
    put_unsigned(2 * count as u64, out);
    out.put_first(number.to_le_bytes(), width.div_ceil(8));
}

/// Starts a run of `count` packed numbers.
pub(crate) fn begin_packed(count: usize, out: &mut Bytes) {
    put_unsigned(2 * count.div_ceil(8) as u64 + 1, out);
}

/// Appends numbers, given as two bytes each, in groups of eight with `width` bits for each.
pub(crate) fn pack(numbers: &[u8], width: usize, out: &mut Bytes) {
    let (eights, rest) = numbers.as_chunks::<16>();
    let last = (!rest.is_empty()).then(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
    // Neighbours are joined into pairs, and pairs into fours.
    let four = |word: u64| {
        let pairs = word & 0xffff_0000_ffff | (word >> 16 & 0xffff_0000_ffff) << width;
        u128::from(pairs & 0xffff_ffff | (pairs >> 32) << (2 * width))
    };
    for eight in eights.iter().chain(&last) {
        let words = u128::from_le_bytes(*eight);
        out.put_first((four(words as u64) | four((words >> 64) as u64) << (4 * width)).to_le_bytes(), width);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_come_back_in_steps_of_any_size() {
        let mut rng = fastrand::Rng::with_seed(3);
        for width in 1..=16 {
            let (mut page, mut expected) = (Bytes::new(), Vec::new());
            for _ in 0..20 {
                let numbers: Vec<u16> =
                    (0..8 * rng.usize(1..5)).map(|_| rng.u16(..) >> (16 - width)).collect();
                begin_packed(numbers.len(), &mut page);
                pack(
                    &numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>(),
                    width,
                    &mut page,
                );
                put_repeats(numbers[0], 200, width, &mut page);
                expected.extend(numbers.iter().chain(&[numbers[0]; 200]).map(|number| u32::from(*number)));
            }
            let (mut runs, mut found) = (Runs::new(0..page.len(), width).unwrap(), vec![0; expected.len()]);
            found.chunks_mut(rng.usize(1..50)).for_each(|some| runs.read(&page, some).unwrap());
            assert_eq!(found, expected);
            assert!(runs.read(&page, &mut [0]).is_err());
        }
    }
}
