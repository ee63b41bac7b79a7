//! Reading cells as exact decimal numbers.

use std::ops::Range;

use spillfold_cell::Type;
use spillfold_error::{BadRecord, quoted};
use spillfold_record::block::load;

use crate::{ReadOptions, Row};

/// The most digits, and the largest exponent, that a number may be written with.
const MOST_DIGITS: usize = 1000;
const LARGEST_EXPONENT: i32 = 10_000;

/// A small number has at most this many digits, and at most this many of them after the point.
pub(crate) const SMALL_DIGITS: usize = 18;

/// The powers of ten that fit in 64 bits.
pub(crate) const POWERS: [u64; 20] = {
    let (mut powers, mut exponent) = ([1; 20], 1);
    while exponent < 20 {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// The value of a cell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Number {
    Empty,
    /// A mantissa, and how many of its digits are decimals.
    Small(i64, u8),
    Rare(Box<Rare>),
}

/// A number that does not fit a machine word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rare {
    /// `digits`, which have no leading zero, times ten to the `exponent`.
    Long {
        negative: bool,
        digits: String,
        exponent: i32,
    },
    Infinite {
        negative: bool,
    },
    NotANumber,
}

impl ReadOptions {
    pub(crate) fn point(&self) -> u8 {
        if self.decimal_comma { b',' } else { b'.' }
    }

    /// Whether `text` is one of those that stand for an empty cell.
    #[inline(always)]
    pub(crate) fn is_missing(&self, text: &[u8]) -> bool {
        self.missing.iter().any(|missing| missing.as_bytes() == text)
    }

    /// The mantissa and scale of each such text that is itself a number, such as -999.
    pub(crate) fn missing_numbers(&self) -> impl Iterator<Item = (i64, u8)> {
        self.missing.iter().filter_map(|text| match plain(text.as_bytes(), self.point())? {
            Number::Small(mantissa, scale) => Some((mantissa, scale)),
            _ => None,
        })
    }

    /// A column of `row` as a number.
    #[inline(always)]
    pub(crate) fn number_in(&self, row: &Row<'_>, column: usize) -> Result<Number, BadRecord> {
        let number = match row.type_of(column) {
            Some(kind) => self.number_of(kind, row.cell(column)),
            None => self.number_at(row.data, row.place(column)),
        };
        number.ok_or_else(|| self.not_a_number(row, column))
    }

    /// A plain value as a number, if it is one. A float is its shortest decimal, and a time is its count of units.
    pub(crate) fn number_of(&self, kind: Type, plain: &[u8]) -> Option<Number> {
        let of_text =
            |text: &[u8]| self::plain(text, b'.').or_else(|| general(str::from_utf8(text).ok()?, '.', None));
        match kind {
            _ if kind.is_bytes() || plain.is_empty() => self.number(plain),
            Type::Float => of_text(zmij::Buffer::new().format(f32::from_le_bytes(load(plain, 0))).as_bytes()),
            Type::Double if let Some(number) = with_few_decimals(f64::from_le_bytes(load(plain, 0))) => {
                Some(number)
            }
            Type::Double => {
                of_text(zmij::Buffer::new().format(f64::from_le_bytes(load(plain, 0))).as_bytes())
            }
            _ => match (kind.integer(plain), kind.scale()) {
                (small, scale)
                    if small.unsigned_abs() < POWERS[SMALL_DIGITS].into()
                        && usize::from(scale) <= SMALL_DIGITS =>
                {
                    Some(Number::Small(small as i64, scale))
                }
                (long, scale) => {
                    let digits = if long == 0 { String::new() } else { long.unsigned_abs().to_string() };
                    Some(Number::Rare(Box::new(Rare::Long {
                        negative: long < 0,
                        digits,
                        exponent: -i32::from(scale),
                    })))
                }
            },
        }
    }

    /// The text at `place` as a number, if it is one.
    #[inline(always)]
    pub(crate) fn number_at(&self, data: &[u8], place: Range<usize>) -> Option<Number> {
        if let (mantissa, scale @ ..NOT_SHORT) = Numeral::at(data, place.clone()).read(self.point())
            && !self.is_missing(&data[place.clone()])
        {
            return Some(Number::Small(mantissa, scale));
        }
        self.number(&data[place])
    }

    /// `text` as a number, if it is one.
    pub(crate) fn number(&self, text: &[u8]) -> Option<Number> {
        let text = text.trim_ascii();
        if text.is_empty() || self.is_missing(text) {
            return Some(Number::Empty);
        }
        plain(text, self.point())
            .or_else(|| general(str::from_utf8(text).ok()?.trim(), self.point().into(), self.thousands))
    }

    #[cold]
    pub(crate) fn not_a_number(&self, row: &Row<'_>, column: usize) -> BadRecord {
        let text = String::from_utf8_lossy(row.cell(column));
        let styles = [(false, None), (true, None)].into_iter();
        let styles = styles
            .chain(",. \u{a0}\u{202f}'_".chars().flat_map(|mark| [(false, Some(mark)), (true, Some(mark))]));
        let reads = |(comma, mark): &(bool, Option<char>)| {
            general(text.trim(), if *comma { ',' } else { '.' }, *mark).is_some()
        };
        let spell = |(comma, mark): (bool, Option<char>)| {
            let options =
                [comma.then(|| "--decimal-comma".into()), mark.map(|mark| format!("--thousands \"{mark}\""))];
            let options: Vec<String> = options.into_iter().flatten().collect();
            if options.is_empty() { "no --decimal-comma".into() } else { options.join(" ") }
        };
        let marks_matter = |(comma, mark): &(bool, Option<char>)| {
            mark.is_none_or(|mark| text.contains(mark) && mark != if *comma { ',' } else { '.' })
        };
        let ways: Vec<String> = styles.filter(marks_matter).filter(reads).map(spell).take(2).collect();
        let advice = if !ways.is_empty() {
            format!("read it with {}", ways.join(" or with "))
        } else if text.len() > MOST_DIGITS || text.parse::<f64>().is_ok() {
            format!("a number may have {MOST_DIGITS} digits and an exponent up to {LARGEST_EXPONENT}")
        } else if is_date(text.trim()) {
            "a date is text, so leave out :num, or find the first or last with `top --by`".into()
        } else {
            "if it means no value, say so with --missing TEXT, or set such rows aside with --rejects FILE"
                .into()
        };
        BadRecord(format!(
            "{} in {} is not a number; {advice}",
            quoted(row.cell(column)),
            row.column_name(column)
        ))
    }
}

/// Whether `text` starts as `2024-01-02` does.
fn is_date(text: &str) -> bool {
    let fits = |(byte, like): (u8, u8)| if like == b'0' { byte.is_ascii_digit() } else { byte == like };
    text.len() >= 10 && text.bytes().zip(*b"0000-00-00").all(fits)
}

/// A double whose shortest decimal has at most four decimals, as prices do, without finding its digits.
#[inline]
fn with_few_decimals(value: f64) -> Option<Number> {
    const SCALE: u8 = 4;
    let unit = POWERS[usize::from(SCALE)] as f64;
    let mantissa = (value * unit + 0.5f64.copysign(value)) as i64;
    // No two decimals of 15 digits are the same double, and division rounds as reading does.
    (mantissa.unsigned_abs() < POWERS[15] && mantissa as f64 / unit == value)
        .then_some(Number::Small(mantissa, SCALE))
}

/// The scale that [`Numeral::read`] gives for text that it cannot read.
pub(crate) const NOT_SHORT: u8 = 16;

/// The 16 bytes that end with a cell, as two words.
#[derive(Clone, Copy)]
pub(crate) struct Numeral {
    pub high: u64,
    pub low: u64,
    /// How many of them are the cell without its sign, or 0 if it is too long. A minus sign adds 128.
    pub len: u8,
}

impl Numeral {
    #[inline(always)]
    pub fn at(data: &[u8], place: Range<usize>) -> Self {
        let Some(bytes) = data.get(place.end.wrapping_sub(16)..place.end) else {
            return Self { high: 0, low: 0, len: 0 };
        };
        let len = place.end - place.start;
        let is_negative = bytes[len.wrapping_neg() % 16] == b'-';
        let len = (len as u8).wrapping_add(127 * u8::from(is_negative));
        Self {
            high: u64::from_le_bytes(load(bytes, 0)),
            low: u64::from_le_bytes(load(bytes, 8)),
            len: if (place.end - place.start).wrapping_sub(1) < 16 { len } else { 0 },
        }
    }

    /// Reads digits and perhaps a point, as a mantissa and a scale. It has no branch, so a loop over it runs on vectors.
    #[inline(always)]
    pub fn read(self, point: u8) -> (i64, u8) {
        const ONES: u64 = u64::MAX / 255;
        let len = u64::from(self.len % 128);
        // Digit values, with what stands before the cell as leading zeros.
        let last = |word: u64, count: u64| (word ^ (ONES * 0x30)) & !(u64::MAX >> (4 * count) >> (4 * count));
        let (high, low) = (last(self.high, len.saturating_sub(8).min(8)), last(self.low, len.min(8)));
        // The bytes up to the first point, which move up over it.
        let up_to_point = |digits: u64| {
            let differing = digits ^ (ONES * u64::from(point ^ 0x30));
            let points = differing.wrapping_sub(ONES) & !differing & (ONES << 7);
            if points == 0 { 0 } else { points ^ (points - 1) }
        };
        let low_moved = up_to_point(low);
        let high_moved = if low_moved == 0 { up_to_point(high) } else { u64::MAX };
        let low = ((low << 8 | high >> 56) & low_moved) | (low & !low_moved);
        let high = (high << 8 & high_moved) | (high & !high_moved);
        let scale = (low_moved.leading_zeros() + high_moved.leading_zeros()) / 8 % 16;
        let strays = |digits: u64| digits.wrapping_add(ONES * 0x76) | digits;
        let is_valid = ((strays(high) | strays(low)) & (ONES << 7) == 0) & (len > u64::from(high_moved != 0));
        let value = |digits: u64| {
            let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
            let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
            (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
        };
        let size = value(high) * 100_000_000 + value(low);
        (if self.len < 128 { size } else { -size }, if is_valid { scale as u8 } else { NOT_SHORT })
    }
}

/// Reads a sign, digits and a point, if that makes a small number.
#[inline]
fn plain(text: &[u8], point: u8) -> Option<Number> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (mut mantissa, mut scale) = (0u64, None);
    for (at, byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' if mantissa < POWERS[SMALL_DIGITS - 1] => {
                mantissa = mantissa * 10 + u64::from(byte - b'0')
            }
            _ if *byte == point && scale.is_none() => scale = Some(unsigned.len() - at - 1),
            _ => return None,
        }
    }
    let sign = if unsigned.len() < text.len() { -1 } else { 1 };
    let fits = unsigned.len() > usize::from(scale.is_some())
        && unsigned.len() <= MOST_DIGITS
        && scale.unwrap_or(0) <= SMALL_DIGITS;
    fits.then(|| Number::Small(sign * mantissa as i64, scale.unwrap_or(0) as u8))
}

fn general(text: &str, point: char, thousands: Option<char>) -> Option<Number> {
    let rare = |number| Some(Number::Rare(Box::new(number)));
    let (negative, unsigned) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(unsigned) => (true, unsigned),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    if ["inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word)) {
        return rare(Rare::Infinite { negative });
    } else if unsigned.eq_ignore_ascii_case("nan") {
        return rare(Rare::NotANumber);
    }
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let exponent =
        exponent.parse::<i32>().ok().filter(|exponent| exponent.unsigned_abs() <= LARGEST_EXPONENT as u32)?;
    let (whole, decimals) = mantissa.split_once(point).unwrap_or((mantissa, ""));
    let groups: Vec<&str> = whole.split(|mark| Some(mark) == thousands).take(MOST_DIGITS + 1).collect();
    // Groups of two are Indian; the last has three digits everywhere, which tells 1,234 from 1,5.
    if let [first, middle @ .., last] = &groups[..]
        && !((1..=3).contains(&first.len())
            && middle.iter().all(|group| (2..=3).contains(&group.len()))
            && last.len() == 3)
    {
        return None;
    }
    let digits = groups.concat() + decimals;
    if !(1..=MOST_DIGITS).contains(&digits.len()) || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (digits, exponent) = (digits.trim_start_matches('0'), exponent - decimals.len() as i32);
    let (zeros, scale) = (exponent.max(0) as usize, (-exponent).max(0) as usize);
    if digits.len() + zeros > SMALL_DIGITS || scale > SMALL_DIGITS {
        return rare(Rare::Long { negative, digits: digits.into(), exponent });
    }
    let mantissa = digits.parse().unwrap_or(0) * POWERS[zeros] as i64;
    Some(Number::Small(if negative { -mantissa } else { mantissa }, scale as u8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_readers_agree_with_the_general_one() {
        let mut rng = fastrand::Rng::with_seed(11);
        for _ in 0..50_000 {
            let alphabet: &[u8] =
                if rng.bool() { b"0123456789012345678901234567890." } else { b"09.-/:, \xb0" };
            let bytes: Vec<u8> = (0..24).map(|_| *rng.choice(alphabet).unwrap()).collect();
            let text = &bytes[rng.usize(1..24)..];
            let expected = str::from_utf8(text).ok().and_then(|text| general(text, '.', None));
            let small = expected.clone().filter(|number| matches!(number, Number::Small(..)));
            assert_eq!(plain(text, b'.'), small, "{}", text.escape_ascii());
            if text.len() <= 16 {
                let (mantissa, scale) = Numeral::at(&bytes, 24 - text.len()..24).read(b'.');
                let quick = (scale != NOT_SHORT).then_some(Number::Small(mantissa, scale));
                assert_eq!(quick, expected, "{}", text.escape_ascii());
            }
        }
    }

    #[test]
    fn a_double_is_its_shortest_decimal() {
        let (mut rng, options) = (fastrand::Rng::with_seed(12), ReadOptions::default());
        for _ in 0..20_000 {
            let value: f64 = format!("{}e-{}", rng.i64(..) >> rng.u8(..64), rng.u8(..7)).parse().unwrap();
            let [found, expected] = [
                options.number_of(Type::Double, &value.to_le_bytes()),
                options.number(zmij::Buffer::new().format(value).as_bytes()),
            ]
            .map(|number| crate::decimal::Decimal::of(number.unwrap()).unwrap());
            assert!(found.compare(&expected).is_eq(), "{value}");
        }
    }

    #[test]
    fn reads_numbers_as_people_write_them() {
        let german = ReadOptions {
            decimal_comma: true,
            thousands: Some('.'),
            missing: vec!["NA".into()],
            ..ReadOptions::default()
        };
        let read = |text: &str| german.number(text.as_bytes());
        assert_eq!(read(" -1.234,50 "), Some(Number::Small(-123_450, 2)));
        assert_eq!((read("+1,5e3"), read("NA")), (Some(Number::Small(1500, 0)), Some(Number::Empty)));
        assert_eq!([read("1.5"), read("1e10001"), read("e"), read("0x10")], [None, None, None, None]);
    }
}
