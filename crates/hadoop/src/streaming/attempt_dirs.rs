//! An attempt's directories, and how the files that its command leaves join the job's result.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use spillfold_codec::Codec;
use spillfold_error::{Error, Result};

/// The directories of one attempt. Dropping them removes what was not committed.
pub(super) struct AttemptDirs {
    pub current: PathBuf,
    /// `mapreduce.task.output.dir`
    pub output: PathBuf,
}

impl AttemptDirs {
    /// Adds the files that the command has put in its output directory to the job's result.
    pub fn commit(&self) -> Result<()> {
        merge(&self.output, self.output.parent().expect("it is in the work directory"))
    }
}

/// Whether the job's own output could have this name.
fn is_part_file(path: &Path) -> bool {
    let stem = if Codec::of(path).is_some() { path.file_stem() } else { path.file_name() };
    let number = stem.and_then(|stem| stem.to_str()?.strip_prefix("part-"));
    number.is_some_and(|number| number.len() >= 5 && number.bytes().all(|byte| byte.is_ascii_digit()))
}

fn merge(from: &Path, into: &Path) -> Result<()> {
    for entry in from.read_dir().map_err(Error::io("list", from))? {
        let entry = entry.map_err(Error::io("list", from))?;
        let (source, target) = (entry.path(), into.join(entry.file_name()));
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            fs::create_dir_all(&target).map_err(Error::io("create", &target))?;
            merge(&source, &target)?;
            continue;
        }
        // Of tasks that race for a name only one can create it, and may then replace it.
        let is_part = is_part_file(&target) && from.parent() == Some(into);
        let claim =
            if is_part { Err(ErrorKind::AlreadyExists.into()) } else { fs::File::create_new(&target) };
        claim.and_then(|_| fs::rename(&source, &target)).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::name_taken(entry.file_name().as_ref()),
            _ => Error::io("write", &target)(error),
        })?;
    }
    Ok(())
}

impl Drop for AttemptDirs {
    fn drop(&mut self) {
        // What cannot be removed now goes with the workspace, or with the output of the failed job.
        let _ = [&self.current, &self.output].map(fs::remove_dir_all);
    }
}
