//! The growable buffer that records pass through.

use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::{fmt, io, ptr, slice};

use crate::recycling::Recycled;
use crate::{Region, simd};

/// How many readable bytes follow the contents of a [`Bytes`].
pub const PADDING: usize = 64;

/// From this size on, a buffer bypasses the allocator, which would keep it after it is freed.
const MAPPED_FROM: usize = 96 << 10;

/// What an unallocated buffer points to. Nothing writes here, because it has no room.
static NOTHING: [u8; PADDING] = [0; PADDING];

/// Like `Vec<u8>`, but padded, so that short copies and comparisons have a fixed size and no
/// branch on their length.
pub struct Bytes {
    /// Invariant: `room + PADDING` bytes from here are initialised and owned by `store`, and
    /// `len <= room`. Where `room` is 0 they are `NOTHING`, and every write checks `len < room` first.
    start: NonNull<u8>,
    len: usize,
    room: usize,
    store: Store,
}

enum Store {
    Heap(Vec<u8>),
    Mapped(Region),
    Recycled(Recycled),
}

// SAFETY: `start` points into `store`, which `Bytes` owns and reaches only through `&self` or `&mut self`.
unsafe impl Send for Bytes {}
// SAFETY: as above; `&self` methods only read.
unsafe impl Sync for Bytes {}

impl Bytes {
    /// An empty buffer that has not allocated.
    pub fn new() -> Self {
        Self { start: NonNull::from(&NOTHING).cast(), len: 0, room: 0, store: Store::Heap(Vec::new()) }
    }

    /// An empty buffer that takes `room` bytes without moving.
    pub fn with_capacity(room: usize) -> Self {
        Self::stored_in(room, |size| Store::Mapped(Region::new(size)))
    }

    /// As [`with_capacity`](Self::with_capacity), for a buffer that is about to be filled. Its memory may be [recycled](crate::recycling()).
    pub fn to_fill(room: usize) -> Self {
        Self::stored_in(room, |size| Store::Recycled(Recycled::new(size)))
    }

    /// `map` makes a store of at least the size that it is given.
    fn stored_in(room: usize, map: impl FnOnce(usize) -> Store) -> Self {
        let size = room.checked_add(PADDING).expect("a buffer's size fits in usize");
        let mut store = if size < MAPPED_FROM { Store::Heap(vec![0; size]) } else { map(size) };
        let start = match &mut store {
            Store::Heap(vec) => vec.as_mut_ptr(),
            Store::Mapped(region) => region.as_mut_ptr(),
            Store::Recycled(recycled) => recycled.region().as_mut_ptr(),
        };
        Self { start: NonNull::new(start).expect("allocations are not null"), len: 0, room, store }
    }

    /// The most that is resident of a buffer that has grown to `len` bytes. It may have half as much
    /// room again, but room that is mapped costs nothing until a page of it is touched.
    pub fn footprint(len: usize) -> usize {
        let room = len + len / 2 + 2 * PADDING;
        if room < MAPPED_FROM { room } else { len.max(MAPPED_FROM).next_multiple_of(Region::page_size(room)) }
    }

    /// The bytes allocated.
    pub fn capacity(&self) -> usize {
        self.room
    }

    /// Empties the buffer.
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Empties the buffer, and frees its memory if it has grown past `room`.
    #[inline]
    pub fn clear_and_limit(&mut self, room: usize) {
        self.len = 0;
        if self.room > room {
            *self = Self::new();
        }
    }

    /// Keeps the first `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Removes the first `count` bytes.
    pub fn remove_front(&mut self, count: usize) {
        self.copy_within(count.., 0);
        self.len -= count;
    }

    /// Makes sure that more than `more` bytes are free, so that `room` is not 0.
    #[inline(always)]
    fn reserve(&mut self, more: usize) {
        if self.room - self.len <= more {
            self.grow(more);
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let needed = self.len.checked_add(more).expect("a buffer's size fits in usize");
        // Spare room that is mapped is not resident, bar the rest of a huge page.
        let mut grown = Self::with_capacity(needed.saturating_add(PADDING).max(self.room + self.room / 2));
        grown.extend_uninit(self.len).copy_from_slice(self);
        *self = grown;
    }

    /// Appends `count` bytes of no particular value, and returns them to be filled.
    #[inline]
    pub fn extend_uninit(&mut self, count: usize) -> &mut [u8] {
        self.reserve(count);
        self.len += count;
        // SAFETY: `reserve` made the range lie within `room`, all of which is initialised.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr().add(self.len - count), count) }
    }

    /// Appends one byte.
    #[inline]
    pub fn push(&mut self, byte: u8) {
        self.put([byte]);
    }

    /// Appends an array.
    #[inline]
    pub fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.put_first(bytes, N);
    }

    /// Appends the first `count` bytes of an array, with a copy of fixed size.
    #[inline]
    pub fn put_first<const N: usize>(&mut self, bytes: [u8; N], count: usize) {
        const { assert!(N <= PADDING) };
        assert!(count <= N);
        self.reserve(count);
        // SAFETY: `len < room`, so `PADDING` bytes from `len` are ours.
        unsafe { self.start.add(self.len).cast::<[u8; N]>().write(bytes) };
        self.len += count;
    }

    /// Appends a slice.
    #[inline(always)]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        let len = self.len;
        // SAFETY: the target has room for `bytes` and for `PADDING` bytes, and `&mut self` keeps
        // `bytes` from overlapping it.
        unsafe {
            let target = self.start.add(len);
            if !simd::copy_short(bytes, target.cast().as_mut()) {
                ptr::copy_nonoverlapping(bytes.as_ptr(), target.as_ptr(), bytes.len());
            }
        }
        self.len = len + bytes.len();
    }

    /// Appends `source[range]`. Quicker than [`extend`](Self::extend) on every processor if `source` is padded.
    #[inline(always)]
    pub fn extend_from(&mut self, source: &[u8], range: Range<usize>) {
        let count = range.end - range.start;
        match source[range.start..].first_chunk::<32>() {
            Some(window) if count <= 32 => self.put_first(*window, count),
            _ => self.extend(&source[range]),
        }
    }

    /// Lends the next 256 bytes to `write`, and keeps as many as it returns. One check of room
    /// serves several small writes, whose places the compiler can see to be in bounds.
    #[inline(always)]
    pub fn write_window(&mut self, write: impl FnOnce(&mut [u8; 256]) -> usize) {
        self.reserve(256);
        let len = self.len;
        // SAFETY: `reserve` made these bytes lie within `room`, all of which is initialised.
        let written = write(unsafe { self.start.add(len).cast().as_mut() });
        self.len = len + written.min(256);
    }

    /// The contents, followed by [`PADDING`] bytes of no particular value.
    #[inline]
    pub fn padded(&self) -> &[u8] {
        // SAFETY: by the invariant on `start`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len + PADDING) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: by the invariant on `start`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Bytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the invariant on `start`; the slice of an unallocated buffer is empty.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self::new()
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        let mut copy = Self::new();
        copy.extend(bytes);
        copy
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if matches!(self.store, Store::Heap(_)) { "heap" } else { "mapped" };
        write!(f, "{kind} b\"{}\"", self.escape_ascii())
    }
}

impl io::Write for Bytes {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Bytes, PADDING};

    #[test]
    fn behaves_as_a_vec() {
        let mut rng = fastrand::Rng::with_seed(1);
        let source: Vec<u8> = (0..300).map(|_| rng.u8(..)).collect();
        let (mut bytes, mut model) = (Bytes::new(), Vec::new());
        bytes.extend(&[]);
        for _ in 0..8000 {
            let start = rng.usize(..source.len());
            let range = start..rng.usize(start..=source.len().min(start + 90));
            match rng.u8(..3) {
                0 => bytes.extend(&source[range.clone()]),
                1 => bytes.extend_from(&source, range.clone()),
                _ => bytes.extend_uninit(range.len()).copy_from_slice(&source[range.clone()]),
            }
            model.extend(&source[range]);
            bytes.put_first([1, 2, 3], 2);
            model.extend([1, 2]);
        }
        bytes.remove_front(5);
        assert_eq!(&bytes[..], &model[5..]);
        assert_eq!(bytes.padded().len(), bytes.len() + PADDING);
        bytes.clear_and_limit(100);
        assert_eq!(bytes.capacity(), 0);
    }
}
