//! Runs in a named file, which another process can take up.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use spillfold_error::{Error, KEEP_WORK, Result};
use spillfold_storage::Storage;

use crate::{RunFile, Spills};

/// Where a run lies in its file, and what tells it from any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunPlace {
    /// The offset of its first byte.
    pub start: u64,
    /// Its size in the file.
    pub len: u64,
    /// The memory that a reader of it needs.
    pub largest_block: usize,
    /// A checksum of the checksums of its blocks.
    pub digest: u32,
}

impl RunFile {
    /// Opens or creates the file at `path`, whose runs stay when they have been read, and cuts it to
    /// `len`. `spills` says how runs are compressed, and counts them.
    pub fn open(spills: &Arc<Spills>, disk: &dyn Storage, path: &Path, len: u64) -> Result<Self> {
        let file = disk.edit(path, len).map_err(Error::io(KEEP_WORK, path))?.into();
        Ok(Self { spills: spills.clone(), file, name: Some(path.into()) })
    }
}

pub(crate) fn blame(path: &Path, error: Error) -> Error {
    let source = match error {
        Error::Io { source, .. } => source,
        Error::DamagedRun { offset, .. } => {
            io::Error::new(ErrorKind::InvalidData, format!("it is damaged at byte {offset}"))
        }
        other => return other,
    };
    Error::Io { action: KEEP_WORK, path: path.into(), source }
}
