//! A scanner that checks JSON and says where its parts are, without building anything.

use std::borrow::Cow;
use std::ops::Range;

use spillfold_memory::simd;

/// The deepest nesting of arrays and objects.
pub(crate) const MOST_NESTING: u32 = 256;

/// What the scanner expected where it stopped.
pub(crate) type Scan<T = ()> = Result<T, &'static str>;

/// A position in one line of JSON.
pub(crate) struct Scanner<'a> {
    pub text: &'a [u8],
    pub at: usize,
    depth: u32,
    /// Whether the last string had a backslash.
    escaped: bool,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, depth: 0, escaped: false }
    }

    /// A scanner for the values of the object that `text` is.
    #[inline]
    pub fn inside_object(text: &'a [u8]) -> Self {
        Self { depth: 1, ..Self::new(text) }
    }

    /// Runs a step that is not inlined on a copy, so that this scanner can stay in registers.
    #[inline(always)]
    pub fn apart<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        let mut copy = Self { ..*self };
        let outcome = step(&mut copy);
        self.at = copy.at;
        outcome
    }

    /// Scans a line that is one object. `member` gets each name, and must scan that member's value.
    #[inline(always)]
    pub fn line(mut self, member: impl FnMut(&mut Self, &[u8]) -> Scan) -> Result<(), String> {
        let scanned = match self.peek() {
            b'{' => self.object(member),
            _ => Err("an object in { }"),
        };
        self.peek();
        let rest = if self.at == self.text.len() { Ok(()) } else { Err("the end of the line") };
        scanned.and(rest).map_err(|expected| {
            format!(
                "expected {expected} at byte {} of the line; JSON Lines has one whole object on each line \
                 (`jq -c '.[]'` makes it from an array), and --format lines reads any text",
                self.at + 1
            )
        })
    }

    /// The next byte that is not white space, or 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.text.get(self.at) {
                Some(b' ' | b'\t' | b'\r') => self.at += 1,
                byte => return byte.copied().unwrap_or(0),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.text.get(self.at) == Some(&byte) || self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    /// Scans the items between the bracket that is next and `close`.
    #[inline(always)]
    fn items(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Scan) -> Scan {
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        if self.depth > MOST_NESTING {
            return Err("no more than 256 levels of nesting");
        }
        let mut more = !self.eat(close);
        while more {
            item(self)?;
            more = self.eat(b',');
            if !more && !self.eat(close) {
                return Err("a comma or a closing bracket");
            }
        }
        self.depth -= 1;
        Ok(())
    }

    /// Scans the object that is next.
    #[inline(always)]
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &[u8]) -> Scan) -> Scan {
        self.items(b'}', |scanner| {
            if scanner.peek() != b'"' {
                return Err("a name in double quotes");
            }
            let start = scanner.at;
            scanner.string()?;
            let (token, escaped) = (&scanner.text[start..scanner.at], scanner.escaped);
            if !scanner.eat(b':') {
                return Err("a colon");
            }
            let unescaped = escaped.then(|| text_of(token));
            member(scanner, unescaped.as_deref().unwrap_or(&token[1..token.len() - 1]))
        })
    }

    /// Scans any value, and returns where it is.
    #[inline(always)]
    pub fn value(&mut self) -> Scan<Range<usize>> {
        let start = self.at;
        match self.text.get(start) {
            Some(b'"') => self.string()?,
            Some(b'0'..=b'9') => self.number()?,
            _ => return self.apart(Self::other),
        }
        Ok(start..self.at)
    }

    fn other(&mut self) -> Scan<Range<usize>> {
        let first = self.peek();
        let start = self.at;
        match first {
            b'"' => self.string(),
            b'0'..=b'9' => self.number(),
            b'{' => self.object(|scanner, _| scanner.value().map(drop)),
            b'[' => self.items(b']', |scanner| scanner.value().map(drop)),
            b'-' if self.text.get(self.at + 1) != Some(&b'I') => {
                self.at += 1;
                self.number()
            }
            _ => {
                // The last three are not JSON, but Python writes them.
                let words: [&[u8]; 6] = [b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity"];
                self.at +=
                    words.iter().find(|word| self.text[self.at..].starts_with(word)).ok_or("a value")?.len();
                Ok(())
            }
        }
        .map(|()| start..self.at)
    }

    /// The next eight bytes, with zeros past the end.
    #[inline(always)]
    fn word(&self) -> u64 {
        let rest = &self.text[self.at..];
        match (rest.first_chunk(), self.text.last_chunk()) {
            (Some(word), _) => u64::from_le_bytes(*word),
            (None, Some(last)) => u64::from_le_bytes(*last) >> 8 >> (56 - 8 * rest.len()),
            (None, None) => rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Scan {
        (self.at, self.escaped) = (self.at + 1, false);
        loop {
            let word = self.word();
            let stops = below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1) | below(word, 0x20);
            self.at += stops.trailing_zeros() as usize / 8;
            if stops == 0 {
                continue;
            }
            match self.text[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => self.at += 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => {
                    self.at += 6
                }
                [b'\\', ..] => return Err("a valid escape"),
                _ => return Err("a closing quote"),
            }
            self.escaped = true;
        }
        self.at += 1;
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Scan<usize> {
        let start = self.at;
        loop {
            let word = self.word() ^ (ONES * 0x30);
            let others = (word.wrapping_add(ONES * 0x76) | word) & (ONES << 7);
            self.at += others.trailing_zeros() as usize / 8;
            if others != 0 {
                return if self.at > start { Ok(self.at - start) } else { Err("a digit") };
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Scan {
        let start = self.at;
        if self.digits()? > 1 && self.text[start] == b'0' {
            self.at = start;
            return Err("a number without a leading zero");
        }
        if self.text.get(self.at) == Some(&b'.') {
            self.at += 1;
            self.digits()?;
        }
        if let [b'e' | b'E', sign, ..] = self.text[self.at..] {
            self.at += 1 + usize::from(sign == b'+' || sign == b'-');
            self.digits()?;
        }
        Ok(())
    }
}

const ONES: u64 = u64::MAX / 255;

/// The top bit of each byte that is less than `limit`. Only the lowest is certain.
#[inline(always)]
fn below(word: u64, limit: u64) -> u64 {
    word.wrapping_sub(ONES * limit) & !word & (ONES << 7)
}

/// The text of a checked value: a string's contents, nothing for `null`, and anything else as it is written.
#[inline(always)]
pub(crate) fn text_of(token: &[u8]) -> Cow<'_, [u8]> {
    match token {
        [b'"', inner @ .., b'"'] if !simd::contains_any(inner, [b'\\']) => inner.into(),
        [b'"', ..] => unescape(token).into(),
        b"null" => Cow::Borrowed(&[]),
        _ => token.into(),
    }
}

/// As bytes, serde_json keeps lone surrogates and text that is not UTF-8, so distinct strings stay distinct.
fn unescape(token: &[u8]) -> Vec<u8> {
    struct AsBytes;
    impl serde::de::Visitor<'_> for AsBytes {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.into())
        }
    }
    serde::Deserializer::deserialize_bytes(&mut serde_json::Deserializer::from_slice(token), AsBytes)
        .expect("the scanner has checked its escapes")
}

/// Calls `each` with the name and the written value of each member of a line.
pub(crate) fn members<'a>(line: &'a [u8], mut each: impl FnMut(&[u8], &'a [u8])) -> Result<(), String> {
    Scanner::new(line).line(|scanner, name| scanner.value().map(|place| each(name, &line[place])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_what_serde_json_accepts() {
        let mut rng = fastrand::Rng::with_seed(10);
        let valid = r#"{"a": [1, -0.5e+3, true, null, {}], "b\u00e9\ud800": "x\n\"yz0123456789", "c": {"d": 1234567890123}}"#;
        for _ in 0..20_000 {
            let mut line = valid.as_bytes().to_vec();
            for _ in 0..rng.u8(..3) {
                let at = rng.usize(..line.len());
                match rng.u8(..3) {
                    0 => drop(line.remove(at)),
                    1 => line.truncate(at + 1),
                    _ => line[at] = *rng.choice(b"{}[]\",:\\0e.-u \t\x01").unwrap(),
                }
                line.push(b' ');
            }
            let expected = serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_ok()
                && line.trim_ascii().starts_with(b"{");
            let scanned = members(&line, |_, value| drop(text_of(value)));
            assert_eq!(scanned.is_ok(), expected, "{}", line.escape_ascii());
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        let line = format!(r#"{{"a":{}"#, "[".repeat(1 << 20));
        assert!(members(line.as_bytes(), |_, _| {}).unwrap_err().contains("256 levels"));
    }
}
