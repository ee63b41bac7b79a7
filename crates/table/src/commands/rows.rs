//! Carrying whole rows through the shuffle.

use std::convert::Infallible;

use spillfold_engine::{Context, Emitter};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::block::load;

use super::header::Header;
use super::input::TableInput;
use crate::key::RowKey;
use crate::row::Shape;
use crate::writer::Writer;
use crate::{Format, ReadOptions, Row};

/// The emitter of every command: keys and values that it encodes itself.
pub(super) type Out<'a> = Emitter<'a, Vec<u8>, Vec<u8>>;

/// Where a row is in the input, as bytes that sort in input order.
pub(super) type Position = [u8; 12];

#[inline]
pub(super) fn position(file: usize, offset: u64) -> Position {
    *((file as u128) << 96 | u128::from(offset) << 32)
        .to_be_bytes()
        .first_chunk()
        .expect("there are 16 bytes")
}

#[inline]
pub(super) fn position_of(row: &Row<'_>, task: &Context<'_>) -> Position {
    position_at(row.offset(), task)
}

/// The position of an `offset` in the file that `task` is reading.
#[inline]
pub(super) fn position_at(offset: u64, task: &Context<'_>) -> Position {
    position(task.split().map_or(0, |split| split.file), offset)
}

/// Appends a position in fewer bytes that sort alike.
#[inline]
pub(super) fn encode_position(position: Position, out: &mut Bytes) {
    for number in [u32::from_be_bytes(load(&position, 0)).into(), u64::from_be_bytes(load(&position, 4))] {
        let len = 8 - number.leading_zeros() / 8;
        out.push(len as u8);
        out.put_first(number.rotate_right(8 * len).to_be_bytes(), len as usize);
    }
}

/// Writes a line of the result.
#[inline(always)]
pub(super) fn write_line(line: &[u8], out: &mut Context<'_>) {
    out.buffer().extend(line);
    end_line(out);
}

#[inline(always)]
pub(super) fn end_line(out: &mut Context<'_>) {
    out.buffer().push(b'\n');
    out.end_record();
}

/// Rows under a key. A row is the value, as the output will show it, unless the key says all of it.
pub(super) struct Rows<'o> {
    pub key: RowKey,
    pub options: &'o ReadOptions,
    pub writer: Writer,
    /// Whether the key is all of a row, and whether it is also just what the output shows.
    is_whole: bool,
    is_as_written: bool,
}

impl<'o> Rows<'o> {
    /// Rows under `key`, which `find_key` makes once the input is ready for it. Also returns the result's header.
    pub fn new(
        input: &mut TableInput<'o>,
        find_key: impl FnOnce(&mut TableInput<'o>) -> Result<RowKey>,
    ) -> Result<(Self, Header)> {
        let (writer, header) = input.row_writer()?;
        let key = find_key(input)?;
        let keeps_format = input.output_format() == input.format || input.output_format() == Format::Lines;
        // Lines under a header may have to be rearranged.
        let is_whole = key.whole.is_some() && !(input.format == Format::Lines && input.wants_header());
        // An empty value says that the row is in the key, but objects without members make empty rows.
        let is_whole = is_whole && (keeps_format || !input.is_json());
        let is_as_written = is_whole && keeps_format && key.whole.is_some_and(|whole| !whole.by_cell);
        Ok((Self { key, options: &input.options.read, writer, is_whole, is_as_written }, header))
    }

    /// Rows under a group's columns and then those of an order. Also returns the header and the group's key.
    pub fn grouped(
        input: &mut TableInput<'o>,
        group: &[String],
        order: &[String],
    ) -> Result<(Self, Header, RowKey)> {
        let (rows, header) = Self::new(input, |input| Ok(input.key(&[group, order].concat())?.closed()))?;
        Ok((rows, header, input.key(group)?.closed()))
    }

    /// Whether rows with equal keys are the same bytes, and so have no order.
    pub fn are_keys(&self) -> bool {
        self.is_whole && self.key.whole.is_some_and(|whole| !whole.by_cell)
    }

    /// Emits a row, with `prefix` before its value.
    #[inline(always)]
    pub fn emit(&self, row: &Row<'_>, prefix: &[u8], out: &mut Out<'_>) -> TaskResult {
        let is_in_key = self.is_in_key(row);
        if is_in_key && self.key.is_bare() {
            out.emit(row.raw(), prefix);
            return Ok(());
        }
        let value = |out: &mut Bytes| {
            if !prefix.is_empty() {
                out.extend(prefix);
            }
            if is_in_key { Ok(()) } else { self.writer.row(row, out) }
        };
        Ok(out.emit_with(|out| self.key.encode(row, self.options, out), value)?)
    }

    /// Whether a row can be written from its key alone, as that holds its cells and none needs quotes.
    #[inline(always)]
    fn is_in_key(&self, row: &Row<'_>) -> bool {
        let (own, by_cell) = (row.source.layout.dialect, self.key.whole.is_some_and(|whole| whole.by_cell));
        match self.writer {
            _ if self.is_as_written => true,
            Writer::Delimited(dialect)
                if self.is_whole && row.shape == Shape::Plain && by_cell == own.is_some() =>
            {
                own == Some(dialect) || row.raw().len() >= row.width() && !dialect.is_special(row.raw())
            }
            _ => false,
        }
    }

    /// Appends a row that was emitted, without its line end.
    #[inline(always)]
    pub fn append(&self, key: &[u8], value: &[u8], out: &mut Bytes) {
        if !self.is_whole || !value.is_empty() {
            return out.extend(value);
        }
        if self.key.is_bare() {
            return out.extend(key);
        }
        let Ok(()) = self.key.decode::<Infallible>(key, &mut Bytes::new(), |column, text| {
            if column > 0 {
                self.writer.begin(column, out);
            }
            out.extend(text.unwrap_or_default());
            Ok(())
        });
    }
}
