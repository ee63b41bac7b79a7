//! `-reducer aggregate`: keys are `FUNCTION:id`, and each id gets its function of its values.
//!
//! Sums and extremes of integers fold into one number. The other functions put the value into the
//! key, as its secondary part, and fold its count. So no function holds an id's values in memory.

use std::collections::BTreeMap;

use spillfold_engine::fold::{ExactSum, Overflow};
use spillfold_engine::{Context, Emitter, Fold, Values};
use spillfold_error::{Error, Result, TaskResult, quoted};
use spillfold_memory::Bytes;
use spillfold_record::Text;

use super::records::Output;

/// The sort key, and the item that is counted.
pub(super) type Key = (Vec<u8>, Vec<u8>);
/// The function as a number, and an amount that no sum of 64-bit values overflows.
pub(super) type Amount = (u8, i128);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Function {
    LongSum,
    LongMax,
    LongMin,
    DoubleSum,
    StringMax,
    StringMin,
    Distinct,
    Histogram,
}

const FUNCTIONS: [(&str, Function); 8] = [
    ("LongValueSum", Function::LongSum),
    ("LongValueMax", Function::LongMax),
    ("LongValueMin", Function::LongMin),
    ("DoubleValueSum", Function::DoubleSum),
    ("StringValueMax", Function::StringMax),
    ("StringValueMin", Function::StringMin),
    ("UniqValueCount", Function::Distinct),
    ("ValueHistogram", Function::Histogram),
];

fn failure(key: &[u8], cause: String) -> Error {
    Error::Task { during: format!("aggregating key {}", quoted(key)), source: cause.into() }
}

/// The function and the id in a key.
#[inline]
fn parse_key(key: &[u8]) -> Result<(Function, &[u8])> {
    let parsed = memchr::memchr(b':', key).and_then(|colon| {
        let function = FUNCTIONS.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(&key[..colon]));
        Some((function?.1, &key[colon + 1..]))
    });
    let names = || FUNCTIONS.map(|(name, _)| name).join(", ");
    parsed.ok_or_else(|| {
        failure(key, format!("the mapper must write FUNCTION:id as its key, with one of {}", names()))
    })
}

/// As Java's `Double.parseDouble`, but for hexadecimal.
fn parse_double(text: &str) -> Option<f64> {
    let text = text.trim_matches(|character| character <= ' ');
    let is_word = |text: &str| text.trim_start_matches(['+', '-']).starts_with(char::is_alphabetic);
    match text.trim_start_matches(['+', '-']) {
        "NaN" | "Infinity" => text.parse().ok(),
        _ => text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok().filter(|_| !is_word(text)),
    }
}

/// Emits one record of the map output.
#[inline]
pub(super) fn emit(
    key: &[u8],
    sort_key: &[u8],
    value: &[u8],
    out: &mut Emitter<'_, Key, Amount>,
) -> Result<()> {
    let refuse = |text: &[u8], wanted: &str| {
        failure(key, format!("{} is not {wanted}; correct the mapper", quoted(text)))
    };
    let integer = |text: &[u8]| {
        let number = str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok());
        number.ok_or_else(|| refuse(text, "a 64-bit integer"))
    };
    let ((function, _), double) = (parse_key(key)?, &mut [0; 8]);
    let (item, amount): (&[u8], i64) = match (function, memchr::memrchr(b'\t', value)) {
        (Function::LongSum | Function::LongMax | Function::LongMin, _) => (&value[..0], integer(value)?),
        (Function::DoubleSum, _) => {
            let number = str::from_utf8(value).ok().and_then(parse_double);
            *double = number.ok_or_else(|| refuse(value, "a number"))?.to_be_bytes();
            (double, 1)
        }
        (Function::Histogram, Some(tab)) => (&value[..tab], integer(&value[tab + 1..])?),
        _ => (value, 1),
    };
    out.emit((sort_key, item), (function as u8, i128::from(amount)));
    Ok(())
}

/// Adds amounts, or keeps the extreme one.
pub(super) struct Amounts;

impl Fold<Amount> for Amounts {
    type Acc = Amount;
    const COMMUTATIVE: bool = true;

    #[inline(always)]
    fn start(&self, amount: Amount) -> Amount {
        amount
    }

    #[inline(always)]
    fn merge(&self, (function, amount): &mut Amount, (_, other): Amount) -> Result<(), Overflow> {
        *amount = match *function {
            own if own == Function::LongMax as u8 => other.max(*amount),
            own if own == Function::LongMin as u8 => other.min(*amount),
            _ => amount.checked_add(other).ok_or(Overflow)?,
        };
        Ok(())
    }
}

/// Writes the result for one `key`.
pub(super) fn reduce(
    key: &[u8],
    items: &mut Values<'_, Key, Amount>,
    output: &Output,
    out: &mut Context<'_>,
) -> TaskResult {
    let ((function, id), mut result) = (parse_key(key)?, Bytes::new());
    let narrow = |amount: i128| {
        i64::try_from(amount)
            .map_err(|_| failure(key, format!("the sum {amount} overflows 64 bits; use DoubleValueSum")))
    };
    match function {
        Function::LongSum | Function::LongMax | Function::LongMin => {
            narrow(items.first()?.1)?.write_text(&mut result)
        }
        Function::DoubleSum => {
            let mut sum = ExactSum.start(0.0);
            while let Some(((_, item), (_, count))) = items.try_next_with_key()? {
                let number = f64::from_be_bytes(item.try_into()?);
                (0..count)
                    .try_for_each(|_| ExactSum.add(&mut sum, number))
                    .map_err(|_| "the sum overflows")?;
            }
            sum.value().write_text(&mut result)
        }
        Function::StringMax | Function::StringMin => {
            let mut best: Option<String> = None;
            while let Some(((_, item), _)) = items.try_next_with_key()? {
                let item = String::from_utf8_lossy(item);
                // Java compares UTF-16, whose order is not quite that of UTF-8.
                let is_greater = |best: &String| item.encode_utf16().gt(best.encode_utf16());
                if best.as_ref().is_none_or(|best| is_greater(best) == (function == Function::StringMax)) {
                    best = Some(item.into());
                }
            }
            best.write_text(&mut result)
        }
        Function::Distinct => {
            items.owned().try_fold(0u64, |count, item| item.map(|_| count + 1))?.write_text(&mut result)
        }
        Function::Histogram => {
            // Different counts that add up to n number at most the root of 2n.
            let mut items_by_count = BTreeMap::new();
            while let Some((_, count)) = items.try_next()? {
                *items_by_count.entry(narrow(count)?).or_insert(0) += 1;
            }
            describe(&items_by_count).write_text(&mut result)
        }
    };
    output.write(id, &result, out);
    Ok(())
}

/// The number of items; the least, median and greatest count; and the mean and standard deviation.
/// Squares are added one by one from the least count, so that they round as in Hadoop.
fn describe(items_by_count: &BTreeMap<i64, usize>) -> impl Text {
    let counts = || items_by_count.iter().flat_map(|(count, items)| std::iter::repeat_n(*count, *items));
    let items: usize = items_by_count.values().sum();
    let mean = counts().map(i128::from).sum::<i128>() as f64 / items as f64;
    let squares: f64 = counts().map(|count| (count as f64 - mean).powi(2)).sum();
    (
        items,
        (counts().next(), counts().nth(items / 2), counts().next_back()),
        mean,
        (squares / items as f64).sqrt(),
    )
}
