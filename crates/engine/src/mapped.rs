//! A job from its mapper on: how records are combined, partitioned, grouped and reduced.

use std::marker::PhantomData;

use spillfold_buffer::RawFold;
use spillfold_error::{Error, Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::block::spans;
use spillfold_record::{Key, KeyReader, ToKey, Value, hash_bytes, partition_of_hash};

use crate::combine::{ByCombiner, ByFold, Combine};
use crate::fold::Encoded;
use crate::keys::{Grouping, Partitioner, partitioner};
use crate::reducer::{ByGroup, EachRecord, FromClosure, FromFactory, NewReducer, Reduce};
use crate::schedule::{self, AnyInputs, WriteBlock};
use crate::shared_budget::Share;
use crate::{
    Combined, Context, Fold, Job, MapInput, Named, OutputFormat, Reducer, Settings, Summary, Values,
};

/// A job whose reducer will get keys `K` and values `V`.
#[must_use = "a job does nothing until it is run"]
pub struct Mapped<'a, K, V> {
    pub(crate) parts: Parts<'a>,
    types: PhantomData<fn(K, V)>,
}

/// A complete job.
#[must_use = "a job does nothing until it is run"]
pub struct Ready<'a> {
    pub(crate) parts: Parts<'a>,
    reduce: Box<dyn Reduce + 'a>,
}

/// A job with all of its steps but the reducer.
pub(crate) struct Parts<'a> {
    pub job: Job<'a>,
    pub stages: Stages<'a>,
    /// What was wrong with the steps so far.
    pub mistake: Option<Error>,
}

/// The typed steps of a job, with their types erased.
pub(crate) struct Stages<'a> {
    pub inputs: Box<dyn AnyInputs + 'a>,
    /// Writes emitted records when there is no shuffle.
    pub write_unshuffled: WriteBlock<'a>,
    pub combine: Option<Box<dyn Combine + 'a>>,
    pub is_folded: bool,
    /// Whether values must keep their input order.
    pub ordered: bool,
    pub default_partitioner: Partitioner<'a>,
    pub partitioner: Option<Partitioner<'a>>,
    pub grouping: Option<Grouping<'a>>,
    pub show_key: ShowKey<'a>,
}

/// The text of an encoded key, or of the part that is its group.
pub(crate) type ShowKey<'a> = Box<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync + 'a>;

/// Compiles a way to write one record into a loop over a block.
fn each_record<'a, K: Key, V: Value>(
    write: impl Fn(K::View<'_>, V::View<'_>, &mut Context<'_>) + Send + Sync + 'a,
) -> WriteBlock<'a> {
    Box::new(move |block, out| {
        let mut scratch = Bytes::new();
        for span in spans(block) {
            write(K::decode(span.key(block), &mut scratch)?, V::decode(span.value(block))?, out);
        }
        out.take_failure()
    })
}

fn text_of<K: Key>(key: Result<K::View<'_>>) -> Vec<u8> {
    let mut text = Bytes::new();
    key.iter().for_each(|key| _ = K::write_text(key, &mut text));
    text.to_vec()
}

#[inline(always)]
fn write_text<K: Key, V: Value>(key: K::View<'_>, value: V::View<'_>, out: &mut Context<'_>) {
    out.write_text(|text| K::write_text(&key, text), |text| V::write_text(&value, text));
}

impl<'a, K: Key, V: Value> Mapped<'a, K, V> {
    pub(crate) fn new(job: Job<'a>, inputs: Vec<MapInput<'a, K, V>>, mistake: Option<Error>) -> Self {
        let unread = "this mapper would leave the job's `input` unread: pass `take_inputs()` to `map_inputs`";
        let mistake = mistake.or((!job.sources.is_empty()).then(|| Error::Usage(unread.into())));
        let stages = Stages {
            inputs: Box::new(inputs),
            write_unshuffled: each_record::<K, V>(write_text::<K, V>),
            combine: None,
            is_folded: false,
            ordered: V::WIDTH != Some(0),
            default_partitioner: partitioner(|key, scratch, partitions| {
                Ok(partition_of_hash(K::hash(&K::decode(key, scratch)?, key), partitions))
            }),
            partitioner: None,
            grouping: None,
            show_key: Box::new(|key| text_of::<K>(K::decode(key, &mut Bytes::new()))),
        };
        Self { parts: Parts { job, stages, mistake }, types: PhantomData }
    }

    /// Folds the values of each key into one accumulator, which is all that the reducer gets.
    pub fn fold<F: Fold<V> + 'a>(self, fold: F) -> Mapped<'a, K, F::Acc> {
        self.fold_raw(Encoded(fold, PhantomData))
    }

    /// Folds encoded values into accumulators that are encoded as `Acc`.
    pub fn fold_raw<F: RawFold + 'a, Acc: Value>(mut self, fold: F) -> Mapped<'a, K, Acc> {
        self.set_combine(Box::new(ByFold(fold)));
        (self.parts.stages.is_folded, self.parts.stages.ordered) = (true, !F::COMMUTATIVE);
        self.retyped()
    }

    pub(crate) fn retyped<L, W>(self) -> Mapped<'a, L, W> {
        Mapped { parts: self.parts, types: PhantomData }
    }

    /// Shrinks what is spilled with Hadoop's kind of combiner, which replaces some neighbouring
    /// values of a key by others. It runs any number of times, or never. A fold is quicker.
    pub fn combine(
        mut self,
        combiner: impl Fn(K::View<'_>, &mut Values<'_, K, V>, &mut Combined<'_, V>) -> TaskResult
        + Send
        + Sync
        + 'a,
    ) -> Self {
        self.set_combine(Box::new(ByCombiner(combiner, PhantomData)));
        self
    }

    fn set_combine(&mut self, combine: Box<dyn Combine + 'a>) {
        if self.parts.stages.combine.replace(combine).is_some() {
            self.parts.mistake = Some(Error::Usage("a job has one fold or one combiner, not several".into()));
        }
    }

    /// Lets values with equal keys reach the reducer in any order, which saves a little work.
    pub fn values_in_any_order(mut self) -> Self {
        // A fold has already said what it needs.
        self.parts.stages.ordered &= self.parts.stages.is_folded;
        self
    }

    /// Chooses each key's partition, from 0 to one less than the count that `choose` is given.
    /// The keys of one group must share a partition. The default is Hadoop's hash of the group.
    pub fn partition_by(mut self, choose: impl Fn(K::View<'_>, u32) -> u32 + Send + Sync + 'a) -> Self {
        let choose = move |key: &[u8], scratch: &mut Bytes, partitions| {
            Ok(choose(K::decode(key, scratch)?, partitions))
        };
        self.parts.stages.partitioner = Some(partitioner(choose));
        self
    }

    /// Cuts the keys into partitions at `cuts`, so that the part files in turn are in total order.
    /// There must be one fewer than reducers, ascending. A key equal to a cut goes above it.
    pub fn partition_at(mut self, cuts: impl IntoIterator<Item = impl ToKey<Key = K>>) -> Self {
        let encode = |cut: &dyn Fn(&mut Bytes) -> Result<()>| {
            let mut encoded = Bytes::new();
            cut(&mut encoded).map(|()| encoded.to_vec())
        };
        let cuts = cuts.into_iter().map(|cut| encode(&|out| cut.encode(out))).collect::<Result<Vec<_>>>();
        let cuts = cuts.map_err(|error| self.parts.mistake = Some(error)).unwrap_or_default();
        let reducers = self.parts.job.config().get_or(crate::key::REDUCES, 1).unwrap_or(0);
        if !cuts.is_sorted() || cuts.len() + 1 != reducers {
            let problem =
                format!("{reducers} reducers need one fewer cuts, in order; there are {}", cuts.len());
            self.parts.mistake.get_or_insert(Error::Usage(problem));
        }
        self.parts.stages.partitioner =
            Some(partitioner(move |key, _, _| Ok(cuts.partition_point(|cut| **cut <= *key) as u32)));
        self
    }

    /// Gives each key to `reduce`, on all cores. Their output is joined in key order.
    pub fn reduce(
        self,
        reduce: impl Fn(K::View<'_>, &mut Values<'_, K, V>, &mut Context<'_>) -> TaskResult + Send + Sync + 'a,
    ) -> Ready<'a> {
        self.reduce_by(FromClosure(reduce))
    }

    /// Gives the keys of each partition to a [`Reducer`] from `new`.
    pub fn reduce_with<R: Reducer<K, V>>(self, new: impl Fn() -> R + Send + Sync + 'a) -> Ready<'a> {
        self.reduce_by(FromFactory(new))
    }

    fn reduce_by(self, new: impl NewReducer<K, V> + 'a) -> Ready<'a> {
        self.reduce_raw(ByGroup(new, PhantomData))
    }

    pub(crate) fn reduce_raw(self, reduce: impl Reduce + 'a) -> Ready<'a> {
        Ready { parts: self.parts, reduce: Box::new(reduce) }
    }

    /// Gives each record in turn to `write`, on all cores, for a job that has no use for groups.
    /// Several threads may get records of one key; what they write still comes out in order.
    pub fn reduce_each(
        self,
        write: impl Fn(K::View<'_>, V::View<'_>, &mut Context<'_>) + Send + Sync + 'a,
    ) -> Ready<'a> {
        self.reduce_raw(EachRecord::<_, K, V>(write, PhantomData))
    }

    /// Hadoop's identity reducer: writes each key and value as a line of text.
    pub fn write_text(self) -> Ready<'a> {
        self.reduce_each(write_text::<K, V>)
    }

    /// Writes each key and value to `output`, with or without a shuffle.
    pub fn write_as<F: OutputFormat<Key = K, Value = V>>(self, output: &Named<F>) -> Ready<'a> {
        let output = output.clone();
        self.write_each(move |key, value, out| out.write_to(&output, key, value))
    }

    /// Gives each record to `write`, with or without a shuffle.
    pub(crate) fn write_each(
        mut self,
        write: impl Fn(K::View<'_>, V::View<'_>, &mut Context<'_>) + Clone + Send + Sync + 'a,
    ) -> Ready<'a> {
        self.parts.stages.write_unshuffled = match self.parts.stages.is_folded {
            true => Box::new(|_, _| {
                Err(Error::Usage("this output takes a fold's results, so the job needs a reducer".into()))
            }),
            false => each_record::<K, V>(write.clone()),
        };
        self.reduce_each(write)
    }

    /// Runs the job with the [identity reducer](Self::write_text).
    pub fn run(self) -> Result<Summary> {
        self.write_text().run()
    }
}

impl<'a, G: Key, S: Key, V: Value> Mapped<'a, (G, S), V> {
    /// Secondary sort: the first member of the key alone makes the group and picks the partition,
    /// and the second orders the group's values. See [`Values::try_next_with_key`].
    pub fn group_by_first(mut self) -> Self {
        self.parts.stages.show_key =
            Box::new(|group| text_of::<G>(G::decode_part(&mut KeyReader::new(group, &mut Bytes::new()))));
        self.parts.stages.grouping = Some(Box::new(|key, scratch| {
            let mut reader = KeyReader::new(key, scratch);
            G::decode_part(&mut reader).map(|_| key.len() - reader.remaining())
        }));
        self.parts.stages.default_partitioner = partitioner(|key, scratch, partitions| {
            let mut reader = KeyReader::new(key, scratch);
            let group = G::decode_part(&mut reader)?;
            Ok(partition_of_hash(G::hash(&group, &key[..key.len() - reader.remaining()]), partitions))
        });
        self
    }
}

impl<'a, V: Value> Mapped<'a, Vec<u8>, V> {
    /// For keys that you encode yourself: `show` gives the text of a key, or of a group, for a [profile](crate::Profile).
    pub fn show_keys(mut self, show: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'a) -> Self {
        self.parts.stages.show_key = Box::new(show);
        self
    }

    /// Secondary sort for keys that you encode yourself: `len` says how many bytes of a key make its
    /// group. No group may be the start of another.
    pub fn group_by_prefix(mut self, len: impl Fn(&[u8]) -> usize + Clone + Send + Sync + 'a) -> Self {
        let group_len = len.clone();
        self.parts.stages.grouping = Some(Box::new(move |key, _| Ok(group_len(key))));
        self.parts.stages.default_partitioner = partitioner(move |key, _, partitions| {
            Ok(partition_of_hash(hash_bytes(&key[..len(key)]), partitions))
        });
        self
    }
}

impl Ready<'_> {
    /// Runs the job to its end. If it fails, it leaves no output and any earlier output as it was.
    pub fn run(mut self) -> Result<Summary> {
        let mut job = self.parts.job;
        let Settings { memory, reduces, .. } = job.settings()?;
        let _span = tracing::info_span!(target: "spillfold", "job", memory, reducers = reduces).entered();
        job.take_lease()?;
        let _working = job.share().map(Share::work);
        let handles = job.names.close();
        self.parts.job = job.holding_already(handles);
        let outcome = schedule::run(self.parts, &*self.reduce);
        match &outcome {
            Ok(Summary { records_in, records_out, spill_runs, spill_bytes, .. }) => {
                tracing::info!(target: "spillfold", records_in, records_out, spill_runs, spill_bytes, "succeeded");
            }
            Err(error) => tracing::warn!(target: "spillfold", %error, "failed"),
        }
        outcome
    }
}
