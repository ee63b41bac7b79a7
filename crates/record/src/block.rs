//! Records back to back: the one layout of the map buffer, of runs and of the merge's output.
//!
//! ```text
//! short:  key length (1, below 255) | value length (1) | key | value
//! long:   255 | key length (4) | value length (4) | key | value
//! ```
//!
//! Functions that take `padded` bytes may read up to 16 bytes past a record.

use std::ops::Range;

use spillfold_error::Result;
use spillfold_memory::{Bytes, simd};

use crate::tag::Tag;
use crate::{ToKey, ToValue};

/// The size at which a block is full. It stays in the processor's nearest caches.
pub const BLOCK_SIZE: usize = 32 << 10;

const LONG: u8 = u8::MAX;
const SHORT_HEADER: usize = 2;
/// The most that a record takes beside its key and value.
pub const LONG_HEADER: usize = 9;

/// A stream of records, a block at a time.
pub trait Blocks {
    /// Appends one or more whole records to `out`, about [`BLOCK_SIZE`] bytes of them.
    /// Returns false, having appended nothing, at the end and ever after.
    fn fill(&mut self, out: &mut Bytes) -> Result<bool>;
}

impl<B: Blocks + ?Sized> Blocks for Box<B> {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        (**self).fill(out)
    }
}

impl<B: Blocks + ?Sized> Blocks for &mut B {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        (**self).fill(out)
    }
}

/// Where the parts of one record lie in its block.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// The start of the key.
    pub key: usize,
    /// The end of the key and the start of the value.
    pub value: usize,
    /// The end of the value and the start of the next record.
    pub end: usize,
}

impl Span {
    /// Reads the header of the record at `at`.
    #[inline(always)]
    pub fn at(block: &[u8], at: usize) -> Self {
        let header = &block[at..at + SHORT_HEADER];
        if header[0] == LONG {
            return Self::long_at(block, at);
        }
        let value = at + SHORT_HEADER + usize::from(header[0]);
        Self { key: at + SHORT_HEADER, value, end: value + usize::from(header[1]) }
    }

    #[inline]
    fn long_at(block: &[u8], at: usize) -> Self {
        let length = |at| u32::from_le_bytes(load(block, at)) as usize;
        let value = at + LONG_HEADER + length(at + 1);
        Self { key: at + LONG_HEADER, value, end: value + length(at + 5) }
    }

    /// The record at `at`, if all of it is there.
    #[inline(always)]
    pub fn whole_at(bytes: &[u8], at: usize) -> Option<Self> {
        let header = if *bytes.get(at)? == LONG { LONG_HEADER } else { SHORT_HEADER };
        (at + header <= bytes.len()).then(|| Self::at(bytes, at)).filter(|span| span.end <= bytes.len())
    }

    /// The range of the key.
    #[inline(always)]
    pub fn key_range(self) -> Range<usize> {
        self.key..self.value
    }

    /// The length of the key.
    #[inline(always)]
    pub fn key_len(self) -> usize {
        self.value - self.key
    }

    /// The key.
    #[inline(always)]
    pub fn key(self, block: &[u8]) -> &[u8] {
        &block[self.key..self.value]
    }

    /// The value.
    #[inline(always)]
    pub fn value(self, block: &[u8]) -> &[u8] {
        &block[self.value..self.end]
    }
}

/// The records of a block.
#[inline]
pub fn spans(block: &[u8]) -> impl Iterator<Item = Span> {
    let mut at = 0;
    std::iter::from_fn(move || (at < block.len()).then(|| Span::at(block, at)).inspect(|span| at = span.end))
}

/// The records at the start of `bytes`, as far as they are whole.
#[inline]
pub fn whole_spans(bytes: &[u8]) -> impl Iterator<Item = Span> {
    std::iter::successors(Span::whole_at(bytes, 0), |span| Span::whole_at(bytes, span.end))
}

/// A record that is being written at the end of a block: append the key, then the value.
#[derive(Clone, Copy, Debug)]
pub struct Draft {
    start: usize,
    value: usize,
}

impl Draft {
    /// Starts a record. Append its key next.
    #[inline(always)]
    pub fn begin(out: &mut Bytes) -> Self {
        let start = out.len();
        out.put([0; SHORT_HEADER]);
        Self { start, value: 0 }
    }

    /// Ends the key. Append the value next.
    #[inline(always)]
    pub fn end_key(&mut self, out: &Bytes) {
        self.value = out.len();
    }

    /// Ends the record.
    #[inline(always)]
    pub fn finish(self, out: &mut Bytes) {
        let (key_len, value_len) = (self.value - self.start - SHORT_HEADER, out.len() - self.value);
        if key_len < usize::from(LONG) && value_len <= usize::from(u8::MAX) {
            out[self.start..self.start + SHORT_HEADER].copy_from_slice(&[key_len as u8, value_len as u8]);
        } else {
            self.finish_long(out, key_len, value_len);
        }
    }

    /// Lengths past 32 bits are cut, but such a record is refused by its size before anything reads it.
    fn finish_long(self, out: &mut Bytes, key_len: usize, value_len: usize) {
        let end = out.len();
        out.extend_uninit(LONG_HEADER - SHORT_HEADER);
        out.copy_within(self.start + SHORT_HEADER..end, self.start + LONG_HEADER);
        let header = &mut out[self.start..];
        header[0] = LONG;
        header[1..5].copy_from_slice(&(key_len as u32).to_le_bytes());
        header[5..9].copy_from_slice(&(value_len as u32).to_le_bytes());
    }

    /// Takes the unfinished record back.
    pub fn abandon(self, out: &mut Bytes) {
        out.truncate(self.start);
    }
}

/// Appends a record.
#[inline]
pub fn push(out: &mut Bytes, key: &[u8], value: &[u8]) {
    let mut draft = Draft::begin(out);
    out.extend(key);
    draft.end_key(out);
    out.extend(value);
    draft.finish(out);
}

/// Appends a typed record, or nothing if it cannot be encoded.
#[inline(always)]
pub fn push_encoded(out: &mut Bytes, key: &impl ToKey, value: &impl ToValue) -> Result<()> {
    if key.as_encoded().is_some_and(|key| push_short(out, 0, key, Tag::default(), value)) {
        return Ok(());
    }
    let mut draft = Draft::begin(out);
    let encoded = key.encode(out).and_then(|()| {
        draft.end_key(out);
        value.encode(out)
    });
    if encoded.is_ok() {
        draft.finish(out)
    } else {
        draft.abandon(out)
    }
    encoded
}

/// Appends a record with one check of room, if its key and value are short. The key follows
/// `prefix_len` bytes that are left to be filled in, and the value follows `tag`.
#[inline(always)]
pub fn push_short(out: &mut Bytes, prefix_len: u8, key: &[u8], tag: Tag, value: &impl ToValue) -> bool {
    if key.len() > 128 {
        return false;
    }
    let mut is_short = false;
    out.write_window(
        #[inline(always)]
        |window| {
            #[inline(always)]
            fn at(window: &mut [u8; 256], at: usize) -> &mut [u8; 64] {
                window[at..].first_chunk_mut().expect("the parts are short")
            }
            let key_start = SHORT_HEADER + usize::from(prefix_len % 8);
            match key.split_first_chunk() {
                Some((first, rest)) => {
                    *at(window, key_start) = *first;
                    simd::copy_to_window(rest, at(window, key_start + 64));
                }
                None => simd::copy_to_window(key, at(window, key_start)),
            }
            let (key_end, tag_len) = (key_start + key.len(), tag.len % 8);
            at(window, key_end)[..8].copy_from_slice(&tag.bytes);
            let Some(len) = value.encode_short(at(window, key_end + tag_len)) else { return 0 };
            (window[0], window[1], is_short) = ((key_end - SHORT_HEADER) as u8, (tag_len + len) as u8, true);
            key_end + tag_len + len
        },
    );
    is_short
}

/// Appends records whose keys are at `keys` in `data`, and whose values are the pieces of `size`
/// bytes that `values` starts with, for as long as both are short. Returns how many that was.
#[inline(always)]
pub fn push_column(out: &mut Bytes, data: &[u8], keys: &[Range<usize>], values: &[u8], size: usize) -> usize {
    const KEY: usize = 16;
    const VALUE: usize = 32;
    const RECORD: usize = SHORT_HEADER + KEY + VALUE;
    let (start, mut len, mut count) = (out.len(), 0, 0);
    let room = out.extend_uninit(keys.len() * RECORD);
    while let Some(place) = keys.get(count).filter(|_| size <= VALUE)
        && let key_len @ ..=KEY = place.end.wrapping_sub(place.start)
        && let Some(key) = data[place.start..].first_chunk::<KEY>()
        && let Some(value) = values[count * size..].first_chunk::<VALUE>()
        && let Some(record) = room[len..].first_chunk_mut::<RECORD>()
    {
        record[..SHORT_HEADER].copy_from_slice(&[key_len as u8, size as u8]);
        record[SHORT_HEADER..][..KEY].copy_from_slice(key);
        record[SHORT_HEADER + key_len..][..VALUE].copy_from_slice(value);
        (len, count) = (len + SHORT_HEADER + key_len + size, count + 1);
    }
    out.truncate(start + len);
    count
}

/// The `N` bytes at `at`.
#[inline(always)]
pub fn load<const N: usize>(padded: &[u8], at: usize) -> [u8; N] {
    *padded[at..at + N].first_chunk().expect("the range has N bytes")
}

/// Up to 16 bytes from `at` as a little-endian number, with zeros past `len`.
#[inline(always)]
pub fn load_short(padded: &[u8], at: usize, len: usize) -> u128 {
    u128::from_le_bytes(load(padded, at)) & low_bytes(len)
}

/// A mask of the lowest `len` bytes.
#[inline(always)]
pub fn low_bytes(len: usize) -> u128 {
    static MASKS: [u128; 17] = {
        let (mut masks, mut len) = ([0; 17], 1);
        while len <= 16 {
            masks[len] = u128::MAX >> (128 - 8 * len);
            len += 1;
        }
        masks
    };
    MASKS[len.min(16)]
}

/// How many of `len` bytes are the same from `a_at` in `a` and from `b_at` in `b`, both padded.
#[inline(always)]
pub fn shared_len(a: &[u8], a_at: usize, b: &[u8], b_at: usize, len: usize) -> usize {
    let mut done = 0;
    loop {
        let differing = u128::from_le_bytes(load(a, a_at + done)) ^ u128::from_le_bytes(load(b, b_at + done));
        if differing != 0 || done + 16 >= len {
            return len.min(done + differing.trailing_zeros() as usize / 8);
        }
        done += 16;
    }
}

/// Whether two records, each in padded bytes, have the same key.
#[inline(always)]
pub fn same_key(a: &[u8], a_span: Span, b: &[u8], b_span: Span) -> bool {
    let len = a_span.key_len();
    let differing = load_short(a, a_span.key, len) ^ load_short(b, b_span.key, len);
    // One branch for both tests: either alone is hard to predict.
    (differing == 0) & (len == b_span.key_len())
        && match len {
            ..=16 => true,
            17..=32 => load::<16>(a, a_span.value - 16) == load::<16>(b, b_span.value - 16),
            _ => a_span.key(a) == b_span.key(b),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_every_header_size_come_back() {
        let sizes = [(0, 0), (254, 255), (255, 0), (1, 256), (70_000, 3)];
        let mut block = Bytes::new();
        for (key, value) in sizes {
            push(&mut block, &vec![1; key], &vec![2; value]);
        }
        let read: Vec<_> =
            spans(&block).map(|span| (span.key(&block).to_vec(), span.value(&block).to_vec())).collect();
        assert_eq!(read, sizes.map(|(key, value)| (vec![1; key], vec![2; value])));
    }
}
