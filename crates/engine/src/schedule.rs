//! The scheduler, and what its parts share. Start at `drive`, which takes a job from its start to its commit.
//!
//! A map task turns some splits into runs, and a reduce task turns a range of keys into output. Either
//! can write a `journal`, from which another process accepts its work once. A `checkpoint` and
//! `spark` are two ways of running the same tasks on that footing.

mod ahead;
mod checkpoint;
mod collect;
mod dealer;
mod digest;
mod drive;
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
mod turns;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use spillfold_error::{Error, Result};
use spillfold_memory::Budget;
use spillfold_output::Append;
use spillfold_run::Spills;
use spillfold_split::Reading;
use spillfold_storage::Storage;

pub(crate) use checkpoint::Checkpoint;
pub(crate) use collect::{Collector, WriteBlock};
pub(crate) use drive::run;
pub(crate) use journal::Journal;
pub(crate) use map::AnyInputs;
pub(crate) use memory::release_code_if_tight;
pub(crate) use monitor::panic_error;
pub(crate) use read::{AnyFormat, MapSide, MapTask, OpenFile, Reader};

use crate::combine::Combine;
use crate::job::RejectHook;
use crate::keys::Keys;
use crate::profile::HeavyKeys;
use crate::reducer::Reduce;
use crate::taps::Taps;
use crate::{Config, FileKind, Notes, PartNames, Rejected, Settings, Summary};
use monitor::Monitor;
use plan::Feed;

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
    /// Whether named files may be written out of turn.
    pub files_per_group: bool,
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
    /// Whether the records of one key may be merged in several ranges, side by side.
    pub cuts_keys: bool,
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
