//! Rows in batches, so that finding cells and using them each run in a tight loop of their own.

use std::cell::OnceCell;
use std::ops::Range;

use spillfold_cell::Type;
use spillfold_cell::batch::{Batch, Gathered};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_split::{Chunk, Cutting, Head, Indexed, InputFormat, Sink, Transcoder};

use crate::row::{Origin, Shape};
use crate::{Format, Layout, Row, Table};

/// A grid is full when it has the starts of this many cells.
const FULL: usize = 2048;

/// One or more neighbouring rows of the same width.
#[derive(Clone, Copy, Debug)]
pub struct Grid<'a> {
    first: Row<'a>,
    /// The `starts` of each row begin `stride` further on.
    starts: &'a [u32],
    stride: usize,
    count: usize,
    /// For rows whose cells are copies: where each is in its chunk, and all of their tokens.
    places: &'a [Range<usize>],
    tokens: &'a [Range<usize>],
    /// For rows that are still in columns. Then `first` has only their width and place.
    columns: Option<&'a Columns<'a>>,
}

/// Rows of a Parquet file, which are gathered only if they are asked for.
#[derive(Debug)]
#[cfg_attr(not(feature = "parquet"), expect(dead_code))]
struct Columns<'a> {
    batch: Batch<'a>,
    rows: OnceCell<Gathered>,
}

impl<'a> Grid<'a> {
    fn of_one(row: Row<'a>) -> Self {
        Self { first: row, starts: row.starts, stride: 0, count: 1, places: &[], tokens: &[], columns: None }
    }

    /// Rows of a Parquet file, of which `first` stand before them in their chunk.
    fn tagged(source: &'a Origin<'a>, data: &'a [u8], starts: &'a [u32], width: usize, first: usize) -> Self {
        let first = Row::tagged(source, data, &starts[..=width], first);
        Self { starts, stride: width, count: (starts.len() - 1) / width, ..Self::of_one(first) }
    }

    /// The same rows, none of them in columns.
    #[inline(always)]
    fn gathered(&self) -> Self {
        let Some(Columns { batch, rows }) = self.columns else { return *self };
        let rows = rows.get_or_init(|| {
            let mut rows = Gathered::default();
            batch.gather(0..self.count, &mut rows);
            rows
        });
        Self::tagged(self.first.source, &rows.cells, &rows.starts, batch.width(), 0)
    }

    /// How many cells each row has.
    pub(crate) fn width(&self) -> usize {
        self.first.width()
    }

    /// The [offset](Row::offset) of the first row.
    pub(crate) fn offset(&self) -> u64 {
        self.first.offset()
    }

    /// How many rows there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The rows in turn.
    #[inline(always)]
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'a>> + use<'a> {
        let grid = self.gathered();
        (0..grid.count).map(
            #[inline(always)]
            move |index| grid.gathered_row(index),
        )
    }

    #[inline(always)]
    pub(crate) fn row(&self, index: usize) -> Row<'a> {
        self.gathered().gathered_row(index)
    }

    /// As [`row`](Self::row), for a caller that wants only a few. It may be put together in `scratch`.
    #[inline(always)]
    pub(crate) fn lone_row<'s>(&'s self, index: usize, scratch: &'s mut Gathered) -> Row<'s> {
        let Some(columns) = self.columns else { return self.gathered_row(index) };
        columns.batch.gather(index..index + 1, scratch);
        Row::tagged(self.first.source, &scratch.cells, &scratch.starts, index)
    }

    /// As [`Row::is_null`].
    pub(crate) fn is_null(&self, index: usize, column: usize) -> bool {
        match self.columns {
            Some(columns) => columns.batch.span(index, column).size == 0,
            None => self.gathered_row(index).is_null(column),
        }
    }

    /// All rows with the line ends between them, if they are plain lines.
    pub(crate) fn lines(&self) -> Option<&'a [u8]> {
        let (layout, last) =
            (self.first.source.layout, self.columns.is_none().then(|| self.gathered_row(self.count - 1))?);
        let is_plain = layout.format == Format::Lines && layout.dialect.is_none();
        is_plain.then(|| &self.first.data[self.first.at..last.place_in_chunk().end])
    }

    /// The rows, if they are still in columns.
    pub(crate) fn batch(&self) -> Option<&'a Batch<'a>> {
        self.columns.map(|columns| &columns.batch)
    }

    /// The values of a column, if they are eight bytes each and lie one after another.
    pub(crate) fn words(&self, column: usize) -> Option<&'a [[u8; 8]]> {
        self.columns?.batch.words(column)
    }

    /// The code of each row of a column and how many there can be, if it comes from a small dictionary.
    pub(crate) fn codes(&self, column: usize) -> Option<(&'a [u8], usize)> {
        let (codes, entries) = self.columns.filter(|_| column < self.width())?.batch.coded(column)?;
        Some((codes, entries.count()))
    }

    #[inline(always)]
    fn gathered_row(&self, index: usize) -> Row<'a> {
        let (first, starts) = (self.first, &self.starts[index * self.stride..][..self.first.starts.len()]);
        match self.places.get(index) {
            Some(place) => {
                let (raw, len) = (&first.source.chunk.bytes[place.clone()], first.tokens.len());
                Row { starts, raw, at: place.start, tokens: &self.tokens[index * len..][..len], ..first }
            }
            None if self.count == 1 => first,
            None if first.shape == Shape::Tagged => Row { starts, at: first.at + index, ..first },
            None => borrowed(first.source, starts, first.shape),
        }
    }

    /// The type of a column, if its cells are plain values.
    pub(crate) fn type_of(&self, column: usize) -> Option<Type> {
        self.first.type_of(column)
    }

    /// The bytes that hold the cells.
    pub(crate) fn data(&self) -> &'a [u8] {
        self.first.data
    }

    /// Sets each of `words` to what `word_of` makes of where a row has the text of `column`. It may be asked
    /// about the entries of a dictionary instead.
    #[inline(always)]
    pub(crate) fn map_column(
        &self,
        column: usize,
        words: &mut [u64],
        mut word_of: impl FnMut(Range<usize>) -> u64,
    ) {
        let columns = self.columns.filter(|_| column < self.width());
        let Some((codes, entries)) = columns.and_then(|columns| columns.batch.coded(column)) else {
            return self.zip_column(
                column,
                words,
                #[inline(always)]
                |place, word| *word = word_of(place),
            );
        };
        let mut by_code = [0; 256];
        by_code.iter_mut().zip(entries).for_each(|(word, entry)| *word = word_of(entry.place()));
        words.iter_mut().zip(codes).for_each(|(word, code)| *word = by_code[usize::from(*code)]);
    }

    /// Calls `each` with where in [`data`](Self::data) each row has the text of `column`, and with the next of `items`.
    #[inline(always)]
    pub(crate) fn zip_column<T>(
        &self,
        column: usize,
        items: impl IntoIterator<Item = T>,
        mut each: impl FnMut(Range<usize>, T),
    ) {
        let (first, items) = (self.first, items.into_iter().take(self.count));
        if column >= first.width() {
            return items.for_each(|item| each(0..0, item));
        }
        if let Some(columns) = self.columns {
            return columns.batch.zip_column(
                column,
                items,
                #[inline(always)]
                |span, item| each(span.place(), item),
            );
        }
        // The shape is tested outside the loops, which the compiler does not see to do.
        let (mut at, starts, stride) = (column, self.starts, self.stride);
        let mut next = |shape| {
            at += stride;
            Row { starts: &starts[at - stride..][..2], shape, ..first }.place(0)
        };
        match first.shape {
            Shape::Quoted => items.for_each(|item| each(next(Shape::Quoted), item)),
            _ => items.for_each(|item| each(next(Shape::Plain), item)),
        }
    }
}

#[inline(always)]
fn borrowed<'a>(source: &'a Origin<'a>, starts: &'a [u32], shape: Shape) -> Row<'a> {
    let (data, at) = (source.chunk.bytes, starts[0] as usize);
    Row {
        data,
        starts,
        shape,
        raw: &data[at..starts[starts.len() - 1] as usize - 1],
        at,
        source,
        tokens: &[],
    }
}

/// What a reader hands its findings to.
pub(crate) trait Receiver {
    /// Whether it may do without whole rows.
    #[cfg(feature = "parquet")]
    fn takes_columns(&self) -> bool {
        false
    }

    fn grid(&mut self, grid: Grid<'_>) -> Result<()>;
    fn reject(&mut self, place: Range<usize>, cause: String) -> Result<()>;
    fn blank(&mut self);
}

/// Rows whose cells could not be borrowed from their chunk.
pub(crate) struct Copies {
    pub data: Bytes,
    starts: Vec<u32>,
    /// Where each row is in its chunk, and in JSON, where each of its values is in the row.
    pub places: Vec<Range<usize>>,
    pub tokens: Vec<Range<usize>>,
}

impl Copies {
    pub fn new() -> Self {
        Self { data: Bytes::new(), starts: vec![0], places: Vec::new(), tokens: Vec::new() }
    }

    /// Ends the cell whose text has been appended to `data`.
    #[inline]
    pub fn end_cell(&mut self) {
        self.data.push(0);
        self.starts.push(self.data.len() as u32);
    }

    pub fn is_full(&self) -> bool {
        self.starts.len() + self.places.len() >= FULL
    }

    fn clear(&mut self) {
        self.data.clear();
        self.starts.truncate(1);
        self.places.clear();
        self.tokens.clear();
    }
}

/// Gathers a reader's rows into grids, keeping their order.
pub(crate) struct Gatherer<'a> {
    source: &'a Origin<'a>,
    receiver: &'a mut dyn Receiver,
    starts: Vec<u32>,
    stride: usize,
    shape: Shape,
}

impl<'a> Gatherer<'a> {
    pub fn new(source: &'a Origin<'a>, receiver: &'a mut dyn Receiver) -> Self {
        Self { source, receiver, starts: Vec::new(), stride: 1, shape: Shape::Plain }
    }

    /// Takes a row whose cells lie in the chunk.
    #[inline(always)]
    pub fn gather(&mut self, starts: &[u32], shape: Shape) -> Result<()> {
        if starts.len() != self.stride || self.starts.len() >= FULL {
            self.flush()?;
            self.stride = starts.len();
        }
        self.starts.extend_from_slice(starts);
        self.shape = self.shape.max(shape);
        Ok(())
    }

    /// Hands on the rows that have been gathered.
    pub fn flush(&mut self) -> Result<()> {
        if self.starts.is_empty() {
            return Ok(());
        }
        let (first, stride) = (borrowed(self.source, &self.starts[..self.stride], self.shape), self.stride);
        self.receiver.grid(Grid {
            starts: &self.starts,
            stride,
            count: self.starts.len() / stride,
            ..Grid::of_one(first)
        })?;
        self.starts.clear();
        self.shape = Shape::Plain;
        Ok(())
    }

    /// Hands on rows whose cells lie in the chunk, each of which ends where the next starts.
    pub fn send_regular(&mut self, starts: &[u32], width: usize, stride: usize, shape: Shape) -> Result<()> {
        let first = borrowed(self.source, &starts[..=width], shape);
        self.flush()?;
        self.receiver.grid(Grid { starts, stride, count: (starts.len() - 1) / stride, ..Grid::of_one(first) })
    }

    /// Hands on rows of a Parquet file, of which `first` stand before them in their chunk.
    #[cfg(feature = "parquet")]
    pub fn send_tagged(&mut self, data: &[u8], starts: &[u32], width: usize, first: usize) -> Result<()> {
        self.receiver.grid(Grid::tagged(self.source, data, starts, width, first))
    }

    /// Hands on a chunk of a Parquet file.
    #[cfg(feature = "parquet")]
    pub fn send_batch(&mut self, batch: Batch<'_>) -> Result<()> {
        let (count, width) = (batch.rows(), batch.width());
        if self.receiver.takes_columns() {
            let (starts, columns) = (vec![0; width + 1], Columns { batch, rows: OnceCell::new() });
            let first = Row::tagged(self.source, self.source.chunk.bytes, &starts, 0);
            return self.receiver.grid(Grid { count, columns: Some(&columns), ..Grid::of_one(first) });
        }
        let (mut rows, step) = (Gathered::default(), (FULL / width).max(1));
        (0..count).step_by(step).try_for_each(|first| {
            batch.gather(first..count.min(first + step), &mut rows);
            self.send_tagged(&rows.cells, &rows.starts, width, first)
        })
    }

    /// Hands on the rows in `copies`, which are all of one width, and empties it.
    pub fn send_copies(&mut self, copies: &mut Copies, shape: Shape) -> Result<()> {
        let (Copies { data, starts, places, tokens }, source) = (&*copies, self.source);
        let Some(place) = places.first().cloned() else { return Ok(()) };
        let (count, at, raw) = (places.len(), place.start, &source.chunk.bytes[place]);
        let (stride, own_tokens) = ((starts.len() - 1) / count, &tokens[..tokens.len() / count]);
        let first = Row {
            data: data.padded(),
            starts: &starts[..=stride],
            shape,
            raw,
            at,
            source,
            tokens: own_tokens,
        };
        self.flush()?;
        self.receiver.grid(Grid { first, starts, stride, count, places, tokens, columns: None })?;
        copies.clear();
        Ok(())
    }

    pub fn reject(&mut self, place: Range<usize>, cause: String) -> Result<()> {
        self.flush()?;
        self.receiver.reject(place, cause)
    }

    pub fn blank(&mut self) -> Result<()> {
        self.receiver.blank();
        Ok(())
    }
}

impl Row<'_> {
    #[inline(always)]
    fn place_in_chunk(&self) -> Range<usize> {
        self.at..self.at + self.raw.len()
    }
}

/// Feeds a mapper of rows.
pub(crate) struct RowByRow<'s, S>(pub &'s mut S);

impl<S: Sink<Table>> Receiver for RowByRow<'_, S> {
    fn grid(&mut self, grid: Grid<'_>) -> Result<()> {
        for row in grid.rows() {
            self.0.record(row.place_in_chunk(), row)?;
        }
        Ok(())
    }

    fn reject(&mut self, place: Range<usize>, cause: String) -> Result<()> {
        self.0.reject(place, cause)
    }

    fn blank(&mut self) {
        self.0.blank();
    }
}

/// Reads a table as [`Grid`]s, for a mapper that works a column at a time.
///
/// If the mapper rejects a grid, it gets every row again as a grid of its own, and must not emit any twice.
#[derive(Debug)]
pub struct Grids(pub Table);

struct GridByGrid<'s, S>(&'s mut S);

impl<S: Sink<Grids>> Receiver for GridByGrid<'_, S> {
    #[cfg(feature = "parquet")]
    fn takes_columns(&self) -> bool {
        true
    }

    fn grid(&mut self, grid: Grid<'_>) -> Result<()> {
        if grid.count > 1 && self.0.batch(grid.first.place_in_chunk(), grid.count, grid)? {
            return Ok(());
        }
        grid.rows().try_for_each(|row| self.0.record(row.place_in_chunk(), Grid::of_one(row)))
    }

    fn reject(&mut self, place: Range<usize>, cause: String) -> Result<()> {
        self.0.reject(place, cause)
    }

    fn blank(&mut self) {
        self.0.blank();
    }
}

impl InputFormat for Grids {
    type Record<'a> = Grid<'a>;
    type Layout = Layout;

    fn cutting(&self) -> Cutting {
        self.0.cutting()
    }

    fn indexed(&self) -> Option<&dyn Indexed<Layout>> {
        self.0.indexed()
    }

    fn transcoder(&self, first_bytes: &[u8]) -> Option<Transcoder> {
        self.0.transcoder(first_bytes)
    }

    fn layout(&self, head: Head<'_>) -> TaskResult<Option<(Layout, usize)>> {
        self.0.layout(head)
    }

    fn whole_records(&self, layout: &Layout, bytes: &[u8]) -> usize {
        self.0.whole_records(layout, bytes)
    }

    fn next_record(&self, layout: &Layout, bytes: &[u8], offset: u64) -> Option<usize> {
        self.0.next_record(layout, bytes, offset)
    }

    fn read(&self, layout: &Layout, chunk: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        self.0.read_grids(layout, chunk, &mut GridByGrid(sink))
    }

    fn endless_record_hint(&self) -> &'static str {
        self.0.endless_record_hint()
    }
}
