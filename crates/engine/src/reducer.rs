//! Reducers, and what is said when one fails.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use spillfold_error::{Error, Result, TaskResult, quoted};
use spillfold_memory::Bytes;
use spillfold_record::{Blocks, Key, Value};

use crate::groups::Groups;
use crate::schedule::panic_error;
use crate::{Context, Values};

/// Turns the values of each key into output. For one without state, a closure is shorter.
///
/// There is one instance for each partition, and it gets the partition's keys in order.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reducer of keys `{K}` and values `{V}`",
    label = "this must return a type that implements `Reducer<{K}, {V}>`",
    note = "a reducer's types are those that the mapper emits, or after a fold its accumulator",
    note = "text is `String`, and bytes such as `line.words()` are `Vec<u8>`"
)]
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

/// A job's reducer, whatever its types.
pub(crate) trait Reduce: Send + Sync {
    fn has_independent_keys(&self) -> bool;

    /// Whether it takes records one by one, so that several instances can share a key.
    fn takes_records(&self) -> bool {
        false
    }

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
pub(crate) trait NewReducer<K: Key, V: Value>: Send + Sync {
    type Reducer<'s>: Reducer<K, V>
    where
        Self: 's;

    fn make(&self) -> Self::Reducer<'_>;
}

pub(crate) struct FromClosure<F>(pub F);

impl<K: Key, V: Value, F> NewReducer<K, V> for FromClosure<F>
where
    F: Fn(K::View<'_>, &mut Values<'_, K, V>, &mut Context<'_>) -> TaskResult + Send + Sync,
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

impl<K: Key, V: Value, R: Reducer<K, V>, F: Fn() -> R + Send + Sync> NewReducer<K, V> for FromFactory<F> {
    type Reducer<'s>
        = R
    where
        F: 's;

    fn make(&self) -> R {
        (self.0)()
    }
}

pub(crate) struct ByGroup<N, K, V>(pub N, pub PhantomData<fn(K, V)>);

impl<K: Key, V: Value, N: NewReducer<K, V>> Reduce for ByGroup<N, K, V> {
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

impl<K: Key, V: Value, F: Fn(K::View<'_>, V::View<'_>, &mut Context<'_>) + Send + Sync> Reduce
    for EachRecord<F, K, V>
{
    fn has_independent_keys(&self) -> bool {
        true
    }

    fn takes_records(&self) -> bool {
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
    out.summary.reduce_input_records += groups.take_record_count();
    let during = || match hook {
        Some(hook) => format!("in the {hook} of reducer {partition}"),
        None => format!("reducing key {}", key_text::<K>(groups.current_key())),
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

fn key_text<K: Key>(encoded: &[u8]) -> String {
    let (mut text, mut scratch) = (Bytes::new(), Bytes::new());
    // The key may be the very thing whose text form panicked.
    let _ = catch_unwind(AssertUnwindSafe(|| {
        K::decode(encoded, &mut scratch).map(|key| K::write_text(&key, &mut text))
    }));
    quoted(&text)
}
