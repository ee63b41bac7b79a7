//! A process that an executor has started for one task.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use spillfold_error::{Error, Result};
use spillfold_output::{Append, Claim, Destination, Output};
use spillfold_run::{Compression, Run, RunFile, Spills};
use spillfold_spark::{Assignment, Parcel};
use spillfold_storage::{Local, Storage};

use super::JOURNAL;
use super::orders::{self, Attempt, Common, Label, Order, Reply};
use crate::schedule::dealer::Portion;
use crate::schedule::identity::Fact;
use crate::schedule::journal::{self, Journal, Keeping};
use crate::schedule::stack::Stack;
use crate::schedule::{AfterMap, Shared, Work, identity, map, merge, reduce};
use crate::taps::Discarding;
use crate::{Job, Summary, lock};

/// What a job is to this process.
pub enum Role {
    /// It is the user's own process.
    Client,
    /// It is a task's, and the client has run this job before, with these counts.
    Skip(Summary),
    Task(Box<Task>),
}

pub struct Task {
    assignment: &'static Assignment,
    common: Common,
    order: Order,
    /// Its parcels and its result, which count once its directory is committed.
    reply: Mutex<(Vec<Parcel>, Vec<u8>)>,
}

impl Role {
    /// The role for the program's next job on Spark.
    pub fn next() -> Result<Self> {
        static SEEN: AtomicUsize = AtomicUsize::new(0);
        let Some(assignment) = Assignment::of_this_process() else { return Ok(Self::Client) };
        let common: Common = orders::decode(&assignment.common)?;
        Ok(match common.earlier.get(SEEN.fetch_add(1, Relaxed)) {
            Some(counts) => Self::Skip(counts.summary()),
            None => Self::Task(Box::new(Task {
                assignment,
                common,
                order: orders::decode(&assignment.order)?,
                reply: Mutex::default(),
            })),
        })
    }
}

impl Task {
    fn attempt(&self) -> Attempt {
        Attempt {
            is_reduce: self.order.splits.is_none(),
            task: self.order.task,
            number: self.assignment.attempt,
        }
    }

    /// Claims the attempt's own directory.
    pub fn claim<'a>(&self, storage: &Arc<dyn Storage>) -> Result<Claim<'a>> {
        let scratch = Path::new(&self.common.scratch);
        // It must not be made again for a job that has ended.
        storage.status(scratch).map_err(|source| Error::Task {
            during: format!("looking for {}", scratch.display()),
            source: format!("{source}; the output must be on a file system that all executors share").into(),
        })?;
        Claim::new(storage.clone(), Destination::Directory(self.common.directory(self.attempt())), false)
    }

    /// Tells the executor how the task went, and ends the process.
    pub fn finish(&self, outcome: Result<()>) -> ! {
        let reply = std::mem::take(&mut *lock(&self.reply));
        self.assignment.finish(outcome.map(|()| reply).map_err(|error| error.to_string()))
    }

    /// Fails unless this process has the job that the client has.
    fn check_facts(&self, job: &Job<'_>, output: &dyn Append, work: &Work<'_>) -> Result<()> {
        let clients = self.common.facts.iter().cloned().map(|(subject, state)| Fact { subject, state });
        let own = orders::facts(job, output, work.feeds)?;
        let Some(difference) = identity::difference(clients, own.into_iter()) else { return Ok(()) };
        let cause = format!("{difference}; every executor must find what the client did");
        Err(Error::Task { during: "on an executor".into(), source: cause.into() })
    }

    /// Does the task, into the directory of `output`. What it counts is in its journal.
    pub(in crate::schedule) fn serve(
        &self,
        job: &Job<'_>,
        shared: &Shared<'_>,
        work: &Work<'_>,
        output: &Output<'_>,
        after_map: AfterMap<'_>,
    ) -> Result<Summary> {
        let (common, attempt) = (&self.common, self.attempt());
        let staging = output.staging().expect("an attempt has a directory");
        let discarding = Discarding { is_directory: common.is_directory, files: Some(staging) };
        self.check_facts(job, &discarding, work)?;

        let owns_files = common.owns_files[usize::from(attempt.is_reduce)];
        let path = staging.path().join(JOURNAL);
        let (file, _) = shared.storage.append(&path).map_err(Error::io("create", &path))?;
        let keeping = if owns_files { Keeping::Nothing } else { Keeping::Copies };
        let journals = [Mutex::new(Journal::new(path, file, 0, keeping))];
        let shared = &Shared {
            output: if owns_files { output } else { &discarding },
            journals: &journals,
            task_memory: shared.task_memory + journal::MEMORY,
            is_spark_task: true,
            ..shared.clone()
        };
        // Workers seal what they count. This is for the rest.
        let (mut reply, mut parcels, mut rest) =
            (Reply { attempts: vec![attempt], keys: 0 }, Vec::new(), Summary::default());
        match &self.order.splits {
            Some(splits) => {
                let splits = || splits.iter().map(|split| split.split(work.feeds));
                let (runs, counts) = map::run(shared, work, splits, Portion::All)?;
                if work.unshuffled.is_none() {
                    parcels = send(self, shared, work, runs, counts.keys_digest, &mut rest)?;
                }
            }
            None => {
                let runs = receive(self, shared, work, &mut reply)?;
                after_map()?;
                rest.early_merges =
                    reduce::run(shared, work, runs, &[common.range(attempt.task)])?.early_merges;
            }
        }
        shared.count_spills(&mut rest);
        rest.bytes_written = output.close_files()?;
        lock(&journals[0]).seal(shared, &rest)?;
        *lock(&self.reply) = (parcels, orders::encode(&reply)?);
        Ok(Summary::default())
    }
}

/// Opens the file in which runs come and go. They are compressed wherever that helps.
fn open_parcels(task: &Task, shared: &Shared<'_>) -> Result<RunFile> {
    let (settings, path) = (shared.settings, &task.assignment.runs);
    let spills =
        Spills::new(Arc::new(Local), settings.temp_dir.clone(), Compression::Lz4, settings.io_size());
    RunFile::open(&spills, &Local, path, Local.status(path).map_err(Error::io("read", path))?.len)
}

/// Merges a map task's runs into one for each reduce task.
fn send(
    task: &Task,
    shared: &Shared<'_>,
    work: &Work<'_>,
    runs: Vec<Run>,
    keys: u64,
    summary: &mut Summary,
) -> Result<Vec<Parcel>> {
    let (runs, _) = merge::until_readable(shared, work.shuffle, runs, summary)?;
    let (file, receivers, mut end) = (open_parcels(task, shared)?, task.common.cuts.len() + 1, 0);
    let notes: Vec<_> = shared.notes.iter().map(|notes| notes.all()).collect();
    let pack = |receiver| {
        let mut records = merge::open(shared, work.shuffle, &runs, task.common.range(receiver), false, false);
        let (place, _) = work.shuffle.with_mark_rule(0, |rule| file.write(end, &mut records, rule))?;
        end += place.len;
        let attempt = (receiver == task.order.task % receivers).then(|| task.attempt());
        Ok(Parcel {
            place: place.len,
            label: orders::encode(&Label::new(place, attempt, keys, notes.clone()))?,
        })
    };
    (0..receivers).map(pack).collect()
}

/// Checks and indexes the runs that a reduce task has been sent, and notes their senders in `reply`.
fn receive(task: &Task, shared: &Shared<'_>, work: &Work<'_>, reply: &mut Reply) -> Result<Vec<Run>> {
    let (file, mut stack) = (open_parcels(task, shared)?, Stack::new(shared, 1));
    for parcel in &task.assignment.parcels {
        let label: Label = orders::decode(&parcel.label)?;
        reply.attempts.extend(label.attempt);
        reply.keys = reply.keys.wrapping_add(label.keys);
        for (owner, notes) in shared.notes.iter().zip(&label.notes) {
            notes.iter().for_each(|note| owner.add(note));
        }
        let restore =
            |rule: spillfold_run::MarkRule<'_>| file.restore(label.place(parcel.place), rule, || Ok(()));
        if let Some(run) = work.shuffle.with_mark_rule(stack.marks_memory / 2, restore)? {
            stack.adopt(shared, work.shuffle, shared.budget.free(), run)?;
        }
    }
    Ok(stack.runs)
}
