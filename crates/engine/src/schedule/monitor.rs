//! Running workers, and what they share: the first failure, and progress.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rayon::ThreadPoolBuilder;
use spillfold_error::{Error, Result};
use spillfold_memory::{Bytes, lend};
use spillfold_record::Blocks;
use spillfold_run::Spills;
use tracing::{debug_span, info_span};

use crate::job::{Pool, ProgressHook};
use crate::shared_budget::Share;
use crate::trace::Trace;
use crate::{Cancel, Job, Phase, Profile, Progress, Settings, lock};

const REPORT_EVERY: Duration = Duration::from_millis(100);

thread_local! {
    /// Whether this thread is inside a worker of any job. A task that waits for rayon lends its thread to
    /// the pool, which must not put another worker on top of it. That one could wait for its turn to write
    /// behind a task that is buried in the same way.
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Monitor<'a> {
    cancel: Cancel,
    callers_pool: Option<Pool<'a>>,
    share: Option<Share>,
    /// The span of the current phase.
    trace: Mutex<Trace>,
    threads: usize,
    /// The rank of the earliest failure, or `u64::MAX`. A record's rank is its place in the input.
    failed_at: AtomicU64,
    failure: Mutex<Option<Error>>,
    hook: Option<ProgressHook<'a>>,
    profile: Option<Profile>,
    spills: Arc<Spills>,
    done: AtomicU64,
    reported: Mutex<(Progress, Instant)>,
}

pub(crate) fn panic_error(payload: Box<dyn Any + Send>, during: String) -> Error {
    let text =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Error::Panic { during, message: text.unwrap_or("no message").into() }
}

impl<'a> Monitor<'a> {
    pub fn new(job: &Job<'a>, settings: &Settings, spills: &Arc<Spills>) -> Self {
        Self {
            cancel: job.cancel.clone(),
            callers_pool: job.pool.clone(),
            share: job.share().cloned(),
            trace: Mutex::new(Trace::current()),
            threads: super::memory::most_threads(settings),
            failed_at: AtomicU64::new(u64::MAX),
            failure: Mutex::new(None),
            hook: job.on_progress.clone(),
            profile: job.profile.clone(),
            spills: spills.clone(),
            done: AtomicU64::new(0),
            reported: Mutex::new((Progress { phase: Phase::Map, done: 0, total: None }, Instant::now())),
        }
    }

    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    /// The most workers that may run at once.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Fails if work of this rank should stop. Work before a bad record goes on, so that the error
    /// names the first one whatever the threads.
    pub fn check(&self, rank: u64) -> Result<()> {
        if self.cancel.is_cancelled() || self.failed_at.load(Relaxed) < rank {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Records a failure, and returns the error with which its worker should stop.
    pub fn fail(&self, rank: u64, error: Error) -> Error {
        let rank = if matches!(error, Error::Cancelled) { u64::MAX - 1 } else { rank };
        let mut failure = lock(&self.failure);
        if rank < self.failed_at.fetch_min(rank, Relaxed) {
            *failure = Some(error);
        }
        Error::Cancelled
    }

    /// Runs `work` as `count` workers, one of them on this thread. Workers must take their tasks from
    /// a common queue, and never wait for one that has not started: a busy pool may never start them.
    pub fn run_workers<T: Send>(
        &self,
        count: usize,
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let results = Mutex::new(Vec::new());
        let trace = lock(&self.trace).clone();
        let worker = |&mut number: &mut usize| {
            let _working = self.share.as_ref().map(Share::work);
            let traced = || {
                debug_span!(target: "spillfold", "worker", number)
                    .in_scope(|| self.time(number, false, || work(number)))
            };
            let was_working = IS_WORKING.replace(true);
            let outcome = catch_unwind(AssertUnwindSafe(|| trace.in_scope(traced)));
            IS_WORKING.set(was_working);
            match outcome.unwrap_or_else(|payload| {
                Err(panic_error(payload, "in a fold, combiner or partitioner".into()))
            }) {
                Ok(result) => lock(&results).push(result),
                Err(error) => drop(self.fail(0, error)),
            }
        };
        // A tiny job starts no thread, and if the system refuses them, any job runs on one.
        let builder =
            ThreadPoolBuilder::new().num_threads(count - 1).thread_name(|n| format!("spillfold-{n}"));
        let own_pool = (count > 1 && self.callers_pool.is_none()).then(|| builder.build().ok()).flatten();
        // A rayon scope would wait for workers that a busy pool has not started, and run other work meanwhile.
        lend(&worker, |loan| {
            if let Some(pool) = self.callers_pool.as_ref().map(|pool| (**pool).borrow()).or(own_pool.as_ref())
            {
                for mut number in 1..count {
                    let loan = loan.clone();
                    pool.spawn(move || {
                        if !IS_WORKING.get() {
                            _ = loan.call(&mut number);
                        }
                    });
                }
            }
            worker(&mut 0);
        });
        lock(&self.failure).take().map_or_else(|| Ok(std::mem::take(&mut *lock(&results))), Err)
    }

    /// Runs `work` as a stretch of a worker's time in the current phase.
    pub fn time<T>(&self, worker: usize, is_sorting: bool, work: impl FnOnce() -> T) -> T {
        let Some(profile) = &self.profile else { return work() };
        let phase = lock(&self.reported).0.phase;
        let result = profile.time(worker, phase, is_sorting, work);
        self.advance(0);
        result
    }

    pub fn begin(&self, phase: Phase, total: Option<u64>) {
        let progress = Progress { phase, done: 0, total };
        *lock(&self.trace) = Trace::of(match phase {
            Phase::Resume => info_span!(target: "spillfold", "resume"),
            Phase::Map => info_span!(target: "spillfold", "map", bytes = total),
            Phase::Merge => info_span!(target: "spillfold", "merge", bytes = total),
            Phase::Reduce => info_span!(target: "spillfold", "reduce", bytes = total),
            Phase::Commit => info_span!(target: "spillfold", "commit"),
        });
        self.done.store(0, Relaxed);
        *lock(&self.reported) = (progress, Instant::now());
        self.hook.iter().for_each(|hook| hook(progress));
    }

    /// The bytes that this phase has been through.
    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }

    /// Has the profile, if there is one, note the memory and the temporary files.
    fn sample(&self) {
        self.profile.iter().for_each(|profile| profile.sample(self.spills.counts.held.load(Relaxed)));
    }

    pub fn advance(&self, bytes: u64) {
        let done = self.done.fetch_add(bytes, Relaxed) + bytes;
        self.sample();
        if let Some(hook) = &self.hook
            && let Ok(mut reported) = self.reported.try_lock()
            && reported.1.elapsed() >= REPORT_EVERY
        {
            reported.1 = Instant::now();
            hook(Progress { done, ..reported.0 });
        }
    }
}

/// Blocks that stop when the job does, and may count as its progress.
pub(crate) struct Watched<'a, B> {
    pub source: B,
    pub monitor: &'a Monitor<'a>,
    pub is_progress: bool,
}

impl<B: Blocks> Blocks for Watched<'_, B> {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        self.monitor.check(if self.is_progress { u64::MAX } else { 1 })?;
        let before = out.len();
        let more = self.source.fill(out)?;
        if self.is_progress {
            self.monitor.advance((out.len() - before) as u64);
        } else {
            self.monitor.sample();
        }
        Ok(more)
    }
}
