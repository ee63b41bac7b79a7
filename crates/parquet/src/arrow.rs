//! The schema that Arrow's writers, such as Polars and pandas, add to a footer. It alone has the
//! name of a time zone, and says that an integer is a duration.
//!
//! It is a message of Arrow's IPC format in Base64, which is made of FlatBuffers tables. A table starts
//! with the distance back to a list of where its fields are, and points forward to what it holds.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use spillfold_cell::{ColumnType, Detail, Type, Unit};

/// Its key among the notes in a footer.
pub(crate) const KEY: &[u8] = b"ARROW:schema";

/// What a message starts with, before its size.
const CONTINUATION: [u8; 4] = [0xff; 4];
const VERSION_5: u32 = 4;
const SCHEMA: u32 = 1;
const TIMESTAMP: u32 = 10;
const DURATION: u32 = 18;

/// The detail of each column in turn. A schema that cannot be read has none, which changes no value.
pub(crate) fn details(encoded: &[u8], columns: usize) -> Option<Vec<Option<Detail>>> {
    let message = STANDARD.decode(encoded).ok()?;
    let buffer = Buffer(message.strip_prefix(&CONTINUATION).unwrap_or(&message).get(4..)?);
    let fields = buffer.child(buffer.child(buffer.follow(0)?, 2)?, 1)?;
    let detail = |column: usize| {
        let field = buffer.follow(fields + 4 + 4 * column)?;
        let kind = buffer.child(field, 3)?;
        match buffer.number::<1>(buffer.field(field, 2)?)? as u32 {
            TIMESTAMP => buffer.zone(buffer.child(kind, 1)?).map(|zone| Detail::Zone(zone.into())),
            DURATION => match buffer.field(kind, 0).map_or(Some(1), |at| buffer.number::<2>(at))? {
                0 => Some(Detail::Duration(None)),
                unit => Unit::ALL.get(unit - 1).map(|unit| Detail::Duration(Some(*unit))),
            },
            _ => None,
        }
    };
    (buffer.number::<4>(fields)? == columns).then(|| (0..columns).map(detail).collect())
}

struct Buffer<'a>(&'a [u8]);

impl Buffer<'_> {
    fn number<const N: usize>(&self, at: usize) -> Option<usize> {
        Some(
            self.0
                .get(at..)?
                .first_chunk::<N>()?
                .iter()
                .rev()
                .fold(0, |number, byte| number << 8 | usize::from(*byte)),
        )
    }

    fn follow(&self, at: usize) -> Option<usize> {
        Some(at + self.number::<4>(at)?)
    }

    fn field(&self, table: usize, index: usize) -> Option<usize> {
        let list = table.checked_add_signed(-(self.number::<4>(table)? as i32 as isize))?;
        let place = Some(4 + 2 * index).filter(|place| Some(*place) < self.number::<2>(list))?;
        self.number::<2>(list + place).filter(|offset| *offset > 0).map(|offset| table + offset)
    }

    fn child(&self, table: usize, index: usize) -> Option<usize> {
        self.follow(self.field(table, index)?)
    }

    fn zone(&self, at: usize) -> Option<&str> {
        let len = self.number::<4>(at).filter(|len| (1..=64).contains(len))?;
        str::from_utf8(self.0.get(at + 4..at + 4 + len)?).ok()
    }
}

/// The schema for a result, unless Parquet's own types say it all.
pub(crate) fn describe(columns: &[(String, ColumnType)]) -> Option<String> {
    columns.iter().find(|(_, column)| column.detail.is_some())?;
    let mut out = Builder(vec![0; 4]);
    let message = out.table(0, &[Some(VERSION_5), Some(SCHEMA), Some(0)]);
    let schema = out.table(message + 8, &[None, Some(0)]);
    let fields = out.vector(schema + 4, columns.len(), &vec![0; 4 * columns.len()]);
    for (index, (name, column)) in columns.iter().enumerate() {
        let (kind, mut parameters) = arrow_type(column)?;
        let field = out.table(fields + 4 * index, &[Some(0), Some(1), Some(kind), Some(0), None, Some(0)]);
        out.text(field, name);
        out.vector(field + 20, 0, &[]);
        let zone = match (&column.detail, column.kind) {
            (Some(Detail::Zone(zone)), _) => Some(&**zone),
            (_, kind) => matches!(kind, Type::Timestamp { utc: true, .. }).then_some("UTC"),
        };
        parameters.extend(zone.map(|_| 0));
        let kind = out.table(field + 12, &parameters.into_iter().map(Some).collect::<Vec<_>>());
        zone.inspect(|zone| out.text(kind + 4, zone));
    }
    out.0.resize(out.0.len().next_multiple_of(8), 0);
    Some(STANDARD.encode([&CONTINUATION[..], &(out.0.len() as u32).to_le_bytes(), &out.0].concat()))
}

/// A type's number in Arrow's `Schema.fbs`, and the fields of its table there.
fn arrow_type(column: &ColumnType) -> Option<(u32, Vec<u32>)> {
    let (bits, unit) = (8 * column.kind.width().unwrap_or(0) as u32, |unit: Unit| unit as u32 + 1);
    if let Some(Detail::Duration(own)) = column.detail {
        return Some((DURATION, vec![own.map_or(0, unit)]));
    }
    Some(match column.kind {
        Type::Null => (1, vec![]),
        Type::Int { bits, signed } => (2, vec![bits.into(), signed.into()]),
        Type::Half | Type::Float | Type::Double => (3, vec![bits / 32]),
        Type::Binary => (4, vec![]),
        Type::Text | Type::Json => (5, vec![]),
        Type::Bool => (6, vec![]),
        Type::Decimal { precision, scale } => (7, vec![precision.into(), scale.into(), 128]),
        Type::Date => (8, vec![0]),
        Type::Time { unit: own, .. } => (9, vec![unit(own), bits]),
        Type::Timestamp { unit: own, .. } => (TIMESTAMP, vec![unit(own)]),
        Type::Int96 => (TIMESTAMP, vec![unit(Unit::Nanos)]),
        Type::Fixed(_) | Type::Uuid | Type::Interval => (15, vec![bits / 8]),
        _ => return None,
    })
}

/// Each part is appended after the place that points to it.
struct Builder(Vec<u8>);

impl Builder {
    /// Starts a part with `head`, and has `from` point to it. Returns where its contents start.
    fn begin(&mut self, from: usize, head: usize) -> usize {
        let distance = (self.0.len() - from) as u32;
        self.0[from..from + 4].copy_from_slice(&distance.to_le_bytes());
        self.0.extend((head as u32).to_le_bytes());
        self.0.len()
    }

    fn align(&mut self) {
        self.0.resize(self.0.len().next_multiple_of(4), 0);
    }

    /// Every field takes four bytes, which in little-endian order serves a narrower one too.
    fn table(&mut self, from: usize, fields: &[Option<u32>]) -> usize {
        let (list, count) = (self.0.len(), fields.len() as u16);
        let places = fields.iter().zip(1..).map(|(field, number)| field.map_or(0, |_| 4 * number));
        self.0.extend([4 + 2 * count, 4 + 4 * count].into_iter().chain(places).flat_map(u16::to_le_bytes));
        self.align();
        let start = self.begin(from, self.0.len() - list);
        self.0.extend(fields.iter().flat_map(|field| field.unwrap_or(0).to_le_bytes()));
        start
    }

    fn vector(&mut self, from: usize, count: usize, contents: &[u8]) -> usize {
        let start = self.begin(from, count);
        self.0.extend(contents);
        self.align();
        start
    }

    fn text(&mut self, from: usize, text: &str) {
        self.vector(from, text.len(), &[text.as_bytes(), &[0]].concat());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn details_come_back_and_a_damaged_schema_is_passed_over() {
        let instant = Type::Timestamp { unit: Unit::Micros, utc: true };
        let wanted = [None, Some(Detail::Zone("Europe/Paris".into())), Some(Detail::Duration(None))];
        let kinds = [Type::Text, instant, Type::COUNT].into_iter().zip(wanted.clone());
        let columns: Vec<_> =
            kinds.map(|(kind, detail)| (kind.to_string(), ColumnType { kind, detail })).collect();
        let schema = describe(&columns).unwrap().into_bytes();
        assert_eq!(details(&schema, 3).unwrap(), wanted);
        assert_eq!(describe(&columns[..1]), None);
        for len in (0..schema.len()).step_by(4) {
            assert!(details(&schema[..len], 3).is_none_or(|found| found.len() == 3));
        }
    }
}
