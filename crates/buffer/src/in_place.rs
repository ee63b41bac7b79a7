//! Folding values into the buffer as they arrive, through the [index](crate::index).

use spillfold_error::Result;
use spillfold_memory::simd::{prefetch, prefetch_all};
use spillfold_memory::{Bytes, PADDING};
use spillfold_record::block::{Draft, Span, load, same_key};

use crate::index::{BUCKET_SIZE, Lookup, Probe, SHORT_KEY, Table, head};
use crate::{Batch, Buffer, RawFold, Ties};

/// The index grows at this many keys for each bucket.
const MOST_LOAD: usize = 3;
/// Records are looked up this many at a time, so that their cache misses overlap.
const GROUP: usize = 128;
/// A table up to this size stays in the second-level cache, and its pages are always found at once.
const CACHED: usize = 1 << 20;
/// Whether the index pays is judged over this many lookups.
const TRIAL: usize = 1 << 16;

fn ties_of<F: RawFold>() -> Ties {
    if F::COMMUTATIVE { Ties::Untagged } else { Ties::WithinPiece }
}

/// Adds the value at `span` to the accumulator of `record`, if that can be done in place.
#[inline(always)]
fn add<F: RawFold>(
    fold: &F,
    region: &mut [u8],
    record: Span,
    padded: &[u8],
    span: Span,
    scratch: &mut Bytes,
) -> Result<bool> {
    let ties = ties_of::<F>();
    if !ties.allow(region, record, padded, span) {
        return Ok(false);
    }
    let accumulator = ties.value_start(region, record)..record.end;
    fold.add(&mut region[accumulator], &padded[ties.value_start(padded, span)..span.end], scratch)
}

/// Adds values for as long as their guesses are right, and returns the probes that are left.
#[inline(never)]
fn add_guessed<'p, F: RawFold>(
    fold: &F,
    region: &mut [u8],
    padded: &[u8],
    mut probes: &'p [Probe],
    scratch: &mut Bytes,
) -> Result<&'p [Probe]> {
    while let [probe, rest @ ..] = probes {
        let (at, guess) = (probe.at as usize, probe.guess as usize);
        let start = u128::from_le_bytes(load(region, guess));
        let short = |at: usize, value_len: u8| {
            let value = at + 2 + usize::from(probe.key_len);
            Span { key: at + 2, value, end: value + usize::from(value_len) }
        };
        let (is_right, record, span) = if usize::from(probe.key_len) <= SHORT_KEY {
            (
                head(start, probe.key_len) == probe.head,
                short(guess, (start >> 8) as u8),
                short(at, probe.value_len),
            )
        } else {
            let (record, span) = (Span::at(region, guess), Span::at(padded, at));
            (record.key_len() == span.key_len() && same_key(region, record, padded, span), record, span)
        };
        // A free slot suggests the first record, which need not be its key's latest.
        if !(is_right && (F::COMMUTATIVE || guess != 0) && add(fold, region, record, padded, span, scratch)?)
        {
            break;
        }
        probes = rest;
    }
    Ok(probes)
}

enum Outcome {
    Done,
    /// The key has a new record, which later values must go to.
    Superseded,
    Full,
}

impl Buffer {
    /// As [`append`](Self::append), but adds each value to its key's accumulator where it can.
    pub fn fold<F: RawFold>(&mut self, fold: &F, batch: &Batch, from: usize) -> Result<usize> {
        self.tend_index(batch);
        let stopped = self.fold_batch(fold, batch, from);
        // The memory for a large record is only on loan.
        self.index.scratch.clear_and_limit(4 << 10);
        stopped
    }

    fn fold_batch<F: RawFold>(&mut self, fold: &F, batch: &Batch, from: usize) -> Result<usize> {
        let (padded, len) = (batch.block.padded(), batch.block.len());
        let mut at = from;
        if self.index.buckets == 0 {
            if F::VALUES_ARE_ACCUMULATORS {
                return Ok(self.append(batch, from));
            }
            while at < len {
                let span = Span::at(padded, at);
                if !self.start_record(fold, padded, span)? {
                    break;
                }
                at = span.end;
            }
            return Ok(at);
        }
        // Two groups are in progress, so that each waits for memory while the other is worked on.
        let (table, mut groups) = (self.table(), [[Probe::default(); GROUP]; 2]);
        let [guessed, fresh] = &mut groups;
        let (mut guessed, mut fresh, mut waiting) = (guessed, fresh, 0);
        let is_cached = self.index.size() + self.used < CACHED;
        while at < len || waiting > 0 {
            let mut count = 0;
            while at < len && count < GROUP {
                (fresh[count], at) = self.index.probe(padded, at);
                count += 1;
            }
            let probes = &mut fresh[..count];
            if !is_cached {
                prefetch_all(&self.region, probes.iter().map(|probe| table.bucket(probe.hash, 0)));
            }
            if let Some(stopped) = self.fold_group(fold, padded, &guessed[..waiting])? {
                return Ok(stopped);
            }
            let region = &self.region[..];
            let buckets = region[table.start..].as_chunks::<BUCKET_SIZE>().0;
            for probe in probes.iter_mut() {
                probe.guess = table.guess(buckets, probe.hash);
                if is_cached {
                    prefetch(region, probe.guess as usize + 8);
                }
            }
            if !is_cached {
                prefetch_all(
                    region,
                    probes.iter().flat_map(|probe| [0, 20].map(|step| probe.guess as usize + step)),
                );
            }
            (guessed, fresh, waiting) = (fresh, guessed, count);
        }
        Ok(at)
    }

    /// Returns where it stopped, if the buffer is full.
    #[inline(always)]
    fn fold_group<F: RawFold>(
        &mut self,
        fold: &F,
        padded: &[u8],
        mut probes: &[Probe],
    ) -> Result<Option<usize>> {
        // Guesses are out of date if they were made with no record, or before a key got another.
        let mut guesses_hold = self.records > 0;
        loop {
            if guesses_hold {
                probes = add_guessed(fold, &mut self.region, padded, probes, &mut self.index.scratch)?;
            }
            let Some(probe) = probes.split_off_first() else { return Ok(None) };
            match self.fold_slowly(fold, padded, probe.at as usize, probe.hash)? {
                Outcome::Done => {}
                Outcome::Superseded => guesses_hold &= F::COMMUTATIVE,
                Outcome::Full => return Ok(Some(probe.at as usize)),
            }
        }
    }

    #[inline(never)]
    fn fold_slowly<F: RawFold>(&mut self, fold: &F, padded: &[u8], at: usize, hash: u64) -> Result<Outcome> {
        let span = Span::at(padded, at);
        let lookup = self.table().find(&self.region, hash, padded, span);
        let mut outcome = Outcome::Done;
        if let Lookup::Found { record, .. } = lookup {
            if add(fold, &mut self.region, record, padded, span, &mut self.index.scratch)? {
                return Ok(Outcome::Done);
            }
            outcome = Outcome::Superseded;
        }
        let offset = self.used;
        if !self.start_record(fold, padded, span)? {
            return Ok(Outcome::Full);
        }
        self.index.keys += lookup.point_to(&mut self.region, hash, offset);
        Ok(outcome)
    }

    /// Appends a record whose accumulator starts from the value at `span`, if there is room.
    #[inline(always)]
    fn start_record<F: RawFold>(&mut self, fold: &F, padded: &[u8], span: Span) -> Result<bool> {
        let (record, value) = (&mut self.index.scratch, ties_of::<F>().value_start(padded, span));
        record.clear();
        let mut draft = Draft::begin(record);
        record.extend_from(padded, span.key_range());
        draft.end_key(record);
        if !F::COMMUTATIVE {
            record.extend_from(padded, span.value..value);
        }
        fold.start(&padded[value..span.end], record)?;
        draft.finish(record);
        let len = record.len();
        if !self.accepts(len) {
            return Ok(false);
        }
        self.region[self.used..][..len].copy_from_slice(&self.index.scratch);
        (self.used, self.records, self.largest) = (self.used + len, self.records + 1, self.largest.max(len));
        Ok(true)
    }

    #[inline(always)]
    fn table(&self) -> Table {
        Table { start: self.region.len() - self.index.size(), mask: self.index.buckets - 1 }
    }

    /// Makes, grows or drops the index before a batch.
    fn tend_index(&mut self, batch: &Batch) {
        if self.index.given_up {
            return;
        }
        // Offsets have 32 bits, and accumulators may be larger than the values that start them.
        if self.used > (u32::MAX / 2) as usize || !self.index_pays(batch.records) {
            (self.index.buckets, self.index.given_up) = (0, true);
        } else if self.index.buckets == 0 {
            self.build_index(self.index.first_buckets);
        } else if self.index.keys > self.index.buckets * MOST_LOAD {
            let buckets = self.index.buckets * 2;
            if self.used + 2 * PADDING + batch.block.len() + buckets * BUCKET_SIZE <= self.region.len() {
                self.build_index(buckets);
            }
        }
    }

    /// With K keys held and D in the input, about K/D of the lookups hit. If that is less than the
    /// share of the buffer in use, D keys will not fit, and most lookups will be wasted.
    fn index_pays(&mut self, lookups: usize) -> bool {
        let (tried, records_before) = self.index.trial;
        if tried < TRIAL {
            self.index.trial.0 += lookups;
            return true;
        }
        self.index.trial = (lookups, self.records);
        let hit_rate = 1.0 - (self.records - records_before) as f64 / tried as f64;
        let filled = (self.used + self.records * crate::ENTRY_SIZE) as f64 / self.region.len() as f64;
        self.records < 2 * TRIAL || hit_rate >= filled / 2.0
    }

    fn build_index(&mut self, buckets: usize) {
        (self.index.buckets, self.index.keys) = (buckets, 0);
        let table = self.table();
        self.region[table.start..].fill(0);
        let (mut at, mut group) = (0, Vec::with_capacity(GROUP));
        while at < self.used {
            while at < self.used && group.len() < GROUP {
                let (probe, end) = self.index.probe(&self.region, at);
                group.push((at, Span::at(&self.region, at), probe.hash));
                at = end;
            }
            prefetch_all(&self.region, group.iter().map(|(.., hash)| table.bucket(*hash, 0)));
            for (offset, span, hash) in group.drain(..) {
                let lookup = table.find(&self.region, hash, &self.region, span);
                self.index.keys += lookup.point_to(&mut self.region, hash, offset);
            }
        }
    }
}
