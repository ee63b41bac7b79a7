//! Keys made of columns, in an encoding whose byte order is their order.
//!
//! Text is encoded as the engine encodes a part of a key; the last part may stand as it is. A [number] has an
//! encoding of its own, and a column with a type has that type's. A descending part is inverted as a whole.

mod number;

use spillfold_cell::Type;
use std::convert::Infallible;

use spillfold_error::BadRecord;
use spillfold_memory::Bytes;
use spillfold_record::{encode_bytes_part, invert};

use crate::decimal::Decimal;
use crate::number::Number;
use crate::{ReadOptions, Row};
pub(crate) use number::{decode_number, encode_number};

/// One column of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Part {
    pub column: usize,
    pub numeric: bool,
    /// The type by which it is ordered, if it is neither as text nor as a number.
    pub typed: Option<Type>,
    pub descending: bool,
    /// Whether a cell without a value comes last in either direction. Such a part cannot be decoded.
    pub empty_last: bool,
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
            let number = part.numeric.then(|| options.number_in(row, part.column)).transpose()?;
            if part.empty_last {
                out.push(part.is_empty(row, number.as_ref()).into());
            }
            let start = out.len();
            if let Some(kind) = part.typed {
                kind.write_key(row.plain(part.column), out);
            } else if let Some(number) = &number {
                encode_number(number, out);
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
    /// Whether a row has no value here. A part that is numeric has been read as `number`.
    #[inline(always)]
    pub fn is_empty(self, row: &Row<'_>, number: Option<&Number>) -> bool {
        match number {
            Some(number) => matches!(number, Number::Empty),
            None if self.typed.is_some() => row.is_null(self.column),
            None => row.cell(self.column).is_empty(),
        }
    }

    #[inline]
    fn len_in(self, encoded: &[u8]) -> usize {
        let flip = if self.descending { u8::MAX } else { 0 };
        if let Some(kind) = self.typed {
            return kind.key_len(encoded, flip);
        }
        if self.numeric {
            return number::number_len(encoded, flip);
        }
        1 + memchr::memchr(flip, encoded).expect("every part has an end")
    }
}
