//! Cutting a file into splits.

use std::ops::Range;

use spillfold_codec::Codec;

use crate::{Cutting, InputFile};

/// The part of a file that one split reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The records that belong to these bytes, which may start and end inside a record.
    Around(Range<u64>),
    /// Exactly these bytes, found by reading the file, and the number of their first line.
    Exact(Range<u64>, u64),
    /// All of the file, from its start.
    Whole,
}

impl Extent {
    /// The bytes of `file`, as it is stored, that the split stands for.
    pub fn range(&self, file: &InputFile) -> Range<u64> {
        match self {
            Self::Around(range) | Self::Exact(range, _) => range.clone(),
            Self::Whole => 0..file.len.unwrap_or(0),
        }
    }
}

impl InputFile {
    /// Whether reading can start in the middle. Files of `/proc` claim to be empty, and cannot.
    pub fn is_seekable(&self) -> bool {
        !self.is_stream() && self.len != Some(0) && Codec::of(&self.path).is_none()
    }
}

/// The splits of about `size` bytes that can be cut without reading `file`. As in Hadoop, the last
/// may be a tenth larger, and an empty file has one.
pub fn extents(file: &InputFile, cutting: Cutting, size: u64) -> impl Iterator<Item = Extent> + use<> {
    let len = file.len.filter(|_| cutting == Cutting::Anywhere && file.is_seekable());
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let start = next.take()?;
        let Some(len) = len else { return Some(Extent::Whole) };
        next = ((len - start) as f64 / size as f64 > 1.1).then(|| start + size);
        Some(Extent::Around(start..next.unwrap_or(len)))
    })
}
