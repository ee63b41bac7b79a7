//! Blocks of records on their way between a job and its caller.
//!
//! A few buffers go round: full through one channel, and empty through another. A writer whose
//! patience for an empty one runs out puts the rest into a spool, so a reader that waits for
//! something that the writer holds, such as threads or memory, cannot wait for ever.

use std::io::{self, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::block::{BLOCK_SIZE, Span};
use spillfold_run::{Spool, SpoolReader};

use crate::hooks::GLANCE;
use crate::{Cancel, Settings, Summary};

const BUFFERS: usize = 3;

enum Message {
    Block(Bytes),
    Rest(SpoolReader),
    End(Box<Result<Summary>>),
}

/// Where a writer goes on when the reader has kept it waiting for `patience`.
pub(crate) struct Overflow {
    pub patience: Duration,
    pub spool: Spool,
}

/// The memory of a pipe's buffers.
pub(crate) fn memory(settings: &Settings) -> usize {
    BUFFERS * (2 * settings.io_size() + settings.record_limit())
}

/// A pipe whose writer stops waiting when `cancel` is thrown.
pub(crate) fn pipe(settings: &Settings, cancel: &Cancel, overflow: Option<Overflow>) -> (Inlet, Outlet) {
    let ((full_in, full_out), (empty_in, empty_out)) = (channel(), channel());
    if overflow.as_ref().is_none_or(|overflow| !overflow.patience.is_zero()) {
        // The reader starts with one.
        (1..BUFFERS).for_each(|_| _ = empty_in.send(Bytes::new()));
    }
    let inlet = Inlet { full: full_in, empty: empty_out, cancel: cancel.clone(), overflow };
    let (block, usual_size) = (Bytes::new(), 2 * settings.io_size());
    (inlet, Outlet { full: full_out, empty: empty_in, usual_size, block, at: 0, state: State::Open })
}

/// The writing end. Unless it is [closed](Self::close), the reader gets an error.
pub(crate) struct Inlet {
    full: Sender<Message>,
    empty: Receiver<Bytes>,
    cancel: Cancel,
    overflow: Option<Overflow>,
}

impl Inlet {
    /// Sends a copy of whole records.
    pub fn write(&mut self, records: &[u8]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        match self.empty_buffer()? {
            Some(mut block) => {
                block.extend(records);
                self.send(block)
            }
            None => self.overflow.as_mut().expect("patience ran out").spool.push(&[records]),
        }
    }

    /// Sends whole records.
    pub fn send(&mut self, block: Bytes) -> Result<()> {
        self.full.send(Message::Block(block)).map_err(|_| Error::Cancelled)
    }

    /// Waits for a buffer, unless patience runs out or has run out before.
    pub fn empty_buffer(&mut self) -> Result<Option<Bytes>> {
        let since = Instant::now();
        let is_over =
            |overflow: &Overflow| !overflow.spool.is_empty() || since.elapsed() >= overflow.patience;
        while !self.overflow.as_ref().is_some_and(is_over) {
            match self.empty.recv_timeout(GLANCE) {
                Ok(buffer) => return Ok(Some(buffer)),
                Err(RecvTimeoutError::Timeout) if !self.cancel.is_cancelled() => {}
                Err(_) => return Err(Error::Cancelled),
            }
        }
        Ok(None)
    }

    /// Tells the reader how the writing ended.
    pub fn close(self, outcome: Result<Summary>) {
        let outcome = outcome.and_then(|summary| {
            if let Some(overflow) = self.overflow {
                _ = self.full.send(Message::Rest(overflow.spool.into_reader()?));
            }
            Ok(summary)
        });
        // A reader that has gone does not care.
        _ = self.full.send(Message::End(outcome.into()));
    }
}

/// The reading end, record by record or as bytes.
pub(crate) struct Outlet {
    full: Receiver<Message>,
    empty: Sender<Bytes>,
    usual_size: usize,
    pub block: Bytes,
    /// How much of `block` has been read.
    at: usize,
    state: State,
}

enum State {
    Open,
    Spooled(SpoolReader),
    Ended(Box<Summary>),
    Failed,
}

impl Outlet {
    /// The place in `block` of the next record.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<Span>> {
        loop {
            if let Some(span) = Span::whole_at(&self.block, self.at) {
                self.at = span.end;
                return Ok(Some(span));
            }
            if !self.refill()? {
                return Ok(None);
            }
        }
    }

    /// The writer's summary, once the last record has been read.
    pub fn summary(&self) -> Option<&Summary> {
        if let State::Ended(summary) = &self.state { Some(summary) } else { None }
    }

    /// Whether an error has been returned.
    pub fn has_failed(&self) -> bool {
        matches!(self.state, State::Failed)
    }

    /// Waits a short while for more bytes. Returns false if there will be none.
    #[inline(never)]
    fn refill(&mut self) -> Result<bool> {
        self.try_refill().inspect_err(|_| self.state = State::Failed)
    }

    fn try_refill(&mut self) -> Result<bool> {
        match &mut self.state {
            State::Open => match self.full.recv_timeout(GLANCE) {
                Ok(Message::Block(block)) => {
                    let mut used = std::mem::replace(&mut self.block, block);
                    used.clear_and_limit(self.usual_size);
                    self.at = 0;
                    _ = self.empty.send(used);
                }
                Ok(Message::Rest(spool)) => self.state = State::Spooled(spool),
                Ok(Message::End(outcome)) => self.state = State::Ended((*outcome)?.into()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Cancelled),
            },
            State::Spooled(spool) => {
                self.block.remove_front(std::mem::take(&mut self.at));
                let kept = self.block.len();
                let outcome = spool.read(self.block.extend_uninit(BLOCK_SIZE));
                self.block.truncate(kept + outcome.as_ref().unwrap_or(&0));
                if outcome.map_err(Error::io("read", "a job's results".as_ref()))? == 0 {
                    self.state = State::Open;
                }
            }
            State::Ended(_) => return Ok(false),
            State::Failed => return Err(Error::Usage("these records have already ended in an error".into())),
        }
        Ok(true)
    }
}

impl Read for Outlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.at == self.block.len()
            && self.refill().map_err(io::Error::other)?
            && self.at == self.block.len()
        {
            // The job that reads gets the chance to see that it has been cancelled.
            return Err(io::ErrorKind::Interrupted.into());
        }
        let count = (&self.block[self.at..]).read(buffer)?;
        self.at += count;
        Ok(count)
    }
}
