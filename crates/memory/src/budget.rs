//! One limit for everything that a job holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spillfold_error::{Error, Result};

/// The bytes that a job may hold. It only grants or refuses; what to do then is the holder's choice.
#[derive(Clone, Debug)]
pub struct Budget {
    limit: usize,
    free: Arc<AtomicUsize>,
}

impl Budget {
    /// A budget of `limit` bytes, all free.
    pub fn new(limit: usize) -> Self {
        Self { limit, free: Arc::new(AtomicUsize::new(limit)) }
    }

    /// The whole budget.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// What is not reserved.
    pub fn free(&self) -> usize {
        self.free.load(Relaxed)
    }

    /// Takes `bytes` until the reservation is dropped. Call it before allocating.
    pub fn reserve(&self, bytes: usize, purpose: &str) -> Result<Reservation> {
        match self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)) {
            Ok(_) => Ok(Reservation { bytes, free: self.free.clone() }),
            Err(_) => Err(self.refusal(bytes, purpose)),
        }
    }

    /// The error for a need of `bytes` that does not fit, with a budget in which it would.
    pub fn refusal(&self, bytes: usize, purpose: &str) -> Error {
        // Some holders take a share of the budget, so they grow with it; half again covers them.
        let enough = (self.limit - self.free() + bytes).saturating_add(bytes / 2);
        Error::Memory { purpose: purpose.into(), needed: bytes, enough: enough.max(self.limit + 1) }
    }
}

/// Bytes taken from a [`Budget`], and given back on drop.
#[derive(Debug)]
pub struct Reservation {
    bytes: usize,
    free: Arc<AtomicUsize>,
}

impl Reservation {
    /// How much is held.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Gives back all but `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let returned = self.bytes.saturating_sub(bytes);
        self.bytes -= returned;
        self.free.fetch_add(returned, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::Budget;

    #[test]
    fn grants_refuses_and_takes_back() {
        let budget = Budget::new(100);
        let mut held = budget.reserve(70, "a buffer").unwrap();
        assert_eq!(
            budget.reserve(40, "a decoder").unwrap_err().to_string(),
            "not enough memory for a decoder, which takes 40B; raise --memory (spillfold.memory) to 256B or more"
        );
        held.shrink_to(60);
        assert!(budget.reserve(40, "a decoder").is_ok());
        drop(held);
        assert_eq!(budget.free(), 100);
    }
}
