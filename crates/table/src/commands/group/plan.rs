//! What a grouping keeps for each group, and how a row adds to it.

use spillfold_error::{BadRecord, Error, Result, TaskResult};
use spillfold_memory::Bytes;

use super::parse::{Aggregate, Function};
use super::partial::{ITEM, LONG_NUMBER, Measure, OCCURRENCES, PARTIAL, Pick, Slots};
use crate::commands::input::TableInput;
use crate::commands::rows::{Out, Position, position_of};
use crate::decimal::Decimal;
use crate::key::{RowKey, encode_number};
use crate::number::Number;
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
    pub streams: Vec<Stream>,
    pub outputs: Vec<Output>,
    pub writer: Writer,
    pub options: &'o ReadOptions,
    /// Whether picks hold JSON as it was written, so that a number stays a number.
    pub picks_tokens: bool,
    /// Whether lines go on to be ranked by their count.
    pub ranked: bool,
    /// Whether an input with no rows still has its one group.
    pub always_one_row: bool,
}

/// Gathers what the aggregates need. On a second pass, it says where each need has gone.
#[derive(Default)]
struct Needs {
    measures: Vec<(usize, Measure)>,
    picks: Vec<Pick>,
    streams: Vec<Stream>,
}

fn index_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|other| *other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl Needs {
    fn output(&mut self, output: usize, function: &Function, column: usize) -> Output {
        let mut slot = |measure| index_in(&mut self.measures, (column, measure));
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
    ) -> Result<(Self, Vec<u8>)> {
        let mut names: Vec<Vec<u8>> = match key.whole {
            Some(whole) if whole.by_cell => input.names.clone(),
            Some(_) => vec![b"line".into()],
            None => key.parts.iter().map(|part| input.name_of(part.column)).collect(),
        };
        let (key_width, mut needs, mut columns) = (names.len(), Needs::default(), Vec::new());
        for aggregate in aggregates {
            let is_rows = matches!(aggregate.function, Function::Rows);
            columns.push(if is_rows {
                0
            } else {
                input.column(&aggregate.column, aggregate.function.is_numeric())?
            });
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
            .map(|part| (part.numeric || picks_tokens).then(|| key_pick(part.column)))
            .collect();
        key.closed = !needs.streams.is_empty();
        let (writer, header) = input.writer_with_header(&names)?;
        let always_one_row = key.parts.is_empty() && key.whole.is_none();
        let (slots, streams, options) =
            (Slots::new(needs.measures, needs.picks), needs.streams, &input.options.read);
        let plan = Self {
            key,
            key_picks,
            key_width,
            slots,
            streams,
            outputs,
            writer,
            options,
            picks_tokens,
            ranked,
            always_one_row,
        };
        Ok((plan, header))
    }

    /// A cell that aggregates do not skip.
    #[inline]
    fn text<'r>(&self, row: &Row<'r>, column: usize) -> Option<&'r [u8]> {
        Some(row.cell(column)).filter(|text| {
            !text.is_empty() && !self.options.missing.iter().any(|missing| missing.as_bytes() == *text)
        })
    }

    /// The partial result comes first, and reads every number, so a bad row adds nothing.
    #[inline(always)]
    pub fn emit(&self, row: &Row<'_>, out: &mut Out<'_>) -> TaskResult {
        let position = if self.slots.picks.is_empty() { Position::default() } else { position_of(row, out) };
        let mut has_long_number = false;
        out.emit_with(
            #[inline(always)]
            |out| self.write_key(row, 0, out),
            #[inline(always)]
            |out| self.write_partial(row, position, &mut has_long_number, out),
        )?;
        if has_long_number || self.key.closed {
            Ok(self.emit_more(row, has_long_number, out)?)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn write_key(&self, row: &Row<'_>, stream: u8, out: &mut Bytes) -> Result<(), BadRecord> {
        self.key.encode(row, self.options, out)?;
        if self.key.closed {
            out.push(stream);
        }
        Ok(())
    }

    #[inline(always)]
    fn write_partial(
        &self,
        row: &Row<'_>,
        position: Position,
        has_long_number: &mut bool,
        out: &mut Bytes,
    ) -> Result<(), BadRecord> {
        const PRESENT: Number = Number::Small(0, 0);
        out.push(PARTIAL);
        let (mut number, mut number_column) = (Number::Empty, usize::MAX);
        for slot in &self.slots.fixed {
            if slot.measure.reads_number() {
                if slot.column != number_column {
                    (number, number_column) = (self.options.number_in(row, slot.column)?, slot.column);
                    *has_long_number |= matches!(number, Number::Rare(_));
                }
                slot.measure.start(&number, out);
            } else {
                let counts = slot.measure == Measure::Rows || self.text(row, slot.column).is_some();
                Measure::Rows.start(if counts { &PRESENT } else { &Number::Empty }, out);
            }
        }
        for pick in &self.slots.picks {
            let text = if pick.of_key { Some(row.cell(pick.column)) } else { self.text(row, pick.column) };
            pick.start(
                position,
                text.map(|text| if self.picks_tokens { row.token(pick.column) } else { text }),
                out,
            );
        }
        Ok(())
    }

    fn emit_more(&self, row: &Row<'_>, has_long_number: bool, out: &mut Out<'_>) -> Result<(), BadRecord> {
        let mut emit = |stream: usize, key: &dyn Fn(&mut Bytes), value: [&[u8]; 3]| {
            let write_value = |out: &mut Bytes| {
                value.iter().for_each(|part| out.extend(part));
                Ok(())
            };
            let position = position_of(row, out);
            let write_key = |out: &mut Bytes| {
                self.write_key(row, stream as u8, out)?;
                if value[0] == [ITEM] {
                    out.put(position)
                } else {
                    key(out)
                }
                Ok(())
            };
            out.emit_with(write_key, write_value)
        };
        if has_long_number {
            for slots in self.slots.fixed.chunk_by(|a, b| a.column == b.column) {
                let column = slots[0].column;
                if slots.iter().any(|slot| slot.measure.reads_number())
                    && matches!(self.options.number_in(row, column)?, Number::Rare(_))
                {
                    emit(0, &|_| {}, [&[LONG_NUMBER], &(column as u32).to_le_bytes(), row.cell(column)])?;
                }
            }
        }
        let once = [&[OCCURRENCES][..], &1u64.to_le_bytes(), &[]];
        for (stream, number) in self.streams.iter().zip(1..) {
            match *stream {
                Stream::Numbers { column } => match self.options.number_in(row, column)? {
                    Number::Empty => {}
                    value => emit(number, &|out| encode_number(&value, out), once)?,
                },
                Stream::Texts { column } => self
                    .text(row, column)
                    .map_or(Ok(()), |text| emit(number, &|out| out.extend(text), once))?,
                Stream::Items { column, .. } => self
                    .text(row, column)
                    .map_or(Ok(()), |text| emit(number, &|_| {}, [&[ITEM], text, &[]]))?,
            }
        }
        Ok(())
    }
}
