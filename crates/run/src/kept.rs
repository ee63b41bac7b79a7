//! Runs in a named file, which another process can take up.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use spillfold_error::{Error, KEEP_WORK, Result};
use spillfold_record::Blocks;
use spillfold_storage::Storage;

use crate::file::RunFile;
use crate::{MarkRule, Run, Spills};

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

/// A file of runs that stay when they have been read.
#[derive(Clone)]
pub struct KeptRuns(RunFile);

impl KeptRuns {
    /// Opens or creates the file at `path`, and cuts it to `len`. `spills` says how runs are
    /// compressed, and counts them.
    pub fn open(spills: &Arc<Spills>, disk: &dyn Storage, path: &Path, len: u64) -> Result<Self> {
        let file = disk.edit(path, len).map_err(Error::io(KEEP_WORK, path))?.into();
        Ok(Self(RunFile { spills: spills.clone(), file, name: Some(path.into()) }))
    }

    /// Writes sorted `records` from `start` on. There is no run if there are none.
    pub fn write(
        &self,
        start: u64,
        records: &mut dyn Blocks,
        rule: MarkRule<'_>,
    ) -> Result<(RunPlace, Option<Run>)> {
        self.0.write(start, records, rule)
    }

    /// Checks the run at `place` and indexes it, unless `watch` fails first. Damage is an I/O error.
    pub fn restore(
        &self,
        place: RunPlace,
        rule: MarkRule<'_>,
        watch: impl FnMut() -> Result<()>,
    ) -> Result<Option<Run>> {
        self.0.restore(place, rule, watch)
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
