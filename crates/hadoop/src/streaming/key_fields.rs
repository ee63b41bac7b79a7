//! The `-k` options of Hadoop's `KeyFieldBasedComparator` and `KeyFieldBasedPartitioner`.
//!
//! The engine compares only bytes, so the comparator becomes an encoding:
//!
//! ```text
//! sort key:  one part for each -k | the key itself
//! part:      class (1) | text or digits, none of them 0 | 0        every bit inverted under `r`
//! ```
//!
//! The key at the end gives it back to the reducer, and keeps equal keys together where all parts tie.

use std::io::Write;

use spillfold_engine::Config;
use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_record::{encode_bytes_part, invert};

use super::records::Separator;

const FIELD_SEPARATOR: &str = "mapreduce.map.output.key.field.separator";

/// The classes of a part, in their order.
const MISSING: u8 = 1;
const NEGATIVE: u8 = 2;
const ORDINARY: u8 = 3;
/// A count of digits from this on is written out in full after this byte.
const MANY_DIGITS: u8 = 250;

/// The parts of a key that some options select.
#[derive(Debug)]
pub(super) struct KeyFields {
    separator: Separator,
    specs: Vec<Spec>,
}

/// One `-k`. Fields and characters count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Spec {
    start: (usize, usize),
    /// Field 0 is the end of the key, and character 0 is the end of the field.
    end: (usize, usize),
    numeric: bool,
    reverse: bool,
}

const WHOLE_KEY: Spec = Spec { start: (1, 1), end: (0, 0), numeric: false, reverse: false };

impl Spec {
    fn parse(text: &str) -> Option<Self> {
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        let position = |text: &str, usual_character| {
            let digits = text.trim_end_matches(['n', 'r']);
            let (field, character) = digits.split_once('.').unwrap_or((digits, usual_character));
            field.parse().ok().zip(character.parse().ok())
        };
        let start = position(start, "1").filter(|(field, character)| *field > 0 && *character > 0)?;
        Some(Self {
            start,
            end: position(end, "0")?,
            numeric: text.contains('n'),
            reverse: text.contains('r'),
        })
    }
}

fn parse_options(options: &str) -> Result<Vec<Spec>, String> {
    let (mut specs, mut global, mut words) = (Vec::new(), WHOLE_KEY, options.split_ascii_whitespace());
    while let Some(word) = words.next() {
        if matches!(word, "-n" | "-r" | "-nr") {
            global.numeric |= word.contains('n');
            global.reverse |= word.contains('r');
            continue;
        }
        let ignored = || format!("Hadoop would ignore {word}; write -n, -r, -nr or -k F[.C][nr][,F[.C][nr]]");
        let text = word.strip_prefix("-k").ok_or_else(ignored)?;
        let text = if text.is_empty() { words.next().unwrap_or_default() } else { text };
        specs.push(
            Spec::parse(text)
                .ok_or_else(|| format!("-k{text} is not -k F[.C][nr][,F[.C][nr]], counted from 1"))?,
        );
    }
    for spec in specs.iter_mut().filter(|spec| !spec.numeric && !spec.reverse) {
        (spec.numeric, spec.reverse) = (global.numeric, global.reverse);
    }
    Ok(if specs.is_empty() { vec![global] } else { specs })
}

impl KeyFields {
    /// The fields that the options in property `key` select, if it is set.
    pub fn from_config(config: &Config, key: &str) -> Result<Option<Self>> {
        let Some(options) = config.get::<String>(key)? else { return Ok(None) };
        let specs = parse_options(&options).map_err(|problem| config.refuse(key, problem))?;
        Ok(Some(Self { separator: Separator::from_config(config, FIELD_SEPARATOR)?, specs }))
    }

    /// The first `count` fields.
    pub fn leading(config: &Config, count: usize) -> Result<Self> {
        let specs = vec![Spec { end: (count, 0), ..WHOLE_KEY }];
        Ok(Self { separator: Separator::from_config(config, FIELD_SEPARATOR)?, specs })
    }

    /// The whole key as a number.
    pub fn whole_number(config: &Config) -> Result<Self> {
        Ok(Self { specs: vec![Spec { numeric: true, ..WHOLE_KEY }], ..Self::leading(config, 0)? })
    }

    /// The bytes that `spec` selects, unless the key ends before they start.
    fn select<'k>(&self, spec: &Spec, key: &'k [u8]) -> Option<&'k [u8]> {
        let field_start = |field: usize| match field {
            1 => Some(0),
            _ => self.separator.find(key, field - 1).map(|at| at + self.separator.len()),
        };
        let start = field_start(spec.start.0)?.saturating_add(spec.start.1 - 1);
        let end = match spec.end {
            (0, _) => None,
            (field, 0) => self.separator.find(key, field),
            (field, character) => field_start(field).map(|at| at.saturating_add(character)),
        };
        (start < key.len()).then(|| &key[start..end.unwrap_or(key.len()).clamp(start, key.len())])
    }

    /// The partitioner's hash.
    pub fn hash(&self, key: &[u8]) -> i32 {
        let bytes = self.specs.iter().filter_map(|spec| self.select(spec, key)).flatten();
        java_hash(bytes.map(|byte| i32::from(*byte as i8)))
    }

    /// Appends the sort key of `key`.
    pub fn encode(&self, key: &[u8], out: &mut Bytes) {
        for spec in &self.specs {
            let start = out.len();
            match self.select(spec, key) {
                None => out.put([MISSING, 0]),
                Some(field) if spec.numeric => encode_number(field, out),
                Some(field) => {
                    out.push(ORDINARY);
                    encode_bytes_part(field, out);
                }
            }
            if spec.reverse {
                invert(&mut out[start..]);
            }
        }
        out.extend(key);
    }

    /// The key in a sort key.
    pub fn decode<'k>(&self, sort_key: &'k [u8]) -> &'k [u8] {
        self.specs.iter().fold(sort_key, |rest, spec| {
            let end = memchr::memchr(if spec.reverse { !0 } else { 0 }, rest);
            &rest[end.expect("every part is terminated") + 1..]
        })
    }
}

/// Java's usual hash of a sequence, from 0.
pub(super) fn java_hash(units: impl Iterator<Item = i32>) -> i32 {
    units.fold(0, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit))
}

/// Appends the number at the start of `field` as its count of whole digits and then its digits.
/// Text that is no number is 0.
fn encode_number(field: &[u8], out: &mut Bytes) {
    fn digits(bytes: &[u8]) -> (&[u8], &[u8]) {
        bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    let (whole, rest) = digits(field.strip_prefix(b"-").unwrap_or(field));
    let (fraction, _) = digits(rest.strip_prefix(b".").unwrap_or_default());
    let whole = &whole[whole.iter().take_while(|digit| **digit == b'0').count()..];
    let fraction = &fraction[..fraction.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)];
    let is_negative = field.starts_with(b"-") && whole.len() + fraction.len() > 0;
    out.push(if is_negative { NEGATIVE } else { ORDINARY });
    let start = out.len();
    if whole.len() + 1 < MANY_DIGITS.into() {
        out.push(whole.len() as u8 + 1);
    } else {
        out.push(MANY_DIGITS);
        write!(out, "{:010}", whole.len()).expect("memory takes every write");
    }
    out.extend(whole);
    out.extend(fraction);
    if is_negative {
        // Inverted, this is above every digit, so -1 comes after -1.5.
        out.push(1);
        invert(&mut out[start..]);
    }
    out.push(0);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(options: &str) -> Result<KeyFields> {
        KeyFields::from_config(Config::new().set("options", options), "options").map(Option::unwrap)
    }

    #[track_caller]
    fn assert_ascending(options: &str, keys: &[&str]) {
        let fields = fields(options).unwrap();
        let encode = |key: &&str| {
            let mut out = Bytes::new();
            fields.encode(key.as_bytes(), &mut out);
            assert_eq!(fields.decode(&out), key.as_bytes());
            out.to_vec()
        };
        assert!(keys.iter().map(encode).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn numbers_of_any_length_sort_by_value() {
        let [long, longer] = [248, 249].map(|digits| "9".repeat(digits));
        let longest = format!("1{longer}");
        let negative = [&longest, &longer, &long].map(|digits| format!("-{digits}"));
        let mut keys: Vec<&str> = negative.iter().map(|key| &**key).collect();
        keys.extend([
            "-10", "-1.51", "-1.5", "-1", "-.5", "0", ".05", "1", "1.5x", "02", "10", &long, &longer,
            &longest,
        ]);
        assert_ascending("-n", &keys);
        keys.reverse();
        assert_ascending("-k1nr", &keys);
    }

    #[test]
    fn equal_numbers_leave_the_order_to_the_next_field() {
        assert_ascending("-k1,1n -k2", &["0\ta", "-0.0\tb", "1.50\ta", "01.5\tb"]);
    }

    #[test]
    fn a_missing_field_is_least_and_globals_yield_to_own_flags() {
        assert_ascending("-k2,2", &["z", "y\t\tq", "x\t\0", "w\ta", "v\ta\u{1}"]);
        assert_ascending("-r -k 2.2,2.3 -k1,1n", &["9\taz", "2\tzab-", "10\taab", "1\tqa", "0\tq"]);
    }

    #[test]
    fn the_hash_covers_inner_separators_and_skips_missing_fields() {
        assert_eq!(fields("-k2,2 -k9").unwrap().hash(b"a\thello\tb"), 99_162_322);
        assert_eq!(fields("-k1,2").unwrap().hash(b"a\tb\tc"), (97 * 31 + 9) * 31 + 98);
    }

    #[test]
    fn what_hadoop_would_ignore_is_refused() {
        for options in ["-rn", "-k", "-k0", "-k1.0", "-k1,x", "k1"] {
            assert!(fields(options).is_err(), "{options}");
        }
    }
}
