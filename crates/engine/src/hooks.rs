//! How a program watches and stops its job.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use spillfold_error::Place;

use crate::lock;

/// What a job is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Checking the work in a checkpoint. Its progress is in finished tasks, not in bytes.
    Resume,
    /// Reading, mapping, sorting and spilling.
    Map,
    /// Merging runs into fewer, because there are too many to read at once.
    Merge,
    /// Merging, reducing and writing.
    Reduce,
    /// Syncing and publishing the output.
    Commit,
}

/// How far a job has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// What it is doing.
    pub phase: Phase,
    /// The bytes that this phase has been through. An iterator's item counts as its `size_of`.
    pub done: u64,
    /// The bytes that it has in all, if that is known.
    pub total: Option<u64>,
}

/// A record that could not be used.
#[derive(Clone, Debug)]
pub struct Rejected<'a> {
    /// Where it starts.
    pub place: Place,
    /// The number of its file among all of the job's inputs.
    pub file: usize,
    /// What is wrong with it.
    pub cause: &'a str,
    /// The record, without its terminator. An iterator's item has none.
    pub bytes: &'a [u8],
}

/// How often a thread that waits looks whether its job has been cancelled.
pub(crate) const GLANCE: Duration = Duration::from_millis(50);

type Cleanup = dyn Fn() + Send + Sync;

/// Stops jobs from another thread. Clones are the same switch.
#[derive(Clone, Default)]
pub struct Cancel(Arc<Switch>);

#[derive(Default)]
struct Switch {
    cancelled: AtomicBool,
    parent: Option<Cancel>,
    cleanups: Mutex<Vec<Weak<Cleanup>>>,
}

impl Cancel {
    /// A switch that is not thrown.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes its jobs end soon with [`Error::Cancelled`](spillfold_error::Error::Cancelled).
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    /// Whether it has been thrown.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Relaxed) || self.0.parent.as_ref().is_some_and(Self::is_cancelled)
    }

    /// A switch that this one throws, but that does not throw this one.
    pub fn child(&self) -> Self {
        Self(Arc::new(Switch { parent: Some(self.clone()), ..Switch::default() }))
    }

    /// Cancels, and removes at once what its jobs would leave behind. For a process that is about
    /// to exit and cannot wait for a task that is stuck.
    pub fn abandon(&self) {
        self.cancel();
        let cleanups = std::mem::take(&mut *lock(&self.0.cleanups));
        cleanups.iter().rev().filter_map(Weak::upgrade).for_each(|cleanup| cleanup());
    }

    /// Has [`abandon`](Self::abandon) run `cleanup`, for as long as the returned guard lives.
    #[must_use = "the cleanup is forgotten when the guard is dropped"]
    pub fn on_abandon(&self, cleanup: impl Fn() + Send + Sync + 'static) -> Arc<dyn Fn() + Send + Sync> {
        let guard: Arc<Cleanup> = Arc::new(cleanup);
        for switch in std::iter::successors(Some(self), |switch| switch.0.parent.as_ref()) {
            let mut cleanups = lock(&switch.0.cleanups);
            cleanups.retain(|cleanup| cleanup.strong_count() > 0);
            cleanups.push(Arc::downgrade(&guard));
        }
        guard
    }
}
