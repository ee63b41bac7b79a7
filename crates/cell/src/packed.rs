//! Rows of plain values, as they go through the shuffle on their way to a Parquet file.
//!
//! ```text
//! null:          0
//! short value:   its length + 1 | its bytes
//! long value:    255 | its length (4) | its bytes
//! ```
//!
//! Rows that have been read have the same tags, but no lengths: a table says where their cells start.
//! So a short row is copied from input to output whole.

use std::ops::Range;

use spillfold_memory::Bytes;

/// The tag of a null.
pub const NULL: u8 = 0;
/// The tag of a value that is too long for a tag of its own.
pub const LONG: u8 = u8::MAX;

/// The size of a cell whose value has `len` bytes. A null has none.
#[inline(always)]
pub fn size(len: usize) -> usize {
    len + if is_short(len) { 1 } else { 5 }
}

#[inline(always)]
fn is_short(len: usize) -> bool {
    len + 1 < LONG.into()
}

/// Appends a cell.
#[inline]
pub fn push(plain: Option<&[u8]>, out: &mut Bytes) {
    let Some(plain) = plain else { return out.push(NULL) };
    begin(plain.len(), out);
    out.extend(plain);
}

/// Appends what goes before a value of `len` bytes. One of 4 GiB or more claims to be just under that.
#[inline]
pub fn begin(len: usize, out: &mut Bytes) {
    if is_short(len) {
        out.push(len as u8 + 1);
    } else {
        out.push(LONG);
        out.put(u32::try_from(len).unwrap_or(u32::MAX).to_le_bytes());
    }
}

/// Whether the cell at `at` is null, and where its value is, which may be past the end of `bytes`.
/// Returns `None` if even that is not there yet.
#[inline(always)]
pub fn cell_at(bytes: &[u8], at: usize) -> Option<(bool, Range<usize>)> {
    let tag = *bytes.get(at)?;
    if tag == LONG {
        let len = u32::from_le_bytes(*bytes.get(at + 1..)?.first_chunk()?);
        return Some((false, at + 5..at + 5 + len as usize));
    }
    Some((tag == NULL, at + 1..at + usize::from(tag.max(1))))
}
