//! The memory of one split's buffers. A page says what it needs, and gets it only if that fits.

use spillfold_error::RECORD_SHARE;
use spillfold_memory::{Bytes, PADDING};

use crate::fault::{Decoded, Fault};

/// Where the need for pages cannot be known beforehand, a reader gets this many times the record limit.
pub(super) const RECORDS_FOR_PAGES: usize = 2;

pub(super) struct Room {
    limit: usize,
    used: usize,
}

/// What is resident of a buffer that is made for `len` bytes.
pub(super) fn cost(len: usize) -> usize {
    match len {
        0 => 0,
        1..0x10000 => len + 128,
        _ => Bytes::footprint(len + 1 + PADDING),
    }
}

impl Room {
    pub fn new(limit: usize, used: usize) -> Self {
        Self { limit, used }
    }

    /// An empty buffer for `len` bytes.
    pub fn take(&mut self, len: usize) -> Decoded<Bytes> {
        let needed = self.used + cost(len);
        if needed > self.limit {
            // Twice as much, for the columns that are yet to come.
            return Err(Fault::Memory { needed, enough: 2 * needed * RECORD_SHARE / RECORDS_FOR_PAGES });
        }
        self.used = needed;
        Ok(Bytes::to_fill(len + 1))
    }

    /// Frees a buffer that was taken, or that has never had room.
    pub fn give_back(&mut self, buffer: &mut Bytes) {
        self.used -= cost(std::mem::take(buffer).capacity().saturating_sub(1));
    }

    /// Empties `buffer`, and makes sure that it takes `len` bytes without growing.
    pub fn fit(&mut self, buffer: &mut Bytes, len: usize) -> Decoded<()> {
        buffer.clear();
        if len >= buffer.capacity() {
            self.give_back(buffer);
            *buffer = self.take(len)?;
        }
        Ok(())
    }
}
