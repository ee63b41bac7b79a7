//! Typed records that leave a job: for the caller to go through, or for the next job to map.

use std::io::{self, Read};
use std::marker::PhantomData;
use std::thread::JoinHandle;

use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::block::{LONG_HEADER, whole_spans};
use spillfold_record::{Key, Serde, Value};
use spillfold_split::{Chunk, Cutting, Head, InputFormat, Sink, Source};

use crate::pipe::Outlet;
use crate::{Cancel, Input, Summary};

/// Names the types of a job's results, so that the compiler can check both ends: tasks
/// [emit to](crate::Context::emit_to) it, and [`Ready::results`](crate::Ready::results) returns them.
/// It is also the format in which the next job's [`Mapper`](crate::Mapper) reads them.
pub struct Typed<K, V>(PhantomData<fn(K, V)>);

impl<K: Key, V: Value> Typed<K, V> {
    /// Results with keys `K` and values `V`.
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl<K: Key, V: Value> Default for Typed<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> Clone for Typed<K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Typed<K, V> {}

impl<K: Key, V: Value> InputFormat for Typed<K, V> {
    type Record<'a> = (K::View<'a>, V::View<'a>);
    type Layout = ();

    /// Records come as a stream, which is never cut; this only keeps lines from being counted.
    fn cutting(&self) -> Cutting {
        Cutting::Anywhere
    }

    fn layout(&self, _: Head<'_>) -> TaskResult<Option<((), usize)>> {
        Ok(Some(((), 0)))
    }

    fn whole_records(&self, (): &(), bytes: &[u8]) -> usize {
        whole_spans(bytes).last().map_or(0, |span| span.end)
    }

    fn read(&self, (): &(), Chunk { bytes, .. }: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        let mut scratch = Bytes::new();
        whole_spans(bytes).try_for_each(|span| {
            let record = (K::decode(span.key(bytes), &mut scratch)?, V::decode(span.value(bytes))?);
            sink.record(span.key..span.end, record)
        })
    }

    fn record_limit(&self, usual: usize) -> usize {
        2 * usual + LONG_HEADER
    }
}

/// The results of a job or a [`Sorter`](crate::Sorter): an iterator of `Result<(K, V)>`, and the
/// input of [`Job::map_records`](crate::Job::map_records).
///
/// A job's failure is the last item, never a silent end. Dropping the records stops a job that is
/// still making them.
#[must_use = "the records are lost unless they are read"]
pub struct Records<K, V> {
    outlet: Outlet,
    scratch: Bytes,
    _maker: Maker,
    types: Typed<K, V>,
}

/// The job that writes the records, if it may still be running.
#[derive(Default)]
pub(crate) struct Maker {
    pub cancel: Cancel,
    /// Joined, so that its memory and files are gone once the records are.
    pub thread: Option<JoinHandle<()>>,
}

impl Drop for Maker {
    fn drop(&mut self) {
        self.cancel.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

impl<K: Key, V: Value> Records<K, V> {
    pub(crate) fn new(outlet: Outlet, maker: Maker) -> Self {
        Self { outlet, scratch: Bytes::new(), _maker: maker, types: Typed::new() }
    }

    /// The next record, which borrows until the next call, so text and bytes are not copied.
    #[inline(always)]
    pub fn try_next(&mut self) -> Result<Option<(K::View<'_>, V::View<'_>)>> {
        let Some(span) = self.outlet.next()? else { return Ok(None) };
        let block = &self.outlet.block;
        Ok(Some((K::decode(span.key(block), &mut self.scratch)?, V::decode(span.value(block))?)))
    }

    /// What the job did, once its last record has been read.
    pub fn summary(&self) -> Option<&Summary> {
        self.outlet.summary()
    }
}

impl<T> Records<Serde<T>, ()>
where
    Serde<T>: Key,
{
    /// The items that [`Sorter::push_item`](crate::Sorter::push_item) was given.
    pub fn items(self) -> impl Iterator<Item = Result<T>> {
        self.map(|record| record.map(|(Serde(item), ())| item))
    }
}

impl<K: Key, V: Value> Iterator for Records<K, V> {
    type Item = Result<(K, V)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.outlet.has_failed() {
            return None;
        }
        self.try_next().map(|record| record.map(|(key, value)| (K::own(key), V::own(value)))).transpose()
    }
}

impl<K: Key, V: Value> Input<Typed<K, V>> {
    /// What is left of an earlier job's results. They are decoded on all threads.
    pub fn records(records: Records<K, V>) -> Self {
        let types = records.types;
        Input::new([Source::reader("an earlier job's results", Encoded(records))]).format(types)
    }
}

struct Encoded<K, V>(Records<K, V>);

impl<K, V> Read for Encoded<K, V> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.outlet.read(buffer)
    }
}
