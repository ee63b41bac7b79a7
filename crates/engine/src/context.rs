//! What a task can see and do, apart from its records.

mod side_files;

use std::any::{TypeId, type_name};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_output::{FileSpec, Piece};
use spillfold_record::block::push_encoded;
use spillfold_record::{Key, Text, ToKey, ToValue, Value};
use spillfold_run::Spool;

use crate::named::write_line;
use crate::schedule::{Journal, Shared};
use crate::{Cancel, Config, FileKind, PartNames, Settings, Summary, Typed, lock};
use side_files::SideFiles;

/// The part of the input that a map task reads.
#[derive(Clone, Debug)]
pub struct SplitInfo {
    /// The file.
    pub path: PathBuf,
    /// Its number among all of the job's files, in input order.
    pub file: usize,
    /// The bytes that the split stands for. Its records start in them, or directly after them.
    pub range: Range<u64>,
}

/// A task's configuration, counters and outputs.
///
/// Writing does not fail on the spot: a fault ends the job as soon as the mapper or reducer returns.
pub struct Context<'a> {
    pub(crate) job: &'a Shared<'a>,
    pub(crate) worker: usize,
    /// What this worker's tasks have counted.
    pub(crate) summary: Summary,
    /// Where its work is written down.
    pub(crate) journal: Option<&'a Mutex<Journal>>,
    /// What has been counted there already, and is no longer in `summary`.
    pub(crate) sealed: Summary,
    pub(crate) split: Option<SplitInfo>,
    pub(crate) spool_memory: usize,
    /// Where output goes when tasks share files.
    pub(crate) piece: Option<Piece<'a>>,
    /// Held while this worker uses the memory that is set aside for large records.
    large_record_turn: Option<MutexGuard<'a, ()>>,
    failure: Option<Error>,
    is_map: bool,
    /// The task's number, unless it is a mapper that is fed pieces of any split.
    task: Option<u32>,
    flush_size: usize,
    main_is_text: bool,
    /// The types of the job's results, if this task may emit them.
    results_type: Option<TypeId>,
    main: Bytes,
    main_name: String,
    side: SideFiles,
}

impl<'a> Context<'a> {
    pub(crate) fn new(job: &'a Shared<'a>, worker: usize, is_map: bool, spool_memory: usize) -> Self {
        Self {
            job,
            summary: Summary::default(),
            worker,
            journal: job.journals.get(worker),
            sealed: Summary::default(),
            split: None,
            spool_memory,
            piece: None,
            large_record_turn: None,
            failure: None,
            is_map,
            task: None,
            flush_size: job.settings.io_size(),
            main_is_text: job.main_is_text,
            results_type: job.taps.results_type().filter(|_| !is_map || job.settings.reduces == 0),
            main: Bytes::new(),
            main_name: String::new(),
            side: SideFiles::default(),
        }
    }

    /// The job's configuration.
    pub fn config(&self) -> &'a Config {
        self.job.config
    }

    /// The engine's settings, as it read them from the configuration.
    pub fn settings(&self) -> &'a Settings {
        self.job.settings
    }

    /// The number of this map task, or the partition of this reduce task. A mapper has one only if
    /// it [sees splits](crate::Mapper::SEES_SPLITS); they are numbered as in Hadoop, largest first.
    pub fn task(&self) -> Option<u32> {
        self.task
    }

    /// What a map task is reading.
    pub fn split(&self) -> Option<&SplitInfo> {
        self.split.as_ref()
    }

    /// Where on this machine the output directory is being built. Files put there are published with the rest.
    pub fn work_dir(&self) -> Option<PathBuf> {
        if let Some(own) = self.journal.and_then(|journal| lock(journal).lend_work_dir()) {
            return self.job.output.is_directory().then_some(own);
        }
        let staging = self.job.output.staging().filter(|_| self.job.output.is_directory())?;
        self.job.storage.local_path(&staging.path()).ok()
    }

    /// The job's cancel switch.
    pub fn cancel(&self) -> &'a Cancel {
        self.job.monitor.cancel()
    }

    /// Fails if the job has been cancelled or has failed elsewhere. For tasks that wait or loop for long.
    pub fn check(&self) -> Result<()> {
        self.job.monitor.check(u64::MAX)
    }

    /// A buffer for more bytes than memory holds, such as a group's values to go through twice.
    /// The budget allows for two at a time in each task.
    pub fn spool(&self) -> Spool {
        Spool::new(self.job.spills.clone(), self.spool_memory)
    }

    /// Adds to one of the job's own counters. There can be 1000 of them.
    pub fn count(&mut self, group: &str, name: &str, amount: i64) {
        self.summary.counters.add(group, name, amount);
        self.note(self.summary.counters.check());
    }

    /// Writes a line of text to the main output.
    #[inline(always)]
    pub fn write(&mut self, key: impl Text, value: impl Text) {
        self.write_text(|out| key.write_text(out), |out| value.write_text(out));
    }

    #[inline(always)]
    pub(crate) fn write_text(
        &mut self,
        key: impl FnOnce(&mut Bytes) -> bool,
        value: impl FnOnce(&mut Bytes) -> bool,
    ) {
        if !self.main_is_text {
            return self.fail(Error::Usage(
                "the main output has a format of its own: use `write_to`, `write_as` or `emit_to`".into(),
            ));
        }
        write_line(&mut self.main, self.job.settings.separator.as_bytes(), key, value);
        self.end_record();
    }

    /// Adds a record to the job's [results](crate::Ready::results). A mapper can do so only in a job without reducers.
    #[inline(always)]
    pub fn emit_to<K: Key, V: Value>(
        &mut self,
        _results: Typed<K, V>,
        key: impl ToKey<Key = K>,
        value: impl ToValue<Value = V>,
    ) {
        if self.results_type != Some(TypeId::of::<Typed<K, V>>()) {
            return self.fail(no_such_results(type_name::<(K, V)>()));
        }
        let outcome = push_encoded(&mut self.main, &key, &value);
        self.note(outcome);
        self.end_record();
    }

    /// The main output's buffer, for a record that is written by hand: append it, then call
    /// [`end_record`](Self::end_record).
    #[inline(always)]
    pub fn buffer(&mut self) -> &mut Bytes {
        &mut self.main
    }

    /// Counts the record in the [`buffer`](Self::buffer).
    #[inline(always)]
    pub fn end_record(&mut self) {
        self.summary.records_out += 1;
        self.end_part();
    }

    /// Lets go of the [`buffer`](Self::buffer) inside a record, which may then be larger than memory.
    #[inline(always)]
    pub fn end_part(&mut self) {
        if self.main.len() >= self.flush_size {
            self.flush_main();
        }
    }

    fn file_name(&self, stem: &str, style: PartNames, kind: &FileKind) -> Result<String> {
        let no_task = || {
            Error::Usage(
                "this mapper is not tied to a split, so it has no file: declare a named output".into(),
            )
        };
        let phase = match style {
            PartNames::WithPhase => ["-r", "-m"][usize::from(self.is_map)],
            PartNames::Plain => "",
        };
        let extension = kind.codec.map_or(String::new(), |codec| format!(".{}", codec.extension()));
        Ok(format!("{stem}{phase}-{:05}{extension}", self.task.ok_or_else(no_task)?))
    }

    /// Remembers the first fault, to end the job with.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    #[inline(always)]
    pub(crate) fn note(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.fail(error);
        }
    }

    #[inline(always)]
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Fails once a write has failed. The engine asks after each call, and ends the job with the cause;
    /// a task that writes a great deal in one call can ask sooner.
    #[inline(always)]
    pub fn outcome(&mut self) -> Result<()> {
        if self.has_failed() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// The first fault. Only the engine takes it, so that no task can swallow it.
    #[inline(always)]
    pub(crate) fn take_failure(&mut self) -> Result<()> {
        if self.has_failed() { self.failure.take().map_or(Ok(()), Err) } else { Ok(()) }
    }

    /// Waits for the memory that all workers share for large records.
    pub(crate) fn begin_large_records(&mut self) {
        self.large_record_turn.get_or_insert_with(|| lock(self.job.large_records));
    }

    pub(crate) fn end_large_records(&mut self) {
        self.large_record_turn = None;
    }

    pub(crate) fn begin_task(&mut self, task: Option<u32>) {
        self.task = task;
        self.main_name.clear();
    }

    /// Writes out what the task has left. If it `owns_part`, that file exists even when it is empty.
    pub(crate) fn end_task(&mut self, owns_part: bool) -> Result<()> {
        if !self.main.is_empty() || owns_part && !self.job.settings.lazy_output {
            self.flush_main();
        }
        self.flush_side();
        self.take_failure()?;
        self.journal.map_or(Ok(()), |journal| lock(journal).take_own_files(self.job, &mut self.summary))
    }

    #[inline(never)]
    fn flush_main(&mut self) {
        let (job, mut records) = (self.job, std::mem::take(&mut self.main));
        if self.main_name.is_empty() && self.results_type.is_none() {
            match self.file_name(&job.settings.basename, job.part_names, &job.main_kind) {
                Ok(name) => self.main_name = name,
                Err(error) => self.fail(error),
            }
        }
        let name = std::mem::take(&mut self.main_name);
        self.send(&name, &job.main_kind, &mut records, true);
        records.clear_and_limit(3 * self.flush_size);
        (self.main, self.main_name) = (records, name);
    }

    fn send(&mut self, name: &str, kind: &FileKind, records: &mut Bytes, in_turn: bool) {
        if self.has_failed() {
            return;
        }
        let sealed = kind.seal.as_ref().filter(|_| !records.is_empty()).map_or(Ok(()), |seal| seal(records));
        let spec = FileSpec { name, header: &kind.header, codec: kind.codec };
        let outcome =
            sealed.map_err(|cause| Error::from_task(cause, || format!("writing {name}"))).and_then(|()| {
                self.job.monitor.check(u64::MAX)?;
                self.journal.map_or(Ok(()), |journal| lock(journal).note_output(spec, records))?;
                match self.piece.as_mut().filter(|_| in_turn) {
                    Some(piece) => piece.append(spec, records),
                    None => self.job.output.append(spec, records),
                }
            });
        self.note(outcome);
    }
}

#[cold]
fn no_such_results(types: &str) -> Error {
    Error::Usage(format!(
        "this task cannot emit results of type {types}: end the job with `results` or `stream` for \
         that type, and emit from its reducer if it has one"
    ))
}
