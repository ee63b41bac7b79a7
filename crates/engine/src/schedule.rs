//! Running a job: claim the output, map, merge if need be, reduce, commit.
//!
//! A map task turns some splits into runs, and a reduce task turns a range of keys into output. Either
//! can write a `journal`, from which another process accepts its work once. A `checkpoint` and
//! `spark` are two ways of running the same tasks on that footing.

mod ahead;
mod checkpoint;
mod collect;
mod dealer;
mod identity;
mod journal;
mod map;
mod memory;
mod merge;
mod monitor;
mod pieces;
mod plan;
mod read;
mod reduce;
mod sealing;
mod spark;
mod stack;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use spillfold_error::{Error, Result};
use spillfold_memory::Budget;
use spillfold_output::{Append, Output};
use spillfold_run::{KeyRange, Spills};
use spillfold_split::{Listing, Reading};
use spillfold_storage::Storage;

pub(crate) use checkpoint::Checkpoint;
pub(crate) use collect::{Collector, WriteBlock};
pub(crate) use journal::Journal;
pub(crate) use map::AnyInputs;
pub(crate) use monitor::panic_error;
pub(crate) use read::{AnyFormat, MapSide, MapTask, OpenFile, Reader};

use crate::combine::Combine;
use crate::job::RejectHook;
use crate::keys::Keys;
use crate::mapped::Parts;
use crate::profile::HeavyKeys;
use crate::recode::Recoded;
use crate::reducer::Reduce;
use crate::taps::{Tapped, Taps};
use crate::{Config, FileKind, Notes, PartNames, Phase, Rejected, Settings, Summary};
use dealer::Portion;
use monitor::Monitor;
use plan::{Feed, Grain, Plan};
use spark::{Discarding, Role, Task};

/// What all tasks of a running job share.
#[derive(Clone)]
pub(crate) struct Shared<'a> {
    pub config: &'a Config,
    pub settings: &'a Settings,
    pub storage: &'a dyn Storage,
    pub spills: Arc<Spills>,
    pub budget: Budget,
    pub task_memory: usize,
    pub owns_process: bool,
    /// Guards the memory that is set aside for one worker at a time to handle large records.
    pub large_records: &'a Mutex<()>,
    pub monitor: &'a Monitor<'a>,
    pub on_rejected: Option<&'a RejectHook<'a>>,
    pub is_spark_task: bool,
    /// One for each worker, if another process may need their work.
    pub journals: &'a [Mutex<Journal>],
    /// Where emitted keys are counted, for a profile.
    pub heavy_keys: Option<&'a Mutex<HeavyKeys>>,
    pub notes: &'a [Arc<dyn Notes>],
    pub output: &'a dyn Append,
    pub taps: &'a Taps,
    pub main_kind: Arc<FileKind>,
    pub main_is_text: bool,
    pub part_names: PartNames,
}

impl Shared<'_> {
    /// Whether even tasks with files of their own write one after another. Compressed files must,
    /// or they would push each other out of memory, and their members would end by chance.
    fn writes_in_turns(&self) -> bool {
        !self.output.is_directory() || self.main_kind.codec.is_some() || self.taps.results_type().is_some()
    }

    /// Lends `look` a way to read inputs that does not count as progress.
    fn read_quietly<T>(&self, look: impl FnOnce(Reading<'_>) -> Result<T>) -> Result<T> {
        let watch = |_| self.monitor.check(u64::MAX);
        look(Reading { storage: self.storage, limits: self.settings.limits(0), watch: &watch })
    }

    fn reject(&self, rejected: Rejected<'_>) -> Result<()> {
        let saved = self.on_rejected.map_or(Ok(()), |hook| hook(rejected));
        saved.map_err(|cause| Error::from_task(cause, || "saving a rejected record".into()))
    }

    fn count_spills(&self, summary: &mut Summary) {
        let spilled = &self.spills.counts;
        summary.spill_runs += spilled.runs.load(Relaxed);
        summary.spill_bytes += spilled.bytes.load(Relaxed);
        summary.spill_peak_bytes = summary.spill_peak_bytes.max(spilled.peak.load(Relaxed));
    }
}

/// How records get from mappers to reducers.
pub(crate) struct Shuffle<'a> {
    pub keys: Keys<'a>,
    /// Whether values start with the tag of their piece.
    pub tagged: bool,
    pub combine: Option<&'a dyn Combine>,
    /// The largest key and value together.
    pub record_limit: usize,
}

/// What a job's tasks do.
#[derive(Clone, Copy)]
struct Work<'a> {
    inputs: &'a dyn AnyInputs,
    feeds: &'a [Feed<'a>],
    shuffle: &'a Shuffle<'a>,
    /// Writes what mappers emit, in a job without reducers.
    unshuffled: Option<&'a WriteBlock<'a>>,
    reduce: &'a dyn Reduce,
}

/// What must happen between the last map task and the first reducer.
type AfterMap<'a> = &'a mut dyn FnMut() -> Result<()>;

/// This process's part in a job.
#[derive(Clone, Copy)]
enum Part<'a> {
    Everything,
    SparkClient,
    SparkTask(&'a Task),
}

pub(crate) fn run(parts: Parts<'_>, reduce: &dyn Reduce) -> Result<Summary> {
    // A job that follows another reads what that left in this process.
    if !parts.job.settings()?.on_spark || parts.job.lineage.follows {
        return play(Part::Everything, parts, reduce);
    }
    match Role::next()? {
        Role::Client => play(Part::SparkClient, parts, reduce),
        Role::Skip(summary) => Ok(summary),
        Role::Task(task) => task.finish(play(Part::SparkTask(&task), parts, reduce).map(drop)),
    }
}

fn play(part: Part<'_>, parts: Parts<'_>, reduce: &dyn Reduce) -> Result<Summary> {
    let started = Instant::now();
    let Parts {
        mut job,
        inputs,
        write_unshuffled,
        combine,
        ordered,
        default_partitioner,
        partitioner,
        grouping,
        mistake,
        show_key,
        ..
    } = parts;
    mistake.map_or(Ok(()), Err)?;
    let mut settings = job.settings()?;
    let shuffles = settings.reduces > 0;

    let storage = job.storage().clone();
    let (claim, _cleanup) = job.take_output()?;
    let mut output = Output::new(match part {
        Part::SparkTask(task) => {
            settings.threads = 1;
            job.before_commit.clear();
            task.claim(job.storage())?
        }
        _ => claim,
    });
    let listings = inputs.list(&job)?;
    refuse_to_replace_input(&*storage, &output, &listings)?;
    // A file of a mapper's own shows where splits end, so then every split is a task.
    let feeds = inputs.feeds(&listings, !shuffles || !job.names.is_empty());
    let checkpoint_dir = settings.checkpoint_dir.clone();
    let open = |dir: PathBuf| Checkpoint::open(&job, &dir, &feeds, &output, &mut settings);
    let checkpoint = checkpoint_dir.map(open).transpose()?;
    // Whether the output holds just what tasks write, so that a file that they have made can become part of it.
    let is_plain = job.recode.is_none() && job.taps.is_unused();

    let header = std::mem::take(&mut job.header);
    let text = || Arc::new(FileKind { header, codec: settings.codec, seal: None });
    let main_kind = job.main_kind.clone().unwrap_or_else(text);
    let (budget, _held) = memory::budget(&job, &settings, &listings, &mut output)?;
    if job.recode.is_some() && settings.reduces != 1 {
        return Err(job.config().refuse(crate::key::REDUCES, "this format of output takes one partition"));
    }
    let nowhere = job.lineage.output_elsewhere.map(|is_directory| Discarding { is_directory, files: None });
    let recoded =
        Recoded::new(nowhere.as_ref().map_or(&output as _, |nowhere| nowhere as _), job.recode.take());
    // It is needed only after the map, but a refusal is better before.
    let reserve_recoder = |budget: &Budget| budget.reserve(recoded.memory(), "encoding the output");
    reserve_recoder(&budget)?;
    let (spills, heavy_keys) = (job.spills(&settings), Mutex::default());
    let monitor = Monitor::new(&job, &settings, &spills);
    // The keys of a second pass are the engine's own.
    let profile = job.profile.clone().filter(|_| !job.lineage.follows);
    let shared = Shared {
        config: job.config(),
        settings: &settings,
        storage: &*storage,
        spills,
        heavy_keys: profile.as_ref().map(|_| &heavy_keys),
        budget,
        task_memory: job.task_memory,
        owns_process: job.owns_process,
        large_records: &Mutex::new(()),
        is_spark_task: false,
        journals: &[],
        notes: &job.lineage.notes,
        monitor: &monitor,
        on_rejected: job.on_rejected.as_ref(),
        output: &Tapped { taps: &job.taps, output: &recoded },
        taps: &job.taps,
        main_kind,
        main_is_text: job.main_kind.is_none(),
        part_names: job.part_names,
    };
    let shuffle = Shuffle {
        keys: Keys::new(settings.reduces, partitioner.unwrap_or(default_partitioner), grouping),
        tagged: ordered && shuffles,
        record_limit: memory::emitted_record_limit(&settings, combine.is_some()),
        combine: combine.as_deref(),
    };
    let unshuffled = (!shuffles).then_some(&write_unshuffled);
    let work = Work { inputs: &*inputs, feeds: &feeds, shuffle: &shuffle, unshuffled, reduce };

    let (mut steps, mut recoder) = (std::mem::take(&mut job.after_map), None);
    let after_map = &mut || {
        steps.drain(..).try_for_each(|step| step())?;
        memory::trim_if_owned(shared.owns_process);
        reserve_recoder(&shared.budget).map(|reserved| recoder = Some(reserved))
    };
    let (mut summary, built_elsewhere) = match (part, &checkpoint) {
        (Part::SparkTask(task), _) => (task.serve(&job, &shared, &work, &output, after_map)?, None),
        (Part::SparkClient, _) => (spark::run(&job, &shared, &work, is_plain, after_map)?, None),
        (_, Some(checkpoint)) => checkpoint.run(
            &shared,
            &work,
            is_plain && output.own_codec().or(settings.codec).is_none(),
            after_map,
        )?,
        (_, None) => (run_here(&shared, &work, after_map)?, None),
    };
    shared.count_spills(&mut summary);
    summary.bytes_read =
        listings.iter().map(|listing| listing.total_len()).sum::<Option<_>>().unwrap_or(summary.bytes_read);
    if shuffle.combine.is_some() && shuffles {
        summary.combine_input_records = summary.map_output_records;
    }
    let own_files: i64 = summary.counters.take_group(journal::OWN_FILES).into_values().sum();
    summary.counters.check()?;
    drop(shared);
    profile.iter().for_each(|profile| profile.add_keys(&crate::lock(&heavy_keys), &show_key));
    recoded.finish()?;
    job.before_commit.drain(..).try_for_each(|step| step())?;
    monitor.begin(Phase::Commit, None);
    monitor.check(u64::MAX)?;
    output.staging().zip(built_elsewhere).map_or(Ok(()), |(staging, result)| staging.adopt_whole(&result))?;
    summary.bytes_written =
        summary.bytes_written + monitor.time(0, false, || output.commit())? - own_files as u64;
    job.lineage.succeed(checkpoint, &summary);
    summary.elapsed = started.elapsed();
    Ok(summary)
}

fn run_here(job: &Shared<'_>, work: &Work<'_>, after_map: AfterMap<'_>) -> Result<Summary> {
    let (plan, memory) = Plan::new(job, work.feeds, Grain::Threads(job.monitor.threads()))?;
    let (runs, mut summary) = map::run(job, work, || plan.splits(), Portion::All)?;
    drop((plan, memory));
    after_map()?;
    if work.unshuffled.is_none() {
        summary.merge(&reduce::run(job, work, runs, &[KeyRange::default()])?);
    }
    Ok(summary)
}

fn refuse_to_replace_input(
    storage: &dyn Storage,
    output: &Output<'_>,
    listings: &[Arc<Listing>],
) -> Result<()> {
    let replaced = output.staging().filter(|_| output.is_directory()).map(|staging| staging.destination());
    let Some(replaced) = replaced.filter(|dir| storage.status(dir).is_ok()) else { return Ok(()) };
    for file in listings.iter().flat_map(|listing| listing.files()).filter(|file| !file.is_stream()) {
        if storage.resolve(&file.path).map_err(Error::io("read", &file.path))?.starts_with(replaced) {
            let reason = format!("it holds the input {}; name another output", file.path.display());
            return Err(Error::OutputRefused { path: replaced.into(), reason });
        }
    }
    Ok(())
}
