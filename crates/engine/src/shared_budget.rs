//! One memory limit for several jobs.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use spillfold_error::{Error, Result, Size};

use crate::hooks::GLANCE;
use crate::settings::LEAST_MEMORY;
use crate::{Cancel, Job, key, lock};

/// Memory that jobs and sorters [share](crate::Job::within). Clones are the same budget.
///
/// A job takes its whole share when it starts, and waits if that is not free. So its speed and its
/// largest record do not depend on the other jobs. A job that starts on a thread which is working for
/// another, and would wait for ever, fails instead.
#[derive(Clone, Debug)]
pub struct SharedBudget(Arc<Ledger>);

#[derive(Debug)]
struct Ledger {
    total: usize,
    usual_share: usize,
    entries: Mutex<Entries>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Entries {
    leases_given: u64,
    /// The number and the size of each lease.
    leases: Vec<(u64, usize)>,
    /// Threads that must go on before a lease can end.
    working: Vec<(u64, ThreadId)>,
    /// Threads that wait, and for how much.
    waiting: Vec<(ThreadId, usize)>,
}

impl SharedBudget {
    /// A budget of `total`, in bytes or as text such as `"2G"`, in equal shares for `jobs` jobs at
    /// once. A job that sets its own [memory](crate::Job::memory) takes that much instead.
    pub fn new(total: impl ToString, jobs: usize) -> Result<Self> {
        let text = total.to_string();
        let refuse =
            |problem| Error::Setting { key: "the shared budget".into(), value: text.clone(), problem };
        let total = text.parse::<Size>().map_err(|problem| refuse(problem.into()))?.0 as usize;
        let usual_share =
            total.checked_div(jobs).filter(|share| *share >= LEAST_MEMORY).ok_or_else(|| {
                let (least, most) = (Size(LEAST_MEMORY as u64), total / LEAST_MEMORY);
                refuse(format!("a job needs {least}, so it is enough for {most} at once, not {jobs}"))
            })?;
        Ok(Self(Arc::new(Ledger { total, usual_share, entries: Mutex::default(), changed: Condvar::new() })))
    }

    /// The bytes that running jobs have taken.
    pub fn taken(&self) -> usize {
        lock(&self.0.entries).taken()
    }

    /// Waits until `bytes` are free, and takes them.
    fn lease(&self, bytes: usize, cancel: &Cancel) -> Result<Lease> {
        let (ledger, me) = (&*self.0, thread::current().id());
        let refuse = |problem| {
            let (bytes, total) = (Size(bytes as u64), Size(ledger.total as u64));
            Err(Error::Usage(format!("the job needs {bytes} of a shared budget of {total}{problem}")))
        };
        if bytes > ledger.total {
            return refuse("; give it less memory, or the budget more");
        }
        let mut entries = lock(&ledger.entries);
        entries.waiting.push((me, bytes));
        let outcome = loop {
            let free = ledger.total - entries.taken();
            if cancel.is_cancelled() {
                break Err(Error::Cancelled);
            } else if bytes <= free {
                entries.leases_given += 1;
                let number = entries.leases_given;
                entries.leases.push((number, bytes));
                break Ok(Lease(Share { budget: self.clone(), number }));
            } else if entries.working.iter().any(|(_, thread)| *thread == me) && entries.all_stuck(free) {
                break refuse(
                    ", which is held by a job or sorter that cannot end before this one; \
                     finish that first, or give the budget room for both",
                );
            }
            entries = ledger.changed.wait_timeout(entries, GLANCE).unwrap_or_else(PoisonError::into_inner).0;
        };
        entries.waiting.retain(|(thread, _)| *thread != me);
        outcome
    }
}

impl Job<'_> {
    /// Takes the job's memory from a budget that it shares with others, and waits for it if need be.
    pub fn within(mut self, budget: &SharedBudget) -> Self {
        self.config_mut().set_default(key::MEMORY, budget.0.usual_share);
        self.shared_budget = Some(budget.clone());
        self
    }

    /// Waits for the job's part of a shared budget, unless it has that already or shares none.
    pub(crate) fn take_lease(&mut self) -> Result<()> {
        if let (Some(budget), None) = (&self.shared_budget, &self.lease) {
            self.lease = Some(budget.lease(self.settings()?.memory, &self.cancel)?);
        }
        Ok(())
    }

    /// The part of a shared budget that the job holds.
    pub(crate) fn share(&self) -> Option<&Share> {
        self.lease.as_ref().map(|lease| &lease.0)
    }
}

impl Entries {
    fn taken(&self) -> usize {
        self.leases.iter().map(|(_, bytes)| bytes).sum()
    }

    /// Whether every lease has a thread that waits for more than is `free`.
    fn all_stuck(&self, free: usize) -> bool {
        let waits = |thread| self.waiting.iter().any(|(waiter, bytes)| *waiter == thread && *bytes > free);
        let is_stuck = |lease| self.working.iter().any(|(number, thread)| *number == lease && waits(*thread));
        self.leases.iter().all(|(number, _)| is_stuck(*number))
    }
}

/// A job's share, which goes back when this is dropped.
pub(crate) struct Lease(Share);

impl Drop for Lease {
    fn drop(&mut self) {
        let Share { budget: SharedBudget(ledger), number } = &self.0;
        let mut entries = lock(&ledger.entries);
        entries.leases.retain(|(lease, _)| lease != number);
        entries.working.retain(|(lease, _)| lease != number);
        ledger.changed.notify_all();
    }
}

/// Names a lease without keeping it.
#[derive(Clone)]
pub(crate) struct Share {
    budget: SharedBudget,
    number: u64,
}

impl Share {
    /// Says that the lease cannot end while this thread waits, until the guard is dropped.
    pub fn work(&self) -> Working {
        let thread = thread::current().id();
        lock(&self.budget.0.entries).working.push((self.number, thread));
        Working(self.clone(), thread)
    }
}

pub(crate) struct Working(Share, ThreadId);

impl Working {
    /// The same for this thread, where the work may have moved.
    pub fn here(&self) -> Self {
        self.0.work()
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        let working = &mut lock(&self.0.budget.0.entries).working;
        if let Some(index) = working.iter().position(|entry| *entry == (self.0.number, self.1)) {
            working.swap_remove(index);
        }
    }
}
