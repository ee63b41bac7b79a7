//! An external sorter that is given its records one by one.
//!
//! It is a job on a thread of its own, between two pipes. The caller's thread only encodes and decodes.

use spillfold_error::{Error, Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::block::{push_encoded, spans};
use spillfold_record::{Blocks, Key, Serde, ToKey, ToValue, Value};
use spillfold_split::{Chunk, Cutting, Head, InputFormat, Sink, Source};

use crate::emitter::BATCH_SIZE;
use crate::groups::Groups;
use crate::pipe::{self, Inlet};
use crate::reducer::Reduce;
use crate::results::{RAW, job_thread, no_thread};
use crate::shared_budget::{Share, Working};
use crate::{Context, Input, Job, Records, Summary};

/// Sorts any number of records by key within a job's memory. Equal keys keep the order in which they
/// were pushed. [`Job::sorter`] makes one.
///
/// Keys sort as [`Key`] says. So a serde type sorts as `#[derive(Ord)]` would, whatever its own `Ord` does.
#[must_use = "a sorter gives nothing back until it is finished"]
pub struct Sorter<K, V = ()> {
    /// Absent once the job has failed.
    inlet: Option<Inlet>,
    block: Bytes,
    block_size: usize,
    record_limit: usize,
    sorted: Records<K, V>,
    /// The thread that pushes, which a shared budget must not keep waiting for this sorter's memory.
    working: Option<Working>,
}

impl Job<'static> {
    /// Starts a [`Sorter`] with this job's memory, threads, temporary directory and hooks.
    ///
    /// It takes only the size of a [pool](Self::pool), since its threads spend their time waiting for the caller.
    pub fn sorter<K: Key, V: Value>(mut self) -> Result<Sorter<K, V>> {
        if self.has_output() || !self.sources.is_empty() {
            return Err(Error::Usage(
                "a sorter has no input or output: push its records, and read them".into(),
            ));
        }
        let settings = self.settings()?;
        self.pool = None;
        self.take_lease()?;
        let working = self.share().map(Share::work);
        let (inlet, pushed) = pipe::pipe(&settings, &self.cancel, None);

        let input = Input::new([Source::reader("the sorter's records", pushed)]).format(Batches);
        let job = self.only_here().reducers(1).threads(settings.threads);
        let mapped = job.map_inputs([input.map(|(block, count), out| {
            out.emit_block(block, count);
            Ok(())
        })]);
        let job = match V::WIDTH {
            Some(0) => mapped.values_in_any_order().reduce_raw(WholeBlocks),
            _ => mapped.pass_on(),
        };
        // Only other jobs' memory is worth another pass over the disk.
        let (outlet, mut maker, run) = job.detach::<Vec<u8>, Vec<u8>>(working.is_some())?;
        maker.thread = Some(job_thread().spawn(run).map_err(no_thread)?);
        Ok(Sorter {
            inlet: Some(inlet),
            block: Bytes::new(),
            block_size: settings.io_size(),
            record_limit: settings.record_limit(),
            sorted: Records::new(outlet, maker),
            working,
        })
    }
}

impl<K: Key, V: Value> Sorter<K, V> {
    /// Adds a record. Both parts are copied, so they may borrow from anything.
    ///
    /// A record that is too large or cannot be encoded is refused, and the sorter goes on without it.
    /// After any other error, such as a full disk, [`finish`](Self::finish) fails too.
    #[inline]
    pub fn push(&mut self, key: impl ToKey<Key = K>, value: impl ToValue<Value = V>) -> Result<()> {
        let start = self.block.len();
        push_encoded(&mut self.block, &key, &value)?;
        if self.block.len() < self.block_size { Ok(()) } else { self.end_block(start) }
    }

    /// Sorts what has been pushed. The records are merged while they are read.
    pub fn finish(mut self) -> Result<Records<K, V>> {
        self.send()?;
        self.inlet.take().into_iter().for_each(|inlet| inlet.close(Ok(Summary::default())));
        Ok(self.sorted)
    }

    /// Only the last record of a block can be large.
    #[inline(never)]
    fn end_block(&mut self, last_start: usize) -> Result<()> {
        let (size, limit) = (self.block.len() - last_start, self.record_limit);
        if size > limit {
            self.block.truncate(last_start);
            return Err(Error::RecordTooLarge {
                place: None,
                size,
                limit,
                hint: "it was pushed to a sorter; ",
            });
        }
        self.send()
    }

    fn send(&mut self) -> Result<()> {
        self.working = self.working.as_ref().map(Working::here);
        let block = std::mem::take(&mut self.block);
        let inlet =
            self.inlet.as_mut().ok_or_else(|| Error::Usage("the sorter has already failed".into()))?;
        match inlet.send(block).and_then(|()| inlet.empty_buffer()) {
            Ok(empty) => {
                self.block = empty.unwrap_or_default();
                Ok(())
            }
            // The job has stopped reading, and its results say why.
            Err(stopped) => {
                (self.inlet, self.block_size) = (None, 0);
                Err(self.sorted.try_next().err().unwrap_or(stopped))
            }
        }
    }
}

impl<T> Sorter<Serde<T>>
where
    Serde<T>: Key,
    for<'t> Serde<&'t T>: ToKey<Key = Serde<T>>,
{
    /// Adds a serde type that is its own key. [`Records::items`] gives them back.
    #[inline]
    pub fn push_item(&mut self, item: &T) -> Result<()> {
        self.push(Serde(item), ())
    }
}

/// Pushed records, as blocks for the emitter with their counts.
struct Batches;

impl InputFormat for Batches {
    type Record<'a> = (&'a [u8], usize);
    type Layout = ();

    fn cutting(&self) -> Cutting {
        RAW.cutting()
    }

    fn layout(&self, head: Head<'_>) -> TaskResult<Option<((), usize)>> {
        RAW.layout(head)
    }

    fn whole_records(&self, (): &(), bytes: &[u8]) -> usize {
        RAW.whole_records(&(), bytes)
    }

    fn read(&self, (): &(), Chunk { bytes, .. }: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        let (mut start, mut count) = (0, 0);
        for span in spans(bytes) {
            count += 1;
            if span.end - start >= BATCH_SIZE || span.end == bytes.len() {
                sink.batch(start..span.end, count, (&bytes[start..span.end], count))?;
                (start, count) = (span.end, 0);
            }
        }
        Ok(())
    }
}

/// Makes the blocks of the merge the results as they are, which takes one partition and no tags.
struct WholeBlocks;

impl Reduce for WholeBlocks {
    fn has_independent_keys(&self) -> bool {
        true
    }

    fn run(&self, _: &mut Groups<'_>, source: &mut dyn Blocks, _: u32, out: &mut Context<'_>) -> Result<()> {
        loop {
            let start = out.buffer().len();
            if !source.fill(out.buffer())? {
                return Ok(());
            }
            let count = spans(&out.buffer()[start..]).count() as u64;
            out.summary.reduce_input_records += count;
            out.summary.records_out += count;
            out.end_part();
            out.take_failure()?;
        }
    }
}
