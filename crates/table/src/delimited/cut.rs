//! Finding where CSV can be cut, without reading more of it than need be.

use memchr::{memchr, memchr3, memrchr2};

use super::Dialect;

/// How much of a chunk's end is tried for a foothold, before all of it is scanned.
const TAIL: usize = 4 << 10;

impl Dialect {
    /// The size of the whole records at the start of `bytes`.
    pub fn whole_records(self, bytes: &[u8]) -> usize {
        // An LF may yet follow a last CR.
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        let mut at = if self.quotes { self.foothold(bytes).unwrap_or(0) } else { 0 };
        let mut whole = at;
        loop {
            let quote = memchr(b'"', &bytes[at..]).filter(|_| self.quotes).map(|quote| at + quote);
            if let Some(end) = memrchr2(b'\n', b'\r', &bytes[at..quote.unwrap_or(bytes.len())]) {
                whole = at + end + 1;
            }
            let Some(next) = quote.and_then(|quote| self.after_quote(bytes, quote)) else { return whole };
            at = next;
        }
    }

    /// The start of a record near the end of `bytes`, found without reading what comes before.
    ///
    /// A line end is either inside quotes or not. Both readings are followed until they agree on a
    /// record's end, as they do soon after any quoted cell. This keeps the serial work on a chunk small.
    fn foothold(self, bytes: &[u8]) -> Option<usize> {
        let mut outside = memrchr2(b'\n', b'\r', &bytes[..bytes.len().checked_sub(TAIL)?])? + 1;
        let mut inside = self.after_record(bytes, after_closing_quote(bytes, outside)?)?;
        while inside != outside {
            let behind = if inside < outside { &mut inside } else { &mut outside };
            *behind = self.after_record(bytes, *behind)?;
        }
        Some(inside)
    }

    /// Where the record that is outside quotes at `at` ends.
    fn after_record(self, bytes: &[u8], mut at: usize) -> Option<usize> {
        loop {
            at += memchr3(b'"', b'\n', b'\r', &bytes[at..])?;
            if bytes[at] != b'"' {
                return Some(at + 1);
            }
            at = self.after_quote(bytes, at)?;
        }
    }

    /// Where reading goes on after a quote that is not inside a quoted cell.
    fn after_quote(self, bytes: &[u8], quote: usize) -> Option<usize> {
        if self.opens_cell(bytes, quote) { after_closing_quote(bytes, quote + 1) } else { Some(quote + 1) }
    }
}

fn after_closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr(b'"', &bytes[at..])? + 1;
        if bytes.get(at) != Some(&b'"') {
            return Some(at);
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delimited::Scanned;

    #[test]
    fn a_cut_is_always_the_last_end_that_the_scan_finds() {
        let mut rng = fastrand::Rng::with_seed(9);
        for round in 0..400 {
            let dialect = Dialect { spaced: round % 2 == 0, ..Dialect::new(b',', true) };
            let alphabet: &[u8] = [&b"a ,\n\r\""[..], b"aaaaaaaaaaa,,,,\n\n\"", b",\n\""][round % 3];
            let mut bytes: Vec<u8> =
                (0..rng.usize(..3 * TAIL)).map(|_| *rng.choice(alphabet).unwrap()).collect();
            // So that the last record is never whole, and the scan's last start is the cut.
            bytes.push(b'z');
            let mut last_start = 0;
            let note = |record: Scanned| {
                last_start = record.place.start;
                Ok::<_, ()>(())
            };
            dialect.scan(&bytes, 0, note).unwrap();
            assert_eq!(dialect.whole_records(&bytes), last_start, "round {round}");
        }
    }
}
