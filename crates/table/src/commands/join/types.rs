//! Keys whose columns have different types on the two sides of a join.

use spillfold_cell::{ColumnType, Type};

/// Whether two types can have equal values: as numbers if `numeric`, and otherwise as text.
pub(super) fn can_match(left: &ColumnType, right: &ColumnType, numeric: bool) -> bool {
    let (a, b) = (left.kind, right.kind);
    let family = |kind| match kind {
        Type::Time { utc, .. } => Some((false, utc)),
        Type::Timestamp { utc, .. } => Some((true, utc)),
        Type::Int96 => Some((true, false)),
        _ => None,
    };
    match numeric {
        // Durations in different units must not.
        true => a.has_numbers() && b.has_numbers() && (left.detail.is_none() || right.detail.is_none()),
        false => {
            [a, b].iter().any(|kind| kind.is_bytes() || *kind == Type::Null)
                || family(a).is_some() && family(a) == family(b)
        }
    }
}

/// The type of a left column of the key that also holds the keys of right rows.
pub(super) fn holding_both(left: &ColumnType, right: &ColumnType) -> ColumnType {
    let is_widest_unsigned = |kind| kind == Type::Int { bits: 64, signed: false };
    let kind = match (left.kind, right.kind) {
        _ if left.takes(right) => return left.clone(),
        (Type::Null, _) => return right.clone(),
        (a @ Type::Int { .. }, b @ Type::Int { .. }) => {
            match is_widest_unsigned(a) || is_widest_unsigned(b) {
                true => Type::Decimal { precision: 20, scale: 0 },
                false => Type::COUNT,
            }
        }
        (a, b) if a.as_text() == Type::Binary || b.as_text() == Type::Binary => Type::Binary,
        _ => Type::Text,
    };
    kind.into()
}
