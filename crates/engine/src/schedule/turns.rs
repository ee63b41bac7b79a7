//! A lock that workers hold for moments, and come back to in the order in which they left it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::lock;

/// A read from the page cache is shorter than a sleep and a wake-up, so a worker tries this often before it sleeps.
const SPINS: usize = 4000;

#[derive(Default)]
pub(super) struct Turns<T> {
    state: Mutex<T>,
    /// How many workers have left with a place kept, and how many are back. Both change only under the lock.
    left: AtomicU64,
    back: AtomicU64,
    came_back: Condvar,
}

fn spin<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    attempt().or_else(|| (0..SPINS).inspect(|_| std::hint::spin_loop()).find_map(|_| attempt()))
}

impl<T> Turns<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        spin(|| self.state.try_lock().ok()).unwrap_or_else(|| lock(&self.state))
    }

    /// How many workers have a place kept. Ask with the lock held.
    pub fn waiting(&self) -> u64 {
        self.left.load(Relaxed) - self.back.load(Relaxed)
    }

    /// Does `work`, which must not panic, without the lock. Takes the lock again after all who left it earlier.
    pub fn keep_place<R>(&self, held: MutexGuard<'_, T>, work: impl FnOnce() -> R) -> (MutexGuard<'_, T>, R) {
        let place = self.left.fetch_add(1, Relaxed);
        drop(held);
        let (result, is_next) = (work(), || self.back.load(Relaxed) == place);
        spin(|| is_next().then_some(()));
        let held =
            self.came_back.wait_while(self.lock(), |_| !is_next()).unwrap_or_else(PoisonError::into_inner);
        self.back.fetch_add(1, Relaxed);
        self.came_back.notify_all();
        (held, result)
    }
}
