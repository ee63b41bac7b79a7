//! A record of where jobs spent their time and memory, and on which keys.

mod heavy_keys;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use spillfold_error::Result;
use spillfold_memory::system;
use spillfold_output::{Append, FileSpec, Staging};

pub(crate) use heavy_keys::HeavyKeys;

use crate::{Job, Phase, lock};

/// What is kept of a long job. Samples are thinned to stay below their limit, and later sorts left out.
const MOST_SAMPLES: usize = 512;
const MOST_SORTS: usize = 2048;
const FIRST_INTERVAL: Duration = Duration::from_millis(2);

/// What a profile holds at most, with the keys of a running job.
const MEMORY: usize = 384 << 10;

/// Watches the jobs that it is [given to](Job::profiled), one after another. Clones are the same profile.
#[derive(Clone)]
pub struct Profile {
    started: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    timeline: Timeline,
    sorts: usize,
    interval: Duration,
}

/// What a [`Profile`] has seen. Times count from when that was made.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Timeline {
    /// What each worker did, in the order in which that ended.
    pub stretches: Vec<Stretch>,
    /// Memory and temporary space as time went on.
    pub samples: Vec<Sample>,
    /// The commonest keys that mappers emitted, as text, and about how often. The commonest comes first.
    pub heaviest_keys: Vec<(Vec<u8>, u64)>,
    /// The records that those are among. Of several jobs, they are of the one that emitted most.
    pub emitted: u64,
    /// Whether that job could share the records of one key among its threads, as a sort can.
    pub shares_keys: bool,
    /// The time spent reading inputs that workers must take turns at: pipes, compressed files, CSV and JSON Lines.
    pub reading_in_turn: Duration,
    /// The time spent writing the result. Each of its files takes one worker at a time.
    pub writing: Duration,
}

/// A time during which one worker did one thing.
#[derive(Clone, Debug)]
pub struct Stretch {
    /// The worker's number, from 0.
    pub worker: usize,
    /// The job's phase.
    pub phase: Phase,
    /// Whether it sorted and spilled a buffer, and perhaps merged its runs. That lies within another stretch.
    pub is_sorting: bool,
    /// When it began and ended.
    pub time: std::ops::Range<Duration>,
}

/// What was in use at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// When.
    pub time: Duration,
    /// The resident memory of the process.
    pub memory: u64,
    /// The bytes in temporary files.
    pub spilled: u64,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            state: Arc::new(Mutex::new(State { interval: FIRST_INTERVAL, ..State::default() })),
        }
    }
}

impl Profile {
    /// An empty profile, whose clock starts now.
    pub fn new() -> Self {
        Self::default()
    }

    /// What it has seen so far.
    pub fn timeline(&self) -> Timeline {
        lock(&self.state).timeline.clone()
    }

    /// Runs `work` as a stretch of a worker's time.
    pub(crate) fn time<T>(
        &self,
        worker: usize,
        phase: Phase,
        is_sorting: bool,
        work: impl FnOnce() -> T,
    ) -> T {
        let (start, result) = (self.started.elapsed(), work());
        let mut state = lock(&self.state);
        state.sorts += usize::from(is_sorting);
        if !is_sorting || state.sorts <= MOST_SORTS {
            state.timeline.stretches.push(Stretch {
                worker,
                phase,
                is_sorting,
                time: start..self.started.elapsed(),
            });
        }
        result
    }

    /// Runs `work`, and adds its time to a `total` of the timeline.
    pub(crate) fn add_time<T>(
        profile: Option<&Self>,
        total: fn(&mut Timeline) -> &mut Duration,
        work: impl FnOnce() -> T,
    ) -> T {
        let Some(profile) = profile else { return work() };
        let (start, result) = (Instant::now(), work());
        *total(&mut lock(&profile.state).timeline) += start.elapsed();
        result
    }

    /// Takes a sample, if one is due and no other worker is at it.
    pub(crate) fn sample(&self, spilled: u64) {
        let (Ok(mut state), time) = (self.state.try_lock(), self.started.elapsed()) else { return };
        let State { timeline: Timeline { samples, .. }, interval, .. } = &mut *state;
        if samples.last().is_none_or(|last| time >= last.time + *interval) {
            samples.push(Sample { time, memory: system::resident() as u64, spilled });
        }
        if samples.len() == MOST_SAMPLES {
            *samples = samples.iter().step_by(2).copied().collect();
            *interval = time / (MOST_SAMPLES / 2) as u32;
        }
    }

    /// Takes the keys of a job that has ended, with a way to `show` one.
    pub(crate) fn add_keys(&self, keys: &HeavyKeys, show: impl Fn(&[u8]) -> Vec<u8>, shares_keys: bool) {
        let timeline = &mut lock(&self.state).timeline;
        if keys.records() >= timeline.emitted {
            (timeline.emitted, timeline.heaviest_keys) = (keys.records(), keys.heaviest(show));
            timeline.shares_keys = shares_keys;
        }
    }
}

/// An output whose writes count in a profile.
pub(crate) struct Timed<'a> {
    pub output: &'a dyn Append,
    pub profile: Option<Profile>,
}

impl Append for Timed<'_> {
    fn is_directory(&self) -> bool {
        self.output.is_directory()
    }

    fn staging(&self) -> Option<&Arc<Staging>> {
        self.output.staging()
    }

    fn has(&self, name: &Path) -> Result<bool> {
        self.output.has(name)
    }

    fn append(&self, spec: FileSpec<'_>, bytes: &[u8]) -> Result<()> {
        Profile::add_time(self.profile.as_ref(), |all| &mut all.writing, || self.output.append(spec, bytes))
    }
}

impl Job<'_> {
    /// Has `profile` watch this job and its siblings, as far as they run in this process.
    pub fn profiled(mut self, profile: &Profile) -> Self {
        self.profile = Some(profile.clone());
        self.holding(MEMORY)
    }
}
