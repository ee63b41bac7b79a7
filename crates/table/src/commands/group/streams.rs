//! Emitting one value to an aggregate that needs them all.

use std::convert::Infallible;

use spillfold_error::BadRecord;
use spillfold_memory::Bytes;

use super::column::Column;
use super::partial::{ITEM, NO_NUMBER, OCCURRENCES};
use super::plan::{Plan, Stream};
use crate::Grid;
use crate::commands::rows::{Out, encode_position, position_of};
use crate::key::encode_number;
use crate::number::{Number, POWERS, SMALL_DIGITS};

/// Starts a key in a `stream` of the group whose partial results have the key `group`.
#[inline(always)]
pub(super) fn begin_key(group: &[u8], stream: usize, out: &mut Bytes) {
    out.extend(&group[..group.len() - 1]);
    out.push(stream as u8 + 1);
}

/// Emits the value that row `index` has for a `stream`, and returns whether it has one. `columns` are the grid's numbers.
#[inline(always)]
pub(super) fn emit_value(
    plan: &Plan<'_>,
    (group, stream): (&[u8], usize),
    (grid, columns, index): (&Grid<'_>, &[Column], usize),
    out: &mut Out<'_>,
) -> Result<bool, BadRecord> {
    let once = |out: &mut Bytes| out.put([OCCURRENCES, 1, 0, 0, 0, 0, 0, 0, 0]);
    match plan.streams[stream] {
        Stream::Numbers { column } => {
            let own = &columns[plan.place_of(column)];
            let value = match (own.mantissas[index], own.scales[index]) {
                (0, NO_NUMBER) => return Ok(false),
                (mantissa, scale) if scale != NO_NUMBER && mantissa.unsigned_abs() < POWERS[SMALL_DIGITS] => {
                    Number::Small(mantissa, scale)
                }
                _ => plan.options.number_in(&grid.row(index), column)?,
            };
            emit(
                #[inline(always)]
                |out| {
                    begin_key(group, stream, out);
                    encode_number(&value, out);
                },
                once,
                out,
            );
        }
        Stream::Texts { column } => {
            let row = &grid.row(index);
            let Some(text) = plan.text(row, column) else { return Ok(false) };
            emit(
                #[inline(always)]
                |out| {
                    begin_key(group, stream, out);
                    match row.type_of(column) {
                        Some(kind) => kind.write_key(Some(text), out),
                        None => out.extend(text),
                    }
                },
                once,
                out,
            );
        }
        Stream::Items { column, .. } => {
            let row = &grid.row(index);
            if plan.text(row, column).is_none() {
                return Ok(false);
            }
            let position = position_of(row, out);
            emit(
                #[inline(always)]
                |out| {
                    begin_key(group, stream, out);
                    encode_position(position, out);
                },
                #[inline(always)]
                |out| {
                    out.push(ITEM);
                    row.write_text(column, out);
                },
                out,
            );
        }
    }
    Ok(true)
}

/// Emits a record whose parts cannot fail.
#[inline(always)]
pub(super) fn emit(key: impl FnOnce(&mut Bytes), value: impl FnOnce(&mut Bytes), out: &mut Out<'_>) {
    #[inline(always)]
    fn surely(write: impl FnOnce(&mut Bytes)) -> impl FnOnce(&mut Bytes) -> Result<(), Infallible> {
        #[inline(always)]
        |out| {
            write(out);
            Ok(())
        }
    }
    let Ok(()) = out.emit_with(surely(key), surely(value));
}
