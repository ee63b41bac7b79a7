//! The cell of a concat while the reducer makes it. It may be larger than memory.

use spillfold_cell::packed;
use spillfold_engine::Context;
use spillfold_error::TaskResult;
use spillfold_memory::Bytes;
use spillfold_run::Spool;

use super::item_lists::Overlapping;
use super::partial::ITEMS;
use crate::commands::leaders::{Rank, rank_of};
use crate::writer::{Writer, double_quotes, json_string};

/// Where no text can be refused, it is looked at in pieces of this size.
const PIECE: usize = 4 << 10;

pub(super) struct Concat<'p> {
    waiting: Overlapping,
    cell: Cell<'p>,
}

struct Cell<'p> {
    writer: &'p Writer,
    column: usize,
    separator: &'p [u8],
    has_items: bool,
    needs_quotes: bool,
    /// The text as it will be written, its size, and what follows it but is not yet escaped.
    text: Spool,
    len: usize,
    piece: Bytes,
    scratch: Bytes,
}

impl<'p> Concat<'p> {
    pub fn new(writer: &'p Writer, text: Spool) -> Self {
        let (piece, scratch) = Default::default();
        let cell = Cell {
            writer,
            column: 0,
            separator: &[],
            has_items: false,
            needs_quotes: false,
            text,
            len: 0,
            piece,
            scratch,
        };
        Self { waiting: Overlapping::default(), cell }
    }

    /// Starts on a `column` of the result.
    pub fn begin(&mut self, column: usize, separator: &'p [u8]) {
        let cell = &mut self.cell;
        (cell.column, cell.separator, cell.has_items, cell.needs_quotes, cell.len) =
            (column, separator, false, false, 0);
    }

    /// Takes an item, or a list that starts with the item at `position`. Nothing that comes later is before that.
    #[inline(always)]
    pub fn add(&mut self, position: &[u8], value: &[u8]) -> TaskResult {
        if !self.waiting.is_empty() {
            self.cell.scratch.clear();
            self.cell.scratch.extend(position);
            let bound = rank_of(self.cell.scratch.padded(), 0..position.len());
            self.waiting.take_before(bound, |text| self.cell.add(text))?;
        }
        if value[0] == ITEMS {
            self.waiting.add(value);
            return Ok(());
        }
        self.cell.add(&value[1..])
    }

    /// Writes the cell.
    pub fn end(&mut self, out: &mut Context<'_>) -> TaskResult {
        self.waiting.take_before(Rank::MAX, |text| self.cell.add(text))?;
        self.cell.end_piece()?;
        self.cell.write(out)
    }
}

impl Cell<'_> {
    #[inline(always)]
    fn add(&mut self, text: &[u8]) -> TaskResult {
        let separator = if std::mem::replace(&mut self.has_items, true) { self.separator } else { &[] };
        if matches!(self.writer, Writer::Delimited(dialect) if dialect.quotes) && text.len() < PIECE {
            self.piece.extend(separator);
            self.piece.extend(text);
            return if self.piece.len() < PIECE { Ok(()) } else { self.end_piece() };
        }
        self.end_piece()?;
        self.escape(separator)?;
        self.escape(text)
    }

    fn end_piece(&mut self) -> TaskResult {
        if !self.piece.is_empty() {
            let piece = std::mem::take(&mut self.piece);
            self.escape(&piece)?;
            self.piece = piece;
            self.piece.clear();
        }
        Ok(())
    }

    fn escape(&mut self, part: &[u8]) -> TaskResult {
        self.scratch.clear();
        let written = match self.writer {
            Writer::Json(_) => {
                json_string(part, &mut self.scratch).map(|()| &self.scratch[1..self.scratch.len() - 1])?
            }
            Writer::Delimited(dialect) if dialect.is_special(part) => {
                self.needs_quotes = true;
                dialect.open_quote(part, &mut self.scratch)?;
                double_quotes(part, &mut self.scratch);
                &self.scratch[1..]
            }
            Writer::Delimited(_) => part,
            Writer::Packed(packing) => packing.check_text(self.column, part).map(|()| part)?,
        };
        self.len += written.len();
        Ok(self.text.push(&[written])?)
    }

    fn write(&mut self, out: &mut Context<'_>) -> TaskResult {
        let is_empty_text =
            self.len == 0 && matches!(self.writer, Writer::Delimited(dialect) if dialect.quotes);
        let has_quotes = self.needs_quotes || is_empty_text || matches!(self.writer, Writer::Json(_));
        self.writer.begin(self.column, out.buffer());
        match self.writer {
            Writer::Packed(_) => packed::begin(self.len, out.buffer()),
            _ => out.buffer().put_first([b'"'], has_quotes.into()),
        }
        let step = out.settings().io_size();
        self.text.replay(|chunk| {
            chunk.chunks(step).try_for_each(|part| {
                out.buffer().extend(part);
                out.end_part();
                out.outcome()
            })
        })?;
        self.text.clear();
        out.buffer().put_first([b'"'], has_quotes.into());
        Ok(())
    }
}
