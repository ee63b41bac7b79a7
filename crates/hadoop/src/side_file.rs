//! A read-only file that all tasks share: Hadoop's distributed cache.

use spillfold_engine::Job;
use spillfold_error::{Error, Result};

use crate::uri::{for_storage, qualified, shipped_as};

/// Reads a whole file for the job's tasks to borrow, and counts it against the job's memory.
///
/// `name` is one that `-files` gave, or else a path. Count any index that you build on the bytes
/// with [`Job::holding`].
pub fn read_side_file(job: &mut Job<'_>, name: &str) -> Result<Vec<u8>> {
    let path = shipped_as(job.config(), name)?.map_or_else(|| qualified(job, name), Ok)?;
    let failure = || Error::io("read the side file", &path);
    let file = job.storage().open(&for_storage(job.config(), &path)?).map_err(failure())?;
    let len = file.status().map_err(failure())?.len as usize;
    if len > job.settings()?.memory / 2 {
        let purpose = format!("the side file {}", path.display());
        return Err(Error::Memory { purpose, needed: len, enough: 2 * len });
    }
    let mut bytes = vec![0; len];
    file.will_read(0..len as u64);
    file.read_exact_at(&mut bytes, 0).map_err(failure())?;
    crate::update(job, |job| job.holding(len).depending_on(path));
    Ok(bytes)
}
