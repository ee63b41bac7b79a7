//! The input format of tables.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use encoding_rs::{Encoding, UTF_8};
use spillfold_cell::ColumnType;
use spillfold_error::{Error, Result, TaskResult, quoted};
use spillfold_split::{Chunk, Cutting, Head, Indexed, InputFormat, Lines, Sink, Transcoder, cells};

use crate::delimited::{Dialect, MOST_COLUMNS, Quoting, Scanned};
use crate::fields::{FieldNames, Fields, Habit};
use crate::grid::{Copies, Gatherer, Receiver, RowByRow};
use crate::row::{Origin, Shape};
use crate::{Format, Layout, ReadOptions, Row, columns, head, json};

/// Reads lines, CSV, TSV, JSON Lines or Parquet as [`Row`]s, on all cores whatever the quoting.
#[derive(Debug)]
pub struct Table {
    options: ReadOptions,
    format: Format,
    encoding: Option<&'static Encoding>,
    /// The job's columns, if it has chosen them, and whether a file may have no others.
    pub(crate) columns: Option<Vec<Vec<u8>>>,
    exact: bool,
    /// The types of those columns in Parquet, if its cells are wanted as plain values rather than text.
    pub(crate) types: Option<Vec<ColumnType>>,
    #[cfg(feature = "parquet")]
    pub(crate) latest: crate::parquet::Latest,
    fields: Fields,
    /// How many of the columns are only paths into others.
    pub(crate) paths: usize,
    /// Where to note the names of JSON fields, if they are wanted.
    pub(crate) field_names: Option<Arc<FieldNames>>,
    pub(crate) seen: Arc<Seen>,
}

/// Whether any JSON object has been read, and then whether any has had each column.
#[derive(Debug)]
pub(crate) struct Seen(Box<[AtomicBool]>);

impl Seen {
    fn new(columns: usize) -> Arc<Self> {
        Arc::new(Self((0..=columns).map(|_| false.into()).collect()))
    }

    /// When all has been read: a column that no JSON object has had.
    pub fn missing_column(&self) -> Option<usize> {
        self.0[1..].iter().position(|column| self.0[0].load(Relaxed) && !column.load(Relaxed))
    }
}

impl spillfold_engine::Notes for Seen {
    fn all(&self) -> Vec<Vec<u8>> {
        let flags =
            self.0[0].load(Relaxed).then(|| self.0.iter().map(|seen| seen.load(Relaxed).into()).collect());
        flags.into_iter().collect()
    }

    fn add(&self, flags: &[u8]) {
        self.0.iter().zip(flags).for_each(|(seen, flag)| _ = seen.fetch_or(*flag != 0, Relaxed));
    }
}

impl Table {
    /// Reads `format` with the default options.
    pub fn new(format: Format) -> Self {
        let (options, fields) =
            (ReadOptions { format: Some(format), ..ReadOptions::default() }, Fields::default());
        Self {
            options,
            format,
            encoding: None,
            columns: None,
            exact: false,
            types: None,
            #[cfg(feature = "parquet")]
            latest: Default::default(),
            fields,
            paths: 0,
            field_names: None,
            seen: Seen::new(0),
        }
    }

    /// Reads `format` with other options. If they name no format, files named `.csv` and `.tsv` may be mixed.
    pub fn with_options(format: Format, options: ReadOptions) -> Result<Self> {
        let unknown = |label| {
            Error::Usage(format!("there is no encoding {label:?}; try utf-16le, latin1 or shift_jis"))
        };
        let find = |label: &String| {
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| unknown(label.clone()))
        };
        let encoding = options.encoding.as_ref().map(find).transpose()?.filter(|encoding| *encoding != UTF_8);
        if matches!(options.delimiter, Some(b'\n' | b'\r'))
            || options.delimiter == Some(b'"') && format.is_delimited()
        {
            return Err(Error::Usage("the delimiter cannot be a line end or a quote".into()));
        }
        Ok(Self { options, encoding, ..Self::new(format) })
    }

    /// Makes the cells of each row these columns, wherever each file has them. In JSON Lines, which
    /// has no cells otherwise, a column is a field's name or a dotted path. In Parquet, no others are read.
    pub fn columns(self, names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.with_columns(names.into_iter().map(|name| name.as_ref().into()).collect(), false)
    }

    pub(crate) fn with_columns(self, columns: Vec<Vec<u8>>, exact: bool) -> Self {
        let fields = if self.format == Format::JsonLines { Fields::new(&columns) } else { Fields::default() };
        let seen = Seen::new(columns.len());
        Self { columns: Some(columns), exact, fields, seen, ..self }
    }

    /// Where a file has each of the job's columns, unless it has just those in just that order.
    pub(crate) fn order(&self, names: &[Vec<u8>]) -> TaskResult<Option<Vec<usize>>> {
        let Some(wanted) = self.columns.as_ref().filter(|wanted| *wanted != names && !names.is_empty())
        else {
            return Ok(None);
        };
        let otherwise = if self.format == Format::Parquet { "" } else { " or read them with --no-header" };
        let advice = format!("inputs are matched by column name, so give them the same columns{otherwise}");
        let index = columns::Index::new(names);
        let find = |name: &Vec<u8>| {
            index.find(name).ok_or_else(|| format!("it has no single column {}; {advice}", quoted(name)))
        };
        let order = wanted.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let used: HashSet<usize> = order.iter().copied().collect();
        if let Some(extra) = (0..names.len()).find(|column| self.exact && !used.contains(column)) {
            return Err(format!(
                "it has a column {} that the first input lacks; {advice}",
                quoted(&names[extra])
            )
            .into());
        }
        Ok(Some(order).filter(|order| !order.iter().copied().eq(0..names.len())))
    }

    /// The format in which the file at `path` is read.
    pub(crate) fn format_of(&self, path: &Path) -> Result<Format, String> {
        Format::refuse_archive(path)?;
        match self.options.format.map_or_else(|| Format::of(path), |format| Ok(Some(format)))? {
            Some(named) if named != self.format && !(named.is_delimited() && self.format.is_delimited()) => {
                let (own, first) = (named.extension(), self.format.extension());
                let is_text = named != Format::Parquet && self.format != Format::Parquet;
                let advice =
                    if is_text { "read all alike with --format" } else { "convert one to the other" };
                Err(format!("it is {own}, but the first input is {first}; {advice}"))
            }
            named => Ok(named.unwrap_or(self.format)),
        }
    }

    /// Hands on the rows of a chunk.
    pub(crate) fn read_grids(
        &self,
        layout: &Layout,
        chunk: Chunk<'_>,
        receiver: &mut dyn Receiver,
    ) -> Result<()> {
        let source = Origin {
            layout,
            names: self.columns.as_ref().unwrap_or(&layout.names),
            paths: self.paths,
            types: if self.types.is_some() { &layout.cell_types } else { &[] },
            chunk,
        };
        let mut grids = Gatherer::new(&source, receiver);
        match (layout.format, layout.dialect) {
            #[cfg(feature = "parquet")]
            (Format::Parquet, _) => self.read_parquet(&source, &mut grids),
            (Format::JsonLines, _) => self.read_json(&source, &mut grids),
            (Format::Csv | Format::Tsv, Some(dialect)) => self.read_delimited(dialect, &source, &mut grids),
            _ => self.read_lines(&source, &mut grids),
        }?;
        grids.flush()
    }

    fn read_delimited(&self, dialect: Dialect, source: &Origin<'_>, grids: &mut Gatherer<'_>) -> Result<()> {
        let (bytes, layout, mut copy) = (source.chunk.bytes, source.layout, Copies::new());
        let width = if layout.has_header || !self.exact { layout.names.len() } else { source.names.len() };
        let usual_width = if layout.order.is_none() && !dialect.spaced { width } else { 0 };
        let regular_len = dialect.scan_regular(bytes, usual_width, |starts, stride, has_quotes| {
            grids.send_regular(starts, width, stride, if has_quotes { Shape::Quoted } else { Shape::Plain })
        })?;
        dialect.scan(
            bytes,
            regular_len,
            #[inline(always)]
            |record| {
                if record.place.len() >= record.width()
                    && record.width() == usual_width
                    && record.quoting <= Quoting::Simple
                {
                    return grids.gather(
                        record.starts,
                        if record.quoting == Quoting::None { Shape::Plain } else { Shape::Quoted },
                    );
                }
                // In a table of one column, spaces are a value.
                if record.is_blank(bytes) && (width > 1 || record.place.is_empty()) {
                    return grids.blank();
                }
                if let Some(cause) =
                    record.quoting.fault().or_else(|| self.width_fault(&record, bytes, width, layout))
                {
                    return grids.reject(record.place, cause);
                }
                send_copy(
                    &record,
                    bytes,
                    (width, layout.order.as_deref()),
                    self.options.ragged,
                    &mut copy,
                    grids,
                )
            },
        )
    }

    #[cold]
    fn width_fault(
        &self,
        record: &Scanned<'_>,
        bytes: &[u8],
        width: usize,
        layout: &Layout,
    ) -> Option<String> {
        let cells = record.width();
        // Delimiters at the end of a row hold nothing that could be misplaced.
        let only_empty_extras =
            cells > width && record.place.end + 1 - record.starts[width] as usize == cells - width;
        if cells == width || self.options.ragged || only_empty_extras && layout.has_header {
            return None;
        }
        let model = if layout.has_header { "the header" } else { "the first row" };
        let (raw, cells) = (
            quoted(&bytes[record.place.clone()]),
            if cells == 1 { "1 cell".into() } else { format!("{cells} cells") },
        );
        Some(format!(
            "{raw} has {cells} where {model} has {width}; read such rows with --ragged, or set them aside with --rejects FILE"
        ))
    }

    fn read_lines(&self, source: &Origin<'_>, grids: &mut Gatherer<'_>) -> Result<()> {
        let (bytes, layout, mut starts, mut copy) =
            (source.chunk.bytes, source.layout, Vec::new(), Copies::new());
        let Some(dialect) = layout.dialect else {
            return Lines::KEEPING_LONE_CR.for_each(bytes, |line| {
                grids.gather(&[line.start as u32, line.end as u32 + 1], Shape::Plain)
            });
        };
        Lines::KEEPING_LONE_CR.for_each(bytes, |place| {
            starts.clear();
            starts.push(place.start as u32);
            for cell in cells(&bytes[place.clone()], dialect.delimiter).take(MOST_COLUMNS + 1) {
                starts.push(starts[starts.len() - 1] + cell.len() as u32 + 1);
            }
            if starts.len() > MOST_COLUMNS + 1 {
                return grids.reject(place, Quoting::TooWide.fault().unwrap_or_default());
            }
            let Some(order) = &layout.order else { return grids.gather(&starts, Shape::Plain) };
            let record =
                Scanned { place: place.clone(), starts: &starts, quoting: Quoting::None, spaced: false };
            send_copy(&record, bytes, (layout.names.len(), Some(order)), true, &mut copy, grids)
        })
    }

    fn read_json(&self, source: &Origin<'_>, grids: &mut Gatherer<'_>) -> Result<()> {
        let (bytes, mut tokens, mut copy) =
            (source.chunk.bytes, vec![0..0; self.seen.0.len() - 1], Copies::new());
        let mut habit = Habit::new(self.field_names.clone());
        Lines::KEEPING_LONE_CR.for_each(bytes, |place| {
            let raw = &bytes[place.clone()];
            if raw.trim_ascii_start().is_empty() {
                return grids.blank();
            }
            if let Err(cause) = self.fields.pick(raw, &mut tokens, self.exact, &mut habit) {
                grids.send_copies(&mut copy, Shape::Unescaped)?;
                return grids.reject(place, cause);
            }
            for token in &tokens {
                copy.data.extend(&json::text_of(&raw[token.clone()]));
                copy.end_cell();
            }
            for (seen, is_here) in
                self.seen.0.iter().zip([true].into_iter().chain(tokens.iter().map(|token| token.end > 0)))
            {
                // Read first, so that threads do not fight over the line.
                if is_here && !seen.load(Relaxed) {
                    seen.store(true, Relaxed);
                }
            }
            copy.places.push(place);
            copy.tokens.extend_from_slice(&tokens);
            if copy.is_full() { grids.send_copies(&mut copy, Shape::Unescaped) } else { Ok(()) }
        })?;
        grids.send_copies(&mut copy, Shape::Unescaped)
    }
}

/// Hands on a copy of a record from a file of `width` columns, in the job's `order`, and with any extra cells if it `keeps_extras`.
#[inline(never)]
fn send_copy(
    record: &Scanned<'_>,
    bytes: &[u8],
    (width, order): (usize, Option<&[usize]>),
    keeps_extras: bool,
    copy: &mut Copies,
    grids: &mut Gatherer<'_>,
) -> Result<()> {
    let named =
        (0..order.map_or(width, <[_]>::len)).map(|column| order.map_or(column, |order| order[column]));
    for column in named.chain(width..if keeps_extras { record.width() } else { 0 }) {
        record.unquote(bytes, column, |part| copy.data.extend(part));
        copy.end_cell();
    }
    copy.places.push(record.place.clone());
    let is_as_written = order.is_none()
        && !record.spaced
        && (record.width() == width || keeps_extras && record.width() > width);
    grids.send_copies(copy, if is_as_written { Shape::Unescaped } else { Shape::Rearranged })
}

impl InputFormat for Table {
    type Record<'a> = Row<'a>;
    type Layout = Layout;

    /// JSON Lines could be cut anywhere, but then its errors could not give line numbers.
    fn cutting(&self) -> Cutting {
        if matches!(self.format, Format::Lines | Format::Parquet) {
            Cutting::Anywhere
        } else {
            Cutting::InOrder
        }
    }

    fn indexed(&self) -> Option<&dyn Indexed<Layout>> {
        (self.format == Format::Parquet).then_some(self)
    }

    fn transcoder(&self, first_bytes: &[u8]) -> Option<Transcoder> {
        let encoding = Encoding::for_bom(first_bytes)
            .map(|marked| marked.0)
            .or(self.encoding)
            .filter(|found| *found != UTF_8)?;
        Some(Box::new(move |input| {
            Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(input))
        }))
    }

    fn layout(&self, head: Head<'_>) -> TaskResult<Option<(Layout, usize)>> {
        let format = self.format_of(head.path)?;
        let Some((mut layout, start)) = head::read(&self.options, format, head)? else { return Ok(None) };
        if layout.has_header {
            layout.order = self.order(&layout.names)?;
        }
        Ok(Some((layout, start)))
    }

    fn whole_records(&self, layout: &Layout, bytes: &[u8]) -> usize {
        match layout.dialect.filter(|_| layout.format.is_delimited()) {
            Some(dialect) => dialect.whole_records(bytes),
            None => Lines::KEEPING_LONE_CR.whole_records(&0, bytes),
        }
    }

    fn next_record(&self, _: &Layout, bytes: &[u8], offset: u64) -> Option<usize> {
        Lines::KEEPING_LONE_CR.next_record(&0, bytes, offset)
    }

    fn read(&self, layout: &Layout, chunk: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        self.read_grids(layout, chunk, &mut RowByRow(sink))
    }

    fn endless_record_hint(&self) -> &'static str {
        if self.format.is_delimited() && !self.options.no_quotes {
            "if a quote is opened here and never closed, close it or read quotes as plain text with --no-quotes; otherwise "
        } else {
            ""
        }
    }
}
