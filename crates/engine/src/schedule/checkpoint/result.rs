//! Building the result inside the checkpoint, so that keeping it costs no second copy.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spillfold_error::{Error, KEEP_WORK, Result};
use spillfold_output::{Append, FileSpec, Output, Staging, create_dirs, for_each_file};
use spillfold_storage::{Rename, Storage, if_found};

use super::Checkpoint;

const DIR: &str = "output";
/// The name of a result that is one file.
const ONLY_FILE: &str = "result";
const PROBE: &str = "_probe";
/// Temporary runs leave the system's cache as the result comes in. Kept runs stay, so the result
/// makes room instead, but for about this much at its end.
const CACHED: u64 = 32 << 20;

/// Stands in for the job's output while tasks run.
pub struct KeptResult {
    pub dir: PathBuf,
    disk: Arc<dyn Storage>,
    files: Output<'static>,
    is_directory: bool,
    appended: AtomicU64,
}

impl KeptResult {
    /// There is none unless a file can be renamed from the checkpoint to where `output` is staged.
    pub fn new(checkpoint: &Checkpoint, output: &dyn Append) -> Result<Option<Self>> {
        let (disk, dir) = (&checkpoint.disk, checkpoint.dir.join(DIR));
        let Some(staging) = output.staging() else { return Ok(None) };
        let (here, there) = (checkpoint.dir.join(PROBE), staging.scratch());
        disk.remove(&there).and_then(|()| disk.edit(&here, 0)).map_err(checkpoint.failure())?;
        match disk.rename(&here, &there, Rename::Replace) {
            Ok(()) => disk.remove(&there).map_err(checkpoint.failure())?,
            // A remote path is not found on this machine.
            Err(error) if matches!(error.kind(), ErrorKind::CrossesDevices | ErrorKind::NotFound) => {
                return Ok(None);
            }
            Err(error) => return Err(checkpoint.failure()(error)),
        }
        create_dirs(&**disk, &dir, false).map_err(checkpoint.failure())?;
        Ok(Some(Self {
            disk: disk.clone(),
            files: Output::unstaged(disk.clone(), dir.clone()),
            dir,
            is_directory: output.is_directory(),
            appended: 0.into(),
        }))
    }

    /// The name of the file that gets the bytes for `name`.
    pub fn stored_as<'a>(&self, name: &'a str) -> &'a str {
        if self.is_directory { name } else { ONLY_FILE }
    }

    /// Completes the files. Returns the result, if anything was written, and the bytes that this run has stored.
    pub fn close(self) -> Result<(Option<PathBuf>, u64)> {
        let name = if self.is_directory { "" } else { ONLY_FILE };
        let built = self.has(name.as_ref())?.then(|| self.dir.join(name));
        Ok((built, self.files.commit()?))
    }
}

impl Append for KeptResult {
    fn is_directory(&self) -> bool {
        self.is_directory
    }

    fn staging(&self) -> Option<&Arc<Staging>> {
        None
    }

    fn has(&self, name: &Path) -> Result<bool> {
        let found = if_found(self.disk.status(&self.dir.join(name)));
        found.map(|found| found.is_some()).map_err(Error::io(KEEP_WORK, &self.dir))
    }

    fn append(&self, spec: FileSpec<'_>, bytes: &[u8]) -> Result<()> {
        let (name, len) = (self.stored_as(spec.name), bytes.len() as u64);
        self.files.append(FileSpec { name, ..spec }, bytes)?;
        if self.appended.fetch_add(len, Relaxed) % CACHED + len >= CACHED
            && let Ok(file) = self.disk.open(&self.dir.join(name))
        {
            file.will_not_read(file.status().map_or(0, |status| status.len.saturating_sub(CACHED)));
        }
        Ok(())
    }
}

/// Cuts each file to the length that `sealed` gives for its name, or removes it. Returns the bytes that stay.
pub fn cut_back(checkpoint: &Checkpoint, sealed: impl Fn(&Path) -> Option<u64>) -> Result<u64> {
    let (disk, dir, mut total) = (&*checkpoint.disk, checkpoint.dir.join(DIR), 0);
    for_each_file(disk, &dir, &mut |name| {
        let len = sealed(name).inspect(|len| total += len);
        let cut =
            len.map_or_else(|| disk.remove(&dir.join(name)), |len| disk.edit(&dir.join(name), len).map(drop));
        cut.map_err(checkpoint.failure())
    })?;
    Ok(total)
}
