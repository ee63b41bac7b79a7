//! Mappers, and the inputs that they are bound to.

use std::marker::PhantomData;
use std::sync::Arc;

use spillfold_error::TaskResult;
use spillfold_record::{Key, Value};
use spillfold_split::{InputFormat, Lines, Listing, Source};

use crate::Emitter;
use crate::schedule::{MapSide, Reader};

/// Turns records into keys and values. For one without state, a closure is shorter.
///
/// There is one instance for each split, as in Hadoop.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a mapper of the format `{F}`",
    label = "this must return a type that implements `Mapper`",
    note = "`map_with` takes a function that makes a mapper, such as `|| MyMapper`; for a plain closure, call `map`"
)]
pub trait Mapper<F: InputFormat = Lines> {
    /// The type of the keys that it emits.
    type Key: Key;
    /// The type of the values.
    type Value: Value;

    /// Whether it matters to the mapper where splits end. If not, each thread has an instance that is
    /// fed pieces of any split, which shares small and compressed inputs better.
    const SEES_SPLITS: bool = true;

    /// Runs before the first record, even if there is none.
    fn setup(&mut self, _out: &mut Emitter<'_, Self::Key, Self::Value>) -> TaskResult {
        Ok(())
    }

    /// Takes one record. A [`BadRecord`](spillfold_error::BadRecord) rejects it; any other error ends the job.
    fn map(&mut self, record: F::Record<'_>, out: &mut Emitter<'_, Self::Key, Self::Value>) -> TaskResult;

    /// Runs after the last record, unless the job has failed.
    fn cleanup(&mut self, _out: &mut Emitter<'_, Self::Key, Self::Value>) -> TaskResult {
        Ok(())
    }
}

/// Files in one format, waiting for their mapper.
pub struct Input<F = Lines> {
    files: Files,
    format: F,
}

pub(crate) enum Files {
    Named(Vec<Source>),
    Listed(Arc<Listing>),
}

/// Files with their format and mapper. A job can have several: see [`Job::map_inputs`](crate::Job::map_inputs).
pub struct MapInput<'a, K, V> {
    pub(crate) files: Files,
    pub(crate) side: Box<dyn MapSide<K, V> + 'a>,
}

impl Input {
    /// Lines from files, directories, globs or readers.
    pub fn new<S: Into<Source>>(sources: impl IntoIterator<Item = S>) -> Self {
        Self { files: Files::Named(sources.into_iter().map(Into::into).collect()), format: Lines::default() }
    }

    /// Lines from files that [`Job::list`](crate::Job::list) has found.
    pub fn listed(listing: Arc<Listing>) -> Self {
        Self { files: Files::Listed(listing), format: Lines::default() }
    }
}

impl<F: InputFormat> Input<F> {
    /// Reads the files in another format.
    pub fn format<G: InputFormat>(self, format: G) -> Input<G> {
        Input { files: self.files, format }
    }

    /// Reads the files in a format that is made from their present one.
    pub fn wrap_format<G: InputFormat>(self, wrap: impl FnOnce(F) -> G) -> Input<G> {
        Input { files: self.files, format: wrap(self.format) }
    }

    /// Maps each record with a closure.
    pub fn map<'a, K: Key, V: Value, M>(self, map: M) -> MapInput<'a, K, V>
    where
        F: 'a,
        M: Fn(F::Record<'_>, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    {
        let map = Arc::new(map);
        self.map_with(move || Stateless(map.clone(), PhantomData))
    }

    /// Maps with a [`Mapper`] from `new` for each split.
    pub fn map_with<'a, M: Mapper<F> + 'a>(
        self,
        new: impl Fn() -> M + Send + Sync + 'a,
    ) -> MapInput<'a, M::Key, M::Value>
    where
        F: 'a,
    {
        MapInput {
            files: self.files,
            side: Box::new(Reader { format: self.format, new, makes: PhantomData }),
        }
    }
}

/// A closure as a mapper.
struct Stateless<M, K, V>(Arc<M>, PhantomData<fn(K, V)>);

impl<F: InputFormat, K: Key, V: Value, M> Mapper<F> for Stateless<M, K, V>
where
    M: Fn(F::Record<'_>, &mut Emitter<'_, K, V>) -> TaskResult,
{
    type Key = K;
    type Value = V;
    const SEES_SPLITS: bool = false;

    #[inline(always)]
    fn map(&mut self, record: F::Record<'_>, out: &mut Emitter<'_, K, V>) -> TaskResult {
        (self.0)(record, out)
    }
}
