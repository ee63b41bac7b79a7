//! Formats that find their records through an index, as Parquet does through its footer.

use std::io;
use std::ops::Range;

use spillfold_error::{Error, Result};
use spillfold_storage::ReadFile;

use crate::{Chunker, InputFile, Limits};

/// A format that reads the parts of a file that it needs, and decodes them into chunks of its own making.
pub trait Indexed<Layout>: Sync {
    /// What the index says about the whole file.
    fn peek(&self, file: &StoredFile<'_>) -> Result<Layout>;

    /// The memory that decoding any one split takes. [`open`](Self::open) gets at least as much.
    fn memory(&self, file: &StoredFile<'_>) -> Result<usize>;

    /// Starts on the records that belong to `range`, unless there are none. Each record must
    /// belong to one byte of the file, and later records to no earlier byte.
    fn open<'a>(&'a self, file: StoredFile<'a>, range: Range<u64>) -> Result<Option<(Layout, Chunker<'a>)>>;
}

/// An open file that must not change while it is read.
pub struct StoredFile<'a> {
    /// The file as it was listed.
    pub file: InputFile,
    /// The sizes to keep to.
    pub limits: Limits,
    pub(crate) handle: Box<dyn ReadFile>,
    pub(crate) watch: &'a (dyn Fn(u64) -> Result<()> + Sync),
}

impl StoredFile<'_> {
    /// Fills `buffer` from `offset`, and counts that as progress.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.read_checked(buffer, offset).map_err(Error::io("read", &self.file.path))?;
        (self.watch)(buffer.len() as u64)
    }

    pub(crate) fn read_checked(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        let outcome = self.handle.read_exact_at(buffer, at);
        // After the read, so that nothing that was changed gets as far as a mapper.
        let now = self.handle.status()?;
        if (Some(now.len), now.version) != (self.file.len, self.file.version) {
            return Err(io::Error::other(Error::InputChanged(self.file.path.clone())));
        }
        outcome
    }
}
