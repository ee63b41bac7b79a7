//! Keeping finished work in a directory, and carrying on from it.
//!
//! ```text
//! DIR/_spillfold-1/      locked while the job runs; a second pass has number 2
//!     manifest           the format's version, and the facts that identify the job
//!     map-0, map-1 ...   each map worker's journal
//!     runs-0 ...         the runs that those name
//!     reduce-0 ...       each reduce worker's journal
//!     output/            the result so far, if it can be renamed into place from here
//!     work/              files that running tasks make themselves
//! ```
//!
//! Files only grow, and only what a seal covers counts. Everything is checked before it is used again.

mod manifest;
mod restore;
mod result;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use spillfold_error::{Error, KEEP_WORK, Result};
use spillfold_output::{Append, create_dirs};
use spillfold_run::RunFile;
use spillfold_storage::{Local, Storage, TemporaryFile, Uri};

use super::dealer::Portion;
use super::digest::{Digest, digest_of};
use super::identity::{self, Fact};
use super::journal::{self, Journal, Keeping, WorkDir};
use super::plan::{Feed, Grain, Plan};
use super::{AfterMap, Shared, Work, map, memory, merge, reduce};
use crate::{Job, Settings, Summary, key};
use restore::{Restored, Seals};
use result::KeptResult;

/// Pieces must not depend on the threads, so they are cut as if for this many.
const GRAIN: Grain = Grain::Threads(8);

/// A job's part of a checkpoint directory.
pub(crate) struct Checkpoint {
    disk: Arc<dyn Storage>,
    dir: PathBuf,
    _claim: Box<dyn Send + Sync>,
}

impl Checkpoint {
    /// Claims the job's checkpoint, if it has one. One that holds work must be of this very job, which
    /// then reads as it did.
    pub(super) fn open(
        job: &Job<'_>,
        feeds: &[Feed<'_>],
        output: &dyn Append,
        settings: &mut Settings,
    ) -> Result<Option<Self>> {
        let Some(parent) = &settings.checkpoint_dir else { return Ok(None) };
        let checkpoint = Self::claim(job, parent, feeds, output)?;
        let program = match job.config().get(key::CHECKPOINT_PROGRAM)? {
            Some(name) => name,
            None => digest_of(&Local, "/proc/self/exe".as_ref())
                .map(|Digest { len, crc }| format!("{len}-{crc:08x}"))?,
        };
        let mut facts = identity::of_job(job, output)?;
        facts.extend(
            job.lineage
                .earlier_result()
                .map(|state| Fact { subject: "the result of the job before".into(), state }),
        );
        let facts = || facts.iter().cloned().chain(identity::of_inputs(feeds));
        let has_work = checkpoint.list("map")?.iter().any(|(_, len)| *len > 0);
        match manifest::check(&checkpoint, &program, facts(), has_work)? {
            Some(io_size) => settings.io_size = io_size,
            None => {
                checkpoint.clear()?;
                manifest::write(&checkpoint, &program, settings.io_size, facts())?;
            }
        }
        Ok(Some(checkpoint))
    }

    fn claim(job: &Job<'_>, parent: &Path, feeds: &[Feed<'_>], output: &dyn Append) -> Result<Self> {
        let refuse = |problem: String| Err(job.config().refuse(key::CHECKPOINT_DIR, problem));
        if let Some(name) = identity::first_stream(feeds).filter(|_| !job.lineage.follows) {
            return refuse(format!("{name} cannot be read again after a failure; save it to a file first"));
        }
        if Uri::parse(parent).is_some() {
            return refuse("name a directory on this machine".into());
        }
        let disk = job.disk();
        let parent = disk.resolve(parent).map_err(Error::io(KEEP_WORK, parent))?;
        if output.staging().is_some_and(|staging| parent.starts_with(staging.destination())) {
            return refuse("it is inside the output; name a directory beside it".into());
        }
        let dir = parent.join(format!("_spillfold-{}", job.lineage.step()));
        let claim = create_dirs(&*disk, &parent, false).and_then(|()| disk.claim_dir(&dir));
        let claim = claim.map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Error::Checkpoint {
                dir: parent.clone(),
                problem: "another job is using it; wait for that to end, or name another directory".into(),
            },
            _ => Error::io(KEEP_WORK, &parent)(error),
        })?;
        Ok(Self { disk, dir, _claim: claim })
    }

    fn failure(&self) -> impl FnOnce(io::Error) -> Error {
        Error::io(KEEP_WORK, &self.dir)
    }

    fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.disk
            .list(&self.dir, &mut |name| names.push(name.display().to_string()))
            .map_err(self.failure())?;
        Ok(names)
    }

    /// The manifest goes first, since without it the rest counts for nothing.
    fn clear(&self) -> Result<()> {
        let mut names = [manifest::NAME.into()].into_iter().chain(self.names()?);
        names.try_for_each(|name| self.disk.remove(&self.dir.join(name))).map_err(self.failure())
    }

    fn file(&self, kind: &str, worker: usize) -> PathBuf {
        self.dir.join(format!("{kind}-{worker}"))
    }

    /// The worker and the length of each file of one kind.
    fn list(&self, kind: &str) -> Result<Vec<(usize, u64)>> {
        let names = self.names()?;
        let workers =
            names.iter().filter_map(|name| name.strip_prefix(kind)?.strip_prefix('-')?.parse().ok());
        let len = |worker| self.disk.status(&self.file(kind, worker)).map(|status| (worker, status.len));
        workers.map(len).collect::<io::Result<_>>().map_err(self.failure())
    }

    /// Opens a journal for each worker, after what has been restored.
    fn go_on(
        &self,
        job: &Shared<'_>,
        kind: &str,
        restored: &Restored,
        keeping: Keeping,
    ) -> Result<Vec<Mutex<Journal>>> {
        let open = |worker| {
            let (path, (len, runs_len)) = (self.file(kind, worker), restored.lengths(worker));
            let file = self.disk.edit(&path, len).map_err(Error::io(KEEP_WORK, &path))?;
            let mut journal = Journal::new(path, Box::new(Tail { file, len }), len, keeping);
            if kind == "map" && job.settings.reduces > 0 {
                let runs = RunFile::open(&job.spills, &*self.disk, &self.file("runs", worker), runs_len)?;
                journal.runs = Some((runs, runs_len));
            }
            let path = self.dir.join(format!("work/{worker}"));
            journal.work_dir = Some(WorkDir { disk: self.disk.clone(), path, is_lent: false });
            Ok(Mutex::new(journal))
        };
        (0..job.monitor.threads()).map(open).collect()
    }

    /// Runs what is left of the job. `is_plain` says that its output is stored as tasks write it.
    /// Also returns where the result is, if it has been built here.
    pub(super) fn run(
        &self,
        job: &Shared<'_>,
        work: &Work<'_>,
        is_plain: bool,
        after_map: AfterMap<'_>,
    ) -> Result<(Summary, Option<PathBuf>)> {
        self.disk.remove(&self.dir.join("work")).map_err(self.failure())?;
        let result = if is_plain { KeptResult::new(self, job.output)? } else { None };
        let keeping = if result.is_some() { Keeping::Digests } else { Keeping::Copies };
        let output = result.as_ref().map_or(job.output, |result| result as _);
        let job = &Shared { output, task_memory: job.task_memory + journal::MEMORY, ..job.clone() };
        let (plan, _plan) = Plan::new(job, work.feeds, GRAIN)?;

        let seals = Seals { checkpoint: self, job, work, result: result.as_ref(), files: Mutex::default() };
        let mut mapped = seals.restore_map()?;
        let is_mapped = plan.splits().all(|split| mapped.pieces.covers(split.pieces));
        // A mapper that is run again need not emit what it did, so no reducer's work can stand then.
        let reduced = if is_mapped { seals.restore_reduce()? } else { seals.discard_reduce()? };
        let stored = seals.drop_unsealed_output()?;
        let _pieces = job.budget.reserve(mapped.pieces.memory(), "the list of finished pieces")?;

        let (mut runs, mut summary) = (std::mem::take(&mut mapped.runs), mapped.summary.clone());
        summary.records_resumed = summary.records_in;
        if !is_mapped {
            let journals = self.go_on(job, "map", &mapped, keeping)?;
            let left = || plan.splits().filter(|split| !mapped.pieces.covers(split.pieces.clone()));
            let job = &Shared { journals: &journals, ..job.clone() };
            let (new_runs, counts) = map::run(job, work, left, Portion::Without(&mapped.pieces))?;
            runs.extend(new_runs);
            summary.merge(&counts);
        }
        after_map()?;
        if work.unshuffled.is_none() {
            let journals = self.go_on(job, "reduce", &reduced, keeping)?;
            let left = reduced.keys_left();
            summary.merge(&reduced.summary);
            if !left.is_empty() {
                merge::thin_marks(&mut runs, memory::marks_memory(job.settings));
                let job = &Shared { journals: &journals, ..job.clone() };
                summary.merge(&reduce::run(job, work, runs, &left)?);
            }
        }
        let (built, written) = result.map_or(Ok((None, 0)), KeptResult::close)?;
        // Once it has left the checkpoint a kill would lose it, so the slow part of its commit comes first.
        built.iter().try_for_each(|built| self.disk.sync_tree(built)).map_err(self.failure())?;
        summary.bytes_written = stored + written;
        Ok((summary, built))
    }

    /// Removes the checkpoint of a job that has succeeded. What cannot be removed, the next job does.
    pub fn remove(self) {
        let _ = self.disk.remove(&self.dir.join(manifest::NAME));
        // Freeing a large file takes a while, and several can be freed at once.
        let runs = self.list("runs").unwrap_or_default();
        std::thread::scope(|scope| {
            for (worker, _) in runs.into_iter().filter(|(_, len)| *len > 16 << 20) {
                let (disk, path) = (&self.disk, self.file("runs", worker));
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || disk.remove(&path));
            }
        });
        let _ = self.disk.remove(&self.dir);
    }
}

/// Writes at the end of a file, and leaves it to the system when that reaches the disk.
struct Tail {
    file: Box<dyn TemporaryFile>,
    len: u64,
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all_at(bytes, self.len)?;
        self.len += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
