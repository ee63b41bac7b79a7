//! A command's input: its format, its columns, and how its rows are written.

use std::sync::Arc;

use spillfold_cell::{ColumnType, Type};
use spillfold_engine::{Input, Job};
use spillfold_error::{BadRecord, Error, Result, quoted};
use spillfold_split::{Listing, Opened};

use super::header::Header;
use super::{Options, rejects};
use crate::decimal::Decimal;
use crate::delimited::{Dialect, MOST_COLUMNS};
use crate::key::{Part, RowKey, Whole};
use crate::writer::{Packing, Writer};
use crate::{Format, Layout, Table, columns};

/// Files whose start has been looked at.
pub(super) struct TableInput<'o> {
    pub options: &'o Options,
    pub listing: Arc<Listing>,
    pub format: Format,
    /// The first file that is not empty.
    first: Option<Arc<Opened<Layout>>>,
    /// The cells of a row. In JSON and Parquet they are the columns that have been asked for.
    pub names: Vec<Vec<u8>>,
    /// In Parquet, the place of each among the known columns, and its type.
    typed: Vec<(usize, ColumnType)>,
    /// In JSON and Parquet, how many of them make up the whole table, if it is written as one.
    table_width: Option<usize>,
}

pub(super) fn usage(BadRecord(cause): BadRecord) -> Error {
    Error::Usage(cause)
}

/// The format that the options name, or else the first that a file's name does.
pub(super) fn format_of(listing: &Listing, options: &Options) -> Result<Format> {
    let named = || listing.files().map(|file| Format::of(&file.path)).find_map(Result::transpose).transpose();
    let format = options.read.format.map_or_else(named, |format| Ok(Some(format)));
    Ok(format.map_err(Error::Usage)?.unwrap_or(Format::Lines))
}

impl<'o> TableInput<'o> {
    /// Opens the job's inputs, and sets the job up to save their rejects.
    pub fn of_job<'a>(mut job: Job<'a>, options: &'o Options) -> Result<(Job<'a>, Self)> {
        let sources = job.take_inputs();
        let listing = job.list(&sources)?;
        Self::of_listing(job, listing, options)
    }

    /// As [`of_job`](Self::of_job), for inputs that have been taken and listed.
    pub fn of_listing<'a>(
        job: Job<'a>,
        listing: Arc<Listing>,
        options: &'o Options,
    ) -> Result<(Job<'a>, Self)> {
        let input = Self::open(&job, listing.clone(), format_of(&listing, options)?, options)?;
        Ok((rejects::attach(job, options, &[&listing])?, input))
    }

    pub fn open(job: &Job<'_>, listing: Arc<Listing>, format: Format, options: &'o Options) -> Result<Self> {
        let table = Table::with_options(format, options.read.clone())?;
        let is_unfit = |opened: &Result<Arc<Opened<Layout>>>| {
            opened.as_ref().is_ok_and(|opened| opened.layout.names.is_empty())
        };
        let first = job.peek(|reading| {
            listing
                .files()
                .map(|file| reading.peek(&table, &file))
                .find(|opened| !is_unfit(opened))
                .transpose()
        })?;
        let reads_all = !matches!(format, Format::JsonLines | Format::Parquet);
        let names =
            first.as_ref().filter(|_| reads_all).map(|first| first.layout.names.clone()).unwrap_or_default();
        Ok(Self { options, listing, format, first, names, typed: Vec::new(), table_width: None })
    }

    /// The columns that the start of the input shows.
    pub fn known_names(&self) -> &[Vec<u8>] {
        self.first.as_ref().map_or(&[], |first| &first.layout.names)
    }

    fn layout(&self) -> Option<&Layout> {
        self.first.as_ref().map(|first| &first.layout)
    }

    pub fn is_json(&self) -> bool {
        self.format == Format::JsonLines
    }

    pub fn is_parquet(&self) -> bool {
        self.format == Format::Parquet
    }

    pub fn output_format(&self) -> Format {
        self.options.to.unwrap_or(if self.is_parquet() && self.options.on_terminal {
            Format::Csv
        } else {
            self.format
        })
    }

    /// Whether a result from this input starts with a header.
    pub fn wants_header(&self) -> bool {
        let of_names = self.output_format().is_delimited() && self.options.read.header != Some(false);
        self.layout().is_some_and(|layout| {
            if self.is_json() || self.is_parquet() { of_names } else { layout.has_header }
        })
    }

    /// The writer for a result with these columns.
    pub fn writer(&self, names: &[Vec<u8>], types: &[ColumnType]) -> Result<Writer> {
        let own = self
            .layout()
            .and_then(|layout| layout.dialect)
            .map(|own| Dialect::new(own.delimiter, own.quotes));
        Ok(Writer::Delimited(match self.output_format() {
            Format::JsonLines => return Writer::json(names).map_err(usage),
            Format::Parquet => {
                let types: Vec<Type> = types.iter().map(|column| column.kind).collect();
                let as_read = self.is_parquet() && self.typed.iter().map(|cell| &cell.1.kind).eq(&types);
                return Ok(Writer::Packed(Packing { types, as_read }));
            }
            Format::Lines => own.unwrap_or(Dialect::new(self.options.read.delimiter.unwrap_or(b'\t'), false)),
            format => {
                let usual = Dialect::new(if format == Format::Csv { b',' } else { b'\t' }, true);
                own.filter(|_| format == self.format).unwrap_or(usual)
            }
        }))
    }

    /// The writer for a result with these columns, and its header.
    pub fn writer_with_header(&self, names: &[Vec<u8>], types: &[ColumnType]) -> Result<(Writer, Header)> {
        let writer = self.writer(names, types)?;
        let header = Header::new(&writer, names, types, self.wants_header())?;
        Ok((writer, header))
    }

    /// The writer for a result made of this input's rows, and its header. Call it before naming any column.
    pub fn row_writer(&mut self) -> Result<(Writer, Header)> {
        if self.output_format().is_tabular() || self.is_parquet() {
            self.read_as_table()?;
        }
        self.writer_with_header(&self.names, &self.own_types())
    }

    /// Makes the cells of JSON rows the fields of its first objects, and those of Parquet rows all columns.
    pub fn read_as_table(&mut self) -> Result<()> {
        if self.is_json() {
            self.names = self.known_names().to_vec();
        } else if self.is_parquet() {
            for column in 0..self.known_names().len() {
                self.add_typed(column, self.output_format() == Format::Parquet)?;
            }
        } else {
            return Ok(());
        }
        self.table_width = Some(self.names.len());
        Ok(())
    }

    /// Makes the cells of Parquet rows its columns of text.
    pub fn read_texts(&mut self) -> Result<()> {
        let types = self.layout().map_or(&[][..], |layout| &layout.column_types);
        let is_text =
            |column: &usize| matches!(types[*column], Ok(ColumnType { kind: Type::Text | Type::Json, .. }));
        let texts: Vec<usize> = (0..types.len()).filter(is_text).collect();
        if texts.is_empty() && !types.is_empty() {
            return Err(Error::Usage(format!("{} has no column of text, so it has no words", self.shown())));
        }
        texts.into_iter().try_for_each(|column| self.add_typed(column, false).map(drop))
    }

    /// The cell of each row that holds a known column of a Parquet file.
    fn add_typed(&mut self, column: usize, is_only_carried: bool) -> Result<usize> {
        let first = self.first.as_ref().expect("it has the column");
        let refusal = |cause| Error::Usage(format!("{}: {cause}", first.path.display()));
        let typed = (column, first.layout.type_of(column, is_only_carried).map_err(refusal)?.clone());
        Ok(self.typed.iter().position(|cell| cell.0 == column).unwrap_or_else(|| {
            self.names.push(first.layout.names[column].clone());
            self.typed.push(typed);
            self.typed.len() - 1
        }))
    }

    /// The type of a cell, which is text in any format but Parquet.
    pub fn type_of(&self, cell: usize) -> ColumnType {
        self.typed.get(cell).map_or(Type::Text.into(), |cell| cell.1.clone())
    }

    /// The types of [`own_names`](Self::own_names).
    pub fn own_types(&self) -> Vec<ColumnType> {
        (0..self.own_names().len()).map(|cell| self.type_of(cell)).collect()
    }

    /// A cell's column with its type and its file, for a message.
    pub fn describe(&self, cell: usize) -> String {
        format!("column {} of {} is {}", quoted(&self.name_of(cell)), self.shown(), self.type_of(cell))
    }

    /// The columns of the table, without any paths into them.
    pub fn own_names(&self) -> &[Vec<u8>] {
        &self.names[..self.table_width.unwrap_or(self.names.len())]
    }

    fn shown(&self) -> String {
        self.first.as_ref().map_or("the input".into(), |first| first.path.display().to_string())
    }

    /// The cell of each row that holds a column, given by its name or its number from 1.
    pub fn column(&mut self, name: &str, numeric: bool) -> Result<usize> {
        let (known, number) = (
            self.known_names(),
            name.trim().parse::<usize>().ok().filter(|n| (1..=MOST_COLUMNS).contains(n)),
        );
        let is_undivided = self.format == Format::Lines && self.options.read.delimiter.is_none();
        let column = match columns::matches(known, name.as_bytes())[..] {
            [column] => Some(column),
            [a, b, ..] => {
                let (shown, name) = (self.shown(), quoted(name.as_bytes()));
                return Err(Error::Usage(format!(
                    "{shown} has {name} as columns {} and {}; give the number of one",
                    a + 1,
                    b + 1
                )));
            }
            // Lines may have more cells than the first.
            [] => number
                .filter(|n| *n <= known.len() || self.format == Format::Lines && !is_undivided)
                .map(|n| n - 1),
        };
        if self.is_json() || self.first.is_none() {
            // A field may first appear further on. Whether any record has it is checked after the map.
            let name = column.and_then(|column| known.get(column)).map_or(name.into(), Vec::clone);
            return Ok(columns::index_in(&mut self.names, name));
        }
        let column = column.ok_or_else(|| match is_undivided {
            true => Error::Usage(format!(
                "{} is read as lines, which have no columns; give --delimiter, or --format csv",
                self.shown()
            )),
            false => columns::unknown(&self.shown(), known, name.as_bytes()),
        })?;
        if self.is_parquet() {
            return self.add_typed(column, false);
        }
        let read = &self.options.read;
        if let Some(name) =
            known.get(column).filter(|_| numeric && read.header.is_none() && self.format.is_delimited())
            && read.number(name).and_then(Decimal::of).is_some()
        {
            let (shown, name) = (self.shown(), quoted(name));
            let choice = "give --no-header if that row is data, or --header if it names the columns";
            return Err(Error::Usage(format!(
                "{shown}, line 1: the name of a column of numbers is the number {name}; {choice}"
            )));
        }
        Ok(column)
    }

    /// The name of a column, for a result's header.
    pub fn name_of(&self, column: usize) -> Vec<u8> {
        self.names.get(column).cloned().unwrap_or_else(|| (column + 1).to_string().into())
    }

    /// A key of columns, each `COL[:num][:desc]`, perhaps with commas between several.
    pub fn key(&mut self, specs: &[String]) -> Result<RowKey> {
        let mut parts = Vec::new();
        for spec in specs {
            let is_name =
                |input: &Self, text: &str| !columns::matches(input.known_names(), text.as_bytes()).is_empty();
            let whole = spec.trim_end_matches(":desc").trim_end_matches(":num").trim_end_matches(":desc");
            for mut name in if is_name(self, whole) { vec![&**spec] } else { spec.split(',').collect() } {
                let mut part = Part::default();
                while let Some((rest, option)) = name.rsplit_once(':').filter(|_| !is_name(self, name)) {
                    match option {
                        "num" => part.numeric = true,
                        "desc" => part.descending = true,
                        "asc" => {}
                        _ => break,
                    }
                    name = rest;
                }
                let column = self.column(name, part.numeric)?;
                parts.push(self.with_type(Part { column, ..part }));
            }
        }
        Ok(RowKey::new(parts))
    }

    /// Orders a part by the type of its column, if it has one, unless that is text that holds numbers.
    fn with_type(&self, part: Part) -> Part {
        let typed = self
            .typed
            .get(part.column)
            .map(|cell| cell.1.kind)
            .filter(|kind| !(part.numeric && kind.is_bytes()));
        Part { typed, numeric: part.numeric && typed.is_none(), ..part }
    }

    /// As [`key`](Self::key), but with no columns it is the whole record.
    pub fn key_or_record(&mut self, specs: &[String]) -> Result<RowKey> {
        if specs.is_empty() && self.is_parquet() {
            let columns = 0..self.known_names().len();
            let part = |column| {
                self.add_typed(column, false).map(|column| self.with_type(Part { column, ..Part::default() }))
            };
            return columns.map(part).collect::<Result<_>>().map(RowKey::new);
        }
        let whole =
            specs.is_empty().then_some(Whole { by_cell: self.format.is_delimited(), descending: false });
        Ok(RowKey { whole, ..self.key(specs)? })
    }

    /// The files with a reader of the columns named so far, and the job with a check that they exist.
    pub fn read<'a>(&self, job: Job<'a>) -> Result<(Job<'a>, Input<Table>)> {
        // A checkpoint holds rows as the output will show them, so the format must be among its facts.
        let job = job.set("spillfold.table.output.format", self.output_format().extension());
        let mut table = Table::with_options(self.format, self.options.read.clone())?;
        if self.first.is_some() || self.is_json() {
            let is_exact = !self.is_json() && !self.is_parquet() || self.table_width.is_some();
            table = table.with_columns(self.names.clone(), is_exact);
            table.types = self.is_parquet().then(|| self.own_types());
            table.paths = self.names.len() - self.own_names().len();
        }
        let (seen, names, known, shown) =
            (table.seen.clone(), self.names.clone(), self.known_names().to_vec(), self.shown());
        let job = job.noting(seen.clone()).after_map(move || {
            seen.missing_column().map_or(Ok(()), |cell| Err(columns::unknown(&shown, &known, &names[cell])))
        });
        Ok((job, Input::listed(self.listing.clone()).format(table)))
    }
}
