//! When a map worker seals its work for a checkpoint.
//!
//! A seal spills the buffer, which is free if that was about to spill anyway. A buffer that folds may
//! never fill, so it is also sealed after a time that is long beside what the seal costs.

use std::time::{Duration, Instant};

use spillfold_error::Result;

use super::journal::Entry;
use super::pieces::Pieces;
use crate::emitter::Untyped;

/// About twenty times what it takes to sort, write and merge one more record.
const WAIT_PER_RECORD: Duration = Duration::from_micros(3);
/// The wait also grows with the job's age, within these, so that a long job does not make a great many runs.
const WAITS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(60));
const AGE_PER_WAIT: u32 = 100;

/// The pieces that a worker has mapped since its last seal.
pub(super) struct Unsealed {
    is_kept: bool,
    pieces: Pieces,
    is_due: bool,
    /// How full the buffer was after the last piece.
    fullness: f64,
    started: Instant,
    sealed: Instant,
}

impl Unsealed {
    /// Unless the work `is_kept`, no seal is ever due.
    pub fn new(is_kept: bool) -> Self {
        let now = Instant::now();
        Self { is_kept, pieces: Pieces::default(), is_due: false, fullness: 0.0, started: now, sealed: now }
    }

    /// Notes a finished piece, which may be the last of its split.
    pub fn add(&mut self, piece: u64, is_last: bool, out: &Untyped<'_>) {
        if !self.is_kept {
            return;
        }
        self.pieces.add(piece, is_last);
        let (records, fullness) = out.collector.load();
        let next_would_spill = fullness + 1.125 * (fullness - self.fullness) >= 1.0;
        let has_spilled = out.context.summary.spilled_records > 0;
        let wait = (self.started.elapsed() / AGE_PER_WAIT)
            .clamp(WAITS.0, WAITS.1)
            .max(WAIT_PER_RECORD * records as u32);
        // Without a shuffle a seal costs nothing, and output in turns needs one for each task.
        self.is_due = out.context.settings().reduces == 0
            || next_would_spill
            || has_spilled
            || self.sealed.elapsed() >= wait;
        self.fullness = fullness;
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Seals the pieces. The mapper that took them must have ended.
    pub fn seal(&mut self, out: &mut Untyped<'_>) -> Result<()> {
        out.collector.empty(&mut out.context)?;
        out.context.end_large_records();
        let pieces = std::mem::take(&mut self.pieces);
        (self.is_due, self.fullness, self.sealed) = (false, out.collector.load().1, Instant::now());
        out.context.seal(pieces.words().map(|(index, bits)| Entry::Pieces { index, bits }))
    }
}
