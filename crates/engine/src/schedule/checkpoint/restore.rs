//! Finding the work in a checkpoint that is finished and whole.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::quality::FixedState;
use spillfold_error::{Error, Result};
use spillfold_run::{FrameReader, KeyRange, Run, RunFile};
use spillfold_storage::ReadFile;

use super::Checkpoint;
use super::result::{self, KeptResult};
use crate::schedule::digest::Digest;
use crate::schedule::journal::{self, Entry};
use crate::schedule::pieces::Pieces;
use crate::schedule::stack::Stack;
use crate::schedule::{Shared, Work, memory};
use crate::{Phase, Rejected, Summary, lock};

/// What was kept with more memory may be too large now. It may take this share of what is free.
const READ_SHARE: usize = 3;
const TOO_LARGE: &str = "the largest records in the checkpoint";

/// The lengths of output files, by the hashes of their names.
type Lengths = HashMap<u64, u64, FixedState>;

fn hash_of(name: &Path) -> u64 {
    FixedState::default().hash_one(name)
}

/// The work of one phase that need not be done again.
#[derive(Default)]
pub struct Restored {
    pub runs: Vec<Run>,
    pub summary: Summary,
    pub pieces: Pieces,
    /// The stretches of keys that are reduced, in order.
    keys: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// How much of each worker's journal, and of its runs, is in use.
    lengths: BTreeMap<usize, (u64, u64)>,
}

impl Restored {
    pub fn lengths(&self, worker: usize) -> (u64, u64) {
        self.lengths.get(&worker).copied().unwrap_or_default()
    }

    /// The ranges that are still to be reduced.
    pub fn keys_left(&self) -> Vec<KeyRange<'_>> {
        let starts = [Some(&[][..])].into_iter().chain(self.keys.iter().map(|(_, end)| end.as_deref()));
        let ends = self.keys.iter().map(|(start, _)| Some(&**start)).chain([None]);
        let gaps = starts.zip(ends).filter(|(start, end)| start != end);
        gaps.filter_map(|(start, end)| Some(KeyRange::between(start?, end))).collect()
    }
}

/// A sealed stretch of a journal, whose own bytes are whole.
struct Seal {
    worker: usize,
    bytes: Range<u64>,
    /// Its first piece or key.
    first: (u64, Vec<u8>),
}

/// What a seal stands for, all of which has been checked.
#[derive(Default)]
struct Checked {
    pieces: Pieces,
    keys: (Vec<u8>, Option<Vec<u8>>),
    runs: Vec<Run>,
    runs_end: u64,
    spilled: u64,
    files: Lengths,
}

/// One worker's files.
struct Files {
    journal: Box<dyn ReadFile>,
    runs: Option<RunFile>,
}

/// The seals of one phase, before what they name has been checked.
#[derive(Default)]
struct Found {
    /// By worker.
    files: BTreeMap<usize, Files>,
    /// In the order of their first pieces or keys.
    seals: Vec<Seal>,
    /// The size of the largest block or entry that they name.
    largest: usize,
}

/// Reads the journals of a checkpoint.
pub struct Seals<'a> {
    pub checkpoint: &'a Checkpoint,
    pub job: &'a Shared<'a>,
    pub work: &'a Work<'a>,
    pub result: Option<&'a KeptResult>,
    /// How far the files of the result are accepted.
    pub files: Mutex<Lengths>,
}

impl Seals<'_> {
    pub fn restore_map(&self) -> Result<Restored> {
        // Where tasks write in turns, one's output is of no use without all that comes before it.
        let in_turns = self.work.unshuffled.is_some() && self.job.writes_in_turns();
        self.restore("map", !in_turns, |restored, Checked { pieces, .. }| {
            let follows =
                pieces.first().is_some_and(|first| first == 0 || restored.pieces.contains(first - 1));
            let is_new = !restored.pieces.overlaps(pieces) && (follows || !in_turns);
            pieces.words().filter(|_| is_new).for_each(|(index, bits)| restored.pieces.add_word(index, bits));
            is_new
        })
    }

    pub fn restore_reduce(&self) -> Result<Restored> {
        let prefix_len = self.work.shuffle.keys.prefix_len;
        self.restore("reduce", false, |restored, Checked { keys: (start, end), .. }| {
            let Some(reached) = restored.keys.last().map_or(Some(&[][..]), |(_, end)| end.as_deref()) else {
                return false;
            };
            let opens_own_files = start.len() == prefix_len && !self.job.writes_in_turns();
            let is_new = **start == *reached || **start > *reached && opens_own_files;
            restored.keys.extend(is_new.then(|| (start.clone(), end.clone())));
            is_new
        })
    }

    pub fn discard_reduce(&self) -> Result<Restored> {
        let Checkpoint { disk, dir, .. } = self.checkpoint;
        for (worker, _) in self.checkpoint.list("reduce")? {
            // They must not come back after a power cut, beside the work of other mappers.
            let removed = disk.remove(&self.checkpoint.file("reduce", worker)).and_then(|()| disk.sync(dir));
            removed.map_err(self.checkpoint.failure())?;
        }
        Ok(Restored::default())
    }

    /// Returns the size of the output that stays.
    pub fn drop_unsealed_output(self) -> Result<u64> {
        let files = lock(&self.files);
        result::cut_back(self.checkpoint, |name| files.get(&hash_of(name)).copied())
    }

    /// Opens the files of one phase, and lists their seals.
    fn find(&self, kind: &str) -> Result<Found> {
        let Self { checkpoint, job, .. } = self;
        let (mut found, runs) = (Found::default(), checkpoint.list("runs")?);
        for (worker, len) in checkpoint.list(kind)?.into_iter().filter(|(_, len)| *len > 0) {
            let path = checkpoint.file(kind, worker);
            let journal = checkpoint.disk.open(&path).map_err(Error::io("read", &path))?;
            let frames = FrameReader::new(&*journal, 0..len).up_to(job.budget.free() / READ_SHARE);
            let largest =
                find_seals(frames, worker, &mut found.seals).map_err(|error| match error.kind() {
                    ErrorKind::OutOfMemory => job.budget.refusal(job.budget.limit(), TOO_LARGE),
                    _ => Error::io("read", &path)(error),
                })?;
            found.largest = found.largest.max(largest);
            let open = |(_, len): &(_, _)| {
                RunFile::open(&job.spills, &*checkpoint.disk, &checkpoint.file("runs", worker), *len)
            };
            let runs =
                runs.iter().find(|(owner, _)| *owner == worker && kind == "map").map(open).transpose()?;
            found.files.insert(worker, Files { journal, runs });
        }
        found.seals.sort_by(|a, b| a.first.cmp(&b.first));
        Ok(found)
    }

    /// Checks the seals of one phase in order, and accepts those that are whole and that `admit` takes.
    fn restore(
        &self,
        kind: &str,
        in_parallel: bool,
        admit: impl Fn(&mut Restored, &Checked) -> bool + Sync,
    ) -> Result<Restored> {
        let (Self { checkpoint, job, .. }, shuffle) = (self, self.work.shuffle);
        let Found { files, seals, largest } = self.find(kind)?;
        if seals.is_empty() {
            return Ok(Restored::default());
        }
        let _seals =
            job.budget.reserve(seals.capacity() * 2 * size_of::<Seal>(), "the list of finished work")?;
        job.monitor.begin(Phase::Resume, Some(seals.len() as u64));

        if READ_SHARE * largest > job.budget.free() {
            return Err(job.budget.refusal(READ_SHARE * largest, TOO_LARGE));
        }
        let each = READ_SHARE * memory::merge_overhead(job, shuffle, largest);
        let workers =
            if in_parallel { (job.budget.free() / each).clamp(1, job.monitor.threads()) } else { 1 };
        let (queue, restored) = (Mutex::new(seals.iter()), Mutex::new(Restored::default()));
        let stacks = job.monitor.run_workers(workers, |_| {
            let (mut stack, mut summary) = (Stack::new(job, workers), Summary::default());
            while let Some(seal) = { lock(&queue).next() } {
                job.monitor.advance(1);
                let (files, path) = (&files[&seal.worker], checkpoint.file(kind, seal.worker));
                let checked = match self.check(seal, files, stack.marks_memory) {
                    Err(Error::Io { source, .. }) if is_damage(&source) => continue,
                    checked => checked?,
                };
                let mut restored = lock(&restored);
                if !admit(&mut restored, &checked) {
                    continue;
                }
                let lengths = restored.lengths.entry(seal.worker).or_default();
                *lengths = (lengths.0.max(seal.bytes.end), lengths.1.max(checked.runs_end));
                lock(&self.files).extend(checked.files);
                drop(restored);
                journal::accept(job, &path, &*files.journal, seal.bytes.clone(), &mut summary)?;
                job.spills.counts.runs.fetch_add(checked.runs.len() as u64, Relaxed);
                job.spills.counts.bytes.fetch_add(checked.spilled, Relaxed);
                checked
                    .runs
                    .into_iter()
                    .try_for_each(|run| stack.adopt(job, shuffle, job.budget.free() / workers, run))?;
            }
            Ok((stack.runs, summary))
        })?;
        let mut restored = std::mem::take(&mut *lock(&restored));
        for (runs, summary) in stacks {
            restored.runs.extend(runs);
            restored.summary.merge(&summary);
        }
        memory::trim_if_owned(job.owns_process);
        Ok(restored)
    }

    /// Reads all that a seal names. Damage is an I/O error.
    fn check(&self, seal: &Seal, files: &Files, marks_memory: usize) -> Result<Checked> {
        let (mut frames, mut checked) =
            (FrameReader::new(&*files.journal, seal.bytes.clone()), Checked::default());
        let (failure, watch) = (|| self.checkpoint.failure(), || self.job.monitor.check(u64::MAX));
        while let Some(entry) = Entry::read(&mut frames).map_err(failure())? {
            watch()?;
            match (entry, self.result, &files.runs) {
                (Entry::Pieces { index, bits }, ..) => checked.pieces.add_word(index, bits),
                (Entry::Keys(keys), ..) => {
                    checked.keys = (keys.start.key.into(), keys.end.map(|end| end.key.into()))
                }
                (Entry::Run(place), _, Some(runs)) => {
                    let run = self
                        .work
                        .shuffle
                        .with_mark_rule(marks_memory / 4, |rule| runs.restore(place, rule, watch))?;
                    checked.runs.extend(run);
                    (checked.runs_end, checked.spilled) =
                        (place.start + place.len, checked.spilled + place.len);
                }
                (Entry::Stored { name, header, bytes }, Some(result), _) => {
                    let name = Path::new(result.stored_as(name));
                    self.check_stored(&result.dir, name, [header, bytes], &mut checked.files)
                        .map_err(failure())?;
                }
                // Its runs are gone, or its output was kept in the other way.
                (Entry::Run(_) | Entry::Stored { .. }, ..) | (Entry::Output(..), Some(_), _) => {
                    return Err(failure()(ErrorKind::NotFound.into()));
                }
                _ => {}
            }
        }
        Ok(checked)
    }

    /// Checks that a file goes on, from where it has been checked, with a header and bytes of these digests.
    fn check_stored(
        &self,
        dir: &Path,
        name: &Path,
        [header, bytes]: [Digest; 2],
        own: &mut Lengths,
    ) -> io::Result<()> {
        let (file, hash) = (self.checkpoint.disk.open(&dir.join(name))?, hash_of(name));
        let len = own.entry(hash).or_insert_with(|| lock(&self.files).get(&hash).copied().unwrap_or(0));
        for expected in (*len == 0).then_some(header).into_iter().chain([bytes]) {
            if Digest::read(&*file, *len..*len + expected.len)? != expected {
                return Err(ErrorKind::InvalidData.into());
            }
            *len += expected.len;
        }
        Ok(())
    }
}

/// Other faults, such as too many open files, must not cost the work.
fn is_damage(error: &io::Error) -> bool {
    const EIO: i32 = 5;
    matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof | ErrorKind::NotFound)
        || error.raw_os_error() == Some(EIO)
}

/// Adds a journal's seals to `seals`. Returns the size of the largest block or entry that they name.
fn find_seals(mut frames: FrameReader<'_>, worker: usize, seals: &mut Vec<Seal>) -> io::Result<usize> {
    let (mut whole_from, mut first, mut largest) = (0, None, 0);
    loop {
        match Entry::read(&mut frames) {
            Ok(None) => return Ok(largest),
            Ok(Some(Entry::Run(place))) => largest = largest.max(place.largest_block),
            Ok(Some(Entry::Output(_, bytes) | Entry::Rejected(Rejected { bytes, .. }))) => {
                largest = largest.max(bytes.len())
            }
            Ok(Some(Entry::Pieces { index, bits })) => {
                _ = first.get_or_insert((Pieces::first_in(index, bits), Vec::new()))
            }
            Ok(Some(Entry::Keys(keys))) => first = Some((0, keys.start.key.into())),
            Ok(Some(Entry::Seal { start })) => {
                let first = first.take().filter(|_| start >= whole_from);
                seals.extend(first.map(|first| Seal { worker, bytes: start..frames.offset(), first }));
            }
            Ok(Some(_)) => {}
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                (whole_from, first) = (frames.offset(), None)
            }
            Err(error) => return Err(error),
        }
    }
}
