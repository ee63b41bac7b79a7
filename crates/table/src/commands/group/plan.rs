//! What a grouping keeps for each group, and how a row adds to it.

use spillfold_cell::Type;
use spillfold_error::{BadRecord, Error, Result};
use spillfold_memory::Bytes;

use super::parse::{Aggregate, Function};
use super::partial::{Measure, Pick, Slots};
use crate::columns::index_in;
use crate::commands::header::Header;
use crate::commands::input::TableInput;
use crate::commands::rows::Position;
use crate::decimal::Decimal;
use crate::key::RowKey;
use crate::writer::Writer;
use crate::{Format, ReadOptions, Row};

/// A stream's number is one byte of the key.
const MOST_STREAMS: usize = u8::MAX as usize;

/// The values of a column, in an order that an aggregate needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stream {
    Numbers {
        column: usize,
    },
    Texts {
        column: usize,
    },
    /// These sort last and by `output`, so that the row can be written while they are read.
    Items {
        output: usize,
        column: usize,
    },
}

/// An aggregate, with the indexes of the slots, picks and streams that it is made from.
#[derive(Clone, Debug)]
pub(super) enum Output {
    Count(usize),
    Number(usize),
    Mean { sum: usize, count: usize },
    Stddev { sum: usize, squares: usize, count: usize },
    Quantile { stream: usize, count: usize, share: Decimal },
    Distinct { stream: usize },
    Pick(usize),
    Concat(Vec<u8>),
}

pub(super) struct Plan<'o> {
    pub key: RowKey,
    /// For each key column that is shown as it was first spelled, its pick.
    pub key_picks: Vec<Option<usize>>,
    pub key_width: usize,
    pub slots: Slots,
    /// The columns whose numbers are measured.
    pub measured: Vec<usize>,
    pub streams: Vec<Stream>,
    pub outputs: Vec<Output>,
    pub writer: Writer,
    /// The types of the result's columns, and of the input's cells if they have any.
    pub types: Vec<Type>,
    pub cell_types: Vec<Type>,
    pub options: &'o ReadOptions,
    /// Whether picks hold JSON as it was written, so that a number stays a number, or a value with its tag.
    pub picks_tokens: bool,
    /// Whether lines go on to be ranked by their count.
    pub ranked: bool,
    /// Whether an input with no rows still has its one group.
    pub always_one_row: bool,
}

/// Gathers what the aggregates need. On a second pass, it says where each need has gone.
#[derive(Default)]
struct Needs {
    measures: Vec<(Measure, usize)>,
    picks: Vec<Pick>,
    streams: Vec<Stream>,
}

impl Needs {
    fn output(&mut self, output: usize, function: &Function, column: usize) -> Output {
        let mut slot = |measure| index_in(&mut self.measures, (measure, column));
        let mut stream = |stream| index_in(&mut self.streams, stream);
        let mut pick = |last| Output::Pick(index_in(&mut self.picks, Pick { column, last, of_key: false }));
        match function {
            Function::Rows => Output::Count(slot(Measure::Rows)),
            Function::Count => Output::Count(slot(Measure::Texts)),
            Function::Sum => Output::Number(slot(Measure::Sum)),
            Function::Min => Output::Number(slot(Measure::Least)),
            Function::Max => Output::Number(slot(Measure::Greatest)),
            Function::Mean => Output::Mean { sum: slot(Measure::Sum), count: slot(Measure::Numbers) },
            Function::Stddev => Output::Stddev {
                sum: slot(Measure::Sum),
                squares: slot(Measure::SumOfSquares),
                count: slot(Measure::Numbers),
            },
            Function::Quantile(share) => Output::Quantile {
                stream: stream(Stream::Numbers { column }),
                count: slot(Measure::Numbers),
                share: share.clone(),
            },
            Function::DistinctCount => Output::Distinct { stream: stream(Stream::Texts { column }) },
            Function::First => pick(false),
            Function::Last => pick(true),
            Function::Concat(separator) => {
                stream(Stream::Items { output, column });
                Output::Concat(separator.clone())
            }
        }
    }
}

impl<'o> Plan<'o> {
    /// The plan, and the result's header.
    pub fn new(
        input: &mut TableInput<'o>,
        mut key: RowKey,
        aggregates: &[Aggregate],
        ranked: bool,
    ) -> Result<(Self, Header)> {
        let mut names: Vec<Vec<u8>> = match key.whole {
            Some(whole) if whole.by_cell => input.names.clone(),
            Some(_) => vec![b"line".into()],
            None => key.parts.iter().map(|part| input.name_of(part.column)).collect(),
        };
        let (key_width, mut needs, mut columns) = (names.len(), Needs::default(), Vec::new());
        let key_column = |index: usize| key.parts.get(index).map_or(index, |part| part.column);
        let mut types: Vec<_> = (0..key_width).map(|index| input.type_of(key_column(index))).collect();
        for aggregate in aggregates {
            let is_rows = matches!(aggregate.function, Function::Rows);
            let column =
                if is_rows { 0 } else { input.column(&aggregate.column, aggregate.function.is_numeric())? };
            types.push(aggregate.function.result_type(input.type_of(column)).ok_or_else(|| {
                let (name, column) = (&aggregate.name, input.describe(column));
                Error::Usage(format!("{name} takes numbers, but {column}; name another column, or use top"))
            })?);
            columns.push(column);
            names.push(aggregate.name.clone().into());
        }
        let outputs = |needs: &mut Needs| -> Vec<Output> {
            aggregates
                .iter()
                .zip(&columns)
                .enumerate()
                .map(|(index, (wanted, column))| needs.output(index, &wanted.function, *column))
                .collect()
        };
        outputs(&mut needs);
        needs.measures.sort_unstable();
        needs.streams.sort_unstable();
        let outputs = outputs(&mut needs);
        if needs.streams.len() > MOST_STREAMS {
            return Err(Error::Usage(format!(
                "a group can have {MOST_STREAMS} medians, quantiles, distinct counts and concats"
            )));
        }

        let picks_tokens = input.is_json() && input.output_format() == Format::JsonLines;
        let mut key_pick = |column| index_in(&mut needs.picks, Pick { column, last: false, of_key: true });
        let key_picks = key
            .parts
            .iter()
            .map(|part| {
                (part.numeric || picks_tokens || part.typed.is_some_and(Type::is_float))
                    .then(|| key_pick(part.column))
            })
            .collect();
        key.closed = !needs.streams.is_empty();
        let (writer, header) = input.writer_with_header(&names, &types)?;
        let cell_types = if input.is_parquet() { input.own_types() } else { Vec::new() };
        let [types, cell_types] =
            [types, cell_types].map(|all| all.iter().map(|column| column.kind).collect());
        let always_one_row = key.parts.is_empty() && key.whole.is_none();
        let (slots, streams, options) =
            (Slots::new(&needs.measures, needs.picks), needs.streams, &input.options.read);
        let mut measured = Vec::new();
        for slot in slots.fixed.iter().filter(|slot| slot.measure.reads_number()) {
            index_in(&mut measured, slot.column);
        }
        let plan = Self {
            measured,
            key,
            key_picks,
            key_width,
            slots,
            streams,
            outputs,
            writer,
            types,
            cell_types,
            options,
            picks_tokens: picks_tokens || input.is_parquet(),
            ranked,
            always_one_row,
        };
        Ok((plan, header))
    }

    /// How many streams have values that a mapper may gather into lists.
    pub fn listed_streams(&self) -> usize {
        self.streams.iter().filter(|stream| !matches!(stream, Stream::Texts { .. })).count()
    }

    /// Whether a partial result says anything but that its group is there.
    pub fn has_partials(&self) -> bool {
        self.streams.is_empty() || !self.slots.fixed.is_empty() || !self.slots.picks.is_empty()
    }

    /// The place of a column among those that are measured.
    #[inline]
    pub fn place_of(&self, column: usize) -> usize {
        self.measured.iter().position(|measured| *measured == column).expect("it is measured")
    }

    /// A cell that aggregates do not skip.
    #[inline]
    pub fn text<'r>(&self, row: &Row<'r>, column: usize) -> Option<&'r [u8]> {
        match row.type_of(column) {
            Some(kind) => row.plain(column).filter(|text| !kind.is_bytes() || !self.options.is_missing(text)),
            None => Some(row.cell(column)).filter(|text| !text.is_empty() && !self.options.is_missing(text)),
        }
    }

    /// Appends the key of a row's partial result.
    #[inline(always)]
    pub fn encode_key(&self, row: &Row<'_>, out: &mut Bytes) -> Result<(), BadRecord> {
        self.key.encode(row, self.options, out).map(|()| out.put_first([0], self.key.closed.into()))
    }

    /// Appends the picks of a row's partial result.
    #[inline]
    pub fn start_picks(&self, row: &Row<'_>, position: Position, out: &mut Bytes) {
        for pick in &self.slots.picks {
            let text = if pick.of_key { Some(row.cell(pick.column)) } else { self.text(row, pick.column) };
            pick.start(
                position,
                text.map(|text| if self.picks_tokens { row.token(pick.column) } else { text }),
                out,
            );
        }
    }
}
