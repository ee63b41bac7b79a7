//! The types of columns.

use std::fmt;

use spillfold_record::block::load;

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type {
    /// `true` or `false`.
    Bool,
    /// A whole number.
    Int {
        /// 8, 16, 32 or 64.
        bits: u8,
        /// Whether it may be negative.
        signed: bool,
    },
    /// A float of 32 bits.
    Float,
    /// A float of 64 bits.
    Double,
    /// An exact decimal.
    Decimal {
        /// How many digits it may have, up to 38.
        precision: u8,
        /// How many of them follow the point.
        scale: u8,
    },
    /// A day.
    Date,
    /// A time of day.
    Time {
        /// What it counts.
        unit: Unit,
        /// Whether it is in UTC.
        utc: bool,
    },
    /// A day and a time.
    Timestamp {
        /// What it counts.
        unit: Unit,
        /// Whether it is an instant, rather than what a clock somewhere showed.
        utc: bool,
    },
    /// The timestamp of Spark and Hive, which is a Julian day and nanoseconds.
    Int96,
    /// UTF-8.
    Text,
    /// Text that is JSON.
    Json,
    /// Any bytes.
    Binary,
    /// This many bytes.
    Fixed(u32),
    /// A UUID.
    Uuid,
    /// Nothing but nulls.
    Null,
    /// Months, days and milliseconds. It is [opaque](Self::is_opaque).
    Interval,
    /// A float of 16 bits. It is [opaque](Self::is_opaque).
    Half,
}

/// A fraction of a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A thousandth.
    Millis,
    /// A millionth.
    Micros,
    /// A thousand-millionth.
    Nanos,
}

impl Unit {
    /// Every unit, from the largest.
    pub const ALL: [Self; 3] = [Self::Millis, Self::Micros, Self::Nanos];
}

/// All that is known of a column's values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnType {
    /// How they are stored, shown and ordered.
    pub kind: Type,
    /// What else they mean to some readers.
    pub detail: Option<Detail>,
}

/// What Arrow's types can say and Parquet's cannot. It is only passed on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Instants are to be shown in this time zone.
    Zone(Box<str>),
    /// Integers are durations in this unit, or else in seconds.
    Duration(Option<Unit>),
}

impl ColumnType {
    /// Whether the values of `other` mean the same in this column.
    pub fn takes(&self, other: &Self) -> bool {
        let is_same = self.kind == other.kind && (self.detail == other.detail || self.kind.counts_time());
        is_same || other.kind == Type::Null
    }
}

impl From<Type> for ColumnType {
    fn from(kind: Type) -> Self {
        Self { kind, detail: None }
    }
}

impl Type {
    /// The type of counts.
    pub const COUNT: Self = Self::Int { bits: 64, signed: true };

    /// The most digits that a decimal may have.
    pub const MOST_DIGITS: u8 = 38;

    /// The size of a plain value, if all have the same.
    #[inline]
    pub fn width(self) -> Option<usize> {
        Some(match self {
            Self::Text | Self::Json | Self::Binary => return None,
            Self::Bool => 1,
            Self::Half => 2,
            Self::Int { bits: ..=32, .. } | Self::Decimal { precision: ..=9, .. } => 4,
            Self::Float | Self::Date | Self::Time { unit: Unit::Millis, .. } | Self::Null => 4,
            Self::Int { .. } | Self::Decimal { precision: ..=18, .. } => 8,
            Self::Double | Self::Time { .. } | Self::Timestamp { .. } => 8,
            Self::Int96 | Self::Interval => 12,
            Self::Decimal { .. } | Self::Uuid => 16,
            Self::Fixed(len) => len as usize,
        })
    }

    /// Whether it is an integer, a float or a decimal.
    #[inline]
    pub fn is_number(self) -> bool {
        matches!(self, Self::Int { .. } | Self::Decimal { .. }) || self.is_float()
    }

    /// Whether it is a float of 32 or 64 bits.
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// Whether it counts days or fractions of a second.
    #[inline]
    pub fn counts_time(self) -> bool {
        matches!(self, Self::Date | Self::Time { .. } | Self::Timestamp { .. })
    }

    /// Whether a plain value is its own text.
    #[inline]
    pub fn is_bytes(self) -> bool {
        matches!(self, Self::Text | Self::Json | Self::Binary | Self::Fixed(_))
    }

    /// Whether its values are numbers, or text that may be.
    pub fn has_numbers(self) -> bool {
        self.is_number() || self.is_bytes() || self == Self::Null
    }

    /// The type that holds the text of any value.
    pub fn as_text(self) -> Self {
        if matches!(self, Self::Binary | Self::Fixed(_)) { Self::Binary } else { Self::Text }
    }

    /// Whether it has neither text nor order here, and can only be carried from Parquet to Parquet.
    pub fn is_opaque(self) -> bool {
        matches!(self, Self::Interval | Self::Half)
    }

    /// Whether it is an integer that is never negative.
    #[inline]
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::Int { signed: false, .. })
    }

    /// How many digits of its [`integer`](Self::integer) follow the point.
    #[inline]
    pub fn scale(self) -> u8 {
        if let Self::Decimal { scale, .. } = self { scale } else { 0 }
    }

    /// What is stored for an integer, a decimal or a type that [counts time](Self::counts_time).
    #[inline(always)]
    pub fn integer(self, plain: &[u8]) -> i128 {
        match (plain.len(), self.is_unsigned()) {
            (4, false) => i32::from_le_bytes(load(plain, 0)).into(),
            (4, true) => u32::from_le_bytes(load(plain, 0)).into(),
            (8, false) => i64::from_le_bytes(load(plain, 0)).into(),
            (8, true) => u64::from_le_bytes(load(plain, 0)).into(),
            _ => i128::from_be_bytes(load(plain, 0)),
        }
    }

    /// The inverse of [`integer`](Self::integer): the plain value is at the start of the array.
    /// Returns `None` if it does not fit.
    #[inline]
    pub fn plain(self, integer: i128) -> Option<[u8; 16]> {
        let width = self.width()?;
        let plain = if width == 16 { integer.to_be_bytes() } else { integer.to_le_bytes() };
        (self.integer(&plain[..width]) == integer).then_some(plain)
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["ms", "us", "ns"][*self as usize])
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail {
            Some(Detail::Duration(Some(unit))) => write!(f, "duration({unit})"),
            Some(Detail::Duration(None)) => f.write_str("duration(s)"),
            _ => self.kind.fmt(f),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut clock =
            |name, unit: &Unit, utc: &bool| write!(f, "{name}({unit}{})", if *utc { ", UTC" } else { "" });
        match self {
            Self::Time { unit, utc } => clock("time", unit, utc),
            Self::Timestamp { unit, utc } => clock("timestamp", unit, utc),
            Self::Int { bits, signed } => write!(f, "{}int{bits}", if *signed { "" } else { "u" }),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision}, {scale})"),
            Self::Int96 => f.write_str("timestamp(int96)"),
            Self::Fixed(len) => write!(f, "binary({len})"),
            Self::Half => f.write_str("float16"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}
