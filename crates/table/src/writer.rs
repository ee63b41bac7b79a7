//! Writing rows. A row is written without its line end.

mod typed;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use spillfold_cell::packed;
use spillfold_error::{BadRecord, quoted};
use spillfold_memory::{Bytes, simd};

use crate::delimited::Dialect;
use crate::row::Shape;
use crate::{Grid, Row};
pub(crate) use typed::Packing;

pub(crate) type Written = Result<(), BadRecord>;

/// How the rows of a result are written.
#[derive(Clone, Debug)]
pub(crate) enum Writer {
    Delimited(Dialect),
    /// What goes before each column's value: a brace or a comma, and its name.
    Json(Vec<Vec<u8>>),
    Packed(Packing),
}

impl Writer {
    /// Writes objects with these names.
    pub fn json(names: &[Vec<u8>]) -> Result<Self, BadRecord> {
        let before = |(column, name): (usize, Vec<u8>)| {
            let mut out = Bytes::from(&[if column == 0 { b'{' } else { b',' }][..]);
            json_name(&name, &mut out).map(|()| out.to_vec())
        };
        unique_names(names).enumerate().map(before).collect::<Result<_, _>>().map(Self::Json)
    }

    /// A row of the input, unchanged wherever the output's format allows.
    #[inline(always)]
    pub fn row(&self, row: &Row<'_>, out: &mut Bytes) -> Written {
        match self {
            Self::Delimited(dialect) if row.is_json() && !dialect.quotes => out.extend(row.raw),
            Self::Delimited(dialect) if !row.is_json() => return dialect.cells(row, 0..row.width(), out),
            Self::Json(_) if row.is_json() => out.extend(row.raw),
            Self::Packed(packing) if let Some(cells) = packing.copy(row) => out.extend(cells),
            _ => return self.rewrite(row, out),
        }
        Ok(())
    }

    /// Whether [`row`](Self::row) refuses no row of a grid, whatever its cells hold.
    pub fn takes_all(&self, grid: &Grid<'_>) -> bool {
        match self {
            Self::Packed(packing) => packing.as_read,
            Self::Delimited(dialect) if dialect.quotes => true,
            _ if grid.type_of(0).is_some() => false,
            Self::Delimited(dialect) => {
                let first = grid.row(0);
                first.shape < Shape::Rearranged
                    && first.source.layout.dialect.is_none_or(|own| own == *dialect)
            }
            Self::Json(_) => grid.row(0).is_json(),
        }
    }

    /// Fails as [`row`](Self::row) would.
    pub fn check(&self, row: &Row<'_>, scratch: &mut Bytes) -> Written {
        if matches!(self, Self::Json(_)) && row.shape != Shape::Tagged && row.raw().is_ascii() {
            return Ok(());
        }
        let written = self.row(row, scratch);
        scratch.clear_and_limit(64 << 10);
        written
    }

    fn rewrite(&self, row: &Row<'_>, out: &mut Bytes) -> Written {
        let start = out.len();
        let width = if let Self::Packed(packing) = self { packing.types.len() } else { row.own_width() };
        Packing::check_width(row, width)?;
        (0..width).try_for_each(|column| self.cell(column, row, column, out))?;
        self.end(width, start, out);
        Ok(())
    }

    /// Goes before the value of a column.
    #[inline(always)]
    pub fn begin(&self, column: usize, out: &mut Bytes) {
        match self {
            Self::Delimited(dialect) => out.put_first([dialect.delimiter], usize::from(column > 0)),
            Self::Json(names) => match names.get(column) {
                Some(name) => out.extend(name),
                None => out
                    .extend(format!("{}\"{}\":", if column == 0 { '{' } else { ',' }, column + 1).as_bytes()),
            },
            Self::Packed(_) => {}
        }
    }

    /// A column of text.
    #[inline(always)]
    pub fn text(&self, column: usize, text: &[u8], out: &mut Bytes) -> Written {
        self.begin(column, out);
        match self {
            Self::Delimited(dialect) => dialect.text(text, out),
            Self::Json(_) => json_string(text, out),
            Self::Packed(packing) => packing.check_text(column, text).map(|()| packed::push(Some(text), out)),
        }
    }

    /// A column with a number that `write` appends, or with no value if it appends nothing.
    #[inline(always)]
    pub fn number(
        &self,
        column: usize,
        decimal_comma: bool,
        out: &mut Bytes,
        write: impl FnOnce(&mut Bytes),
    ) -> Written {
        self.begin(column, out);
        let start = out.len();
        write(out);
        match self {
            Self::Delimited(dialect) if !decimal_comma && dialect.is_usual() => Ok(()),
            Self::Packed(packing) => self.retype(column, packing.types[column], start, out),
            _ => self.adapt_number(start, decimal_comma, out),
        }
    }

    fn adapt_number(&self, start: usize, decimal_comma: bool, out: &mut Bytes) -> Written {
        match (self, out[start..].last()) {
            (Self::Json(_), None) => out.extend(b"null"),
            (Self::Json(_), Some(b'0'..=b'9')) => {}
            _ => {
                let comma = decimal_comma && matches!(self, Self::Delimited(_));
                let text: Vec<u8> = out[start..]
                    .iter()
                    .map(|byte| if comma && *byte == b'.' { b',' } else { *byte })
                    .collect();
                out.truncate(start);
                // JSON has no numbers for infinity and NaN.
                return if let Self::Delimited(dialect) = self {
                    dialect.text(&text, out)
                } else {
                    json_string(&text, out)
                };
            }
        }
        Ok(())
    }

    /// Ends a row of `width` columns that starts at `start`.
    #[inline(always)]
    pub fn end(&self, width: usize, start: usize, out: &mut Bytes) {
        match self {
            Self::Json(_) => out.extend(if width == 0 { b"{}" } else { b"}" }),
            // Without these quotes it would be read as a blank row.
            Self::Delimited(dialect) if dialect.quotes && out.len() + 1 == start + width => {
                out.extend(b"\"\"")
            }
            Self::Delimited(_) | Self::Packed(_) => {}
        }
    }

    /// The header line, if the format has one.
    pub fn header(&self, names: &[Vec<u8>]) -> Result<Vec<u8>, BadRecord> {
        let mut out = Bytes::new();
        if matches!(self, Self::Delimited(_)) && !names.is_empty() {
            names.iter().enumerate().try_for_each(|(column, name)| self.text(column, name, &mut out))?;
            self.end(names.len(), 0, &mut out);
            out.push(b'\n');
        }
        Ok(out.to_vec())
    }
}

impl Dialect {
    /// Whether its delimiter is in no number and no time.
    #[inline(always)]
    fn is_usual(self) -> bool {
        matches!(self.delimiter, b',' | b'\t' | b';' | b'|')
    }

    /// Whether `text` must be quoted. Where there are no quotes, it then cannot be written.
    #[inline(always)]
    pub fn is_special(self, text: &[u8]) -> bool {
        simd::contains_any(
            text,
            if self.quotes {
                [self.delimiter, b'"', b'\n', b'\r']
            } else {
                [self.delimiter, b'\n', b'\n', b'\n']
            },
        )
    }

    #[inline(always)]
    pub fn text(self, text: &[u8], out: &mut Bytes) -> Written {
        if !self.is_special(text) {
            out.extend(text);
            return Ok(());
        }
        self.open_quote(text, out)?;
        double_quotes(text, out);
        out.push(b'"');
        Ok(())
    }

    /// Starts a cell that holds the special `text`.
    pub fn open_quote(self, text: &[u8], out: &mut Bytes) -> Written {
        out.push(b'"');
        let refusal = || {
            BadRecord(format!(
                "{} has a line break or the delimiter, which a cell without quotes cannot hold; write it with --to csv",
                quoted(text)
            ))
        };
        if self.quotes { Ok(()) } else { Err(refusal()) }
    }

    /// Some neighbouring cells of a row, with delimiters between them.
    #[inline(always)]
    pub fn cells(self, row: &Row<'_>, columns: Range<usize>, out: &mut Bytes) -> Written {
        let (own, start) = (row.source.layout.dialect, out.len());
        let is_same = own.map_or(!self.quotes, |own| own == self) && !row.is_json();
        if is_same && row.shape == Shape::Unescaped && columns.len() == row.width() {
            out.extend(row.raw);
            return Ok(());
        }
        if let (Shape::Plain | Shape::Quoted, Some(starts @ [first, .., last])) =
            (row.shape, row.starts.get(columns.start..=columns.end))
        {
            let written = &row.data[*first as usize..*last as usize - 1];
            if is_same {
                out.extend(written);
                return Ok(());
            }
            if row.shape == Shape::Plain && !self.is_special(written) && written.len() >= columns.len() {
                out.extend(written);
                starts[1..columns.len()]
                    .iter()
                    .for_each(|cell| out[start + (cell - first) as usize - 1] = self.delimiter);
                return Ok(());
            }
        }
        self.rewrite_cells(row, columns, out)
    }

    fn rewrite_cells(self, row: &Row<'_>, columns: Range<usize>, out: &mut Bytes) -> Written {
        let (writer, start) = (Writer::Delimited(self), out.len());
        columns.clone().enumerate().try_for_each(|(index, column)| writer.cell(index, row, column, out))?;
        if columns.len() == row.width() {
            writer.end(columns.len(), start, out);
        }
        Ok(())
    }
}

pub(crate) fn double_quotes(text: &[u8], out: &mut Bytes) {
    for part in text.split_inclusive(|byte| *byte == b'"') {
        out.extend(part);
        out.put_first([b'"'], usize::from(part.ends_with(b"\"")));
    }
}

pub(crate) fn json_string(text: &[u8], out: &mut Bytes) -> Written {
    if text.iter().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) {
        out.push(b'"');
        out.extend(text);
        out.push(b'"');
        return Ok(());
    }
    serde_json::to_writer(out, utf8(text, "JSON")?).expect("memory takes every write");
    Ok(())
}

/// `text` for a `format` that holds only UTF-8.
pub(crate) fn utf8<'a>(text: &'a [u8], format: &str) -> Result<&'a str, BadRecord> {
    str::from_utf8(text).map_err(|_| {
        BadRecord(format!(
            "{} is not UTF-8, as {format} must be; name its encoding with --encoding",
            quoted(text)
        ))
    })
}

/// Numbers the names that stand again, as a reader would keep only one column of each.
pub(crate) fn unique_names(names: &[Vec<u8>]) -> impl Iterator<Item = Vec<u8>> {
    let (mut taken, mut repeats) = (names.iter().cloned().collect::<HashSet<_>>(), HashMap::new());
    names.iter().map(move |name| {
        let (mut name, repeat) = (name.clone(), repeats.entry(name).and_modify(|n| *n += 1).or_insert(1));
        while *repeat > 1 && !taken.insert(name.clone()) {
            name.extend(format!("_{repeat}").bytes());
        }
        name
    })
}

/// A member's name, with its colon.
pub(crate) fn json_name(name: &[u8], out: &mut Bytes) -> Written {
    json_string(name, out).map(|()| out.push(b':'))
}
