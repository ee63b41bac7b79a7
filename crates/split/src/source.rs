//! What a user names as input.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use spillfold_error::lock;
use spillfold_memory::{Loan, lend};

/// An input: a file, a directory, a glob, or something that can be read only once.
/// Any path converts into one.
#[derive(Clone)]
pub struct Source(pub(crate) Origin);

#[derive(Clone)]
pub(crate) enum Origin {
    Path(PathBuf),
    Stream(Arc<Stream>),
}

impl Source {
    /// Standard input.
    pub fn stdin() -> Self {
        let (reader, identity) = spillfold_storage::standard_input();
        Self(Origin::Stream(Stream::new("standard input".into(), Some(identity), reader)))
    }

    /// Any reader. `name` stands in messages, and its extension can call for decompression.
    pub fn reader(name: impl Into<PathBuf>, reader: impl Read + Send + 'static) -> Self {
        Self(Origin::Stream(Stream::new(name.into(), None, Box::new(reader))))
    }

    /// Runs `scope` with a [reader](Self::reader) that borrows, such as an entry of an archive.
    /// Once `scope` has returned, the source can no longer be read.
    pub fn lend<T>(name: impl Into<PathBuf>, reader: impl Read + Send, scope: impl FnOnce(Self) -> T) -> T {
        let reader = Mutex::new(reader);
        let read = |buffer: &mut [u8]| lock(&reader).read(buffer);
        lend(&read, |loan| scope(Self::reader(name, Lent(loan.clone()))))
    }

    /// What an argument of a program names: standard input for `-`, and otherwise a path.
    pub fn argument(argument: impl AsRef<Path>) -> Self {
        if argument.as_ref() == Path::new("-") { Self::stdin() } else { argument.into() }
    }
}

impl<P: AsRef<Path>> From<P> for Source {
    fn from(path: P) -> Self {
        Self(Origin::Path(path.as_ref().into()))
    }
}

struct Lent(Loan<[u8], io::Result<usize>>);

impl Read for Lent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let too_late = || Err(io::Error::other("its loan is over; run the job inside `Source::lend`"));
        self.0.call(buffer).unwrap_or_else(too_late)
    }
}

/// A reader whose start can be looked at before the job reads it for good.
pub(crate) struct Stream {
    pub name: PathBuf,
    /// The same for every name of one pipe.
    identity: Option<u64>,
    state: Mutex<State>,
}

struct State {
    /// What has been looked at.
    kept: Vec<u8>,
    rest: Box<dyn Read + Send>,
    /// Whether `kept` is all there is, and whether bytes past it are gone.
    complete: bool,
    spent: bool,
}

impl Stream {
    pub fn new(name: PathBuf, identity: Option<u64>, rest: Box<dyn Read + Send>) -> Arc<Self> {
        Arc::new(Self {
            name,
            identity,
            state: Mutex::new(State { kept: Vec::new(), rest, complete: false, spent: false }),
        })
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.identity.is_some() && self.identity == other.identity
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Reads from the start. If `keep`, what is read can be read again.
    pub fn reader(self: &Arc<Self>, keep: bool) -> io::Result<Box<dyn Read + Send>> {
        if self.state().spent {
            return Err(io::Error::other("it can be read only once; name it once, or save it to a file"));
        }
        Ok(Box::new(Replay { stream: self.clone(), at: 0, keep }))
    }

    /// The length, if the whole stream has been kept.
    pub fn len(&self) -> Option<u64> {
        let state = self.state();
        state.complete.then_some(state.kept.len() as u64)
    }
}

struct Replay {
    stream: Arc<Stream>,
    at: usize,
    keep: bool,
}

impl Read for Replay {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.stream.state();
        let count = match state.kept.get(self.at..) {
            Some(mut kept) if !kept.is_empty() || state.complete => kept.read(buffer)?,
            _ => {
                let count = state.rest.read(buffer)?;
                if self.keep {
                    state.kept.extend(&buffer[..count]);
                    state.complete = count == 0 && !buffer.is_empty();
                }
                state.spent |= !self.keep;
                count
            }
        };
        self.at += count;
        Ok(count)
    }
}
