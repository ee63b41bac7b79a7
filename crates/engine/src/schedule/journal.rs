//! What a task has done, written down so that another process can accept it instead of doing it.
//!
//! A journal is a file of [frames](Frame), each an [`Entry`]. Checkpoints store journals, so a kind's
//! number and fields never change without a new version there.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use spillfold_codec::Codec;
use spillfold_error::{Error, KEEP_WORK, Place, Result};
use spillfold_output::{FileSpec, create_dirs, for_each_file};
use spillfold_record::Blocks;
use spillfold_run::{Frame, FrameReader, FrameWriter, KeyRange, MarkRule, Run, RunFile, RunPlace};
use spillfold_storage::{ReadFile, Storage};

use super::Shared;
use crate::{Context, Rejected, Summary, lock};

/// What a journal holds in memory.
pub(super) const MEMORY: usize = 64 << 10;

/// The length and CRC-32 of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Digest {
    pub len: u64,
    pub crc: u64,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u64, crc: crc32fast::hash(bytes).into() }
    }

    /// The digest of a stretch of a file.
    pub fn read(file: &dyn ReadFile, range: Range<u64>) -> io::Result<Self> {
        let mut hasher = crc32fast::Hasher::new();
        read_through(file, range.clone(), |bytes| {
            hasher.update(bytes);
            Ok(())
        })?;
        Ok(Self { len: range.end - range.start, crc: hasher.finalize().into() })
    }
}

/// Gives `each` a stretch of a file, a part at a time.
pub(super) fn read_through(
    file: &dyn ReadFile,
    range: Range<u64>,
    mut each: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; (range.end - range.start).min(MEMORY as u64) as usize];
    range.clone().step_by(MEMORY).try_for_each(|at| {
        let part = &mut buffer[..(range.end - at).min(MEMORY as u64) as usize];
        file.read_exact_at(part, at).and_then(|()| each(part))
    })
}

/// [`Entry::OwnFileBytes`] is stored as a count in this group.
const OWN_FILES: &[u8] = b"spillfold,own files";

pub(super) enum Entry<'a> {
    /// Bytes for the output.
    Output(FileSpec<'a>, &'a [u8]),
    /// Bytes that went to the end of a file, after a header if they were its first.
    Stored {
        name: &'a str,
        header: Digest,
        bytes: Digest,
    },
    Rejected(Rejected<'a>),
    Run(RunPlace),
    /// One of the job's [notes](crate::Notes), and the number of its owner.
    Note(usize, &'a [u8]),
    BuiltInCount(&'a str, u64),
    Count {
        group: &'a str,
        name: &'a str,
        amount: i64,
    },
    OwnFileBytes(u64),
    /// Only tasks on Spark write this.
    KeysDigest(u64),
    /// One word of a set of [pieces](super::pieces::Pieces) that have been mapped.
    Pieces {
        index: u64,
        bits: u64,
    },
    /// Keys that have been reduced.
    Keys(KeyRange<'a>),
    /// Says that the entries from `start` up to here are finished work.
    Seal {
        start: u64,
    },
}

impl<'a> Entry<'a> {
    fn encode(&self) -> Frame<'_> {
        let (kind, numbers, parts): (u8, &[u64], &[&[u8]]) = match *self {
            Self::Output(FileSpec { name, header, codec }, bytes) => {
                (1, &[], &[name.as_bytes(), header, codec.map_or("", Codec::extension).as_bytes(), bytes])
            }
            Self::Stored { name, header, bytes } => {
                (2, &[header.len, header.crc, bytes.len, bytes.crc], &[name.as_bytes()])
            }
            Self::Rejected(Rejected { ref place, file, cause, bytes }) => (
                3,
                &[file as u64, place.offset, place.line.unwrap_or(0), place.in_rows.into()],
                &[place.path.as_os_str().as_bytes(), cause.as_bytes(), bytes],
            ),
            Self::Run(RunPlace { start, len, largest_block, digest }) => {
                (4, &[start, len, largest_block as u64, digest.into()], &[])
            }
            Self::Note(owner, note) => (5, &[owner as u64], &[note]),
            Self::BuiltInCount(name, amount) => (6, &[amount], &[name.as_bytes()]),
            Self::Count { group, name, amount } => {
                (7, &[amount as u64], &[group.as_bytes(), name.as_bytes()])
            }
            Self::OwnFileBytes(amount) => (7, &[amount], &[OWN_FILES, b"bytes"]),
            Self::Pieces { index, bits } => (8, &[index, bits], &[]),
            // No range ends at the empty key.
            Self::Keys(KeyRange { start, end }) => (9, &[], &[start, end.unwrap_or_default()]),
            Self::Seal { start } => (10, &[start], &[]),
            Self::KeysDigest(digest) => (11, &[digest], &[]),
        };
        Frame { kind, numbers: numbers.into(), parts: parts.into() }
    }

    fn decode(Frame { kind, numbers, parts }: Frame<'a>) -> Option<Self> {
        let text = |bytes| str::from_utf8(bytes).ok();
        Some(match (kind, &*numbers, &*parts) {
            (1, [], &[name, header, codec, bytes]) => {
                let codec = Codec::ALL.into_iter().find(|known| known.extension().as_bytes() == codec);
                Self::Output(FileSpec { name: text(name)?, header, codec }, bytes)
            }
            (2, &[header_len, header_crc, len, crc], &[name]) => Self::Stored {
                name: text(name)?,
                header: Digest { len: header_len, crc: header_crc },
                bytes: Digest { len, crc },
            },
            (3, &[file, offset, line, in_rows], &[path, cause, bytes]) => {
                let (path, line) = (OsStr::from_bytes(path).into(), (line > 0).then_some(line));
                let place = Place { path, offset, line, in_rows: in_rows != 0 };
                Self::Rejected(Rejected { place, file: file as usize, cause: text(cause)?, bytes })
            }
            (4, &[start, len, largest_block, digest], []) => Self::Run(RunPlace {
                start,
                len,
                largest_block: largest_block as usize,
                digest: digest as u32,
            }),
            (5, &[owner], &[note]) => Self::Note(owner as usize, note),
            (6, &[amount], &[name]) => Self::BuiltInCount(text(name)?, amount),
            (7, &[amount], &[OWN_FILES, _]) => Self::OwnFileBytes(amount),
            (7, &[amount], &[group, name]) => {
                Self::Count { group: text(group)?, name: text(name)?, amount: amount as i64 }
            }
            (8, &[index, bits], []) => Self::Pieces { index, bits },
            (9, [], &[start, end]) => Self::Keys(KeyRange { start, end: (!end.is_empty()).then_some(end) }),
            (10, &[start], []) => Self::Seal { start },
            (11, &[digest], []) => Self::KeysDigest(digest),
            _ => return None,
        })
    }

    /// The next entry, as [`FrameReader::read`] gives it.
    pub fn read(frames: &'a mut FrameReader<'_>) -> io::Result<Option<Self>> {
        let unknown = || io::Error::new(io::ErrorKind::InvalidData, "it has an entry of an unknown kind");
        frames.read()?.map(|frame| Self::decode(frame).ok_or_else(unknown)).transpose()
    }
}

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
