//! The encodings that are rewritten as plain values, a page at a time.

use spillfold_memory::Bytes;

use super::room::Room;
use crate::fault::{Decoded, Fault, check};
use crate::page::encoding;
use crate::thrift::Input;

/// Replaces `plain` by the values in `encoded`, of which there are at most `most`, each of `width` bytes if that is fixed.
pub(super) fn expand(
    encoding: usize,
    encoded: &[u8],
    (most, width): (usize, Option<usize>),
    plain: &mut Bytes,
    room: &mut Room,
) -> Decoded<()> {
    match (encoding, width) {
        // A page of nulls.
        _ if encoded.is_empty() => plain.clear(),
        (encoding::BYTE_STREAMS, Some(width)) => {
            check(encoded.len().is_multiple_of(width), "its streams of bytes differ in length")?;
            room.fit(plain, encoded.len())?;
            let values = plain.extend_uninit(encoded.len());
            for (place, stream) in encoded.chunks_exact(encoded.len() / width).enumerate() {
                values.chunks_exact_mut(width).zip(stream).for_each(|(value, byte)| value[place] = *byte);
            }
        }
        (encoding::DELTA, Some(width @ (4 | 8))) => {
            let mut numbers = Deltas::new(Input(encoded), most)?;
            room.fit(plain, numbers.left * width)?;
            while let Some(number) = numbers.next()? {
                plain.put_first(number.to_le_bytes(), width);
            }
        }
        (encoding::DELTA_LENGTHS, _) => strings(None, Input(encoded), (most, width), plain, room)?,
        (encoding::DELTA_PREFIXES, _) => {
            let prefixes = Deltas::new(Input(encoded), most)?;
            strings(Some(prefixes), prefixes.sum()?.1, (most, width), plain, room)?;
        }
        _ => return Err(Fault::Unsupported(format!("Parquet's encoding {encoding}"))),
    }
    Ok(())
}

/// Expands lengths that are followed by their bytes. With `prefixes`, each value starts as the one before does.
fn strings(
    mut prefixes: Option<Deltas<'_>>,
    input: Input<'_>,
    (most, width): (usize, Option<usize>),
    plain: &mut Bytes,
    room: &mut Room,
) -> Decoded<()> {
    let mut lengths = Deltas::new(input, most)?;
    let (total, mut suffixes) = lengths.sum()?;
    check(total <= suffixes.0.len(), "its values run past their page")?;
    let shared = prefixes.map_or(Ok(0), |prefixes| prefixes.sum().map(|sum| sum.0))?;
    check(total + shared + 4 * lengths.left <= i32::MAX as usize, "a page grows past 2 GiB")?;
    room.fit(plain, total + shared + 4 * lengths.left)?;
    let mut before = 0..0;
    while let Some(len) = lengths.next()? {
        let shared = prefixes.as_mut().map_or(Ok(Some(0)), Deltas::next)?.ok_or(Fault::Short)?;
        let (shared, suffix) = (shared as u32 as usize, suffixes.take(len as u32 as usize)?);
        let len = shared + suffix.len();
        check(
            shared <= before.len() && width.is_none_or(|width| width == len),
            "a value has the wrong length",
        )?;
        plain.put_first((len as u32).to_le_bytes(), if width.is_none() { 4 } else { 0 });
        let start = plain.len();
        plain.extend_uninit(len)[shared..].copy_from_slice(suffix);
        plain.copy_within(before.start..before.start + shared, start);
        before = start..start + len;
    }
    Ok(())
}

/// Integers as differences, in blocks that each have a least one and parts that are packed into bits.
#[derive(Clone, Copy)]
struct Deltas<'a> {
    input: Input<'a>,
    left: usize,
    /// The number before, or the first one until that has been taken.
    last: i64,
    has_begun: bool,
    parts_per_block: usize,
    part_len: usize,
    /// The current block's least difference, and the widths of its parts to come.
    least: i64,
    widths: &'a [u8],
    /// The current part, its width and how many of its numbers have been taken.
    part: &'a [u8],
    width: usize,
    taken: usize,
}

impl<'a> Deltas<'a> {
    fn new(mut input: Input<'a>, most: usize) -> Decoded<Self> {
        let (block_len, parts, count, last) =
            (input.unsigned()?, input.unsigned()?, input.unsigned()?, input.signed()?);
        let part_len = block_len.checked_div(parts).unwrap_or(0) as usize;
        check(
            (8..=1 << 30).contains(&part_len) && part_len.is_multiple_of(8),
            "a block of differences has the wrong size",
        )?;
        check(count <= most as u64, "a page has more values than its header gives")?;
        Ok(Self {
            input,
            left: count as usize,
            last,
            has_begun: false,
            parts_per_block: parts as usize,
            part_len,
            least: 0,
            widths: &[],
            part: &[],
            width: 0,
            taken: part_len,
        })
    }

    #[inline(always)]
    fn next(&mut self) -> Decoded<Option<i64>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        if std::mem::replace(&mut self.has_begun, true) {
            if self.taken == self.part_len {
                self.begin_part()?;
            }
            let bit = self.taken * self.width;
            let bytes = &self.part[bit / 8..];
            let of_end = || bytes.iter().rev().fold(0, |word, byte| word << 8 | u128::from(*byte));
            let word = bytes.first_chunk().map_or_else(of_end, |word| u128::from_le_bytes(*word));
            let difference = (word >> (bit % 8) & ((1 << self.width) - 1)) as i64;
            self.last = self.last.wrapping_add(self.least).wrapping_add(difference);
            self.taken += 1;
        }
        self.left = left;
        Ok(Some(self.last))
    }

    fn begin_part(&mut self) -> Decoded<()> {
        if self.widths.is_empty() {
            (self.least, self.widths) = (self.input.signed()?, self.input.take(self.parts_per_block)?);
        }
        (self.width, self.widths) = (self.widths[0].into(), &self.widths[1..]);
        check(self.width <= 64, "a difference has over 64 bits")?;
        (self.part, self.taken) = (self.input.0, 0);
        // Some writers leave out the end of the last part.
        let needed = (self.left.min(self.part_len) * self.width).div_ceil(8);
        self.input.take((self.part_len * self.width / 8).min(self.part.len()).max(needed)).map(drop)
    }

    /// The sum of the numbers as lengths, and what follows them.
    fn sum(mut self) -> Decoded<(usize, Input<'a>)> {
        let mut sum = 0;
        while let Some(len) = self.next()? {
            sum += len as u32 as usize;
        }
        Ok((sum, self.input))
    }
}
