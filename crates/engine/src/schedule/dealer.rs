//! Dealing splits to map workers.
//!
//! A split that must be read from its start is shared by the workers that have nothing else to do,
//! chunk by chunk. A new piece begins whenever the reader changes, or, where another process must
//! come to the same numbers, with every chunk.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_split::{ChunkStart, Guess};

use super::pieces::Pieces;
use super::plan::Split;
use super::read::OpenFile;
use super::turns::Turns;
use crate::{Profile, lock};

/// Which chunks of its splits a map phase takes.
#[derive(Clone, Copy)]
pub(super) enum Portion<'a> {
    All,
    /// All but those that an earlier run has mapped.
    Without(&'a Pieces),
    /// So many from the start of each.
    Sample(usize),
}

/// A split in the hands of one or more workers.
pub(super) struct Dealt<'a> {
    pub split: Split,
    /// Its place among the splits that are dealt.
    pub index: usize,
    portion: Portion<'a>,
    position: Turns<Position<'a>>,
}

#[derive(Default)]
struct Position<'a> {
    opened: bool,
    open: Option<OpenFile<'a>>,
    /// The worker that has the latest piece, and how many came before it.
    reader: Option<usize>,
    earlier_pieces: u64,
    chunks: usize,
}

/// A chunk's file, as its format opened it, its start there, and its piece.
pub(crate) struct Taken {
    pub file: Arc<dyn Any + Send + Sync>,
    pub start: ChunkStart,
    pub piece: u64,
    /// Whether the piece is known to have no other chunk.
    pub is_whole_piece: bool,
}

/// What a worker gets from a split.
pub(super) enum Turn {
    Chunk(Taken),
    /// The split has ended with this piece, which is the worker's own.
    End(u64),
    /// The rest is done, or is another worker's.
    Nothing,
}

impl<'a> Dealt<'a> {
    /// Reads the next chunk into `buffer`, if there is one for this worker.
    pub fn take(
        &self,
        worker: usize,
        open: impl FnOnce() -> Result<Option<OpenFile<'a>>>,
        buffer: &mut Bytes,
        before_growing: &mut dyn FnMut(),
        profile: Option<&Profile>,
    ) -> Result<Turn> {
        let (mut position, pieces) = (self.position.lock(), &self.split.pieces);
        if !std::mem::replace(&mut position.opened, true) {
            position.open = open()?;
            if position.open.is_none() {
                return Ok(Turn::End(pieces.start));
            }
        }
        let mut guess: Option<Result<Option<Guess>>> = None;
        let chunker = position.open.as_ref().filter(|_| self.split.is_shared()).map(|open| &open.1);
        if let Some(read) = chunker.and_then(|chunker| chunker.read_ahead(self.position.waiting())) {
            // A format that panics on a wrong guess has only guessed wrongly.
            let read = || catch_unwind(AssertUnwindSafe(|| read(buffer))).unwrap_or(Ok(None));
            let outcome;
            (position, outcome) = self.position.keep_place(position, read);
            guess = Some(outcome);
        }
        let done = if let Portion::Without(done) = self.portion { Some(done) } else { None };
        loop {
            let is_new_reader = position.reader.is_some_and(|reader| reader != worker);
            if pieces.start + position.earlier_pieces + 1 < pieces.end {
                position.earlier_pieces +=
                    u64::from(is_new_reader || done.is_some() && position.reader.is_some());
            } else if is_new_reader {
                return Ok(Turn::Nothing);
            }
            position.reader = Some(worker);
            position.chunks += 1;
            let piece = pieces.start + position.earlier_pieces;
            // It is put back only if the read succeeds, so that nobody reads on past a failure.
            let Some((file, mut chunker)) = position.open.take() else { return Ok(Turn::Nothing) };
            if done.is_some_and(|done| done.ends_at(piece))
                || matches!(self.portion, Portion::Sample(most) if position.chunks > most)
            {
                return Ok(Turn::Nothing);
            }
            let read = || match guess.take().map_or(Ok(None), |guess| chunker.confirm(guess?))? {
                Some(start) => Ok(Some(start)),
                None => chunker.next_chunk(buffer, before_growing),
            };
            let profile = profile.filter(|_| self.split.is_shared());
            let Some(start) = Profile::add_time(profile, |all| &mut all.reading_in_turn, read)? else {
                return Ok(Turn::End(piece));
            };
            position.open = Some((file.clone(), chunker));
            if !done.is_some_and(|done| done.contains(piece)) {
                let is_whole_piece = done.is_some() && piece + 1 < pieces.end;
                return Ok(Turn::Chunk(Taken { file, start, piece, is_whole_piece }));
            }
        }
    }
}

/// Hands out splits in order, and then those that can use help.
pub(super) struct Dealer<'a> {
    portion: Portion<'a>,
    deck: Mutex<Deck<'a>>,
}

struct Deck<'a> {
    splits: Box<dyn Iterator<Item = (usize, Split)> + Send + 'a>,
    shared: VecDeque<Arc<Dealt<'a>>>,
}

impl<'a> Dealer<'a> {
    pub fn new(splits: impl Iterator<Item = Split> + Send + 'a, portion: Portion<'a>) -> Self {
        Self {
            portion,
            deck: Mutex::new(Deck { splits: Box::new(splits.enumerate()), shared: VecDeque::new() }),
        }
    }

    /// The next split for a worker that has `finished` with its last.
    pub fn next(&self, finished: Option<&Arc<Dealt<'a>>>) -> Option<Arc<Dealt<'a>>> {
        let mut deck = lock(&self.deck);
        // A worker leaves a split only when nothing of it is left to share.
        deck.shared.retain(|dealt| finished.is_none_or(|finished| !Arc::ptr_eq(dealt, finished)));
        let Some((index, split)) = deck.splits.next() else {
            let helped = deck.shared.pop_front()?;
            deck.shared.push_back(helped.clone());
            return Some(helped);
        };
        let dealt = Arc::new(Dealt { split, index, portion: self.portion, position: Turns::default() });
        deck.shared.extend(dealt.split.is_shared().then(|| dealt.clone()));
        Some(dealt)
    }
}
