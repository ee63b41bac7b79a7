//! Reading the start of a file: what stands above the table, its delimiter and its header.

use std::collections::HashSet;

use spillfold_cell::{ColumnType, Type};
use spillfold_error::{Error, Place, TaskResult, quoted};
use spillfold_split::lines::BYTE_ORDER_MARK;
use spillfold_split::{ChunkStart, Head, InputFormat, Lines, cells};

use crate::delimited::{Dialect, MOST_COLUMNS, Quoting, Scanned};
use crate::{Format, ReadOptions, json};

/// Delimiters and titles are judged from this many rows, and JSON's columns from this many bytes.
const SAMPLE_ROWS: usize = 20;
const SAMPLE_SIZE: usize = 64 << 10;

/// What the start of a file says about the rest.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(crate) format: Format,
    pub(crate) dialect: Option<Dialect>,
    /// The header, or the fields of the first objects, or else the numbers from 1. An empty file has none.
    pub(crate) names: Vec<Vec<u8>>,
    pub(crate) has_header: bool,
    /// For each of the job's columns, the file's, where they differ.
    pub(crate) order: Option<Vec<usize>>,
    /// The number of the line that the table starts on.
    pub(crate) first_line: u64,
    /// In Parquet: the type of each of the file's columns, or what it holds instead; and of each cell that is read.
    pub(crate) column_types: Vec<Result<ColumnType, &'static str>>,
    pub(crate) cell_types: Vec<Type>,
}

impl Layout {
    pub(crate) fn new(format: Format, has_header: bool, first_line: u64) -> Self {
        let (names, column_types, cell_types) = Default::default();
        Self { format, dialect: None, names, has_header, order: None, first_line, column_types, cell_types }
    }

    /// The type of a column of a Parquet file, or why it cannot be used: in any way, or unless it `is_only_carried`.
    pub(crate) fn type_of(&self, column: usize, is_only_carried: bool) -> Result<&ColumnType, String> {
        let problem = match &self.column_types[column] {
            Ok(own) if is_only_carried || !own.kind.is_opaque() => return Ok(own),
            Ok(own) => format!("is {own}, which can only be carried from Parquet to Parquet"),
            Err(contents) => format!("holds {contents}, which are not supported"),
        };
        Err(format!("column {} {problem}; drop or convert it first", quoted(&self.names[column])))
    }

    /// The names of the file's columns.
    pub fn names(&self) -> &[Vec<u8>] {
        &self.names
    }
}

/// The layout and the offset of the first record, or `None` if more of the file is needed.
pub(crate) fn read(
    options: &ReadOptions,
    format: Format,
    head: Head<'_>,
) -> TaskResult<Option<(Layout, usize)>> {
    if let [0x1f, 0x8b, 8, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', 0, ..] =
        head.bytes
    {
        return Err(
            "it is compressed; decompress it first, or give it a name that ends in .gz, .zst or .xz".into()
        );
    }
    if head.bytes.starts_with(b"PAR1\x15") {
        return Err(
            "it is Parquet; give it a name that ends in .parquet, or read it with --format parquet".into()
        );
    }
    let mut start = if head.bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    let lines = if format.is_delimited() { Lines::default() } else { Lines::KEEPING_LONE_CR };
    let after_line = |start: usize| {
        let end = lines.next_record(&0, &head.bytes[start..], 0).map(|len| start + len);
        end.or(head.complete.then_some(head.bytes.len()))
    };
    for _ in 0..options.skip_rows.min(head.bytes.len() + 1) {
        let Some(next) = after_line(start) else { return Ok(None) };
        start = next;
    }
    let has_header = options.header.unwrap_or(format.is_delimited()) && format != Format::JsonLines;
    let first_line = options.skip_rows as u64 + 1;
    let mut layout = Layout::new(format, has_header, first_line);
    let rest = &head.bytes[start..];
    match format {
        Format::Lines if options.delimiter.is_none() && !has_header => layout.names = vec![b"line".into()],
        Format::Lines => {
            let Some(end) = after_line(start) else { return Ok(None) };
            let line = head.bytes[start..end]
                .strip_suffix(b"\n")
                .map_or(rest, |line| line.strip_suffix(b"\r").unwrap_or(line));
            layout.dialect = options.delimiter.map(|delimiter| Dialect::new(delimiter, false));
            let first = cells(line, options.delimiter.unwrap_or(b'\n')).take(if rest.is_empty() {
                0
            } else {
                MOST_COLUMNS
            });
            layout.names = if has_header { first.map(Vec::from).collect() } else { numbers(first.count()) };
            start = if has_header { end } else { start };
        }
        Format::JsonLines => {
            let Some(names) = json_names(rest, head.complete) else { return Ok(None) };
            layout.names = names;
        }
        Format::Parquet => unreachable!("it is read through its index"),
        Format::Csv | Format::Tsv => {
            let mut delimiter = options.delimiter;
            // Excel's own way to say it.
            if let [b's', b'e', b'p', b'=', declared, b'\r' | b'\n', ..] = rest {
                let Some(next) = after_line(start) else { return Ok(None) };
                (start, delimiter, layout.first_line) = (next, delimiter.or(Some(*declared)), first_line + 1);
            }
            let Some(skipped) = read_delimited(options, delimiter, head, start, &mut layout)? else {
                return Ok(None);
            };
            start += skipped;
        }
    }
    Ok(Some((layout, start)))
}

fn numbers(count: usize) -> Vec<Vec<u8>> {
    (1..=count).map(|number| number.to_string().into()).collect()
}

/// The fields of the objects that start in the sample, in the order in which they first appear.
fn json_names(bytes: &[u8], complete: bool) -> Option<Vec<Vec<u8>>> {
    let end =
        bytes.get(SAMPLE_SIZE..).and_then(|rest| memchr::memchr(b'\n', rest)).map(|end| SAMPLE_SIZE + end);
    let (mut names, mut known) = (Vec::new(), HashSet::new());
    for line in cells(&bytes[..end.or(complete.then_some(bytes.len()))?], b'\n') {
        // A bad line is reported when it is read as a record.
        let _ = json::members(line, |name, _| {
            if names.len() < MOST_COLUMNS && !known.contains(name) {
                known.insert(name.to_vec());
                names.push(name.to_vec());
            }
        });
    }
    Some(names)
}

/// The first rows of a file as one delimiter reads them.
struct Sample {
    dialect: Dialect,
    /// The first row's cells, its place, and what is wrong with it.
    first: Vec<Vec<u8>>,
    place: std::ops::Range<usize>,
    fault: Option<String>,
    /// For each row that is not blank: where it starts, its cells, and how many of them hold anything.
    rows: Vec<(usize, usize, usize)>,
    /// Whether every cell after a row's first starts with a space, or below the first row with a quote.
    always_spaced: bool,
}

impl Sample {
    fn new(dialect: Dialect, bytes: &[u8], complete: bool) -> Option<Self> {
        let mut sample = Self {
            dialect,
            first: Vec::new(),
            place: 0..0,
            fault: None,
            rows: Vec::new(),
            always_spaced: true,
        };
        let whole = if complete { bytes } else { &bytes[..dialect.whole_records(bytes)] };
        let stopped = dialect.scan(whole, 0, |row: Scanned<'_>| {
            if row.is_blank(whole) {
                return Ok(());
            }
            if sample.rows.is_empty() {
                (sample.first, sample.place, sample.fault) =
                    (row.cells(whole), row.place.clone(), row.quoting.fault());
            }
            let openings: &[u8] = if sample.rows.is_empty() { b" " } else { b" \"" };
            let is_spaced =
                |start: &u32| whole.get(*start as usize).is_some_and(|byte| openings.contains(byte));
            sample.always_spaced &= row.starts[1..row.width()].iter().all(is_spaced);
            let filled = row.starts.windows(2).filter(|cell| cell[1] - cell[0] > 1).count();
            let width = if row.quoting > Quoting::Escaped { 0 } else { row.width() };
            sample.rows.push((row.place.start, width, filled));
            if sample.rows.len() == SAMPLE_ROWS { Err(()) } else { Ok(()) }
        });
        (complete || stopped.is_err() || !sample.rows.is_empty() && bytes.len() >= SAMPLE_SIZE)
            .then_some(sample)
    }

    /// The width above 1 that most rows have, and how many have it.
    fn usual_width(&self) -> (usize, usize) {
        let widths = || self.rows.iter().map(|row| row.1).filter(|width| *width > 1);
        let counted = widths().map(|width| (widths().filter(|other| *other == width).count(), width));
        counted.max().map_or((1, 0), |(count, width)| (width, count))
    }

    fn is_regular(&self) -> bool {
        !self.rows.is_empty() && self.usual_width().1 == self.rows.len()
    }

    /// Where the table seems to start, if its first row looks like a title.
    fn after_title(&self) -> Option<usize> {
        let ((width, count), (_, _, filled)) = (self.usual_width(), *self.rows.first()?);
        let table = self.rows.iter().position(|row| row.1 == width && row.2 > width.max(2) / 2)?;
        // As a spreadsheet saves it, a title has one cell filled. Typed, it may have a delimiter or two.
        let is_title = if self.first.len() == width {
            filled == 1 && !self.first[0].is_empty()
        } else {
            self.first.len() < width
        };
        (is_title && table > 0 && 2 * count > self.rows.len() - table).then(|| self.rows[table].0)
    }
}

/// Fills in the dialect and names of `layout`. Returns how much of the file from `start` is not records.
fn read_delimited(
    options: &ReadOptions,
    delimiter: Option<u8>,
    head: Head<'_>,
    start: usize,
    layout: &mut Layout,
) -> TaskResult<Option<usize>> {
    let (bytes, first_line) = (&head.bytes[start..], layout.first_line);
    let candidates = match delimiter {
        Some(delimiter) => vec![delimiter],
        None if layout.format == Format::Tsv => vec![b'\t'],
        None => b",;\t|".to_vec(),
    };
    let sample = |candidate| {
        let (dialect, sample) = (Dialect::new(candidate, !options.no_quotes), |dialect| {
            Sample::new(dialect, bytes, head.complete)
        });
        let spaced = (options.delimiter.is_none() && layout.format == Format::Csv)
            .then(|| sample(Dialect { spaced: true, ..dialect }));
        spaced
            .flatten()
            .filter(|spaced| spaced.always_spaced && spaced.first.len() > 1)
            .or_else(|| sample(dialect))
    };
    let mut samples: Vec<Option<Sample>> = candidates.into_iter().map(sample).collect();
    // A wrong delimiter can make a quote seem to open a cell that never ends.
    if samples[0].is_none() && samples.iter().flatten().all(|sample| !sample.is_regular())
        || bytes.len() < SAMPLE_SIZE && samples.iter().any(Option::is_none)
    {
        return Ok(None);
    }
    let mut samples: Vec<Sample> = samples.drain(..).flatten().collect();
    let line_at = |at: usize| {
        ChunkStart { line: Some(first_line), ..ChunkStart::default() }.after(&bytes[..at]).line.unwrap_or(0)
    };
    let refuse = |at: usize, cause: String| -> TaskResult<Option<usize>> {
        let place = Place {
            path: head.path.into(),
            offset: (start + at) as u64,
            in_rows: false,
            line: Some(line_at(at)),
        };
        Err(Error::BadRecord { place, cause }.into())
    };

    // Commas that are decimal marks split rows unevenly, or else beside another delimiter.
    if options.decimal_comma
        && samples.len() > 1
        && (!samples[0].is_regular() || samples[1..].iter().any(Sample::is_regular))
    {
        samples.retain(|sample| sample.dialect.delimiter != b',');
    }
    let regular: Vec<char> = samples
        .iter()
        .filter(|sample| sample.is_regular())
        .map(|sample| sample.dialect.delimiter.into())
        .collect();
    if let [a, b, ..] = regular[..] {
        return refuse(
            samples[0].place.start,
            format!("the cells could be separated by {a:?} or by {b:?}; say which with --delimiter"),
        );
    }
    // The first candidate stands unless another gives most rows the same width.
    let support =
        |sample: &Sample| Some(sample.usual_width().1).filter(|count| 2 * count > sample.rows.len());
    let best = (0..samples.len()).rev().max_by_key(|index| support(&samples[*index])).unwrap_or(0);
    let sample = samples.swap_remove(best);
    let first = &bytes[sample.place.clone()];
    if first.contains(&0) {
        return refuse(sample.place.start, "the first row has NUL bytes, so this is not plain text; for UTF-16, give --encoding utf-16le or utf-16be".into());
    }
    if let Some(table) =
        sample.after_title().filter(|_| layout.has_header && options.header.is_none() && !options.ragged)
    {
        let (line, rows) = (line_at(table), line_at(table) - 1);
        let advice = format!("skip it with --skip-rows {rows}, or keep it as the header with --header");
        return refuse(
            sample.place.start,
            format!(
                "{} looks like a title above a table that starts on line {line}; {advice}",
                quoted(first)
            ),
        );
    }
    if let Some(fault) = sample.fault.filter(|_| layout.has_header) {
        return refuse(sample.place.start, fault);
    }
    layout.dialect = Some(sample.dialect);
    layout.names = if layout.has_header { sample.first } else { numbers(sample.first.len()) };
    let end = sample.place.end;
    let after_header = bytes.len().min(end + 1 + usize::from(bytes[end..].starts_with(b"\r\n")));
    Ok(Some(if layout.has_header && !layout.names.is_empty() { after_header } else { 0 }))
}
