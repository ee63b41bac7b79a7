//! Running a job: claim the output, map, merge if need be, reduce, commit.

mod ahead;
mod collect;
mod dealer;
mod map;
mod memory;
mod merge;
mod monitor;
mod read;
mod reduce;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use spillfold_error::{Error, Result};
use spillfold_memory::Budget;
use spillfold_output::{Append, Output};
use spillfold_run::Spills;
use spillfold_split::Listing;
use spillfold_storage::Storage;

pub(crate) use collect::{Collector, WriteBlock};
pub(crate) use map::AnyInputs;
pub(crate) use monitor::panic_error;
pub(crate) use read::{AnyFormat, MapSide, MapTask, OpenFile, Reader};

use crate::combine::Combine;
use crate::job::RejectHook;
use crate::keys::Keys;
use crate::mapped::Parts;
use crate::recode::Recoded;
use crate::reducer::Reduce;
use crate::taps::{Tapped, Taps};
use crate::{Config, FileKind, PartNames, Phase, Settings, Summary};
use monitor::Monitor;

/// What all tasks of a running job share.
pub(crate) struct Shared<'a> {
    pub config: &'a Config,
    pub settings: &'a Settings,
    pub storage: &'a dyn Storage,
    pub spills: Arc<Spills>,
    pub budget: Budget,
    pub task_memory: usize,
    pub owns_process: bool,
    /// Guards the memory that is set aside for one worker at a time to handle large records.
    pub large_records: Mutex<()>,
    pub monitor: &'a Monitor<'a>,
    pub on_rejected: Option<&'a RejectHook<'a>>,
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

pub(crate) fn run(parts: Parts<'_>, reduce: &dyn Reduce) -> Result<Summary> {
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
        ..
    } = parts;
    mistake.map_or(Ok(()), Err)?;
    let settings = job.settings()?;
    let shuffles = settings.reduces > 0;

    let (claim, _cleanup) = job.take_output()?;
    let mut output = Output::new(claim);
    let listings = inputs.list(&job)?;
    refuse_to_replace_input(&*job.storage, &output, &listings)?;

    let header = std::mem::take(&mut job.header);
    let text = || Arc::new(FileKind { header, codec: settings.codec, seal: None });
    let main_kind = job.main_kind.clone().unwrap_or_else(text);
    let (budget, _held) = memory::budget(&job, &settings, &listings, &mut output)?;
    if job.recode.is_some() && settings.reduces != 1 {
        return Err(job.config.refuse(crate::key::REDUCES, "this format of output takes one partition"));
    }
    let recoded = Recoded::new(&output, job.recode.take());
    // It is needed only after the map, but a refusal is better before.
    let reserve_recoder = |budget: &Budget| budget.reserve(recoded.memory(), "encoding the output");
    reserve_recoder(&budget)?;
    let monitor = Monitor::new(&job, &settings);
    let shared = Shared {
        config: &job.config,
        settings: &settings,
        storage: &*job.storage,
        spills: job.spills(&settings),
        budget,
        task_memory: job.task_memory,
        owns_process: job.owns_process,
        large_records: Mutex::new(()),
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

    // A file of a mapper's own shows where splits end, so then every split is a task.
    let by_split = !shuffles || !job.names.is_empty();
    let unshuffled = (!shuffles).then_some(&write_unshuffled);
    let (runs, mut summary) = map::run(&shared, &shuffle, &*inputs, &listings, by_split, unshuffled)?;
    job.after_map.drain(..).try_for_each(|step| step())?;
    memory::trim_if_owned(job.owns_process);
    if shuffles {
        let _recoder = reserve_recoder(&shared.budget)?;
        let (runs, share) = merge::until_readable(&shared, &shuffle, runs, &mut summary)?;
        summary.merge(&reduce::run(&shared, &shuffle, reduce, &runs, share)?);
    }

    let spilled = &shared.spills.counts;
    summary.spill_runs = spilled.runs.load(Relaxed);
    summary.spill_bytes = spilled.bytes.load(Relaxed);
    summary.spill_peak_bytes = spilled.peak.load(Relaxed);
    summary.counters.check()?;
    drop(shared);
    recoded.finish()?;
    job.before_commit.drain(..).try_for_each(|step| step())?;
    monitor.begin(Phase::Commit, None);
    monitor.check(u64::MAX)?;
    summary.bytes_written = output.commit()?;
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
