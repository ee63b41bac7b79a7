//! Writing the output of parallel tasks in the order of the tasks.
//!
//! The task whose turn it is writes straight through. The others spool what they write, and one
//! that finishes early parks its spool and takes the next task; whoever ends a turn writes out the
//! parked spools that follow. No task waits for a later one, so none can wait for ever.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use spillfold_codec::Codec;
use spillfold_error::{Error, Result, lock};
use spillfold_record::block::load;
use spillfold_run::{Spills, Spool};

use crate::{Append, FileSpec};

/// Orders the pieces, numbered from 0, that tasks write to one output.
pub struct Sequencer<'a> {
    output: &'a dyn Append,
    spills: Arc<Spills>,
    /// How many pieces may be begun but not written, and the memory of each.
    window: usize,
    piece_memory: usize,
    /// The first piece that is not wholly written. It changes only under the lock.
    turn: AtomicUsize,
    state: Mutex<State>,
    turn_ended: Condvar,
}

#[derive(Default)]
struct State {
    parked: BTreeMap<usize, Spool>,
    spare: Vec<Spool>,
    broken: bool,
}

/// One task's share of the output. Dropping it unfinished stops the tasks that wait for it.
pub struct Piece<'a> {
    sequencer: &'a Sequencer<'a>,
    number: usize,
    spool: Option<Spool>,
}

impl<'a> Sequencer<'a> {
    /// A sequencer that holds up to `window` pieces of `piece_memory` bytes. A piece that is larger spills.
    pub fn new(output: &'a dyn Append, spills: Arc<Spills>, window: usize, piece_memory: usize) -> Self {
        Self {
            output,
            spills,
            window,
            piece_memory,
            turn: 0.into(),
            state: Mutex::default(),
            turn_ended: Condvar::new(),
        }
    }

    /// The first piece that is not wholly written.
    pub fn turn(&self) -> usize {
        self.turn.load(Ordering::Acquire)
    }

    /// Begins a piece, waiting if it is too far ahead. Every number before it must be begun without waiting for it.
    pub fn begin(&'a self, number: usize) -> Result<Piece<'a>> {
        let too_early = |state: &mut State| number >= self.turn() + self.window && !state.broken;
        let mut state =
            self.turn_ended.wait_while(lock(&self.state), too_early).unwrap_or_else(PoisonError::into_inner);
        if state.broken {
            return Err(Error::Cancelled);
        }
        let spool = state.spare.pop().unwrap_or_else(|| Spool::new(self.spills.clone(), self.piece_memory));
        Ok(Piece { sequencer: self, number, spool: Some(spool) })
    }

    /// Writes out and empties a spool, whose entries are three lengths, a codec, and the three parts.
    fn drain(&self, spool: &mut Spool) -> Result<()> {
        spool.replay(|mut entries| {
            while let Some(sizes) = entries.split_off(..13) {
                let mut part = |at| {
                    entries.split_off(..u32::from_le_bytes(load(sizes, at)) as usize).expect("it was pushed")
                };
                let (name, header, bytes) = (part(0), part(4), part(8));
                let name = str::from_utf8(name).expect("it was text");
                self.output.append(
                    FileSpec { name, header, codec: Codec::ALL.get(usize::from(sizes[12])).copied() },
                    bytes,
                )?;
            }
            Ok::<_, Error>(())
        })?;
        spool.clear();
        Ok(())
    }
}

impl Piece<'_> {
    /// Appends to a file, now or when the piece's turn has come.
    pub fn append(&mut self, spec: FileSpec<'_>, bytes: &[u8]) -> Result<()> {
        let spool = self.spool.as_mut().expect("a piece has its spool until it is finished");
        if self.sequencer.turn() == self.number {
            self.sequencer.drain(spool)?;
            return self.sequencer.output.append(spec, bytes);
        }
        let sizes = [spec.name.len(), spec.header.len(), bytes.len()].map(|len| (len as u32).to_le_bytes());
        let codec = Codec::ALL
            .iter()
            .position(|codec| Some(*codec) == spec.codec)
            .map_or(u8::MAX, |index| index as u8);
        spool.push(&[sizes.as_flattened(), &[codec], spec.name.as_bytes(), spec.header, bytes])
    }

    /// Ends the piece, and writes whatever was waiting for it.
    pub fn finish(mut self) -> Result<()> {
        let (sequencer, mut number) = (self.sequencer, self.number);
        let mut state = lock(&sequencer.state);
        if sequencer.turn() != number {
            state.parked.extend(self.spool.take().map(|spool| (number, spool)));
            return Ok(());
        }
        while let Some(spool) = &mut self.spool {
            drop(state);
            sequencer.drain(spool)?;
            number += 1;
            state = lock(&sequencer.state);
            let next = state.parked.remove(&number);
            state.spare.extend(std::mem::replace(&mut self.spool, next));
            sequencer.turn.store(number, Ordering::Release);
            sequencer.turn_ended.notify_all();
        }
        Ok(())
    }
}

impl Drop for Piece<'_> {
    fn drop(&mut self) {
        if self.spool.is_some() {
            lock(&self.sequencer.state).broken = true;
            self.sequencer.turn_ended.notify_all();
        }
    }
}
