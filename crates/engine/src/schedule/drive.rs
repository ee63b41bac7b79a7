//! A job from start to end: claim the output, list the input, divide the memory, run the tasks, commit.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use spillfold_error::{Error, Result};
use spillfold_memory::{Budget, Reservation};
use spillfold_output::{Append, Output};
use spillfold_run::{KeyRange, Spills};
use spillfold_split::Listing;
use spillfold_storage::Storage;

use super::dealer::Portion;
use super::monitor::Monitor;
use super::plan::{Grain, Plan};
use super::spark::{self, Role, Task};
use super::{AfterMap, Checkpoint, Shared, Shuffle, Work, map, memory, merge, reduce};
use crate::keys::Keys;
use crate::mapped::Parts;
use crate::profile::{HeavyKeys, Timed};
use crate::recode::Recoded;
use crate::reducer::Reduce;
use crate::taps::{Discarding, Tapped};
use crate::{FileKind, Job, Phase, Settings, Summary, key, lock};

/// How this process runs a job's tasks.
#[derive(Clone, Copy)]
enum Way<'a> {
    Here,
    Checkpointed(&'a Checkpoint),
    SparkClient,
    SparkTask(&'a Task),
}

/// Runs a job. In a process that Spark has started for one of its tasks, this does not return.
pub(crate) fn run(parts: Parts<'_>, reduce: &dyn Reduce) -> Result<Summary> {
    // A job that follows another reads what that left in this process.
    if !parts.job.settings()?.on_spark || parts.job.lineage.follows {
        return drive(Way::Here, parts, reduce);
    }
    match Role::next()? {
        Role::Client => drive(Way::SparkClient, parts, reduce),
        Role::Skip(summary) => Ok(summary),
        Role::Task(task) => task.finish(drive(Way::SparkTask(&task), parts, reduce).map(drop)),
    }
}

fn drive(way: Way<'_>, parts: Parts<'_>, reduce: &dyn Reduce) -> Result<Summary> {
    let started = Instant::now();
    let Parts { mut job, stages, mistake } = parts;
    mistake.map_or(Ok(()), Err)?;
    let mut settings = job.settings()?;
    let shuffles = settings.reduces > 0;

    let (mut claim, _cleanup) = job.take_output()?;
    if let Way::SparkTask(task) = way {
        settings.threads = 1;
        job.before_commit.clear();
        claim = task.claim(job.storage())?;
    }
    let mut output = Output::new(claim);
    let listings = stages.inputs.list(&job)?;
    refuse_to_replace_input(&**job.storage(), &output, &listings)?;
    // A file of a mapper's own shows where splits end, so then every split is a task.
    let feeds = stages.inputs.feeds(&listings, !shuffles || !job.names.is_empty());
    let checkpoint = Checkpoint::open(&job, &feeds, &output, &mut settings)?;
    let way = checkpoint.as_ref().map_or(way, Way::Checkpointed);
    let resources = Resources::new(&mut job, &settings, &listings, &mut output)?;

    let partitioner = stages.partitioner.unwrap_or(stages.default_partitioner);
    let tagged = stages.ordered && shuffles;
    // A group's own file is written out of turn, and so by one thread. A reducer with state has its ranges
    // joined again. Journals know only of whole keys.
    let shares_keys = reduce.takes_records() && !job.files_per_group;
    let takes_parts = shares_keys || !reduce.has_independent_keys();
    let are_plain = tagged && stages.combine.is_none() && stages.grouping.is_none();
    let shuffle = Shuffle {
        keys: Keys::new(settings.reduces, partitioner, stages.grouping),
        tagged,
        cuts_keys: takes_parts && are_plain && matches!(way, Way::Here),
        record_limit: memory::emitted_record_limit(&settings, stages.combine.is_some()),
        combine: stages.combine.as_deref(),
    };
    let unshuffled = (!shuffles).then_some(&stages.write_unshuffled);
    let work = Work { inputs: &*stages.inputs, feeds: &feeds, shuffle: &shuffle, unshuffled, reduce };
    let (mut summary, built_elsewhere) = run_tasks(way, &mut job, &resources, &work, &output)?;
    if let (Some(profile), Some(keys)) = (&job.profile, &resources.heavy_keys) {
        profile.add_keys(&lock(keys), &stages.show_key, shuffle.cuts_keys && shares_keys);
    }

    summary.bytes_written += commit(&mut job, &resources.monitor, output, built_elsewhere)?;
    summary.bytes_written -= std::mem::take(&mut summary.own_file_bytes);
    job.lineage.succeed(checkpoint, &summary);
    summary.elapsed = started.elapsed();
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

/// What a running job owns, and lends to its tasks as [`Shared`].
struct Resources<'a> {
    settings: &'a Settings,
    budget: Budget,
    _held: Vec<Reservation>,
    spills: Arc<Spills>,
    monitor: Monitor<'a>,
    large_records: Mutex<()>,
    heavy_keys: Option<Mutex<HeavyKeys>>,
    main_kind: Arc<FileKind>,
}

impl<'a> Resources<'a> {
    fn new<'j: 'a>(
        job: &mut Job<'j>,
        settings: &'a Settings,
        listings: &[Arc<Listing>],
        output: &mut Output<'_>,
    ) -> Result<Self> {
        let header = std::mem::take(&mut job.header);
        let text = || Arc::new(FileKind { header, codec: settings.codec, seal: None });
        let main_kind = job.main_kind.clone().unwrap_or_else(text);
        let (budget, _held) = memory::budget(job, settings, listings, output)?;
        let spills = job.spills(settings);
        let monitor = Monitor::new(job, settings, &spills);
        // The keys of a second pass are the engine's own.
        let heavy_keys = (job.profile.is_some() && !job.lineage.follows).then(Mutex::default);
        let large_records = Mutex::new(());
        Ok(Self { settings, budget, _held, spills, monitor, large_records, heavy_keys, main_kind })
    }

    fn lend<'s>(&'s self, job: &'s Job<'_>, output: &'s dyn Append) -> Shared<'s> {
        Shared {
            config: job.config(),
            settings: self.settings,
            storage: &**job.storage(),
            spills: self.spills.clone(),
            budget: self.budget.clone(),
            task_memory: job.task_memory,
            owns_process: job.owns_process,
            large_records: &self.large_records,
            monitor: &self.monitor,
            on_rejected: job.on_rejected.as_ref(),
            is_spark_task: false,
            journals: &[],
            heavy_keys: self.heavy_keys.as_ref(),
            notes: &job.lineage.notes,
            output,
            taps: &job.taps,
            main_kind: self.main_kind.clone(),
            main_is_text: job.main_kind.is_none(),
            files_per_group: false,
            part_names: job.part_names,
        }
    }
}

/// Runs every task. Also returns where the result is, if it has not been built in `output`.
///
/// What a task writes passes the job's taps, then its recoder, and then reaches `output`.
fn run_tasks(
    way: Way<'_>,
    job: &mut Job<'_>,
    resources: &Resources<'_>,
    work: &Work<'_>,
    output: &Output<'_>,
) -> Result<(Summary, Option<PathBuf>)> {
    let (recode, mut steps) = (job.recode.take(), std::mem::take(&mut job.after_map));
    if recode.is_some() && resources.settings.reduces != 1 {
        return Err(job.config().refuse(key::REDUCES, "this format of output takes one partition"));
    }
    // Whether the output holds just what tasks write, so that a file that they have made can become part of it.
    let is_plain = recode.is_none() && job.taps.is_unused();
    let nowhere = job.lineage.output_elsewhere.map(|is_directory| Discarding { is_directory, files: None });
    let has_own_files = job.files_per_group && output.is_directory() && resources.main_kind.codec.is_none();
    let side_by_side = has_own_files && matches!(way, Way::Here) && job.taps.is_unused();
    let writers = if side_by_side { resources.monitor.threads() } else { 1 };
    let recoded = Recoded::new(nowhere.as_ref().map_or(output as _, |nowhere| nowhere as _), recode, writers);
    let tapped = Tapped { taps: &job.taps, output: &recoded };
    let timed = Timed { output: &tapped, profile: job.profile.clone() };
    let shared = &resources.lend(job, &timed);

    // It is needed only after the map, but a refusal is better before.
    let reserve_recoder = || shared.budget.reserve(recoded.memory(), "encoding the output");
    reserve_recoder()?;
    let mut recoder = None;
    let after_map = &mut || {
        steps.drain(..).try_for_each(|step| step())?;
        memory::trim_if_owned(shared.owns_process);
        reserve_recoder().map(|reserved| recoder = Some(reserved))
    };
    let (mut summary, built_elsewhere) = match way {
        Way::Here => {
            let files_per_group = writers > 1 && !recoded.is_in_turn();
            let shared = &Shared { files_per_group, ..shared.clone() };
            (run_here(shared, work, recoded.memory(), after_map)?, None)
        }
        Way::Checkpointed(checkpoint) => {
            let is_compressed = output.own_codec().or(shared.settings.codec).is_some();
            checkpoint.run(shared, work, is_plain && !is_compressed, after_map)?
        }
        Way::SparkClient => (spark::run(job, shared, work, is_plain, after_map)?, None),
        Way::SparkTask(task) => (task.serve(job, shared, work, output, after_map)?, None),
    };
    complete_counts(&mut summary, shared, work)?;
    recoded.finish()?;
    Ok((summary, built_elsewhere))
}

/// `after_map` takes so much `more_memory`.
fn run_here(
    job: &Shared<'_>,
    work: &Work<'_>,
    more_memory: usize,
    after_map: AfterMap<'_>,
) -> Result<Summary> {
    let (plan, memory) = Plan::new(job, work.feeds, Grain::Threads(job.monitor.threads()))?;
    let (runs, mut summary) = map::run(job, work, || plan.splits(), Portion::All)?;
    drop((plan, memory));
    let runs = merge::make_room(job, work.shuffle, runs, more_memory)?;
    after_map()?;
    if work.unshuffled.is_none() {
        summary.merge(&reduce::run(job, work, runs, &[KeyRange::default()])?);
    }
    Ok(summary)
}

/// Adds what no task counts.
fn complete_counts(summary: &mut Summary, job: &Shared<'_>, work: &Work<'_>) -> Result<()> {
    job.count_spills(summary);
    let input_size: Option<u64> = work.feeds.iter().map(|feed| feed.listing.total_len()).sum();
    summary.bytes_read = input_size.unwrap_or(summary.bytes_read);
    if work.shuffle.combine.is_some() && work.unshuffled.is_none() {
        summary.combine_input_records = summary.map_output_records;
    }
    summary.counters.check()
}

/// Runs the caller's last steps and publishes the result. Returns the bytes that `output` has stored.
fn commit(
    job: &mut Job<'_>,
    monitor: &Monitor<'_>,
    output: Output<'_>,
    built_elsewhere: Option<PathBuf>,
) -> Result<u64> {
    if !job.before_commit.is_empty() {
        // A step may publish, so the last write must have succeeded.
        output.close_files()?;
        // The job's buffers are gone, and a step may run another job in the same shared budget.
        job.lease = None;
    }
    job.before_commit.drain(..).try_for_each(|step| step())?;
    monitor.begin(Phase::Commit, None);
    monitor.check(u64::MAX)?;
    if let (Some(staging), Some(result)) = (output.staging(), built_elsewhere) {
        staging.adopt_whole(&result)?;
    }
    monitor.time(0, false, || output.commit())
}
