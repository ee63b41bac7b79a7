//! Where a mapper puts its records.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use spillfold_buffer::Batch;
use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::block::{Draft, push_column, push_short, spans};
use spillfold_record::tag::Tag;
use spillfold_record::{ToKey, ToValue};

use crate::Context;
use crate::schedule::{Collector, Shuffle};

/// Records go on to the buffer in batches of this size, which stay in the first-level cache.
pub(crate) const BATCH_SIZE: usize = 16 << 10;

/// A column is emitted this many records at a time, so that a batch stays near its size.
const COLUMN_STEP: usize = 128;

/// Takes a mapper's keys of type `K` and values of type `V`. It is also the task's [`Context`].
pub struct Emitter<'a, K, V> {
    pub(crate) untyped: Untyped<'a>,
    types: PhantomData<fn(K, V)>,
}

/// The part of an emitter that is the same for all types.
pub(crate) struct Untyped<'a> {
    pub context: Context<'a>,
    pub collector: Collector<'a>,
    shuffle: &'a Shuffle<'a>,
    batch: Batch,
    /// Room for the partition before each key.
    prefix_len: usize,
    tag: Tag,
}

impl<'a, K, V> Emitter<'a, K, V> {
    pub(crate) fn new(context: Context<'a>, collector: Collector<'a>, shuffle: &'a Shuffle<'a>) -> Self {
        let (batch, prefix_len, tag) = (Batch::default(), shuffle.keys.prefix_len, Tag::default());
        Self { untyped: Untyped { context, collector, shuffle, batch, prefix_len, tag }, types: PhantomData }
    }

    /// Sends a record to the reducers. Both are copied, so they may borrow from anything.
    #[inline(always)]
    pub fn emit(&mut self, key: impl ToKey<Key = K>, value: impl ToValue<Value = V>) {
        let this = &mut self.untyped;
        match key.as_encoded() {
            Some(key) if push_short(&mut this.batch.block, this.prefix_len as u8, key, this.tag, &value) => {
                this.end_record()
            }
            _ => this.encode(&key, &value),
        }
    }
}

impl<V> Emitter<'_, Vec<u8>, V> {
    /// Sends a record into which the mapper has itself folded so many `records`, so that a
    /// [`Profile`](crate::Profile) still knows how heavy its key is.
    pub fn emit_folded(&mut self, key: &[u8], value: impl ToValue<Value = V>, records: u64) {
        self.emit(key, value);
        self.untyped.collector.note_folded(key, records.saturating_sub(1));
    }
}

impl Emitter<'_, Vec<u8>, Vec<u8>> {
    /// Sends a record whose bytes are appended in place, which saves a copy. If either step fails, nothing is sent.
    #[inline(always)]
    pub fn emit_with<E>(
        &mut self,
        key: impl FnOnce(&mut Bytes) -> Result<(), E>,
        value: impl FnOnce(&mut Bytes) -> Result<(), E>,
    ) -> Result<(), E> {
        self.untyped.push(key, value)
    }

    /// Sends the `count` records of a block, of which only the last may end past [`BATCH_SIZE`].
    pub(crate) fn emit_block(&mut self, block: &[u8], count: usize) {
        let this = &mut self.untyped;
        if this.prefix_len > 0 || this.tag.len > 0 {
            return spans(block).for_each(|span| self.emit(span.key(block), span.value(block)));
        }
        this.batch.block.extend(block);
        this.batch.records += count;
        this.flush();
    }

    /// Sends a record for each of `keys`, which are places in `data`. The values lie one after
    /// another in `values`, each of `size` bytes. This is the quickest way for short ones.
    pub fn emit_column(&mut self, data: &[u8], mut keys: &[Range<usize>], mut values: &[u8], size: usize) {
        let is_bare = self.untyped.prefix_len == 0 && self.untyped.tag.len == 0;
        while let [key, ..] = keys {
            let (batch, some) = (&mut self.untyped.batch, &keys[..keys.len().min(COLUMN_STEP)]);
            let count = if is_bare { push_column(&mut batch.block, data, some, values, size) } else { 0 };
            if count > 0 {
                batch.records += count - 1;
                self.untyped.end_record();
            } else {
                self.emit(&data[key.clone()], &values[..size]);
            }
            (keys, values) = (&keys[count.max(1)..], &values[count.max(1) * size..]);
        }
    }
}

impl Untyped<'_> {
    #[inline(always)]
    fn push<E>(
        &mut self,
        key: impl FnOnce(&mut Bytes) -> Result<(), E>,
        value: impl FnOnce(&mut Bytes) -> Result<(), E>,
    ) -> Result<(), E> {
        let block = &mut self.batch.block;
        let mut draft = Draft::begin(block);
        if self.prefix_len > 0 {
            block.put_first([0; 4], self.prefix_len);
        }
        let mut encoded = key(block);
        if encoded.is_ok() {
            draft.end_key(block);
            if self.tag.len > 0 {
                block.put_first(self.tag.bytes, self.tag.len);
            }
            encoded = value(block);
        }
        if encoded.is_err() {
            draft.abandon(block);
            return encoded;
        }
        draft.finish(block);
        self.end_record();
        Ok(())
    }

    #[inline]
    fn encode(&mut self, key: &impl ToKey, value: &impl ToValue) {
        let outcome = self.push(|out| key.encode(out), |out| value.encode(out));
        self.context.note(outcome);
    }

    #[inline(always)]
    fn end_record(&mut self) {
        self.batch.records += 1;
        if self.batch.block.len() >= BATCH_SIZE {
            self.flush();
        }
    }

    /// Says that the records that follow come from piece `number` of the input.
    pub fn begin_piece(&mut self, number: u64) {
        if self.shuffle.tagged {
            self.flush();
            self.tag = Tag::new(number);
            self.collector.begin_piece(number);
        }
    }

    /// Passes the batch on.
    #[inline(never)]
    pub fn flush(&mut self) {
        if self.batch.records > 0 && !self.context.has_failed() {
            let outcome = self.collect();
            self.context.note(outcome);
        }
        self.batch.block.clear_and_limit(self.context.settings().io_size());
        self.batch.records = 0;
    }

    fn collect(&mut self) -> Result<()> {
        // A batch is flushed as soon as it is full, so only its last record can be large.
        let (size, limit) = (self.batch.block.len(), self.shuffle.record_limit);
        if size > limit {
            let size = spans(&self.batch.block).last().map_or(0, |last| last.end - last.key);
            if size > limit {
                let limit = self.context.settings().record_limit();
                return Err(Error::RecordTooLarge {
                    place: None,
                    size,
                    limit,
                    hint: "the mapper emitted it; ",
                });
            }
        }
        self.context.summary.map_output_records += self.batch.records as u64;
        self.context.summary.map_output_bytes += size as u64;
        self.shuffle.keys.partition(&mut self.batch.block)?;
        self.collector.collect(&self.batch, &mut self.context)
    }
}

impl<'a, K, V> Deref for Emitter<'a, K, V> {
    type Target = Context<'a>;

    #[inline(always)]
    fn deref(&self) -> &Context<'a> {
        &self.untyped.context
    }
}

impl<K, V> DerefMut for Emitter<'_, K, V> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.untyped.context
    }
}
