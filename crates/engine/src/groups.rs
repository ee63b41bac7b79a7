//! A sorted stream as groups, each with a stream of values.

use std::marker::PhantomData;

use spillfold_buffer::Ties;
use spillfold_error::{Error, Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::block::{Span, load_short, same_key};
use spillfold_record::{Blocks, Key, Value};

use crate::keys::Keys;
use crate::schedule::Shuffle;
use crate::{Context, Reducer};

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
    pub fn feed_records<K: Key, V: Value>(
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

    /// How many records have been fed since this was last asked.
    pub fn take_record_count(&mut self) -> u64 {
        std::mem::take(&mut self.cursor.records)
    }

    pub fn current_key(&self) -> &[u8] {
        let record = Span::whole_at(&self.cursor.block, self.cursor.at).filter(|_| self.by_record);
        let key = record.map_or(&self.group[..], |span| span.key(&self.cursor.block));
        key.get(self.keys.prefix_len..).unwrap_or_default()
    }

    /// Gives `reducer` the groups of one partition.
    #[inline(always)]
    pub fn feed<K: Key, V: Value>(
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
