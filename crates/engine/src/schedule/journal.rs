//! What a task has done, written down so that another process can accept it instead of doing it.

mod entry;

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use spillfold_error::{Error, KEEP_WORK, Result};
use spillfold_output::{FileSpec, create_dirs, for_each_file};
use spillfold_record::Blocks;
use spillfold_run::{FrameReader, FrameWriter, MarkRule, Run, RunFile};
use spillfold_storage::{ReadFile, Storage};

pub(super) use entry::Entry;

use super::Shared;
use super::digest::{Digest, read_through};
use crate::{Context, Rejected, Summary, lock};

/// What a journal holds in memory.
pub(super) const MEMORY: usize = 64 << 10;

/// Accepts a task's work: gives `job` the output, rejects and notes in a stretch of a journal, and
/// adds its counts to `summary`.
pub(super) fn accept(
    job: &Shared<'_>,
    path: &Path,
    file: &dyn ReadFile,
    range: Range<u64>,
    summary: &mut Summary,
) -> Result<()> {
    let mut frames = FrameReader::new(file, range);
    while let Some(entry) = Entry::read(&mut frames).map_err(Error::io("read", path))? {
        job.monitor.check(u64::MAX)?;
        match entry {
            Entry::Output(spec, bytes) => job.output.append(spec, bytes)?,
            Entry::Rejected(rejected) => job.reject(rejected)?,
            Entry::Note(owner, note) => job.notes.get(owner).iter().for_each(|notes| notes.add(note)),
            Entry::BuiltInCount(name, amount) => summary.add_built_in(name, amount),
            Entry::Count { group, name, amount } => summary.counters.add(group, name, amount),
            Entry::OwnFileBytes(amount) => summary.own_file_bytes += amount,
            Entry::KeysDigest(digest) => summary.keys_digest = summary.keys_digest.wrapping_add(digest),
            _ => {}
        }
    }
    Ok(())
}

/// What a journal keeps of its tasks' output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keeping {
    Copies,
    /// The output itself outlives the process.
    Digests,
    /// The output is committed with the journal.
    Nothing,
}

/// One worker's journal.
pub(crate) struct Journal {
    path: PathBuf,
    frames: FrameWriter<Box<dyn Write + Send>>,
    /// Where the entries start that have not been sealed.
    unsealed: u64,
    keeping: Keeping,
    /// The file that keeps the worker's runs, and its length. Without one they are temporary.
    pub(super) runs: Option<(RunFile, u64)>,
    pub(super) work_dir: Option<WorkDir>,
}

/// A directory for the files that a worker's tasks make themselves, if those must pass through its journal.
pub(super) struct WorkDir {
    pub disk: Arc<dyn Storage>,
    pub path: PathBuf,
    pub is_lent: bool,
}

impl Journal {
    /// A journal that goes on in `file`, which holds `len` bytes and is at `path`.
    pub(super) fn new(path: PathBuf, file: Box<dyn Write + Send>, len: u64, keeping: Keeping) -> Self {
        Self { path, frames: FrameWriter::new(file, len), unsealed: len, keeping, runs: None, work_dir: None }
    }

    pub(super) fn write(&mut self, entry: &Entry<'_>) -> Result<()> {
        self.frames.write(&entry.encode()).map_err(Error::io(KEEP_WORK, &self.path))
    }

    pub fn note_output(&mut self, spec: FileSpec<'_>, bytes: &[u8]) -> Result<()> {
        match self.keeping {
            Keeping::Copies => self.write(&Entry::Output(spec, bytes)),
            Keeping::Digests => self.write(&Entry::Stored {
                name: spec.name,
                header: Digest::of(spec.header),
                bytes: Digest::of(bytes),
            }),
            Keeping::Nothing => Ok(()),
        }
    }

    pub fn lend_work_dir(&mut self) -> Option<PathBuf> {
        let WorkDir { disk, path, is_lent } = self.work_dir.as_mut()?;
        // If it cannot be made, the task's first file there fails.
        *is_lent = create_dirs(&**disk, path, false).is_ok();
        Some(path.clone())
    }

    /// Moves the files that a task has put in its work directory to the output.
    pub fn take_own_files(&mut self, job: &Shared<'_>, summary: &mut Summary) -> Result<()> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let Some(WorkDir { disk, path: dir, is_lent: is_lent @ true }) = &mut self.work_dir else {
            return Ok(());
        };
        let (disk, dir) = (disk.clone(), dir.clone());
        *is_lent = false;
        for_each_file(&*disk, &dir, &mut |name| {
            let (_turn, path) = (lock(&ONE_AT_A_TIME), dir.join(name));
            if job.output.has(name)? {
                return Err(Error::name_taken(name));
            }
            let spec = FileSpec { name: &name.to_string_lossy(), header: &[], codec: None };
            let mut append = |bytes: &[u8]| {
                summary.own_file_bytes += bytes.len() as u64;
                self.note_output(spec, bytes)
                    .and_then(|()| job.output.append(spec, bytes))
                    .map_err(io::Error::other)
            };
            let copy = |file: Box<dyn ReadFile>| {
                append(&[]).and_then(|()| read_through(&*file, 0..file.status()?.len, append))
            };
            disk.open(&path)
                .and_then(copy)
                .and_then(|()| disk.remove(&path))
                .map_err(Error::io("read", &path))
        })
    }

    /// Writes a run to the journal's file of runs, which it must have.
    pub(super) fn keep_run(&mut self, records: &mut dyn Blocks, rule: MarkRule<'_>) -> Result<Option<Run>> {
        let (file, len) = self.runs.as_mut().expect("it keeps runs");
        let (place, run) = file.write(*len, records, rule)?;
        *len += place.len;
        self.write(&Entry::Run(place)).map(|()| run)
    }

    /// Ends a stretch of finished work with its counts and the job's notes. Nothing is synced: what a
    /// power cut loses fails its checks, and is done again.
    pub(super) fn seal(&mut self, job: &Shared<'_>, counts: &Summary) -> Result<()> {
        for (owner, notes) in job.notes.iter().enumerate() {
            notes.all().iter().try_for_each(|note| self.write(&Entry::Note(owner, note)))?;
        }
        let mut built_in = counts.built_in().into_iter().filter(|(_, amount)| *amount > 0);
        built_in.try_for_each(|(name, amount)| self.write(&Entry::BuiltInCount(name, amount)))?;
        counts
            .counters
            .iter()
            .try_for_each(|(group, name, amount)| self.write(&Entry::Count { group, name, amount }))?;
        if counts.own_file_bytes != 0 {
            self.write(&Entry::OwnFileBytes(counts.own_file_bytes))?;
        }
        if counts.keys_digest != 0 {
            self.write(&Entry::KeysDigest(counts.keys_digest))?;
        }
        self.write(&Entry::Seal { start: self.unsealed })?;
        self.unsealed = self.frames.offset();
        self.frames.flush().map(drop).map_err(Error::io(KEEP_WORK, &self.path))
    }
}

impl Context<'_> {
    /// Gives a bad record to the job's hook, or leaves that to the process that accepts this task.
    pub(super) fn reject(&mut self, rejected: Rejected<'_>) -> Result<()> {
        self.summary.records_rejected += 1;
        self.journal.map_or(Ok(()), |journal| lock(journal).write(&Entry::Rejected(rejected.clone())))?;
        if self.job.is_spark_task { Ok(()) } else { self.job.reject(rejected) }
    }

    /// Seals all that this worker has done since it last did so, which `work` describes.
    pub(super) fn seal<'e>(&mut self, work: impl IntoIterator<Item = Entry<'e>>) -> Result<()> {
        let Some(mut journal) = self.journal.map(lock) else { return Ok(()) };
        work.into_iter().try_for_each(|entry| journal.write(&entry))?;
        let counts = std::mem::take(&mut self.summary);
        self.sealed.merge(&counts);
        journal.seal(self.job, &counts)
    }

    /// All that this worker has counted.
    pub(super) fn into_summary(mut self) -> Summary {
        self.sealed.merge(&self.summary);
        self.sealed
    }
}
