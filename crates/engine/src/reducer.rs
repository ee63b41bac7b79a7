//! Reducers, and the loop that hands them their groups.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use spillfold_buffer::Ties;
use spillfold_error::{Error, Result, TaskResult, quoted};
use spillfold_memory::Bytes;
use spillfold_record::block::{Span, load_short, same_key};
use spillfold_record::{Blocks, Key, Value};

use crate::Context;
use crate::keys::Keys;
use crate::schedule::{Shuffle, panic_error};

/// Turns the values of each key into output. For one without state, a closure is shorter.
///
/// There is one instance for each partition, and it gets the partition's keys in order.
pub trait Reducer<K: Key, V: Value> {
    /// Whether what it writes for one key never depends on another. Then a partition is divided
    /// among many instances that run on all cores, and their output is joined in order.
    const INDEPENDENT_KEYS: bool = false;

    /// Runs before the first key, even if there is none.
    fn setup(&mut self, _out: &mut Context<'_>) -> TaskResult {
        Ok(())
    }

    /// Takes one key and its values. Values that it does not read are skipped.
    fn reduce(
        &mut self,
        key: K::View<'_>,
        values: &mut Values<'_, K, V>,
        out: &mut Context<'_>,
    ) -> TaskResult;

    /// Runs after the last key, unless the job has failed.
    fn cleanup(&mut self, _out: &mut Context<'_>) -> TaskResult {
        Ok(())
    }
}

/// A closure as a reducer.
pub(crate) struct Stateless<'f, F>(pub &'f F);

impl<K: Key, V: Value, F> Reducer<K, V> for Stateless<'_, F>
where
    F: Fn(K::View<'_>, &mut Values<'_, K, V>, &mut Context<'_>) -> TaskResult,
{
    const INDEPENDENT_KEYS: bool = true;

    #[inline(always)]
    fn reduce(
        &mut self,
        key: K::View<'_>,
        values: &mut Values<'_, K, V>,
        out: &mut Context<'_>,
    ) -> TaskResult {
        (self.0)(key, values, out)
    }
}

/// The values of one key, streamed from the merge, so there may be more than memory holds.
/// They come in the order of the secondary key, if there is one, and then in input order.
pub struct Values<'a, K, V> {
    cursor: &'a mut Cursor,
    source: &'a mut dyn Blocks,
    /// The first key of the group, padded, and how much of it the others share.
    group: &'a [u8],
    group_len: usize,
    /// The next record, if it is already known to belong.
    first: Option<Span>,
    ended: bool,
    types: PhantomData<fn() -> (K, V)>,
}

/// A position in a stream of blocks.
struct Cursor {
    block: Bytes,
    at: usize,
    ties: Ties,
    prefix_len: usize,
    /// Whether the keys of a group may go on after it.
    has_secondary: bool,
    records: u64,
    scratch: Bytes,
}

impl Cursor {
    /// The next record, which stays next.
    #[inline(always)]
    fn peek(&mut self, source: &mut dyn Blocks) -> Result<Option<Span>> {
        if self.at == self.block.len() && !self.refill(source)? {
            return Ok(None);
        }
        Ok(Some(Span::at(self.block.padded(), self.at)))
    }

    #[inline(never)]
    fn refill(&mut self, source: &mut dyn Blocks) -> Result<bool> {
        self.block.clear();
        self.at = 0;
        source.fill(&mut self.block).inspect_err(|_| self.block.clear())
    }
}

impl<K: Key, V: Value> Values<'_, K, V> {
    #[inline(always)]
    fn advance(&mut self) -> Result<Option<Span>> {
        let span = match self.first.take() {
            Some(span) => span,
            None if self.ended => return Ok(None),
            None => match self.cursor.peek(self.source)? {
                Some(span) if self.belongs(span) => span,
                _ => {
                    self.ended = true;
                    return Ok(None);
                }
            },
        };
        self.cursor.at = span.end;
        self.cursor.records += 1;
        Ok(Some(span))
    }

    #[inline(always)]
    fn belongs(&self, span: Span) -> bool {
        let (block, len) = (self.cursor.block.padded(), self.group_len);
        let fits = (span.key_len() == len) | (self.cursor.has_secondary & (span.key_len() > len));
        fits & (load_short(block, span.key, len) == load_short(self.group, 0, len))
            && (len <= 16 || block[span.key..][..len] == self.group[..len])
    }

    /// The next value, which borrows from the stream until the next call.
    #[inline(always)]
    pub fn try_next(&mut self) -> Result<Option<V::View<'_>>> {
        let Some(span) = self.advance()? else { return Ok(None) };
        let block = self.cursor.block.padded();
        V::decode(&block[self.cursor.ties.value_start(block, span)..span.end]).map(Some)
    }

    /// The next value with its whole key, which differs from the group's first in its secondary part.
    #[inline(always)]
    pub fn try_next_with_key(&mut self) -> Result<Option<(K::View<'_>, V::View<'_>)>> {
        let Some(span) = self.advance()? else { return Ok(None) };
        let Cursor { block, ties, prefix_len, scratch, .. } = &mut *self.cursor;
        let block = block.padded();
        let key = K::decode(&block[span.key + *prefix_len..span.value], scratch)?;
        Ok(Some((key, V::decode(&block[ties.value_start(block, span)..span.end])?)))
    }

    /// The first value. Every key has one, and after a fold it is the only one.
    #[inline(always)]
    pub fn first(&mut self) -> Result<V::View<'_>> {
        self.try_next()?.ok_or_else(|| Error::Usage("`first` was called after the last value".into()))
    }

    /// The remaining values as an iterator of owned ones.
    #[inline]
    pub fn owned(&mut self) -> impl Iterator<Item = Result<V>> {
        std::iter::from_fn(|| self.try_next().map(|value| value.map(V::own)).transpose())
    }
}

/// A sorted stream, as groups.
pub(crate) struct Groups<'a> {
    cursor: Cursor,
    keys: &'a Keys<'a>,
    /// A copy of the current group's first key, which outlives its block.
    group: Bytes,
    /// Whether records are fed one by one, so that the current one is still next.
    by_record: bool,
    scratch: Bytes,
}

impl<'a> Groups<'a> {
    pub fn new(shuffle: &'a Shuffle<'a>) -> Self {
        let keys = &shuffle.keys;
        let cursor = Cursor {
            block: Bytes::new(),
            at: 0,
            ties: shuffle.ties(true),
            prefix_len: keys.prefix_len,
            has_secondary: keys.grouping.is_some(),
            records: 0,
            scratch: Bytes::new(),
        };
        Self { cursor, keys, group: Bytes::new(), by_record: false, scratch: Bytes::new() }
    }

    /// `records`, which have one key, as values. Nothing more may come from `source`.
    pub fn only<'s, K, V>(&'s mut self, records: &[u8], source: &'s mut dyn Blocks) -> Values<'s, K, V> {
        self.cursor.block.clear();
        self.cursor.block.extend(records);
        self.cursor.at = 0;
        let (cursor, group) = (&mut self.cursor, self.group.padded());
        cursor.has_secondary = true;
        Values { cursor, source, group, group_len: 0, first: None, ended: false, types: PhantomData }
    }

    /// Gives `write` the records of one partition. A key is copied only at the end of a block, to count groups.
    #[inline(always)]
    fn feed_records<K: Key, V: Value>(
        &mut self,
        write: &impl Fn(K::View<'_>, V::View<'_>, &mut Context<'_>),
        partition: u32,
        source: &mut dyn Blocks,
        out: &mut Context<'_>,
    ) -> TaskResult {
        let (ties, prefix_len, mut begun) = (self.cursor.ties, self.keys.prefix_len, false);
        self.by_record = true;
        while let Some(first) = self.cursor.peek(source)? {
            let (block, len) = (self.cursor.block.padded(), self.cursor.block.len());
            let (mut span, mut is_new) = (first, !begun || first.key(block) != &self.group[..]);
            loop {
                if prefix_len > 0 && self.keys.partition_of(span.key(block)) != partition {
                    return Ok(());
                }
                let key = K::decode(&block[span.key + prefix_len..span.value], &mut self.scratch)?;
                write(key, V::decode(&block[ties.value_start(block, span)..span.end])?, out);
                out.summary.reduce_input_groups += u64::from(is_new);
                (self.cursor.at, self.cursor.records) = (span.end, self.cursor.records + 1);
                if span.end == len {
                    break;
                }
                let next = Span::at(block, span.end);
                (is_new, span) = (!same_key(block, span, block, next), next);
            }
            self.group.clear();
            self.group.extend(span.key(block));
            begun = true;
            out.take_failure()?;
        }
        Ok(())
    }

    fn current_key(&self) -> &[u8] {
        let record = Span::whole_at(&self.cursor.block, self.cursor.at).filter(|_| self.by_record);
        record.map_or(&self.group, |span| span.key(&self.cursor.block))
    }

    /// Gives `reducer` the groups of one partition.
    #[inline(always)]
    fn feed<K: Key, V: Value>(
        &mut self,
        reducer: &mut impl Reducer<K, V>,
        partition: u32,
        source: &mut dyn Blocks,
        out: &mut Context<'_>,
    ) -> TaskResult {
        while let Some(span) = self.cursor.peek(source)? {
            let block = self.cursor.block.padded();
            if self.keys.prefix_len > 0 && self.keys.partition_of(span.key(block)) != partition {
                break;
            }
            self.group.clear();
            self.group.extend_from(block, span.key_range());
            let group_len = self.keys.group_len(&self.group, &mut self.scratch)?;
            let key = K::decode(&self.group[self.keys.prefix_len..], &mut self.scratch)?;
            let (cursor, group) = (&mut self.cursor, self.group.padded());
            let mut values = Values {
                cursor,
                source,
                group,
                group_len,
                first: Some(span),
                ended: false,
                types: PhantomData,
            };
            out.summary.reduce_input_groups += 1;
            let outcome = reducer.reduce(key, &mut values, out);
            out.take_failure()?;
            outcome?;
            while values.advance()?.is_some() {}
        }
        Ok(())
    }
}

/// A job's reducer, whatever its types.
pub(crate) trait Reduce: Sync {
    fn has_independent_keys(&self) -> bool;

    /// Runs one instance on the groups of `partition` that come next from `source`.
    fn run(
        &self,
        groups: &mut Groups<'_>,
        source: &mut dyn Blocks,
        partition: u32,
        out: &mut Context<'_>,
    ) -> Result<()>;
}

/// Makes instances of a reducer, which may borrow from it.
pub(crate) trait NewReducer<K: Key, V: Value>: Sync {
    type Reducer<'s>: Reducer<K, V>
    where
        Self: 's;

    fn make(&self) -> Self::Reducer<'_>;
}

pub(crate) struct FromClosure<F>(pub F);

impl<K: Key, V: Value, F> NewReducer<K, V> for FromClosure<F>
where
    F: Fn(K::View<'_>, &mut Values<'_, K, V>, &mut Context<'_>) -> TaskResult + Sync,
{
    type Reducer<'s>
        = Stateless<'s, F>
    where
        F: 's;

    fn make(&self) -> Stateless<'_, F> {
        Stateless(&self.0)
    }
}

pub(crate) struct FromFactory<F>(pub F);

impl<K: Key, V: Value, R: Reducer<K, V>, F: Fn() -> R + Sync> NewReducer<K, V> for FromFactory<F> {
    type Reducer<'s>
        = R
    where
        F: 's;

    fn make(&self) -> R {
        (self.0)()
    }
}

pub(crate) struct Typed<N, K, V>(pub N, pub PhantomData<fn(K, V)>);

impl<K: Key, V: Value, N: NewReducer<K, V>> Reduce for Typed<N, K, V> {
    fn has_independent_keys(&self) -> bool {
        <N::Reducer<'_> as Reducer<K, V>>::INDEPENDENT_KEYS
    }

    fn run(
        &self,
        groups: &mut Groups<'_>,
        source: &mut dyn Blocks,
        partition: u32,
        out: &mut Context<'_>,
    ) -> Result<()> {
        guarded::<K>(groups, source, partition, out, |groups, source, hook, out| {
            *hook = Some("setup");
            let mut reducer = self.0.make();
            reducer.setup(out)?;
            *hook = None;
            groups.feed(&mut reducer, partition, source, out)?;
            *hook = Some("cleanup");
            reducer.cleanup(out)
        })
    }
}

/// A closure that takes records one by one.
pub(crate) struct EachRecord<F, K, V>(pub F, pub PhantomData<fn(K, V)>);

impl<K: Key, V: Value, F: Fn(K::View<'_>, V::View<'_>, &mut Context<'_>) + Sync> Reduce
    for EachRecord<F, K, V>
{
    fn has_independent_keys(&self) -> bool {
        true
    }

    fn run(
        &self,
        groups: &mut Groups<'_>,
        source: &mut dyn Blocks,
        partition: u32,
        out: &mut Context<'_>,
    ) -> Result<()> {
        guarded::<K>(groups, source, partition, out, |groups, source, _, out| {
            groups.feed_records::<K, V>(&self.0, partition, source, out)
        })
    }
}

/// Runs a reducer's `work`, and says of any failure which key or hook it was in.
fn guarded<K: Key>(
    groups: &mut Groups<'_>,
    source: &mut dyn Blocks,
    partition: u32,
    out: &mut Context<'_>,
    work: impl FnOnce(&mut Groups<'_>, &mut dyn Blocks, &mut Option<&str>, &mut Context<'_>) -> TaskResult,
) -> Result<()> {
    let (mut hook, mut source) = (None, Latched { source, failure: None });
    let outcome = catch_unwind(AssertUnwindSafe(|| work(groups, &mut source, &mut hook, out)));
    out.summary.reduce_input_records += std::mem::take(&mut groups.cursor.records);
    let during = || match hook {
        Some(hook) => format!("in the {hook} of reducer {partition}"),
        None => format!("reducing key {}", key_text::<K>(groups.current_key().get(groups.keys.prefix_len..))),
    };
    source.failure.map_or(Ok(()), Err).and(out.take_failure())?;
    outcome
        .map_err(|payload| panic_error(payload, during()))?
        .map_err(|cause| Error::from_task(cause, during))
}

/// Keeps the merge's error, so that a reducer that swallows it cannot go on with values missing.
struct Latched<'a> {
    source: &'a mut dyn Blocks,
    failure: Option<Error>,
}

impl Blocks for Latched<'_> {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        if self.failure.is_none() {
            match self.source.fill(out) {
                Ok(more) => return Ok(more),
                Err(error) => self.failure = Some(error),
            }
        }
        Err(Error::Cancelled)
    }
}

fn key_text<K: Key>(encoded: Option<&[u8]>) -> String {
    let (mut text, mut scratch) = (Bytes::new(), Bytes::new());
    // The key may be the very thing whose text form panicked.
    let _ = catch_unwind(AssertUnwindSafe(|| {
        K::decode(encoded.unwrap_or_default(), &mut scratch).map(|key| K::write_text(&key, &mut text))
    }));
    quoted(&text)
}
