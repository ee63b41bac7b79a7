//! The columns of a join's result: the left ones, then the right ones without their key.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use spillfold_cell::packed;
use spillfold_error::{BadRecord, Result};
use spillfold_memory::Bytes;
use spillfold_record::block::load;

use super::{JoinKind, types};
use crate::commands::header::Header;
use crate::commands::input::{TableInput, usage};
use crate::fields::FieldNames;
use crate::key::RowKey;
use crate::writer::{Packing, Writer, Written, json_name};
use crate::{Format, Row, json};

/// Writes each side's rows for the shuffle, and then puts them together.
///
/// A right row is its part of a pair. If it may be written alone, that follows its length and
/// precedes what stands in for the left row.
pub(super) struct Layout {
    kind: JoinKind,
    left: Writer,
    right: Right,
    /// The names that any left row has. A right member with one of them is renamed in every row.
    pub left_names: Arc<FieldNames>,
}

enum Right {
    Cells {
        /// Writes the right columns, by their places in the right input.
        writer: Writer,
        width: usize,
        /// The stretches of right columns between its key columns.
        kept: Vec<Range<usize>>,
        /// For each left column, the right one that fills it when there is no left row.
        stand_ins: Vec<Option<usize>>,
    },
    Members {
        writer: Writer,
        /// Each key column on the right, its name there, and its name on the left.
        key: Vec<(usize, Vec<u8>, Vec<u8>)>,
    },
}

type Keyed<'a> = (&'a TableInput<'a>, &'a RowKey);

fn unclashed(mut name: Vec<u8>, is_taken: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    while is_taken(&name) {
        name.extend(b"_right");
    }
    name
}

impl Layout {
    /// The layout and the result's header.
    pub fn new(
        kind: JoinKind,
        (left, left_key): Keyed<'_>,
        (right, right_key): Keyed<'_>,
    ) -> Result<(Self, Header)> {
        let pairs =
            left_key.parts.iter().zip(&right_key.parts).map(|(left, right)| (left.column, right.column));
        // An empty file has no delimiter to keep.
        let model = if left.known_names().is_empty() && left.format == right.format { right } else { left };
        let (mut names, mut types) = (left.own_names().to_vec(), left.own_types());
        for (on_left, on_right) in pairs.clone().filter(|_| kind.keeps_lone(false)) {
            types
                .get_mut(on_left)
                .into_iter()
                .for_each(|own| *own = types::holding_both(own, &right.type_of(on_right)));
        }
        let left_writer = model.writer(&names, &types)?;
        let left_names = Arc::new(FieldNames::default());
        left.known_names().iter().for_each(|name| left_names.note(name));
        let is_json = left.is_json() && left.output_format() == Format::Lines;
        if is_json || matches!(left_writer, Writer::Json(_)) {
            let key = pairs
                .map(|(on_left, on_right)| (on_right, right.name_of(on_right), left.name_of(on_left)))
                .collect();
            let right = Right::Members { writer: Writer::json(right.own_names()).map_err(usage)?, key };
            return Ok((Self { kind, left: left_writer, right, left_names }, Header::Line(Vec::new())));
        }
        let width = right.own_names().len();
        let is_key = |column: usize| {
            right_key.whole.is_some() || right_key.parts.iter().any(|part| part.column == column)
        };
        let mut kept: Vec<Range<usize>> = Vec::new();
        let [mut taken, on_right] =
            [&names, &right.names].map(|names| names.iter().cloned().collect::<HashSet<_>>());
        for column in (0..width).filter(|column| kind.pairs() && !is_key(*column)) {
            match kept.last_mut().filter(|last| last.end == column) {
                Some(last) => last.end += 1,
                None => kept.push(column..column + 1),
            }
            let own = right.name_of(column);
            let name = unclashed(own.clone(), |name| {
                taken.contains(name) || *name != own && on_right.contains(name)
            });
            taken.insert(name.clone());
            names.push(name);
            types.push(right.type_of(column));
        }
        let stand_in = |column| {
            pairs.clone().find(|pair| pair.0 == column).map(|pair| pair.1).or(left_key.whole.map(|_| column))
        };
        let stand_ins = (0..left.own_names().len()).map(stand_in).collect();
        let has_header = left.wants_header() || right.wants_header() && left.listing.total_len() == Some(0);
        let header = Header::new(&left_writer, &names, &types, has_header)?;
        let writer = match left_writer {
            Writer::Packed(_) => right.writer(right.own_names(), &right.own_types())?,
            _ => left_writer.clone(),
        };
        let right = Right::Cells { writer, width, kept, stand_ins };
        Ok((Self { kind, left: left_writer, right, left_names }, header))
    }

    #[inline(always)]
    pub fn left(&self, row: &Row<'_>, out: &mut Bytes) -> Written {
        self.left.row(row, out)?;
        match &self.right {
            Right::Cells { writer: Writer::Delimited(dialect), stand_ins, .. }
                if row.own_width() != stand_ins.len() && self.kind.pairs() =>
            {
                let missing = stand_ins
                    .len()
                    .checked_sub(row.own_width())
                    .ok_or_else(|| misfit(row, stand_ins.len()))?;
                (0..missing).for_each(|_| out.push(dialect.delimiter));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    pub fn right(&self, row: &Row<'_>, out: &mut Bytes) -> Written {
        if !self.kind.pairs() {
            return Ok(());
        }
        if !self.kind.keeps_lone(false) {
            return self.right.part_of_pair(row, out);
        }
        out.put([0; 4]);
        let start = out.len();
        self.right.part_of_pair(row, out)?;
        let len = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&len.to_le_bytes());
        self.right.stand_in(&self.left, row, out)
    }

    /// A right row's part of a pair, and what stands in for a left row.
    #[inline(always)]
    fn parts<'a>(&self, right: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        if self.kind.keeps_lone(false) {
            right[4..].split_at(u32::from_le_bytes(load(right, 0)) as usize)
        } else {
            (right, &[])
        }
    }

    #[inline(always)]
    pub fn pair(&self, left: &[u8], right: &[u8], out: &mut Bytes) -> Written {
        let right = self.parts(right).0;
        if let Right::Members { .. } = self.right {
            return merge_objects(left, right, &self.left_names, out);
        }
        out.extend(left);
        out.extend(right);
        Ok(())
    }

    pub fn lone_left(&self, left: &[u8], out: &mut Bytes) {
        out.extend(left);
        if let Right::Cells { writer, kept, .. } = &self.right {
            let empty =
                if let Writer::Delimited(dialect) = writer { dialect.delimiter } else { packed::NULL };
            kept.iter().cloned().flatten().for_each(|_| out.push(empty));
        }
    }

    pub fn lone_right(&self, right: &[u8], out: &mut Bytes) -> Written {
        self.pair(self.parts(right).1, right, out)
    }
}

#[cold]
fn misfit(row: &Row<'_>, width: usize) -> BadRecord {
    let cells = row.own_width();
    BadRecord(format!(
        "the row has {cells} cells where the first has {width}, so the joined columns would not line up; set such rows aside with --rejects FILE"
    ))
}

impl Right {
    #[inline(always)]
    fn part_of_pair(&self, row: &Row<'_>, out: &mut Bytes) -> Written {
        let Self::Cells { writer, width, kept, .. } = self else {
            return self.members(row, false, out);
        };
        let Writer::Delimited(dialect) = writer else {
            Packing::check_width(row, *width)?;
            return kept
                .iter()
                .cloned()
                .flatten()
                .try_for_each(|column| writer.cell(column, row, column, out));
        };
        for columns in kept {
            out.push(dialect.delimiter);
            dialect.cells(row, columns.clone(), out)?;
        }
        // Extra cells on the right push nothing out of its column.
        if row.own_width() > *width {
            out.push(dialect.delimiter);
            dialect.cells(row, *width..row.own_width(), out)?;
        }
        Ok(())
    }

    fn stand_in(&self, left: &Writer, row: &Row<'_>, out: &mut Bytes) -> Written {
        let Self::Cells { stand_ins, .. } = self else { return self.members(row, true, out) };
        // A cell that the row lacks is empty, or null.
        stand_ins
            .iter()
            .enumerate()
            .try_for_each(|(column, cell)| left.cell(column, row, cell.unwrap_or(row.width()), out))
    }

    /// An object with the row's key members under their left names, or with all its others.
    fn members(&self, row: &Row<'_>, of_key: bool, out: &mut Bytes) -> Written {
        let Self::Members { writer, key } = self else { unreachable!("cells are written by the callers") };
        let (mut written, mut members) = (Bytes::new(), Members::new(out));
        if of_key {
            for (column, _, on_left) in key {
                written.clear();
                if row.is_json() {
                    written.extend(row.token(*column))
                } else {
                    Writer::Json(vec![Vec::new()]).cell(0, row, *column, &mut written)?
                }
                members.push(on_left, &written)?;
            }
        } else {
            if !row.is_json() {
                writer.row(row, &mut written)?;
            }
            let is_key = |name: &[u8]| key.iter().any(|(_, on_right, _)| on_right == name);
            for_each_member(if row.is_json() { row.raw() } else { &written }, |name, value| {
                if is_key(name) { Ok(()) } else { members.push(name, value) }
            })?;
        }
        members.end();
        Ok(())
    }
}

fn for_each_member<'a>(object: &'a [u8], mut each: impl FnMut(&[u8], &'a [u8]) -> Written) -> Written {
    let mut outcome = Ok(());
    json::members(object, |name, value| {
        outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| each(name, value))
    })
    .map_err(BadRecord)?;
    outcome
}

/// An object that is being written.
struct Members<'a> {
    out: &'a mut Bytes,
    is_empty: bool,
}

impl<'a> Members<'a> {
    fn new(out: &'a mut Bytes) -> Self {
        out.push(b'{');
        Self { out, is_empty: true }
    }

    fn push(&mut self, name: &[u8], value: &[u8]) -> Written {
        self.out.put_first([b','], usize::from(!std::mem::take(&mut self.is_empty)));
        json_name(name, self.out).map(|()| self.out.extend(value))
    }

    fn end(self) {
        self.out.push(b'}');
    }
}

fn has(object: &[u8], name: &[u8]) -> bool {
    let mut found = false;
    let _ = json::members(object, |other, _| found |= other == name);
    found
}

/// The left object unchanged, with the members of the right one added.
fn merge_objects(left: &[u8], right: &[u8], left_names: &FieldNames, out: &mut Bytes) -> Written {
    let open = left.trim_ascii_end().strip_suffix(b"}").unwrap_or(left).trim_ascii_end();
    out.extend(open);
    let mut members = Members { out, is_empty: open.ends_with(b"{") };
    let is_taken = |name: &[u8]| left_names.contains(name).unwrap_or_else(|| has(left, name));
    for_each_member(right, |own, value| match is_taken(own) {
        false => members.push(own, value),
        true => members.push(&unclashed(own.into(), |name| is_taken(name) || has(right, name)), value),
    })?;
    members.end();
    Ok(())
}
