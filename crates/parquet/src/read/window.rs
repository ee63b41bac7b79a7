//! Reading the stored pages of a row group in as few reads as memory allows.

use std::ops::Range;

use spillfold_memory::Bytes;
use spillfold_split::{Limits, StoredFile};

use super::room::{Room, cost};
use super::selection::ColumnChunk;
use crate::fault::{Decoded, Fault, check};
use crate::page::Header;

/// The most that is read ahead for one row group. A larger read would be no quicker.
const MOST_AHEAD: usize = 32 << 20;
/// Nearly every header is smaller.
const HEADER: usize = 512;
/// Chunks with no more than this between them are read together.
const GAP: u64 = 4 << 10;

/// A stretch of the file with one or more column chunks, and the part of it that is in memory.
pub(super) struct Window {
    range: Range<u64>,
    /// How much is read at once. It is all of a range with several chunks.
    ahead: usize,
    start: u64,
    bytes: Bytes,
}

/// How much of a row group is held as it is stored.
fn allowance(limits: Limits) -> usize {
    limits.record.min(MOST_AHEAD)
}

/// The windows for the chunks of a row group, and the number of each chunk's.
pub(super) fn for_group(chunks: &[ColumnChunk], limits: Limits) -> (Vec<Window>, Vec<usize>) {
    let total: usize = chunks.iter().map(ColumnChunk::stored_len).sum();
    let mut by_start: Vec<usize> = (0..chunks.len()).collect();
    by_start.sort_by_key(|index| chunks[*index].bytes.start);
    let (mut windows, mut numbers) = (Vec::<Window>::new(), vec![0; chunks.len()]);
    let is_whole = total <= allowance(limits);
    for index in by_start {
        let Range { start, end } = chunks[index].bytes;
        match windows.last_mut().filter(|last| is_whole && start <= last.range.end + GAP) {
            Some(last) => {
                last.range.end = last.range.end.max(end);
                last.ahead = (last.range.end - last.range.start) as usize;
            }
            None => {
                let share =
                    u128::from(end - start) * allowance(limits).min(total) as u128 / total.max(1) as u128;
                windows.push(Window {
                    range: start..end,
                    ahead: (share as usize).max(HEADER),
                    start,
                    bytes: Bytes::new(),
                });
            }
        }
        numbers[index] = windows.len() - 1;
    }
    (windows, numbers)
}

/// What the windows of a row group take, if no page is stored in more than `largest_page` bytes.
pub(super) fn memory(chunks: &[ColumnChunk], largest_page: usize, limits: Limits) -> usize {
    let windows = for_group(chunks, limits).0;
    let beyond = if windows.iter().all(Window::is_whole) { 0 } else { cost(largest_page + HEADER) };
    windows.iter().map(|window| cost(window.ahead)).sum::<usize>() + beyond
}

impl Window {
    /// A window that reads little more than it is asked for.
    pub fn for_headers(range: Range<u64>) -> Self {
        Self { start: range.start, range, ahead: HEADER, bytes: Bytes::new() }
    }

    fn is_whole(&self) -> bool {
        self.range.end - self.range.start <= self.ahead as u64
    }

    /// What is in memory from `at` on.
    fn held(&self, at: u64) -> &[u8] {
        at.checked_sub(self.start).and_then(|from| self.bytes.get(from as usize..)).unwrap_or_default()
    }

    /// The `len` bytes at `at`, which are in the window's range.
    pub fn get(&mut self, at: u64, len: usize, file: &StoredFile<'_>, room: &mut Room) -> Decoded<&[u8]> {
        if self.held(at).len() < len {
            let start = if self.is_whole() { self.range.start } else { at };
            // A page that is larger than the window brings the next header with it.
            let wanted = if len > self.ahead { len + HEADER } else { self.ahead };
            let wanted = wanted.min((self.range.end - start) as usize);
            self.keep_from(start, wanted, room)?;
            let kept = self.bytes.len();
            file.read_at(self.bytes.extend_uninit(wanted - kept), start + kept as u64)?;
        }
        Ok(&self.held(at)[..len])
    }

    /// Forgets what is before `at`, and makes room for `wanted` bytes, or for those that are kept if they are more.
    fn keep_from(&mut self, at: u64, wanted: usize, room: &mut Room) -> Decoded<()> {
        let kept = self.held(at).len();
        if wanted < self.bytes.capacity() && self.bytes.capacity() <= self.ahead + 1 {
            self.bytes.remove_front(self.bytes.len() - kept);
        } else {
            let mut bytes = room.take(wanted.max(kept))?;
            bytes.extend(self.held(at));
            room.give_back(&mut std::mem::replace(&mut self.bytes, bytes));
        }
        self.start = at;
        Ok(())
    }

    /// Frees what a large page that ends at `at` has taken.
    pub fn shrink(&mut self, at: u64, room: &mut Room) -> Decoded<()> {
        if self.bytes.capacity() > self.ahead + 1 { self.keep_from(at, 0, room) } else { Ok(()) }
    }

    /// Reads the header at `at`, in a chunk that ends at `end`, and moves `at` past it.
    pub fn header(
        &mut self,
        at: &mut u64,
        end: u64,
        file: &StoredFile<'_>,
        room: &mut Room,
    ) -> Decoded<Header> {
        let (left, mut len) = ((end - *at) as usize, HEADER);
        loop {
            match Header::read(self.get(*at, len.min(left), file, room)?) {
                Err(Fault::Short) if len < left => len *= 4,
                Err(fault) => return Err(fault),
                Ok((header, size)) => {
                    *at += size as u64;
                    return check(header.stored_len <= left - size, "a page runs past its column")
                        .map(|()| header);
                }
            }
        }
    }
}
