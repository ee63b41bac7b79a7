//! Writing cells that have a type, and writing any cell for a Parquet file.

use spillfold_cell::{Type, packed};
use spillfold_error::{BadRecord, quoted};
use spillfold_memory::Bytes;

use super::{Writer, Written, utf8};
use crate::Row;

/// The columns of rows that are [`packed`] for a Parquet file.
#[derive(Clone, Debug)]
pub(crate) struct Packing {
    pub types: Vec<Type>,
    /// Whether the input's rows have just these types.
    pub as_read: bool,
}

impl Packing {
    /// A row of the input, if it can be copied whole.
    #[inline(always)]
    pub(super) fn copy<'a>(&self, row: &Row<'a>) -> Option<&'a [u8]> {
        let cells = self.as_read.then(|| row.starts[0] as usize - 1..row.starts[row.width()] as usize - 1)?;
        (cells.len() < packed::LONG.into()).then(|| &row.data[cells])
    }

    /// Refuses a row with more than `width` cells.
    #[inline]
    pub fn check_width(row: &Row<'_>, width: usize) -> Written {
        let cells = row.own_width();
        let refusal = || {
            format!(
                "the row has {cells} cells where the first has {width}, and Parquet has no column for the rest; \
                 set such rows aside with --rejects FILE"
            )
        };
        if cells <= width { Ok(()) } else { Err(BadRecord(refusal())) }
    }

    /// Refuses bytes that a column of text cannot hold.
    #[inline]
    pub fn check_text(&self, column: usize, text: &[u8]) -> Written {
        if text.is_ascii() || self.types[column] == Type::Binary {
            Ok(())
        } else {
            utf8(text, "Parquet's text").map(drop)
        }
    }
}

impl Writer {
    /// A cell of a row of the input, as a column of the result.
    #[inline(always)]
    pub fn cell(&self, column: usize, row: &Row<'_>, cell: usize, out: &mut Bytes) -> Written {
        match row.type_of(cell) {
            Some(kind) => self.typed(column, kind, row.plain(cell), out),
            None if matches!(self, Self::Packed(_)) && row.is_null(cell) => {
                self.typed(column, Type::Text, None, out)
            }
            None => self.text(column, row.cell(cell), out),
        }
    }

    /// A column with a plain value of type `kind`, or a null.
    #[inline]
    pub fn typed(&self, column: usize, kind: Type, plain: Option<&[u8]>, out: &mut Bytes) -> Written {
        match (self, plain) {
            (Self::Packed(packing), _) if plain.is_none() || packing.types[column] == kind => {
                packed::push(plain, out)
            }
            (_, None) => return self.number(column, false, out, |_| {}),
            // The quotes tell it from a null.
            (Self::Delimited(dialect), Some([])) if dialect.quotes => {
                self.begin(column, out);
                out.extend(b"\"\"");
            }
            (_, Some(plain)) if kind.is_bytes() => return self.text(column, plain, out),
            (_, Some(plain)) if kind.is_number() => {
                return self.number(column, false, out, |out| kind.write_text(plain, out));
            }
            (Self::Delimited(dialect), Some(plain)) if dialect.is_usual() => {
                self.begin(column, out);
                kind.write_text(plain, out);
            }
            (Self::Json(_), Some(plain)) => {
                self.begin(column, out);
                let quotes = usize::from(kind != Type::Bool);
                out.put_first([b'"'], quotes);
                kind.write_text(plain, out);
                out.put_first([b'"'], quotes);
            }
            (_, Some(plain)) => {
                let mut text = Bytes::new();
                kind.write_text(plain, &mut text);
                return self.text(column, &text, out);
            }
        }
        Ok(())
    }

    /// A column with a number that `write` appends, made a value of type `kind`, or a null if it appends nothing.
    #[inline]
    pub fn typed_number(
        &self,
        column: usize,
        kind: Type,
        out: &mut Bytes,
        write: impl FnOnce(&mut Bytes),
    ) -> Written {
        let start = out.len();
        write(out);
        self.retype(column, kind, start, out)
    }

    /// Replaces the text of a number, from `start`, by its column.
    pub(super) fn retype(&self, column: usize, kind: Type, start: usize, out: &mut Bytes) -> Written {
        let text = &out[start..];
        let Some(width) = kind.width().filter(|_| !text.is_empty()) else {
            let text = out[start..].to_vec();
            out.truncate(start);
            return self.typed(column, kind, Some(&text[..]).filter(|text| !text.is_empty()), out);
        };
        let plain = kind.parse_number(text).ok_or_else(|| {
            let (text, number) = (quoted(text), column + 1);
            BadRecord(format!(
                "{text} does not fit column {number} of the result, which is {kind}; write it with --to csv"
            ))
        })?;
        out.truncate(start);
        self.typed(column, kind, Some(&plain[..width]), out)
    }
}
