//! Keys made of columns, in an encoding whose byte order is their order.
//!
//! Text is encoded as the engine encodes a part of a key; the last part may stand as it is. A number is
//!
//! ```text
//! class and exponent (2) | its first 18 digits (8) | further digits, without zeros at the end | 0
//! ```
//!
//! with all but the class inverted if it is negative. A column with a type has that type's encoding. A descending
//! part is inverted as a whole.

use spillfold_cell::Type;
use std::convert::Infallible;

use spillfold_error::BadRecord;
use spillfold_memory::Bytes;
use spillfold_record::block::load;
use spillfold_record::{encode_bytes_part, invert};

use crate::decimal::Decimal;
use crate::number::{Number, POWERS, Rare, SMALL_DIGITS};
use crate::{ReadOptions, Row};

/// The class of zero. Finite numbers lie to either side of it, further by the size of their exponent.
const ZERO: u16 = 0x8000;
const EXPONENT_BIAS: i32 = 0x4000;
const NEGATIVE_INFINITY: u16 = 0;
const INFINITY: u16 = u16::MAX - 2;
const NOT_A_NUMBER: u16 = u16::MAX - 1;
const EMPTY: u16 = u16::MAX;
const NUMBER_HEAD: usize = 10;

/// One column of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Part {
    pub column: usize,
    pub numeric: bool,
    /// The type by which it is ordered, if it is neither as text nor as a number.
    pub typed: Option<Type>,
    pub descending: bool,
}

/// How rows become keys.
#[derive(Clone, Debug)]
pub(crate) struct RowKey {
    /// None means no column, unless the key is the `whole` record.
    pub parts: Vec<Part>,
    pub whole: Option<Whole>,
    /// Whether something follows the key, so that its last part needs an end.
    pub closed: bool,
}

/// A key that is the whole record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Whole {
    /// Whether it is the record's cells one by one, rather than its line.
    pub by_cell: bool,
    pub descending: bool,
}

impl RowKey {
    pub fn new(parts: Vec<Part>) -> Self {
        Self { parts, whole: None, closed: false }
    }

    /// This key with an end, so that more can follow it.
    pub fn closed(self) -> Self {
        Self { closed: true, ..self }
    }

    pub fn reversed(mut self) -> Self {
        self.parts.iter_mut().for_each(|part| part.descending ^= true);
        self.whole.iter_mut().for_each(|whole| whole.descending ^= true);
        self
    }

    /// Whether the encoding is simply the text of one column, or the line.
    #[inline(always)]
    pub fn is_bare(&self) -> bool {
        !self.closed
            && matches!(
                (&self.parts[..], self.whole),
                ([Part { numeric: false, typed: None, descending: false, .. }], _)
                    | (_, Some(Whole { by_cell: false, descending: false }))
            )
    }

    #[inline(always)]
    pub fn encode(&self, row: &Row<'_>, options: &ReadOptions, out: &mut Bytes) -> Result<(), BadRecord> {
        if !self.is_bare() {
            return self.encode_parts(row, options, out);
        }
        out.extend(self.parts.first().map_or(row.raw, |part| row.cell(part.column)));
        Ok(())
    }

    fn encode_parts(&self, row: &Row<'_>, options: &ReadOptions, out: &mut Bytes) -> Result<(), BadRecord> {
        if let Some(whole) = self.whole {
            let start = out.len();
            if whole.by_cell {
                row.cells().for_each(|cell| encode_bytes_part(cell, out));
            } else {
                encode_bytes_part(row.raw, out);
            }
            if whole.descending {
                invert(&mut out[start..]);
            }
        }
        for part in &self.parts {
            let start = out.len();
            if let Some(kind) = part.typed {
                kind.write_key(row.plain(part.column), out);
            } else if part.numeric {
                encode_number(&options.number_in(row, part.column)?, out);
            } else if row.type_of(part.column).is_some_and(|kind| !kind.is_bytes()) {
                // Such text has nothing to escape.
                row.write_text(part.column, out);
                encode_bytes_part(&[], out);
            } else {
                encode_bytes_part(row.cell(part.column), out);
            }
            if part.descending {
                invert(&mut out[start..]);
            }
        }
        Ok(())
    }

    /// As [`encode`](Self::encode), where every part has a type.
    #[inline(always)]
    pub fn encode_typed(&self, row: &Row<'_>, out: &mut Bytes) {
        for part in &self.parts {
            let start = out.len();
            part.typed.expect("it has a type").write_key(row.plain(part.column), out);
            if part.descending {
                invert(&mut out[start..]);
            }
        }
    }

    /// The size of a closed key of columns at the start of `encoded`.
    pub fn len_in(&self, encoded: &[u8]) -> usize {
        self.parts.iter().fold(0, |at, part| at + part.len_in(&encoded[at..]))
    }

    /// Calls `each` with every part of a key and its bytes: text as it was, a number still encoded,
    /// and for a part with a type, its plain value or `None` for a null.
    #[inline(always)]
    pub fn decode<E>(
        &self,
        mut encoded: &[u8],
        scratch: &mut Bytes,
        mut each: impl FnMut(usize, Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.is_bare() {
            return each(0, Some(encoded));
        }
        let of_whole = self.whole.map(|whole| Part { descending: whole.descending, ..Part::default() });
        for index in 0.. {
            let Some(part) = self.parts.get(index).copied().or(of_whole.filter(|_| !encoded.is_empty()))
            else {
                break;
            };
            let (mut bytes, rest) = encoded.split_at(part.len_in(encoded));
            encoded = rest;
            if part.descending || part.typed.is_some() || !part.numeric && bytes.contains(&1) {
                scratch.clear();
                scratch.extend(bytes);
                if part.descending {
                    invert(scratch);
                }
                if let Some(kind) = part.typed {
                    each(index, kind.read_key(scratch))?;
                    continue;
                } else if !part.numeric {
                    let len = spillfold_record::unescape_part(&mut scratch[..bytes.len() - 1]);
                    scratch.truncate(len + 1);
                }
                bytes = scratch;
            }
            each(index, Some(if part.numeric { bytes } else { &bytes[..bytes.len() - 1] }))?;
        }
        Ok(())
    }

    /// Each part of a key as text, unless it is a null. A number is in its shortest form.
    pub fn texts(&self, encoded: &[u8]) -> Vec<Option<Bytes>> {
        let mut texts = Vec::new();
        let Ok(()) = self.decode::<Infallible>(encoded, &mut Bytes::new(), |index, value| {
            let (part, mut text) = (self.parts.get(index).copied().unwrap_or_default(), Bytes::new());
            match (value, part.typed) {
                (Some(plain), Some(kind)) => kind.write_text(plain, &mut text),
                (Some(number), None) if part.numeric => {
                    _ = Decimal::of(decode_number(number)).inspect(|value| value.write_shortest(&mut text))
                }
                _ => text.extend(value.unwrap_or_default()),
            }
            texts.push(value.map(|_| text));
            Ok(())
        });
        texts
    }

    /// A key as one text, for a person.
    pub fn show(&self, encoded: &[u8]) -> Vec<u8> {
        self.texts(encoded)
            .iter()
            .map(|text| text.as_deref().unwrap_or(b"null"))
            .collect::<Vec<_>>()
            .join(&b", "[..])
    }
}

impl Part {
    #[inline]
    fn len_in(self, encoded: &[u8]) -> usize {
        let flip = if self.descending { u8::MAX } else { 0 };
        if let Some(kind) = self.typed {
            return kind.key_len(encoded, flip);
        }
        let (skipped, end) = match self.numeric {
            true if (encoded[0] ^ flip) < ZERO.to_be_bytes()[0] => (NUMBER_HEAD, !flip),
            true => (NUMBER_HEAD, flip),
            false => (0, flip),
        };
        skipped + 1 + memchr::memchr(end, &encoded[skipped..]).expect("every part has an end")
    }
}

#[inline]
pub(crate) fn encode_number(number: &Number, out: &mut Bytes) {
    // The number is 0.DIGITS times ten to the exponent.
    let finite = |negative: bool, exponent: i32| {
        let distance = (exponent + EXPONENT_BIAS) as u16;
        if negative { ZERO - distance } else { ZERO + distance }
    };
    let (class, first, further): (u16, u64, &[u8]) = match number {
        Number::Empty => (EMPTY, 0, b""),
        Number::Small(0, _) => (ZERO, 0, b""),
        Number::Small(mantissa, scale) => {
            let digits = mantissa.unsigned_abs().ilog10() as usize + 1;
            let first = mantissa.unsigned_abs() * POWERS[SMALL_DIGITS - digits];
            (finite(*mantissa < 0, digits as i32 - i32::from(*scale)), first, b"")
        }
        Number::Rare(rare) => match &**rare {
            Rare::NotANumber => (NOT_A_NUMBER, 0, b""),
            Rare::Infinite { negative } => (if *negative { NEGATIVE_INFINITY } else { INFINITY }, 0, b""),
            Rare::Long { digits, .. } if digits.is_empty() => (ZERO, 0, b""),
            Rare::Long { negative, digits, exponent } => {
                let (first, further) = digits.split_at(digits.len().min(SMALL_DIGITS));
                let first =
                    first.parse::<u64>().expect("they are digits") * POWERS[SMALL_DIGITS - first.len()];
                (
                    finite(*negative, exponent + digits.len() as i32),
                    first,
                    further.trim_end_matches('0').as_bytes(),
                )
            }
        },
    };
    let flip = if class < ZERO { u64::MAX } else { 0 };
    out.put(class.to_be_bytes());
    out.put((first ^ flip).to_be_bytes());
    further.iter().for_each(|digit| out.push(digit ^ flip as u8));
    out.push(flip as u8);
}

/// The number that [`encode_number`] wrote, with no more decimals than it needs.
pub(crate) fn decode_number(encoded: &[u8]) -> Number {
    let class = u16::from_be_bytes(load(encoded, 0));
    let (negative, flip) = (class < ZERO, if class < ZERO { u64::MAX } else { 0 });
    Number::Rare(Box::new(match class {
        EMPTY => return Number::Empty,
        ZERO => return Number::Small(0, 0),
        NOT_A_NUMBER => Rare::NotANumber,
        INFINITY | NEGATIVE_INFINITY => Rare::Infinite { negative },
        _ => {
            let further = &encoded[NUMBER_HEAD..encoded.len() - 1];
            let (mut first, mut len) = (u64::from_be_bytes(load(encoded, 2)) ^ flip, SMALL_DIGITS);
            while further.is_empty() && first.is_multiple_of(10) {
                (first, len) = (first / 10, len - 1);
            }
            let exponent = i32::from(class.abs_diff(ZERO)) - EXPONENT_BIAS - (len + further.len()) as i32;
            if further.is_empty()
                && (-(SMALL_DIGITS as i32)..=(SMALL_DIGITS - len) as i32).contains(&exponent)
            {
                let mantissa = (first * POWERS[exponent.max(0) as usize]) as i64;
                return Number::Small(if negative { -mantissa } else { mantissa }, (-exponent).max(0) as u8);
            }
            let digits = first
                .to_string()
                .chars()
                .chain(further.iter().map(|digit| char::from(digit ^ flip as u8)))
                .collect();
            Rare::Long { negative, digits, exponent }
        }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decimal::Decimal;

    #[test]
    fn numbers_sort_by_value_and_come_back() {
        let ascending = "-inf -1e9999 -12345678901234567890.5 -12345678901234567890 -10 -9.99 -1e-30 0 1e-9999 0.1 \
                         0.10000000000000000001 0.2 7 9223372036854775808 1e400 inf nan ";
        let number = |text: &str| ReadOptions::default().number(text.as_bytes()).unwrap();
        let key = |text: &str| {
            let mut out = Bytes::new();
            encode_number(&number(text), &mut out);
            out.to_vec()
        };
        assert!(ascending.split(' ').map(key).is_sorted_by(|a, b| a < b));
        for text in ascending.split_whitespace() {
            let back = Decimal::of(decode_number(&key(text))).unwrap();
            assert!(back.compare(&Decimal::of(number(text)).unwrap()).is_eq(), "{text}");
            assert_eq!(Part { numeric: true, ..Part::default() }.len_in(&key(text)), key(text).len());
        }
        for (a, b) in [("7", "007.000"), ("0", "-0e30"), ("1500", "1.5e3"), ("1", "1.0000000000000000000000")]
        {
            assert_eq!(key(a), key(b));
        }
    }
}
