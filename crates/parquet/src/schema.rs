//! Between Parquet's types and ours.

use std::sync::Arc;

use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type as Field};
use spillfold_cell::{ColumnType, Detail, Type, Unit};

const UNITS: [(Unit, TimeUnit); 3] =
    [(Unit::Millis, TimeUnit::MILLIS), (Unit::Micros, TimeUnit::MICROS), (Unit::Nanos, TimeUnit::NANOS)];

/// A column at the top of a file's schema, or in its path.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type, or what it holds that has none here, such as "lists".
    pub kind: Result<ColumnType, &'static str>,
    pub(crate) home: Home,
}

/// Where the values of a column are.
#[derive(Clone, Debug)]
pub(crate) enum Home {
    /// In the file, as this one of the columns that are stored, which include those inside others.
    Leaf(usize),
    /// In the name of a directory, which gives all rows one value or a null.
    Path(Option<Vec<u8>>),
}

/// How a file stores the values of a column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored {
    pub kind: Type,
    pub physical: Physical,
    /// The size of a value, if all have the same.
    pub width: Option<usize>,
    pub is_optional: bool,
}

impl Stored {
    pub fn new(kind: Type, leaf: &ColumnDescriptor) -> Self {
        let width = match leaf.physical_type() {
            Physical::BOOLEAN => Some(1),
            Physical::INT32 | Physical::FLOAT => Some(4),
            Physical::INT64 | Physical::DOUBLE => Some(8),
            Physical::INT96 => Some(12),
            Physical::FIXED_LEN_BYTE_ARRAY => Some(leaf.type_length() as usize),
            Physical::BYTE_ARRAY => None,
        };
        Self { kind, physical: leaf.physical_type(), width, is_optional: leaf.max_def_level() > 0 }
    }

    /// Whether values are stored as we hold them. Only decimals may not be, as writers differ on them.
    pub fn is_plain(self) -> bool {
        self.kind != Type::Null && self.physical == physical(self.kind) && self.width == self.kind.width()
    }
}

pub(crate) fn columns(schema: &SchemaDescriptor, arrow_schema: Option<&[u8]>) -> Vec<Column> {
    let mut leaves = vec![None; schema.root_schema().get_fields().len()];
    (0..schema.num_columns()).for_each(|leaf| leaves[schema.get_column_root_idx(leaf)] = Some(leaf));
    let mut details =
        arrow_schema.and_then(|encoded| crate::arrow::details(encoded, leaves.len())).into_iter().flatten();
    let column = |(field, leaf): (&Arc<Field>, Option<usize>)| {
        let info = field.get_basic_info();
        let kind = match (leaf.filter(|_| field.is_primitive()), info.converted_type()) {
            (Some(leaf), _) if info.repetition() != Repetition::REPEATED => type_of(&schema.column(leaf)),
            (Some(_), _) | (_, ConvertedType::LIST) => Err("lists"),
            (_, ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE) => Err("maps"),
            _ => Err("structs"),
        };
        let detail = details.next().flatten().filter(|detail| match detail {
            Detail::Zone(zone) => matches!(kind, Ok(Type::Timestamp { utc: true, .. })) && &**zone != "UTC",
            Detail::Duration(_) => kind == Ok(Type::COUNT),
        });
        let kind = kind.map(|kind| ColumnType { kind, detail });
        Column { name: field.name().into(), kind, home: Home::Leaf(leaf.unwrap_or(0)) }
    };
    schema.root_schema().get_fields().iter().zip(leaves).map(column).collect()
}

fn type_of(leaf: &ColumnDescriptor) -> Result<Type, &'static str> {
    let unit = |own: &TimeUnit| UNITS.iter().find(|unit| unit.1 == *own).expect("all are listed").0;
    let kind = match leaf.logical_type_ref() {
        Some(LogicalType::Time(time)) => {
            Type::Time { unit: unit(&time.unit), utc: time.is_adjusted_to_u_t_c }
        }
        Some(LogicalType::Timestamp(time)) => {
            Type::Timestamp { unit: unit(&time.unit), utc: time.is_adjusted_to_u_t_c }
        }
        Some(LogicalType::Uuid) => Type::Uuid,
        Some(LogicalType::Float16) => Type::Half,
        Some(LogicalType::Unknown) => return Ok(Type::Null),
        Some(_) if leaf.converted_type() == ConvertedType::NONE => return Err("values of an unknown type"),
        // The other logical types have an older name, which the schema's reader fills in.
        _ => converted_type_of(leaf)?,
    };
    let is_sound = matches!(kind, Type::Decimal { .. }) || Stored::new(kind, leaf).is_plain();
    if is_sound && kind.width() != Some(0) { Ok(kind) } else { Err("values that do not fit their type") }
}

fn converted_type_of(leaf: &ColumnDescriptor) -> Result<Type, &'static str> {
    let int = |bits, signed| Type::Int { bits, signed };
    Ok(match (leaf.converted_type(), leaf.physical_type()) {
        (ConvertedType::NONE, Physical::BOOLEAN) => Type::Bool,
        (ConvertedType::NONE, Physical::INT32) | (ConvertedType::INT_32, _) => int(32, true),
        (ConvertedType::NONE, Physical::INT64) | (ConvertedType::INT_64, _) => int(64, true),
        (ConvertedType::NONE, Physical::INT96) => Type::Int96,
        (ConvertedType::NONE, Physical::FLOAT) => Type::Float,
        (ConvertedType::NONE, Physical::DOUBLE) => Type::Double,
        (ConvertedType::NONE, Physical::BYTE_ARRAY) | (ConvertedType::BSON, _) => Type::Binary,
        (ConvertedType::NONE, _) => Type::Fixed(leaf.type_length() as u32),
        (ConvertedType::UTF8 | ConvertedType::ENUM, _) => Type::Text,
        (ConvertedType::JSON, _) => Type::Json,
        (ConvertedType::INT_8, _) => int(8, true),
        (ConvertedType::INT_16, _) => int(16, true),
        (ConvertedType::UINT_8, _) => int(8, false),
        (ConvertedType::UINT_16, _) => int(16, false),
        (ConvertedType::UINT_32, _) => int(32, false),
        (ConvertedType::UINT_64, _) => int(64, false),
        (ConvertedType::DATE, _) => Type::Date,
        (ConvertedType::TIME_MILLIS, _) => Type::Time { unit: Unit::Millis, utc: true },
        (ConvertedType::TIME_MICROS, _) => Type::Time { unit: Unit::Micros, utc: true },
        (ConvertedType::TIMESTAMP_MILLIS, _) => Type::Timestamp { unit: Unit::Millis, utc: true },
        (ConvertedType::TIMESTAMP_MICROS, _) => Type::Timestamp { unit: Unit::Micros, utc: true },
        (ConvertedType::INTERVAL, _) => Type::Interval,
        (ConvertedType::DECIMAL, _) => match (leaf.type_precision(), leaf.type_scale()) {
            (precision @ 1..=38, scale @ 0..=38) => {
                Type::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            _ => return Err("decimals of over 38 digits"),
        },
        _ => return Err("values of an unknown type"),
    })
}

/// How we store a type.
pub(crate) fn physical(kind: Type) -> Physical {
    match (kind, kind.width()) {
        (Type::Bool, _) => Physical::BOOLEAN,
        (Type::Float, _) => Physical::FLOAT,
        (Type::Double, _) => Physical::DOUBLE,
        (Type::Int96, _) => Physical::INT96,
        (_, None) => Physical::BYTE_ARRAY,
        (Type::Fixed(_), _) => Physical::FIXED_LEN_BYTE_ARRAY,
        (_, Some(4)) => Physical::INT32,
        (_, Some(8)) => Physical::INT64,
        _ => Physical::FIXED_LEN_BYTE_ARRAY,
    }
}

/// The schema of a result. Every column may hold nulls.
pub(crate) fn describe(columns: &[(String, ColumnType)]) -> Result<SchemaDescriptor, ParquetError> {
    let fields = columns
        .iter()
        .map(|(name, column)| field(name, column.kind).map(Arc::new))
        .collect::<Result<_, _>>()?;
    Ok(SchemaDescriptor::new(Arc::new(Field::group_type_builder("schema").with_fields(fields).build()?)))
}

fn field(name: &str, kind: Type) -> Result<Field, ParquetError> {
    let mut field = Field::primitive_type_builder(name, physical(kind)).with_repetition(Repetition::OPTIONAL);
    if physical(kind) == Physical::FIXED_LEN_BYTE_ARRAY {
        field = field.with_length(kind.width().unwrap_or(0) as i32);
    }
    let unit = |own: Unit| UNITS[own as usize].1;
    let logical = match kind {
        Type::Int { bits: 32 | 64, signed: true } => return field.build(),
        Type::Interval => return field.with_converted_type(ConvertedType::INTERVAL).build(),
        Type::Int { bits, signed } => LogicalType::integer(bits as i8, signed),
        Type::Decimal { precision, scale } => {
            field = field.with_precision(precision.into()).with_scale(scale.into());
            LogicalType::decimal(scale.into(), precision.into())
        }
        Type::Date => LogicalType::Date,
        Type::Time { unit: own, utc } => LogicalType::time(utc, unit(own)),
        Type::Timestamp { unit: own, utc } => LogicalType::timestamp(utc, unit(own)),
        Type::Text => LogicalType::String,
        Type::Json => LogicalType::Json,
        Type::Uuid => LogicalType::Uuid,
        Type::Half => LogicalType::Float16,
        Type::Null => LogicalType::Unknown,
        _ => return field.build(),
    };
    field.with_logical_type(Some(logical)).build()
}
