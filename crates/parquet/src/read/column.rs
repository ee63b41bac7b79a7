//! One column of a row group: from its pages to the places of its values.

use std::ops::Range;

use parquet::basic::{CompressionCodec, Type as Physical};
use spillfold_cell::Type;
use spillfold_cell::batch::{Column, Span};
use spillfold_memory::{Bytes, simd};
use spillfold_record::block::load;
use spillfold_split::StoredFile;

use super::expand::expand;
use super::room::Room;
use super::selection::ColumnChunk;
use super::window::Window;
use crate::bits::Runs;
use crate::codec::Decompressor;
use crate::fault::{Decoded, Fault, check, damaged};
use crate::page::{self, Header, encoding};
use crate::schema::Stored;

const LACKS_VALUES: &str = "a page lacks values";
const PAST_DICTIONARY: &str = "an index is past its dictionary";

/// What the columns of a row group share.
pub(super) struct Shared<'a> {
    pub file: StoredFile<'a>,
    pub room: Room,
    pub windows: Vec<Window>,
    pub decompressor: Decompressor,
}

/// Where the next values of a page are.
enum Values {
    /// From this byte of the page, or of its expansion.
    Plain { at: usize, is_expanded: bool },
    /// In the dictionary. Booleans count as indexes into one of two bytes.
    Indexes(Runs),
}

pub(super) struct ColumnReader {
    stored: Stored,
    codec: CompressionCodec,
    window: usize,
    /// The pages that are yet to be read, and how many rows they must have.
    unread: Range<u64>,
    unread_rows: u64,
    dictionary: Bytes,
    entries: usize,
    /// Where each entry starts, if they differ in length, and then where a next one would.
    entry_starts: Bytes,
    page: Bytes,
    expanded: Bytes,
    /// How many rows the page has left.
    pub left: usize,
    levels: Runs,
    values: Values,
    /// The values of the current rows, if they are even, or are decimals that are not stored as we hold them.
    converted: Bytes,
    /// Their width if they are even, and otherwise their places, or those of the entries that they have codes for.
    even: Option<usize>,
    spans: Vec<Span>,
    codes: Vec<u8>,
}

impl ColumnReader {
    pub fn new(stored: Stored, chunk: &ColumnChunk, rows: u64, window: usize) -> Self {
        let is_bool = stored.physical == Physical::BOOLEAN;
        Self {
            stored,
            codec: chunk.codec,
            window,
            unread: chunk.bytes.clone(),
            unread_rows: rows,
            dictionary: if is_bool { Bytes::from(&[0, 1][..]) } else { Bytes::new() },
            entries: if is_bool { 2 } else { 0 },
            entry_starts: Bytes::new(),
            page: Bytes::new(),
            expanded: Bytes::new(),
            left: 0,
            levels: Runs::default(),
            values: Values::Plain { at: 0, is_expanded: false },
            converted: Bytes::new(),
            even: None,
            spans: Vec::new(),
            codes: Vec::new(),
        }
    }

    /// Moves on to a page with rows left, if this one has none.
    pub fn turn_page(&mut self, shared: &mut Shared<'_>) -> Decoded<()> {
        while self.left == 0 {
            let Shared { file, room, windows, decompressor } = shared;
            let window = &mut windows[self.window];
            let header = window.header(&mut self.unread.start, self.unread.end, file, room)?;
            let stored = window.get(self.unread.start, header.stored_len, file, room)?;
            self.unread.start += stored.len() as u64;
            check(
                header.checksum.is_none_or(|sum| sum == crc32fast::hash(stored)),
                "a page fails its checksum",
            )?;
            let target = match header.kind {
                page::DICTIONARY if self.stored.physical != Physical::BOOLEAN => &mut self.dictionary,
                page::DATA | page::DATA_V2 => &mut self.page,
                _ => return Err(damaged("a page is of no known kind")),
            };
            room.fit(target, header.len)?;
            let levels_len = header.repetitions_len + header.levels_len;
            check(levels_len <= header.len.min(stored.len()), "levels run past their page")?;
            let (levels, values) = target.extend_uninit(header.len).split_at_mut(levels_len);
            levels.copy_from_slice(&stored[..levels_len]);
            let codec = if header.is_uncompressed { CompressionCodec::UNCOMPRESSED } else { self.codec };
            decompressor.decompress(codec, &stored[levels_len..], values)?;
            window.shrink(self.unread.start, room)?;
            match header.kind {
                page::DICTIONARY => self.index_dictionary(&header, room)?,
                _ => self.begin_page(&header, room)?,
            }
        }
        Ok(())
    }

    fn index_dictionary(&mut self, header: &Header, room: &mut Room) -> Decoded<()> {
        check(
            matches!(header.encoding, encoding::PLAIN | encoding::PLAIN_DICTIONARY),
            "a dictionary is not plain",
        )?;
        self.entries = header.count;
        check(
            self.entries * self.stored.width.unwrap_or(4) <= self.dictionary.len(),
            "a dictionary lacks entries",
        )?;
        if self.stored.width.is_none() {
            room.fit(&mut self.entry_starts, 4 * (self.entries + 1))?;
            let mut at = 0;
            for _ in 0..self.entries {
                self.entry_starts.put((at as u32).to_le_bytes());
                at = prefixed(&self.dictionary, at)?.end;
            }
            self.entry_starts.put((at as u32).to_le_bytes());
        }
        Ok(())
    }

    fn begin_page(&mut self, header: &Header, room: &mut Room) -> Decoded<()> {
        check(header.count as u64 <= self.unread_rows, "it has more rows than its group")?;
        (self.left, self.unread_rows) = (header.count, self.unread_rows - header.count as u64);
        let levels = match header.kind {
            page::DATA if self.stored.is_optional && header.level_encoding != encoding::RLE => {
                return Err(Fault::Unsupported("an obsolete encoding of nulls".into()));
            }
            page::DATA if self.stored.is_optional => prefixed(&self.page, 0)?,
            _ => header.repetitions_len..header.repetitions_len + header.levels_len,
        };
        let values = levels.end..self.page.len();
        self.levels = Runs::new(levels, 1)?;
        self.values = match (header.encoding, self.stored.physical) {
            (encoding::PLAIN, Physical::BOOLEAN) => Values::Indexes(Runs::of_bits(values)),
            _ if values.is_empty() => Values::Plain { at: values.end, is_expanded: false },
            (encoding::RLE, Physical::BOOLEAN) => {
                Values::Indexes(Runs::new(prefixed(&self.page, values.start)?, 1)?)
            }
            (_, Physical::BOOLEAN) => return Err(damaged("Booleans have an encoding that is not theirs")),
            (encoding::PLAIN, _) => Values::Plain { at: values.start, is_expanded: false },
            (encoding::DICTIONARY | encoding::PLAIN_DICTIONARY, _) => {
                Values::Indexes(Runs::new(values.start + 1..values.end, self.page[values.start].into())?)
            }
            (other, _) => {
                expand(
                    other,
                    &self.page[values],
                    (header.count, self.stored.width),
                    &mut self.expanded,
                    room,
                )?;
                Values::Plain { at: 0, is_expanded: true }
            }
        };
        Ok(())
    }

    /// The current rows, and the bytes that their values are in.
    pub fn values(&self) -> (Column<'_, Span>, &Bytes) {
        match self.even {
            Some(width) => (Column::Even { start: 0, width }, &self.converted),
            None if !self.codes.is_empty() => (Column::Coded(&self.spans, &self.codes), &self.dictionary),
            None if self.stored.is_plain() => (Column::Spans(&self.spans), self.stored_bytes()),
            None => (Column::Spans(&self.spans), &self.converted),
        }
    }

    fn stored_bytes(&self) -> &Bytes {
        match self.values {
            Values::Plain { is_expanded: false, .. } => &self.page,
            Values::Plain { is_expanded: true, .. } => &self.expanded,
            Values::Indexes(_) => &self.dictionary,
        }
    }

    /// Finds the values of the page's next rows, as many as each of the scratch slices has numbers.
    pub fn decode(&mut self, levels: &mut [u32], indexes: &mut [u32]) -> Decoded<()> {
        let count = levels.len();
        self.left -= count;
        let mut present = count;
        if self.stored.is_optional && !self.levels.skip_repeats(&self.page, 1, count)? {
            self.levels.read(&self.page, levels)?;
            check(levels.iter().fold(0, |all, level| all | level) <= 1, "a level is out of range")?;
            present = levels.iter().sum::<u32>() as usize;
        }
        self.even = self
            .stored
            .width
            .filter(|width| matches!(width, 4 | 8) && present == count && self.stored.is_plain());
        self.codes.clear();
        // Every chunk gets a copy of the dictionary, which must be small beside its rows.
        let is_small = self.entries <= 256 && 8 * self.entries + self.dictionary.len() <= 2 * count;
        let has_indexes = matches!(self.values, Values::Indexes(_));
        match self.even {
            None if has_indexes && is_small && present == count && self.stored.is_plain() => {
                return self.read_codes(indexes);
            }
            Some(4) => return self.copy_values::<4>(indexes),
            Some(_) => return self.copy_values::<8>(indexes),
            None => self.spans.resize(count, Span::default()),
        }
        self.find_values(&mut indexes[..present])?;
        if !self.stored.is_plain() {
            self.convert(present)?;
        }
        if present < count {
            // From the end, so that no value is overwritten before it has moved.
            for (row, level) in levels.iter().enumerate().rev() {
                present -= *level as usize;
                self.spans[row] =
                    std::hint::select_unpredictable(*level == 1, self.spans[present], Span::default());
            }
        }
        Ok(())
    }

    fn copy_values<const WIDTH: usize>(&mut self, indexes: &mut [u32]) -> Decoded<()> {
        self.converted.clear();
        let out = self.converted.extend_uninit(indexes.len() * WIDTH);
        match &mut self.values {
            Values::Plain { at, is_expanded } => {
                let values = if *is_expanded { &self.expanded } else { &self.page };
                out.copy_from_slice(values.get(*at..*at + out.len()).ok_or_else(|| damaged(LACKS_VALUES))?);
                *at += out.len();
            }
            Values::Indexes(runs) => {
                runs.read(&self.page, indexes)?;
                let entries = &self.dictionary.as_chunks::<WIDTH>().0[..self.entries];
                for (value, index) in out.as_chunks_mut().0.iter_mut().zip(indexes) {
                    *value = *entries.get(*index as usize).ok_or_else(|| damaged(PAST_DICTIONARY))?;
                }
            }
        }
        Ok(())
    }

    fn find_values(&mut self, indexes: &mut [u32]) -> Decoded<()> {
        let Values::Plain { at, is_expanded } = &mut self.values else {
            return self.read_indexes(indexes).map(|()| self.find_entries(indexes));
        };
        let (values, mut next) = (if *is_expanded { &self.expanded } else { &self.page }, *at);
        let spans = &mut self.spans[..indexes.len()];
        if let Some(width) = self.stored.width {
            spans
                .iter_mut()
                .enumerate()
                .for_each(|(index, span)| *span = Span::new(*at + index * width, width));
            next += spans.len() * width;
        } else {
            for span in spans {
                let value = prefixed(values, next)?;
                (*span, next) = (Span::new(value.start, value.len()), value.end);
            }
        }
        *at = next;
        check(next <= values.len(), LACKS_VALUES)
    }

    fn read_codes(&mut self, indexes: &mut [u32]) -> Decoded<()> {
        self.read_indexes(indexes)?;
        self.codes.extend(indexes.iter().map(|index| *index as u8));
        let all = &mut indexes[..self.entries];
        all.iter_mut().zip(0..).for_each(|(index, entry)| *index = entry);
        self.spans.resize(all.len(), Span::default());
        self.find_entries(all);
        Ok(())
    }

    fn read_indexes(&mut self, indexes: &mut [u32]) -> Decoded<()> {
        let Values::Indexes(runs) = &mut self.values else { unreachable!("the page has indexes") };
        runs.read(&self.page, indexes)?;
        let greatest = simd::widest(
            #[inline(always)]
            || indexes.iter().fold(0, |greatest, index| greatest.max(*index)),
        );
        check(indexes.is_empty() || (greatest as usize) < self.entries, PAST_DICTIONARY)
    }

    fn find_entries(&mut self, indexes: &[u32]) {
        let pairs = self.spans.iter_mut().zip(indexes.iter().map(|index| *index as usize));
        match self.stored.width {
            Some(width) => pairs.for_each(|(span, index)| *span = Span::new(index * width, width)),
            None => pairs.for_each(|(span, index)| {
                let both = u64::from_le_bytes(load(&self.entry_starts, 4 * index));
                let start = both as u32 as usize + 4;
                *span = Span::new(start, (both >> 32) as usize - start);
            }),
        }
    }

    fn convert(&mut self, present: usize) -> Decoded<()> {
        let Stored { kind, physical, .. } = self.stored;
        check(kind != Type::Null || present == 0, "a column of nulls has values")?;
        let (mut converted, mut spans) =
            (std::mem::take(&mut self.converted), std::mem::take(&mut self.spans));
        let (bytes, width) = (self.stored_bytes(), kind.width().expect("decimals have one"));
        converted.clear();
        for span in &mut spans[..present] {
            let value = &bytes[span.start as usize..][..span.size as usize - 1];
            let integer = if matches!(physical, Physical::INT32 | Physical::INT64) {
                Some(kind.integer(value))
            } else {
                big_endian(value)
            };
            let plain = integer
                .and_then(|integer| kind.plain(integer))
                .ok_or_else(|| damaged("a decimal is too large for its type"))?;
            *span = Span::new(converted.len(), width);
            converted.put_first(plain, width);
        }
        (self.converted, self.spans) = (converted, spans);
        Ok(())
    }
}

/// The place of the bytes that follow their length at `at`.
#[inline(always)]
fn prefixed(bytes: &Bytes, at: usize) -> Decoded<Range<usize>> {
    let end = at + 4 + u32::from_le_bytes(load(bytes.padded(), at)) as usize;
    if end <= bytes.len() { Ok(at + 4..end) } else { Err(damaged("a value runs past its page")) }
}

/// A number in two's complement, if it fits.
#[inline]
fn big_endian(bytes: &[u8]) -> Option<i128> {
    let (sign, (extra, digits)) =
        (i128::from(*bytes.first()? as i8 >> 7), bytes.split_at(bytes.len().saturating_sub(16)));
    let integer = digits.iter().fold(sign, |integer, byte| integer << 8 | i128::from(*byte));
    (integer >> 127 == sign && extra.iter().all(|byte| *byte == sign as u8)).then_some(integer)
}
