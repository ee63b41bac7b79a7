//! The reducer of a grouping: from partial results and streams to one row.

use spillfold_cell::{Type, packed};
use spillfold_engine::{Context, Reducer, Values};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::Text;
use spillfold_record::block::load;

use super::concat::Concat;
use super::partial::{
    LIST, LONG_NUMBER, Measure, NO_NUMBER, OCCURRENCES, PARTIAL, count_at, extreme_at, pick_at, sum_at,
};
use super::plan::{Output, Plan, Stream};
use super::unsorted::Unsorted;
use crate::commands::resort;
use crate::commands::rows::Position;
use crate::decimal::{Decimal, write_float};
use crate::key::decode_number;
use crate::writer::{Writer, Written};

pub(super) struct Totals<'p> {
    plan: &'p Plan<'p>,
    slots: Vec<Total>,
    picks: Vec<(Position, Vec<u8>)>,
    /// How many values of each stream have gone by: with their repeats if numbers, and without if texts.
    passed: Vec<u64>,
    /// For each output that is a quantile, once its stream has begun.
    quantiles: Vec<Option<Quantile>>,
    /// The stream in progress, if it is a concat or has begun with a list, and what it has so far.
    gathered: Option<usize>,
    unsorted: Option<Unsorted>,
    concat: Option<Concat<'p>>,
    row: Progress,
    has_written: bool,
    scratch: Bytes,
}

#[derive(Clone, Default)]
struct Total {
    count: u64,
    number: Option<Decimal>,
    /// The most decimals of any value.
    scale: u32,
}

#[derive(Clone)]
struct Quantile {
    /// It lies `fraction` of the way from the value of rank `low` to the next.
    low: u64,
    fraction: Decimal,
    values: [Option<Decimal>; 2],
}

/// How much of the current row is written.
#[derive(Default)]
struct Progress {
    /// Where it starts in the buffer, once its key is written.
    start: Option<usize>,
    outputs: usize,
    /// Whether it has a concat, which may have left the buffer.
    is_long: bool,
}

impl Quantile {
    fn new(share: &Decimal, count: u64) -> Self {
        let (low, fraction) = share.times(&Decimal::Word((count - 1).into(), 0)).split();
        Self { low, fraction, values: [None, None] }
    }
}

impl Total {
    #[inline(always)]
    fn add(&mut self, measure: Measure, number: Decimal, scale: u32) {
        self.scale = self.scale.max(scale);
        self.number = Some(match (self.number.take(), measure) {
            (None, _) => number,
            (Some(held), Measure::Least) => std::cmp::min_by(held, number, Decimal::compare),
            (Some(held), Measure::Greatest) => std::cmp::max_by(held, number, Decimal::compare),
            (Some(held), _) => held.plus(&number),
        });
    }
}

impl<'p> Totals<'p> {
    pub fn new(plan: &'p Plan<'p>) -> Self {
        Self {
            plan,
            slots: vec![Total::default(); plan.slots.fixed.len()],
            picks: plan.slots.picks.iter().map(|pick| (pick.nowhere(), Vec::new())).collect(),
            passed: vec![0; plan.streams.len()],
            quantiles: vec![None; plan.outputs.len()],
            gathered: None,
            unsorted: None,
            concat: None,
            row: Progress::default(),
            has_written: false,
            scratch: Bytes::new(),
        }
    }

    #[inline(always)]
    fn add_partial(&mut self, partial: &[u8]) {
        for (slot, total) in self.plan.slots.fixed.iter().zip(&mut self.slots) {
            let (mantissa, scale, seen) = match slot.measure {
                Measure::Rows | Measure::Texts | Measure::Numbers => {
                    total.count += count_at(partial, slot.at);
                    continue;
                }
                Measure::Sum | Measure::SumOfSquares => {
                    let (sum, scale) = sum_at(partial, slot.at);
                    (sum, scale, scale)
                }
                Measure::Least | Measure::Greatest => {
                    let (mantissa, scale, seen) = extreme_at(partial, slot.at);
                    (mantissa.into(), scale, seen)
                }
            };
            if scale != NO_NUMBER {
                total.add(slot.measure, Decimal::Word(mantissa, scale.into()), seen.into());
            }
        }
        let mut at = self.plan.slots.fixed_end;
        for (pick, held) in self.plan.slots.picks.iter().zip(&mut self.picks) {
            let (position, text, next) = pick_at(partial, at);
            if pick.prefers(position, text, held.0) {
                held.0 = position;
                text.clone_into(&mut held.1);
            }
            at = next;
        }
    }

    fn add_long_number(&mut self, value: &[u8]) {
        let column = u32::from_le_bytes(load(value, 1)) as usize;
        let kind = self.plan.cell_types.get(column).copied().unwrap_or(Type::Text);
        let number =
            self.plan.options.number_of(kind, &value[5..]).and_then(Decimal::of).expect("the mapper read it");
        let slots = self.plan.slots.fixed.iter().zip(&mut self.slots);
        for (slot, total) in
            slots.filter(|(slot, _)| slot.column == column && slot.measure > Measure::Numbers)
        {
            let number =
                if slot.measure == Measure::SumOfSquares { number.times(&number) } else { number.clone() };
            let scale = number.scale();
            total.add(slot.measure, number, scale);
        }
    }

    /// Takes the next value of a stream, which occurs `times`.
    fn add_occurrences(&mut self, stream: usize, value: &[u8], times: u64) {
        let before = self.passed[stream];
        self.passed[stream] +=
            if matches!(self.plan.streams[stream], Stream::Texts { .. }) { 1 } else { times };
        for (output, quantile) in self.plan.outputs.iter().zip(&mut self.quantiles) {
            let Output::Quantile { stream: own, count, share } = output else { continue };
            if *own != stream {
                continue;
            }
            let quantile = quantile.get_or_insert_with(|| Quantile::new(share, self.slots[*count].count));
            for (rank, found) in (quantile.low..).zip(&mut quantile.values) {
                if (before..before + times).contains(&rank) {
                    *found = Decimal::of(decode_number(value));
                }
            }
        }
    }

    /// Finds the quantiles of a stream that began with a list, and has ended.
    fn select(&mut self, stream: usize) -> Result<()> {
        let unsorted = self.unsorted.as_mut().expect("it has a list");
        for (output, found) in self.plan.outputs.iter().zip(&mut self.quantiles) {
            if let Output::Quantile { stream: own, count, share } = output
                && *own == stream
            {
                let count = self.slots[*count].count;
                let quantile = found.insert(Quantile::new(share, count));
                for (rank, value) in (quantile.low..count).zip(&mut quantile.values) {
                    *value = unsorted.nth(rank, count)?;
                }
            }
        }
        unsorted.clear();
        Ok(())
    }

    /// Takes a record of a stream. Its key is the `group`, the stream's number, and perhaps a value.
    #[inline(always)]
    fn add_to_stream(&mut self, group: &[u8], key: &[u8], value: &[u8], out: &mut Context<'_>) -> TaskResult {
        let (stream, rest) = (usize::from(key[group.len()]) - 1, &key[group.len() + 1..]);
        if self.gathered != Some(stream) {
            self.end_stream(out)?;
            match self.plan.streams[stream] {
                Stream::Items { output, .. } => self.begin_concat(group, output, out)?,
                _ if value[0] == LIST => _ = self.unsorted.get_or_insert_with(|| Unsorted::new(out.spool())),
                _ => {
                    self.add_occurrences(stream, rest, count_at(value, 1));
                    return Ok(());
                }
            }
            self.gathered = Some(stream);
        }
        match (value[0], &mut self.unsorted, &mut self.concat) {
            (LIST, Some(unsorted), _) => Ok(unsorted.add_list(value)?),
            (OCCURRENCES, Some(unsorted), _) => Ok(unsorted.add_encoded(rest, count_at(value, 1))?),
            (.., concat) => concat.as_mut().expect("it has begun").add(rest, value),
        }
    }

    fn begin_concat(&mut self, group: &[u8], output: usize, out: &mut Context<'_>) -> TaskResult {
        let plan = self.plan;
        let Output::Concat(separator) = &plan.outputs[output] else {
            unreachable!("only a concat has items")
        };
        self.write_until(group, output, out)?;
        (self.row.outputs, self.row.is_long) = (output + 1, true);
        let concat = self.concat.get_or_insert_with(|| Concat::new(&plan.writer, out.spool()));
        concat.begin(plan.key_width + output, separator);
        Ok(())
    }

    #[inline(always)]
    fn end_stream(&mut self, out: &mut Context<'_>) -> TaskResult {
        let Some(stream) = self.gathered.take() else { return Ok(()) };
        match self.plan.streams[stream] {
            Stream::Items { .. } => self.concat.as_mut().expect("it has begun").end(out),
            _ => Ok(self.select(stream)?),
        }
    }

    /// Writes the key, and the outputs before `end` that are not written yet.
    #[inline(always)]
    fn write_until(&mut self, key: &[u8], end: usize, out: &mut Context<'_>) -> TaskResult {
        if self.row.start.is_none() {
            self.row.start = Some(out.buffer().len());
            self.write_key(key, out.buffer())?;
        }
        for index in std::mem::replace(&mut self.row.outputs, end)..end {
            self.write_output(index, out.buffer())?;
        }
        Ok(())
    }

    #[inline(always)]
    fn write_key(&mut self, key: &[u8], out: &mut Bytes) -> Written {
        let (plan, picks) = (self.plan, &self.picks);
        plan.key.decode(
            key,
            &mut self.scratch,
            #[inline(always)]
            |index, text| match plan.key_picks.get(index) {
                Some(Some(pick)) => write_pick(plan, index, &picks[*pick].1, out),
                _ if !plan.cell_types.is_empty() => plan.writer.typed(index, plan.types[index], text, out),
                // A whole line stays a line, whatever it holds.
                _ if plan.key.whole.is_some()
                    && matches!(plan.writer, Writer::Delimited(dialect) if !dialect.quotes) =>
                {
                    plan.writer.begin(index, out);
                    out.extend(text.unwrap_or_default());
                    Ok(())
                }
                _ => plan.writer.text(index, text.unwrap_or_default(), out),
            },
        )
    }

    #[inline(always)]
    fn write_output(&self, index: usize, out: &mut Bytes) -> Written {
        let (plan, column) = (self.plan, self.plan.key_width + index);
        if let Output::Pick(pick) = plan.outputs[index] {
            return write_pick(plan, column, &self.picks[pick].1, out);
        }
        // An exact result is rounded to a float, or counts the units of a time.
        if !plan.cell_types.is_empty() && (plan.types[column].is_float() || plan.types[column].counts_time())
        {
            return plan
                .writer
                .typed_number(column, plan.types[column], out, |out| self.write_number(index, out));
        }
        plan.writer.number(
            column,
            plan.options.decimal_comma,
            out,
            #[inline(always)]
            |out| self.write_number(index, out),
        )
    }

    #[inline(always)]
    fn write_number(&self, index: usize, out: &mut Bytes) {
        let slots = &self.slots;
        match self.plan.outputs[index] {
            Output::Count(slot) => _ = slots[slot].count.write_text(out),
            Output::Number(slot) => {
                _ = slots[slot].number.as_ref().inspect(|number| number.write(slots[slot].scale, out))
            }
            _ => _ = self.write_statistic(index, out),
        }
    }

    /// Writes nothing, and returns `None`, where there are too few values.
    fn write_statistic(&self, index: usize, out: &mut Bytes) -> Option<()> {
        let slots = &self.slots;
        match self.plan.outputs[index] {
            Output::Distinct { stream } => _ = self.passed[stream].write_text(out),
            Output::Mean { sum, count } => {
                write_float(slots[sum].number.as_ref()?.ratio(slots[count].count.into(), false), out)
            }
            Output::Stddev { sum, squares, count } => {
                let (count, sum) = (
                    u128::from(Some(slots[count].count).filter(|count| *count > 1)?),
                    slots[sum].number.as_ref()?,
                );
                let spread = slots[squares]
                    .number
                    .as_ref()?
                    .times(&Decimal::Word(count as i128, 0))
                    .minus(&sum.times(sum));
                write_float(spread.ratio(count * (count - 1), true), out);
            }
            Output::Quantile { .. } => {
                let Quantile { fraction, values: [low, high], .. } = self.quantiles[index].as_ref()?;
                let low = low.as_ref()?;
                match high.as_ref().filter(|_| fraction.compare(&Decimal::Word(0, 0)).is_ne()) {
                    Some(high) => low
                        .times(&Decimal::Word(1, 0).minus(fraction))
                        .plus(&high.times(fraction))
                        .write_shortest(out),
                    None => low.write_shortest(out),
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Writes what is left of the row, and gets ready for the next.
    #[inline(always)]
    fn finish(&mut self, key: &[u8], out: &mut Context<'_>) -> TaskResult {
        let plan = self.plan;
        let draft = resort::begin_counted(self.slots.first().map_or(0, |rows| rows.count), plan.ranked, out);
        self.write_until(key, plan.outputs.len(), out)?;
        let Progress { start, is_long, .. } = std::mem::take(&mut self.row);
        if !is_long || matches!(plan.writer, Writer::Json(_)) {
            plan.writer.end(plan.key_width + plan.outputs.len(), start.unwrap_or(0), out.buffer());
        }
        resort::end_counted(draft, out);
        self.has_written = true;
        self.slots.iter_mut().for_each(|total| *total = Total::default());
        for (pick, held) in plan.slots.picks.iter().zip(&mut self.picks) {
            held.0 = pick.nowhere();
            held.1.clear();
        }
        if plan.key.closed {
            self.passed.fill(0);
            self.quantiles.fill(None);
        }
        Ok(())
    }
}

fn write_pick(plan: &Plan<'_>, column: usize, text: &[u8], out: &mut Bytes) -> Written {
    if text.is_empty() {
        plan.writer.number(column, false, out, |_| {})
    } else if !plan.cell_types.is_empty() {
        plan.writer.typed(column, plan.types[column], (text[0] != packed::NULL).then(|| &text[1..]), out)
    } else if plan.picks_tokens {
        plan.writer.begin(column, out);
        out.extend(text);
        Ok(())
    } else {
        plan.writer.text(column, text, out)
    }
}

impl Reducer<Vec<u8>, Vec<u8>> for Totals<'_> {
    const INDEPENDENT_KEYS: bool = true;

    #[inline(always)]
    fn reduce(
        &mut self,
        group: &[u8],
        values: &mut Values<'_, Vec<u8>, Vec<u8>>,
        out: &mut Context<'_>,
    ) -> TaskResult {
        let group = if self.plan.key.closed { &group[..self.plan.key.len_in(group)] } else { group };
        while let Some((key, value)) = values.try_next_with_key()? {
            match value[0] {
                PARTIAL => self.add_partial(value),
                LONG_NUMBER => self.add_long_number(value),
                _ => self.add_to_stream(group, key, value, out)?,
            }
        }
        self.end_stream(out)?;
        self.finish(group, out)
    }

    /// With no key there is one group, so one instance gets all that there is.
    fn cleanup(&mut self, out: &mut Context<'_>) -> TaskResult {
        if self.plan.always_one_row && !self.has_written { self.finish(&[], out) } else { Ok(()) }
    }
}
