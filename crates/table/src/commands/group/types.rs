//! The types of aggregates.

use spillfold_cell::{ColumnType, Type};

use super::parse::Function;

impl Function {
    /// The type of the result for a column of type `source`, unless that has no such aggregate.
    ///
    /// Numbers in text may have any size and any decimals, so what is exact for them stays text.
    pub fn result_type(&self, source: ColumnType) -> Option<ColumnType> {
        let kind = source.kind;
        let is_extreme = matches!(self, Self::Min | Self::Max);
        if self.is_numeric() && !(kind.has_numbers() || is_extreme && kind.counts_time()) {
            return None;
        }
        let exact = |more: u32| match u8::try_from(u32::from(kind.scale()) + more) {
            _ if kind.is_float() => Type::Double,
            Ok(scale @ ..=Type::MOST_DIGITS) if kind.is_number() && more <= 18 => {
                Type::Decimal { precision: Type::MOST_DIGITS, scale }
            }
            _ => Type::Text,
        };
        let result = match self {
            Self::Rows | Self::Count | Self::DistinctCount => Type::COUNT,
            Self::Mean | Self::Stddev => Type::Double,
            Self::Min | Self::Max if kind.is_bytes() => Type::Text,
            Self::Min | Self::Max | Self::First | Self::Last => return Some(source),
            // A sum of durations is one.
            Self::Sum if source.detail.is_some() => return Some(source),
            Self::Sum if matches!(kind, Type::Int { bits: ..=32, .. }) => Type::COUNT,
            Self::Sum => exact(0),
            Self::Quantile(share) => exact(share.scale()),
            Self::Concat(_) => kind.as_text(),
        };
        Some(result.into())
    }
}
