//! Values as text. Equal values have the same text whatever their width or unit, and no others do.

use std::io::Write;

use spillfold_memory::Bytes;
use spillfold_record::block::load;

use crate::{Type, Unit};

const SECONDS_PER_DAY: i64 = 86_400;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;

impl Type {
    /// Appends the text of a value: `-1.50`, `true`, `2024-02-29 23:59:59.5+00:00`. A float is the
    /// shortest decimal that reads back as it.
    pub fn write_text(self, plain: &[u8], out: &mut Bytes) {
        match self {
            Self::Bool => out.extend(if plain[0] == 0 { b"false" } else { b"true" }),
            Self::Int { .. } | Self::Decimal { .. } => {
                let (mut digits, integer) = (itoa::Buffer::new(), self.integer(plain));
                let digits = match i64::try_from(integer) {
                    Ok(small) => digits.format(small),
                    Err(_) => digits.format(integer),
                };
                write_with_point(digits, self.scale().into(), out);
            }
            Self::Float => {
                out.extend(zmij::Buffer::new().format(f32::from_le_bytes(load(plain, 0))).as_bytes())
            }
            Self::Double => {
                out.extend(zmij::Buffer::new().format(f64::from_le_bytes(load(plain, 0))).as_bytes())
            }
            Self::Date => write_date(self.integer(plain) as i64, out),
            Self::Time { unit, utc } => write_time(self.integer(plain) as i64, unit, utc, out),
            Self::Timestamp { unit, utc } => {
                let (ticks, per_day) = (self.integer(plain) as i64, unit.per_second() * SECONDS_PER_DAY);
                write_date(ticks.div_euclid(per_day), out);
                out.push(b' ');
                write_time(ticks.rem_euclid(per_day), unit, utc, out);
            }
            Self::Int96 => {
                write_date(i64::from(i32::from_le_bytes(load(plain, 8))) - JULIAN_DAY_OF_1970, out);
                out.push(b' ');
                write_time(i64::from_le_bytes(load(plain, 0)), Unit::Nanos, false, out);
            }
            Self::Uuid => {
                for (index, byte) in plain.iter().enumerate() {
                    out.put_first([b'-'], matches!(index, 4 | 6 | 8 | 10).into());
                    out.put([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
                }
            }
            _ => out.extend(plain),
        }
    }

    /// The plain value for a number, or for a count of days or of the unit, at the start of the array.
    /// Returns `None` if the type cannot hold it. Only a float is rounded.
    pub fn parse_number(self, text: &[u8]) -> Option<[u8; 16]> {
        let text = str::from_utf8(text).ok()?;
        match self {
            Self::Float => Some(u128::from(text.parse::<f32>().ok()?.to_bits()).to_le_bytes()),
            Self::Double => Some(u128::from(text.parse::<f64>().ok()?.to_bits()).to_le_bytes()),
            Self::Decimal { precision, scale } => {
                let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
                let more = u32::from(scale).checked_sub(decimals.len() as u32)?;
                let mut digits = whole.trim_start_matches('-').bytes().chain(decimals.bytes());
                let size = digits
                    .try_fold(0i128, |size, digit| {
                        size.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
                    })?
                    .checked_mul(10i128.pow(more))
                    .filter(|size| *size < 10i128.pow(precision.into()))?;
                self.plain(if whole.starts_with('-') { -size } else { size })
            }
            _ => self.plain(text.parse().ok()?),
        }
    }
}

impl Unit {
    fn per_second(self) -> i64 {
        [1_000, 1_000_000, 1_000_000_000][self as usize]
    }
}

/// Appends the digits of an integer, with a point before the last `scale` of them.
#[inline]
pub fn write_with_point(mantissa: &str, scale: usize, out: &mut Bytes) {
    let mut digits = mantissa.as_bytes();
    if let [b'-', unsigned @ ..] = digits {
        out.push(b'-');
        digits = unsigned;
    }
    let (whole, decimals) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        (decimals.len()..scale).for_each(|_| out.push(b'0'));
        out.extend(decimals);
    }
}

fn two_digits(number: u64) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

/// A day of the Gregorian calendar, counted from 1970. The year before 1 is 0, as in ISO 8601.
fn write_date(days: i64, out: &mut Bytes) {
    // The calendar repeats every 400 years. Counted from March, a year ends with its leap day.
    let (era, day) = ((days + 719_468).div_euclid(146_097), (days + 719_468).rem_euclid(146_097) as u64);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    match era * 400 + year as i64 + i64::from(month >= 10) {
        year @ 0..=9999 => {
            [year / 100, year % 100].into_iter().for_each(|half| out.put(two_digits(half as u64)))
        }
        year => _ = write!(out, "{year:+05}"),
    }
    for part in [(month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1] {
        out.push(b'-');
        out.put(two_digits(part));
    }
}

/// A time outside the day is shown as it is.
fn write_time(ticks: i64, unit: Unit, utc: bool, out: &mut Bytes) {
    let (size, per_second) = (ticks.unsigned_abs(), unit.per_second() as u64);
    let seconds = size / per_second;
    out.put_first([b'-'], (ticks < 0).into());
    match seconds / 3600 {
        hours @ ..100 => out.put(two_digits(hours)),
        hours => _ = write!(out, "{hours}"),
    }
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        out.put(two_digits(part));
    }
    if size % per_second > 0 {
        out.push(b'.');
        // The leading 1 keeps the zeros after the point.
        let mut digits = itoa::Buffer::new();
        out.extend(digits.format(per_second + size % per_second)[1..].trim_end_matches('0').as_bytes());
    }
    out.put_first(*b"+00:00", if utc { 6 } else { 0 });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(kind: Type, number: &str) -> Option<String> {
        let mut out = Bytes::new();
        kind.write_text(&kind.parse_number(number.as_bytes())?[..kind.width()?], &mut out);
        String::from_utf8(out.to_vec()).ok()
    }

    #[test]
    fn days_and_times_are_shown_as_iso_8601_has_them() {
        let micros = Type::Timestamp { unit: Unit::Micros, utc: true };
        for (kind, number, text) in [
            (Type::Date, "19782", "2024-02-29"),
            (Type::Date, "-719529", "-0001-12-31"),
            (Type::Date, "2932897", "+10000-01-01"),
            (micros, "-1", "1969-12-31 23:59:59.999999+00:00"),
            (micros, "50000", "1970-01-01 00:00:00.05+00:00"),
            (
                Type::Timestamp { unit: Unit::Nanos, utc: false },
                "-9223372036854775808",
                "1677-09-21 00:12:43.145224192",
            ),
            (Type::Time { unit: Unit::Millis, utc: false }, "86400000", "24:00:00"),
        ] {
            assert_eq!(shown(kind, number).unwrap(), text);
        }
    }

    #[test]
    fn a_number_fits_exactly_or_not_at_all() {
        let money = Type::Decimal { precision: 20, scale: 2 };
        assert_eq!(shown(money, "-0.5").unwrap(), "-0.50");
        assert_eq!(shown(money, "999999999999999999.99").unwrap(), "999999999999999999.99");
        assert_eq!([shown(money, "1000000000000000000"), shown(money, "0.001")], [None, None]);
        assert_eq!(shown(Type::COUNT, "9223372036854775808"), None);
        assert_eq!(shown(Type::Int { bits: 64, signed: false }, "-1"), None);
        assert_eq!(shown(Type::Float, "0.1").unwrap(), "0.1");
    }
}
