//! An iterator as a job's input.
//!
//! To the scheduler it is a stream that workers take turns to read. The items of a turn are not
//! encoded: they wait in a list, and their chunk has only a byte for each, so that they are numbered.

use std::iter::Fuse;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::{Key, Value};
use spillfold_split::{Chunk, ChunkStart, Cutting, Extent, Head, InputFile, InputFormat, Opened};
use spillfold_split::{Chunks, Reading, Sink, Source};

use crate::schedule::{AnyFormat, MapSide, MapTask, OpenFile, panic_error};
use crate::{Emitter, Input, MapInput, Mapper, lock};

/// Nothing says how large an item is, but a large one takes long to make. So a turn has as many as
/// come in about this time, which also keeps a slow iterator from delaying a cancel.
const TURN_TIME: Duration = Duration::from_micros(200);
const MOST_IN_A_TURN: usize = 1024;
/// What stands for a path in messages.
const NAME: &str = "the iterator";

/// The items of each turn that has not been mapped, by the number of its first.
type Waiting<T> = Arc<Mutex<Vec<(u64, Vec<T>)>>>;

/// The format in which a [`Mapper`] gets the items of an iterator.
pub struct Items<T>(Waiting<T>);

impl<T: Send> InputFormat for Items<T> {
    type Record<'a> = T;
    type Layout = ();

    fn layout(&self, _: Head<'_>) -> TaskResult<Option<((), usize)>> {
        Ok(Some(((), 0)))
    }

    fn whole_records(&self, (): &(), bytes: &[u8]) -> usize {
        bytes.len()
    }

    fn read(&self, (): &(), chunk: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        let turn = lock(&self.0).extract_if(.., |(first, _)| *first == chunk.offset).next();
        let (_, items) = turn.expect("each chunk is read once");
        items.into_iter().enumerate().try_for_each(|(at, item)| sink.record(at..at, item))
    }
}

/// An iterator that waits for its mapper. See [`Input::iter`].
pub struct IterInput<I>(I);

impl Input {
    /// The items of any iterator, which may borrow. Workers take turns to pull up to 1,024 of them,
    /// and map those side by side; the input order is the iterator's. The items are the caller's memory.
    pub fn iter<I: IntoIterator<IntoIter: Send, Item: Send>>(items: I) -> IterInput<I::IntoIter> {
        IterInput(items.into_iter())
    }
}

impl<'a, I: Iterator<Item: Send> + Send + 'a> IterInput<I> {
    /// Maps each item with a closure.
    pub fn map<K: Key, V: Value>(
        self,
        map: impl Fn(I::Item, &mut Emitter<'_, K, V>) -> TaskResult + Send + Sync + 'a,
    ) -> MapInput<'a, K, V> {
        self.bind(|input| input.map(map))
    }

    /// Maps the items with a [`Mapper`] from `new`. They are all one split.
    pub fn map_with<M: Mapper<Items<I::Item>> + 'a>(
        self,
        new: impl Fn() -> M + Send + Sync + 'a,
    ) -> MapInput<'a, M::Key, M::Value> {
        self.bind(|input| input.map_with(new))
    }

    fn bind<K: Key, V: Value>(
        self,
        map: impl FnOnce(Input<Items<I::Item>>) -> MapInput<'a, K, V>,
    ) -> MapInput<'a, K, V> {
        let waiting = Waiting::default();
        let stand_in = Source::reader(NAME, std::io::empty());
        let MapInput { files, side } = map(Input::new([stand_in]).format(Items(waiting.clone())));
        MapInput { files, side: Box::new(Pulled { items: Mutex::new(Some(self.0)), waiting, side }) }
    }
}

/// A mapper of [`Items`], whose chunks come from an iterator instead of a file.
struct Pulled<'a, I: Iterator, K, V> {
    items: Mutex<Option<I>>,
    waiting: Waiting<I::Item>,
    side: Box<dyn MapSide<K, V> + 'a>,
}

impl<I: Iterator<Item: Send> + Send, K, V> MapSide<K, V> for Pulled<'_, I, K, V> {
    fn format(&self) -> &dyn AnyFormat {
        self
    }

    fn sees_splits(&self) -> bool {
        self.side.sees_splits()
    }

    fn instance(&self) -> Box<dyn MapTask<K, V> + '_> {
        self.side.instance()
    }
}

impl<I: Iterator<Item: Send> + Send, K, V> AnyFormat for Pulled<'_, I, K, V> {
    fn cutting(&self) -> Cutting {
        Cutting::InOrder
    }

    fn record_limit(&self, usual: usize) -> usize {
        usual
    }

    fn decoder_memory(&self, _: Reading<'_>, _: &InputFile) -> Result<usize> {
        Ok(0)
    }

    fn survey(&self, _: Reading<'_>, _: &InputFile, _: u64) -> Result<Vec<Extent>> {
        Ok(vec![Extent::Whole])
    }

    fn open<'a>(&'a self, reading: Reading<'a>, _: &InputFile, _: &Extent) -> Result<Option<OpenFile<'a>>> {
        let file = Arc::new(Opened { path: NAME.into(), layout: () });
        let turns =
            |items: I| Turns { items: items.fuse(), waiting: &self.waiting, reading, next: 0, size: 1 };
        Ok(lock(&self.items).take().map(|items| (file as _, Box::new(turns(items)) as _)))
    }
}

struct Turns<'a, I: Iterator> {
    items: Fuse<I>,
    waiting: &'a Waiting<I::Item>,
    reading: Reading<'a>,
    /// The number of the next item, and how many the next turn takes.
    next: u64,
    size: usize,
}

impl<I: Iterator<Item: Send> + Send> Chunks for Turns<'_, I> {
    fn next_chunk(&mut self, buffer: &mut Bytes, _: &mut dyn FnMut()) -> Result<Option<ChunkStart>> {
        let (started, first, mut items) = (Instant::now(), self.next, Vec::with_capacity(self.size));
        catch_unwind(AssertUnwindSafe(|| items.extend(self.items.by_ref().take(self.size))))
            .map_err(|payload| panic_error(payload, format!("{NAME}, after row {first}")))?;
        if items.is_empty() {
            return Ok(None);
        }
        let size = if started.elapsed() < TURN_TIME { 2 * self.size } else { self.size / 2 };
        (self.next, self.size) = (first + items.len() as u64, size.clamp(1, MOST_IN_A_TURN));
        (self.reading.watch)(size_of_val(&*items) as u64)?;
        buffer.clear();
        buffer.extend_uninit(items.len());
        lock(self.waiting).push((first, items));
        Ok(Some(ChunkStart { offset: first, in_rows: true, line: None }))
    }
}
