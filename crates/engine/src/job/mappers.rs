//! Giving a job its mapper, which moves it on to the typed steps.

use spillfold_error::TaskResult;
use spillfold_record::{Key, ToKey, ToValue, Value};
use spillfold_split::{InputFormat, Line};

use crate::{Emitter, Input, Job, MapInput, Mapped, Mapper, Records};

impl<'a> Job<'a> {
    /// Maps each line of the input with a closure.
    pub fn map<K: Key, V: Value>(
        mut self,
        map: impl Fn(Line<'_>, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    ) -> Mapped<'a, K, V> {
        let input = Input::new(self.take_inputs()).map(map);
        self.map_lines(input)
    }

    /// Maps each record of the input in another format with a closure.
    pub fn map_as<F: InputFormat + 'a, K: Key, V: Value>(
        mut self,
        format: F,
        map: impl Fn(F::Record<'_>, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    ) -> Mapped<'a, K, V> {
        let input = Input::new(self.take_inputs()).format(format).map(map);
        self.map_inputs([input])
    }

    /// Maps the lines of each split with a [`Mapper`] from `new`.
    pub fn map_with<M: Mapper + 'a>(
        mut self,
        new: impl Fn() -> M + Send + Sync + 'a,
    ) -> Mapped<'a, M::Key, M::Value> {
        let input = Input::new(self.take_inputs()).map_with(new);
        self.map_lines(input)
    }

    /// Maps each item of an iterator with a closure. See [`Input::iter`].
    pub fn map_iter<I: IntoIterator<IntoIter: Send + 'a, Item: Send>, K: Key, V: Value>(
        self,
        items: I,
        map: impl Fn(I::Item, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    ) -> Mapped<'a, K, V> {
        self.map_inputs([Input::iter(items).map(map)])
    }

    /// Takes keys and values as they are, with no mapper.
    pub fn pairs<K: ToKey + Send, V: ToValue + Send>(
        self,
        pairs: impl IntoIterator<Item = (K, V), IntoIter: Send + 'a>,
    ) -> Mapped<'a, K::Key, V::Value> {
        self.map_iter(pairs, |(key, value), out| {
            out.emit(key, value);
            Ok(())
        })
    }

    /// Maps each result of an earlier job with a closure.
    pub fn map_records<A: Key, B: Value, K: Key, V: Value>(
        self,
        records: Records<A, B>,
        map: impl Fn(A::View<'_>, B::View<'_>, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    ) -> Mapped<'a, K, V> {
        self.map_inputs([Input::records(records).map(move |(key, value), out| map(key, value, out))])
    }

    fn map_lines<K: Key, V: Value>(self, input: MapInput<'a, K, V>) -> Mapped<'a, K, V> {
        let mistake = crate::settings::check_plain_lines(&self.config).err();
        Mapped::new(self, vec![input], mistake)
    }

    /// Maps several inputs, each with its own format and mapper. Their order is the input order.
    pub fn map_inputs<K: Key, V: Value>(
        self,
        inputs: impl IntoIterator<Item = MapInput<'a, K, V>>,
    ) -> Mapped<'a, K, V> {
        Mapped::new(self, inputs.into_iter().collect(), None)
    }

    /// Hadoop's identity mapper: the key is the line's offset, and the value is the line.
    pub fn map_identity(self) -> Mapped<'a, u64, Vec<u8>> {
        self.map(|line, out| {
            out.emit(line.offset, line.bytes);
            Ok(())
        })
    }
}
