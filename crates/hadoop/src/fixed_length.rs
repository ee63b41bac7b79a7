//! Records of one size, with nothing between them.

use std::num::NonZero;

use spillfold_engine::Config;
use spillfold_error::{Result, TaskResult};
use spillfold_split::{Chunk, Cutting, Head, InputFormat, Sink};

const RECORD_LENGTH: &str = "fixedlengthinputformat.record.length";

/// Hadoop's `FixedLengthInputFormat`. A short last record is a bad record.
#[derive(Clone, Copy, Debug)]
pub struct FixedLengthInput {
    len: usize,
}

impl FixedLengthInput {
    /// Records of `len` bytes.
    pub const fn new(len: NonZero<usize>) -> Self {
        Self { len: len.get() }
    }

    /// Records of the size that `fixedlengthinputformat.record.length` gives.
    pub fn from_config(config: &Config) -> Result<Self> {
        let len = NonZero::new(config.get_or(RECORD_LENGTH, 0)?);
        len.map(Self::new).ok_or_else(|| config.refuse(RECORD_LENGTH, "set it to the size of a record"))
    }
}

impl InputFormat for FixedLengthInput {
    /// The record's offset in its file, and its bytes.
    type Record<'a> = (u64, &'a [u8]);
    type Layout = ();

    fn cutting(&self) -> Cutting {
        Cutting::Anywhere
    }

    fn layout(&self, _: Head<'_>) -> TaskResult<Option<((), usize)>> {
        Ok(Some(((), 0)))
    }

    fn whole_records(&self, (): &(), bytes: &[u8]) -> usize {
        bytes.len() - bytes.len() % self.len
    }

    fn next_record(&self, (): &(), bytes: &[u8], offset: u64) -> Option<usize> {
        Some((offset.next_multiple_of(self.len as u64) - offset) as usize).filter(|at| *at <= bytes.len())
    }

    #[inline(always)]
    fn read(&self, (): &(), chunk: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        for (record, start) in chunk.bytes.chunks(self.len).zip((0..).step_by(self.len)) {
            let place = start..start + record.len();
            if record.len() == self.len {
                sink.record(place, (chunk.offset + start as u64, record))?;
            } else {
                let (found, len) = (record.len(), self.len);
                sink.reject(
                    place,
                    format!("the last record has {found} of {len} bytes; check the record length"),
                )?;
            }
        }
        Ok(())
    }
}
