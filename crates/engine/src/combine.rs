//! What shrinks a job's records before they are spilled: nothing, a fold, or a combiner.

use std::marker::PhantomData;

use spillfold_buffer::{Batch, Buffer, Folding, RawFold, Ties};
use spillfold_error::{Error, Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::block::{Draft, Span, same_key};
use spillfold_record::{Blocks, Key, ToValue, Value};

use crate::Values;
use crate::groups::Groups;
use crate::schedule::Shuffle;

pub(crate) type AnyBlocks<'a> = Box<dyn Blocks + 'a>;

pub(crate) trait Combine: Send + Sync {
    /// Puts records into the map buffer, as [`Buffer::append`] does.
    fn insert(&self, buffer: &mut Buffer, batch: &Batch, from: usize) -> Result<usize> {
        Ok(buffer.append(batch, from))
    }

    /// Shrinks a sorted stream. It is the `last` if it holds every value of its keys.
    fn shrink<'a>(&'a self, sorted: AnyBlocks<'a>, shuffle: &'a Shuffle<'a>, last: bool) -> AnyBlocks<'a>;
}

pub(crate) struct ByFold<F>(pub F);

impl<F: RawFold> Combine for ByFold<F> {
    fn insert(&self, buffer: &mut Buffer, batch: &Batch, from: usize) -> Result<usize> {
        buffer.fold(&self.0, batch, from)
    }

    fn shrink<'a>(&'a self, sorted: AnyBlocks<'a>, shuffle: &'a Shuffle<'a>, last: bool) -> AnyBlocks<'a> {
        Box::new(Folding::new(&self.0, sorted, shuffle.ties(last), shuffle.record_limit))
    }
}

/// Takes the values that a combiner gives for its key.
pub struct Combined<'a, V> {
    out: &'a mut Bytes,
    key: &'a [u8],
    tag: &'a [u8],
    record_limit: usize,
    outcome: Result<()>,
    types: PhantomData<fn(V)>,
}

impl<V> Combined<'_, V> {
    /// Keeps a value in place of those that the combiner was given.
    pub fn emit(&mut self, value: impl ToValue<Value = V>) {
        let (start, mut draft) = (self.out.len(), Draft::begin(self.out));
        self.out.extend(self.key);
        draft.end_key(self.out);
        self.out.extend(self.tag);
        let encoded = value.encode(self.out);
        draft.finish(self.out);
        let (size, limit) = (self.out.len() - start, self.record_limit);
        let too_large =
            || Error::RecordTooLarge { place: None, size, limit, hint: "the combiner emitted it; " };
        if let Err(error) = encoded.and_then(|()| if size > limit { Err(too_large()) } else { Ok(()) }) {
            draft.abandon(self.out);
            self.outcome = Err(error);
        }
    }
}

pub(crate) struct ByCombiner<F, K, V>(pub F, pub PhantomData<fn(K, V)>);

impl<K: Key, V: Value, F> Combine for ByCombiner<F, K, V>
where
    F: Fn(K::View<'_>, &mut Values<'_, K, V>, &mut Combined<'_, V>) -> TaskResult + Send + Sync,
{
    fn shrink<'a>(&'a self, sorted: AnyBlocks<'a>, shuffle: &'a Shuffle<'a>, last: bool) -> AnyBlocks<'a> {
        // The reducer is about to see these values anyway.
        if last { sorted } else { Box::new(Combining { by: self, sorted, shuffle, input: Bytes::new() }) }
    }
}

/// Combines within each block, which bounds what a combiner can emit at once.
struct Combining<'a, F, K, V> {
    by: &'a ByCombiner<F, K, V>,
    sorted: AnyBlocks<'a>,
    shuffle: &'a Shuffle<'a>,
    input: Bytes,
}

impl<K: Key, V: Value, F> Blocks for Combining<'_, F, K, V>
where
    F: Fn(K::View<'_>, &mut Values<'_, K, V>, &mut Combined<'_, V>) -> TaskResult + Send + Sync,
{
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        let (from, ties, mut scratch) = (out.len(), self.shuffle.ties(false), Bytes::new());
        let mut groups = Groups::new(self.shuffle);
        while out.len() == from {
            self.input.clear();
            if !self.sorted.fill(&mut self.input)? {
                return Ok(false);
            }
            let (block, mut at) = (self.input.padded(), 0);
            while at < self.input.len() {
                let first = Span::at(block, at);
                let belongs = |next: &Span| {
                    same_key(block, first, block, *next) && ties.allow(block, first, block, *next)
                };
                let mut end = first.end;
                while let Some(next) = Span::whole_at(&self.input, end).filter(belongs) {
                    end = next.end;
                }
                let (key, tag) = (first.key(block), &block[first.value..ties.value_start(block, first)]);
                let record_limit = self.shuffle.record_limit;
                let mut combined =
                    Combined { out, key, tag, record_limit, outcome: Ok(()), types: PhantomData };
                let typed_key = K::decode(&key[self.shuffle.keys.prefix_len..], &mut scratch)?;
                let mut none = Empty;
                let outcome =
                    (self.by.0)(typed_key, &mut groups.only(&block[at..end], &mut none), &mut combined);
                combined
                    .outcome
                    .and(outcome.map_err(|cause| Error::from_task(cause, || "combining".into())))?;
                at = end;
            }
        }
        Ok(true)
    }
}

struct Empty;

impl Blocks for Empty {
    fn fill(&mut self, _: &mut Bytes) -> Result<bool> {
        Ok(false)
    }
}

impl Shuffle<'_> {
    pub(crate) fn ties(&self, last: bool) -> Ties {
        match (self.tagged, last) {
            (false, _) => Ties::Untagged,
            (true, false) => Ties::WithinPiece,
            (true, true) => Ties::AcrossPieces,
        }
    }
}
