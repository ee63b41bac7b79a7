//! Taking CSV apart.
//!
//! A quote opens a cell only at the cell's start, and is plain text elsewhere. LF, CRLF and CR end a
//! record outside quotes. Scanning and [cutting](cut) follow those rules, even through a bad record.

mod cut;

use std::ops::Range;

use memchr::{memchr, memrchr};
use spillfold_memory::simd;
use spillfold_split::lines::SCAN_SIZE;

/// The most cells that a row may have.
pub(crate) const MOST_COLUMNS: usize = 100_000;

/// How a file separates and quotes its cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub quotes: bool,
    /// Whether a space after a delimiter belongs to the delimiter, as in `a, b, c`.
    pub spaced: bool,
}

/// What a record holds beside plain cells, from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Quoting {
    None,
    /// Quotes around cells, or as plain text inside unquoted ones.
    Simple,
    /// Doubled quotes inside quoted cells.
    Escaped,
    TextAfterQuote,
    Unclosed,
    TooWide,
}

/// One record, which may be blank.
#[derive(Clone, Debug)]
pub(crate) struct Scanned<'a> {
    pub place: Range<usize>,
    /// Where each cell starts, with its quotes, and then one past where the record ends.
    pub starts: &'a [u32],
    pub quoting: Quoting,
    pub spaced: bool,
}

/// The offsets of delimiters, quotes and line ends, found a window at a time.
struct Marks<'a> {
    bytes: &'a [u8],
    needles: [u8; 4],
    found: Vec<u32>,
    scanned: usize,
}

impl Marks<'_> {
    /// Takes the mark at `index`, or the first of the next window that has any.
    #[inline(always)]
    fn next(&mut self, index: &mut usize) -> Option<usize> {
        if *index >= self.found.len() {
            *index = 0;
            self.refill();
        }
        let mark = *self.found.get(*index)?;
        *index += 1;
        Some(mark as usize)
    }

    #[inline(never)]
    fn refill(&mut self) {
        self.found.clear();
        while self.found.is_empty() && self.scanned < self.bytes.len() {
            let window = &self.bytes[self.scanned..self.bytes.len().min(self.scanned + SCAN_SIZE)];
            simd::find_all(window, self.needles, self.scanned as u32, &mut self.found);
            self.scanned += window.len();
        }
    }
}

/// Follows quotes through records 64 bytes at a time, with a bit for each byte.
struct Survey {
    /// All ones if quotes count.
    quotes: u64,
    /// All ones inside a quoted cell; and 1 if the last byte ended a cell, or closed a quote.
    inside: u64,
    after_end: u64,
    after_closer: u64,
    has_quotes: bool,
    /// Not 0 once a quote has stood anywhere but at the edge of a cell.
    strays: u64,
    /// The LFs and CRs outside quotes.
    rows: usize,
    returns: usize,
}

impl Survey {
    fn new(quotes: bool) -> Self {
        let quotes = u64::from(quotes).wrapping_neg();
        Self {
            quotes,
            inside: 0,
            after_end: 1,
            after_closer: 0,
            has_quotes: false,
            strays: 0,
            rows: 0,
            returns: 0,
        }
    }

    #[inline(always)]
    fn ends_of_cells(&mut self, [delimiters, feeds, returns, quotes]: [u64; 4]) -> u64 {
        let (quotes, mut inside) = (quotes & self.quotes, self.inside);
        let mut ends = delimiters | feeds | returns;
        // Once there are quotes this is always taken, so it is never mispredicted.
        if self.has_quotes || quotes != 0 {
            // Each bit becomes the parity of the quotes up to it.
            inside ^= [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ bits << shift);
            ends &= !inside;
            let (openers, closers) = (quotes & inside, quotes & !inside);
            self.strays |=
                openers & !(ends << 1 | self.after_end) | (closers << 1 | self.after_closer) & !ends;
            (self.inside, self.after_closer, self.has_quotes) =
                ((inside as i64 >> 63) as u64, closers >> 63, true);
        }
        self.after_end = ends >> 63;
        self.rows += (feeds & !inside).count_ones() as usize;
        self.returns += (returns & !inside).count_ones() as usize;
        ends
    }
}

impl Dialect {
    pub fn new(delimiter: u8, quotes: bool) -> Self {
        Self { delimiter, quotes, spaced: false }
    }

    /// Hands on the records at the start of `bytes` for as long as they have `width` cells, the same line
    /// end, and quotes only around whole cells, and returns their size. For those, the places of delimiters and
    /// line ends are already the starts of cells: `each` gets them, how many a record takes, and if there are quotes.
    pub fn scan_regular<E>(
        self,
        bytes: &[u8],
        width: usize,
        mut each: impl FnMut(&[u32], usize, bool) -> Result<(), E>,
    ) -> Result<usize, E> {
        let (mut starts, mut done) = (Vec::new(), 0);
        while let Some(end) = memrchr(b'\n', &bytes[done..bytes.len().min(done + SCAN_SIZE)])
            .filter(|_| width > 0 && !self.spaced)
        {
            let (window, mut seen) = (&bytes[done..=done + end], Survey::new(self.quotes));
            starts.clear();
            starts.push(done as u32);
            let needles = [self.delimiter, b'\n', b'\r', b'"'];
            simd::find_chosen(
                window,
                needles,
                done as u32 + 1,
                &mut starts,
                #[inline(always)]
                |masks| seen.ends_of_cells(masks),
            );
            let Survey { rows, returns, .. } = seen;
            let stride = width + usize::from(returns > 0);
            let is_whole = |row: &[u32]| {
                let (len, end) = ((row[width] - row[0]) as usize, row[stride] as usize);
                (bytes[end - 1] == b'\n') & (len > width) & (returns == 0 || bytes[end - 2] == b'\r')
            };
            // The window may end inside a quoted cell.
            let Some(starts) = starts.get(..=rows * stride).filter(|_| rows > 0 && seen.strays == 0) else {
                break;
            };
            if returns != 0 && returns != rows
                || !(0..rows).all(|row| is_whole(&starts[row * stride..][..=stride]))
            {
                break;
            }
            each(starts, stride, seen.has_quotes)?;
            done = starts[rows * stride] as usize;
        }
        Ok(done)
    }

    /// Calls `each` with every record of `bytes` from `start`, which is between records.
    #[inline(always)]
    pub fn scan<E>(
        self,
        bytes: &[u8],
        mut start: usize,
        mut each: impl FnMut(Scanned<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let needles = [self.delimiter, b'\n', b'\r', if self.quotes { b'"' } else { b'\n' }];
        let (mut marks, mut index) = (Marks { bytes, needles, found: Vec::new(), scanned: start }, 0);
        let mut starts = vec![0; 64];
        while start < bytes.len() {
            let (mut cells, mut quoting) = (1, Quoting::None);
            starts[0] = start as u32;
            let end = loop {
                let Some(at) = marks.next(&mut index) else { break bytes.len() };
                if bytes[at] == self.delimiter {
                    if cells + 1 >= starts.len() {
                        if cells >= MOST_COLUMNS {
                            (cells, quoting) = (cells - 1, Quoting::TooWide);
                        }
                        starts.resize((2 * cells).min(MOST_COLUMNS) + 1, 0);
                    }
                    starts[cells] = at as u32 + 1;
                    cells += 1;
                } else if bytes[at] != b'"' {
                    break at;
                } else if self.opens_cell(bytes, at) {
                    quoting = quoting.max(self.skip_quoted(&mut marks, &mut index));
                } else {
                    quoting = quoting.max(Quoting::Simple);
                }
            };
            starts[cells] = end as u32 + 1;
            let place = start..end;
            start = end + 1;
            if matches!(bytes[end..], [b'\r', b'\n', ..]) {
                marks.next(&mut index);
                start += 1;
            }
            each(Scanned { place, starts: &starts[..=cells], quoting, spaced: self.spaced })?;
        }
        Ok(())
    }

    /// Takes the marks up to the quote that closes a cell.
    #[inline(always)]
    fn skip_quoted(self, marks: &mut Marks<'_>, index: &mut usize) -> Quoting {
        let mut quoting = Quoting::Simple;
        while let Some(at) = marks.next(index) {
            match marks.bytes[at..] {
                [b'"', b'"', ..] => {
                    marks.next(index);
                    quoting = Quoting::Escaped;
                }
                [b'"', next, ..] if !self.ends_cell(next) => return Quoting::TextAfterQuote,
                [b'"', ..] => return quoting,
                _ => {}
            }
        }
        Quoting::Unclosed
    }

    #[inline(always)]
    fn ends_cell(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    /// Whether a quote that is not inside a quoted cell starts one.
    #[inline(always)]
    fn opens_cell(self, bytes: &[u8], quote: usize) -> bool {
        match bytes[..quote] {
            [.., before, b' '] if self.spaced => before == self.delimiter,
            [.., before] => self.ends_cell(before),
            [] => true,
        }
    }
}

impl Scanned<'_> {
    pub fn width(&self) -> usize {
        self.starts.len() - 1
    }

    /// Whether it is an empty line, spaces, or a spreadsheet's row of empty cells.
    #[inline(always)]
    pub fn is_blank(&self, bytes: &[u8]) -> bool {
        self.place.len() + 1 == self.width()
            || self.width() == 1 && bytes[self.place.clone()].trim_ascii_start().is_empty()
    }

    /// Hands the text of a cell to `take`, in parts. A cell that is not there is empty.
    pub fn unquote(&self, bytes: &[u8], index: usize, mut take: impl FnMut(&[u8])) {
        let Some(&[start, end]) = self.starts.get(index..index + 2) else { return };
        let written = &bytes[start as usize..end as usize - 1];
        let mut text =
            match written.strip_prefix(b" ").filter(|_| self.spaced && index > 0).unwrap_or(written) {
                [b'"', inner @ .., b'"'] if self.quoting != Quoting::None => inner,
                plain => return take(plain),
            };
        while let Some(quote) = memchr(b'"', text) {
            take(&text[..=quote]);
            text = text.get(quote + 2..).unwrap_or_default();
        }
        take(text);
    }

    /// The text of every cell.
    pub fn cells(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let cell = |index| {
            let mut text = Vec::new();
            self.unquote(bytes, index, |part| text.extend_from_slice(part));
            text
        };
        (0..self.width()).map(cell).collect()
    }
}

impl Quoting {
    /// Why the record is bad, if it is.
    pub fn fault(self) -> Option<String> {
        let cause = match self {
            Self::None | Self::Simple | Self::Escaped => return None,
            Self::TextAfterQuote => {
                "a quoted cell has text after its closing quote; double any quote inside it"
            }
            Self::Unclosed => "a quote is opened and never closed; close it",
            Self::TooWide => {
                return Some(format!("the row has more than {MOST_COLUMNS} cells, which is the limit"));
            }
        };
        Some(format!("{cause}, or read quotes as plain text with --no-quotes"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regular_records_are_read_as_the_scan_reads_them() {
        let (mut rng, dialect, mut regular) = (fastrand::Rng::with_seed(10), Dialect::new(b',', true), 0);
        let cells =
            ["a", "bcd", "\"e\"", "\"\"", "\"f,\n\r\"", "", "g\"", "\"h\"i", "\"j\"\"\"", "k\r", "l,"];
        for round in 0..300 {
            let mut cell =
                || cells[if rng.u16(..3000) == 0 { rng.usize(6..cells.len()) } else { rng.usize(..6) }];
            let line_end = ["\n", "\r\n"][round % 2];
            let text: String =
                (0..10 * round).map(|_| format!("{},z,{}{line_end}", cell(), cell())).collect();
            let (mut quick, mut slow) = (Vec::new(), Vec::new());
            let done = dialect.scan_regular(text.as_bytes(), 3, |starts, stride, _| {
                quick.extend(starts.windows(4).step_by(stride).map(|row| (row.to_vec(), true)));
                Ok::<_, ()>(())
            });
            let note = |record: Scanned| {
                slow.push((record.starts.to_vec(), record.quoting <= Quoting::Simple));
                Ok::<_, ()>(())
            };
            dialect.scan(text.as_bytes(), 0, note).unwrap();
            assert!(slow.starts_with(&quick), "round {round}");
            assert_eq!(done, Ok(slow.get(quick.len()).map_or(text.len(), |next| next.0[0] as usize)));
            regular += quick.len();
        }
        assert!(regular > 100_000, "{regular}");
    }
}
