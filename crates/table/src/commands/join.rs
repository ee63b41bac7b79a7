//! `join`.
//!
//! The right input comes first, so each key's right rows reach the reducer before its left ones.
//! They wait in a spool, and the left rows stream past them: either side may outgrow memory.

mod filter;
mod layout;
mod types;

use spillfold_engine::{Context, Job, Reducer, Summary, Values};
use spillfold_error::{Error, Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::block::load;
use spillfold_run::Spool;
use spillfold_split::{Listing, Source};

use super::input::{TableInput, format_of};
use super::rows::{Out, end_line};
use super::{Options, rejects};
use crate::key::{Part, RowKey};
use crate::{Format, ReadOptions, Row};
use filter::Filter;
use layout::Layout;

/// A join in key order. Within a key, each left row in turn meets each right row in turn.
#[derive(Clone, Debug, Default)]
pub struct Join {
    /// The left columns to match. On lines there may be none, which matches whole lines.
    pub key: Vec<String>,
    /// The right columns, if they are not the same.
    pub right_key: Vec<String>,
    /// Which rows are written.
    pub kind: JoinKind,
    /// Whether empty keys match each other.
    pub nulls: bool,
}

/// Which rows a [`Join`] writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JoinKind {
    /// Each pair that matches.
    #[default]
    Inner,
    /// Those, and left rows without a match.
    Left,
    /// Those, and right rows without a match.
    Right,
    /// Those, and all rows without a match.
    Full,
    /// Left rows with a match, once each.
    Semi,
    /// Left rows without a match.
    Anti,
}

impl JoinKind {
    fn pairs(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }

    fn keeps_lone(self, is_left: bool) -> bool {
        self == Self::Full
            || if is_left { matches!(self, Self::Left | Self::Anti) } else { self == Self::Right }
    }
}

/// A value's first byte has these bits. The rest is its row as the [`Layout`] wrote it.
const LEFT: u8 = 1;
const UNMATCHABLE: u8 = 2;

/// One input of the join.
struct Side<'a> {
    is_left: bool,
    key: RowKey,
    options: &'a ReadOptions,
    nulls: bool,
}

impl Side<'_> {
    /// Whether the row can match any other.
    #[inline(always)]
    fn has_key(&self, row: &Row<'_>) -> bool {
        let number =
            |part: &Part| part.numeric.then(|| self.options.number_in(row, part.column).ok()).flatten();
        self.nulls || self.key.parts.iter().all(|part| !part.is_empty(row, number(part).as_ref()))
    }
}

impl Join {
    /// Runs the command on `left` and `right`. The job has no inputs of its own.
    pub fn run(&self, job: Job<'_>, left: Source, right: Source, options: &Options) -> Result<Summary> {
        let (left, right) = (job.list(&[left])?, job.list(&[right])?);
        // A pipe has no name to go by, so it is taken to be like the other side.
        let format = |own: &Listing, other| {
            format_of(
                if own.files().all(|file| file.is_stream()) && format_of(own, options)? == Format::Lines {
                    other
                } else {
                    own
                },
                options,
            )
        };
        let (left_format, right_format) = (format(&left, &right)?, format(&right, &left)?);
        let mut left = TableInput::open(&job, left, left_format, options)?;
        let options = Options { to: Some(left.output_format()), ..options.clone() };
        let mut right = TableInput::open(&job, right, right_format, &options)?;
        if self.key.is_empty() && (left.format != Format::Lines || right.format != Format::Lines) {
            return Err(Error::Usage("name the columns to join on with -k".into()));
        }
        let job = rejects::attach(job, &options, &[&left.listing, &right.listing])?;
        let is_table =
            left.output_format().is_tabular() || !left.is_json() && left.output_format() == Format::Lines;
        if is_table || left.is_parquet() {
            left.read_as_table()?;
        }
        if self.kind.pairs() && (is_table || right.is_parquet()) {
            right.read_as_table()?;
        }
        let (left_key, right_key) = self.keys(&mut left, &mut right)?;
        let (layout, header) = Layout::new(self.kind, (&left, &left_key), (&right, &right_key))?;
        let side = |is_left, key| Side { is_left, key, options: &options.read, nulls: self.nulls };
        let (left_side, right_side) = (side(true, left_key), side(false, right_key));

        let mut job = header.apply(job)?;
        job.claim_output()?;
        let filter = Filter::new(&job, self.kind, (&left, &left_side), (&right, &right_side))?;
        let (job, right_files) =
            right.read(job.holding_already(filter.as_ref().map_or(0, Filter::memory)))?;
        let (job, left_files) = left.read(job)?;
        let job = job.noting(layout.left_names.clone());
        let left_files = left_files.wrap_format(|mut table| {
            table.field_names = Some(layout.left_names.clone());
            table
        });
        let emit = |side: &Side<'_>, row: &Row<'_>, out: &mut Out<'_>| {
            self.emit(side, &layout, filter.as_ref(), row, out)
        };
        let inputs = [
            right_files.map(|row, out| emit(&right_side, &row, out)),
            left_files.map(|row, out| emit(&left_side, &row, out)),
        ];
        job.map_inputs(inputs)
            .show_keys(|key| left_side.key.show(key))
            .reduce_with(|| Matcher { kind: self.kind, layout: &layout, rights: None })
            .run()
    }

    /// Both keys, with `:num` and `:desc` on either side applied to both.
    fn keys(&self, left: &mut TableInput<'_>, right: &mut TableInput<'_>) -> Result<(RowKey, RowKey)> {
        let mut left_key = left.key_or_record(&self.key)?;
        let mut right_key = match &self.right_key[..] {
            [] => right.key_or_record(&self.key).map_err(|error| match error {
                Error::Usage(problem) => {
                    Error::Usage(format!("{problem}; give its own name with --right-key"))
                }
                other => other,
            })?,
            own => right.key_or_record(own)?,
        };
        if left_key.parts.len() != right_key.parts.len() {
            return Err(Error::Usage("-k and --right-key must name the same number of columns".into()));
        }
        for (a, b) in left_key.parts.iter_mut().zip(&mut right_key.parts) {
            (a.numeric, a.descending) = (a.numeric || b.numeric, a.descending || b.descending);
            let (left_type, right_type) = (left.type_of(a.column), right.type_of(b.column));
            if a.typed != b.typed || !left_type.takes(&right_type) {
                // They meet as numbers or as text, and a bare key would be a plain value instead.
                a.numeric |= left_type.kind.is_number() || right_type.kind.is_number();
                (a.typed, b.typed, left_key.closed, right_key.closed) = (None, None, true, true);
                if !types::can_match(&left_type, &right_type, a.numeric) {
                    let (left, right) = (left.describe(a.column), right.describe(b.column));
                    return Err(Error::Usage(format!(
                        "{left}, but {right}, so no keys would match; give them one type"
                    )));
                }
            }
            (b.numeric, b.descending) = (a.numeric, a.descending);
        }
        Ok((left_key, right_key))
    }

    #[inline(always)]
    fn emit(
        &self,
        side: &Side<'_>,
        layout: &Layout,
        filter: Option<&Filter>,
        row: &Row<'_>,
        out: &mut Out<'_>,
    ) -> TaskResult {
        let has_key = side.has_key(row);
        if !has_key && !self.kind.keeps_lone(side.is_left) {
            return Ok(());
        }
        // An error without a cause takes back a row that the filter rules out.
        let key = |out: &mut Bytes| {
            let start = out.len();
            side.key.encode(row, side.options, out)?;
            if filter.is_some_and(|filter| filter.rules_out(side.is_left, &out[start..])) {
                Err(None)
            } else {
                Ok(())
            }
        };
        let value = |out: &mut Bytes| {
            out.push(if side.is_left { LEFT } else { 0 } | if has_key { 0 } else { UNMATCHABLE });
            Ok(if side.is_left { layout.left(row, out) } else { layout.right(row, out) }?)
        };
        match out.emit_with(key, value) {
            Err(Some(bad)) => Err(bad.into()),
            _ => Ok(()),
        }
    }
}

struct Matcher<'a> {
    kind: JoinKind,
    layout: &'a Layout,
    /// The key's right rows, each after its length.
    rights: Option<Spool>,
}

#[inline(always)]
fn for_each_right(rights: &mut Spool, mut each: impl FnMut(&[u8]) -> TaskResult) -> TaskResult {
    rights.replay(|mut rows| {
        while let Some(len) = rows.split_off(..4) {
            each(rows.split_off(..u32::from_le_bytes(load(len, 0)) as usize).expect("it was pushed"))?;
        }
        Ok(())
    })
}

impl Reducer<Vec<u8>, Vec<u8>> for Matcher<'_> {
    const INDEPENDENT_KEYS: bool = true;

    #[inline(always)]
    fn reduce(
        &mut self,
        _: &[u8],
        values: &mut Values<'_, Vec<u8>, Vec<u8>>,
        out: &mut Context<'_>,
    ) -> TaskResult {
        let (kind, layout, rights) = (self.kind, self.layout, self.rights.get_or_insert_with(|| out.spool()));
        rights.clear();
        let (mut has_right, mut matched) = (false, false);
        while let Some([flags, row @ ..]) = values.try_next()? {
            let is_lone = flags & UNMATCHABLE != 0 || !has_right;
            if flags & LEFT == 0 {
                has_right = true;
                if kind.pairs() {
                    rights.push(&[&(row.len() as u32).to_le_bytes(), row])?;
                }
            } else if !is_lone && kind.pairs() {
                matched = true;
                for_each_right(rights, |right| {
                    layout.pair(row, right, out.buffer())?;
                    end_line(out);
                    Ok(out.outcome()?)
                })?;
            } else if if is_lone { kind.keeps_lone(true) } else { kind == JoinKind::Semi } {
                layout.lone_left(row, out.buffer());
                end_line(out);
            }
        }
        if !matched && kind.keeps_lone(false) {
            for_each_right(rights, |right| {
                layout.lone_right(right, out.buffer())?;
                end_line(out);
                Ok(out.outcome()?)
            })?;
        }
        Ok(())
    }
}
